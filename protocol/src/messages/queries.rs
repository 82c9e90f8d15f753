//! What a peer can ask of the scheduler and, through it, of workers.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use serde::{Deserialize, Serialize};

use super::{Offer, Origin, Packages};
use crate::Error;
use crate::buffer::{Buffer, Payload};
use crate::coordination::Request;
use crate::ids::{ActorId, Function, JobId, Ref, TaskId};
use crate::views::Inspection;

/// How the name of a kept broadcast begins if it is `as_distributed`.
pub const AS_DISTRIBUTED_PREFIX: &str = "as_distributed ";

/// A new actor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub actor: ActorId,
    pub kind: u32,
    pub name: Option<String>,
    pub holds: Vec<Ref>,
    pub origin: Origin,
}

/// A request that gets one [`ToClient::Answer`](super::ToClient::Answer).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// Answered once every earlier message on the link has been handled.
    Barrier,
    /// Answered after each [deposit](super::ToClient::Deposit) that is due, given that a task returns these futures.
    HandOver(Vec<Ref>),
    /// Answered once that many workers have joined.
    Workers(u32),
    Spawn(Box<Spawn>),
    /// Asks again for the answer to a spawn of this name.
    Spawned(ActorId, Option<String>),
    /// Empties these workers, and is answered with what they took with them once they have left.
    Retire(Vec<String>),
    /// Finds a named actor, which must be of the given type.
    FindActor(String, Function),
    /// Asks the workers of these names, or all if there are none.
    Ask(Vec<String>, Question),
    /// The id, size and holders of these stored results, or of all.
    Holdings(Option<Vec<TaskId>>),
    /// Cancels every task, kills every actor, and replaces every executor.
    Restart,
    /// Stops the scheduler, and so its workers.
    Shutdown,
    /// A view of the cluster.
    Inspect(Inspection),
    /// Uses a lock, a queue or the like. [`EndClaim`](super::ToScheduler::EndClaim) must follow.
    Coordinate(Box<Request>),
    Yield(Box<Offer>),
    /// Runs these failed tasks again, with the failed tasks that they depend on.
    Retry(Vec<TaskId>),
    /// Drops each result from all workers but those of these names, if one of them has it.
    KeepCopies(Vec<(TaskId, Vec<String>)>),
    /// Answered with a warning for each difference from the workers'. Those of later workers follow as warnings.
    ComparePackages(Packages),
    /// Answered with what the companion makes of this pickle.
    CallCompanion(Buffer),
    /// From the companion. Answered, in postcard, with the tickets and bodies of its next calls.
    TakeCalls,
}

/// Something that every worker, or some, are asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Runs a body in every Python executor of one sort, and answers with the first error or else any result. Under a name it is
    /// kept, in place of an older one of that name, and also runs in those that start later. With `warning`, a client is
    /// told if its work goes to an executor that has missed it.
    Broadcast { body: Buffer, name: Option<String>, warning: Option<RunCall>, as_distributed: bool },
    /// Stops keeping a broadcast.
    ForgetBroadcast(String),
    /// The stack of a running Python task or actor, as MessagePack text.
    Stack(Ref),
    /// Sends the profiler's samples now, and not with the next regular report.
    SendProfile,
    /// Replaces all executors.
    Restart,
}

/// A call of `run` that later executors do not repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunCall {
    pub job: JobId,
    pub function: String,
    /// The same for the same function and arguments.
    pub token: String,
}

/// The answer to [`Query::Ask`], by worker name. It is encoded with postcard.
pub type Answers = Vec<(String, Result<Payload, Error>)>;
