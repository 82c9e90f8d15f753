//! How an executor ends: when its worker says so or is gone, with all that it has started. Linux only.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use callsheet_os::signals;
use callsheet_transport::fork;

/// How long an executor has for its exit handlers, and for the threads that tasks have left running.
pub(crate) const EXIT_PATIENCE: Duration = Duration::from_secs(3);
/// How much of that an actor may spend on the call that it is in.
const CALL_PATIENCE: Duration = Duration::from_millis(500);

static HAS_STOPPED_SERVING: AtomicBool = AtomicBool::new(false);

/// Ends this process at once, and whatever its tasks have started.
pub(super) fn kill_group() {
    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
}

/// Like [`kill_group`], once `work` is done or has taken too long.
pub(super) fn kill_group_after(work: Box<dyn FnOnce() + Send>) {
    for work in [Box::new(|| std::thread::sleep(EXIT_PATIENCE)), work] {
        let watch = || {
            work();
            kill_group();
        };
        if std::thread::Builder::new().spawn(watch).is_err() {
            kill_group();
        }
    }
}

/// Has the group killed after the handlers that tasks register, in case there is no worker left to do it.
pub(super) fn kill_group_at_exit() {
    extern "C" fn last_handler() {
        // A task that exits must be reported with its own status.
        if HAS_STOPPED_SERVING.load(Ordering::Relaxed) && !fork::is_child() {
            // SAFETY: null stands for all of C's streams.
            unsafe { libc::fflush(std::ptr::null_mut()) };
            kill_group();
        }
    }
    // SAFETY: the handler is a function of this program, and does not unwind.
    unsafe { libc::atexit(last_handler) };
}

pub(super) fn note_end_of_serving() {
    HAS_STOPPED_SERVING.store(true, Ordering::Relaxed);
}

/// Kills the group if the process is too slow to exit by itself.
pub(super) fn set_deadline() {
    let watch = || {
        std::thread::sleep(CALL_PATIENCE);
        if HAS_STOPPED_SERVING.load(Ordering::Relaxed) {
            std::thread::sleep(EXIT_PATIENCE - CALL_PATIENCE);
        }
        kill_group();
    };
    if std::thread::Builder::new().spawn(watch).is_err() {
        kill_group();
    }
}

/// Slurm and systemd signal every process of a job. The worker then drains, for which its tasks must go on.
pub(super) fn leave_to_worker() {
    signals::outlive([libc::SIGTERM].into_iter().chain(signals::WARNINGS));
}
