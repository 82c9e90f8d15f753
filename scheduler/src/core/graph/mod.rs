//! Tasks and the edges between them.
//!
//! Nothing here looks at more than the tasks and edges that an event touches. In particular a lost result does not
//! chase its dependents: each finds out when it is next about to start.

mod affinity;
mod handles;
pub(super) mod lifetimes;
mod literals;
mod order;
mod origins;
mod parts;
mod progress;
mod promises;
mod streams;

use std::collections::BTreeMap;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{ActorId, PeerId, Ref, Run, TaskId};
use callsheet_protocol::messages::{Part, Product};
use callsheet_protocol::status::TaskCounts;
use callsheet_protocol::views::Stage;
use callsheet_protocol::{Error, ErrorKind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::affinity::Affinity;
use self::handles::Referrers;
use self::literals::Literals;
use self::order::Ranks;
use self::origins::Origins;
pub(super) use self::parts::Inputs;
use self::streams::Streams;
use super::{Core, KindKey, Waits};

slotmap::new_key_type! {
    pub struct TaskKey;
}

pub struct Task {
    pub id: TaskId,
    pub kind: KindKey,
    pub state: State,
    /// `None` if it cannot be computed: a promise, or a task that has no more need of its lineage.
    pub body: Option<Buffer>,
    pub inputs: Box<[TaskKey]>,
    /// Futures and handles inside its arguments.
    pub holds: Box<[Ref]>,
    /// Dependents that wait for it, each with the round in which it began to. Older rounds are stale.
    pub waiters: SmallVec<[(TaskKey, u32); 1]>,
    pub wanted_by: SmallVec<[PeerId; 2]>,
    /// Unfinished dependents, values that contain it, and pins.
    pub keepers: u32,
    /// Tasks whose lineage it is part of.
    pub descendants: u32,
    pub priority: i64,
    /// Lower goes first.
    pub rank: i64,
    pub round: u32,
    pub attempt: u32,
    pub errors: u32,
    pub deaths: u8,
    pub failed_transfers: u8,
    /// It has been given its place in the depth-first order.
    pub pulled: bool,
    pub detached: bool,
    /// Something other than its submitter's futures and tasks has come to keep it or a descendant.
    pub has_escaped: bool,
}

pub enum State {
    /// No result, and none wanted.
    Released,
    Waiting {
        missing: u32,
    },
    /// Its client will supply the value; the upload starts once the size is known.
    Promised(Option<Box<Upload>>),
    /// It has its inputs, and is given a queue before the event is over.
    Ready,
    /// Ready, in a worker's queue or the shared one.
    Queued(Option<PeerId>),
    /// An input could not be fetched, so it waits for the next tick.
    Deferred,
    Assigned(PeerId),
    Done(Box<Outcome>),
    Failed(Error),
}

pub struct Upload {
    pub product: Product,
    pub target: Option<PeerId>,
}

pub struct Outcome {
    pub size: u64,
    pub inline: Option<Payload>,
    pub holders: SmallVec<[PeerId; 2]>,
    /// For an inline value: the worker that it is put down to, if that is one.
    pub maker: PeerId,
    /// Futures and handles inside the value.
    pub contains: Box<[Ref]>,
    /// Nobody is told of it until its first replicas stand.
    pub is_withheld: bool,
}

#[derive(Default)]
pub struct GraphState {
    pub counts: TaskCounts,
    /// Tasks and actors whose reasons to exist have changed during this event.
    pub tasks_to_review: Vec<TaskKey>,
    pub actors_to_review: Vec<ActorId>,
    /// Tasks and uploads to try again at the next tick.
    pub deferred: Vec<TaskKey>,
    /// Those that have failed several times, which wait for the next heartbeat.
    pub deferred_long: Vec<TaskKey>,
    /// Peers to be told at the next tick where a result is.
    pub relocations: Vec<(PeerId, TaskKey)>,
    /// Futures and handles inside lost results. A reader may have fetched one and not yet said that it wants them.
    pub lost_contents: BTreeMap<TaskKey, Vec<Ref>>,
    pub affinity: Affinity,
    pub ranks: Ranks,
    pub literals: Literals,
    pub origins: Origins,
    /// Only of the tasks that take any.
    pub parts: FxHashMap<TaskKey, Box<[Part]>>,
    /// The workers that know where a group's members are, and whether they have to fetch any.
    pub located_groups: BTreeMap<(TaskKey, PeerId), bool>,
    pub streams: Streams,
    pub actors: BTreeMap<ActorId, Referrers>,
    pub waits: Waits,
}

impl Task {
    pub fn run(&self) -> Run {
        Run { task: self.id, attempt: self.attempt }
    }

    pub fn is_needed(&self) -> bool {
        self.keepers > 0 || self.detached || !self.wanted_by.is_empty()
    }
}

impl State {
    /// Whether it is on its way to being run, and so keeps its inputs.
    pub fn is_active(&self) -> bool {
        matches!(self, Self::Waiting { .. } | Self::Ready | Self::Queued(_) | Self::Deferred | Self::Assigned(_))
    }

    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Done(_) | Self::Failed(_))
    }

    /// `None` for a task that has been released, which says nothing of how it ended.
    pub fn stage(&self) -> Option<Stage> {
        Some(match self {
            Self::Released => return None,
            Self::Waiting { .. } | Self::Promised(_) | Self::Deferred => Stage::Waiting,
            Self::Ready | Self::Queued(_) => Stage::Queued,
            Self::Assigned(_) => Stage::Processing,
            Self::Done(_) => Stage::Done,
            Self::Failed(error) if error.kind() == ErrorKind::Cancelled => Stage::Cancelled,
            Self::Failed(_) => Stage::Failed,
        })
    }

    /// The state's public name, and its counter.
    pub fn tally<'a>(&self, counts: &'a mut TaskCounts) -> (&'static str, &'a mut u64) {
        match self {
            Self::Released => ("released", &mut counts.released),
            Self::Waiting { .. } | Self::Promised(_) | Self::Deferred => ("waiting", &mut counts.waiting),
            Self::Ready | Self::Queued(_) => ("queued", &mut counts.queued),
            Self::Assigned(_) => ("processing", &mut counts.processing),
            Self::Done(_) => ("done", &mut counts.done),
            Self::Failed(_) => ("failed", &mut counts.failed),
        }
    }
}

impl Core {
    /// Every change of state goes through here. Returns the old one.
    pub(super) fn set_state(&mut self, key: TaskKey, state: State) -> State {
        *state.tally(&mut self.graph.counts).1 += 1;
        let old = std::mem::replace(&mut self.tasks[key].state, state);
        *old.tally(&mut self.graph.counts).1 -= 1;
        self.report_change(key, &old);
        self.journal_progress(key, &old);
        old
    }

    pub fn describe_task(&self, key: TaskKey) -> String {
        let (id, kind) = (self.tasks[key].id, &self.kinds[self.tasks[key].kind].spec);
        if let Some((generator, index)) = self.item_of(key) {
            return format!("item {index} of `{}` ({id})", self.kinds[self.tasks[generator].kind].spec.name());
        }
        if kind.functions.is_empty() { format!("value {id}") } else { format!("task `{}` ({id})", kind.name()) }
    }
}
