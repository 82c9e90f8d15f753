//! The log of how attempts and tasks ended, which outlives the tasks themselves.

use std::sync::Arc;

use callsheet_protocol::Error;
use callsheet_protocol::ids::{PeerId, TaskId};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::ring::Ring;
use callsheet_protocol::views::{Stage, Step};

use super::jobs::GroupKey;
use super::{Spent, TaskStats};
use crate::core::{Core, INPUTS_PER_TASK_MAX, TaskEnd, TaskKey, TaskSummary};
use crate::telemetry::Telemetry;

/// Few enough to look through in one turn.
const ENTRIES_KEPT: usize = 50_000;
const INPUTS_KEPT: usize = 100_000;

/// Each is at most 16 KiB.
const MESSAGES_KEPT: usize = 2_000;
const STEPS_MAX: usize = 100;

pub struct Entries {
    pub log: Ring<Entry>,
    inputs: Ring<TaskId>,
    messages: Ring<Error>,
}

impl Default for Entries {
    fn default() -> Self {
        Self { log: Ring::new(ENTRIES_KEPT), inputs: Ring::new(INPUTS_KEPT), messages: Ring::new(MESSAGES_KEPT) }
    }
}

pub struct Entry {
    pub task: TaskId,
    pub group: GroupKey,
    pub key: Option<Arc<str>>,
    pub attempt: u32,
    pub submitted: f64,
    pub ready: f32,
    pub time: f64,
    pub ending: Ending,
    pub worker: Option<PeerId>,
    pub ran: Option<Ran>,
    first_input: u64,
    pub input_count: u32,
}

/// A `message` is a place in the log of messages.
#[derive(Clone, Copy)]
pub enum Ending {
    Done {
        size: u64,
        before: Chain,
    },
    Failed {
        message: u64,
    },
    Cancelled,
    /// The attempt failed, and the task went on.
    Retried {
        message: u64,
    },
    /// Its worker died, with the attempt or with the result.
    Lost,
}

#[derive(Clone, Copy)]
pub struct Ran {
    pub start: f64,
    pub duration: f32,
    pub transfer: f32,
    pub actor_wait: f32,
    pub lent: f32,
}

/// Tasks of which each needed the one before. Its entries link back from the last.
#[derive(Clone, Copy, Default)]
pub struct Chain {
    pub seconds: f32,
    pub tasks: u32,
    pub last: u64,
}

impl Ran {
    pub fn new(start: f64, spent: &Spent) -> Self {
        let [duration, transfer, actor_wait, lent] =
            [spent.duration(), spent.transfer, spent.actor_wait, spent.lent].map(|seconds| seconds as f32);
        Self { start, duration, transfer, actor_wait, lent }
    }
}

impl Ending {
    /// `None` if the task did not end with it.
    pub fn stage(self) -> Option<Stage> {
        match self {
            Self::Done { .. } => Some(Stage::Done),
            Self::Failed { .. } => Some(Stage::Failed),
            Self::Cancelled => Some(Stage::Cancelled),
            Self::Retried { .. } | Self::Lost => None,
        }
    }
}

impl Entries {
    pub fn inputs_of(&self, entry: &Entry) -> impl Iterator<Item = TaskId> {
        let count = entry.input_count.min(INPUTS_PER_TASK_MAX as u32);
        (entry.first_input..entry.first_input + u64::from(count)).filter_map(|index| self.inputs.get(index).copied())
    }

    pub fn error_of(&self, entry: &Entry) -> Option<String> {
        let (Ending::Failed { message } | Ending::Retried { message }) = entry.ending else { return None };
        let forgotten = || format!("the message is gone, since only the last {MESSAGES_KEPT} are kept");
        Some(self.messages.get(message).map_or_else(forgotten, Error::to_string))
    }

    /// A million dependents may fail with one error, which is then kept once.
    fn keep_message(&mut self, error: &Error) -> u64 {
        if self.messages.newest_mut().is_none_or(|newest| newest.message() != error.message()) {
            self.messages.push(Error::new(error.kind(), error.message()));
        }
        self.messages.end() - 1
    }
}

impl Telemetry {
    /// Returns the entry's place in the log.
    fn enter(
        &mut self,
        core: &Core,
        task: &TaskSummary,
        inputs: impl Iterator<Item = TaskId>,
        ending: Ending,
        worker: Option<PeerId>,
        ran: Option<Ran>,
    ) -> u64 {
        let (&TaskStats { ref key, submitted, ready, .. }, entries) = (&self.tasks[task.key], &mut self.entries);
        let (first_input, group) = (entries.inputs.end(), self.kinds[task.kind]);
        inputs.for_each(|input| entries.inputs.push(input));
        if let Ending::Done { size, .. } = ending {
            let bytes = &mut self.jobs.groups[group].output_bytes;
            *bytes = bytes.saturating_add(size);
        }
        let (&TaskSummary { id: task, attempt, input_count, .. }, time) = (task, core.seconds());
        entries.log.push(Entry {
            task,
            group,
            key: key.clone(),
            attempt,
            submitted,
            ready,
            time,
            ending,
            worker,
            ran,
            first_input,
            input_count,
        });
        entries.log.end() - 1
    }

    pub(super) fn record_failed_run(
        &mut self,
        core: &Core,
        key: TaskKey,
        worker: PeerId,
        timing: &Timing,
        error: &Error,
    ) {
        let message = self.entries.keep_message(error);
        let ran = Ran::new(timing.start, &Spent::of(timing));
        self.enter_run(core, key, Ending::Retried { message }, worker, ran);
    }

    /// The end of a chain in order, as far back as the log still has it.
    pub(in crate::telemetry) fn steps_of(&self, mut chain: Chain) -> Vec<Step> {
        let mut steps = Vec::new();
        while chain.tasks > 0
            && steps.len() < STEPS_MAX
            && let Some(entry) = self.entries.log.get(chain.last)
            && let (Ending::Done { before, .. }, Some(worker), Some(ran)) = (entry.ending, entry.worker, entry.ran)
            && let Some(group) = self.jobs.groups.get(entry.group)
        {
            steps.push(Step {
                task: entry.task,
                name: group.name.clone(),
                worker: self.names.name_of(worker),
                start: ran.start,
                duration: ran.duration.into(),
                transfer: ran.transfer.into(),
            });
            chain = before;
        }
        steps.reverse();
        steps
    }

    pub(super) fn enter_run(&mut self, core: &Core, key: TaskKey, ending: Ending, worker: PeerId, ran: Ran) -> u64 {
        self.enter(core, &core.summary_of(key), core.first_inputs(key), ending, Some(worker), Some(ran))
    }

    pub(in crate::telemetry) fn record_end(
        &mut self,
        core: &Core,
        task: &TaskSummary,
        inputs: &[TaskId],
        end: &TaskEnd,
    ) {
        if matches!(end, TaskEnd::Supplied(_)) {
            self.record_supplied(core, task.key, task.id);
        }
        let (now, entries) = (core.seconds(), &mut self.entries);
        let (ending, worker) = match end {
            &TaskEnd::Supplied(size) => (Ending::Done { size, before: Chain::default() }, None),
            TaskEnd::Failed(error) => {
                // A run that has only just failed turns out to have been the last.
                if let Some(entry) = entries.log.newest_mut().filter(|entry| entry.task == task.id && entry.time == now)
                    && let Ending::Retried { message } = entry.ending
                {
                    entry.ending = Ending::Failed { message };
                    return;
                }
                (Ending::Failed { message: entries.keep_message(error) }, None)
            }
            TaskEnd::Cancelled => (Ending::Cancelled, None),
            &TaskEnd::Lost(worker) => (Ending::Lost, Some(worker)),
        };
        self.enter(core, task, inputs.iter().copied(), ending, worker, None);
    }
}
