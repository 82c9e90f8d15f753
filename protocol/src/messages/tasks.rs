//! Tasks, from their kinds and submission to their assignment and results.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::ffi::OsString;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Durability;
use crate::buffer::{Buffer, Format, INLINE_BYTES_MAX, Payload};
use crate::ids::{ActorId, Function, Host, JobId, Ref, Run, TaskId, TaskOrigin};
use crate::platform::Platform;

/// Resources are counted in thousandths, so that sums are exact.
pub const RESOURCE_UNIT: f64 = 1000.0;

/// Amounts of named resources, in thousandths.
pub type Resources = Vec<(String, u64)>;

/// What many tasks have in common. It is sent once, and tasks refer to it by number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kind {
    pub job: JobId,
    /// All that such a task calls. The last gives it its name.
    pub functions: Vec<Function>,
    /// For Rust: the hash of the program that has the functions, for workers that do not.
    pub program: Option<String>,
    /// For Python: a pickled function, if it is not in each body.
    pub code: Buffer,
    pub options: TaskOptions,
}

/// What users choose for a task or actor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskOptions {
    pub retries: u32,
    pub resources: Resources,
    /// The names of the workers it may run on; any, if empty.
    pub workers: Vec<String>,
    /// Whether `workers` is dropped once none of them is present.
    pub allows_other_workers: bool,
    /// Whether it runs in an executor even where its code is linked.
    pub isolated: bool,
    /// For each attempt at a task, or each call of an actor. It implies `isolated`.
    pub time_limit: Option<Duration>,
    /// How many workers keep each stored result; 0 means 1.
    pub replicas: u32,
    pub durability: Durability,
    pub checkpoint_interval: Option<Duration>,
    /// Has a durable actor backed up there, and not on another worker.
    pub backup_folder: Option<OsString>,
    /// Whether somebody asks for the items that it [offers](super::Offer).
    pub is_generator: bool,
    /// For Python: whether it runs in an executor where `distributed` is callsheet. Those run nothing else.
    pub as_distributed: bool,
    /// The spans that it was submitted in, outermost first, with `/` between.
    pub span: Option<Arc<str>>,
    /// How many of its worker's slots it holds. With 0, a task holds one and an actor none.
    pub threads: u32,
    /// Variables that its executor starts with, sorted by name. They imply `isolated`.
    pub environment: Vec<(String, String)>,
    /// Whether its executor runs nothing else, before or after. It implies `isolated`.
    pub is_fresh: bool,
    pub group: Option<Membership>,
}

/// How the members of a group are laid over the workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Placement {
    /// On as few machines as have room for them.
    #[default]
    Packed,
    /// Over as many machines, and then workers, as have room for them.
    Spread,
}

/// An actor's place among those that start all at once or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Membership {
    /// The actor at which they meet. With `attempt`, it tells them from the members of other groups.
    pub coordinator: ActorId,
    pub attempt: u32,
    pub rank: u32,
    pub size: u32,
    pub placement: Placement,
    /// The address of its machine, which its executor fills in.
    pub host: Option<IpAddr>,
}

impl TaskOptions {
    /// Goes into a span, within those that it is in.
    pub fn enter_span(&mut self, name: &str) {
        self.span = Some(self.span.as_ref().map_or_else(|| name.into(), |outer| format!("{outer}/{name}").into()));
    }

    /// Sets a variable, in place of any of that name.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        match self.environment.binary_search_by(|(known, _)| known.as_str().cmp(name)) {
            Ok(index) => self.environment[index].1 = value.to_owned(),
            Err(index) => self.environment.insert(index, (name.to_owned(), value.to_owned())),
        }
    }

    /// Whether it needs an executor even where its code is linked.
    pub fn needs_executor(&self) -> bool {
        self.isolated || self.time_limit.is_some() || self.is_fresh || !self.environment.is_empty()
    }

    /// An amount that is not above zero asks for nothing.
    pub fn set_resource(&mut self, name: &str, amount: f64) {
        self.resources.retain(|(known, _)| known != name);
        if amount > 0.0 {
            self.resources.push((name.to_owned(), ((amount * RESOURCE_UNIT).round() as u64).max(1)));
        }
    }
}

/// A Rust program, for workers to run in executors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub hash: String,
    pub needs: Platform,
    pub bytes: Buffer,
}

impl Kind {
    /// The name that users see.
    pub fn name(&self) -> &str {
        self.functions.last().map_or("value", Function::short_name)
    }

    /// Its name after its spans, by which the dashboard groups it.
    pub fn label(&self) -> String {
        self.options.span.as_ref().map_or_else(|| self.name().to_owned(), |span| format!("{span}/{}", self.name()))
    }
}

/// The priority that stands for a user's number. These are in the order of their numbers, and zero stays zero.
pub fn priority_of(number: f64) -> i64 {
    let magnitude = number.abs().to_bits().cast_signed();
    if number < 0.0 { -magnitude } else { magnitude }
}

/// One part of a result that is in parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub index: u32,
    /// How many there are, from which the size of one is guessed.
    pub count: u32,
}

/// A new task. If its kind has no function, it is a group: it runs nowhere, and stands for its inputs. So N tasks that
/// each read M results have M + N edges. If it also takes a part, it is that item of a generator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub counter: u64,
    pub kind: u32,
    pub priority: i64,
    /// Results it needs before it can start.
    pub inputs: Vec<TaskId>,
    /// The part that it takes of each of its last inputs. If that is a group, it takes this part of every member.
    pub parts: Vec<Part>,
    /// Futures and handles inside its arguments.
    pub holds: Vec<Ref>,
    pub body: Buffer,
    /// For one that a task submits.
    pub origin: Option<TaskOrigin>,
    /// What its submitter calls it. It is only shown and searched.
    pub key: Option<Box<str>>,
}

/// A finished value, as the scheduler sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub size: u64,
    /// The value itself, if it is small.
    pub inline: Option<Payload>,
    /// Futures and handles inside it.
    pub holds: Vec<Ref>,
}

impl Product {
    /// Describes an encoded value.
    pub fn of(payload: &Payload, holds: Vec<Ref>) -> Self {
        let (size, is_confined) = (payload.size(), payload.format == Format::Confined);
        Self { size, inline: (size <= INLINE_BYTES_MAX as u64 && !is_confined).then(|| payload.clone()), holds }
    }
}

/// What a task takes a part of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Divided {
    Result(Location),
    /// Each member, as the worker has been told of them.
    Group(TaskId),
}

/// A task for a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub run: Run,
    pub kind: u64,
    pub priority: i64,
    /// Within a job and a priority, lower goes first.
    pub rank: i64,
    /// How many slots it takes, from 1.
    pub threads: u32,
    /// Those that it takes whole, which come first.
    pub inputs: Vec<Location>,
    pub parts: Vec<(Divided, Part)>,
    pub body: Buffer,
    /// For one that a task has submitted.
    pub origin: Option<TaskOrigin>,
}

/// Where a finished value is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    Inline(Payload),
    Stored { result: Run, size: u64, host: Host },
}
