//! Futures, and the ways of waiting for them.

mod blocking;
mod completed;
mod remote;
mod retrieval;
mod slot;

pub(crate) use blocking::{Blocked, block};
pub use completed::AsCompleted;
pub use remote::{Awaiting, Remote};
pub(crate) use retrieval::{Gathering, Retrieval, Wait};
pub(crate) use slot::{Slot, Source};
