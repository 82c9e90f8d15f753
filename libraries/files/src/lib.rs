//! Users see [`public`], as `callsheet::files`. All else here is for callsheet's other crates, and is no promise.

// The `task` attribute expands to paths under `::callsheet`.
extern crate callsheet_client as callsheet;

mod block;
mod dataset;
mod dialect;
mod disk;
mod encoding;
mod envelope;
mod options;
pub mod public;
pub mod raw;
mod read;
pub mod records;
mod save;
pub mod spelling;
mod write;

pub use callsheet_storage::shown;
pub use disk::AtomicFile;
pub use encoding::Decode;
pub use envelope::{holds, value_up_to};
pub use options::usual_column;
pub use public::*;
pub use read::input::{Input, open};
pub use read::lines::Lines;
pub use read::listing::{Found, documents};
pub use records::field::shape_text;

fn invalid(message: impl Into<String>) -> callsheet::Error {
    callsheet::Error::new(callsheet::ErrorKind::Invalid, message)
}
