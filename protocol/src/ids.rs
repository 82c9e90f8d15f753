//! The names of things. Each has its own type, so that a mix-up does not compile.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{Error, ErrorKind};

/// The short number that the scheduler gives a client or one life of a worker. Never reused within a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PeerId(pub u32);

/// Names a task, or a scattered value, within its cluster. It is written like `3-17`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    submitter: PeerId,
    counter: u64,
}

/// These are not methods of [`TaskId`], which users see.
impl PeerId {
    /// The id of the task that this peer has given that number.
    pub fn task(self, counter: u64) -> TaskId {
        TaskId { submitter: self, counter }
    }

    /// The peer that has submitted a task.
    pub fn of(task: TaskId) -> Self {
        task.submitter
    }

    /// The number that its submitter has given a task.
    pub fn number_of(task: TaskId) -> u64 {
        task.counter
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.submitter.0, self.counter)
    }
}

impl FromStr for TaskId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (submitter, counter) = text.trim().split_once('-')?;
            Some(PeerId(submitter.parse().ok()?).task(counter.parse().ok()?))
        };
        parse()
            .ok_or_else(|| Error::new(ErrorKind::Invalid, format!("`{text}` is not a task id; ids look like `3-17`")))
    }
}

impl Serialize for TaskId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            (self.submitter, self.counter).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for TaskId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(|(submitter, counter)| Self { submitter, counter })
        }
    }
}

/// One try at a task. It also names the result of that try, so a late message about an older one touches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Run {
    /// The task.
    pub task: TaskId,
    /// Counts from 1.
    pub attempt: u32,
}

/// Names a task through its reruns and those of its ancestors, which give a nested task a new [`TaskId`] each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskOrigin {
    /// The ancestor that no task has submitted.
    pub root: TaskId,
    /// A hash of the labels and positions that lead from the root to the task, or 0 for the root itself.
    pub path: u64,
}

impl TaskOrigin {
    /// That of a task which a client or an actor has submitted.
    pub fn of_root(root: TaskId) -> Self {
        Self { root, path: 0 }
    }

    /// That of the task which this one submits at `position` among those with `label`. Backups store it, so the hash
    /// must never change.
    #[must_use]
    pub fn child(self, label: &str, position: u64) -> Self {
        let digest = Sha256::new().chain_update(self.path.to_le_bytes()).chain_update(position.to_le_bytes());
        Self { path: u64::from_le_bytes(digest.chain_update(label).finalize().as_chunks().0[0]), ..self }
    }
}

macro_rules! uuid_name {
    ($(#[$doc:meta])* $name:ident, $constructor:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Uuid);

        /// The one that a UUID names.
        pub fn $constructor(uuid: Uuid) -> $name {
            $name(uuid)
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let invalid = |_| Error::new(ErrorKind::Invalid, format!("`{text}` is not an id; it must be a UUID"));
                text.parse().map(Self).map_err(invalid)
            }
        }
    };
}

uuid_name! {
    /// Names an actor.
    ActorId, actor_id
}
uuid_name! {
    /// Names a job: the work of one client, with everything that its tasks submit in turn.
    JobId, job_id
}

/// Something that lives for as long as it is referred to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Ref {
    /// A task and its result.
    Task(TaskId),
    /// An actor.
    Actor(ActorId),
}

/// Where a worker serves its results and its actors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Host {
    /// The life of the worker.
    pub id: PeerId,
    /// Its listening socket.
    pub address: SocketAddr,
}

/// Names a task function or an actor type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Function {
    /// What can run it.
    pub runtime: Runtime,
    /// The hash of the program that defines it, or the version that it declares.
    pub program: String,
    /// Its path within that program.
    pub name: String,
}

impl Function {
    /// The name without its module path.
    pub fn short_name(&self) -> &str {
        self.name.rsplit("::").next().filter(|_| self.runtime == Runtime::Rust).unwrap_or(&self.name)
    }
}

/// The way a function is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Runtime {
    /// Rust code, which is linked into the worker or else sent to it as a whole program.
    Rust,
    /// Python code. Its `program` is the interpreter's name and minor version.
    Python,
}
