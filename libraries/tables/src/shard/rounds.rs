//! Decides when a trainer may read, and when a held push is applied.
//!
//! Only those ahead of the slowest trainer ever wait, so the trainers of a table cannot deadlock.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::team::{Lineup, Presence};
use crate::{Consistency, SolverOptions};

#[derive(Serialize, Deserialize)]
pub(super) struct Rounds {
    consistency: Consistency,
    pub lineup: Lineup,
    /// Each trainer's steps.
    clocks: Vec<u64>,
    /// By step, then by trainer. Trainers bound it, by waiting before they get far ahead.
    held: BTreeMap<u64, BTreeMap<usize, Push>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Push {
    pub trainer: usize,
    /// Which of its trainer's steps it is, once it is due.
    #[serde(skip)]
    pub step: u64,
    pub options: SolverOptions,
    pub weight: f32,
    pub keys: Vec<u64>,
    pub values: Vec<f32>,
}

impl Rounds {
    pub fn new(consistency: Consistency, trainers: usize) -> Self {
        Self { consistency, lineup: Lineup::new(trainers), clocks: vec![0; trainers], held: BTreeMap::new() }
    }

    pub fn clock(&self, trainer: usize) -> u64 {
        self.clocks[trainer]
    }

    /// How many steps of each trainer have been applied.
    pub fn applied(&self) -> Vec<u64> {
        let held = self.held.first_key_value().map_or(u64::MAX, |(&step, _)| step);
        self.clocks.iter().map(|&clock| clock.min(held)).collect()
    }

    /// The clock of the slowest trainer that is waited for.
    fn floor(&self) -> u64 {
        let awaited = self.clocks.iter().zip(&self.lineup.presences).filter(|(_, presence)| presence.is_awaited());
        awaited.map(|(&clock, _)| clock).min().unwrap_or(u64::MAX)
    }

    pub fn may_read(&self, trainer: usize) -> bool {
        match self.consistency {
            Consistency::Asynchronous => true,
            Consistency::Bounded(steps) => self.clocks[trainer] <= self.floor().saturating_add(steps.into()),
            Consistency::Synchronous | Consistency::Averaged => self.clocks[trainer] <= self.floor(),
        }
    }

    /// How many pushes the averaging solver waits for.
    pub fn quorum(&self) -> u32 {
        match self.consistency {
            Consistency::Averaged => 1,
            _ => self.lineup.presences.iter().filter(|&&presence| presence != Presence::Away).count() as u32,
        }
    }

    /// Counts a trainer's step, and gives its push back unless that has to wait for the others.
    pub fn admit(&mut self, push: Push) -> Option<Push> {
        let step = self.clocks[push.trainer];
        self.clocks[push.trainer] += 1;
        if !self.consistency.holds_pushes() {
            return Some(Push { step, ..push });
        }
        self.held.entry(step).or_default().insert(push.trainer, push);
        None
    }

    pub fn adopt(&mut self, lineup: Lineup) {
        if lineup.version > self.lineup.version {
            self.clocks.iter_mut().zip(&lineup.clocks).for_each(|(clock, &least)| *clock = least.max(*clock));
            self.lineup = lineup;
        }
    }

    /// The pushes of the earliest step, if nobody is waited for in it.
    pub fn take_due(&mut self, row_length: usize) -> Option<Vec<Push>> {
        let (&step, _) = self.held.first_key_value()?;
        let pushes: Vec<Push> = (step < self.floor())
            .then(|| self.held.remove(&step))??
            .into_values()
            .map(|push| Push { step, ..push })
            .collect();
        let is_averaged = self.consistency == Consistency::Averaged && pushes.len() > 1;
        Some(if is_averaged { vec![mean(&pushes, row_length)] } else { pushes })
    }
}

/// A push that lacks a key counts as zeros there. The options are those of the first.
fn mean(pushes: &[Push], row_length: usize) -> Push {
    let total: f64 = pushes.iter().map(|push| f64::from(push.weight)).sum();
    let mut mean = Push { keys: Vec::new(), values: Vec::with_capacity(pushes[0].values.len()), ..pushes[0] };
    let mut starts = FxHashMap::with_capacity_and_hasher(pushes[0].keys.len(), Default::default());
    for push in pushes {
        let share = (f64::from(push.weight) / total) as f32;
        for (&key, row) in push.keys.iter().zip(push.values.chunks_exact(row_length)) {
            let start = *starts.entry(key).or_insert_with(|| {
                mean.keys.push(key);
                mean.values.resize(mean.keys.len() * row_length, 0.0);
                mean.values.len() - row_length
            });
            mean.values[start..].iter_mut().zip(row).for_each(|(sum, value)| *sum += share * value);
        }
    }
    mean
}
