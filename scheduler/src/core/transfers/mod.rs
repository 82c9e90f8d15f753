//! Has a large result that many workers need pass from one to the next, so that no worker sends it often.
//!
//! A worker is not given a task while every holder of one of its inputs is busy sending that, or has done its share.

mod copies;
pub(super) mod speeds;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::transfers::{Direction, LoggedTransfer, TransferKind};

use self::speeds::Speeds;
use super::graph::Outcome;
use super::{Core, State, TaskKey};

const SPREAD_BYTES_MIN: u64 = 1 << 20;
/// For one result and one holder. The first is passed only when no copy is on its way that could take over.
const SENDS_MAX: u32 = 4;
const SENDS_AT_ONCE: u32 = 2;

/// A value that is everywhere says nothing about where its dependents should run.
pub const HOLDERS_CONSIDERED: usize = 16;

#[derive(Default)]
pub struct Transfers {
    pub speeds: Speeds,
    /// The size of each copy that is under way, by its result and its target.
    copies: BTreeMap<(TaskKey, PeerId), u64>,
    /// The source of each fetch that is under way, by result and reader.
    fetches: BTreeMap<(TaskKey, PeerId), PeerId>,
    /// By result and holder.
    sends: BTreeMap<(TaskKey, PeerId), Sends>,
    /// Workers that were refused a task for want of a source of this result.
    waiting: BTreeSet<(TaskKey, PeerId)>,
}

#[derive(Clone, Copy, Default)]
struct Sends {
    all: u32,
    now: u32,
}

fn all_of(result: TaskKey) -> RangeInclusive<(TaskKey, PeerId)> {
    (result, PeerId(0))..=(result, PeerId(u32::MAX))
}

impl Core {
    /// The holder that a reader without a copy should fetch from, and whether that has room for it now.
    pub fn source(&self, result: TaskKey, outcome: &Outcome, reader: PeerId) -> (PeerId, bool) {
        let (holders, Transfers { fetches, sends, .. }) = (&outcome.holders, &self.transfers);
        if outcome.size < SPREAD_BYTES_MIN || !self.workers.contains_key(&reader) {
            return (holders[reader.0 as usize % holders.len()], true);
        }
        if let Some(&source) = fetches.get(&(result, reader)).filter(|source| holders.contains(source)) {
            return (source, true);
        }
        // The newest have sent it least.
        let candidates = holders.iter().rev().take(HOLDERS_CONSIDERED).map(|&holder| {
            let Sends { all, now } = sends.get(&(result, holder)).copied().unwrap_or_default();
            let cost = f64::from(SENDS_MAX * (1 + now) + all) / self.transfers.speeds.between(holder, reader);
            (all >= SENDS_MAX || now >= SENDS_AT_ONCE, cost.to_bits(), holder)
        });
        let (is_spent, _, holder) = candidates.min().expect("a stored result has a holder");
        (holder, !is_spent || fetches.range(all_of(result)).next().is_none())
    }

    /// Whether the worker has or can fetch each input of the task. If not, it is looked at again when it may.
    pub fn has_sources(&mut self, key: TaskKey, id: PeerId) -> bool {
        if self.transfers.fetches.is_empty() {
            return true;
        }
        let is_blocked = |input: &&TaskKey| match &self.tasks[**input].state {
            State::Done(outcome) if outcome.size >= SPREAD_BYTES_MIN && outcome.inline.is_none() => {
                !self.workers[&id].results.contains(input) && !self.source(**input, outcome, id).1
            }
            _ => false,
        };
        let Some(&blocked) = self.tasks[key].inputs.iter().find(is_blocked) else { return true };
        self.transfers.waiting.insert((blocked, id));
        false
    }

    pub(super) fn begin_fetch(&mut self, result: TaskKey, size: u64, source: PeerId, reader: PeerId) {
        if size >= SPREAD_BYTES_MIN
            && source != reader
            && self.transfers.fetches.get(&(result, reader)) != Some(&source)
        {
            self.end_fetch(result, reader);
            self.transfers.fetches.insert((result, reader), source);
            let sends = self.transfers.sends.entry((result, source)).or_default();
            *sends = Sends { all: sends.all.saturating_add(1).min(u32::MAX / 2), now: sends.now + 1 };
        }
    }

    pub(super) fn end_fetch(&mut self, result: TaskKey, reader: PeerId) {
        let Transfers { fetches, sends, waiting, .. } = &mut self.transfers;
        let Some(source) = fetches.remove(&(result, reader)) else { return };
        sends.entry((result, source)).and_modify(|sends| sends.now -= 1);
        // The new holder has room for some, and the old one for another.
        let woken: Vec<_> = waiting.extract_if(all_of(result), |_| true).take(SENDS_AT_ONCE as usize + 1).collect();
        woken.into_iter().for_each(|(_, id)| self.mark_dirty(id));
    }

    /// For a result that is being released.
    fn forget_spread(&mut self, result: TaskKey) {
        let Transfers { fetches, sends, .. } = &mut self.transfers;
        if sends.extract_if(all_of(result), |_, _| true).count() > 0 {
            fetches.extract_if(all_of(result), |_, _| true).for_each(drop);
        }
    }

    /// At a tick: drops the fetches that have ended unannounced, and has every waiting worker look again.
    pub fn review_spreading(&mut self) {
        let is_over = |fetch: &&(TaskKey, PeerId)| {
            !self.transfers.copies.contains_key(fetch)
                && !self.workers.get(&fetch.1).is_some_and(|worker| worker.window.is_fetching())
        };
        let over: Vec<_> = self.transfers.fetches.keys().filter(is_over).copied().collect();
        over.into_iter().for_each(|(result, reader)| self.end_fetch(result, reader));
        std::mem::take(&mut self.transfers.waiting).into_iter().for_each(|(_, id)| self.mark_dirty(id));
    }

    pub fn waits_for_source(&self, worker: PeerId) -> bool {
        self.transfers.waiting.iter().any(|(_, waiting)| *waiting == worker)
    }

    /// Takes a transfer that `receiver` has logged into the estimates of speed.
    pub fn learn_speed(&mut self, receiver: PeerId, transfer: &LoggedTransfer) {
        if (transfer.direction, transfer.kind) == (Direction::Incoming, TransferKind::Block)
            && self.workers.contains_key(&transfer.peer)
        {
            self.transfers.speeds.learn(transfer.peer, receiver, transfer.total, transfer.stop - transfer.start);
        }
    }
}
