//! Every message, named by where it goes.

mod control;
mod direct;

pub use control::*;
pub use direct::*;
