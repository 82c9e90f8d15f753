//! Gathers one turn's records for the journal. Without a journal, none is even built.

use std::mem;

use callsheet_protocol::error::ErrorId;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::Product;

use super::{Core, State, TaskKey};
use crate::journal::record::{Progress, Recipe, Record};

/// Peers' numbers are reserved this many at a time, so that a join rarely waits for the disk.
const PEERS_PER_RESERVATION: u32 = 100;

#[derive(Default)]
pub struct Recorder {
    /// `None` without a journal.
    pub(super) block: Option<Vec<u8>>,
    /// Whether this turn's messages must wait for the disk.
    pub must_sync: bool,
    /// Peers whose kept messages have been taken in during this turn.
    pub(super) heard: Vec<PeerId>,
    pub(super) peers_reserved: u32,
    /// How many times a scheduler has started on this journal.
    pub lives: u32,
}

impl Recorder {
    #[inline]
    pub fn add(&mut self, record: impl FnOnce() -> Record) {
        if let Some(block) = &mut self.block {
            record().encode(block);
        }
    }

    pub(super) fn reserve(&mut self, peer: PeerId) {
        if peer.0 > self.peers_reserved {
            self.peers_reserved = peer.0.saturating_add(PEERS_PER_RESERVATION - 1);
            self.add_counters();
        }
    }

    pub(super) fn add_counters(&mut self) {
        let (peers, lives) = (self.peers_reserved, self.lives);
        self.add(|| Record::Counters { peers, lives });
        self.must_sync = true;
    }
}

impl Core {
    pub fn write_records<E>(&mut self, write: impl FnOnce(&[u8], bool) -> Result<(), E>) -> Result<(), E> {
        let mut heard = mem::take(&mut self.recorder.heard);
        for id in heard.drain(..) {
            if let Some(peer) = self.peers.get(&id) {
                self.recorder.add(|| Record::Heard(id, peer.presence.heard));
            }
        }
        self.recorder.heard = heard;
        let must_sync = mem::take(&mut self.recorder.must_sync);
        let Some(block) = self.recorder.block.as_mut().filter(|block| must_sync || !block.is_empty()) else {
            return Ok(());
        };
        write(block, must_sync)?;
        block.clear();
        block.shrink_to(1 << 20);
        Ok(())
    }

    /// For when the journal has been given up.
    pub fn stop_recording(&mut self, why: String) {
        self.recorder.block = None;
        self.warn_of_incident(why);
    }

    pub(super) fn journal_task(&mut self, key: TaskKey) {
        let task = &self.tasks[key];
        self.recorder.add(|| {
            let inputs = task.inputs.iter().map(|&input| self.tasks[input].id).collect();
            let (kind, holds, body) = (self.kinds[task.kind].serial, task.holds.clone(), task.body.clone());
            Record::Task(task.id, Recipe { kind, priority: task.priority, inputs, holds, body, ..Recipe::default() })
        });
        if let Some(parts) = self.graph.parts.get(&key) {
            self.recorder.add(|| Record::Parts(task.id, parts.clone()));
        }
        if let Some(origin) = self.graph.origins.of(key) {
            self.recorder.add(|| Record::Nested(task.id, origin));
        }
    }

    /// Follows a task that has just left the state `old`. Its assignment is recorded when it is booked.
    #[inline]
    pub(super) fn journal_progress(&mut self, key: TaskKey, old: &State) {
        if self.recorder.block.is_none() {
            return;
        }
        let task = &self.tasks[key];
        let progress = match (&task.state, old) {
            (State::Done(outcome), _) => {
                let (size, inline, holds) = (outcome.size, outcome.inline.clone(), outcome.contains.to_vec());
                Progress::Done(Box::new(Product { size, inline, holds }))
            }
            (State::Failed(error), _) => {
                let mut inputs = task.inputs.iter().map(|&input| &self.tasks[input]);
                match inputs
                    .find(|input| matches!(&input.state, State::Failed(its) if ErrorId::of(its) == ErrorId::of(error)))
                {
                    Some(input) => return self.recorder.add(|| Record::FailedLike(task.run(), input.id)),
                    None => Progress::Failed(error.clone()),
                }
            }
            (State::Promised(Some(upload)), _) => Progress::Arriving(Box::new(upload.product.clone())),
            (_, State::Assigned(_) | State::Done(_) | State::Promised(_) | State::Failed(_)) => Progress::Unfinished,
            _ => return,
        };
        self.recorder.add(|| Record::Progress(task.run(), progress));
    }
}
