//! The facts that the journal stores, in postcard.
//!
//! They say what is so, not what was decided or why, and so mean the same to a scheduler with other policies. Fields
//! with a default may be added to what is [`Named`]. Any other change needs a new version of the format, even a variant
//! at the end of an enum, which an older scheduler would take for damage.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::net::{IpAddr, SocketAddr};

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::ids::{ActorId, Function, JobId, PeerId, Ref, Run, TaskId, TaskOrigin};
use callsheet_protocol::messages::{
    BackupOrder, CallId, Join, Kind, Mark, Origin, Part, Place, Product, Program, Recoveries,
};
use callsheet_protocol::{Error, ErrorKind};
use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Serialize};

pub use crate::coordination::{Change, Grant};

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// No peer has a higher number, and the scheduler has been started this many times.
    Counters {
        peers: u32,
        lives: u32,
    },
    Joined(PeerId, String, Named<Join>),
    /// Its wants and its numbers for kinds go with it.
    Left(PeerId),
    /// How many of its kept messages the records so far take in.
    Heard(PeerId, u64),
    Retiring(PeerId),
    Kind(u64, Named<Kind>),
    KindGone(u64),
    /// A peer's own number for a kind.
    Numbered(PeerId, u32, u64),
    Unnumbered(PeerId, u32),
    /// Its submitter wants it. Without a body it is a promise.
    Task(TaskId, Recipe),
    Progress(Run, Progress),
    /// The worker holds the task's result.
    Copy(TaskId, PeerId),
    Detached(TaskId),
    TaskGone(TaskId),
    Want(PeerId, Ref),
    Release(PeerId, Ref),
    Pin(JobId, Ref),
    Unpinned(JobId),
    Actor(ActorId, Named<ActorRecipe>),
    ActorChanged(ActorId, Named<(ActorState, Life)>),
    /// The actor no longer needs its origin, nor what that holds.
    OriginSpent(ActorId),
    ActorGone(ActorId),
    Program(Named<Program>),
    ProgramGone(String),
    Broadcast(String, Buffer),
    BroadcastGone(String),
    /// A task has submitted it.
    Nested(TaskId, TaskOrigin),
    /// It has failed with the error of that other task.
    FailedLike(Run, TaskId),
    /// The promised value can be had again: from its submitter, or from here if it is inline.
    Retained(TaskId, Box<Product>),
    Coordination(Box<Change>),
    /// What the task takes of each of its last inputs.
    Parts(TaskId, Box<[Part]>),
    /// Code that some worker has had.
    Seen(Named<Vec<Function>>),
    /// How far the generator has come, or had come with this item.
    Yielded(TaskId, Mark),
    /// The result of this run cannot leave its executor.
    Confined(Run),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Recipe {
    pub kind: u64,
    pub priority: i64,
    pub inputs: Box<[TaskId]>,
    pub holds: Box<[Ref]>,
    pub body: Option<Buffer>,
    /// These have records of their own.
    #[serde(skip)]
    pub origin: Option<TaskOrigin>,
    #[serde(skip)]
    pub parts: Box<[Part]>,
    #[serde(skip)]
    pub mark: Option<Mark>,
    #[serde(skip)]
    pub confined: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    /// It has no result, and is on no worker.
    Unfinished,
    Promised,
    /// A promised value is on its way to a worker.
    Arriving(Box<Product>),
    Assigned(PeerId),
    Done(Box<Product>),
    Failed(Error),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ActorRecipe {
    pub kind: u64,
    pub name: Option<String>,
    pub holds: Vec<Ref>,
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum ActorState {
    #[default]
    Waiting,
    Starting(PeerId),
    Alive(PeerId),
    Dead(Error),
}

/// What the scheduler has decided about an actor's hosts and backups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Life {
    pub epoch: u32,
    pub term: u32,
    /// Seconds since 1970.
    pub born: f64,
    /// The port and the number of its executor.
    pub apart: Option<(SocketAddr, PeerId)>,
    /// The backup that a new host would start from.
    pub backup: Option<Place>,
    /// The machine that last wrote a backup to disk, which others may not see.
    pub written_at: Option<IpAddr>,
    /// The latest that its present host has been given or, while it has none, the holder of its backup.
    pub order: Option<BackupOrder>,
    pub recoveries: Recoveries,
    /// It is between the death of one host and its start on the next.
    pub is_recovering: bool,
    pub deaths_while_starting: u32,
    /// The call that its last host was replaying when it died.
    pub suspect: Option<CallId>,
    /// Calls in its backup's log that have killed host after host, and their errors.
    pub fatal_calls: Vec<(CallId, Error)>,
    /// A worker that its host cannot reach.
    pub shunned: Option<PeerId>,
    /// Why it cannot leave its retiring host.
    pub is_stuck: Option<Error>,
}

/// Stored as MessagePack with the names of its fields.
#[derive(Debug)]
pub struct Named<T>(pub Box<T>);

impl<T> From<T> for Named<T> {
    fn from(value: T) -> Self {
        Self(Box::new(value))
    }
}

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&rmp_serde::to_vec_named(&self.0).map_err(S::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Named<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(<&[u8]>::deserialize(deserializer)?);
        reader.set_max_depth(32);
        T::deserialize(&mut reader).map(Self::from).map_err(D::Error::custom)
    }
}

impl Record {
    /// Appends it to a block.
    pub fn encode(&self, block: &mut Vec<u8>) {
        postcard::to_io(self, block).expect("records have known lengths, and a vector takes any write");
    }

    /// All the records of a block, or none.
    pub fn decode_all(mut block: &[u8]) -> Option<Vec<Self>> {
        let mut records = Vec::new();
        while !block.is_empty() {
            let (record, rest) = postcard::take_from_bytes(block).ok()?;
            records.push(record);
            block = rest;
        }
        Some(records)
    }
}

impl Progress {
    /// Whether the task will never run again, and so has no more need of its recipe.
    pub fn is_final(&self, recipe: &Recipe) -> bool {
        match self {
            Self::Done(_) if recipe.mark.is_some_and(|mark| mark.is_end) => false,
            Self::Done(product) => product.inline.is_some() && product.holds.is_empty(),
            other => matches!(other, Self::Failed(error) if error.kind() == ErrorKind::Cancelled),
        }
    }
}
