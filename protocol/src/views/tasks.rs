//! Finding tasks, and one task in full.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::LogLine;
use crate::ids::{JobId, TaskId};

/// How far a task has come, as users see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Waiting,
    Queued,
    Processing,
    Done,
    Failed,
    Cancelled,
}

impl Stage {
    pub const ALL: [Self; 6] =
        [Self::Waiting, Self::Queued, Self::Processing, Self::Done, Self::Failed, Self::Cancelled];

    pub fn name(self) -> &'static str {
        ["waiting", "queued", "processing", "done", "failed", "cancelled"][self as usize]
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub job: Option<JobId>,
    pub name: Option<String>,
    pub span: Option<String>,
    /// Part of a name or a key, or the start of an id.
    pub text: Option<String>,
    pub stage: Option<Stage>,
    pub worker: Option<String>,
    pub limit: u64,
    pub after: Option<SearchCursor>,
    /// With one, an answer has the first `limit` in this order of all the tasks that were looked at.
    pub sort: Option<Sort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sort {
    pub by: SortField,
    pub is_descending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SortField {
    Name,
    State,
    Worker,
    Start,
    Duration,
    Size,
}

impl Sort {
    /// Orders the tasks, and keeps the first `count`. Those that lack the field go last.
    pub fn keep_first(self, tasks: &mut Vec<TaskView>, count: usize) {
        fn order<T: PartialOrd>(a: Option<T>, b: Option<T>, is_descending: bool) -> Ordering {
            let among_known = if is_descending { b.partial_cmp(&a) } else { a.partial_cmp(&b) };
            a.is_none().cmp(&b.is_none()).then(among_known.unwrap_or(Ordering::Equal))
        }
        let down = self.is_descending;
        tasks.sort_unstable_by(|a, b| {
            let first = match self.by {
                SortField::Name => order(Some(&a.name), Some(&b.name), down),
                SortField::State => order(Some(a.state.name()), Some(b.state.name()), down),
                SortField::Worker => order(a.worker.as_ref(), b.worker.as_ref(), down),
                SortField::Start => order(a.start.map(f64::to_bits), b.start.map(f64::to_bits), down),
                SortField::Duration => order(a.duration.map(f64::to_bits), b.duration.map(f64::to_bits), down),
                SortField::Size => order(a.size, b.size, down),
            };
            first.then(a.id.cmp(&b.id))
        });
        tasks.truncate(count);
    }
}

/// Where a search has got to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SearchCursor {
    /// Unfinished tasks with higher ids are next.
    Unfinished(TaskId),
    /// Entries of the log of finished tasks below this one are next.
    Finished(u64),
}

impl fmt::Display for SearchCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished(task) => write!(f, "u{task}"),
            Self::Finished(entry) => write!(f, "f{entry}"),
        }
    }
}

impl FromStr for SearchCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.split_at_checked(1) {
            Some(("u", task)) => task.parse().map(Self::Unfinished).map_err(drop),
            Some(("f", entry)) => entry.parse().map(Self::Finished).map_err(drop),
            _ => Err(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub tasks: Vec<TaskView>,
    pub next: Option<SearchCursor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskView {
    pub id: TaskId,
    pub name: Arc<str>,
    pub key: Option<Arc<str>>,
    pub job: JobId,
    pub state: Stage,
    pub worker: Option<String>,
    pub attempt: u32,
    pub submitted: f64,
    pub start: Option<f64>,
    pub duration: Option<f64>,
    pub size: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskDetail {
    pub task: TaskView,
    pub history: Vec<Moment>,
    pub inputs: Vec<Input>,
    pub input_count: u64,
    pub attempts: Vec<Attempt>,
    pub error: Option<String>,
    pub reasons: Vec<String>,
    pub output: Vec<Arc<LogLine>>,
    pub has_stack: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub time: f64,
    pub event: String,
    pub worker: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub id: TaskId,
    pub name: Option<Arc<str>>,
    pub state: Option<Stage>,
    pub size: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub attempt: u32,
    pub worker: String,
    pub start: f64,
    pub duration: f64,
    pub transfer: f64,
    pub actor_wait: f64,
    pub lent: f64,
    pub error: Option<String>,
}
