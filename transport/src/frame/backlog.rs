//! Messages that have been sent, and are kept in case they must be sent again.

use std::collections::VecDeque;

use callsheet_protocol::buffer::{Buffer, with_attachments};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Frame;

/// This much is kept even after it has been acknowledged, for a scheduler whose journal has lost its end.
const SPARE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
struct Extent {
    body: u32,
    attachments: u32,
}

/// The newest messages of one sender, which are numbered from 0.
#[derive(Default)]
pub struct Backlog {
    first: u64,
    extents: VecDeque<Extent>,
    bodies: Vec<u8>,
    attachments: VecDeque<Buffer>,
    bytes: u64,
}

impl Backlog {
    /// Adds the next message. Large buffers are shared, not copied.
    pub fn push(&mut self, message: &impl Serialize) {
        let start = self.bodies.len();
        let (encoded, attachments) = with_attachments(Vec::new(), || postcard::to_io(message, &mut self.bodies));
        encoded.expect("protocol messages have known lengths, and a vector takes any write");
        let body = self.bodies.len() - start;
        self.bytes += (body + attachments.iter().map(Buffer::len).sum::<usize>()) as u64;
        self.extents.push_back(Extent { body: body as u32, attachments: attachments.len() as u32 });
        self.attachments.extend(attachments);
    }

    /// The size of what is kept.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The receiver has the first `count` messages safe.
    pub fn acknowledge(&mut self, count: u64) {
        let mut dropped = 0;
        while self.first < count
            && self.bytes > SPARE_BYTES
            && let Some(Extent { body, attachments }) = self.extents.pop_front()
        {
            let attached: usize = self.attachments.drain(..attachments as usize).map(|buffer| buffer.len()).sum();
            self.bytes -= u64::from(body) + attached as u64;
            self.first += 1;
            dropped += body as usize;
        }
        self.bodies.drain(..dropped);
        if self.bodies.capacity() > 4 * self.bodies.len() {
            self.bodies.shrink_to(2 * self.bodies.len());
            self.extents.shrink_to(2 * self.extents.len());
        }
    }

    /// The messages after the first `count`, or `None` if some of them are no longer kept.
    pub fn after<M: DeserializeOwned>(&self, count: u64) -> Option<impl Iterator<Item = M>> {
        let skipped = count.checked_sub(self.first).filter(|skipped| *skipped <= self.extents.len() as u64)?;
        let places = self.extents.iter().scan((0, 0), |(body, attachment), extent| {
            let start = (*body, *attachment);
            (*body, *attachment) = (*body + extent.body as usize, *attachment + extent.attachments as usize);
            Some((start.0..*body, start.1..*attachment))
        });
        Some(places.skip(skipped as usize).map(|(body, attachments)| {
            let attachments = self.attachments.range(attachments).cloned().collect();
            Frame { body: &self.bodies[body], attachments, began: None }.decode().expect("it was encoded here")
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_acknowledged_can_be_had_again_and_the_rest_is_let_go() {
        let message = |number: u8| (number, Buffer::from(vec![number; usize::from(number) << 12]));
        let mut backlog = Backlog::default();
        (0..100).for_each(|number| backlog.push(&message(number)));
        backlog.acknowledge(60);
        assert!(backlog.after::<(u8, Buffer)>(60).unwrap().eq((60..100).map(message)));
        assert!(backlog.after::<(u8, Buffer)>(59).is_none() && backlog.after::<(u8, Buffer)>(101).is_none());
        backlog.acknowledge(100);
        assert!(backlog.bytes() <= SPARE_BYTES);
        assert!(backlog.after::<(u8, Buffer)>(99).unwrap().eq([message(99)]));
    }
}
