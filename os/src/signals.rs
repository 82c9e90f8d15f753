//! The signals that a worker and its executors use. They are real-time ones, which leaves `SIGUSR1` to users' code.

use rustix::process::Pid;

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
