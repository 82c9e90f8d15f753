//! What the scheduler says when asked about the cluster.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::messages::{Durability, Recoveries};

/// The cluster at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The workers, in the order they joined.
    pub workers: Vec<WorkerStatus>,
    /// How many tasks are in each state.
    pub tasks: TaskCounts,
    /// The threads that the queued and processing tasks need, to run all at once.
    pub task_threads: u64,
    /// Large submissions that are still arriving.
    pub intake: Vec<Intake>,
    /// The first 10,000 actors.
    pub actors: Vec<ActorStatus>,
    /// Why some work cannot go on.
    pub warnings: Vec<String>,
    /// The latest deaths, recoveries, retirements and restarts, oldest first.
    pub incidents: Vec<Incident>,
    /// The dashboard's link, with its token.
    pub dashboard: Option<String>,
    /// The scheduler's process id.
    pub scheduler_pid: u32,
}

/// Something that has happened to a process or an actor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    /// Seconds since 1970.
    pub time: f64,
    /// What happened.
    pub text: String,
}

/// One worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Its name, which no other live worker has.
    pub name: String,
    /// `running`; `silent` if it has missed heartbeats; `absent` until it is back after a restart; or `retiring`.
    pub state: String,
    /// Where it serves results and actor calls.
    pub address: String,
    /// Its process id.
    pub pid: u32,
    /// How many tasks it runs at once.
    pub threads: u32,
    /// Tasks running or lined up on it.
    pub assigned: u64,
    /// Runs that have ended on it, failed ones included.
    pub executed: u64,
    /// Bytes of results that it holds.
    pub stored_bytes: u64,
    /// The most it has held at once.
    pub peak_stored_bytes: u64,
    /// How many actors it holds the backups of.
    pub backups: u64,
    /// Its memory limit in bytes.
    pub memory_limit: u64,
    /// The part of `stored_bytes` that is on disk and not in memory.
    pub spilled_bytes: u64,
    /// Bytes that it has ever written to disk.
    pub spill_written_bytes: u64,
    /// Bytes that it has ever read back.
    pub spill_read_bytes: u64,
    /// Whether it is holding tasks back for lack of memory.
    pub paused: bool,
    /// Bytes that its incoming log has counted.
    pub incoming_bytes: u64,
    /// Bytes that its outgoing log has counted.
    pub outgoing_bytes: u64,
    /// What it offers, such as `GPU`.
    pub resources: BTreeMap<String, f64>,
}

/// The tasks that the scheduler knows, by state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskCounts {
    /// Waiting for an input.
    pub waiting: u64,
    /// Ready, and waiting for a worker.
    pub queued: u64,
    /// Running, or lined up on a worker.
    pub processing: u64,
    /// Finished, with a result that is still wanted.
    pub done: u64,
    /// Failed or cancelled.
    pub failed: u64,
    /// Without a result, and kept only so that others can be recomputed.
    pub released: u64,
}

/// A large submission on its way in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Intake {
    /// Who is submitting.
    pub client: String,
    /// Tasks taken in so far.
    pub received: u64,
    /// Tasks announced.
    pub expected: u64,
}

/// One actor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActorStatus {
    /// Its id.
    pub id: String,
    /// The name of its type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The name it can be found by.
    pub name: Option<String>,
    /// The worker it is on.
    pub worker: Option<String>,
    /// `waiting`, `starting`, `alive`, `recovering`, `moving` or `dead`.
    pub state: String,
    /// Why it is waiting or dead.
    pub reason: Option<String>,
    /// The threads of its worker that it holds or waits for.
    pub threads: u32,
    /// Likewise its resources, such as `GPU`.
    pub resources: BTreeMap<String, f64>,
    /// What becomes of it when its host dies.
    pub durability: Durability,
    /// The worker that has its backup, or `disk`. `None` while it has none that would outlast its host.
    pub backup: Option<String>,
    /// What it has come back from.
    pub recoveries: Recoveries,
}

/// What a task is doing or waiting for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The task's id.
    pub task: String,
    /// The name of its function.
    pub name: String,
    /// Its state: the name of a field of [`TaskCounts`].
    pub state: String,
    /// The reason in words, a line per step down to the root cause.
    pub reasons: Vec<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reasons.join("\n"))
    }
}
