//! The part of a mailbox that a snapshot holds. The same entries always lead to the same calls in the same order.
//!
//! It is stored in backup files, so a change to its fields needs a new version of that format.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::{Invocation, Logged, Method, Notice, Once};
use callsheet_protocol::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::reruns::Reruns;

/// At either limit new keys are refused. Dropping an old one would let its call run twice.
const KEYS_MAX: usize = 1 << 20;
const KEYED_BYTES_MAX: u64 = 256 << 20;
/// The newest callers that have left are remembered, so that one which wakes up cannot repeat its calls.
const DEPARTED_MAX: usize = 10_000;
/// Replies beyond this are not kept for a caller whose link is down.
const UNDELIVERED_BYTES_MAX: u64 = 1 << 30;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct MailboxState {
    callers: BTreeMap<PeerId, Caller>,
    departed: BTreeSet<PeerId>,
    /// Bounded by the credit of its callers.
    queue: VecDeque<Logged>,
    parked: Vec<Invocation>,
    retrying: VecDeque<Invocation>,
    may_unpark: bool,
    away: BTreeSet<PeerId>,
    keys: BTreeMap<JobId, BTreeMap<String, Result<Payload>>>,
    key_count: usize,
    keyed_bytes: u64,
    /// It is stored after the rest, since version 1 has none.
    #[serde(skip)]
    pub reruns: Reruns,
    /// How many calls it has answered. It is stored after that.
    #[serde(skip)]
    pub calls: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Caller {
    /// The number of its latest call.
    accepted: u64,
    /// The calls whose replies it may not have, in order, and the last that it was told of each.
    awaited: VecDeque<(u64, Option<Notice>)>,
    kept_bytes: u64,
}

pub(super) fn size(reply: &Result<Payload>) -> u64 {
    reply.as_ref().map_or_else(|error| error.message().len() as u64, Payload::size)
}

impl Caller {
    fn find(&self, sequence: u64) -> Option<usize> {
        self.awaited.binary_search_by_key(&sequence, |(sequence, _)| *sequence).ok()
    }

    fn forget(&mut self, sequence: u64) {
        let is_oldest = self.awaited.front().is_some_and(|(oldest, _)| *oldest == sequence);
        let index = if is_oldest { Some(0) } else { self.find(sequence) };
        if let Some((_, Some(Notice::Reply(reply)))) = index.and_then(|index| self.awaited.remove(index)) {
            self.kept_bytes = self.kept_bytes.saturating_sub(size(&reply));
        }
    }
}

impl MailboxState {
    pub fn from_bytes(bytes: &[u8]) -> postcard::Result<Self> {
        let (state, rest) = postcard::take_from_bytes(bytes)?;
        let (reruns, rest) = if rest.is_empty() { Default::default() } else { postcard::take_from_bytes(rest)? };
        let calls = if rest.is_empty() { 0 } else { postcard::from_bytes(rest)? };
        Ok(Self { reruns, calls, ..state })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(&(self, &self.reruns, self.calls)).expect("its collections have known lengths")
    }

    pub fn has_departed(&self, caller: PeerId) -> bool {
        self.departed.contains(&caller)
    }

    pub fn is_repeat(&self, call: &Invocation) -> bool {
        self.callers.get(&call.caller).is_some_and(|caller| call.sequence <= caller.accepted)
    }

    pub fn accept(&mut self, mut entry: Logged) {
        match &mut entry {
            Logged::Call(call, received) => {
                let caller = self.callers.entry(call.caller).or_default();
                mem::take(received).into_iter().for_each(|sequence| caller.forget(sequence));
                caller.accepted = call.sequence;
                caller.awaited.push_back((call.sequence, None));
            }
            Logged::Left(caller) => {
                self.callers.remove(caller);
                self.departed.insert(*caller);
                if self.departed.len() > DEPARTED_MAX {
                    self.departed.pop_first();
                }
            }
            Logged::Away(_) | Logged::Back(_) | Logged::JobEnded(_) | Logged::TasksEnded(_) => {}
            Logged::Replied(..) => return,
        }
        self.queue.push_back(entry);
    }

    /// Takes the call that was accepted last out of the queue, to be answered without running.
    pub fn refuse_last(&mut self) {
        self.queue.pop_back();
    }

    pub fn disown_queued_calls(&mut self) {
        self.queue.retain(|entry| {
            let Logged::Call(call, _) = entry else { return true };
            if let Some(caller) = self.callers.get_mut(&call.caller) {
                caller.accepted = caller.accepted.min(call.sequence.saturating_sub(1));
                while let Some(&(last, _)) = caller.awaited.back().filter(|(last, _)| *last > caller.accepted) {
                    caller.forget(last);
                }
            }
            false
        });
    }

    pub fn forget_replies(&mut self, caller: PeerId, received: &[u64]) {
        if let Some(caller) = self.callers.get_mut(&caller) {
            received.iter().for_each(|&sequence| caller.forget(sequence));
        }
    }

    /// Keeps only what the caller still waits for, and returns what it has been told of that.
    pub fn recall(&mut self, caller: PeerId, awaited: &[u64]) -> Vec<(u64, Notice)> {
        let Some(caller) = self.callers.get_mut(&caller) else { return Vec::new() };
        caller.awaited.retain(|(sequence, _)| awaited.binary_search(sequence).is_ok());
        let told: Vec<_> =
            caller.awaited.iter().filter_map(|(sequence, told)| Some((*sequence, told.clone()?))).collect();
        caller.kept_bytes =
            told.iter().map(|(_, told)| if let Notice::Reply(reply) = told { size(reply) } else { 0 }).sum();
        told
    }

    pub fn is_awaited(&self, caller: PeerId, sequence: u64) -> bool {
        self.callers.get(&caller).is_some_and(|caller| caller.find(sequence).is_some())
    }

    /// Whether its caller is still there, but has stopped waiting for it. A keyed call's reply is always wanted.
    fn is_withdrawn(&self, call: &Invocation) -> bool {
        !matches!(call.once, Once::Key(_))
            && self.callers.get(&call.caller).is_some_and(|caller| caller.find(call.sequence).is_none())
    }

    pub fn has_withdrawn_calls(&self) -> bool {
        self.parked.iter().any(|call| self.is_withdrawn(call))
    }

    /// Keeps what a caller is about to be told. False if it no longer waits for that, or knows it already.
    pub fn note(&mut self, caller: PeerId, sequence: u64, notice: &Notice, is_attached: bool) -> bool {
        let Some((index, caller)) =
            self.callers.get_mut(&caller).and_then(|caller| Some((caller.find(sequence)?, caller)))
        else {
            return false;
        };
        let mut kept = notice.clone();
        if let Notice::Reply(reply) = &mut kept {
            if !is_attached && caller.kept_bytes > UNDELIVERED_BYTES_MAX {
                let message = "the call ran, but its reply was dropped: too many had piled up while the link was down";
                *reply = Err(Error::new(ErrorKind::Connection, message));
            }
            caller.kept_bytes = caller.kept_bytes.saturating_add(size(reply));
        }
        let before = caller.awaited[index].1.replace(kept);
        !matches!((before, notice), (Some(Notice::Parked), Notice::Parked))
    }

    pub fn has_work(&self) -> bool {
        !self.queue.is_empty() || !self.retrying.is_empty() || self.may_unpark && !self.parked.is_empty()
    }

    /// The calls that are queued, and those that are parked.
    pub fn depth(&self) -> (usize, usize) {
        (
            self.queue.iter().filter(|entry| matches!(entry, Logged::Call(..))).count(),
            self.parked.len() + self.retrying.len(),
        )
    }

    pub fn shrink(&mut self) {
        self.queue.shrink_to_fit();
        self.parked.shrink_to_fit();
        self.retrying.shrink_to_fit();
        self.reruns.shrink();
        self.callers.values_mut().for_each(|caller| caller.awaited.shrink_to_fit());
    }

    pub fn next_caller(&self) -> Option<PeerId> {
        let next = self.queue.front().filter(|_| self.parked.is_empty() && self.retrying.is_empty());
        if let Some(Logged::Call(call, _)) = next { Some(call.caller) } else { None }
    }

    /// After a change every parked call is tried again, before any that has come since.
    pub fn next_call(&mut self, drops_withdrawn: bool) -> Option<Invocation> {
        loop {
            if self.retrying.is_empty() && mem::take(&mut self.may_unpark) {
                self.retrying.extend(self.parked.drain(..));
            }
            match self.retrying.pop_front() {
                Some(call) if drops_withdrawn && self.is_withdrawn(&call) => {}
                // It would take an item, or a lock, that nobody may ever receive.
                Some(call) if self.away.contains(&call.caller) => self.parked.push(call),
                Some(call) => return Some(call),
                None => match self.queue.pop_front()? {
                    Logged::Call(call, _) => return Some(call),
                    Logged::Away(caller) => drop(self.away.insert(caller)),
                    Logged::Back(caller) => self.may_unpark |= self.away.remove(&caller),
                    Logged::Left(caller) => {
                        self.away.remove(&caller);
                        self.parked.retain(|call| call.caller != caller);
                    }
                    Logged::JobEnded(job) => self.forget_keys(job),
                    Logged::TasksEnded(tasks) => self.reruns.forget(tasks),
                    Logged::Replied(..) => {}
                },
            }
        }
    }

    pub fn park(&mut self, call: Invocation) {
        self.parked.push(call);
    }

    pub fn note_change(&mut self) {
        self.may_unpark = true;
    }

    /// What a call with this key gets in place of being run.
    pub fn reply_for_key(&self, (job, key): &(JobId, String)) -> Option<Result<Payload>> {
        let is_full = self.key_count >= KEYS_MAX || self.keyed_bytes >= KEYED_BYTES_MAX;
        let refusal = || {
            let message = format!(
                "the call was not run: an actor keeps at most {KEYS_MAX} keys for `once`, with {} MiB of keys and replies, \
                 until their jobs end; use a key for each batch, or number the updates inside the actor",
                KEYED_BYTES_MAX >> 20
            );
            Err(Error::new(ErrorKind::Invalid, message))
        };
        self.keys.get(job).and_then(|keys| keys.get(key)).cloned().or_else(|| is_full.then(refusal))
    }

    pub fn keep_for_key(&mut self, (job, key): (JobId, String), reply: Result<Payload>) {
        self.key_count = self.key_count.saturating_add(1);
        self.keyed_bytes = self.keyed_bytes.saturating_add(key.len() as u64 + size(&reply));
        self.keys.entry(job).or_default().insert(key, reply);
    }

    fn forget_keys(&mut self, job: JobId) {
        for (key, reply) in self.keys.remove(&job).unwrap_or_default() {
            self.key_count = self.key_count.saturating_sub(1);
            self.keyed_bytes = self.keyed_bytes.saturating_sub(key.len() as u64 + size(&reply));
        }
    }

    /// All that it keeps: for callers, for keys and for reruns.
    pub fn replies(&self) -> impl Iterator<Item = &Result<Payload>> {
        let told = self.callers.values().flat_map(|caller| &caller.awaited);
        let told = told.filter_map(|(_, told)| if let Some(Notice::Reply(reply)) = told { Some(reply) } else { None });
        told.chain(self.keys.values().flat_map(BTreeMap::values)).chain(self.reruns.replies())
    }

    pub fn callers(&self) -> Vec<PeerId> {
        self.callers.keys().copied().collect()
    }

    pub fn jobs(&self) -> Vec<JobId> {
        self.keys.keys().copied().collect()
    }

    /// For another build, whose methods may be in another order.
    pub fn call_methods_by_name(&mut self, names: &[String]) {
        let queued =
            self.queue.iter_mut().filter_map(|entry| if let Logged::Call(call, _) = entry { Some(call) } else { None });
        for call in queued.chain(&mut self.parked).chain(&mut self.retrying) {
            if let Method::Index(index) = call.method {
                call.method = Method::Name(names.get(index as usize).cloned().unwrap_or_default());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disowned_calls_do_not_run_and_are_no_repeats_when_they_come_again() {
        let call = |sequence| Invocation::new(PeerId(1), sequence, Once::No, Method::Index(0), Vec::new());
        let mut state = MailboxState::default();
        (1..=3).for_each(|sequence| state.accept(Logged::Call(call(sequence), Vec::new())));
        assert_eq!(state.next_call(false), Some(call(1)));
        state.disown_queued_calls();
        assert_eq!(state.next_call(false), None);
        assert_eq!([1, 2, 3].map(|sequence| state.is_repeat(&call(sequence))), [true, false, false]);
    }
}
