//! What the dashboard asks the scheduler, and the answers. `docs/api.md` describes their fields.
//!
//! The answers about one job are also stored in its history file, so a new field of those needs a default.
#![allow(missing_docs, reason = "the fields are those of the JSON API, which has its own reference")]

mod cluster;
mod diagnosis;
mod jobs;
mod memory;
mod profile;
mod tasks;

use serde::{Deserialize, Serialize};

pub use self::cluster::*;
pub use self::diagnosis::*;
pub use self::jobs::*;
pub use self::memory::*;
pub use self::profile::*;
pub use self::tasks::*;
use crate::ids::{ActorId, JobId, TaskId};

/// A question about the cluster. Each is answered with one MessagePack document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inspection {
    /// Answered with a [`Status`](crate::status::Status).
    Status,
    /// Answered with an [`Explanation`](crate::status::Explanation).
    Explain(TaskId),
    /// Answered with a [`TransferPage`](crate::transfers::TransferPage).
    Transfers { cursor: u64 },
    /// Answered with a [`Page`] of [`Span`]s. A cursor past the end gives an empty page with the end's cursor.
    Spans { cursor: u64 },
    /// Answered with a [`Page`] of [`Sample`]s.
    Usage { cursor: u64 },
    /// Answered with [`Running`].
    Running { worker: Option<String>, job: Option<JobId> },
    /// Answered with [`Workers`].
    Workers,
    /// Answered with a [`WorkerDetail`].
    Worker(String),
    /// Answered with [`Actors`].
    Actors(Option<JobId>),
    /// Answered with an [`ActorView`].
    Actor(ActorId),
    /// Answered with [`Jobs`].
    Jobs,
    /// Answered with the [`JobDetail`] of the job with this id or name.
    Job(String),
    /// Answered with [`Progress`].
    Progress(Option<JobId>),
    /// Answered with a [`Diagnosis`].
    Diagnosis(JobId),
    /// Answered with [`Found`]. It looks at a bounded number of tasks, so it may find none and still go on.
    Tasks(Box<Search>),
    /// Answered with a [`TaskDetail`].
    Task(TaskId),
    /// Answered with [`Errors`].
    Errors(Option<JobId>),
    /// Answered with a [`Profile`].
    Profile(Box<ProfileFilter>),
    /// Answered with the [`Memory`] of this worker, or of all.
    Memory(Option<String>),
    /// Answered with the [`JobLogs`] of a job that had ended before this scheduler started. Others are not found.
    SavedLogs(JobId),
    /// Answered with [`Totals`].
    Totals,
    /// The dashboard's one command. Answered with [`Cancelled`] once it is carried out.
    CancelJob(JobId),
    /// Answered with the [`Contents`](crate::board::Contents) of the job's board.
    Contents(JobId),
    /// Answered with a [`Revised`](crate::board::Revised) [`JobBoard`](crate::board::JobBoard).
    Board { job: Option<JobId>, unless: Option<u64> },
    /// Answered with a [`Revised`](crate::board::Revised) list of rounds, each with the id of its job.
    Rounds { job: Option<JobId>, unless: Option<u64> },
}

/// A stretch of a bounded log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page<T> {
    pub records: Vec<T>,
    /// Where the next page starts.
    pub cursor: u64,
    /// How many records before these had already left the log.
    pub missed: u64,
    pub more: bool,
}

impl From<crate::transfers::TransferPage> for Page<crate::transfers::Transfer> {
    fn from(page: crate::transfers::TransferPage) -> Self {
        Self { records: page.transfers, cursor: page.cursor, missed: page.missed, more: page.more }
    }
}

/// What the logs had of one job, and of its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobLogs {
    pub spans: Page<Span>,
    pub transfers: Page<crate::transfers::Transfer>,
    pub samples: Page<Sample>,
    pub workers: Workers,
}

/// Whether a task's name puts it in this span, or in one within that.
pub fn is_in_span(name: &str, span: &str) -> bool {
    name.strip_prefix(span).is_some_and(|rest| rest.starts_with('/'))
}
