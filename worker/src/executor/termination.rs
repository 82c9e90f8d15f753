//! Keeps an executor alive through the `SIGTERM` that Slurm sends to every process of a job, so that its worker can
//! drain. The worker ends its executors with `SIGKILL`. Linux only.

use std::sync::atomic::{AtomicU32, Ordering};

static EXECUTOR: AtomicU32 = AtomicU32::new(0);

/// It uses a handler because ignoring the signal would pass to the programs that tasks start.
pub(super) fn leave_to_worker() {
    if std::env::var_os("SLURM_JOB_ID").is_some() {
        EXECUTOR.store(std::process::id(), Ordering::Relaxed);
        // SAFETY: the handler makes only calls that are allowed in one.
        unsafe { libc::signal(libc::SIGTERM, end_if_forked as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    }
}

extern "C" fn end_if_forked(signal: libc::c_int) {
    if std::process::id() != EXECUTOR.load(Ordering::Relaxed) {
        // SAFETY: both are async-signal-safe.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
