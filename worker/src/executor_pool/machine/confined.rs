//! Results that cannot leave their executors, and the tasks that must therefore run in those.
//!
//! Such a result goes with its executor, and the scheduler then has it computed again.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use callsheet_protocol::ids::Run;
use callsheet_protocol::messages::{HandedTask, ToExecutor};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::gauge::Gauge;

use super::{Effect, ExecutorId, Flavour, Pool, Task, gpus};

/// An executor that waits for other tasks may be waiting for its own readers. After this long it gives up its results.
const BLOCKED_AFTER: Duration = Duration::from_secs(2);

/// A task that waits for the executor which has its inputs.
pub(super) struct Reader<T> {
    tasks: Vec<T>,
    handed: Vec<HandedTask>,
    since: Instant,
}

impl<T: Task, P: AsRef<Gauge>> Pool<T, P> {
    /// An executor keeps the result that it has just reported.
    pub fn add_confined(&mut self, id: ExecutorId, result: Run) {
        if let Some(executor) = self.executors.get_mut(&id) {
            executor.confined.insert(result);
            self.confined.insert(result, id);
        }
    }

    /// It is no longer wanted.
    pub fn free_confined(&mut self, result: Run) {
        if let Some(executor) = self.confined.remove(&result).and_then(|id| self.executors.get_mut(&id)) {
            executor.confined.remove(&result);
            executor.send(ToExecutor::Retire(result), &mut self.effects);
        }
    }

    /// Like [`Self::run`], for one task with these confined inputs.
    pub fn run_beside(&mut self, inputs: &[Run], flavour: &Flavour, mut tasks: Vec<T>, handed: Vec<HandedTask>) {
        let homes: Option<Vec<_>> = inputs.iter().map(|input| self.confined.get(input).copied()).collect();
        let Some(homes @ [id, ..]) = homes.as_deref() else { return self.effects.push(Effect::GiveBack(tasks.into())) };
        let (id, executor) = (*id, &self.executors[id]);
        let lacks_gpus =
            self.capacity.gpus > 0 && gpus::need_of(tasks[0].kind()) > 0 && executor.gpus.devices.is_empty();
        let options = &tasks[0].kind().options;
        let needs_another = options.is_fresh || !executor.environment.ends_with(&options.environment);
        let obstacle = if homes.iter().any(|home| *home != id) {
            "its inputs cannot be pickled, and were made in different executors; make them in one task"
        } else if executor.flavour != *flavour || lacks_gpus || needs_another {
            "its input cannot be pickled, and was made in an executor that cannot run it; submit both tasks from one \
             program, with the same resources and environment"
        } else {
            let reader = Reader { tasks, handed, since: self.now };
            self.executors.entry(id).and_modify(|executor| executor.readers.push_back(reader));
            if let Some(index) = self.idle.iter().position(|idle| *idle == id) {
                self.idle.remove(index);
                self.release(id);
            }
            return;
        };
        self.effects.extend(tasks.pop().map(|task| Effect::Fail(task, Error::new(ErrorKind::Invalid, obstacle))));
    }

    /// For an executor that has nothing to do: gives it its next reader, or else lists it as idle.
    pub(super) fn release(&mut self, id: ExecutorId) {
        let executor = self.executors.get_mut(&id).filter(|executor| executor.is_idle());
        match executor.and_then(|executor| Some((executor.readers.pop_front()?, executor))) {
            Some((Reader { tasks, handed, .. }, executor)) => {
                executor.gpus.hold(gpus::need_of(tasks[0].kind()));
                self.start_batch(id, tasks.into(), handed);
            }
            None => self.idle.push(id),
        }
    }

    /// Lets go of readers that are cancelled, or whose executors are ending or blocked. Says whether any are left.
    pub(super) fn supervise_readers(&mut self) -> bool {
        let awaited = self.executors.iter().filter(|(_, executor)| !executor.readers.is_empty());
        let awaited: Vec<_> = awaited.map(|(id, _)| *id).collect();
        for &id in &awaited {
            let Some(executor) = self.executors.get_mut(&id) else { continue };
            let (cancelled, readers): (VecDeque<_>, _) =
                mem::take(&mut executor.readers).into_iter().partition(|reader| reader.tasks[0].is_cancelled());
            executor.readers = readers;
            self.effects.extend(cancelled.into_iter().map(|reader| Effect::GiveBack(reader.tasks.into())));
            let since = executor.lending.zip(executor.readers.front()).map(|((lent, _), first)| lent.max(first.since));
            if executor.fate.is_some() || since.is_some_and(|since| self.now >= since + BLOCKED_AFTER) {
                self.lose_confined(id);
            }
        }
        !awaited.is_empty()
    }

    /// The scheduler hears of the losses before it gets the readers back.
    pub(super) fn lose_confined(&mut self, id: ExecutorId) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        let readers = mem::take(&mut executor.readers);
        for result in executor.confined.clone() {
            self.free_confined(result);
            self.effects.push(Effect::Lost(result));
        }
        self.effects.extend(readers.into_iter().map(|reader| Effect::GiveBack(reader.tasks.into())));
    }
}
