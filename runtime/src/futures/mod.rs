//! Futures, and the ways of waiting for them.

mod blocking;
mod completed;
mod promise;
mod raw;
mod retrieval;
mod slot;

pub use blocking::set_interrupt_check;
pub(crate) use blocking::{Blocked, block};
pub use completed::Completions;
pub use promise::{Explainer, Promise};
pub use raw::{Awaiting, RawFuture};
pub use retrieval::Gathering;
pub(crate) use retrieval::{Retrieval, Wait};
pub(crate) use slot::{Slot, Source};
