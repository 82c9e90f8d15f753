//! A queue of ready tasks, with a lane for each kind, so that one which cannot start holds up no other.
//!
//! Every task may have options, and so a lane, of its own. The heads of a job's lanes are therefore [indexed](Heads).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use callsheet_protocol::ids::JobId;
use callsheet_protocol::messages::Kind;
use rustc_hash::FxBuildHasher;

use super::heads::Heads;
use crate::core::{KindKey, Task, TaskKey};

/// A task's place in its lane. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub priority: Reverse<i64>,
    pub rank: i64,
    pub task: TaskKey,
}

impl Entry {
    pub fn of(key: TaskKey, task: &Task) -> Self {
        Self { priority: Reverse(task.priority), rank: task.rank, task: key }
    }
}

/// No lane is ever empty, nor the heads of any job.
#[derive(Default)]
pub struct Lanes {
    /// Each with the class that its head is indexed under.
    lanes: BTreeMap<KindKey, (u64, BTreeSet<Entry>)>,
    jobs: BTreeMap<JobId, Heads>,
    len: u64,
}

impl Lanes {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn insert(&mut self, kind: KindKey, spec: &Kind, entry: Entry) {
        let new = || (FxBuildHasher.hash_one((&spec.functions, &spec.options.workers)), BTreeSet::new());
        let (class, lane) = self.lanes.entry(kind).or_insert_with(new);
        self.len += u64::from(lane.insert(entry));
        if lane.first() == Some(&entry) {
            self.jobs.entry(spec.job).or_default().set(*class, kind, &spec.options.resources, Some(entry));
        }
    }

    pub(super) fn remove(&mut self, kind: KindKey, spec: &Kind, entry: &Entry) {
        let Some((class, lane)) = self.lanes.get_mut(&kind) else { return };
        if lane.first() != Some(entry) {
            self.len -= u64::from(lane.remove(entry));
            return;
        }
        lane.pop_first();
        self.len -= 1;
        let (head, heads) = (lane.first().copied(), self.jobs.entry(spec.job).or_default());
        heads.set(*class, kind, &spec.options.resources, head);
        if heads.is_empty() {
            self.jobs.remove(&spec.job);
        }
        if head.is_none() {
            self.lanes.remove(&kind);
        }
    }

    pub fn lane(&self, kind: KindKey) -> impl Iterator<Item = TaskKey> {
        self.lanes.get(&kind).into_iter().flat_map(|(_, lane)| lane).map(|entry| entry.task)
    }

    pub fn lanes(&self) -> impl Iterator<Item = (KindKey, &BTreeSet<Entry>)> {
        self.lanes.iter().map(|(kind, (_, lane))| (*kind, lane))
    }

    pub fn heads(&self) -> impl Iterator<Item = (KindKey, Entry)> {
        self.lanes().filter_map(|(kind, lane)| Some((kind, *lane.first()?)))
    }

    pub fn heads_by_job(&mut self) -> impl Iterator<Item = (JobId, &mut Heads)> {
        self.jobs.iter_mut().map(|(job, heads)| (*job, heads))
    }

    /// For when workers may have become fit for kinds that they were not.
    pub fn reconsider_workers(&mut self) {
        self.jobs.values_mut().for_each(Heads::reconsider_workers);
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskKey> {
        self.lanes.values().flat_map(|(_, lane)| lane).map(|entry| entry.task)
    }
}
