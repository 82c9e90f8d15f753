//! The links that carry callsheet's messages: sockets, frames, the handshake, TLS, and the threads that serve them.
//!
//! This crate is an implementation detail: depend on `callsheet`.

pub mod fork;
pub mod frame;
pub mod gauge;
pub mod handshake;
pub mod net;
mod sys;
pub mod tls;
pub mod wire;
