//! Joining a cluster, staying in it, and coming back after a broken link or a restart of the scheduler.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::net::SocketAddr;
use std::time::Duration;

use callsheet_os::process::Process;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{FromWorker, Query, Resources, ToScheduler};
use crate::Error;
use crate::ids::{ActorId, Function, JobId, PeerId, Run, TaskId};
use crate::platform::Platform;

/// A timeout spans at least this many heartbeats, so that a late one or two mean nothing.
const BEATS_PER_TIMEOUT: u32 = 10;
const BEAT_MAX: Duration = Duration::from_secs(1);
const TIMEOUTS_PER_OUTAGE: u32 = 30;

/// The first message on a link to the scheduler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Opening {
    Join(Join),
    /// Asks for a way to the worker or executor at this address. After an `Ok(())`, the link leads there.
    Relay(SocketAddr),
}

/// Makes a link a control link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    /// Names the client, or this life of the worker, and its job.
    pub uuid: Uuid,
    pub role: Role,
    pub process: Process,
    /// The number that it was given before, if it is coming back.
    pub returning_as: Option<PeerId>,
}

impl Join {
    /// A newcomer whose process cannot be seen.
    pub fn new(uuid: Uuid, role: Role) -> Self {
        Self { uuid, role, process: Process::default(), returning_as: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Client,
    Worker(Box<WorkerSpec>),
    /// A child of this worker, whose name it shares.
    Executor(PeerId),
    /// The one client that runs Python on the scheduler's behalf.
    Companion,
}

/// What a worker offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerSpec {
    pub name: Option<String>,
    pub address: SocketAddr,
    pub pid: u32,
    pub threads: u32,
    pub memory_limit: u64,
    pub resources: Resources,
    pub functions: Vec<Function>,
    pub platform: Platform,
    /// The name and minor version of its Python, if it has one.
    pub python: Option<String>,
    #[serde(default)]
    pub packages: Packages,
}

impl WorkerSpec {
    /// One that has no process, for simulations. It has one thread, and no limit on memory.
    pub fn simulated(functions: Vec<Function>) -> Self {
        let (address, (name, pid, resources, platform, python, packages)) =
            (([127, 0, 0, 1], 0).into(), Default::default());
        Self {
            name,
            address,
            pid,
            threads: 1,
            memory_limit: u64::MAX,
            resources,
            functions,
            platform,
            python,
            packages,
        }
    }
}

/// The names and versions of the installed Python packages that matter to pickles.
pub type Packages = Vec<(String, String)>;

/// The answer to [`Join`]. One who comes back after being given up is refused with `ErrorKind::Lost`.
pub type Admission = Result<Admitted, Error>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admitted {
    pub id: PeerId,
    pub name: String,
    /// How many of its [kept](ToScheduler::is_kept) messages the scheduler has. It sends the others again.
    pub heard: u64,
    pub terms: Terms,
}

/// How patient the members of a cluster are with each other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// A worker or executor that is silent for this long is given up.
    pub worker_timeout: Duration,
    /// The work of a client that is silent or cut off for this long is released.
    pub client_timeout: Duration,
    /// Whether the scheduler's journal is on the disk, and outlasts every process.
    pub is_durable: bool,
    pub scheduler: Process,
    /// Unless it is durable, the cluster ends with this: the process that restarts the scheduler, or else that itself.
    pub owner: Process,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            worker_timeout: Duration::from_secs(10),
            client_timeout: Duration::from_secs(60),
            is_durable: false,
            scheduler: Process::default(),
            owner: Process::default(),
        }
    }
}

impl Terms {
    /// The time between heartbeats.
    pub fn beat(&self) -> Duration {
        (self.worker_timeout.min(self.client_timeout) / BEATS_PER_TIMEOUT).clamp(Duration::from_millis(1), BEAT_MAX)
    }

    /// Silence is counted in heartbeats, so that a process which was itself frozen blames nobody else.
    pub fn beats_in(&self, time: Duration) -> u32 {
        time.div_duration_f64(self.beat()).ceil() as u32
    }

    /// How long to keep trying a worker that cannot be reached. By then the scheduler has given up a dead one.
    pub fn reach_patience(&self) -> Duration {
        self.worker_timeout.saturating_mul(3)
    }

    /// How long to wait for workers that the cluster cannot do without.
    pub fn outage_patience(&self) -> Duration {
        self.worker_timeout.saturating_mul(TIMEOUTS_PER_OUTAGE)
    }
}

/// Something whose end a process can ask to be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Watched {
    Peer(PeerId),
    Job(JobId),
}

/// All that a worker has, which it reports when it comes back. It is told nothing until then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    /// Those that it has been sent and has not answered.
    pub runs: Vec<Run>,
    pub results: Vec<Run>,
    pub kinds: Vec<u64>,
    pub groups: Vec<TaskId>,
    pub lent: u32,
    /// Each with its epoch.
    pub actors: Vec<(ActorId, u32)>,
    /// Each with its term.
    pub backups: Vec<(ActorId, u32)>,
}

impl ToScheduler {
    /// Whether its sender counts it, and keeps it until the scheduler has it safe.
    ///
    /// The others are telemetry, or are said afresh by a peer that comes back.
    pub fn is_kept(&self) -> bool {
        match self {
            Self::Query { query, .. } => matches!(query, Query::Spawn(_)),
            Self::Worker(message) => !matches!(
                message,
                FromWorker::Report(_)
                    | FromWorker::Profile(_)
                    | FromWorker::Lines(_)
                    | FromWorker::Inventory(_)
                    | FromWorker::Answer { .. }
            ),
            Self::Program(..)
            | Self::Announce(_)
            | Self::Relocate(_)
            | Self::StopWaiting(_)
            | Self::WaitBegan { .. }
            | Self::WaitEnded { .. }
            | Self::Post(_)
            | Self::Describe(_)
            | Self::Beat
            | Self::Acknowledge
            | Self::Watch(_)
            | Self::FindEnded(..)
            | Self::Remind(_)
            | Self::Reply(..)
            | Self::Goodbye => false,
            _ => true,
        }
    }
}
