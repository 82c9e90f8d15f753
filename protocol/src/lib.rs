//! What the parts of callsheet say to each other, and the links they say it over.
//!
//! This crate is an implementation detail: depend on `callsheet`, which re-exports the few types meant for users.

pub mod block_file;
pub mod board;
pub mod buffer;
pub mod connection_file;
pub mod coordination;
pub mod error;
pub mod fork;
pub mod frame;
pub mod gauge;
pub mod handshake;
pub mod ids;
pub mod measurements;
pub mod messages;
pub mod net;
pub mod platform;
pub mod process;
pub mod ring;
pub mod status;
pub mod tls;
pub mod transfers;
pub mod views;
pub mod wire;

pub use error::{Error, ErrorKind, Result};
