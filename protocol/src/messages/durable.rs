//! Actors that outlive their hosts: what is backed up, and what the scheduler and a host say about it.
//!
//! [`Snapshot`], [`Logged`] and what they contain are also stored in backup files. A change to them needs a new
//! version of that format.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Kind, Method, Passed};
use crate::Error;
use crate::buffer::{Buffer, Holds, Payload};
use crate::ids::{ActorId, Host, JobId, PeerId, TaskId, TaskOrigin};

/// What becomes of an actor when the process that hosts it dies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Durability {
    /// It dies too, and its calls fail at once.
    #[default]
    Plain,
    /// It comes back as it was at its last checkpoint, and its callers are told.
    Checkpointed,
    /// It comes back with every call that was acknowledged, each applied once.
    Logged,
}

impl std::fmt::Display for Durability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Plain => "plain",
            Self::Checkpointed => "checkpointed",
            Self::Logged => "logged",
        })
    }
}

/// One call, as an actor's mailbox holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    /// The calling process.
    pub caller: PeerId,
    /// Rises with each call of that process to this actor.
    pub sequence: u64,
    pub once: Once,
    pub method: Method,
    pub arguments: Vec<Passed<Payload>>,
    /// For the host's figures alone.
    #[serde(skip)]
    pub arrived: Option<Instant>,
    /// Keeps what its arguments refer to: at the caller until the reply, and at the host until it has run.
    #[serde(skip)]
    pub holds: Holds,
}

/// How an actor knows a call that has been made before. It gives such a call the first one's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Once {
    /// It does not: the call runs each time.
    No,
    /// By a key, within a job.
    Key(Box<(JobId, String)>),
    Numbered(Numbered),
    /// Not a call. The reply is how many of this task's first positions have run, and how many repeats there have been.
    Progress(Option<TaskOrigin>),
}

/// The place of a call among one task's updates of one actor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbered {
    pub task: TaskOrigin,
    pub position: u64,
    /// How many positions just before it the task has left unused.
    pub skipped: u64,
    /// An earlier attempt may still be running somewhere.
    pub is_rerun: bool,
    /// The method is known to change nothing, so it may run again if its reply has not been kept.
    pub is_getter: bool,
}

/// What a logged actor has replied, for a replay to be compared with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReplyDigest {
    Failed,
    /// The reply's header unless that is large, and the sum of its buffers' CRC-32s.
    Value(Option<Buffer>, u32),
}

/// All that decides what an actor does. The same entries in the same order lead to the same state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Logged {
    /// A call, and the earlier ones whose replies its caller has received.
    Call(Invocation, Vec<u64>),
    /// A caller's link has broken, so its parked calls rest.
    Away(PeerId),
    Back(PeerId),
    /// A caller has left the cluster, or was given up.
    Left(PeerId),
    JobEnded(JobId),
    /// Neither these tasks nor those nested in them can run again.
    TasksEnded(Vec<TaskId>),
    /// The reply to this caller's call of this number.
    Replied(PeerId, u64, ReplyDigest),
}

/// An actor at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// How many entries it takes in.
    pub index: u64,
    /// Seconds since 1970.
    pub time: f64,
    /// The name of the actor's type, and those of its methods by index.
    pub type_name: String,
    pub methods: Vec<String>,
    pub state: Payload,
    /// Its mailbox: callers, unfinished calls, replies and keys.
    pub mailbox: Buffer,
}

/// A snapshot, and the entries since.
#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub snapshot: Snapshot,
    pub entries: Vec<Logged>,
}

/// Where a backup is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Worker(Host),
    /// In the actor's backup folder.
    Disk,
}

/// What an actor starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// The arguments of its constructor.
    New(Vec<Passed<Payload>>),
    /// What an actor of the same name has left in the backup folder.
    Saved,
    /// Its own backup, which from this term on takes nothing more from earlier hosts.
    Backup(Place, u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartActor {
    pub actor: ActorId,
    /// Rises with each host.
    pub epoch: u32,
    pub name: Option<String>,
    pub spec: Kind,
    pub origin: Origin,
    /// The last host died while it started the actor from this origin.
    pub is_retry: bool,
    /// Calls in the backup's log that fail with these errors in place of being replayed.
    pub fatal_calls: Vec<(CallId, Error)>,
}

/// A call's caller and sequence number.
pub type CallId = (PeerId, u64);

impl StartActor {
    /// The folder that the user has chosen for backups on disk.
    pub fn backup_folder(&self) -> Option<&OsString> {
        self.spec.options.backup_folder.as_ref()
    }
}

/// Why a host must let go of an actor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stop {
    /// Nothing refers to it. The calls that it has accepted run first.
    Unneeded,
    Killed(Error),
    /// It lives on elsewhere.
    Moved,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Started {
    /// The port and the number of its executor, if it has one.
    pub apart: Option<(SocketAddr, PeerId)>,
    /// The time of the snapshot that it started from.
    pub snapshot_time: Option<f64>,
}

/// Tells a host where to back an actor up. It is sent again whenever it changes, or may have been missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupOrder {
    /// Rises with each order and each epoch. A backup refuses what comes under an older term.
    pub term: u32,
    pub place: Place,
    /// The actor is moving, so it runs no call after this snapshot.
    pub is_final: bool,
    /// The scheduler would now recover from this backup, so replies may rely on it.
    pub is_accepted: bool,
}

/// Why an order cannot be carried out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BackupFailure {
    Unreachable,
    Unwritable(Error),
    Unserialisable(Error),
}

/// Where an actor takes calls, and what it has been through.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorLocation {
    pub host: Host,
    pub epoch: u32,
    pub recoveries: Recoveries,
}

/// How often an actor has come back from the death of its host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recoveries {
    /// How many times. Moving off a retiring worker does not count.
    pub count: u32,
    /// For a checkpointed actor: the time of the checkpoint that it last went back to, in seconds since 1970.
    pub rolled_back_to: Option<f64>,
}
