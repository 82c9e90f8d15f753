//! A cluster task scheduler with stateful actors, block arrays and a live dashboard.
//!
//! ```no_run
//! use callsheet::prelude::*;
//!
//! #[callsheet::task]
//! fn square(x: u64) -> u64 {
//!     x * x
//! }
//!
//! #[callsheet::task]
//! fn total(parts: Vec<u64>) -> u64 {
//!     parts.iter().sum()
//! }
//!
//! #[callsheet::main]
//! fn main() -> callsheet::Result<()> {
//!     let client = Client::from_env()?;
//!     let squares = client.map(square, 1..=100);
//!     assert_eq!(client.submit(total, squares).wait()?, 338_350);
//!     Ok(())
//! }
//! ```
//!
//! Start with [`Client`], then see [`task`], [`actor`] and [`arrays`].

// The attributes expand to paths that start with `::callsheet`.
extern crate self as callsheet;

mod allocator;
mod bench;
mod cli;
mod demo;
mod launch;
mod local;
mod machine;

pub use allocator::Allocator;
pub use callsheet_arrays as arrays;
#[doc(hidden)]
pub use callsheet_client::__private;
#[doc(inline)]
pub use callsheet_client::__private::main;
pub use callsheet_client::{
    Actor, ActorId, Answer, Arg, Args, Arguments, AsCompleted, Awaiting, Call, Client, Data, Error, ErrorKind, Handle,
    Remote, Result, SplitFirst, Task, TaskId, actor, is_cancelled, task, telemetry, worker_name,
};
#[doc(hidden)]
pub use cli::run as run_command_line;
pub use launch::serve_if_launched;
pub use local::{LocalCluster, LocalClusterBuilder};
pub use ndarray;

/// What most programs use.
pub mod prelude {
    pub use callsheet_arrays::prelude::*;
    pub use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};

    pub use crate::{Answer, Client, Handle, LocalCluster, Remote, Task};
}
