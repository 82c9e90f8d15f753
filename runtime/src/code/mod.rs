//! Users' Rust functions: how they are named, given arguments, sent and run.

mod asynchronous;
mod expression;
mod failure;
mod inputs;
mod parts;
mod program;
mod registry;
mod state;

pub use asynchronous::block_on;
pub use expression::{Argument, Expression};
pub(crate) use expression::{Atom, Node};
pub use failure::{Fallible, TypedError, UntypedError};
pub use inputs::{Extract, ExtractAny, ExtractList, Inputs, ReturnParts};
pub(crate) use parts::PART;
pub use parts::Parts;
pub(crate) use program::Compiled;
pub use program::execute;
pub use registry::{
    ActorEntry, Catalog, Identity, Linked, MethodBody, MethodEntry, Replying, TaskEntry, find_actor, find_task,
    linked_functions,
};
pub use state::{Opaque, Probe, Serialisable, StateCodec};
pub(crate) use {program::BODY_BYTES_MAX, registry::PROGRAM};
