//! The actor that knows which trainers are there, and keeps their barrier.

use std::cell::RefCell;

use callsheet::Answer;
use serde::{Deserialize, Serialize};

use crate::numbering::{Ledger, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Presence {
    Expected,
    Present,
    AtBarrier,
    Away,
}

impl Presence {
    pub fn is_awaited(self) -> bool {
        matches!(self, Self::Expected | Self::Present)
    }
}

/// The roster's word on every trainer. A shard keeps the highest version that reaches it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lineup {
    pub version: u64,
    pub presences: Vec<Presence>,
    /// No shard may have a trainer at fewer steps than this.
    pub clocks: Vec<u64>,
}

impl Lineup {
    pub fn new(trainers: usize) -> Self {
        Self { version: 0, presences: vec![Presence::Expected; trainers], clocks: vec![0; trainers] }
    }

    /// Moves all trainers that are `from` to `to`, level with the furthest.
    fn start_together(&mut self, from: Presence, to: Presence) {
        let furthest = self.clocks.iter().copied().max().unwrap_or(0);
        for (presence, clock) in self.presences.iter_mut().zip(&mut self.clocks).filter(|(now, _)| **now == from) {
            (*presence, *clock) = (to, furthest);
        }
    }

    fn change(&mut self, trainer: usize, presence: Presence, clock: u64) -> Self {
        self.version += 1;
        self.presences[trainer] = presence;
        self.clocks[trainer] = clock.max(self.clocks[trainer]);
        if !self.presences.iter().any(|presence| presence.is_awaited()) {
            self.start_together(Presence::AtBarrier, Presence::Present);
        }
        self.clone()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Roster {
    lineup: Lineup,
    ledger: Ledger,
    #[serde(skip)]
    beats: RefCell<Vec<u64>>,
}

// Journals and backups hold its path and the names of its fields and methods. A new field needs a default.
#[callsheet::actor(version = "1")]
impl Roster {
    pub fn new(trainers: usize) -> Self {
        Self { lineup: Lineup::new(trainers), ledger: Ledger::default(), beats: RefCell::default() }
    }

    /// The first to join after all have left begins a new run, in which all are expected again.
    pub fn join(&mut self, trainer: usize, stamp: Stamp, clock: u64) -> Lineup {
        if self.ledger.is_repeat(stamp) {
            return self.come_back(trainer);
        }
        self.ledger.record(stamp);
        if self.lineup.presences.iter().all(|&presence| presence == Presence::Away) {
            self.lineup.start_together(Presence::Away, Presence::Expected);
        }
        self.lineup.change(trainer, Presence::Present, clock)
    }

    /// For a trainer that was given up, and has turned out to be alive or is run again.
    pub fn come_back(&mut self, trainer: usize) -> Lineup {
        match self.lineup.presences[trainer] {
            Presence::Away | Presence::Expected => self.lineup.change(trainer, Presence::Present, 0),
            Presence::Present | Presence::AtBarrier => self.lineup.clone(),
        }
    }

    pub fn leave(&mut self, trainer: usize, clock: u64) -> Lineup {
        self.lineup.change(trainer, Presence::Away, clock)
    }

    pub fn arrive(&mut self, trainer: usize, stamp: Stamp, clock: u64) -> Lineup {
        if self.ledger.is_repeat(stamp) {
            return self.lineup.clone();
        }
        self.ledger.record(stamp);
        self.lineup.change(trainer, Presence::AtBarrier, clock)
    }

    pub fn pass(&self, trainer: usize) -> Answer<Lineup> {
        match self.lineup.presences[trainer] {
            Presence::AtBarrier => Answer::NotYet,
            _ => Answer::Ready(self.lineup.clone()),
        }
    }

    /// Counts a heartbeat, and gives everyone's count.
    pub fn beat(&self, trainer: usize) -> (Lineup, Vec<u64>) {
        let mut beats = self.beats.borrow_mut();
        beats.resize(self.lineup.presences.len(), 0);
        beats[trainer] += 1;
        (self.lineup.clone(), beats.clone())
    }
}
