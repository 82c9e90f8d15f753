//! Kills the largest executor just before the kernel would kill the whole container, with the worker and its results.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::cgroups::{Memory, SharedFate};
use callsheet_protocol::{Error, ErrorKind};

use super::ExecutorPool;
use super::process::Process;
use crate::worker::Worker;

/// About what one thread can fill in a second, in huge pages. The next look comes before the room could be gone.
const FILL_RATE: f64 = 8e9;
const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// For the kernel to free a victim's memory, before another is chosen.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// What tasks may fill while this thread waits for a core.
fn reserve(total: u64) -> u64 {
    (total / 16).max((total / 8).min(256 << 20))
}

/// Starts a thread for that, if the worker is in such a container.
pub(crate) fn forestall_oom_kills(worker: &Arc<Worker>) -> io::Result<()> {
    let (Some(group), worker) = (SharedFate::find(), Arc::downgrade(worker)) else { return Ok(()) };
    let watch = move || {
        while let Some(worker) = worker.upgrade() {
            std::thread::sleep(group.memory().map_or(PAUSE_MAX, |memory| worker.executors.keep_reserve(&memory)));
        }
    };
    std::thread::Builder::new().name("oom".into()).spawn(watch).map(drop)
}

impl ExecutorPool {
    /// Returns how soon to look again.
    fn keep_reserve(&self, &Memory { total, available }: &Memory) -> Duration {
        if let Some(room) = available.checked_sub(reserve(total)) {
            let seconds = room as f64 / FILL_RATE / f64::from(self.setup.threads);
            return Duration::from_secs_f64(seconds).clamp(PAUSE_MIN, PAUSE_MAX);
        }
        let weigh = |process: Arc<Process>| {
            let own = process.footprint()?.private_bytes;
            let descendants = self.machine.lock().descendant_bytes(process.id);
            Some((own + descendants, process))
        };
        let Some((bytes, victim)) = self.processes().into_iter().filter_map(weigh).max_by_key(|it| it.0) else {
            return PAUSE_MAX;
        };
        let [bytes, used, total] = [bytes, total - available, total].map(|bytes| ByteSize(bytes).display().si());
        let message = format!(
            "its executor, the largest at {bytes}, was killed when the worker's container had used {used} of its \
             {total}; work on smaller pieces, or raise the container's memory limit"
        );
        self.step(|pool| pool.kill(victim.id, Error::new(ErrorKind::Crashed, message)));
        let began = Instant::now();
        while victim.footprint().is_some() && !victim.has_ended() && began.elapsed() < EXIT_PATIENCE {
            std::thread::sleep(PAUSE_MIN);
        }
        Duration::ZERO
    }
}
