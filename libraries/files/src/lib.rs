//! Files for callsheet: tables read in parallel into blocks of rows, and the files that results are kept in.
//!
//! Start from [`Dataset::read`]. [`TableWriter`] writes results, and an [`Envelope`] holds any value.

// The `task` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod block;
mod dataset;
mod disk;
mod envelope;
mod options;
#[doc(hidden)]
pub mod raw;
mod read;
pub mod records;
mod save;
mod write;

pub use block::{Block, Csr, Labels, Values};
pub use dataset::{Dataset, Schema};
#[doc(hidden)]
pub use disk::{AtomicFile, open};
pub use envelope::{Compression, Envelope};
pub use options::{Column, Encoding, Format, ReadOptions};
pub use read::TableReader;
pub use save::Save;
pub use write::TableWriter;

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
