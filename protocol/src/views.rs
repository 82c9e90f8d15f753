//! What the dashboard asks the scheduler, and the answers. `docs/api.md` describes their fields.
#![allow(missing_docs, reason = "the fields are those of the JSON API, which has its own reference")]

mod cluster;
mod diagnosis;
mod jobs;
mod tasks;

use serde::{Deserialize, Serialize};

pub use self::cluster::*;
pub use self::diagnosis::*;
pub use self::jobs::*;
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
