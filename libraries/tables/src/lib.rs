//! Parameter tables for callsheet: rows of `f32`, sharded over actors that apply a [`Solver`] to what is pushed.
//!
//! A [`KeyValueTable`] has a row for every 64-bit key, and an [`ArrayTable`] is one dense vector. Both are made from
//! [`TableOptions`], and can be passed to tasks. An [`Embedding`] hides a table's latency behind a trainer's own work.
//!
//! ```no_run
//! # use callsheet_client::{Client, Result};
//! # use callsheet_tables::{KeyValueTable, TableOptions};
//! # fn run(client: &Client) -> Result<()> {
//! let table = KeyValueTable::create(client, 16, &TableOptions::new().with_learning_rate(0.01))?;
//! let keys = [3, 1 << 40];
//! let gradients = table.get(&keys)? - 1.0;
//! table.add(&keys, &gradients)?;
//! # Ok(()) }
//! ```

// The `actor` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod embedding;
mod file;
#[cfg(test)]
mod formats;
mod initial;
mod local;
mod options;
mod shard;
mod solver;
mod store;
mod table;
mod team;
mod version_1;

pub use embedding::Embedding;
pub use initial::Initial;
pub use local::LocalTable;
pub use options::{Consistency, TableOptions};
pub use shard::ShardStatistics;
pub use solver::{Solver, SolverOptions, solver_setter};
pub use table::{ArrayTable, KeyValueTable, Pending, Table};

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
