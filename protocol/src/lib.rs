//! What the parts of callsheet say to each other: data and its encoding, with no socket or thread.
//!
//! This crate is an implementation detail: depend on `callsheet`, which re-exports the few types meant for users.

pub mod block_file;
pub mod board;
pub mod buffer;
pub mod connection_file;
pub mod coordination;
pub mod credentials;
pub mod demand;
pub mod error;
pub mod ids;
pub mod measurements;
pub mod messages;
pub mod platform;
pub mod ring;
pub mod spans;
pub mod status;
pub mod transfers;
pub mod views;

pub use error::{Error, ErrorKind, Result};
