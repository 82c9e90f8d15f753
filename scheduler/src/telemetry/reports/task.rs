//! One task in full, from the graph if it is still there, and from the logs.

use std::collections::BTreeMap;

use callsheet_protocol::ids::{PeerId, Ref, Runtime, TaskId};
use callsheet_protocol::views::{Attempt, Input, Moment, Stage, TaskDetail, TaskView};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::View;
use crate::core::{INPUTS_PER_TASK_MAX, State, Task};
use crate::telemetry::history::TaskStats;
use crate::telemetry::history::entries::{Ending, Entry};

/// The newest of each are shown.
const ENTRIES_SHOWN_MAX: usize = 100;
const LINES_SHOWN_MAX: usize = 1_000;

fn newest<T>(mut all: Vec<T>, count: usize) -> Vec<T> {
    all.split_off(all.len().saturating_sub(count))
}

impl View<'_> {
    pub(super) fn known_task_view(&self, task: &Task) -> TaskView {
        let group = self.history.group_of(task.kind);
        let worker = if let State::Assigned(worker) = &task.state { self.core.workers().get(worker) } else { None };
        let running = worker.and_then(|worker| self.history.workers[&worker.id].running.get(&task.run()));
        let start = running.map(|running| running.start);
        let released = if task.attempt > 0 { Stage::Done } else { Stage::Cancelled };
        TaskView {
            id: task.id,
            name: group.name.clone(),
            key: self.stats_of(task).key.clone(),
            job: group.job,
            state: task.state.stage().unwrap_or(released),
            worker: worker.map(|worker| worker.name.clone()),
            attempt: task.attempt,
            submitted: self.stats_of(task).submitted,
            start,
            duration: start.map(|start| (self.core.seconds() - start).max(0.0)),
            size: if let State::Done(outcome) = &task.state { Some(outcome.size) } else { None },
        }
    }

    pub(super) fn entry_view(&self, entry: &Entry) -> Option<TaskView> {
        let group = self.history.jobs.groups.get(entry.group)?;
        Some(TaskView {
            id: entry.task,
            name: group.name.clone(),
            key: entry.key.clone(),
            job: group.job,
            state: entry.ending.stage()?,
            worker: entry.worker.map(|worker| self.history.names.name_of(worker)),
            attempt: entry.attempt,
            submitted: entry.submitted,
            start: entry.ran.map(|ran| ran.start),
            duration: entry.ran.map(|ran| ran.duration.into()),
            size: if let Ending::Done { size, .. } = entry.ending { Some(size) } else { None },
        })
    }

    fn known_task(&self, id: TaskId) -> Option<&Task> {
        self.core.task_keys().get(&id).map(|&key| &self.core.tasks()[key])
    }

    /// The graph knows best until the task has ended, and then the log does.
    fn task_view(&self, id: TaskId, last_ending: Option<&Entry>) -> Option<TaskView> {
        let known = self.known_task(id).map(|task| self.known_task_view(task));
        match known {
            Some(view) if !view.state.is_final() => Some(view),
            _ => last_ending.and_then(|entry| self.entry_view(entry)).or(known),
        }
    }

    pub(super) fn task_detail(&self, id: TaskId) -> Result<TaskDetail> {
        let (entries, known) = (&self.history.entries, self.known_task(id));
        let own = newest(entries.log.since(0).1.filter(|entry| entry.task == id).collect(), ENTRIES_SHOWN_MAX);
        let last_ending = own.iter().copied().rfind(|entry| entry.ending.stage().is_some());
        let absent = || Error::new(ErrorKind::NotFound, format!("no task has the id {id}; it may have ended long ago"));
        let view = self.task_view(id, last_ending).ok_or_else(absent)?;
        let (inputs, input_count): (Vec<_>, _) = match (known.filter(|task| !task.inputs.is_empty()), last_ending) {
            (Some(task), _) => {
                let ids = task.inputs.iter().take(INPUTS_PER_TASK_MAX).map(|&input| self.core.tasks()[input].id);
                (ids.collect(), task.inputs.len() as u64)
            }
            (None, Some(entry)) => (entries.inputs_of(entry).collect(), entry.input_count.into()),
            (None, None) => (Vec::new(), 0),
        };
        let error = match known.map(|task| &task.state) {
            Some(State::Failed(error)) => Some(error.to_string()),
            _ => last_ending.and_then(|entry| entries.error_of(entry)).filter(|_| view.state == Stage::Failed),
        };
        let printed = self.history.printed.since(0).1.filter(|(source, _)| *source == Ref::Task(id));
        let is_python =
            |task: &Task| self.core.kinds()[task.kind].spec.functions.iter().any(|it| it.runtime == Runtime::Python);
        Ok(TaskDetail {
            history: self.moments(&view, known, &own),
            inputs: self.input_views(&inputs),
            input_count,
            attempts: own.iter().filter_map(|entry| self.attempt_view(entry)).collect(),
            error,
            reasons: if view.state.is_final() { Vec::new() } else { self.explain(id)?.reasons },
            output: newest(printed.map(|(_, line)| line.clone()).collect(), LINES_SHOWN_MAX),
            has_stack: view.state == Stage::Processing && view.start.is_some() && known.is_some_and(is_python),
            task: view,
        })
    }

    fn input_views(&self, ids: &[TaskId]) -> Vec<Input> {
        let mut endings: BTreeMap<_, _> = ids.iter().map(|id| (*id, None)).collect();
        let log = self.history.entries.log.since(0).1;
        for entry in log.take_while(|_| !ids.is_empty()).filter(|entry| entry.ending.stage().is_some()) {
            if let Some(last) = endings.get_mut(&entry.task) {
                *last = Some(entry);
            }
        }
        let input = |&id| match self.task_view(id, endings[&id]) {
            Some(view) => Input { id, name: Some(view.name), state: Some(view.state), size: view.size },
            None => Input { id, name: None, state: None, size: None },
        };
        ids.iter().map(input).collect()
    }

    fn attempt_view(&self, entry: &Entry) -> Option<Attempt> {
        let ran = entry.ran?;
        Some(Attempt {
            attempt: entry.attempt,
            worker: self.history.names.name_of(entry.worker?),
            start: ran.start,
            duration: ran.duration.into(),
            transfer: ran.transfer.into(),
            actor_wait: ran.actor_wait.into(),
            lent: ran.lent.into(),
            error: self.history.entries.error_of(entry),
        })
    }

    fn moments(&self, view: &TaskView, known: Option<&Task>, entries: &[&Entry]) -> Vec<Moment> {
        let mut moments = Vec::new();
        let mut note = |time, event: &str, worker: Option<PeerId>| {
            moments.push(Moment {
                time,
                event: event.to_owned(),
                worker: worker.map(|id| self.history.names.name_of(id)),
            });
        };
        note(view.submitted, "submitted", None);
        for entry in entries {
            if let Some(ran) = entry.ran {
                note(entry.submitted + f64::from(entry.ready), "ready", None);
                note(ran.start, "started", entry.worker);
            }
            let event = match entry.ending {
                Ending::Done { .. } => "finished",
                Ending::Failed { .. } | Ending::Retried { .. } => "failed",
                Ending::Cancelled => "cancelled",
                Ending::Lost => "lost",
            };
            note(entry.ran.map_or(entry.time, |ran| ran.start + f64::from(ran.duration)), event, entry.worker);
        }
        if let Some(task) = known.filter(|_| matches!(view.state, Stage::Queued | Stage::Processing)) {
            note(view.submitted + f64::from(self.stats_of(task).ready), "ready", None);
            if let (State::Assigned(worker), Some(start)) = (&task.state, view.start) {
                note(start, "started", Some(*worker));
            }
        }
        moments
    }

    fn stats_of(&self, task: &Task) -> &TaskStats {
        &self.history.tasks[self.core.task_keys()[&task.id]]
    }
}
