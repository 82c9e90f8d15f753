//! Every message, named by where it goes.

mod control;
mod direct;
mod executor;
mod memory;

pub use control::*;
pub use direct::*;
pub use executor::*;
pub use memory::*;
