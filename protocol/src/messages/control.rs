//! Messages on control links, between the scheduler and its clients and workers.
//!
//! A worker is a client too, for the sake of tasks that submit tasks. Both roles share its one link, so the scheduler
//! hears of a nested task before it hears of the result that refers to it.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    ActorLocation, Assignment, BackupFailure, BackupOrder, Inventory, Kind, Location, Product, Program, Query,
    Question, StartActor, Started, Stop, Submission, Watched,
};
use crate::Error;
use crate::board::Post;
use crate::buffer::Payload;
use crate::coordination::{Ending, Ticket};
use crate::ids::{ActorId, Host, JobId, PeerId, Ref, Run, TaskId};
use crate::measurements::{Line, Report, Samples, Stream, Timing};
use crate::views::JobLabel;

/// A worker lends out this many slots of waiting tasks, each of which keeps a thread.
pub const LENT_SLOTS_MAX: u32 = 2048;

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
        key: Option<Box<str>>,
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
    /// Says that something is about to go through an actor's call, and so may be needed after its submitter has gone.
    Share(Ref),
    /// Keeps something until the job ends.
    Pin(JobId, Ref),
    /// The same for the futures and handles inside this task's result.
    PinContents(JobId, TaskId),
    /// Keeps a task until it has run.
    Detach(TaskId),
    /// With a grace, a task that is running is interrupted, and has that long to end by itself.
    Cancel(TaskId, Option<Duration>),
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
    /// Says whose the sender's job is.
    Describe(Box<JobLabel>),
    /// From the companion: what has come of a call.
    Reply(Ticket, Result<Payload, Error>),
}

/// What only a worker may say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    Finished {
        run: Run,
        outcome: Result<Product, Error>,
        timing: Timing,
    },
    /// The result that is about to be reported cannot leave its executor.
    Confined(Run),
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
    /// How many slots its waiting tasks have lent out.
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
    Profile(Vec<Samples>),
    /// Its own log, and what its executors have printed.
    Lines(Vec<Line>),
    Memory(super::MemoryNews),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromScheduler {
    Client(ToClient),
    Worker(ToWorker),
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
    /// A task that had failed is being retried.
    Unsettled(TaskId),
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
    /// Comes before the abort of a run that is to have this long to end.
    Grace(Run, Duration),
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
