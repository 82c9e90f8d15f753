//! Grows and shrinks a local cluster with its backlog.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use callsheet_protocol::demand::wanted_workers;

use super::fleet::Fleet;
use crate::telemetry::{Status, WorkerStatus};
use crate::{Client, Result};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A worker retires after it has been found idle this many times in a row.
const IDLE_LOOKS: u32 = 15;

/// Adapting ends when this is dropped.
#[derive(Debug)]
pub(super) struct Adapter {
    _stop: Sender<()>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    Add(usize),
    Retire(String),
}

/// Batch jobs are scaled by it too, at a slower pace.
pub(crate) struct Policy {
    idle_looks: u32,
    /// How many workers the last look called for. A burst that is over by the next needs no more.
    wanted_before: usize,
    /// How many tasks each worker had run, and for how many looks that has been so.
    idleness: BTreeMap<String, (u64, u32)>,
}

impl Adapter {
    pub fn start(fleet: Arc<Fleet>, client: Client, range: RangeInclusive<usize>) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let mut policy = Policy::new(IDLE_LOOKS);
        let mut look = move || {
            let status = client.status().wait()?;
            match policy.decide(&status, &fleet.names(), wanted_workers(&status, fleet.threads), &range) {
                Some(Change::Add(count)) => fleet.add(count, *range.end()),
                Some(Change::Retire(name)) => fleet.retire(&client, &[name]),
                None => Ok(()),
            }
        };
        std::thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                look().unwrap_or_else(|error| tracing::debug!("cannot adapt the cluster: {error}"));
            }
        })?;
        Ok(Self { _stop: stop })
    }
}

impl Policy {
    pub fn new(idle_looks: u32) -> Self {
        Self { idle_looks, wanted_before: 0, idleness: BTreeMap::new() }
    }

    /// How many workers the last look called for.
    #[cfg(feature = "launchers")]
    pub fn wanted(&self) -> usize {
        self.wanted_before
    }

    /// `own` are the workers that it may retire, some of which may not have joined yet. The work calls for `needed`.
    pub fn decide(
        &mut self,
        status: &Status,
        own: &[String],
        needed: u64,
        range: &RangeInclusive<usize>,
    ) -> Option<Change> {
        let wanted = (needed as usize).clamp(*range.start(), *range.end());
        let lasting =
            wanted.min(std::mem::replace(&mut self.wanted_before, wanted)).max(*range.start()).max(wanted.min(1));
        let before = std::mem::take(&mut self.idleness);
        for worker in status.workers.iter().filter(|worker| worker.assigned == 0) {
            let looks = before
                .get(&worker.name)
                .filter(|(executed, _)| *executed == worker.executed)
                .map_or(0, |(_, looks)| looks + 1);
            self.idleness.insert(worker.name.clone(), (worker.executed, looks));
        }
        if own.len() < lasting {
            return Some(Change::Add(lasting - own.len()));
        }
        let stored: u64 = status.workers.iter().map(|worker| worker.stored_bytes).sum();
        let is_spare = |worker: &&WorkerStatus| {
            let others = status.workers.iter().filter(|other| other.name != worker.name);
            let room = others.fold(0, |room: u64, other| room.saturating_add(other.memory_limit));
            let hosts_an_actor = status.actors.iter().any(|actor| actor.worker.as_ref() == Some(&worker.name));
            let is_idle = self.idleness.get(&worker.name).is_some_and(|(_, looks)| *looks >= self.idle_looks);
            own.contains(&worker.name) && (own.len() > *range.end() || is_idle && !hosts_an_actor && stored <= room / 2)
        };
        let spare = status.workers.iter().rev().filter(is_spare).min_by_key(|worker| worker.stored_bytes);
        spare.filter(|_| own.len() > wanted).map(|worker| Change::Retire(worker.name.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(queued: u64, stored: &[u64]) -> (Status, Vec<String>) {
        let mut status = Status::default();
        status.task_threads = queued;
        for (index, &bytes) in stored.iter().enumerate() {
            let mut worker = WorkerStatus::default();
            (worker.name, worker.stored_bytes, worker.memory_limit) = (format!("w{index}"), bytes, 100);
            status.workers.push(worker);
        }
        let names = status.workers.iter().map(|worker| worker.name.clone()).collect();
        (status, names)
    }

    #[test]
    fn it_grows_for_a_backlog_that_lasts_and_shrinks_when_the_rest_has_room() {
        let retire = |name: &str| Some(Change::Retire(name.into()));
        for (queued, stored, looks, expected) in [
            (100, &[][..], 1, Some(Change::Add(1))),
            (100, &[0], 1, None),
            (100, &[0], 2, Some(Change::Add(3))),
            (3, &[0], 2, Some(Change::Add(1))),
            (0, &[20, 5], IDLE_LOOKS, None),
            (0, &[20, 5], IDLE_LOOKS + 1, retire("w1")),
            (0, &[40, 40], IDLE_LOOKS + 1, None),
            (0, &[1], IDLE_LOOKS + 1, None),
            (0, &[0], IDLE_LOOKS + 1, retire("w0")),
        ] {
            let (mut policy, (status, own)) = (Policy::new(IDLE_LOOKS), status(queued, stored));
            let decisions = (0..looks).map(|_| policy.decide(&status, &own, wanted_workers(&status, 2), &(0..=4)));
            assert_eq!(decisions.collect::<Vec<_>>().pop().flatten(), expected, "{queued} queued, {stored:?} stored");
        }
    }
}
