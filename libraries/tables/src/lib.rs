//! Users see [`public`], as `callsheet::tables`. All else here is for callsheet's other crates, and is no promise.

// The `actor` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod embedding;
mod file;
#[cfg(test)]
mod formats;
mod initial;
mod local;
mod options;
pub mod public;
mod shard;
mod solver;
mod store;
mod table;
mod team;
mod version_1;
mod weights;

pub use public::*;
pub use solver::solver_setter;
pub use table::{in_turn, release, settle_within};

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
