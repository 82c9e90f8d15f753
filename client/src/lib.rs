//! Tasks, futures and actors. This crate is an implementation detail: use them through `callsheet`.

mod activity;
mod actors;
mod attempt;
pub mod board;
mod client;
mod code;
#[doc(hidden)]
pub mod foreign;
mod futures;
mod output;
mod session;
mod values;

pub use activity::{is_cancelled, worker_name};
pub use actors::{Actor, Answer, Handle, Progress};
pub use attempt::Attempt;
pub use callsheet_macros::{actor, task};
pub use callsheet_protocol::ids::{ActorId, TaskId, TaskOrigin};
pub use callsheet_protocol::messages::{Durability, Recoveries};
pub use callsheet_protocol::{Error, ErrorKind, Result};
pub use client::Client;
pub use code::{Arg, Args, Arguments, Call, SplitFirst, Task};
pub use futures::{AsCompleted, Awaiting, Remote};
pub use values::Data;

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
    pub use callsheet_macros::main;
    pub use {inventory, ndarray};

    pub use crate::actors::{Proxy, spawn};
    pub use crate::code::{
        ActorEntry, Extract, ExtractAny, ExtractList, Fallible, Identity, Inputs, Linked, MethodEntry, Opaque, Probe,
        Reply, Serialisable, TaskEntry,
    };
    pub use crate::values::{Encoded, Value};
}

/// For the worker and the launcher. Not a public interface.
#[doc(hidden)]
pub mod host {
    pub use crate::activity::{Activity, capture_panics};
    pub use crate::actors::numbering::{Numbering, OnRerun};
    pub use crate::actors::pending::{Pending, new_call};
    pub use crate::client::Launcher;
    pub use crate::code::{
        ActorEntry, Inputs, MethodEntry, StateCodec, TaskEntry, execute, find_actor, find_task, linked_functions,
    };
    pub use crate::session::{CallTraffic, Embedding, Fetched, Session, Uplink, declare_entry_point, reach_scheduler};
    pub use crate::values::{Encoded, Value};
}
