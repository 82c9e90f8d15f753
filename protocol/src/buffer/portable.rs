//! Payloads as they pass between a worker and its executors.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use callsheet_os::shared_memory::{FileAddress, Segment};
use serde::{Deserialize, Serialize};

use super::{Buffer, Format, MAPPED_BYTES_MIN, Memory, Outline, Payload, Words};

/// An executor copies a shorter range out of its segment. That is quicker, and a process has only so many mappings.
const VIEW_BYTES_MIN: usize = MAPPED_BYTES_MIN / 4;

/// A payload whose large buffers are named instead of sent. The sender keeps them until the receiver has them open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Portable {
    format: Format,
    header: Piece,
    buffers: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Piece {
    Sent(Buffer),
    Named { address: FileAddress, segment_len: usize, range: Range<usize>, width: u8 },
}

impl Payload {
    fn pieces(&mut self) -> impl Iterator<Item = &mut Buffer> {
        [&mut self.header].into_iter().chain(&mut self.buffers)
    }

    /// Moves the large buffers into segments. Returns whether any is in one.
    pub fn make_shareable(&mut self) -> bool {
        let mut any = false;
        for buffer in self.pieces().filter(|buffer| buffer.len() >= MAPPED_BYTES_MIN) {
            if !matches!(buffer.0, Memory::Segment { .. })
                && let Some(moved) =
                    Buffer::join_in_segment(&[&buffer[..]]).and_then(|all| all.slice(0..all.len(), buffer.width()))
            {
                *buffer = moved;
            }
            any |= matches!(buffer.0, Memory::Segment { .. });
        }
        any
    }

    /// Names the buffers that are in segments, and sends the others.
    pub fn portable(&self) -> Portable {
        let piece = |buffer: &Buffer| match &buffer.0 {
            Memory::Segment { segment, range, width } => Piece::Named {
                address: segment.address(),
                segment_len: segment.size(),
                range: range.clone(),
                width: *width,
            },
            _ => Piece::Sent(buffer.clone()),
        };
        Portable { format: self.format, header: piece(&self.header), buffers: self.buffers.iter().map(piece).collect() }
    }
}

impl Portable {
    /// Whether it names any segment.
    pub fn is_named(&self) -> bool {
        [&self.header].into_iter().chain(&self.buffers).any(|piece| matches!(piece, Piece::Named { .. }))
    }

    /// Whether it only stands for an object in its executor.
    pub fn is_confined(&self) -> bool {
        self.format == Format::Confined
    }

    /// For a worker: takes the segments over, so that it can pass them on.
    pub fn adopt(self) -> io::Result<Payload> {
        self.resolve(|segment, range, width| match segment.leaves_descriptors() {
            true => Ok(Buffer(Memory::Segment { segment: Arc::clone(segment), range, width })),
            false => copy_out(segment, range, width),
        })
    }

    /// For an executor: maps the segments copy-on-write, for as long as it has mappings to spare.
    pub fn map(self) -> io::Result<Payload> {
        self.resolve(|segment, range, width| {
            match (range.len() >= VIEW_BYTES_MIN).then(|| segment.map(range.clone())) {
                Some(Ok(view)) => Ok(Buffer::received(Words::Mapped(view, width))),
                _ => copy_out(segment, range, width),
            }
        })
    }

    fn resolve(self, take: impl Fn(&Arc<Segment>, Range<usize>, u8) -> io::Result<Buffer>) -> io::Result<Payload> {
        let mut latest: Option<(FileAddress, Arc<Segment>)> = None;
        let mut resolve = |piece| match piece {
            Piece::Sent(buffer) => Ok(buffer),
            Piece::Named { address, segment_len, range, width } => {
                let segment = match latest.take().filter(|(known, _)| *known == address) {
                    Some((_, segment)) => segment,
                    None => Arc::new(Segment::open(address, segment_len)?),
                };
                if range.is_empty() || range.end > segment.size() {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                take(&latest.insert((address, segment)).1, range, width)
            }
        };
        let header = resolve(self.header)?;
        Ok(Payload::new(self.format, header, self.buffers.into_iter().map(resolve).collect::<io::Result<_>>()?))
    }
}

fn copy_out(segment: &Segment, mut range: Range<usize>, width: u8) -> io::Result<Buffer> {
    Outline::private(range.len(), width)
        .fill(|chunk| segment.read_at(chunk, range.start).map(|()| range.start += chunk.len()))
}
