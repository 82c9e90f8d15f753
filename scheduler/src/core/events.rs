//! What the core has to say to those above it. Both queues are emptied before the next event, and keep their memory.

use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::Error;
use callsheet_protocol::ids::{ActorId, JobId, PeerId, TaskId};
use callsheet_protocol::messages::{Durability, Recoveries};
use callsheet_protocol::views::Stage;

use super::{Core, KindKey, State, Task, TaskKey};

/// After a burst, the queues shrink to this many entries.
const CAPACITY_KEPT: usize = 4096;
pub const INPUTS_PER_TASK_MAX: usize = 100;

/// Something that a part has to react to. Its subject may have changed again, or gone, by then.
pub enum Notice {
    /// The task has all its inputs, and needs a queue.
    Ready(TaskKey),
    /// A result that should have replicas has been stored. It is withheld until [`Core::release_outcome`].
    ReplicasWanted(TaskKey),
    /// Such a result may have too few copies.
    ReplicaMissing(TaskKey),
    /// A copy that [`Core::copy_to`] started has arrived, or failed.
    CopyEnded {
        task: TaskKey,
        has_arrived: bool,
    },
    /// The worker no longer holds the result.
    CopyDropped(PeerId, TaskKey),
    /// A result that workers held has been released or lost.
    ResultGone(TaskKey),
    JobGone(JobId),
}

/// Something for telemetry to record. Each carries what it needs, since its subject may have gone by then.
pub enum Fact {
    /// With its label and its span.
    KindAdded(KindKey, JobId, String, Option<Arc<str>>),
    /// `is_gone` says that no kind refers to the job any more.
    JobEnded {
        job: JobId,
        is_gone: bool,
    },
    TaskAdded {
        task: TaskKey,
        id: TaskId,
        kind: KindKey,
        /// What its submitter calls it.
        key: Option<Box<str>>,
    },
    /// A worker has come to hold a result of this many bytes.
    Stored(PeerId, KindKey, u64),
    /// It no longer does.
    Freed(PeerId, TaskSummary, u64),
    /// A task of one kind takes the result of a task of another.
    Edge {
        from: KindKey,
        to: KindKey,
    },
    /// Without `from`, the task is setting out, for the first time or to be recomputed.
    Moved {
        task: TaskKey,
        kind: KindKey,
        from: Option<Stage>,
        to: Stage,
    },
    /// With its first inputs. A successful run is not among these: telemetry is shown that with its timing.
    Ended(TaskSummary, Box<[TaskId]>, TaskEnd),
    /// The error began at this task.
    Errored {
        task: TaskKey,
        id: TaskId,
        kind: KindKey,
        worker: Option<PeerId>,
        error: Error,
    },
    /// The task fails with the error of `source`.
    FailedLike {
        task: TaskKey,
        source: TaskKey,
    },
    /// Why no worker can take the kind, and since when.
    Stuck(KindKey, String, Duration),
    WorkerJoined(PeerId, String),
    ExecutorJoined {
        id: PeerId,
        worker: PeerId,
    },
    PeerLeft(PeerId),
    /// With its name.
    ActorAdded(ActorId, KindKey, Option<String>, Durability),
    /// With its last host, and the reason unless it was merely no longer needed.
    ActorEnded(ActorId, Option<PeerId>, Recoveries, Option<Error>),
    Incident(String),
}

pub struct TaskSummary {
    pub key: TaskKey,
    pub id: TaskId,
    pub kind: KindKey,
    pub attempt: u32,
    pub input_count: u32,
}

pub enum TaskEnd {
    /// A client has supplied this many bytes.
    Supplied(u64),
    Failed(Error),
    Cancelled,
    /// This worker died, with the attempt or with the result.
    Lost(PeerId),
}

impl Core {
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    pub fn report(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    /// In the order in which they happened.
    pub fn facts(&self) -> &[Fact] {
        &self.facts
    }

    pub fn clear_facts(&mut self) {
        self.facts.clear();
        self.facts.shrink_to(CAPACITY_KEPT);
        self.notices.shrink_to(CAPACITY_KEPT);
    }

    pub fn note_incident(&mut self, text: String) {
        tracing::info!("{text}");
        self.report(Fact::Incident(text));
    }

    pub fn warn_of_incident(&mut self, text: String) {
        tracing::warn!("{text}");
        self.report(Fact::Incident(text));
    }

    /// Follows a task that has just left the state `old`.
    pub(super) fn report_change(&mut self, key: TaskKey, old: &State) {
        let task = &self.tasks[key];
        let from = old.stage().filter(|stage| !stage.is_final());
        let Some(to) = task.state.stage().or(from.map(|_| Stage::Cancelled)).filter(|to| Some(*to) != from) else {
            return;
        };
        // A restart cancels even what has ended.
        if (from, to) == (None, Stage::Cancelled) {
            return;
        }
        self.facts.push(Fact::Moved { task: key, kind: task.kind, from, to });
        if to.is_final() && (from, to) != (Some(Stage::Processing), Stage::Done) {
            let end = match &task.state {
                State::Done(outcome) => TaskEnd::Supplied(outcome.size),
                State::Failed(error) if to == Stage::Failed => TaskEnd::Failed(error.clone()),
                _ => TaskEnd::Cancelled,
            };
            self.report_end(key, end);
        }
    }

    pub(super) fn report_end(&mut self, key: TaskKey, end: TaskEnd) {
        self.report(Fact::Ended(self.summary_of(key), self.first_inputs(key).collect(), end));
    }

    pub fn first_inputs(&self, key: TaskKey) -> impl Iterator<Item = TaskId> {
        self.tasks[key].inputs.iter().take(INPUTS_PER_TASK_MAX).map(|&input| self.tasks[input].id)
    }

    pub(super) fn report_error(&mut self, task: TaskKey, worker: Option<PeerId>, error: &Error) {
        let Task { id, kind, .. } = self.tasks[task];
        self.report(Fact::Errored { task, id, kind, worker, error: error.clone() });
    }

    pub fn summary_of(&self, key: TaskKey) -> TaskSummary {
        let Task { id, kind, attempt, ref inputs, .. } = self.tasks[key];
        TaskSummary { key, id, kind, attempt, input_count: inputs.len() as u32 }
    }
}
