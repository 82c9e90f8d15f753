//! The one protocol between a worker and its executors, whatever language those run.
//!
//! It goes over a socket pair that the child inherits as its standard input. An executor runs one batch of tasks at
//! a time, or one actor. It is a client of the scheduler in its own right, and its actor takes calls directly.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::time::Duration;

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use callsheet_os::shared_memory::FileAddress;
use serde::{Deserialize, Serialize};

use super::{Kind, StartActor, Started, Stop};
use crate::Error;
use crate::buffer::{Buffer, Payload, Portable};
use crate::connection_file::ConnectionFile;
use crate::ids::{Host, PeerId, Ref, Run, TaskOrigin};
use crate::measurements::{Report, Samples, Waits};

/// The first message, which the executor answers with nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorConfig {
    /// Checked first, since a sent program may come from another release.
    pub protocol_version: u16,
    pub cluster: ConnectionFile,
    pub endpoint: Endpoint,
    pub worker: PeerId,
    pub threads: u32,
    pub memory_limit: u64,
    pub gauge: FileAddress,
    /// Where it writes its stacks when it is signalled to, if it can.
    pub stacks: FileAddress,
    /// The pipes that are to be its standard output and standard error.
    pub pipes: [FileAddress; 2],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandedTask {
    pub run: Run,
    pub origin: Option<TaskOrigin>,
    pub kind: u64,
    pub body: Buffer,
    pub inputs: Vec<Portable>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToExecutor {
    Define {
        kind: u64,
        spec: Box<Kind>,
    },
    Forget {
        kind: u64,
    },
    /// Tasks to claim on the gauge and run, in order.
    Batch {
        number: u32,
        tasks: Vec<HandedTask>,
    },
    /// Asks the task to stop; the worker kills the process if it does not.
    Cancel(Run),
    /// The same, for a task that has time to clean up.
    Interrupt(Run),
    /// The answer to [`FromExecutor::Obtain`]: `None` if the result could not be reached.
    Value(u64, Option<Result<Portable, Error>>),
    /// The executor can let go of the result: the worker has what it refers to or, if it is confined, has freed it.
    Retire(Run),
    StartActor(Box<StartActor>),
    StopActor(Stop),
    /// Has it exit as a program does, and not be killed.
    End,
    /// Code to run before any later task, and beside the present one.
    Broadcast {
        ticket: u64,
        body: Buffer,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromExecutor {
    /// It has joined the cluster and can take work.
    Ready {
        /// The lengths of its standard output and standard error, all of which is nobody's.
        printed: [u64; 2],
    },
    Finished {
        outcome: Result<(Portable, Vec<Ref>), Error>,
        duration: Duration,
        waits: Waits,
        /// The lengths of its standard output and standard error at that moment.
        printed: [u64; 2],
    },
    /// It will start no more tasks, and no actor, for this reason.
    Unfit(Error),
    /// How many slots it now lends out: all that it has while it waits, and otherwise none.
    Lend(u32),
    /// A generator's item, to be stored under this name. It is answered with [`ToExecutor::Retire`].
    Item(Run, Portable),
    /// Asks for a result, which the worker fetches from `host` unless it has it.
    Obtain {
        ticket: u64,
        result: Run,
        size: u64,
        host: Host,
    },
    /// It has mapped that, so the worker can let go.
    Obtained(u64),
    ActorStarted(Result<Started, Error>),
    BroadcastDone {
        ticket: u64,
        outcome: Result<Payload, Error>,
    },
    /// Its transfers and its actor's calls, on this machine's clock.
    Report(Box<Report>),
    Profile(Samples),
}

/// Where a worker and its executors listen, and how others get there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// What they bind.
    pub host: IpAddr,
    /// Each takes the first that is free.
    pub ports: RangeInclusive<u16>,
    /// What others dial. A port other than 0 stands for the first of `ports`, and the next for the next.
    pub advertised: SocketAddr,
}
