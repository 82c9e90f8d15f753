//! A queue of ready tasks, with a lane for each kind, so that one which cannot start holds up no other.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::machine::{KindKey, Task, TaskKey};

/// A task's place in its lane. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::machine) struct Entry {
    pub priority: Reverse<i64>,
    rank: i64,
    pub task: TaskKey,
}

impl Entry {
    pub fn of(key: TaskKey, task: &Task) -> Self {
        Self { priority: Reverse(task.priority), rank: task.rank, task: key }
    }
}

/// No lane is ever empty.
#[derive(Default)]
pub(in crate::machine) struct Lanes {
    lanes: BTreeMap<KindKey, BTreeSet<Entry>>,
    len: u64,
}

impl Lanes {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn insert(&mut self, kind: KindKey, entry: Entry) {
        self.len += u64::from(self.lanes.entry(kind).or_default().insert(entry));
    }

    pub fn remove(&mut self, kind: KindKey, entry: &Entry) {
        let Some(lane) = self.lanes.get_mut(&kind) else { return };
        let removed = if lane.first() == Some(entry) { lane.pop_first().is_some() } else { lane.remove(entry) };
        self.len -= u64::from(removed);
        if lane.is_empty() {
            self.lanes.remove(&kind);
        }
    }

    pub fn lanes(&self) -> impl Iterator<Item = (KindKey, &BTreeSet<Entry>)> {
        self.lanes.iter().map(|(kind, lane)| (*kind, lane))
    }

    pub fn heads(&self) -> impl Iterator<Item = (KindKey, Entry)> {
        self.lanes().filter_map(|(kind, lane)| Some((kind, *lane.first()?)))
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskKey> {
        self.lanes.values().flatten().map(|entry| entry.task)
    }
}
