//! Files for callsheet: tables read in parallel into blocks of rows, and the files that results are kept in.
//!
//! Start from [`Dataset::read`]. [`TableWriter`] writes results, and an [`Envelope`] holds any value.

pub use crate::block::{Block, Csr, Labels, Values};
pub use crate::dataset::{Dataset, Schema};
pub use crate::dialect::Dialect;
pub use crate::encoding::Encoding;
pub use crate::envelope::{Compression, Envelope};
pub use crate::options::{Column, Format, ReadOptions};
pub use crate::read::TableReader;
pub use crate::records;
pub use crate::save::Save;
pub use crate::write::TableWriter;
