//! Clients' requests that take more than one event to answer.

mod cancellation;
mod questions;

pub use self::cancellation::Cancellations;
pub use self::questions::Questions;
