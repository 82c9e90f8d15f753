//! What the scheduler remembers and shows for the sake of viewers: history, reports, diagnosis and boards.
//!
//! It gets only shared references and the core's [`Fact`]s, so it cannot change a decision.

mod board;
mod history;
mod log;
mod reports;
mod saved;

use std::collections::BTreeMap;
use std::sync::Arc;

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::ids::{JobId, Ref};
use callsheet_protocol::ring::Ring;
use callsheet_protocol::spans;
use callsheet_protocol::status::Incident;
use callsheet_protocol::transfers::Transfer;
use callsheet_protocol::views::{LogLine, Sample, Span, Stage};
use slotmap::SecondaryMap;

use self::history::TaskStats;
use self::history::actors::ActorLog;
use self::history::causes::Causes;
use self::history::entries::Entries;
use self::history::jobs::{GroupKey, JobLog};
use self::history::names::Names;
use self::history::profile::Sampled;
use self::history::results::FreedResults;
use self::history::workers::WorkerStats;
pub use self::reports::View;
pub use self::saved::SavedJob;
use crate::core::{Core, Fact, KindKey, PeerMap, TaskKey, clipped};

const SPANS_KEPT: usize = 50_000;
/// Ten minutes of a hundred workers.
const SAMPLES_KEPT: usize = 60_000;
const PRINTED_LINES_KEPT: usize = 10_000;
/// Twice what a dashboard shows by default in both directions together.
const TRANSFERS_KEPT: usize = 40_000;
/// Each is what one worker saw of one stack in a second.
const PROFILE_SAMPLES_KEPT: usize = 200_000;
const INCIDENTS_KEPT: usize = 100;
const INCIDENT_BYTES_MAX: usize = 1_000;

pub struct Telemetry {
    dashboard: Option<String>,
    jobs: JobLog,
    /// An entry stays until its slot is used again, here and in `kinds`.
    tasks: SecondaryMap<TaskKey, TaskStats>,
    kinds: SecondaryMap<KindKey, GroupKey>,
    workers: PeerMap<WorkerStats>,
    names: Names,
    entries: Entries,
    causes: Causes,
    actors: ActorLog,
    spans: Ring<Span>,
    samples: Ring<Sample>,
    printed: Ring<(Ref, Arc<LogLine>)>,
    transfers: Ring<Transfer>,
    incidents: Ring<Incident>,
    profile: Ring<Sampled>,
    freed: FreedResults,
    /// From before this scheduler started, each with its encoded logs.
    saved: BTreeMap<JobId, (SavedJob, Buffer)>,
    /// How often any board has changed.
    board_revisions: u64,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Telemetry {
    pub fn new(dashboard: Option<String>) -> Self {
        let (jobs, tasks, kinds, workers, names, entries, causes, actors, board_revisions) = Default::default();
        let (spans, samples, printed) = (Ring::new(SPANS_KEPT), Ring::new(SAMPLES_KEPT), Ring::new(PRINTED_LINES_KEPT));
        let (transfers, incidents) = (Ring::new(TRANSFERS_KEPT), Ring::new(INCIDENTS_KEPT));
        Self {
            dashboard,
            jobs,
            tasks,
            kinds,
            workers,
            names,
            entries,
            causes,
            actors,
            spans,
            samples,
            printed,
            transfers,
            incidents,
            profile: Ring::new(PROFILE_SAMPLES_KEPT),
            freed: FreedResults::default(),
            saved: BTreeMap::new(),
            board_revisions,
        }
    }

    pub fn record(&mut self, core: &Core, fact: &Fact) {
        if spans::are_enabled() {
            self.log_fact(core, fact);
        }
        let now = core.seconds();
        match *fact {
            Fact::KindAdded(kind, job, ref name, ref span) => self.record_kind(core, kind, job, name, span.as_deref()),
            Fact::JobEnded { job, is_gone } => self.record_job_end(core, job, is_gone),
            Fact::TaskAdded { task, id, kind, ref key } => self.record_task(core, task, id, kind, key.as_deref()),
            Fact::Stored(worker, kind, size) => self.record_stored(worker, kind, size),
            Fact::Freed(worker, ref task, size) => self.record_freed(worker, task, size),
            Fact::Edge { from, to } => self.jobs.add_edge(self.kinds[from], self.kinds[to]),
            Fact::Moved { task, kind, from, to } => {
                if to == Stage::Queued {
                    let stats = &mut self.tasks[task];
                    stats.ready = (now - stats.submitted) as f32;
                }
                self.jobs.count(self.kinds[kind], from, to, now);
            }
            Fact::Ended(ref task, ref first_inputs, ref end) => self.record_end(core, task, first_inputs, end),
            Fact::Errored { task, id, kind, worker, ref error } => {
                self.tasks[task].cause = self.record_error(core, id, kind, worker, error);
            }
            Fact::FailedLike { task, source } => {
                let cause = self.tasks[source].cause;
                self.tasks[task].cause = cause;
                self.causes.add_dependent(cause);
            }
            Fact::Stuck(kind, ref obstacle, since) => self.record_stuck(core, kind, obstacle, since),
            Fact::WorkerJoined(id, ref name) => {
                self.names.remember_worker(id, name);
                self.workers.insert(id, WorkerStats::new(name, now));
                self.jobs.set_threads(core.directory().threads, now);
            }
            Fact::ExecutorJoined { id, worker } => self.names.remember_executor(id, worker),
            Fact::PeerLeft(id) => {
                self.end_rounds_of(core, id);
                if let Some(mut worker) = self.workers.remove(&id) {
                    worker.lanes.close(&mut self.spans);
                    worker.running.values().for_each(|run| self.jobs.uncount_running(run));
                    worker.stored.into_iter().for_each(|(group, bytes)| self.jobs.uncount_stored(group, bytes));
                    self.jobs.set_threads(core.directory().threads, now);
                }
            }
            Fact::ActorAdded(id, kind, ref name, durability) => {
                self.record_actor(core, id, kind, name.clone(), durability)
            }
            Fact::ActorEnded(id, host, recoveries, ref reason) => {
                self.set_actor_busy(id, false);
                self.actors.end(id, now, host, recoveries, reason.as_ref());
            }
            Fact::Incident(ref text) => {
                let mut incident = Incident::default();
                (incident.time, incident.text) = (now, clipped(text, INCIDENT_BYTES_MAX));
                self.incidents.push(incident);
            }
        }
    }

    pub fn check(&self, core: &Core) -> Result<(), String> {
        let groups = self.jobs.groups.values().map(|group| group.counts().unfinished()).sum::<u64>();
        let jobs = self.jobs.records.values().map(|job| job.unfinished).sum::<u64>();
        let unfinished = core.counts().waiting + core.counts().queued + core.counts().processing;
        ensure!([groups, jobs] == [unfinished; 2], "the history miscounts the {unfinished} unfinished tasks");
        for worker in core.workers().values() {
            let stored = self.workers[&worker.id].stored.values().sum::<u64>();
            ensure!(stored == worker.stored_bytes, "the history miscounts the results of {}", worker.name);
        }
        Ok(())
    }
}
