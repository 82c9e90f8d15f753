//! What workers measure and report. Times are seconds since 1970, on the scheduler's clock once they are sent.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{ActorId, JobId, PeerId, Ref, Run};
use crate::transfers::LoggedTransfer;

/// Where the time of one run went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// When its code began to run.
    pub start: f64,
    /// How long that ran, its waits included.
    pub duration: Duration,
    /// The lowest lane that was free on its worker. Lanes beyond the worker's threads come from lent slots.
    pub lane: u32,
    /// How long the lane stood idle before the start, while this task's inputs were being fetched.
    pub fetching: Duration,
    /// How long it had a slot before the start, and waited for room in memory or for spilled inputs.
    pub spilling: Duration,
    /// What it waited for while it ran.
    pub waits: Waits,
}

/// The time that a task spent blocked, or outside its function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    /// For replies from actors, holding its slot.
    pub on_actors: Duration,
    /// For other tasks and parked calls, with its slot lent out.
    pub lent: Duration,
    /// The actor of its longest such wait.
    pub actor: Option<ActorId>,
    /// On decoding its inputs and encoding its result.
    pub decoding: Duration,
}

/// A worker's telemetry since its last report. It comes every 50 ms while there is news, and else every second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The worker's own clock, to be echoed.
    pub clock: f64,
    /// New records of both logs, by their start.
    pub transfers: Vec<LoggedTransfer>,
    /// The total since the worker started, exact even if records were dropped.
    pub incoming_bytes: u64,
    /// Likewise.
    pub outgoing_bytes: u64,
    /// The tasks that are running now, each with its lane and its start.
    pub running: Vec<(Run, u32, f64)>,
    /// There is one about every second.
    pub usage: Option<Usage>,
    /// Only actors that have been called, or have calls queued.
    pub actors: Vec<ActorReport>,
}

/// What a worker and its executors use together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Cores kept busy since the last sample.
    pub cores: f64,
    /// Resident bytes, with shared results counted once.
    pub memory_bytes: u64,
    /// How many executors it has.
    pub executors: u32,
    /// The part of the memory that is in executors without an actor.
    pub executor_bytes: u64,
    /// The parts that are in actors' executors.
    pub actor_bytes: Vec<(ActorId, u64)>,
    /// The part that the worker has freed, and keeps for its next large values.
    pub pool_bytes: u64,
}

/// Whose code a sampled thread was running.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    /// Its job.
    pub job: JobId,
    /// The [label](crate::messages::Kind::label) of its kind.
    pub name: Arc<str>,
    /// Which actor, unless it is a task.
    pub actor: Option<ActorId>,
}

/// What the profiler has seen of one subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    /// Whose they are.
    pub subject: Subject,
    /// Each stack has a frame to a line, outermost first, and the seconds that it stands for.
    pub stacks: Vec<(String, f64)>,
    /// The most private memory that its executor had. It is 0 for code that runs in the worker.
    pub peak_bytes: u64,
}

/// One actor's calls since its last report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorReport {
    /// Which actor.
    pub actor: ActorId,
    /// Calls that have yet to start.
    pub queued: u32,
    /// Calls that are parked, or awaiting, now.
    pub parked: u32,
    /// All the calls that it has answered, on earlier hosts too.
    pub calls: u64,
    /// How long it has run its code, in calls that have yet to end too.
    pub busy: Duration,
    /// The method of the oldest call that is under way, and how long ago that began.
    pub current: Option<(String, Duration)>,
    /// Its methods that have been called.
    pub methods: Vec<MethodReport>,
    /// Calls by the client or worker that made them.
    pub callers: Vec<(PeerId, u64)>,
}

/// One method's finished calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MethodReport {
    /// Its name.
    pub name: String,
    /// Calls that returned an error or panicked.
    pub errors: u64,
    /// Time in the mailbox, or parked.
    pub waiting: Histogram,
    /// Time in the method.
    pub running: Histogram,
}

/// Durations, in buckets that are a quarter of an octave wide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// The buckets that are not empty, in order, with their counts.
    buckets: Vec<(u8, u64)>,
    total: Duration,
}

impl Histogram {
    /// Adds one duration.
    pub fn record(&mut self, duration: Duration) {
        let nanoseconds = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX).max(4);
        let octave = nanoseconds.ilog2();
        self.add((4 * octave + (nanoseconds >> (octave - 2) & 3) as u32) as u8, 1);
        self.total = self.total.saturating_add(duration);
    }

    /// Adds all of another's.
    pub fn merge(&mut self, other: &Self) {
        other.buckets.iter().for_each(|&(bucket, count)| self.add(bucket, count));
        self.total = self.total.saturating_add(other.total);
    }

    fn add(&mut self, bucket: u8, count: u64) {
        match self.buckets.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(index) => self.buckets[index].1 = self.buckets[index].1.saturating_add(count),
            Err(index) => self.buckets.insert(index, (bucket, count)),
        }
    }

    /// How many durations it holds.
    pub fn count(&self) -> u64 {
        self.buckets.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// Their exact sum.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// The seconds that this share of them do not exceed, to within an eighth.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut left = (share * self.count() as f64).ceil() as u64;
        let (bucket, _) = self.buckets.iter().find(|(_, count)| {
            left = left.saturating_sub(*count);
            left == 0
        })?;
        Some(2f64.powi(i32::from(bucket / 4)) * (1.125 + f64::from(bucket % 4) / 4.0) / 1e9)
    }
}

/// A line of a worker's log, or of what a task or actor has printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// When it was seen.
    pub time: f64,
    /// Where it was written.
    pub stream: Stream,
    /// Who printed it, and for which job.
    pub source: Option<(Ref, JobId)>,
    /// Without its line break.
    pub text: String,
}

/// Where a [`Line`] was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stream {
    /// An executor's standard output.
    Stdout,
    /// An executor's standard error.
    Stderr,
    /// The worker's own log.
    Log,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_an_eighth() {
        let (mut low, mut high) = (Histogram::default(), Histogram::default());
        (1..=500).for_each(|millis| low.record(Duration::from_millis(millis)));
        (501..=1000).for_each(|millis| high.record(Duration::from_millis(millis)));
        low.merge(&high);
        for share in [0.01, 0.5, 0.99, 1.0] {
            assert!((low.quantile(share).unwrap() / share - 1.0).abs() <= 0.125, "at {share}");
        }
        assert_eq!((low.count(), low.total()), (1000, Duration::from_millis(500_500)));
        assert_eq!(Histogram::default().quantile(0.5), None);
    }
}
