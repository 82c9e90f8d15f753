//! The readers and the feeder, in one process. `tests/cluster/files.rs` runs them on workers.

mod csv;
mod edges;
mod formats;
mod records;
mod reference;
mod support;
