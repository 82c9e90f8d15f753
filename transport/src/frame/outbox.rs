//! Frames waiting for a socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::ops::Range;

use callsheet_os::shared_memory::Segment;
use callsheet_protocol::buffer::{Buffer, with_attachments};
use serde::Serialize;
use smallvec::SmallVec;

use super::arriving::is_serving_executors;
use super::{FOR_EXECUTORS, HEADER_BYTES};
use crate::wire::Wire;

const SLICES_PER_WRITE: usize = 16;
/// Sealing at this size lets a long backlog be freed piece by piece.
const TAIL_BYTES_MAX: usize = 256 << 10;

/// A shorter buffer is better gathered with others than sent by a call of its own.
fn large_segment(buffer: &Buffer) -> Option<(&Segment, Range<usize>)> {
    buffer.segment().filter(|_| buffer.is_for_executors())
}

enum Piece {
    Data(Buffer),
    Written(Box<dyn FnOnce() + Send>),
}

/// Gathers frames so that many leave in one write. Its owner sets the byte limit.
#[derive(Default)]
pub struct Outbox {
    sealed: VecDeque<Piece>,
    /// The newest frames, which follow all of `sealed`.
    tail: Vec<u8>,
    /// How much of the oldest piece, or else of the tail, has left.
    offset: usize,
    bytes: usize,
    /// The wire has taken bytes that have not left.
    is_unflushed: bool,
}

impl Outbox {
    /// Bytes not yet written.
    pub fn bytes(&self) -> usize {
        self.bytes + usize::from(self.is_unflushed)
    }

    /// Appends a message.
    pub fn push(&mut self, message: &impl Serialize) {
        let start = self.tail.len();
        self.tail.extend_from_slice(&[0; HEADER_BYTES]);
        let (encoded, attachments) = with_attachments(Vec::new(), || postcard::to_io(message, &mut self.tail));
        encoded.expect("protocol messages have known lengths, and a vector takes any write");
        // A body past `u32` saturates, and so the receiver refuses it as oversized.
        let body = u32::try_from(self.tail.len() - start - HEADER_BYTES).unwrap_or(u32::MAX);
        self.tail[start..start + 4].copy_from_slice(&body.to_le_bytes());
        self.tail[start + 4..start + HEADER_BYTES].copy_from_slice(&(attachments.len() as u16).to_le_bytes());
        for attachment in &attachments {
            self.tail.push(attachment.width() | if attachment.is_for_executors() { FOR_EXECUTORS } else { 0 });
            self.tail.extend_from_slice(&(attachment.len() as u64).to_le_bytes());
        }
        self.bytes += self.tail.len() - start;
        if !attachments.is_empty() || self.tail.len() > TAIL_BYTES_MAX {
            self.seal();
        }
        for attachment in attachments {
            self.bytes += attachment.len();
            self.sealed.push_back(Piece::Data(attachment));
        }
    }

    /// Calls `written` once everything pushed so far has left.
    pub fn after_written(&mut self, written: Box<dyn FnOnce() + Send>) {
        self.seal();
        self.sealed.push_back(Piece::Written(written));
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.sealed.push_back(Piece::Data(mem::take(&mut self.tail).into()));
        }
    }

    /// Writes until it is empty, or fails with `WouldBlock` when the socket is full.
    pub fn write_to<'a>(&mut self, wire: impl Into<Wire<'a>>) -> io::Result<()> {
        let wire = wire.into();
        self.advance(0);
        while self.bytes > 0 {
            let written = self.write_some(wire)?;
            self.advance(written);
        }
        let flushed = wire.flush();
        self.is_unflushed = flushed.is_err();
        flushed
    }

    fn write_some(&self, wire: Wire<'_>) -> io::Result<usize> {
        // `sendfile` can raise `SIGPIPE`, which only a worker is known to ignore.
        let socket = wire.plain().filter(|_| is_serving_executors());
        let buffers =
            self.sealed.iter().filter_map(|piece| if let Piece::Data(buffer) = piece { Some(buffer) } else { None });
        if let Some(((segment, range), socket)) = buffers.clone().next().and_then(large_segment).zip(socket) {
            return segment.send_to(socket, range.start + self.offset..range.end);
        }
        let mut offset = self.offset;
        let slices: SmallVec<[IoSlice; SLICES_PER_WRITE]> = (buffers
            .map(|buffer| large_segment(buffer).and(socket).is_none().then(|| &buffer[..])))
        .chain([Some(&self.tail[..])])
        .map_while(|bytes| Some(IoSlice::new(&bytes?[mem::take(&mut offset)..])))
        .take(SLICES_PER_WRITE)
        .collect();
        wire.send(&slices)
    }

    fn advance(&mut self, written: usize) {
        self.bytes -= written;
        self.offset += written;
        while let Some(piece) = self.sealed.pop_front() {
            match piece {
                Piece::Data(buffer) if self.offset < buffer.len() => {
                    return self.sealed.push_front(Piece::Data(buffer));
                }
                Piece::Data(buffer) => self.offset -= buffer.len(),
                Piece::Written(written) => written(),
            }
        }
        if self.offset == self.tail.len() {
            self.tail.clear();
            self.offset = 0;
        }
    }
}
