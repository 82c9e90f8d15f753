//! Hands tasks to executors, takes back those that are held up, and finds the one to blame for a crash.

use std::collections::VecDeque;
use std::time::Duration;

use callsheet_protocol::ids::{JobId, Ref, Run};
use callsheet_protocol::messages::{HandedTask, ToExecutor};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::gauge::Gauge;

use super::executor::{Duty, Executor};
use super::{Effect, Effects, ExecutorId, Flavour, Pool, Task};

impl<T: Task, P: AsRef<Gauge>> Pool<T, P> {
    /// Runs tasks that [share a batch](super::share_a_batch) in order, in the slot of the first. `handed` describes each.
    pub fn run(&mut self, flavour: &Flavour, tasks: Vec<T>, handed: Vec<HandedTask>) {
        let mut tasks = VecDeque::from(tasks);
        let is_fresh = tasks[0].kind().options.is_fresh;
        let suits: fn(&Executor<T, P>) -> bool = if is_fresh { |executor| executor.batches == 0 } else { |_| true };
        let id = match self.acquire(flavour, tasks[0].kind(), suits) {
            Ok(id) => id,
            Err(error) => {
                let failure = tasks.pop_front().map(|first| Effect::Fail(first, error));
                return self.effects.extend([Effect::Requeue(tasks)].into_iter().chain(failure));
            }
        };
        self.start_batch(id, tasks, handed);
        if is_fresh {
            self.executors.entry(id).and_modify(|executor| executor.is_spent = true);
            self.warm_up();
        }
    }

    /// The run is about to be cancelled, and is to have this long to end by itself.
    pub fn give_grace(&mut self, run: Run, grace: Duration) {
        for executor in self.executors.values_mut() {
            if matches!(&executor.duty, Duty::Batch { tasks, .. } if tasks[0].run() == run) {
                executor.grace = Some((run, grace));
            }
        }
    }

    pub(super) fn start_batch(&mut self, id: ExecutorId, tasks: VecDeque<T>, handed: Vec<HandedTask>) {
        let (Some(executor), effects) = (self.executors.get_mut(&id), &mut self.effects) else { return };
        for (task, &HandedTask { kind, .. }) in tasks.iter().zip(&handed) {
            if executor.kinds.insert(kind) {
                executor.note_job(task.kind().job, effects);
                executor.send(ToExecutor::Define { kind, spec: Box::new(task.kind().clone()) }, effects);
            }
        }
        executor.batches = executor.batches.wrapping_add(1);
        (executor.duty, executor.since) = (Duty::Batch { tasks, finished: 0 }, self.now);
        executor.open_claims();
        executor.send(ToExecutor::Batch { number: executor.batches, tasks: handed }, effects);
    }

    /// No task of this kind will come again.
    pub fn forget_kind(&mut self, kind: u64) {
        for executor in self.executors.values_mut() {
            if executor.kinds.remove(&kind) {
                executor.send(ToExecutor::Forget { kind }, &mut self.effects);
            }
        }
    }

    /// An executor has reported a task. Returns that, and the one which inherits its slot. Report it after the
    /// effects, so that the next task finds this executor idle.
    ///
    /// A result may have died with its executor. If that had begun another task, this one is requeued instead.
    pub fn on_finished(&mut self, id: ExecutorId, is_result_lost: bool) -> Option<(T, Option<Run>)> {
        let executor = self.executors.get_mut(&id)?;
        let is_blameless = is_result_lost && executor.last_claimed() > Some(0);
        let Duty::Batch { tasks, finished } = &mut executor.duty else {
            executor.kill(
                Error::new(ErrorKind::Crashed, "its executor reported a task that it did not have"),
                &mut self.effects,
            );
            return None;
        };
        let (task, next) = (tasks.pop_front()?, tasks.front().map(T::run));
        *finished += 1;
        executor.since = self.now;
        if executor.fate.is_none() {
            executor.deadline = None;
        }
        if next.is_none() {
            (executor.duty, executor.gpus.share) = (Duty::Idle, 0);
            match executor.process.clone().filter(|_| executor.growth.is_reading_due(self.now)) {
                Some(process) => {
                    self.effects.push(Effect::Measure(process, task.kind().job, task.kind().name().into()))
                }
                None => self.release(id),
            }
        }
        if is_blameless {
            self.effects.push(Effect::Requeue([task].into()));
            return None;
        }
        Some((task, next))
    }

    /// An executor that holds these slots has begun to wait for other tasks. With 0, it has stopped.
    pub fn on_lend(&mut self, id: ExecutorId, slots: u32) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        // The tasks behind a waiting one may be what it waits for.
        executor.retract(&mut self.effects);
        if executor.lending.is_some() != (slots > 0) {
            let before = std::mem::replace(&mut executor.lending, (slots > 0).then_some((self.now, slots)));
            self.note_waiting(before.map_or(slots, |(_, slots)| slots), slots > 0);
        }
    }

    /// Whose output an executor has been writing since its last report: the first such task or actor, and the last.
    pub fn writers(&self, id: ExecutorId) -> [Option<(Ref, JobId)>; 2] {
        let Some(executor) = self.executors.get(&id) else { return [None; 2] };
        [0, executor.last_claimed().unwrap_or(0)].map(|index| match &executor.duty {
            Duty::Batch { tasks, .. } => tasks.get(index).map(|task| (Ref::Task(task.run().task), task.kind().job)),
            Duty::Actor(actor) => Some((Ref::Actor(actor.id), actor.job)),
            Duty::Idle => None,
        })
    }

    pub(super) fn note_waiting(&mut self, slots: u32, waits: bool) {
        self.effects.push(Effect::Wait(waits));
        self.effects.extend(self.loans.note(slots, waits, self.now).map(Effect::Lend));
    }
}

impl<T, P: AsRef<Gauge>> Executor<T, P> {
    /// The place of the latest task that it has claimed, among those that it has not reported.
    pub fn last_claimed(&self) -> Option<usize> {
        let Duty::Batch { finished, .. } = self.duty else { return None };
        self.gauge()?.read().started.checked_sub(finished + 1).map(usize::from)
    }

    /// The place of the task to blame for its end. Those before have finished, but their results died with it.
    pub fn culprit(&self) -> Option<usize> {
        // Executors that can run nothing must not be started for ever. A spare's set-up may have failed long ago.
        let has_run_nothing = self.batches == 1 && matches!(self.duty, Duty::Batch { finished: 0, .. });
        self.last_claimed().or((has_run_nothing && !(self.is_unfit && self.is_spare)).then_some(0))
    }

    /// Takes back the tasks that it has not claimed, except for the one that holds the slot.
    pub fn retract(&mut self, effects: &mut Effects<T, P>) {
        let Duty::Batch { tasks, finished } = &mut self.duty else { return };
        let limit = self.process.as_deref().map_or(1, |process| process.as_ref().retract(*finished + 1));
        let kept = usize::from(limit.saturating_sub(*finished)).max(1);
        if kept < tasks.len() {
            effects.push(Effect::Requeue(tasks.split_off(kept)));
        }
    }
}
