//! Messages on control links, between the scheduler and its clients and workers.
//!
//! A worker is a client too, for the sake of tasks that submit tasks. Both roles share its one link, so the scheduler
//! hears of a nested task before it hears of the result that refers to it.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    ActorLocation, BackupFailure, BackupOrder, Durability, Inventory, Offer, Origin, StartActor, Started, Stop, Watched,
};
use crate::Error;
use crate::board::Post;
use crate::buffer::{Buffer, Payload};
use crate::coordination::{Ending, Request};
use crate::ids::{ActorId, Function, Host, JobId, PeerId, Ref, Run, TaskId, TaskOrigin};
use crate::measurements::{Line, Report, Stream, Timing};
use crate::platform::Platform;
use crate::views::Inspection;

/// Resources are counted in thousandths, so that sums are exact.
pub const RESOURCE_UNIT: f64 = 1000.0;

/// A worker lends out the slots of this many waiting tasks, each of which keeps a thread.
pub const LENT_SLOTS_MAX: u32 = 2048;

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
    /// Whether somebody asks for the items that it [offers](Offer).
    pub is_generator: bool,
}

impl TaskOptions {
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

/// Something that every worker, or some, are asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Runs a body in every Python executor, and answers with the first error or else any result. Under a name it is
    /// kept, in place of an older one of that name, and also runs in those that start later. With `warning`, a client is
    /// told if its work goes to an executor that has missed it.
    Broadcast { body: Buffer, name: Option<String>, warning: Option<RunCall> },
    /// Stops keeping a broadcast.
    ForgetBroadcast(String),
    /// The stack of a running Python task or actor, as MessagePack text.
    Stack(Ref),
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

impl Kind {
    /// The name that users see.
    pub fn name(&self) -> &str {
        self.functions.last().map_or("value", Function::short_name)
    }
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

/// A new actor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub actor: ActorId,
    pub kind: u32,
    pub name: Option<String>,
    pub holds: Vec<Ref>,
    pub origin: Origin,
}

/// A request that gets one [`ToClient::Answer`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// Answered once every earlier message on the link has been handled.
    Barrier,
    /// Answered after each [`ToClient::Deposit`] that is due, given that a task returns these futures.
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
    /// Uses a lock, a queue or the like. [`ToScheduler::EndClaim`] must follow.
    Coordinate(Box<Request>),
    Yield(Box<Offer>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToScheduler {
    /// Gives a number to a kind of task.
    Define(u32, Box<Kind>),
    /// The number will not be used again.
    Undefine(u32),
    /// The answer to [`ToClient::SendProgram`].
    Program(String, Result<Box<Program>, Error>),
    /// This many submissions follow.
    Announce(u64),
    Submit(Submission),
    /// Makes a task whose value the client will supply.
    Promise {
        counter: u64,
        kind: u32,
    },
    /// Supplies it. A large value is then asked for with [`ToClient::Upload`].
    Fulfil {
        task: TaskId,
        outcome: Result<Product, Error>,
    },
    /// Like `Fulfil`, for a large value that its sender can upload again. With the value inline, it is a deposit.
    Retained(TaskId, Product),
    Want(Ref),
    Release(Ref),
    /// Keeps something until the job ends.
    Pin(JobId, Ref),
    /// Keeps a task until it has run.
    Detach(TaskId),
    Cancel(TaskId),
    /// A fetch or an upload failed; asks where to try next.
    Relocate(TaskId),
    Kill(ActorId),
    Query {
        request: u64,
        query: Query,
    },
    /// Has this [`Query::Coordinate`] answered at once.
    StopWaiting(u64),
    /// Ends it, and what it has been granted.
    EndClaim(u64, Ending),
    /// A task or actor has waited for over a second.
    WaitBegan {
        token: u64,
        waiter: Ref,
        on: Ref,
    },
    WaitEnded {
        token: u64,
    },
    Worker(FromWorker),
    /// From the process that hosts the actor: its backup of this term stands, or cannot be made.
    BackedUp {
        actor: ActorId,
        term: u32,
        outcome: Result<(), BackupFailure>,
    },
    /// From a host that retries a start: it is about to replay this call, or one whose reply has been delivered.
    Replaying {
        actor: ActorId,
        epoch: u32,
        call: Option<super::CallId>,
    },
    Beat,
    /// Asks for [`ToClient::Heard`] at once.
    Acknowledge,
    Watch(Watched),
    /// For this actor: asks which of these tasks can no longer run, counting those nested in them.
    FindEnded(ActorId, Vec<TaskId>),
    /// Asks again for the outcomes of these tasks, and where these actors are.
    Remind(Vec<Ref>),
    /// It is leaving, and will not come back.
    Goodbye,
    /// News for a job's board.
    Post(Box<Post>),
}

/// What only a worker may say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    Finished {
        run: Run,
        outcome: Result<Product, Error>,
        timing: Timing,
    },
    /// The run ended with its executor, and not with an error of its own.
    Crashed {
        run: Run,
        error: Error,
        timing: Timing,
    },
    /// A Python executor has been given its first work of this job. It started after the broadcast with that ticket.
    FirstUse {
        job: JobId,
        last_missed_broadcast: u64,
    },
    /// The run never started: it was asked back, or an input could not be fetched from `unreachable`.
    Returned {
        run: Run,
        unreachable: Option<Host>,
    },
    /// A result has arrived from another worker or a client.
    Stored(Run),
    /// How many of its tasks are waiting and have lent out their slots.
    Lent(u32),
    ActorStarted {
        actor: ActorId,
        epoch: u32,
        outcome: Result<Started, Error>,
    },
    /// The actor's executor has ended.
    ActorDied {
        actor: ActorId,
        epoch: u32,
        reason: Error,
    },
    /// It has been told to stop, and would hand over what it has.
    Retiring,
    Inventory(Box<Inventory>),
    Answer {
        ticket: u64,
        outcome: Result<Payload, Error>,
    },
    Report(Box<Report>),
    /// Its own log, and what its executors have printed.
    Lines(Vec<Line>),
    Memory(super::MemoryNews),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromScheduler {
    Client(ToClient),
    Worker(ToWorker),
}

/// Where a finished value is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    Inline(Payload),
    Stored { result: Run, size: u64, host: Host },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToClient {
    Settled {
        task: TaskId,
        outcome: Result<Location, Error>,
    },
    /// What a link carries in place of `Settled` with an error. The error comes only with the first use of its number.
    Failed {
        task: TaskId,
        number: u32,
        error: Option<Error>,
    },
    /// Asks for a promised value to be put on a worker.
    Upload {
        result: Run,
        host: Host,
    },
    /// Asks for a retained value, which may be needed after its submitter has gone.
    Deposit(TaskId),
    /// Where an actor takes calls, or why it never will again.
    Actor {
        actor: ActorId,
        outcome: Result<ActorLocation, Error>,
    },
    /// An actor has been forgotten, since nothing refers to it.
    ActorGone(ActorId),
    Answer {
        request: u64,
        outcome: Result<Payload, Error>,
    },
    /// This request waits for another process, so its task must lend out its slot.
    Parked(u64),
    Warning(String),
    /// Asks for the running program, whose hash this is.
    SendProgram(String),
    /// A line that a task or actor of this client's job has printed.
    Output {
        source: String,
        stream: Stream,
        text: String,
    },
    /// The wait closes a cycle, and must fail.
    Deadlock {
        token: u64,
        error: Error,
    },
    /// The wait depends on a task, so it must lend out its slot.
    Lend {
        token: u64,
    },
    JobEnded(JobId),
    /// The answer to [`ToScheduler::FindEnded`].
    TasksEnded(ActorId, Vec<TaskId>),
    /// A peer that it watches is no longer in the cluster.
    PeerLeft(PeerId),
    /// For the process that hosts the actor.
    Backup {
        actor: ActorId,
        epoch: u32,
        order: BackupOrder,
    },
    /// The scheduler's heartbeat: this many of the peer's kept messages are safe.
    Heard(u64),
    /// Whether some workers are waited for beyond their timeout. Nobody gives up trying to reach one meanwhile.
    Outage(bool),
    /// The peer is to leave, and not to come back.
    Farewell(Error),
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
    /// Those that it takes whole, which come first.
    pub inputs: Vec<Location>,
    pub parts: Vec<(Divided, Part)>,
    pub body: Buffer,
    /// For one that a task has submitted.
    pub origin: Option<TaskOrigin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToWorker {
    Define {
        kind: u64,
        spec: Box<Kind>,
    },
    Forget {
        kind: u64,
    },
    /// Comes before the first kind that needs it.
    Program(Box<Program>),
    ForgetProgram(String),
    Ask {
        ticket: u64,
        question: Question,
    },
    /// Where a group's members are. It comes before the first task that reads them; `None` has them forgotten.
    Group(TaskId, Option<Vec<Location>>),
    Assign(Assignment),
    /// The run is no longer wanted. It is still answered, as finished or returned.
    Abort(Run),
    /// Asks for up to this many runs that have not started.
    GiveBack(u32),
    Free(Run),
    /// Fetches a result and keeps it. It is answered as stored or not stored, unless the worker has it already.
    Copy {
        result: Run,
        size: u64,
        host: Host,
    },
    StartActor(Box<StartActor>),
    StopActor {
        actor: ActorId,
        stop: Stop,
    },
    /// Writes the backup that is the actor's origin to the backup folder, and answers with [`ToScheduler::BackedUp`].
    SaveBackup(Box<StartActor>),
    /// Drops an actor's backup of this term or an earlier one.
    DropBackup {
        actor: ActorId,
        term: u32,
    },
    /// The executor with this process id has fallen silent.
    KillExecutor(u32),
    Clock {
        echo: f64,
        scheduler: f64,
    },
}
