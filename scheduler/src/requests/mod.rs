//! Clients' requests that take more than one event to answer.

mod cancellation;
mod companion;
mod packages;
mod questions;

pub use self::cancellation::Cancellations;
pub use self::companion::Companion;
pub use self::packages::PackageChecks;
pub use self::questions::Questions;
