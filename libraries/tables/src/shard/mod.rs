//! The actor that holds a share of a table's rows.
//!
//! Methods that change it are deterministic, so that it can be logged. Reading changes only its gauges and saves.

mod gauges;
mod rounds;
mod saving;

use std::cell::RefCell;

use callsheet::{Answer, Result};
use gauges::Gauges;
pub use gauges::ShardStatistics;
use rounds::{Push, Rounds};
use saving::Saves;
use serde::{Deserialize, Serialize};

use crate::store::{Layout, Step, Store};
use crate::team::Lineup;
use crate::version_1::{Positions, Stamp};
use crate::{SolverOptions, TableOptions};

#[derive(Serialize, Deserialize)]
pub(crate) struct Shard {
    place: Place,
    options: SolverOptions,
    store: Store,
    rounds: Rounds,
    #[serde(rename = "ledger")]
    old_positions: Positions,
    pushes: u64,
    /// The solver's steps, in which a round of averaged pushes counts once.
    applied: u64,
    #[serde(skip)]
    gauges: RefCell<Gauges>,
    #[serde(skip)]
    saves: RefCell<Saves>,
}

/// Which shard of which table.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    pub table: String,
    pub index: usize,
}

/// Who calls, for the gauges.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Tells callers apart, and a caller's even and odd turns, most of the time.
    pub tag: u8,
    /// The keys that this shard would get of the request if all shards got as many.
    pub even_share: f32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PushHeader {
    pub origin: Origin,
    /// Only a push from a backup of version 1 has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Stamp,
    pub trainer: Option<usize>,
    pub options: SolverOptions,
    pub weight: f32,
}

// Journals and backups hold its path and the names of its fields and methods. A new field needs a default.
#[callsheet::actor(version = "1")]
impl Shard {
    pub fn new(place: Place, layout: Layout, options: TableOptions) -> Self {
        Self {
            place,
            options: options.solver_options,
            store: Store::new(layout),
            rounds: Rounds::new(options.consistency, options.trainers),
            old_positions: Positions::default(),
            pushes: 0,
            applied: 0,
            gauges: RefCell::default(),
            saves: RefCell::default(),
        }
    }

    pub fn get(&self, origin: Origin, keys: &[u64]) -> Vec<f32> {
        let rows = self.store.get(keys);
        self.gauges.borrow_mut().count_get(origin, keys.len(), rows.len(), self.applied);
        self.show();
        rows
    }

    /// Reads once the slowest trainer is near enough.
    pub fn get_in_step(&self, origin: Origin, trainer: usize, keys: &[u64]) -> Result<Answer<Vec<f32>>> {
        if self.rounds.may_read(trainer) {
            Ok(Answer::Ready(self.get(origin, keys)))
        } else {
            self.rounds.lineup.not_yet()
        }
    }

    pub fn add(&mut self, header: PushHeader, keys: Vec<u64>, values: Vec<f32>) -> Result<()> {
        self.store.check_size(&keys, &values)?;
        if !self.old_positions.is_new(header.stamp) {
            return Ok(());
        }
        self.gauges.get_mut().count_push(header.origin, keys.len(), values.len(), self.applied);
        self.pushes += 1;
        let PushHeader { trainer, options, weight, .. } = header;
        let push = Push { trainer: trainer.unwrap_or(0), step: u64::MAX, options, weight, keys, values };
        let at_once = if trainer.is_some() { self.rounds.admit(push) } else { Some(push) };
        self.apply(at_once.as_slice())?;
        self.apply_due()
    }

    pub fn replace(&mut self, keys: &[u64], rows: &[f32]) -> Result<()> {
        self.saves.get_mut().preserve(&self.store, keys);
        self.store.set(keys, rows).map(|()| self.show())
    }

    pub fn delete(&mut self, keys: &[u64]) -> u64 {
        self.saves.get_mut().preserve(&self.store, keys);
        let deleted = self.store.remove(keys);
        self.show();
        deleted
    }

    pub fn evict(&mut self) -> u64 {
        let evicted = self.delete(&self.store.idle_keys());
        self.store.mark_all_idle();
        evicted
    }

    /// As backups of version 1 have it.
    pub fn set(&mut self, stamp: Stamp, keys: &[u64], rows: &[f32]) -> Result<()> {
        if self.old_positions.is_new(stamp) { self.replace(keys, rows) } else { Ok(()) }
    }

    pub fn make(&mut self, keys: &[u64]) -> Result<()> {
        self.store.make(keys).map(|()| self.show())
    }

    pub fn adopt(&mut self, lineup: Lineup) -> Result<()> {
        self.rounds.adopt(lineup);
        self.apply_due()
    }

    pub fn clock(&self, trainer: usize) -> u64 {
        self.rounds.clock(trainer)
    }

    /// Says how many steps of each trainer it has applied.
    pub fn begin_save(&self, id: u64) -> Vec<u64> {
        let applied = self.rounds.applied();
        self.saves.borrow_mut().begin(id, &self.store, !applied.is_empty());
        applied
    }

    /// Answers once the save has this many steps of each trainer.
    pub fn cut_save(&self, id: u64, steps: &[u64]) -> Result<Answer<()>> {
        self.saves.borrow_mut().get(id)?.cut_at(steps)?;
        let has_all = self.rounds.applied().iter().zip(steps).all(|(applied, wanted)| applied >= wanted);
        Ok(if has_all { Answer::Ready(()) } else { Answer::NotYet })
    }

    pub fn saved_page(&self, id: u64, first: usize, count: usize, words: usize) -> Result<Vec<u32>> {
        Ok(self.saves.borrow_mut().get(id)?.page(&self.store, first, count, words))
    }

    pub fn end_save(&self, id: u64) {
        self.saves.borrow_mut().end(id);
    }

    pub fn import(&mut self, records: &[u32]) -> Result<()> {
        self.store.import(records).map(|()| self.show())
    }

    pub fn statistics(&self) -> ShardStatistics {
        let mut statistics = self.gauges.borrow().statistics();
        (statistics.rows, statistics.bytes) = (self.store.len() as u64, self.store.bytes() as u64);
        statistics.pushes = self.pushes;
        statistics
    }
}

impl Shard {
    /// After every request, since any may be the last. The board sends only the latest row.
    fn show(&self) {
        gauges::show(&self.place, &self.statistics());
    }

    fn apply(&mut self, pushes: &[Push]) -> Result<()> {
        for push in pushes {
            let settings = push.options.or(&self.options).over(self.store.layout().solver.defaults());
            let step = Step { settings, trainer: push.trainer, quorum: self.rounds.quorum() };
            self.saves.get_mut().preserve(&self.store, &push.keys);
            self.saves.get_mut().offer(push, step);
            self.store.add(&push.keys, &push.values, &step)?;
            self.applied += 1;
        }
        Ok(())
    }

    fn apply_due(&mut self) -> Result<()> {
        while let Some(pushes) = self.rounds.take_due(self.store.layout().row_length) {
            self.apply(&pushes)?;
        }
        self.show();
        Ok(())
    }
}
