//! What actors have been asked to do, as their hosts report it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use callsheet_protocol::Error;
use callsheet_protocol::ids::{ActorId, JobId, PeerId};
use callsheet_protocol::measurements::{ActorReport, MethodReport};
use callsheet_protocol::messages::{Durability, Recoveries};

use crate::core::{Core, KindKey, clipped};
use crate::telemetry::Telemetry;

const ENDED_ACTORS_KEPT: usize = 1_000;
/// Calls of further methods, and from further callers, count only towards the actor's totals.
const METHODS_MAX: usize = 100;
const CALLERS_MAX: usize = 1_000;
const NAME_BYTES_MAX: usize = 256;
const REASON_BYTES_MAX: usize = 2_000;
/// Rates are taken over the last one to two of these, in seconds.
const RATE_PERIOD: f64 = 2.0;

#[derive(Default)]
pub struct ActorLog {
    pub records: BTreeMap<ActorId, ActorRecord>,
    ended: VecDeque<ActorId>,
}

#[derive(Default)]
pub struct Activity {
    pub calls: u64,
    pub errors: u64,
    /// Seconds, of all calls together.
    pub waiting: f64,
    pub running: f64,
    /// How long it has run its code. Calls that overlap count once.
    pub busy: f64,
    /// The method of its oldest call that is under way, and when that began.
    pub current: Option<(String, f64)>,
    /// From about the start of its first call to the report of its last.
    pub in_use: Option<(f64, f64)>,
    pub queued: u32,
    pub parked: u32,
    pub peak_queued: u32,
    pub task_wait: f64,
    pub methods: Vec<MethodReport>,
    pub callers: BTreeMap<PeerId, u64>,
    /// The number of a period, with its calls and running time; even periods first.
    recent: [(u64, f64, f64); 2],
}

pub struct ActorRecord {
    pub type_name: Arc<str>,
    pub name: Option<String>,
    pub job: JobId,
    pub durability: Durability,
    pub started: f64,
    pub end: Option<End>,
    pub activity: Activity,
}

pub struct End {
    pub time: f64,
    pub host: Option<PeerId>,
    pub recoveries: Recoveries,
    /// `None` if it was merely no longer needed.
    pub reason: Option<String>,
}

impl ActorRecord {
    /// Calls per second, and the share of time spent in them, of late.
    pub fn rates(&self, now: f64) -> (f64, f64) {
        let previous = ((now / RATE_PERIOD) as u64).saturating_sub(1);
        let seconds = (now - self.started.max(previous as f64 * RATE_PERIOD)).max(RATE_PERIOD / 10.0);
        let recent = self.activity.recent.iter().filter(|(period, ..)| *period >= previous && self.end.is_none());
        let (calls, running) = recent.fold((0.0, 0.0), |sum, (_, calls, running)| (sum.0 + calls, sum.1 + running));
        (calls / seconds, (running / seconds).min(1.0))
    }
}

impl Activity {
    fn add_report(&mut self, report: ActorReport, now: f64) {
        let calls = report.methods.iter().fold(0, |sum, method| method.running.count().saturating_add(sum));
        // Its own count has the calls that a dead host or an earlier scheduler took with it.
        self.calls = self.calls.saturating_add(calls).max(report.calls);
        (self.queued, self.parked) = (report.queued, report.parked);
        self.peak_queued = self.peak_queued.max(report.queued);
        self.current = report.current.map(|(method, age)| (clipped(&method, NAME_BYTES_MAX), now - age.as_secs_f64()));
        let busy = report.busy.as_secs_f64();
        if busy > 0.0 {
            self.busy += busy;
            self.in_use = Some((self.in_use.map_or(now - busy, |(from, _)| from), now));
        }
        let period = (now / RATE_PERIOD) as u64;
        let recent = &mut self.recent[period as usize % 2];
        let (_, earlier_calls, earlier_busy) = if recent.0 == period { *recent } else { (period, 0.0, 0.0) };
        *recent = (period, earlier_calls + calls as f64, earlier_busy + busy);
        report.methods.into_iter().for_each(|method| self.add_calls(method));
        for (caller, calls) in report.callers {
            if self.callers.len() < CALLERS_MAX || self.callers.contains_key(&caller) {
                let total = self.callers.entry(caller).or_default();
                *total = total.saturating_add(calls);
            }
        }
    }

    fn add_calls(&mut self, method: MethodReport) {
        self.errors = self.errors.saturating_add(method.errors);
        self.waiting += method.waiting.total().as_secs_f64();
        self.running += method.running.total().as_secs_f64();
        if let Some(known) = self.methods.iter_mut().find(|known| known.name == method.name) {
            known.errors = known.errors.saturating_add(method.errors);
            known.waiting.merge(&method.waiting);
            known.running.merge(&method.running);
        } else if self.methods.len() < METHODS_MAX {
            self.methods.push(method);
        }
    }
}

impl ActorLog {
    pub fn add_task_wait(&mut self, actor: ActorId, seconds: f64) {
        if let Some(record) = self.records.get_mut(&actor) {
            record.activity.task_wait += seconds;
        }
    }

    pub fn end(
        &mut self,
        id: ActorId,
        time: f64,
        host: Option<PeerId>,
        recoveries: Recoveries,
        reason: Option<&Error>,
    ) {
        let Some(record) = self.records.get_mut(&id) else { return };
        record.end = Some(End {
            time,
            host,
            recoveries,
            reason: reason.map(|reason| clipped(reason.message(), REASON_BYTES_MAX)),
        });
        self.ended.push_back(id);
        if self.ended.len() > ENDED_ACTORS_KEPT
            && let Some(oldest) = self.ended.pop_front()
        {
            self.records.remove(&oldest);
        }
    }
}

impl Telemetry {
    pub(super) fn record_actor_report(&mut self, report: ActorReport, now: f64) {
        let Some(record) = self.actors.records.get_mut(&report.actor) else { return };
        let (id, is_busy) = (report.actor, report.current.is_some() && record.end.is_none());
        if let Some(&job) = self.jobs.by_id.get(&record.job).filter(|_| !report.busy.is_zero()) {
            self.jobs.records[job].last_actor_work = now;
        }
        record.activity.add_report(report, now);
        self.set_actor_busy(id, is_busy);
    }

    pub(in crate::telemetry) fn set_actor_busy(&mut self, id: ActorId, is_busy: bool) {
        if let Some(&job) = self.actors.records.get(&id).and_then(|record| self.jobs.by_id.get(&record.job)) {
            let busy = &mut self.jobs.records[job].busy_actors;
            _ = if is_busy { busy.insert(id) } else { busy.remove(&id) };
        }
    }

    pub(in crate::telemetry) fn record_actor(
        &mut self,
        core: &Core,
        id: ActorId,
        kind: KindKey,
        name: Option<String>,
        durability: Durability,
    ) {
        let (started, log) = (core.seconds(), &mut self.jobs);
        let group = &log.groups[self.kinds[kind]];
        log.records[group.record].actors += 1;
        let (type_name, job) = (Arc::clone(&group.name), group.job);

        let record =
            ActorRecord { type_name, name, job, durability, started, end: None, activity: Activity::default() };
        self.actors.records.insert(id, record);
    }
}
