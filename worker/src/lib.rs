//! The worker: it runs tasks, keeps their results, hosts actors, owns executors, and logs every transfer.
//!
//! This crate is an implementation detail: depend on `callsheet`.

mod children;
mod daemon;
pub mod executor;
mod hosting;
mod intake;
mod lanes;
mod log_tail;
pub mod machine;
mod peers;
mod reporter;
mod station;
mod store;
mod tasks;
mod transfer_log;
mod usage;
mod worker;

pub use children::{EXECUTOR_COMMAND, LAUNCH_VARIABLE, Launch};
pub use daemon::{Options, Python, Scheduler, run};
pub use hosting::{Behaviour, Request};
pub use log_tail::LogTail;
pub use store::MemoryOptions;
