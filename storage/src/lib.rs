//! Files on disk and objects in stores, behind one kind of path and with blocking calls.
//!
//! This crate is an implementation detail: depend on `callsheet`. Credentials come from each process's environment, and
//! none of the types or errors here holds any.

mod file;
#[cfg_attr(not(feature = "object-stores"), path = "no_store.rs")]
pub mod store;
mod url;

pub use bytes::Bytes;
pub use file::{Entry, File, Reader, Stamp, changed, fetch_ahead, is_changed};
pub use url::{absolute, check_url, is_url, shown};

static INTERRUPT_CHECK: std::sync::OnceLock<fn() -> bool> = std::sync::OnceLock::new();

/// A wait for a store asks this ten times a second whether to give up, as Python does for Ctrl-C.
pub fn set_interrupt_check(check: fn() -> bool) {
    INTERRUPT_CHECK.get_or_init(|| check);
}
