//! Workers, what they are running, and actors.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use callsheet_protocol::ids::{ActorId, JobId, PeerId, TaskId};
use callsheet_protocol::measurements::Histogram;
use callsheet_protocol::views::{
    ActorView, Actors, Caller, CurrentCall, Latency, MethodView, Running, RunningTask, WorkerDetail, WorkerView,
    Workers,
};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::View;
use crate::core::{State, Task, TaskKey, Worker};
use crate::telemetry::history::actors::ActorRecord;
use crate::telemetry::history::jobs::Group;
use crate::telemetry::history::meters::Meters;

const RUNNING_LISTED_MAX: usize = 4_000;
const ACTORS_LISTED_MAX: usize = 200;
const CALLERS_LISTED: usize = 10;

/// A task that its worker has reported as running, and has not answered since.
pub struct ActiveRun<'a> {
    pub task: TaskId,
    pub group: &'a Group,
    pub worker: &'a Arc<str>,
    pub lane: u32,
    pub start: f64,
    pub holds_slot: bool,
    pub seen: Meters,
}

impl ActiveRun<'_> {
    fn view(self) -> RunningTask {
        let Self { task, group, worker, lane, start, .. } = self;
        RunningTask { task, name: group.name.clone(), job: group.job, worker: worker.clone(), lane, start }
    }
}

impl View<'_> {
    fn active_runs_on<'a>(&'a self, worker: &'a Worker) -> impl Iterator<Item = ActiveRun<'a>> {
        let stats = &self.history.workers[&worker.id];
        // Nobody knows what a silent worker is doing.
        let is_heard = self.core.peers().get(&worker.id).is_some_and(|peer| !peer.presence.is_silent());
        stats.running.iter().take_while(move |_| is_heard).filter_map(move |(run, running)| {
            Some(ActiveRun {
                task: run.task,
                group: self.history.group_of(worker.runs.get(run)?.kind),
                worker: &stats.name,
                lane: running.lane,
                start: running.start,
                holds_slot: running.holds_slot,
                seen: running.seen,
            })
        })
    }

    pub(super) fn active_runs(&self) -> impl Iterator<Item = ActiveRun<'_>> {
        self.core.workers().values().flat_map(|worker| self.active_runs_on(worker))
    }

    pub(in crate::telemetry) fn running(&self, worker: Option<&str>, job: Option<JobId>) -> Running {
        let tasks = self.active_runs().filter(|task| {
            worker.is_none_or(|worker| worker == &**task.worker) && job.is_none_or(|job| job == task.group.job)
        });
        Running { now: self.core.seconds(), tasks: tasks.take(RUNNING_LISTED_MAX).map(ActiveRun::view).collect() }
    }

    pub(in crate::telemetry) fn workers_view(&self) -> Workers {
        Workers { workers: self.core.workers().values().map(|worker| self.worker_view(worker)).collect() }
    }

    fn worker_view(&self, worker: &Worker) -> WorkerView {
        let latest = &self.history.workers[&worker.id].latest;
        WorkerView {
            status: self.worker_status(worker),
            joined: self.history.workers[&worker.id].joined,
            cores: latest.cores,
            memory_bytes: latest.memory_bytes,
            other_bytes: latest.memory_bytes.saturating_sub(latest.stored_bytes - latest.spilled_bytes),
            incoming_rate: latest.incoming_rate,
            outgoing_rate: latest.outgoing_rate,
            running: self.active_runs_on(worker).count() as u64,
            results: worker.results.len() as u64,
            actors: worker.actors.len() as u64,
            executors: self.history.workers[&worker.id].executors,
        }
    }

    pub(super) fn worker_named(&self, name: &str) -> Result<&Worker> {
        let absent = || Error::new(ErrorKind::NotFound, format!("no worker is named `{name}`; it may have left"));
        Ok(&self.core.workers()[self.core.directory().by_name.get(name).ok_or_else(absent)?])
    }

    pub(super) fn worker_detail(&self, name: &str) -> Result<WorkerDetail> {
        let worker = self.worker_named(name)?;
        Ok(WorkerDetail {
            worker: self.worker_view(worker),
            running: self.active_runs_on(worker).map(ActiveRun::view).collect(),
            largest: self.largest_on(&[worker]),
            log: self.history.workers[&worker.id].log.since(0).1.cloned().collect(),
        })
    }

    /// A job's actors are those that it started, and those that its tasks waited for.
    pub(in crate::telemetry) fn actors_view(&self, job: Option<JobId>) -> Actors {
        let awaited = job.and_then(|job| self.history.job_record(job).ok()).map(|job| &job.actor_waits);
        let records = self.history.actors.records.iter().filter(|(id, record)| {
            job.is_none_or(|job| job == record.job) || awaited.is_some_and(|awaited| awaited.contains_key(id))
        });
        let order = |record: &ActorRecord| {
            let percent_busy = (record.rates(self.core.seconds()).1 * 100.0) as u32;
            Reverse((record.end.is_none(), percent_busy, record.activity.calls))
        };
        let mut ranked: Vec<_> = records.map(|(id, record)| (order(record), *id)).collect();
        let omitted = ranked.len().saturating_sub(ACTORS_LISTED_MAX);
        if omitted > 0 {
            ranked.select_nth_unstable(ACTORS_LISTED_MAX);
            ranked.truncate(ACTORS_LISTED_MAX);
        }
        ranked.sort_unstable();
        let actors = ranked.into_iter().filter_map(|(_, id)| self.actor_view(id).ok()).collect();
        Actors { actors, omitted: omitted as u64 }
    }

    pub(super) fn actor_view(&self, id: ActorId) -> Result<ActorView> {
        let absent =
            || Error::new(ErrorKind::NotFound, format!("no actor has the id {id}; it may have ended long ago"));
        let record = self.history.actors.records.get(&id).ok_or_else(absent)?;
        let (activity, (calls_per_second, busy)) = (&record.activity, record.rates(self.core.seconds()));
        let (state, reason, worker, (queued, parked)) = match &record.end {
            Some(end) => {
                let state = if end.reason.is_some() { "dead" } else { "ended" };
                (state.to_owned(), end.reason.clone(), end.host.map(|host| self.history.names.name_of(host)), (0, 0))
            }
            None => {
                let status = self.actor_status(id, self.actors.records().get(&id).ok_or_else(absent)?);
                (status.state, status.reason, status.worker, (activity.queued, activity.parked))
            }
        };
        let present = self.actors.records().get(&id).map(|actor| self.actor_status(id, actor)).unwrap_or_default();
        let methods = activity.methods.iter().map(|method| MethodView {
            name: method.name.clone(),
            calls: method.running.count(),
            errors: method.errors,
            waiting: latency(&method.waiting),
            running: latency(&method.running),
        });
        let current = activity.current.clone().filter(|_| state == "alive");
        Ok(ActorView {
            id,
            type_name: record.type_name.clone(),
            name: record.name.clone(),
            job: record.job,
            worker,
            state,
            reason,
            durability: record.durability,
            backup: present.backup,
            recoveries: record.end.as_ref().map_or(present.recoveries, |end| end.recoveries),
            started: record.started,
            ended: record.end.as_ref().map(|end| end.time),
            calls: activity.calls,
            errors: activity.errors,
            calls_per_second,
            busy,
            current: current.map(|(method, began)| CurrentCall { method, seconds: self.core.seconds() - began }),
            queued,
            parked,
            peak_queued: activity.peak_queued,
            task_wait: activity.task_wait,
            methods: methods.collect(),
            callers: self.top_callers(record),
        })
    }

    /// A worker's executors call under its name, and are counted with it.
    fn top_callers(&self, record: &ActorRecord) -> Vec<Caller> {
        let mut by_name = BTreeMap::<_, u64>::new();
        for (&peer, &calls) in &record.activity.callers {
            let total = by_name.entry(self.history.names.name_of(peer)).or_default();
            *total = total.saturating_add(calls);
        }
        let mut callers: Vec<_> = by_name.into_iter().map(|(name, calls)| Caller { name, calls }).collect();
        callers.sort_by_key(|caller| Reverse(caller.calls));
        callers.truncate(CALLERS_LISTED);
        callers
    }

    /// The id, size and holders of these results, or of all that are needed.
    ///
    /// One that the scheduler keeps is put down to the worker that made it, or else to one that might have.
    pub fn holdings(&self, tasks: Option<Vec<TaskId>>) -> Vec<(TaskId, u64, Vec<String>)> {
        let core = self.core;
        let is_listed = |key: &TaskKey| core.tasks()[*key].is_needed() && !core.is_group(*key);
        let keys: Vec<TaskKey> = match tasks {
            Some(tasks) => tasks.iter().filter_map(|task| core.task_keys().get(task)).copied().collect(),
            None => core.task_keys().values().copied().filter(is_listed).collect(),
        };
        let staying: Vec<_> = core.workers().values().filter(|worker| !worker.is_retiring).collect();
        let mut fitting = BTreeMap::new();
        let mut stand_in = |task: &Task| {
            let workers = fitting.entry(task.kind).or_insert_with(|| {
                let fits = |worker: &&Worker| worker.can_ever_run(&core.kinds()[task.kind].spec);
                let fit: Vec<_> = staying.iter().copied().filter(fits).collect();
                if fit.is_empty() { staying.clone() } else { fit }
            });
            workers.get(PeerId::number_of(task.id) as usize % workers.len().max(1)).copied()
        };
        let holding = |key: TaskKey| {
            let task = &core.tasks()[key];
            let State::Done(outcome) = &task.state else { return None };
            let mut workers: Vec<_> = outcome.holders.iter().map(|holder| &core.workers()[holder]).collect();
            if workers.is_empty() {
                let maker = core.workers().get(&outcome.maker).filter(|worker| !worker.is_retiring);
                workers.extend(maker.or_else(|| stand_in(task)));
            }
            Some((task.id, outcome.size, workers.iter().map(|worker| worker.name.clone()).collect()))
        };
        keys.into_iter().filter_map(holding).collect()
    }
}

fn latency(histogram: &Histogram) -> Latency {
    let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| histogram.quantile(share).unwrap_or(0.0));
    let total = histogram.total().as_secs_f64();
    Latency { p50, p90, p99, mean: total / histogram.count().max(1) as f64, total }
}
