//! Jobs, their groups of tasks, and their errors.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::ErrorKind;
use crate::ids::{JobId, TaskId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub total: u64,
    pub waiting: u64,
    pub queued: u64,
    pub processing: u64,
    pub done: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Counts {
    /// From the number of tasks at each stage, in the order of [`Stage::ALL`].
    pub fn of(stages: [u64; Stage::ALL.len()]) -> Self {
        let [waiting, queued, processing, done, failed, cancelled] = stages;
        Self { total: stages.iter().sum(), waiting, queued, processing, done, failed, cancelled }
    }

    pub fn by_stage(&self) -> impl Iterator<Item = (Stage, u64)> + use<> {
        let Self { waiting, queued, processing, done, failed, cancelled, .. } = *self;
        Stage::ALL.into_iter().zip([waiting, queued, processing, done, failed, cancelled])
    }

    pub fn unfinished(&self) -> u64 {
        self.waiting + self.queued + self.processing
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Jobs {
    pub jobs: Vec<JobView>,
}

/// What a client says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobLabel {
    pub name: String,
    pub host: String,
    pub user: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobView {
    pub id: JobId,
    pub name: String,
    pub client: Option<String>,
    pub host: Option<String>,
    pub user: Option<String>,
    pub state: String,
    pub started: f64,
    pub ended: Option<f64>,
    pub tasks: Counts,
    pub actors: u64,
    pub compute: f64,
    pub transferred_bytes: u64,
    pub time_left: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobDetail {
    pub job: JobView,
    pub groups: Vec<GroupView>,
    pub dependencies: Vec<Dependency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub groups: Vec<GroupView>,
}

/// The tasks of one name in one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupView {
    pub job: JobId,
    pub name: Arc<str>,
    pub span: Option<Arc<str>>,
    pub first: Option<f64>,
    pub last: Option<f64>,
    pub tasks: Counts,
    pub compute: f64,
    pub time_left: Option<f64>,
    pub mean: Option<f64>,
    pub longest: Option<f64>,
    pub output_bytes: u64,
    pub peak_stored_bytes: u64,
    pub peak_heap_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub from: Arc<str>,
    pub to: Arc<str>,
    pub edges: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Errors {
    pub errors: Vec<Cause>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub job: JobId,
    pub name: Arc<str>,
    #[serde(with = "KindInJson")]
    pub kind: ErrorKind,
    pub cause: String,
    pub message: String,
    pub count: u64,
    pub dependents: u64,
    pub first: f64,
    pub last: f64,
    pub tasks: Vec<TaskId>,
    pub workers: Vec<Arc<str>>,
}

/// Spells a kind like every other word of the API. Its own spelling is part of the journal's format.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind", rename_all = "snake_case")]
enum KindInJson {
    Failed,
    Panicked,
    Cancelled,
    Lost,
    Crashed,
    ActorDied,
    Deadlock,
    NotFound,
    Invalid,
    Connection,
    TimedOut,
    Io,
    Diverged,
    Reschedule,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cancelled {
    pub tasks: u64,
    pub actors: u64,
    /// Those that other jobs need.
    pub spared_tasks: u64,
    pub spared_actors: u64,
}

/// Of all jobs since the scheduler started, those that it has forgotten included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub tasks: Counts,
    pub compute: f64,
    pub transfer: f64,
    pub actor_wait: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_of_a_cause_is_in_snake_case() {
        let json = serde_json::json!({
            "job": uuid::Uuid::nil(), "name": "f", "kind": "actor_died", "cause": "", "message": "", "count": 1,
            "dependents": 0, "first": 0.5, "last": 0.5, "tasks": [], "workers": [],
        });
        let cause: Cause = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(cause.kind, ErrorKind::ActorDied);
        assert_eq!(serde_json::to_value(cause).unwrap(), json);
    }
}
