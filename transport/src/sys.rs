//! All that threads synchronise by, in `gauge.rs` and in `net/`'s pool, links and parking.
//!
//! `tests/interleavings` compiles those files against a model of this one, so they must take such things from here.

pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{AtomicU8, AtomicUsize};
pub(crate) use std::thread::Builder as ThreadBuilder;

pub(crate) use callsheet_os::poll::{Interest, Poller, Signal, Timer};
pub(crate) use callsheet_os::shared_word::SharedWord;
pub(crate) use parking_lot::{Condvar, Mutex};

/// A thread of the pool ends if it finds this many asleep.
pub(crate) const IDLE_THREADS_MAX: usize = 16;
