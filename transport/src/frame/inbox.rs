//! Frames arriving from a socket.

use std::time::Instant;

use callsheet_protocol::buffer::{ATTACHMENTS_MAX, Buffer};

use super::arriving::{Arriving, allocate};
use super::{BODY_BYTES_MAX, DESCRIPTOR_BYTES, Frame, FrameError, HEADER_BYTES};
use crate::wire::Wire;

/// One read takes in this much, which is also the slice in which the scheduler takes in a large graph.
const READ_BYTES: usize = 64 << 10;
/// An attachment on its way to a segment passes through this much, which stays in the cache.
const BULK_READ_BYTES: usize = 256 << 10;
/// Each wake-up costs the sender too, so a large attachment wakes its reader only when this much has gathered.
const GATHERED_BYTES: usize = 512 << 10;
/// Not on a slower link, which would then seem silent.
const GATHERING_RATE_MIN: f64 = 50e6;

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
    is_gathering: bool,
}

/// A frame whose body is here and whose attachments are on their way.
struct Attached {
    body: Vec<u8>,
    began: Instant,
    whole: Vec<Buffer>,
    /// The next one is last.
    expected: Vec<Arriving>,
}

impl Attached {
    fn is_worth_gathering(&self) -> bool {
        let (arrived, missing) = self.expected.last().map_or((0, 0), Arriving::progress);
        // Twice, since TLS may hold a part of what is missing.
        missing >= 2 * GATHERED_BYTES && arrived as f64 > GATHERING_RATE_MIN * self.began.elapsed().as_secs_f64()
    }
}

impl Inbox {
    /// Reads once, and hands over each frame that this completes.
    pub fn read_from<'a>(
        &mut self,
        wire: impl Into<Wire<'a>>,
        mut deliver: impl FnMut(Frame<'_>) -> Result<(), FrameError>,
    ) -> Result<Filled, FrameError> {
        let wire = wire.into();
        let filled = self.take_in(wire, &mut deliver)?;
        while wire.has_unread() {
            self.take_in(wire, &mut deliver)?;
        }
        let gathers = self.attached.as_ref().is_some_and(Attached::is_worth_gathering);
        if std::mem::replace(&mut self.is_gathering, gathers) != gathers {
            wire.wake_at(if gathers { GATHERED_BYTES } else { 1 });
        }
        Ok(filled)
    }

    fn take_in(
        &mut self,
        wire: Wire<'_>,
        deliver: &mut impl FnMut(Frame<'_>) -> Result<(), FrameError>,
    ) -> Result<Filled, FrameError> {
        let arriving = self.attached.as_mut().and_then(|attached| attached.expected.last_mut());
        let filled = match arriving.and_then(|arriving| arriving.fill_in_place(|vacant| wire.receive(vacant))) {
            Some(filled) => filled?,
            None => {
                let room = if self.attached.is_some() { BULK_READ_BYTES } else { READ_BYTES };
                self.bytes.reserve(room);
                let (count, filled) = wire.receive(&mut self.bytes.spare_capacity_mut()[..room])?;
                // SAFETY: `count` bytes have been written at the start of the spare capacity.
                unsafe { self.bytes.set_len(self.bytes.len() + count) };
                filled
            }
        };
        while self.step(deliver)? {}
        self.bytes.drain(..self.start);
        self.start = 0;
        if self.bytes.is_empty() {
            self.bytes.shrink_to(BULK_READ_BYTES);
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
            self.start += attached.expected.last_mut().map_or(Ok(0), |arriving| arriving.copy_from(unread))?;
            let whole = attached.expected.pop_if(|arriving| arriving.is_whole());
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
