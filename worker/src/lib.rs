//! The worker: it runs tasks, keeps their results, hosts actors, owns executors, and logs every transfer.
//!
//! This crate is an implementation detail: depend on `callsheet`.

pub mod backup_folder;
mod backup_objects;
pub mod backup_store;
mod daemon;
pub mod executor;
pub mod executor_pool;
mod hosting;
mod intake;
mod lanes;
pub mod launch;
mod listening;
mod locks;
mod log_tail;
pub mod machine;
pub mod mailbox;
mod node;
mod peers;
pub mod profiler;
mod reporter;
mod store;
mod tasks;
mod transfer_log;
mod usage;
mod worker;

pub use daemon::{Ending, Options, Python, Scheduler, run};
pub use executor_pool::Launch;
pub use executor_pool::machine::gpus::{GPU_RESOURCE, GPU_VARIABLE};
pub use hosting::{Behaviour, Constructor, LoopMeter, Request};
pub use listening::Listening;
pub use log_tail::LogTail;
pub use store::MemoryOptions;
