//! The worker: it runs tasks, keeps their results, hosts actors, and logs every transfer.
//!
//! This crate is an implementation detail: depend on `callsheet`.

mod actors;
mod daemon;
pub mod machine;
mod peers;
mod reporter;
mod tasks;
mod transfer_log;
mod worker;

pub use daemon::{Options, run};
