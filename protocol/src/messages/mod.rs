//! Every message, named by where it goes.

mod control;
mod direct;
mod durable;
mod executor;
mod failures;
mod membership;
mod memory;
mod streams;

pub use control::*;
pub use direct::*;
pub use durable::*;
pub use executor::*;
pub use failures::*;
pub use membership::*;
pub use memory::*;
pub use streams::*;
