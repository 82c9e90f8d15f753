//! Where a job's time went, and what held it back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::JobView;
use crate::ids::{ActorId, TaskId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub job: JobView,
    pub elapsed: f64,
    pub slot_time: SlotTime,
    pub wall_time: WallTime,
    pub summary: String,
    pub critical_path: CriticalPath,
    pub links: Vec<Link>,
    pub findings: Vec<Finding>,
}

/// The cluster's threads, times the time for which the job had unfinished tasks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotTime {
    pub total: f64,
    pub compute: f64,
    pub transfer: f64,
    pub actor_wait: f64,
    pub other_jobs: f64,
    pub idle: f64,
}

/// From the job's start to the end of its last task, along whatever each task on the way waited for last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WallTime {
    pub total: f64,
    pub compute: f64,
    pub waiting: f64,
    pub moving: f64,
    pub decoding: f64,
    pub spilling: f64,
    pub slot: f64,
    pub client: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CriticalPath {
    pub duration: f64,
    pub tasks: u32,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub task: TaskId,
    pub name: Arc<str>,
    pub worker: String,
    pub start: f64,
    pub duration: f64,
    pub transfer: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub from: String,
    pub to: String,
    pub transfers: u64,
    pub bytes: u64,
    pub duration: f64,
    pub bandwidth: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Fault,
    pub title: String,
    pub detail: String,
    pub advice: String,
    pub cost: f64,
    pub figures: Vec<Figure>,
    pub actor: Option<ActorId>,
    pub task: Option<TaskId>,
    pub name: Option<Arc<str>>,
    pub worker: Option<String>,
    pub peer: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    HotActor,
    SlowLink,
    Straggler,
    SmallTasks,
    MissingResource,
    ShortOfMemory,
    Leak,
    Starved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub label: String,
    pub value: f64,
    pub unit: Unit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    Bytes,
    BytesPerSecond,
    Share,
    Count,
}
