//! The scheduler: a state machine that decides, and an actix actor that feeds it from sockets.
//!
//! This crate is an implementation detail: depend on `callsheet`.

mod connection;
mod coordination;
pub mod journal;
pub mod machine;
mod relay;
mod server;
mod state_folder;

pub use server::{Ending, STOP_PATIENCE, Settings, run};
pub use state_folder::StateFolder;
