//! The calls of one process to one actor that have not been answered. It has no sockets, so the simulator can drive it.
//!
//! A call is kept until its reply arrives, and is sent again on each new link. The actor knows a repeat by its number,
//! and keeps each reply until it is told that the reply has arrived.

use std::collections::VecDeque;
use std::mem;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{Invocation, Method, Once, Passed, ToActor, ToHost};

/// Word of replies rides with the next call, unless they make the actor keep more than this.
const UNREPORTED_BYTES_MAX: u64 = 64 << 10;
const REPLY_OVERHEAD_BYTES: u64 = 64;
/// The oldest running call is taken for the cause once this many hosts have died with it.
const HOSTS_OUTLIVED_MAX: u32 = 4;

/// `T` is whatever waits for a reply.
pub struct Pending<T> {
    actor: ActorId,
    caller: PeerId,
    epoch: u32,
    numbered: u64,
    attachments: u64,
    calls: VecDeque<Unanswered<T>>,
    received: Vec<u64>,
    received_bytes: u64,
    /// Replies that have arrived, but that the actor must still keep.
    withheld: Vec<u64>,
}

struct Unanswered<T> {
    sequence: u64,
    message: ToHost,
    waiter: T,
    was_sent: bool,
    is_parked: bool,
    /// Its caller was cancelled, so it is withdrawn if it is parked.
    is_disowned: bool,
    hosts_outlived: u32,
}

impl<T> Pending<T> {
    /// No calls, and no epoch yet.
    pub fn new(actor: ActorId, caller: PeerId) -> Self {
        let (calls, received, withheld) = Default::default();
        Self { actor, caller, epoch: 0, numbered: 0, attachments: 0, calls, received, received_bytes: 0, withheld }
    }

    /// Whether every call has been answered.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether any call is unanswered, not counting confirmations.
    pub fn has_calls(&self) -> bool {
        self.calls.iter().any(|call| matches!(call.message, ToHost::Actor(_, ToActor::Call(..))))
    }

    /// Numbers a call or a confirmation. If there is a link, the message must be sent on it.
    pub fn add(&mut self, mut request: ToActor, waiter: T, has_link: bool) -> &ToHost {
        self.numbered += 1;
        match &mut request {
            ToActor::Call(call, received, _) => {
                (call.caller, call.sequence) = (self.caller, self.numbered);
                (*received, self.received_bytes) = (mem::take(&mut self.received), 0);
            }
            ToActor::Confirm { sequence, .. } => *sequence = self.numbered,
            ToActor::Attach { .. } | ToActor::Received(_) => {}
        }
        let (sequence, message) = (self.numbered, ToHost::Actor(self.actor, request));
        self.calls.push_back(Unanswered {
            sequence,
            message,
            waiter,
            was_sent: has_link,
            is_parked: false,
            is_disowned: false,
            hosts_outlived: 0,
        });
        &self.calls[self.calls.len() - 1].message
    }

    /// Gives `send` all that a new link must start with.
    pub fn attach(&mut self, mut send: impl FnMut(&ToHost)) {
        self.attachments += 1;
        (self.received, self.received_bytes) = Default::default();
        let mut awaited: Vec<_> = self.calls.iter().map(|call| call.sequence).chain(self.withheld.clone()).collect();
        awaited.sort_unstable();
        let attach = ToActor::Attach { caller: self.caller, epoch: self.epoch, number: self.attachments, awaited };
        send(&ToHost::Actor(self.actor, attach));
        for call in &mut self.calls {
            call.was_sent = true;
            send(&call.message);
        }
    }

    /// Takes a later epoch, and says whether it was one. From then on the replies of earlier hosts are refused.
    pub fn enter_epoch(&mut self, epoch: u32) -> bool {
        let is_later = epoch > self.epoch;
        self.epoch = self.epoch.max(epoch);
        is_later
    }

    /// For when a host has died and the actor has gone back to a checkpoint. Gives up a call that keeps causing that.
    pub fn blame(&mut self) -> Option<T> {
        let index = self.calls.iter().position(|call| call.was_sent && !call.is_parked)?;
        self.calls[index].hosts_outlived += 1;
        (self.calls[index].hosts_outlived >= HOSTS_OUTLIVED_MAX)
            .then(|| self.calls.remove(index))?
            .map(|call| call.waiter)
    }

    /// Takes a reply of this size. A repeated one, or one from another epoch, is nobody's.
    pub fn answer(&mut self, epoch: u32, sequence: u64, bytes: u64) -> Option<T> {
        let call = self.find(epoch, sequence).and_then(|index| self.calls.remove(index))?;
        self.received.push(sequence);
        self.received_bytes += bytes + REPLY_OVERHEAD_BYTES;
        Some(call.waiter)
    }

    /// Keeps word of the last reply from the actor. Says whether it is the only such one.
    pub(super) fn withhold_receipt(&mut self) -> bool {
        self.withheld.extend(self.received.pop());
        self.withheld.len() == 1
    }

    pub(super) fn withheld_receipts(&self) -> usize {
        self.withheld.len()
    }

    /// Word of the oldest so many.
    pub(super) fn release_receipts(&mut self, count: usize) -> ToHost {
        ToHost::Actor(self.actor, ToActor::Received(self.withheld.drain(..count).collect()))
    }

    /// Notes that a call has been parked.
    pub fn park(&mut self, epoch: u32, sequence: u64) -> Option<&mut T> {
        let call = self.find(epoch, sequence).map(|index| &mut self.calls[index])?;
        call.is_parked = true;
        Some(&mut call.waiter)
    }

    /// Marks the calls of Rust methods that `is_meant` picks for [`Self::withdraw`], and gives their numbers.
    ///
    /// A call with a key is left alone, since the task's next attempt may ask for its reply.
    pub(super) fn disown(&mut self, is_meant: impl Fn(&T) -> bool) -> Vec<u64> {
        let mut disowned = Vec::new();
        for call in &mut self.calls {
            if let ToHost::Actor(
                _,
                ToActor::Call(Invocation { once: Once::No | Once::Numbered(_), method: Method::Index(_), .. }, ..),
            ) = call.message
                && is_meant(&call.waiter)
            {
                call.is_disowned = true;
                disowned.push(call.sequence);
            }
        }
        disowned
    }

    /// Gives up a call if it is disowned and parked. The message tells the actor that no reply is awaited.
    pub(super) fn withdraw(&mut self, sequence: u64) -> Option<(T, ToHost)> {
        let is_due = |index: &usize| self.calls[*index].is_disowned && self.calls[*index].is_parked;
        let index = self.find(self.epoch, sequence).filter(is_due)?;
        Some((self.calls.remove(index)?.waiter, ToHost::Actor(self.actor, ToActor::Received(vec![sequence]))))
    }

    /// Word of replies that should not wait for another call.
    pub fn overdue_receipt(&mut self) -> Option<ToHost> {
        (self.received_bytes > UNREPORTED_BYTES_MAX).then(|| {
            self.received_bytes = 0;
            ToHost::Actor(self.actor, ToActor::Received(mem::take(&mut self.received)))
        })
    }

    /// Gives up every call, each with whether it may have reached the actor.
    pub fn abandon(&mut self) -> Vec<(T, bool)> {
        mem::take(&mut self.calls).into_iter().map(|call| (call.waiter, call.was_sent)).collect()
    }

    fn find(&self, epoch: u32, sequence: u64) -> Option<usize> {
        match self.calls.front() {
            _ if epoch != self.epoch => None,
            Some(oldest) if oldest.sequence == sequence => Some(0),
            _ => self.calls.binary_search_by_key(&sequence, |call| call.sequence).ok(),
        }
    }
}

/// A call that [`Pending::add`] will number.
pub fn new_call(method: Method, arguments: Vec<Passed<Payload>>, once: Once) -> ToActor {
    ToActor::Call(Invocation::new(PeerId(0), 0, once, method, arguments), Vec::new(), None)
}
