//! Every message, named by where it goes.

mod control;
mod direct;
mod durable;
mod executor;
mod failures;
mod membership;
mod memory;
mod queries;
mod streams;
mod tasks;

pub use control::*;
pub use direct::*;
pub use durable::*;
pub use executor::*;
pub use failures::*;
pub use membership::*;
pub use memory::*;
pub use queries::*;
pub use streams::*;
pub use tasks::*;
