//! Frames arriving from a socket.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::net::RecvFlags;

use super::{ATTACHED_BYTES_MAX, BODY_BYTES_MAX, DESCRIPTOR_BYTES, Frame, FrameError, HEADER_BYTES};
use crate::buffer::{ATTACHMENTS_MAX, Buffer, Words};

/// One read takes in this much, which is also the slice in which the scheduler takes in a large graph.
const READ_BYTES: usize = 64 << 10;

/// What one read found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filled {
    /// Nothing had arrived.
    Nothing,
    /// It emptied the socket.
    Drained,
    /// More may be waiting.
    More,
}

/// Cuts a stream into frames. It never blocks.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    attached: Option<Attached>,
}

/// A frame whose body is here and whose attachments are on their way.
struct Attached {
    body: Vec<u8>,
    began: Instant,
    whole: Vec<Buffer>,
    /// The next one is last.
    expected: Vec<Arriving>,
}

struct Arriving {
    words: Words,
    bytes: usize,
    filled: usize,
}

impl Inbox {
    /// Reads once, and hands over each frame that this completes.
    pub fn read_from(
        &mut self,
        socket: impl AsFd,
        mut deliver: impl FnMut(Frame<'_>) -> Result<(), FrameError>,
    ) -> Result<Filled, FrameError> {
        let filled = match self.attached.as_mut().and_then(|attached| attached.expected.last_mut()) {
            Some(arriving) => {
                let (count, filled) = receive(socket, arriving.vacant())?;
                arriving.filled += count;
                filled
            }
            None => {
                self.bytes.reserve(READ_BYTES);
                let (count, filled) = receive(socket, &mut self.bytes.spare_capacity_mut()[..READ_BYTES])?;
                // SAFETY: the kernel has written `count` bytes at the start of the spare capacity.
                unsafe { self.bytes.set_len(self.bytes.len() + count) };
                filled
            }
        };
        while self.step(&mut deliver)? {}
        self.bytes.drain(..self.start);
        self.start = 0;
        if self.bytes.is_empty() {
            self.bytes.shrink_to(4 * READ_BYTES);
        }
        Ok(filled)
    }

    /// Makes one piece of progress with the bytes at hand, or says that it needs more.
    fn step(&mut self, deliver: &mut impl FnMut(Frame<'_>) -> Result<(), FrameError>) -> Result<bool, FrameError> {
        let unread = &self.bytes[self.start..];
        if let Some(done) = self.attached.take_if(|attached| attached.expected.is_empty()) {
            deliver(Frame { body: &done.body, attachments: done.whole, began: Some(done.began) })?;
            return Ok(true);
        }
        if let Some(attached) = &mut self.attached {
            self.start += attached.expected.last_mut().map_or(0, |arriving| arriving.copy_from(unread));
            let whole = attached.expected.pop_if(|arriving| arriving.filled == arriving.bytes);
            return Ok(whole.map(|arriving| attached.whole.push(arriving.into_buffer())).is_some());
        }
        let Some((&[a, b, c, d, e, f], rest)) = unread.split_first_chunk::<HEADER_BYTES>() else { return Ok(false) };
        let body_bytes = u32::from_le_bytes([a, b, c, d]) as usize;
        let count = usize::from(u16::from_le_bytes([e, f]));
        if body_bytes > BODY_BYTES_MAX {
            return Err(FrameError::Oversized { part: "body", bytes: body_bytes as u64, limit: BODY_BYTES_MAX as u64 });
        }
        if count > ATTACHMENTS_MAX {
            return Err(FrameError::Malformed(format!("it claims {count} attachments")));
        }
        let Some(head) = rest.get(..body_bytes + count * DESCRIPTOR_BYTES) else { return Ok(false) };
        let (body, descriptors) = head.split_at(body_bytes);
        self.start += HEADER_BYTES + head.len();
        if count == 0 {
            deliver(Frame { body, attachments: Vec::new(), began: None })?;
        } else {
            let expected = allocate(descriptors)?;
            self.attached = Some(Attached { body: body.to_vec(), began: Instant::now(), whole: Vec::new(), expected });
        }
        Ok(true)
    }
}

fn receive(socket: impl AsFd, into: &mut [MaybeUninit<u8>]) -> Result<(usize, Filled), FrameError> {
    let room = into.len();
    match rustix::net::recv(socket, into, RecvFlags::DONTWAIT).map(|(_, count)| count) {
        Ok(0) | Err(rustix::io::Errno::CONNRESET) => Err(FrameError::Closed),
        Ok(count) => Ok((count, if count == room { Filled::More } else { Filled::Drained })),
        Err(rustix::io::Errno::AGAIN) => Ok((0, Filled::Nothing)),
        Err(rustix::io::Errno::INTR) => Ok((0, Filled::More)),
        Err(error) => Err(io::Error::from(error).into()),
    }
}

fn allocate(descriptors: &[u8]) -> Result<Vec<Arriving>, FrameError> {
    fn reserve<W>(bytes: u64) -> Result<Vec<W>, FrameError> {
        let mut words = Vec::new();
        words.try_reserve_exact(bytes as usize / size_of::<W>()).map_err(|_| FrameError::OutOfMemory(bytes))?;
        Ok(words)
    }
    let described = || {
        let descriptors = descriptors.as_chunks::<DESCRIPTOR_BYTES>().0.iter();
        descriptors.map(|&[width, length @ ..]| (width, u64::from_le_bytes(length)))
    };
    let total = described().fold(0, |total: u64, (_, bytes)| total.saturating_add(bytes));
    if total > ATTACHED_BYTES_MAX {
        return Err(FrameError::Oversized { part: "attachments", bytes: total, limit: ATTACHED_BYTES_MAX });
    }
    (described().rev())
        .map(|(width, bytes)| {
            let words = match width {
                4 if bytes % 4 == 0 => Words::Four(reserve(bytes)?),
                8 if bytes % 8 == 0 => Words::Eight(reserve(bytes)?),
                _ => Words::One(reserve(bytes)?),
            };
            Ok(Arriving { words, bytes: bytes as usize, filled: 0 })
        })
        .collect()
}

impl Arriving {
    fn vacant(&mut self) -> &mut [MaybeUninit<u8>] {
        let base: *mut MaybeUninit<u8> = match &mut self.words {
            Words::One(words) => words.as_mut_ptr().cast(),
            Words::Four(words) => words.as_mut_ptr().cast(),
            Words::Eight(words) => words.as_mut_ptr().cast(),
            Words::Mapped(mapping, _) => mapping.as_mut_ptr().cast(),
        };
        // SAFETY: `allocate` reserved `bytes` bytes, and `filled` never passes them.
        unsafe { std::slice::from_raw_parts_mut(base.add(self.filled), self.bytes - self.filled) }
    }

    fn copy_from(&mut self, source: &[u8]) -> usize {
        let count = source.len().min(self.bytes - self.filled);
        self.vacant()[..count].write_copy_of_slice(&source[..count]);
        self.filled += count;
        count
    }

    fn into_buffer(mut self) -> Buffer {
        // SAFETY: the first `filled` bytes have been written, and any bits are a valid integer.
        unsafe {
            match &mut self.words {
                Words::One(words) => words.set_len(self.filled),
                Words::Four(words) => words.set_len(self.filled / 4),
                Words::Eight(words) => words.set_len(self.filled / 8),
                Words::Mapped(..) => {}
            }
        }
        Buffer::received(self.words)
    }
}
