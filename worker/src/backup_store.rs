//! The backups that a worker holds for actors elsewhere. It has no sockets, so the simulator can drive it.

use std::collections::{BTreeMap, VecDeque};

use callsheet_protocol::ids::ActorId;
use callsheet_protocol::messages::{Backup, Logged, Snapshot};

/// The terms of this many dropped backups are remembered, to refuse a host that wakes up and starts one afresh.
const DROPPED_MAX: usize = 100_000;

/// It never runs an actor's code, so any worker can hold any backup.
#[derive(Default)]
pub struct BackupStore {
    records: BTreeMap<ActorId, Record>,
    dropped: VecDeque<ActorId>,
}

#[derive(Default)]
struct Record {
    /// Earlier terms are refused.
    least_term: u32,
    /// With the term that it was stored under.
    backup: Option<(u32, Backup)>,
}

fn last_index(backup: &Backup) -> u64 {
    backup.snapshot.index.saturating_add(backup.entries.len() as u64)
}

impl BackupStore {
    /// Returns the index up to which the sender may count on the backup, or `None` if it is shut out.
    pub fn store(&mut self, actor: ActorId, term: u32, snapshot: Snapshot) -> Option<u64> {
        let record = Some(self.records.entry(actor).or_default()).filter(|record| term >= record.least_term)?;
        record.least_term = term;
        // One from a link that has been replaced may be older than what is here.
        let is_newer = |(held, backup): &(u32, Backup)| (term, snapshot.index) > (*held, last_index(backup));
        if record.backup.as_ref().is_none_or(is_newer) {
            record.backup = Some((term, Backup { snapshot, entries: Vec::new() }));
        }
        record.backup.as_ref().map(|(_, backup)| last_index(backup))
    }

    /// Like [`Self::store`], for one more entry.
    pub fn append(&mut self, actor: ActorId, term: u32, index: u64, entry: Logged) -> Option<u64> {
        let record = self.records.get_mut(&actor).filter(|record| term >= record.least_term)?;
        let (_, backup) = record.backup.as_mut().filter(|(held, _)| *held == term)?;
        if index.checked_sub(1) == Some(last_index(backup)) {
            backup.entries.push(entry);
        }
        Some(last_index(backup))
    }

    /// The backup, for a new host. Earlier terms can add nothing to it from now on.
    pub fn reclaim(&mut self, actor: ActorId, term: u32) -> Option<&Backup> {
        let record = self.records.get_mut(&actor)?;
        record.least_term = record.least_term.max(term);
        record.backup.as_ref().map(|(_, backup)| backup)
    }

    /// Drops what this term or an earlier one has stored, and refuses those from now on.
    pub fn discard(&mut self, actor: ActorId, term: u32) -> Option<Backup> {
        let record = self.records.entry(actor).or_default();
        record.least_term = record.least_term.max(term.saturating_add(1));
        let discarded = record.backup.take_if(|(held, _)| *held <= term);
        self.dropped.push_back(actor);
        if self.dropped.len() > DROPPED_MAX
            && let Some(oldest) = self
                .dropped
                .pop_front()
                .filter(|oldest| self.records.get(oldest).is_some_and(|record| record.backup.is_none()))
        {
            self.records.remove(&oldest);
        }
        discarded.map(|(_, backup)| backup)
    }

    /// The actors that it has backups of, each with its term.
    pub fn contents(&self) -> Vec<(ActorId, u32)> {
        self.records.iter().filter_map(|(actor, record)| Some((*actor, record.backup.as_ref()?.0))).collect()
    }
}
