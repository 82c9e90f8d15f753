//! Tasks, futures and actors, with the types that the runtime leaves out.
//!
//! This crate is an implementation detail: use them through `callsheet`.

// The `actor` attribute expands to paths under `::callsheet`.
extern crate self as callsheet;

mod arguments;
pub mod board;
mod call;
mod client;
mod durable;
pub mod group;
mod handle;
mod remote;
mod stream;

pub use arguments::{Arg, Args, Arguments, SplitFirst};
pub use call::{Call, Task};
pub use callsheet_macros::{actor, task};
pub use callsheet_protocol::ids::{ActorId, TaskId, TaskOrigin};
pub use callsheet_protocol::messages::{Durability, Placement, Recoveries};
pub use callsheet_protocol::{Error, ErrorKind, Result};
pub use callsheet_runtime::{Attempt, Awaiting, Data, Parts, is_cancelled, worker_name};
pub use client::Client;
pub use group::{ActorGroup, GroupBuilder, Member, Step};
pub use handle::{Actor, Answer, Handle, Progress};
pub use remote::{AsCompleted, Remote};
pub use stream::{Generator, RemoteStream, Yielder};

/// What the cluster says about itself.
pub mod telemetry {
    pub use callsheet_protocol::status::{
        ActorStatus, Explanation, Incident, Intake, Status, TaskCounts, WorkerStatus,
    };
    pub use callsheet_protocol::transfers::{Direction, Transfer, TransferKey, TransferKind, TransferPage};
}

/// For the code that the attributes generate. Not a public interface.
#[doc(hidden)]
pub mod __private {
    pub use callsheet_macros::{main, test};
    pub use callsheet_runtime::{
        ActorEntry, Encoded, Extract, ExtractAny, ExtractList, Fallible, Identity, Inputs, Linked, MethodBody,
        MethodEntry, Opaque, Probe, ReturnParts, Serialisable, TaskEntry, TypedError, UntypedError, Value, block_on,
    };
    pub use {inventory, ndarray};

    pub use crate::group::join_group;
    pub use crate::handle::{Proxy, Reply, spawn};
}
