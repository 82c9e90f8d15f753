//! Names what held a job back. `docs/diagnosis.md` explains the findings to users.

use bytesize::ByteSize;
use callsheet_protocol::ids::{ActorId, Ref};
use callsheet_protocol::views::{Fault, Figure, Finding, Link, SlotTime, Unit, WallTime};

use super::View;
use crate::telemetry::history::actors::ActorRecord;
use crate::telemetry::history::jobs::{Group, JobRecord};
use crate::telemetry::history::memory::Leak;

/// A fault is named only if it cost this share of the slot time, and this many seconds of it.
const COST_SHARE_MIN: f64 = 0.1;
const COST_MIN: f64 = 0.25;
const FINDINGS_PER_FAULT_MAX: usize = 3;

/// An actor that is less busy than this is waited for because of the round trip, not because it has too much to do.
const HOT_BUSY: f64 = 0.5;
/// One that is this busy, for this many seconds and with calls queueing, is hot whoever waits for it.
const SATURATED_BUSY: f64 = 0.8;
const SATURATED_SECONDS_MIN: f64 = 2.0;

/// How many times slower than its like a link or a run must be.
const OUTLIER: f64 = 4.0;
/// Smaller amounts measure latency.
const LINK_BYTES_MIN: u64 = 1 << 20;
/// A quarter of gigabit Ethernet, in bytes per second, is slow even with nothing to compare it with.
const SLOW_BANDWIDTH: f64 = 30e6;
const STRAGGLER_RUNS_MIN: u64 = 4;
const SMALL_RUNS_MIN: u64 = 1_000;
const SMALL_SECONDS: f64 = 0.001;
/// A job is starved if others have this share of the slot time, and it has less than half a thread.
const STARVED_SHARE: f64 = 0.75;
/// Stalls are checked twice a second, so one that was seen this recently still holds.
const STUCK_AGE_MAX: f64 = 1.0;

/// A job with what has been measured of it.
pub struct Analysis<'a> {
    pub view: &'a View<'a>,
    pub job: &'a JobRecord,
    pub elapsed: f64,
    pub slots: SlotTime,
    pub links: &'a [Link],
}

impl Analysis<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let groups = || self.view.history.jobs.groups_of(self.job);
        let actors = self.view.history.actors.records.iter();
        let by_fault: [Vec<Finding>; 8] = [
            actors.filter_map(|(id, actor)| self.hot_actor(*id, actor)).collect(),
            self.links.iter().filter_map(|link| self.slow_link(link)).collect(),
            groups().filter_map(|group| self.straggler(group)).collect(),
            groups().filter_map(|group| self.small_tasks(group)).collect(),
            groups().filter_map(|group| self.missing_resource(group)).collect(),
            self.short_of_memory().into_iter().collect(),
            self.starved().into_iter().collect(),
            self.job.memory.leaks.iter().map(|(function, leak)| leaking(function, leak)).collect(),
        ];
        let costliest = |mut findings: Vec<Finding>| {
            findings.sort_by(|a, b| b.cost.total_cmp(&a.cost));
            findings
        };
        costliest(
            by_fault.into_iter().flat_map(|all| costliest(all).into_iter().take(FINDINGS_PER_FAULT_MAX)).collect(),
        )
    }

    fn matters(&self, cost: f64) -> bool {
        cost >= COST_MIN.max(COST_SHARE_MIN * self.slots.total)
    }

    fn share(&self, cost: f64) -> f64 {
        if self.slots.total > 0.0 { cost / self.slots.total } else { 0.0 }
    }

    /// On average, while the job had work.
    fn threads(&self) -> f64 {
        if self.elapsed > 0.0 { self.slots.total / self.elapsed } else { 0.0 }
    }

    fn hot_actor(&self, id: ActorId, actor: &ActorRecord) -> Option<Finding> {
        let (activity, is_own) = (&actor.activity, actor.job == self.job.id);
        let (from, until) = activity.in_use?;
        let waited = self.job.actor_waits.get(&id).copied().unwrap_or(0.0);
        let holds_tasks = self.matters(waited);
        // A job that pauses does not make its own actor any less of a bottleneck.
        let period = if is_own && holds_tasks { self.elapsed.min(until - from) } else { until - from };
        let busy = (activity.busy / period.max(f64::MIN_POSITIVE)).min(1.0);
        let is_saturated = busy >= SATURATED_BUSY
            && activity.busy >= SATURATED_SECONDS_MIN.max(COST_SHARE_MIN * self.elapsed)
            && activity.waiting >= activity.running / 2.0;
        if !(holds_tasks && busy >= HOT_BUSY || is_own && is_saturated) {
            return None;
        }
        let longest = activity.methods.iter().max_by_key(|method| method.running.total());
        let method = longest.map(|method| &method.name).or(activity.current.as_ref().map(|(method, _)| method))?;
        let (label, calls) = (actor.name.as_deref().unwrap_or(&actor.type_name), activity.calls.max(1) as f64);
        let mut detail = format!(
            "It was busy {} of the time, mostly in `{}`. A call waited {} and ran for {}, on average.",
            percent(busy),
            method,
            seconds(activity.waiting / calls),
            seconds(activity.running / calls),
        );
        if holds_tasks {
            detail +=
                &format!(" Tasks waited {} for it, {} of the slot time.", seconds(waited), percent(self.share(waited)));
        }
        Some(Finding {
            actor: Some(id),
            name: Some(actor.type_name.clone()),
            worker: self.view.actor_view(id).ok().and_then(|view| view.worker),
            ..finding(
                (Fault::HotActor, waited),
                format!("The actor `{label}` cannot keep up with its callers"),
                detail,
                "Split its state over several actors, batch calls, or move work from its methods into the tasks.",
                [
                    ("Busy", busy, Unit::Share),
                    ("Calls", activity.calls as f64, Unit::Count),
                    ("Tasks waited", waited, Unit::Seconds),
                    ("Deepest queue", activity.peak_queued.into(), Unit::Count),
                ],
            )
        })
    }

    fn slow_link(&self, link: &Link) -> Option<Finding> {
        let cost = link.duration.min(self.slots.transfer);
        if link.bytes < LINK_BYTES_MIN || !self.matters(cost) {
            return None;
        }
        let measured = self.job.links.values().filter(|other| other.bytes >= LINK_BYTES_MIN && other.seconds > 0.0);
        let mut bandwidths: Vec<_> = measured.map(|other| other.bytes as f64 / other.seconds).collect();
        bandwidths.sort_by(f64::total_cmp);
        let usual = *bandwidths.get(bandwidths.len() / 2)?;
        let is_outlier = link.bandwidth * OUTLIER <= usual;
        if !is_outlier && link.bandwidth >= SLOW_BANDWIDTH {
            return None;
        }
        let contrast =
            if is_outlier { format!(", where the job's median link does {}/s", bytes(usual)) } else { String::new() };
        Some(Finding {
            worker: Some(link.to.clone()),
            peer: Some(link.from.clone()),
            ..finding(
                (Fault::SlowLink, cost),
                format!("The link from {} to {} is slow", link.from, link.to),
                format!(
                    "It carried {} in {}, which is {}/s{contrast}. The job's tasks waited {} for inputs, and computed for {}.",
                    bytes(link.bytes as f64),
                    seconds(link.duration),
                    bytes(link.bandwidth),
                    seconds(self.slots.transfer),
                    seconds(self.slots.compute),
                ),
                "Check the network between the two, or keep tasks on the worker that has their inputs.",
                [
                    ("Carried", link.bytes as f64, Unit::Bytes),
                    ("Bandwidth", link.bandwidth, Unit::BytesPerSecond),
                    ("Waiting for inputs", self.slots.transfer, Unit::Seconds),
                    ("Computing", self.slots.compute, Unit::Seconds),
                ],
            )
        })
    }

    fn straggler(&self, group: &Group) -> Option<Finding> {
        let (view, now) = (self.view, self.view.core.seconds());
        let usual = group.durations.quantile(0.75).filter(|_| group.runs >= STRAGGLER_RUNS_MIN)?;
        let finished =
            group.slowest.map(|run| (run.compute, run.task, view.history.names.name_of(run.worker), "ran", run.idle));
        let running = view.active_runs().take_while(|_| group.counts().processing > 0);
        let running = running
            .filter(|run| std::ptr::eq(run.group, group) && view.core.waits().target_of(Ref::Task(run.task)).is_none())
            .map(|run| {
                (
                    now - run.start,
                    run.task,
                    run.worker.to_string(),
                    "has run",
                    view.history.jobs.idle_since(run.seen, now),
                )
            });
        let (took, task, worker, ran, idle) = running.chain(finished).max_by(|a, b| a.0.total_cmp(&b.0))?;
        // It cost nothing if the other threads had work meanwhile.
        let cost = ((took - usual) * (self.threads() - 1.0)).min(self.slots.idle).min(idle);
        (took >= OUTLIER * usual && self.matters(cost)).then(|| Finding {
            task: Some(task),
            name: Some(group.name.clone()),
            worker: Some(worker.clone()),
            ..finding(
                (Fault::Straggler, cost),
                format!("One `{}` task took far longer than the rest", group.name),
                format!(
                    "Task {task} {ran} for {} on {worker}, while three in four of its kind took at most {}. \
                     Other threads stood idle for up to {}.",
                    seconds(took),
                    seconds(usual),
                    seconds(cost),
                ),
                "If its input is larger, split it or give it a higher priority. If not, look at that worker.",
                [
                    ("This task", took, Unit::Seconds),
                    ("75th percentile", usual, Unit::Seconds),
                    ("Slot time lost", self.share(cost), Unit::Share),
                ],
            )
        })
    }

    fn small_tasks(&self, group: &Group) -> Option<Finding> {
        let (runs, cost) = (group.runs as f64, group.gaps.min(self.slots.idle));
        let mean = group.spent.duration() / runs;
        let is_small = group.runs >= SMALL_RUNS_MIN && mean < SMALL_SECONDS && cost >= group.spent.duration();
        (is_small && self.matters(cost)).then(|| Finding {
            name: Some(group.name.clone()),
            ..finding(
                (Fault::SmallTasks, cost),
                format!("The `{}` tasks are too small", group.name),
                format!(
                    "{runs} of them ran for {} each, and threads waited {} between one and the next.",
                    seconds(mean),
                    seconds(cost / runs),
                ),
                "Give each task a batch of items, so that it runs for a millisecond or more.",
                [
                    ("Tasks", runs, Unit::Count),
                    ("Mean duration", mean, Unit::Seconds),
                    ("Slot time lost", self.share(cost), Unit::Share),
                ],
            )
        })
    }

    fn missing_resource(&self, group: &Group) -> Option<Finding> {
        let stuck = group.stuck.as_ref()?;
        let waited = stuck.until - stuck.since;
        let cost = (waited * self.threads()).min(self.slots.idle);
        let still_holds = self.job.ended.unwrap_or(self.view.core.seconds()) - stuck.until <= STUCK_AGE_MAX;
        let (reason, remedy) = stuck.obstacle.rsplit_once("; ").unwrap_or((&stuck.obstacle, "add a worker"));
        (still_holds || self.matters(cost)).then(|| Finding {
            name: Some(group.name.clone()),
            ..finding(
                (Fault::MissingResource, cost),
                format!("No worker {} run `{}`", if still_holds { "can" } else { "could" }, group.name),
                format!("It waited {}, because {reason}.", seconds(waited)),
                &format!("To let it run, {remedy}."),
                [("Tasks waiting", stuck.tasks as f64, Unit::Count), ("Waited", waited, Unit::Seconds)],
            )
        })
    }

    fn starved(&self) -> Option<Finding> {
        let SlotTime { total, other_jobs, idle, .. } = self.slots;
        let own = (total - other_jobs - idle).max(0.0);
        (self.matters(other_jobs) && self.share(other_jobs) >= STARVED_SHARE && own < self.elapsed / 2.0).then(|| {
            finding(
                (Fault::Starved, other_jobs),
                "Other jobs have the workers' threads".to_owned(),
                format!(
                    "In {} its tasks have run for {}, while other jobs took {} of the slot time. A task that is \
                     running keeps its thread until it ends.",
                    seconds(self.elapsed),
                    seconds(own),
                    percent(self.share(other_jobs)),
                ),
                "Add workers, or cancel another job or give it shorter tasks.",
                [("Own tasks ran", own, Unit::Seconds), ("Other jobs", self.share(other_jobs), Unit::Share)],
            )
        })
    }

    fn short_of_memory(&self) -> Option<Finding> {
        let waits = &self.job.memory.waits;
        let cost = waits.values().map(|wait| wait.as_secs_f64()).sum::<f64>().min(self.slots.idle);
        let (worst, longest) = waits.iter().max_by_key(|(_, wait)| **wait)?;
        let worker = self.view.history.names.name_of(*worst);
        self.matters(cost).then(|| Finding {
            worker: Some(worker.clone()),
            ..finding(
                (Fault::ShortOfMemory, cost),
                "The job does not fit in the workers' memory".to_owned(),
                format!(
                    "Its tasks waited {} for room or for spilled inputs, {} of the slot time. They waited longest on \
                     {worker}, for {}.",
                    seconds(cost),
                    percent(self.share(cost)),
                    seconds(longest.as_secs_f64()),
                ),
                "Keep fewer results, add workers, raise --memory-limit, or put --local-directory on a faster disk.",
                [("Tasks waited", cost, Unit::Seconds), ("Slot time lost", self.share(cost), Unit::Share)],
            )
        })
    }
}

/// The parts of the wall time that matter, largest first.
pub fn summary(time: &WallTime) -> String {
    let mut parts = vec![
        (time.compute, "computing"),
        (time.waiting, "waiting for actors and nested tasks"),
        (time.moving, "moving data"),
        (time.decoding, "decoding and encoding"),
        (time.spilling, "spilling"),
        (time.slot, "waiting for a slot"),
        (time.client, "waiting for the client"),
    ];
    parts.retain(|(part, _)| *part > 0.0 && *part >= COST_SHARE_MIN * time.total);
    parts.sort_by(|a, b| b.0.total_cmp(&a.0));
    let shares: Vec<_> =
        parts.iter().map(|(part, what)| format!("{} went to {what}", percent(part / time.total))).collect();
    match shares.is_empty() {
        true => "No task has run yet.".to_owned(),
        false => format!("Of the {} on its critical path, {}.", seconds(time.total), shares.join(", ")),
    }
}

fn leaking(function: &str, leak: &Leak) -> Finding {
    Finding {
        name: Some(function.into()),
        ..finding(
            (Fault::Leak, 0.0),
            format!("`{function}` leaks memory"),
            format!("It left {} behind in its executors, which had to be replaced.", bytes(leak.bytes as f64)),
            "Look for globals or caches that grow with each call.",
            [("Leaked", leak.bytes as f64, Unit::Bytes), ("Executors replaced", leak.executors as f64, Unit::Count)],
        )
    }
}

fn finding<const N: usize>(
    (kind, cost): (Fault, f64),
    title: String,
    detail: String,
    advice: &str,
    figures: [(&str, f64, Unit); N],
) -> Finding {
    let figures = figures.map(|(label, value, unit)| Figure { label: label.to_owned(), value, unit }).into();
    let (actor, task, name, worker, peer) = Default::default();
    Finding { kind, title, detail, advice: advice.to_owned(), cost, figures, actor, task, name, worker, peer }
}

fn seconds(value: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")];
    let (size, unit) = units.into_iter().find(|(size, _)| value >= *size).unwrap_or(units[0]);
    format!("{:.*} {unit}", usize::from(value / size < 100.0), value / size)
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn bytes(count: f64) -> String {
    ByteSize(count as u64).display().si().to_string()
}
