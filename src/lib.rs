//! A cluster task scheduler with stateful actors, block arrays and a live dashboard.
//!
//! ```standalone_crate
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
//!     let client = Client::local()?;
//!     let squares = client.map(square, 1..=100);
//!     assert_eq!(client.submit(total, squares).wait()?, 338_350);
//!     Ok(())
//! }
//! ```
//!
//! [`Client::from_env`] joins a cluster that is already up, if there is one.
//! Start with [`Client`], then see [`task`], [`actor`] and [`arrays`].
//!
//! Each library is a cargo feature of its name, as are `dashboard`, `launchers`, `bench` and `parquet`. All are on by
//! default.

// The attributes expand to paths that start with `::callsheet`.
extern crate self as callsheet;

mod allocation;
mod allocator;
#[cfg(feature = "bench")]
mod bench;
mod cli;
#[cfg(feature = "arrays")]
mod demo;
mod jobs;
mod launch;
#[cfg(feature = "launchers")]
mod launchers;
mod lifetime;
mod local;
mod machine;
mod supervised;
mod temporary_folder;

pub use allocator::Allocator;
#[cfg(feature = "arrays")]
pub use callsheet_arrays as arrays;
#[doc(hidden)]
pub use callsheet_client::__private;
#[doc(inline)]
pub use callsheet_client::__private::{main, test};
pub use callsheet_client::{
    Actor, ActorGroup, ActorId, Answer, Arg, Args, Arguments, AsCompleted, Attempt, Awaiting, Call, Client, Data,
    Durability, Error, ErrorKind, Generator, GroupBuilder, Handle, Member, Parts, Placement, Progress, Recoveries,
    Remote, RemoteStream, Result, SplitFirst, Step, Task, TaskId, TaskOrigin, Yielder, actor, board, is_cancelled,
    task, telemetry, worker_name,
};
#[cfg(feature = "files")]
pub use callsheet_files::public as files;
#[cfg(feature = "learn")]
pub use callsheet_learn::public as learn;
#[cfg(feature = "tables")]
pub use callsheet_tables::public as tables;
#[cfg(feature = "topics")]
pub use callsheet_topics::public as topics;
#[cfg(feature = "trainers")]
pub use callsheet_trainers::public as trainers;
#[doc(hidden)]
pub use launch::enter_main as __enter_main;
pub use launch::serve_if_launched;
pub use local::{LocalCluster, LocalClusterBuilder};
pub use ndarray;

/// For the `callsheet` command and the Python package, which are released with this crate. **Not part of the API:** any
/// release may change it.
pub mod internal {
    pub use crate::cli::run as run_command_line;
    pub use crate::launch::embed_in_python;
    pub use crate::local::with_flags;
    pub use crate::machine::cores;
}

/// What most programs use.
pub mod prelude {
    #[cfg(feature = "arrays")]
    pub use callsheet_arrays::prelude::*;
    pub use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};

    pub use crate::{Answer, Client, Durability, Handle, LocalCluster, Remote, Task};
}

/// Arguments of the right types compile:
/// ```no_run
/// # use callsheet::prelude::*;
/// # #[callsheet::task] fn repeat(text: &str, times: usize) -> String { text.repeat(times) }
/// # struct Counter(usize);
/// # #[callsheet::actor] impl Counter { fn new() -> Self { Self(0) } fn add(&mut self, n: usize) { self.0 += n } }
/// # fn check(client: Client, counter: Handle<Counter>, text: Remote<String>, number: Remote<usize>) {
/// let _ = (client.submit(repeat, (&text, 2)), client.map(repeat, [("a", &number)]), counter.add(&number));
/// # }
/// # fn main() {}
/// ```
/// A wrong value, a wrong future, a missing argument and a wrong argument of a method do not:
/// ```compile_fail,E0277
/// # use callsheet::prelude::*;
/// # #[callsheet::task] fn repeat(text: &str, times: usize) -> String { text.repeat(times) }
/// # struct Counter(usize);
/// # #[callsheet::actor] impl Counter { fn new() -> Self { Self(0) } fn add(&mut self, n: usize) { self.0 += n } }
/// # fn check(client: Client, counter: Handle<Counter>, text: Remote<String>, number: Remote<usize>) {
/// let _ = client.submit(repeat, (&text, 2.5));
/// # }
/// # fn main() {}
/// ```
/// ```compile_fail,E0277
/// # use callsheet::prelude::*;
/// # #[callsheet::task] fn repeat(text: &str, times: usize) -> String { text.repeat(times) }
/// # struct Counter(usize);
/// # #[callsheet::actor] impl Counter { fn new() -> Self { Self(0) } fn add(&mut self, n: usize) { self.0 += n } }
/// # fn check(client: Client, counter: Handle<Counter>, text: Remote<String>, number: Remote<usize>) {
/// let _ = client.map(repeat, [("a", &text)]);
/// # }
/// # fn main() {}
/// ```
/// ```compile_fail,E0277
/// # use callsheet::prelude::*;
/// # #[callsheet::task] fn repeat(text: &str, times: usize) -> String { text.repeat(times) }
/// # struct Counter(usize);
/// # #[callsheet::actor] impl Counter { fn new() -> Self { Self(0) } fn add(&mut self, n: usize) { self.0 += n } }
/// # fn check(client: Client, counter: Handle<Counter>, text: Remote<String>, number: Remote<usize>) {
/// let _ = client.submit(repeat, &text);
/// # }
/// # fn main() {}
/// ```
/// ```compile_fail,E0277
/// # use callsheet::prelude::*;
/// # #[callsheet::task] fn repeat(text: &str, times: usize) -> String { text.repeat(times) }
/// # struct Counter(usize);
/// # #[callsheet::actor] impl Counter { fn new() -> Self { Self(0) } fn add(&mut self, n: usize) { self.0 += n } }
/// # fn check(client: Client, counter: Handle<Counter>, text: Remote<String>, number: Remote<usize>) {
/// counter.add(&text);
/// # }
/// # fn main() {}
/// ```
#[cfg(doctest)]
struct ArgumentsAreTypeChecked;
