//! The actor that knows which trainers are there, and keeps their barrier.

use std::cell::RefCell;
use std::collections::BTreeMap;

use callsheet::{Answer, Error, ErrorKind, Result, TaskId};
use serde::{Deserialize, Serialize};

use crate::version_1::{Positions, Stamp};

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
    /// The trainers whose task has returned an error and may be run again, with their clocks.
    #[serde(default)]
    suspended: BTreeMap<usize, u64>,
    /// The trainers that will not come, and why. They stay awaited, so that no step is applied without them.
    #[serde(default)]
    pub lost: BTreeMap<usize, String>,
}

impl Lineup {
    pub fn new(trainers: usize) -> Self {
        let (presences, clocks) = (vec![Presence::Expected; trainers], vec![0; trainers]);
        Self { version: 0, presences, clocks, suspended: BTreeMap::new(), lost: BTreeMap::new() }
    }

    fn has_stopped(&self, trainer: usize) -> bool {
        self.presences[trainer] == Presence::Away
            || self.suspended.contains_key(&trainer)
            || self.lost.contains_key(&trainer)
    }

    /// Whether a trainer that is at work has to say so.
    pub fn misses(&self, trainer: usize) -> bool {
        self.has_stopped(trainer) || self.presences[trainer] == Presence::Expected
    }

    /// The answer to a trainer that has to wait for the others.
    pub fn not_yet<T>(&self) -> Result<Answer<T>> {
        let Some((trainer, cause)) = self.lost.first_key_value() else { return Ok(Answer::NotYet) };
        let remedy = "to go on without such a trainer, and get other weights, set the table's `skip_lost_trainers`";
        Err(Error::new(ErrorKind::Failed, format!("trainer {trainer} {cause}; {remedy}")))
    }

    /// Expects all trainers again, level with the furthest.
    fn begin_run(&mut self) {
        let furthest = self.clocks.iter().chain(self.suspended.values()).copied().max().unwrap_or(0);
        *self = Self { version: self.version, ..Self::new(self.clocks.len()) };
        self.clocks.fill(furthest);
    }

    fn change(&mut self, trainer: usize, presence: Presence, clock: u64) -> Self {
        self.version += 1;
        self.presences[trainer] = presence;
        self.clocks[trainer] = clock.max(self.clocks[trainer]);
        self.suspended.remove(&trainer);
        self.lost.remove(&trainer);
        if !self.presences.iter().any(|presence| presence.is_awaited()) {
            self.open_barrier();
        }
        self.clone()
    }

    /// All that wait there go on, level with the furthest.
    fn open_barrier(&mut self) {
        let furthest = self.clocks.iter().copied().max().unwrap_or(0);
        let trainers = self.presences.iter_mut().zip(&mut self.clocks);
        for (presence, clock) in trainers.filter(|(presence, _)| **presence == Presence::AtBarrier) {
            (*presence, *clock) = (Presence::Present, furthest);
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Roster {
    lineup: Lineup,
    #[serde(rename = "ledger")]
    old_positions: Positions,
    /// Of the trainers that have joined from a task.
    #[serde(default)]
    tasks: BTreeMap<usize, TaskId>,
    #[serde(skip)]
    beats: RefCell<Vec<u64>>,
}

// Journals and backups hold its path and the names of its fields and methods. A new field needs a default.
#[callsheet::actor(version = "1")]
impl Roster {
    pub fn new(trainers: usize) -> Self {
        Self {
            lineup: Lineup::new(trainers),
            old_positions: Positions::default(),
            tasks: BTreeMap::new(),
            beats: RefCell::default(),
        }
    }

    /// The first to join after all have left or failed begins a new run, in which all are expected again.
    pub fn enter(&mut self, trainer: usize, task: Option<TaskId>, clock: u64) {
        let is_late = self.lineup.presences[trainer] == Presence::Expected;
        if !is_late && (0..self.lineup.presences.len()).all(|trainer| self.lineup.has_stopped(trainer)) {
            self.lineup.begin_run();
        }
        self.tasks.remove(&trainer);
        self.tasks.extend(task.map(|task| (trainer, task)));
        self.lineup.change(trainer, Presence::Present, clock);
    }

    /// Follows every entry, which a task that runs again does not repeat. A nested task has a new id by then.
    pub fn sit_down(&mut self, trainer: usize, task: Option<TaskId>) -> Lineup {
        self.tasks.extend(task.map(|task| (trainer, task)));
        self.come_back(trainer)
    }

    /// For a trainer that was given up, and has turned out to be alive or is run again.
    pub fn come_back(&mut self, trainer: usize) -> Lineup {
        match self.lineup.presences[trainer] {
            Presence::Away | Presence::Expected => self.lineup.change(trainer, Presence::Present, 0),
            kept @ (Presence::Present | Presence::AtBarrier) => self.lineup.change(trainer, kept, 0),
        }
    }

    /// For a trainer whose task has returned an error. The others go on waiting for it.
    pub fn suspend(&mut self, trainer: usize, clock: u64) {
        self.lineup.suspended.insert(trainer, clock);
    }

    /// Fails whoever waits, until the trainer comes after all.
    pub fn lose(&mut self, trainer: usize, cause: String) -> Lineup {
        if self.lineup.presences[trainer].is_awaited() {
            self.lineup.version += 1;
            self.lineup.lost.insert(trainer, cause);
        }
        self.lineup.clone()
    }

    pub fn tasks(&self) -> BTreeMap<usize, TaskId> {
        self.tasks.clone()
    }

    pub fn leave(&mut self, trainer: usize, clock: u64) -> Lineup {
        self.lineup.change(trainer, Presence::Away, clock)
    }

    pub fn reach_barrier(&mut self, trainer: usize, clock: u64) {
        self.lineup.change(trainer, Presence::AtBarrier, clock);
    }

    pub fn lineup(&self) -> Lineup {
        self.lineup.clone()
    }

    pub fn pass(&self, trainer: usize) -> Result<Answer<Lineup>> {
        match self.lineup.presences[trainer] {
            Presence::AtBarrier => self.lineup.not_yet(),
            _ => Ok(Answer::Ready(self.lineup.clone())),
        }
    }

    /// Counts a heartbeat, and gives everyone's count.
    pub fn beat(&self, trainer: usize) -> (Lineup, Vec<u64>) {
        let mut beats = self.beats.borrow_mut();
        beats.resize(self.lineup.presences.len(), 0);
        beats[trainer] += 1;
        (self.lineup.clone(), beats.clone())
    }

    /// As backups of version 1 have it.
    pub fn join(&mut self, trainer: usize, stamp: Stamp, clock: u64) -> Lineup {
        if !self.old_positions.is_new(stamp) {
            return self.come_back(trainer);
        }
        self.enter(trainer, stamp.map(|(task, _)| task), clock);
        self.lineup()
    }

    /// As backups of version 1 have it.
    pub fn arrive(&mut self, trainer: usize, stamp: Stamp, clock: u64) -> Lineup {
        if self.old_positions.is_new(stamp) {
            self.reach_barrier(trainer, clock);
        }
        self.lineup()
    }
}
