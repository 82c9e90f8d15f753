//! How far each task has come with an actor, so that a task which runs again repeats no update.
//!
//! It is stored in backup files, so a change to its fields needs a new version of that format.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{TaskId, TaskOrigin};
use callsheet_protocol::messages::{Method, Numbered};
use callsheet_protocol::{Error, ErrorKind, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::state::size;

/// Beyond this, the heaviest replies are dropped. Positions never are, since an update could then run twice.
const REPLY_BYTES_MAX: u64 = 128 << 20;
/// A getter with a larger reply is cheaper to run again.
const GETTER_BYTES_MAX: u64 = 1 << 20;
/// The scheduler is asked which tasks have ended each time the records have doubled, within these bounds.
const GROWTH_BYTES_MIN: u64 = 4 << 20;
const GROWTH_BYTES_MAX: u64 = 16 << 20;
/// A task's calls are matched by method until it has changed methods this often.
const CHANGES_MAX: usize = 1 << 16;
const METHODS_MAX: usize = 1024;
const UNKNOWN_METHOD: u16 = u16::MAX;
/// The positions of this many ended reruns are kept, against an earlier attempt that was frozen and wakes up. So are
/// those of the other tasks that have ended last, against a rerun that was cancelled with its calls on their way.
const LINGERING_MAX: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reruns {
    /// Records name a method by its index in this.
    methods: Vec<Method>,
    tasks: FxHashMap<TaskOrigin, Record>,
    lingering: VecDeque<TaskOrigin>,
    repeats: u64,
    reply_bytes: u64,
    #[serde(skip)]
    bytes_when_asked: u64,
    #[serde(skip)]
    ended_count: usize,
    /// Whether a reply may have a future or a handle inside, and so keep far more than its own bytes.
    #[serde(skip)]
    is_holding: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    is_rerun: bool,
    has_ended: bool,
    /// The position after the furthest call that has arrived.
    arrived: u64,
    /// Each position at which the method changes, with the new one.
    changes: SmallVec<[(u64, u16); 1]>,
    /// The first and last positions of each stretch that has run. Parked calls leave gaps, and so does a rollback.
    done: SmallVec<[(u64, u64); 1]>,
    replies: SmallVec<[Replies; 1]>,
}

/// What one method has replied to one task.
#[derive(Serialize, Deserialize)]
struct Replies {
    method: u16,
    is_getter: bool,
    bytes: u64,
    /// In order: the first and last positions between which the reply was always the same.
    stretches: SmallVec<[(u64, u64, Result<Payload>); 1]>,
}

fn has_holds(reply: &Result<Payload>) -> bool {
    reply.as_ref().is_ok_and(|reply| reply.holds.keeper().is_some())
}

impl Record {
    fn kept(&self) -> impl Iterator<Item = &Result<Payload>> {
        self.replies.iter().flat_map(|replies| &replies.stretches).map(|(.., reply)| reply)
    }

    fn method_at(&self, position: u64) -> u16 {
        let after = self.changes.partition_point(|(first, _)| *first <= position);
        after.checked_sub(1).map_or(UNKNOWN_METHOD, |at| self.changes[at].1)
    }

    fn change_method(&mut self, position: u64, method: u16) {
        let method = if self.changes.len() < CHANGES_MAX { method } else { UNKNOWN_METHOD };
        if self.changes.last().is_none_or(|(_, last)| *last != method) {
            self.changes.push((position, method));
        }
    }

    fn has_run(&self, position: u64) -> bool {
        self.done.get(self.done.partition_point(|(_, last)| *last < position)).is_some_and(|done| done.0 <= position)
    }

    fn mark_as_run(&mut self, mut first: u64, mut last: u64) {
        let from = self.done.partition_point(|(_, end)| end.saturating_add(1) < first);
        while let Some(&(start, end)) = self.done.get(from).filter(|(start, _)| *start <= last.saturating_add(1)) {
            (first, last) = (first.min(start), last.max(end));
            self.done.remove(from);
        }
        self.done.insert(from, (first, last));
    }
}

impl Replies {
    fn at(&self, position: u64) -> Option<&Result<Payload>> {
        let (first, _, reply) = self.stretches.get(self.stretches.partition_point(|(_, last, _)| *last < position))?;
        (*first <= position).then_some(reply)
    }

    /// Returns what keeping it costs.
    fn keep(&mut self, position: u64, reply: &Result<Payload>) -> u64 {
        let mut at = match self.stretches.last() {
            Some((first, ..)) if *first > position => self.stretches.partition_point(|(first, ..)| *first <= position),
            _ => self.stretches.len(),
        };
        if let Some((_, last, same)) = at.checked_sub(1).map(|before| &mut self.stretches[before]) {
            if same == reply {
                *last = position.max(*last);
                return 0;
            }
            // A call that was parked has been overtaken.
            if *last > position {
                let rest = (position + 1, mem::replace(last, position.saturating_sub(1)), same.clone());
                self.stretches.insert(at, rest);
                at = self.stretches.partition_point(|(first, ..)| *first <= position);
            }
        }
        self.stretches.insert(at, (position, position, reply.clone()));
        let cost = size(reply) + size_of::<(u64, u64, Result<Payload>)>() as u64;
        self.bytes = self.bytes.saturating_add(cost);
        cost
    }
}

impl Reruns {
    /// Notes a call as it arrives. If an earlier attempt has called another method there, the error is that one.
    pub fn admit(&mut self, call: &Numbered, method: &Method) -> Result<(), Method> {
        let method = self.index_of(method);
        let record = self.tasks.entry(call.task).or_default();
        record.is_rerun |= call.is_rerun && !record.has_ended;
        if call.position < record.arrived {
            let first = record.method_at(call.position);
            return self.methods.get(usize::from(first)).filter(|_| first != method).cloned().map_or(Ok(()), Err);
        }
        if call.position.saturating_sub(call.skipped) > record.arrived {
            record.change_method(record.arrived, UNKNOWN_METHOD);
        }
        record.change_method(call.position, method);
        record.arrived = call.position.saturating_add(1);
        Ok(())
    }

    /// What a call gets in place of being run. `name` gives that of its method.
    pub fn reply_for(
        &mut self,
        call: &Numbered,
        method: &Method,
        name: impl Fn() -> String,
    ) -> Option<Result<Payload>> {
        let record = self.tasks.get(&call.task).filter(|record| record.has_run(call.position))?;
        let of_method = |replies: &&Replies| self.methods.get(usize::from(replies.method)) == Some(method);
        let kept = record.replies.iter().find(of_method).and_then(|replies| replies.at(call.position));
        if kept.is_none() && call.is_getter {
            return None;
        }
        self.repeats = self.repeats.saturating_add(1);
        let gone = || {
            let message = format!(
                "this task has run before and has called `{}` then, but the reply is gone: an actor keeps {} MiB of \
                 replies for tasks that may run again; mark the method as read-only if it changes nothing, or else \
                 fetch large values with one that is",
                name(),
                REPLY_BYTES_MAX >> 20
            );
            Err(Error::new(ErrorKind::NotFound, message))
        };
        Some(kept.cloned().unwrap_or_else(gone))
    }

    /// A call has run.
    pub fn keep(&mut self, call: &Numbered, method: &Method, reply: &Result<Payload>) {
        let method = self.index_of(method);
        let record = self.tasks.entry(call.task).or_default();
        let is_repeat = record.has_run(call.position);
        record.mark_as_run(call.position.saturating_sub(call.skipped), call.position);
        if is_repeat || record.has_ended || call.is_getter && size(reply) > GETTER_BYTES_MAX {
            return;
        }
        let at = record.replies.iter().position(|replies| replies.method == method).unwrap_or_else(|| {
            record.replies.push(Replies { method, is_getter: call.is_getter, bytes: 0, stretches: SmallVec::new() });
            record.replies.len() - 1
        });
        self.reply_bytes = self.reply_bytes.saturating_add(record.replies[at].keep(call.position, reply));
        self.is_holding |= has_holds(reply);
        if self.reply_bytes > REPLY_BYTES_MAX {
            self.shed_replies();
        }
    }

    /// How many of a task's first positions have run, and how many repeats there have been of any task.
    pub fn progress(&self, task: Option<TaskOrigin>) -> (u64, u64) {
        let done = task.and_then(|task| self.tasks.get(&task)?.done.first()).filter(|(first, _)| *first == 0);
        (done.map_or(0, |(_, last)| last.saturating_add(1)), self.repeats)
    }

    /// The tasks to ask the scheduler about, if enough has piled up. An idle actor does not wait for more.
    pub fn tasks_to_ask_about(&mut self, is_idle: bool) -> Option<Vec<TaskId>> {
        let (bytes, before) = (self.bytes(), if is_idle { 0 } else { self.bytes_when_asked });
        (bytes > before + before.clamp(GROWTH_BYTES_MIN, GROWTH_BYTES_MAX)).then(|| {
            self.bytes_when_asked = bytes;
            self.unended()
        })
    }

    /// The tasks for whose sake it keeps futures or handles, if there are any.
    pub fn holding_tasks(&mut self) -> Option<Vec<TaskId>> {
        let all = self.is_holding.then_some(&self.tasks)?.iter();
        let tasks: Vec<_> = all.filter(|(_, record)| record.kept().any(has_holds)).map(|(task, _)| task.root).collect();
        self.is_holding = !tasks.is_empty();
        self.is_holding.then_some(tasks)
    }

    pub fn replies(&self) -> impl Iterator<Item = &Result<Payload>> {
        self.tasks.values().flat_map(Record::kept)
    }

    pub fn unended(&self) -> Vec<TaskId> {
        let unended = self.tasks.iter().filter(|(_, record)| !record.has_ended);
        unended.map(|(task, _)| task.root).collect::<FxHashSet<_>>().into_iter().collect()
    }

    pub fn forget(&mut self, ended: Vec<TaskId>) {
        let ended: FxHashSet<_> = ended.into_iter().collect();
        if self.ended_count > self.lingering.len() + LINGERING_MAX {
            self.tasks.retain(|_, record| !record.has_ended || record.is_rerun);
        }
        for (task, record) in &mut self.tasks {
            if !record.has_ended && ended.contains(&task.root) {
                (record.has_ended, record.changes, record.replies) = (true, SmallVec::new(), SmallVec::new());
                self.lingering.extend(record.is_rerun.then_some(*task));
            }
        }
        for task in self.lingering.drain(..self.lingering.len().saturating_sub(LINGERING_MAX)) {
            self.tasks.remove(&task);
        }
        self.recount();
    }

    pub fn shrink(&mut self) {
        self.tasks.shrink_to(2 * self.tasks.len());
    }

    fn bytes(&self) -> u64 {
        let unended = self.tasks.len().saturating_sub(self.ended_count);
        self.reply_bytes.saturating_add((unended * size_of::<(TaskOrigin, Record)>()) as u64)
    }

    /// Getters go first. Then a few large replies, which may never have been read, go before many small ones.
    fn shed_replies(&mut self) {
        let mut all: Vec<_> = self.tasks.values_mut().flat_map(|record| &mut record.replies).collect();
        all.sort_by_key(|replies| Reverse((replies.is_getter, replies.bytes)));
        for replies in all {
            if self.reply_bytes > REPLY_BYTES_MAX / 4 * 3 {
                self.reply_bytes = self.reply_bytes.saturating_sub(mem::take(&mut replies.bytes));
                replies.stretches = SmallVec::new();
            }
        }
        self.recount();
    }

    fn recount(&mut self) {
        self.ended_count = self.tasks.values().filter(|record| record.has_ended).count();
        let all = self.tasks.values().flat_map(|record| &record.replies);
        self.reply_bytes = all.map(|replies| replies.bytes).fold(0, u64::saturating_add);
        self.bytes_when_asked = self.bytes_when_asked.min(self.bytes());
    }

    fn index_of(&mut self, method: &Method) -> u16 {
        let known = self.methods.iter().position(|known| known == method);
        let added = || {
            self.methods.extend((self.methods.len() < METHODS_MAX).then(|| method.clone()));
            self.methods.iter().position(|known| known == method)
        };
        known.or_else(added).map_or(UNKNOWN_METHOD, |index| index as u16)
    }
}
