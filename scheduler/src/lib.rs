//! The scheduler: a state machine that decides, and an actix actor that feeds it from sockets.
//!
//! This crate is an implementation detail: depend on `callsheet`.

mod connection;
pub mod machine;
mod server;

pub use server::run;
