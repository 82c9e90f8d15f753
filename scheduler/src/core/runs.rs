//! A task on a worker: its assignment, its place in the window, and what the worker says of it.

use std::time::Duration;

use callsheet_protocol::Result;
use callsheet_protocol::ids::{Host, JobId, PeerId, Run};
use callsheet_protocol::messages::{Assignment, Location, Product, ToWorker};

use super::graph::Inputs;
use super::{Booking, Core, State, TaskKey};
use crate::journal::record::{Progress, Record};

impl Core {
    /// Sends a queued task to a worker, unless an input has been lost since it was queued.
    pub fn assign(&mut self, key: TaskKey, id: PeerId) {
        if let State::Queued(place) = self.set_state(key, State::Assigned(id)) {
            self.dequeue(key, place);
        }
        // Such an input may have been made again elsewhere.
        if self.confined_inputs(key).any(|(_, holder)| holder != id) {
            return self.evaluate(key);
        }
        let Some(Inputs { whole: inputs, parts, fetches }) = self.locate_inputs(key, id) else {
            return self.evaluate(key);
        };
        for (index, input) in inputs.iter().enumerate() {
            if let Location::Stored { size, host, .. } = input {
                self.begin_fetch(self.tasks[key].inputs[index], *size, host.id, id);
            }
        }
        self.graph.affinity.forget(key);
        let task = &mut self.tasks[key];
        task.attempt += 1;
        // A journal that has lost its end may not know of an attempt that the worker still has.
        while self.workers[&id].stale_runs.contains(&task.run()) {
            task.attempt += 1;
        }
        let (run, kind, priority, rank) = (task.run(), task.kind, task.priority, task.rank);
        let body = task.body.clone().unwrap_or_default();
        self.book(key, id, fetches);
        let (threads, kind) = (self.kinds[kind].task_threads(), self.introduce_kind(kind, id));
        let origin = self.graph.origins.of(key);
        self.out.worker(
            id,
            ToWorker::Assign(Assignment { run, kind, priority, rank, threads, inputs, parts, body, origin }),
        );
    }

    /// Puts an assigned task's present run in its worker's window.
    pub(super) fn book(&mut self, key: TaskKey, id: PeerId, fetches: bool) {
        let task = &self.tasks[key];
        let (run, kind, body_bytes) = (task.run(), task.kind, task.body.as_ref().map_or(0, |body| body.len() as u64));
        self.recorder.add(|| Record::Progress(run, Progress::Assigned(id)));
        let record = &mut self.kinds[kind];
        record.users += 1;
        let booking = Booking {
            task: key,
            kind,
            duration: record.duration(),
            bytes: record.result_bytes() + body_bytes,
            fetches,
            threads: record.task_threads(),
            is_long: record.is_long(),
        };
        let worker = self.workers.get_mut(&id).expect("tasks are assigned to present workers");
        worker.reserve(&record.spec.options.resources);
        worker.window.add(&booking, self.now);
        worker.runs.insert(run, booking);
        self.queues.fair_clock = self.job_of(kind).served.max(self.queues.fair_clock);
        self.job_of(kind).served = self.queues.fair_clock + booking.duration;
    }

    /// Takes an answered run out of its worker's window. Returns its task if that was still waiting for it.
    pub(super) fn unbook(&mut self, id: PeerId, run: Run, took: Duration) -> Option<TaskKey> {
        let worker = self.workers.get_mut(&id)?;
        let Some(booking) = worker.runs.remove(&run) else {
            worker.stale_runs.remove(&run);
            self.mark_dirty(id);
            return None;
        };
        worker.window.remove(&booking);
        worker.restore(&self.kinds[booking.kind].spec.options.resources);
        let job = self.job_of(booking.kind);
        job.served = (job.served + took).saturating_sub(booking.duration);
        self.release_kind(booking.kind);
        self.mark_dirty(id);
        self.is_current(booking.task, run).then_some(booking.task)
    }

    /// Whether the task is still waiting for this very run.
    pub fn is_current(&self, key: TaskKey, run: Run) -> bool {
        self.tasks.get(key).is_some_and(|task| task.run() == run && matches!(task.state, State::Assigned(_)))
    }

    pub fn end_run(&mut self, id: PeerId, run: Run, outcome: Result<Product>, took: Duration, has_crashed: bool) {
        let now = self.now;
        self.worker(id).window.note_progress(now);
        match (self.unbook(id, run, took), outcome) {
            (Some(key), Ok(product)) => {
                self.learn_costs(self.tasks[key].kind, took, product.size);
                self.finish(key, product, id);
            }
            (Some(key), Err(error)) => self.on_task_error(key, id, &error, has_crashed),
            (None, Ok(Product { inline: None, .. })) => self.out.worker(id, ToWorker::Free(run)),
            (None, _) => {}
        }
    }

    /// For a run that has not started. It may have been asked back, or have an input on an `unreachable` host.
    pub fn on_returned(&mut self, id: PeerId, run: Run, unreachable: Option<Host>) {
        match (self.unbook(id, run, Duration::ZERO), unreachable) {
            (Some(key), Some(host)) => self.on_input_unreachable(key, id, host),
            (Some(key), None) => self.evaluate(key),
            (None, _) => {}
        }
    }

    /// Asks back the runs that slow workers have lined up.
    pub fn recall_surplus(&mut self) {
        let others_idle = self.workers.values().any(|worker| worker.window.has_free_slot());
        let surplus =
            self.workers.iter_mut().filter_map(|(id, worker)| Some((*id, worker.window.take_surplus(others_idle)?)));
        for (id, count) in surplus.collect::<Vec<_>>() {
            self.out.worker(id, ToWorker::GiveBack(count));
            self.mark_dirty(id);
        }
    }

    /// The slot time that the job has had, for comparing with others.
    pub fn share_of(&self, job: JobId) -> Duration {
        self.jobs[&job].served.max(self.queues.fair_clock)
    }
}
