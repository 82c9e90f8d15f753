//! Users' functions: how they are named, given arguments, sent and run.

mod arguments;
mod call;
mod inputs;
mod program;
mod registry;
mod state;

pub use arguments::{Arg, Args, Arguments, SplitFirst};
pub(crate) use arguments::{Argument, Atom};
pub(crate) use call::Node;
pub use call::{Call, Task};
pub use inputs::{Extract, ExtractAny, ExtractList, Fallible, Inputs, Reply};
pub(crate) use program::Compiled;
pub use program::execute;
pub use registry::{ActorEntry, Identity, Linked, MethodEntry, TaskEntry, find_actor, find_task, linked_functions};
pub use state::{Opaque, Probe, Serialisable, StateCodec};
pub(crate) use {program::BODY_BYTES_MAX, registry::PROGRAM};
