//! What the driver and the tests may ask of the machine between events.

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::status::Status;
use callsheet_protocol::views::JobLogs;

use super::Machine;
use crate::core::SilentPeer;
use crate::telemetry::SavedJob;

impl Machine {
    /// Has `write` add the records since the last time to the journal, and wait for the disk if it is told to.
    ///
    /// This must follow each [`Event::BatchEnded`](super::Event::BatchEnded), before any effect is carried out.
    pub fn write_records<E>(&mut self, write: impl FnOnce(&[u8], bool) -> Result<(), E>) -> Result<(), E> {
        self.core.write_records(write)
    }

    /// The tasks and values that it holds, finished or not.
    pub fn task_count(&self) -> usize {
        self.core.tasks().len()
    }

    /// For when the journal has been given up.
    pub fn stop_recording(&mut self, why: String) {
        self.core.stop_recording(why);
        self.record_facts();
    }

    /// Moves all backups to disk, for a scheduler that is about to stop with a journal that outlasts it.
    pub fn prepare_to_stop(&mut self) {
        self.actors.prepare_to_stop(&mut self.core);
    }

    /// Whether no backup is still on its way to disk.
    pub fn is_ready_to_stop(&self) -> bool {
        self.actors.is_ready_to_stop(&self.core)
    }

    /// Those whose processes are worth a look. With `all`, that includes some that still have their links.
    pub fn unheard(&self, all: bool) -> Vec<SilentPeer> {
        self.core.unheard(all)
    }

    /// The peer that runs Python on the scheduler's behalf, if it has been started.
    pub fn companion(&self) -> Option<PeerId> {
        self.core.companion()
    }

    /// Has it answer for jobs that had ended before it started. Each comes with its logs, which stay encoded.
    pub fn restore_history(&mut self, jobs: Vec<(SavedJob, Buffer)>) {
        self.telemetry.restore_saved(jobs);
    }

    /// Up to `count` jobs that have ended, and are due to be saved.
    pub fn take_ended_jobs(&mut self, count: usize, is_last_call: bool) -> Vec<(SavedJob, JobLogs)> {
        let due = self.telemetry.take_unsaved(self.core.seconds(), count, is_last_call);
        due.into_iter().filter_map(|job| self.view().save(job).ok()).collect()
    }

    /// What `callsheet status` shows.
    pub fn status(&self) -> Status {
        self.view().status()
    }

    /// Whether it holds no task, actor or kind, nor any job but those of present peers.
    pub fn is_empty(&self) -> bool {
        self.core.is_empty()
    }

    /// The results that the scheduler believes a worker to hold.
    pub fn results_on(&self, worker: PeerId) -> Vec<Run> {
        self.core.results_on(worker)
    }

    /// Whether another [`BatchEnded`](super::Event::BatchEnded) should come soon, even if nothing else happens.
    pub fn has_work_left(&self) -> bool {
        self.core.has_departures() || self.cancellations.is_cancelling() || self.placement.needs_dispatch(&self.core)
    }

    /// Whether a [`Tick`](super::Event::Tick) would have anything to do. An idle scheduler sleeps.
    pub fn needs_tick(&self) -> bool {
        self.core.has_timed_work()
            || self.stalls.needs_tick()
            || self.replicas.needs_tick()
            || self.retirements.needs_tick()
            || !self.actors.waiting().is_empty()
    }

    /// Describes the first invariant that is broken.
    pub fn check(&self) -> Result<(), String> {
        let actors = self.actors.records();
        let kept = actors.values().flat_map(|actor| &actor.holds).copied().chain(self.coordination.kept());
        self.core.check(kept, |id| actors[id].kind)?;
        self.actors.check(&self.core)?;
        self.telemetry.check(&self.core)?;
        if self.has_work_left() { Ok(()) } else { self.placement.check(&self.core) }
    }
}
