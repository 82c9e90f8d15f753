//! Payloads as they pass between a worker and its executors.

use std::io;

use callsheet_os::shared_memory::{FileAddress, Segment};
use serde::{Deserialize, Serialize};

use super::{Buffer, Format, MAPPED_BYTES_MIN, Memory, Payload, Words};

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
    Named { address: FileAddress, len: usize, width: u8 },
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
                && let Some(moved) = Buffer::copy_to_segment(buffer, buffer.width())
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
            Memory::Segment { segment, width } => {
                Piece::Named { address: segment.address(), len: segment.size(), width: *width }
            }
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

    /// For a worker: takes the segments over, so that it can pass them on.
    pub fn adopt(self) -> io::Result<Payload> {
        self.resolve(|segment, width| match segment.leaves_descriptors() {
            true => Ok(Buffer::in_segment(segment, width)),
            false => Ok(Buffer::from(&segment.map()?[..])),
        })
    }

    /// For an executor: maps the segments copy-on-write.
    pub fn map(self) -> io::Result<Payload> {
        self.resolve(|segment, width| Ok(Buffer::received(Words::Mapped(segment.map()?, width))))
    }

    fn resolve(self, open: impl Fn(Segment, u8) -> io::Result<Buffer>) -> io::Result<Payload> {
        let resolve = |piece| match piece {
            Piece::Sent(buffer) => Ok(buffer),
            Piece::Named { address, len, width } => open(Segment::open(address, len)?, width),
        };
        let buffers = self.buffers.into_iter().map(resolve).collect::<io::Result<_>>()?;
        Ok(Payload { format: self.format, header: resolve(self.header)?, buffers })
    }
}
