//! The scheduler: a state machine that decides, and an actix actor that feeds it from sockets.
//!
//! This crate is an implementation detail: depend on `callsheet`.

/// Returns a description of a broken invariant.
macro_rules! ensure {
    ($condition:expr, $($violation:tt)+) => {
        if !$condition {
            return Err(format!($($violation)+));
        }
    };
}

mod actors;
mod connection;
mod coordination;
mod core;
mod history_folder;
pub mod journal;
pub mod machine;
mod placement;
mod recovery;
mod relay;
mod requests;
mod server;
mod state_folder;
mod telemetry;
mod watchdog;

pub use server::{Ending, STOP_PATIENCE, Settings, run};
pub use state_folder::StateFolder;
pub use telemetry::SavedJob;
