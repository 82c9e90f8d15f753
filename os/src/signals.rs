//! The signals that a worker and its executors use. They are real-time ones, which leaves `SIGUSR1` to users' code.

use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::Pid;

/// Those by which batch systems warn every process of a job that its end is near.
pub const WARNINGS: [i32; 2] = [libc::SIGUSR1, libc::SIGUSR2];

static SURVIVOR: AtomicU32 = AtomicU32::new(0);

/// Has this process outlive those of these signals that it has no handler for yet.
///
/// It sets a handler, because ignoring a signal would pass to the programs that it starts.
pub fn outlive(signals: impl IntoIterator<Item = i32>) {
    extern "C" fn end_if_forked(signal: libc::c_int) {
        if std::process::id() != SURVIVOR.load(Ordering::Relaxed) {
            // SAFETY: both are async-signal-safe.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
    SURVIVOR.store(std::process::id(), Ordering::Relaxed);
    for signal in signals {
        // SAFETY: zeros are a valid `sigaction`, and the handler makes only calls that are allowed in one.
        unsafe {
            let mut present: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &raw mut present) == 0 && present.sa_sigaction == libc::SIG_DFL
            {
                libc::signal(signal, end_if_forked as extern "C" fn(libc::c_int) as libc::sighandler_t);
            }
        }
    }
}

/// Has an executor write its stacks.
pub fn stacks() -> i32 {
    libc::SIGRTMIN() + 8
}

/// Has an executor raise an exception in its task.
pub fn interrupt() -> i32 {
    libc::SIGRTMIN() + 9
}

/// Sends [`stacks`] to a child that has not been reaped.
pub fn ask_for_stacks(child: Pid) {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(child.as_raw_pid(), stacks()) };
}

/// Sends [`interrupt`] to this process's main thread, which ends a system call that it is in.
pub fn interrupt_main_thread() {
    let own = std::process::id();
    // SAFETY: it takes only numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, own, own, interrupt()) };
}
