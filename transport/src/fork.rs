//! Tells a forked child from its parent.
//!
//! The child has its parent's sockets but none of its threads, and any lock may have been held at the fork. So it must
//! use nothing that has to do with a cluster, not even to release it.

use std::sync::atomic::{AtomicBool, Ordering};

use callsheet_protocol::{Error, Result};

static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Called before the first link is opened. A child that was forked earlier is a process like any other.
pub(crate) fn watch() {
    extern "C" fn in_child() {
        IS_CHILD.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which a forked child may do.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Whether this process was forked from one that had connected to a cluster.
#[inline]
pub fn is_child() -> bool {
    IS_CHILD.load(Ordering::Relaxed)
}

/// Fails in such a process.
pub fn check() -> Result<()> {
    let message = "this process was forked from a client or a task, so it cannot use a cluster; give it plain values \
                   in place of futures and handles, or start it with the `spawn` method and connect a client in it";
    if is_child() { Err(Error::other(message)) } else { Ok(()) }
}
