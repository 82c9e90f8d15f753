//! Who has the workers' memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{ActorId, JobId, TaskId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub functions: Vec<FunctionMemory>,
    pub actors: Vec<ActorMemory>,
    pub largest: Vec<StoredResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionMemory {
    pub job: JobId,
    pub job_name: String,
    pub name: Arc<str>,
    pub stored_bytes: u64,
    pub peak_stored_bytes: u64,
    pub peak_heap_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorMemory {
    pub id: ActorId,
    pub name: String,
    pub worker: Arc<str>,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredResult {
    pub task: TaskId,
    pub name: Arc<str>,
    pub key: Option<Arc<str>>,
    pub size: u64,
    pub workers: Vec<String>,
    pub kept_by: Vec<String>,
}

/// The results of one name in one job, on one worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub job: JobId,
    pub name: Arc<str>,
    pub bytes: u64,
}
