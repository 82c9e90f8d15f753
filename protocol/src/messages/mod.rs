//! Every message, named by where it goes.

mod control;
mod direct;
mod executor;

pub use control::*;
pub use direct::*;
pub use executor::*;
