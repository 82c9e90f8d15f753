//! Numbers an attempt's updates, so that an actor can tell those that an earlier attempt has made.

use std::mem;
use std::sync::{Arc, OnceLock};

use callsheet_protocol::coordination::{Series, Step};
use callsheet_protocol::ids::{ActorId, Run, TaskOrigin};
use callsheet_protocol::messages::Numbered;
use callsheet_protocol::{Error, Result};
use rustc_hash::FxHashMap;

/// What becomes of a call when its task runs again.
#[derive(Clone, Copy)]
pub enum OnRerun<'a> {
    /// It gets its first reply.
    Skip,
    /// The same, but it changes nothing, and so runs again if that reply has not been kept.
    SkipIfKept,
    /// It runs again.
    Repeat,
    /// It is known by this key, and not by its position.
    Key(&'a str),
}

/// Set once an actor has found that the attempt makes other calls than an earlier one.
pub(crate) type Mismatch = Arc<OnceLock<Error>>;

/// The positions of one attempt at a task. It has no sockets, so the simulator can drive it.
pub struct Numbering {
    task: TaskOrigin,
    is_rerun: bool,
    /// How many tasks it has submitted with each label.
    children: FxHashMap<String, u64>,
    /// For each actor, the next position, and how many before it were skipped.
    positions: FxHashMap<ActorId, (u64, u64)>,
    /// The next position in each series of updates of a queue or the like, and its misses.
    steps: FxHashMap<(String, Series), (u64, u64)>,
    mismatch: Option<Mismatch>,
}

impl Numbering {
    /// Only a nested task is given its origin.
    pub fn new(run: Run, origin: Option<TaskOrigin>) -> Self {
        // A nested task cannot tell whether its parent has run before.
        let is_rerun = run.attempt > 1 || origin.is_some();
        let task = origin.unwrap_or(TaskOrigin::of_root(run.task));
        let (children, positions, steps) = Default::default();
        Self { task, is_rerun, children, positions, steps, mismatch: None }
    }

    /// That of the task itself.
    pub fn origin(&self) -> TaskOrigin {
        self.task
    }

    /// The origin of the next task that it submits with this label, which is as a rule its function's name.
    pub fn next_child(&mut self, label: &str) -> TaskOrigin {
        let count = self.children.entry(label.to_owned()).or_default();
        *count += 1;
        self.task.child(label, *count)
    }

    /// The place of its next update of this actor.
    pub fn next_call(&mut self, actor: ActorId, is_getter: bool) -> Numbered {
        let (next, skipped) = self.positions.entry(actor).or_default();
        let position = mem::replace(next, next.saturating_add(1));
        Numbered { task: self.task, position, skipped: mem::take(skipped), is_rerun: self.is_rerun, is_getter }
    }

    pub(crate) fn next_step(&mut self, name: &str, series: Series) -> Step {
        let (next, misses) = self.steps.entry((name.to_owned(), series)).or_default();
        *next += 1;
        Step { task: self.task, series, position: *next - 1, misses: mem::take(misses) }
    }

    /// For an update that has not been made. Unless another has begun since, the next one takes its place.
    pub(crate) fn give_back(&mut self, name: &str, step: Step) {
        if let Some((next, misses)) = self.steps.get_mut(&(name.to_owned(), step.series))
            && *next == step.position + 1
        {
            (*next, *misses) = (step.position, step.misses + 1);
        }
    }

    pub(crate) fn position(&self, actor: ActorId) -> u64 {
        self.positions.get(&actor).map_or(0, |(next, _)| *next)
    }

    pub(crate) fn skip_to(&mut self, actor: ActorId, position: u64) {
        let (next, skipped) = self.positions.entry(actor).or_default();
        *skipped += position.saturating_sub(*next);
        *next = position.max(*next);
    }

    /// Where to report a mismatch.
    pub(crate) fn watch(&mut self) -> Mismatch {
        Arc::clone(self.mismatch.get_or_insert_default())
    }

    pub(crate) fn mismatch(&self) -> Option<Mismatch> {
        self.mismatch.clone()
    }
}

pub(crate) fn check(mismatch: Option<&Mismatch>) -> Result<()> {
    mismatch.and_then(|mismatch| mismatch.get().cloned()).map_or(Ok(()), Err)
}
