//! Users' Rust functions: how they are named, given arguments, sent and run.

mod expression;
mod inputs;
mod parts;
mod program;
mod registry;
mod state;

pub use expression::{Argument, Expression};
pub(crate) use expression::{Atom, Node};
pub use inputs::{Extract, ExtractAny, ExtractList, Fallible, Inputs, ReturnParts};
pub(crate) use parts::PART;
pub use parts::Parts;
pub(crate) use program::Compiled;
pub use program::execute;
pub use registry::{ActorEntry, Identity, Linked, MethodEntry, TaskEntry, find_actor, find_task, linked_functions};
pub use state::{Opaque, Probe, Serialisable, StateCodec};
pub(crate) use {program::BODY_BYTES_MAX, registry::PROGRAM};
