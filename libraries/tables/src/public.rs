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

pub use crate::embedding::Embedding;
pub use crate::initial::Initial;
pub use crate::local::LocalTable;
pub use crate::options::{Consistency, TableOptions};
pub use crate::shard::ShardStatistics;
pub use crate::solver::{Solver, SolverOptions};
pub use crate::table::{ArrayTable, KeyValueTable, Pending, Table};
pub use crate::weights::Weights;
