//! Frames waiting for a socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::AsFd;

use rustix::net::{SendAncillaryBuffer, SendFlags};
use serde::Serialize;
use smallvec::SmallVec;

use super::HEADER_BYTES;
use crate::buffer::{Buffer, with_attachments};

const SLICES_PER_WRITE: usize = 16;
/// Sealing at this size lets a long backlog be freed piece by piece.
const TAIL_BYTES_MAX: usize = 256 << 10;

enum Segment {
    Data(Buffer),
    Written(Box<dyn FnOnce() + Send>),
}

/// Gathers frames so that many leave in one write. Its owner sets the byte limit.
#[derive(Default)]
pub struct Outbox {
    sealed: VecDeque<Segment>,
    /// The newest frames, which follow all of `sealed`.
    tail: Vec<u8>,
    /// How much of the oldest segment, or else of the tail, has left.
    offset: usize,
    bytes: usize,
}

impl Outbox {
    /// Bytes not yet written.
    pub fn bytes(&self) -> usize {
        self.bytes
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
            self.tail.push(attachment.width());
            self.tail.extend_from_slice(&(attachment.len() as u64).to_le_bytes());
        }
        self.bytes += self.tail.len() - start;
        if !attachments.is_empty() || self.tail.len() > TAIL_BYTES_MAX {
            self.seal();
        }
        for attachment in attachments {
            self.bytes += attachment.len();
            self.sealed.push_back(Segment::Data(attachment));
        }
    }

    /// Calls `written` once everything pushed so far has left.
    pub fn after_written(&mut self, written: Box<dyn FnOnce() + Send>) {
        self.seal();
        self.sealed.push_back(Segment::Written(written));
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.sealed.push_back(Segment::Data(mem::take(&mut self.tail).into()));
        }
    }

    /// Writes until it is empty, or fails with `WouldBlock` when the socket is full.
    pub fn write_to(&mut self, socket: impl AsFd) -> io::Result<()> {
        self.advance(0);
        while self.bytes > 0 {
            let sealed = self.sealed.iter().filter_map(|segment| match segment {
                Segment::Data(buffer) => Some(&buffer[..]),
                Segment::Written(_) => None,
            });
            let mut offset = self.offset;
            let slices: SmallVec<[IoSlice; SLICES_PER_WRITE]> = (sealed.chain([&self.tail[..]]))
                .take(SLICES_PER_WRITE)
                .map(|bytes| IoSlice::new(&bytes[mem::take(&mut offset)..]))
                .collect();
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            let written = rustix::io::retry_on_intr(|| match &slices[..] {
                [only] => rustix::net::send(&socket, only, flags),
                _ => rustix::net::sendmsg(&socket, &slices, &mut SendAncillaryBuffer::default(), flags),
            })?;
            drop(slices);
            self.advance(written);
        }
        Ok(())
    }

    fn advance(&mut self, written: usize) {
        self.bytes -= written;
        self.offset += written;
        while let Some(segment) = self.sealed.pop_front() {
            match segment {
                Segment::Data(buffer) if self.offset < buffer.len() => {
                    return self.sealed.push_front(Segment::Data(buffer));
                }
                Segment::Data(buffer) => self.offset -= buffer.len(),
                Segment::Written(written) => written(),
            }
        }
        if self.offset == self.tail.len() {
            self.tail.clear();
            self.offset = 0;
        }
    }
}
