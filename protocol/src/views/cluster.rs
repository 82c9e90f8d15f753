//! Workers, actors and the task stream.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Holding, StoredResult};
use crate::ids::{ActorId, JobId, TaskId};
use crate::measurements::Stream;
use crate::messages::{Durability, Recoveries};
use crate::status::WorkerStatus;

/// One run of a task, or several short ones that followed each other on a lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub worker: Arc<str>,
    pub lane: u32,
    pub job: JobId,
    pub name: Arc<str>,
    pub task: TaskId,
    pub tasks: u32,
    pub failed: u32,
    pub cancelled: u32,
    pub mixed: bool,
    pub start: f64,
    pub stop: f64,
    pub transfer: f64,
    pub compute: f64,
    pub actor_wait: f64,
    pub lent: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub now: f64,
    pub tasks: Vec<RunningTask>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningTask {
    pub task: TaskId,
    pub name: Arc<str>,
    pub job: JobId,
    pub worker: Arc<str>,
    pub lane: u32,
    pub start: f64,
}

/// What one worker was using at one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: f64,
    pub worker: Arc<str>,
    pub cores: f64,
    pub memory_bytes: u64,
    pub stored_bytes: u64,
    pub spilled_bytes: u64,
    /// These five add up to `memory_bytes`.
    pub result_bytes: u64,
    pub actor_bytes: u64,
    pub executor_bytes: u64,
    pub pool_bytes: u64,
    pub worker_bytes: u64,
    /// The largest parts of `stored_bytes`.
    pub holdings: Vec<Holding>,
    pub incoming_rate: f64,
    pub outgoing_rate: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workers {
    pub workers: Vec<WorkerView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerView {
    #[serde(flatten)]
    pub status: WorkerStatus,
    pub joined: f64,
    pub cores: f64,
    pub memory_bytes: u64,
    pub other_bytes: u64,
    pub incoming_rate: f64,
    pub outgoing_rate: f64,
    pub running: u64,
    pub results: u64,
    pub actors: u64,
    pub executors: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerDetail {
    pub worker: WorkerView,
    pub running: Vec<RunningTask>,
    pub largest: Vec<StoredResult>,
    pub log: Vec<Arc<LogLine>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    pub time: f64,
    pub worker: Arc<str>,
    pub stream: Stream,
    pub source: Option<String>,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Actors {
    pub actors: Vec<ActorView>,
    pub omitted: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorView {
    pub id: ActorId,
    #[serde(rename = "type")]
    pub type_name: Arc<str>,
    pub name: Option<String>,
    pub job: JobId,
    pub worker: Option<String>,
    pub state: String,
    pub reason: Option<String>,
    pub durability: Durability,
    pub backup: Option<String>,
    pub recoveries: Recoveries,
    pub started: f64,
    pub ended: Option<f64>,
    pub calls: u64,
    pub errors: u64,
    pub calls_per_second: f64,
    pub busy: f64,
    pub current: Option<CurrentCall>,
    pub queued: u32,
    pub parked: u32,
    pub peak_queued: u32,
    pub task_wait: f64,
    pub methods: Vec<MethodView>,
    pub callers: Vec<Caller>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CurrentCall {
    pub method: String,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MethodView {
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    pub waiting: Latency,
    pub running: Latency,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub mean: f64,
    pub total: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    pub calls: u64,
}
