//! Files for callsheet: tables read in parallel into blocks of rows, and the files that results are kept in.
//!
//! Start from [`Dataset::read`]. [`TableWriter`] writes results, and an [`Envelope`] holds any value.

// The `task` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod block;
mod dataset;
mod dialect;
mod disk;
mod encoding;
mod envelope;
mod options;
#[doc(hidden)]
pub mod raw;
mod read;
pub mod records;
mod save;
#[doc(hidden)]
pub mod spelling;
mod write;

pub use block::{Block, Csr, Labels, Values};
pub use dataset::{Dataset, Schema};
pub use dialect::Dialect;
#[doc(hidden)]
pub use disk::{AtomicFile, open};
pub use encoding::Encoding;
pub use envelope::{Compression, Envelope};
pub use options::{Column, Format, ReadOptions};
pub use read::TableReader;
pub use save::Save;
pub use write::TableWriter;

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
