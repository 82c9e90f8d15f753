//! What any process needs to take part in a cluster, whatever its role and its language.
//!
//! | To | Start with |
//! |---|---|
//! | Join a cluster, and stay in it across broken links | [`Session`] |
//! | Submit work and ask questions, as the Rust and Python clients do | [`Scope`], which gives [`RawFuture`]s and [`ActorRef`]s |
//! | Run tasks and actors, as workers and executors do | [`Embedding`], [`Activity`], [`find_task`] and [`execute`] |
//! | Pass values | [`Encoded`] between processes, and [`Value`] within one |
//!
//! A future or an actor has no type here: its reader names one, or takes the payload. `callsheet::Client` adds the types.
//!
//! This crate is for the parts of callsheet, and may change with any release: depend on `callsheet`.

mod activity;
mod actors;
mod attempt;
pub mod board;
mod code;
mod definition;
mod futures;
mod output;
mod scope;
mod session;
mod streams;
mod values;

pub use activity::{Activity, capture_panics, is_cancelled, lend_slot, worker_name};
pub use actors::ActorRef;
pub use actors::numbering::{Numbering, OnRerun};
pub use actors::pending::{Pending, new_call};
pub use attempt::Attempt;
pub use code::{
    ActorEntry, Argument, Catalog, Expression, Extract, ExtractAny, ExtractList, Fallible, Identity, Inputs, Linked,
    MethodBody, MethodEntry, Opaque, Parts, Probe, Replying, ReturnParts, Serialisable, StateCodec, TaskEntry,
    TypedError, UntypedError, block_on, execute, find_actor, find_task, linked_functions,
};
pub use definition::Definition;
pub use futures::{Awaiting, Completions, Explainer, Gathering, Promise, RawFuture, set_interrupt_check};
pub use output::{OutputQueue, warn};
pub use scope::{Launcher, Scope};
pub use session::{CallTraffic, Claim, Embedding, Fetched, Session, Uplink, declare_entry_point, reach_scheduler};
pub use streams::{DEFAULT_PREFETCH, PREFETCH_MAX, RawStream, RawYielder};
pub use values::{ARRAY_EXTENSION, Data, Encoded, Held, Value};
