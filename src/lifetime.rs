//! Has a worker drain at a set age, as if it had been sent `SIGTERM`. Linux only.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};

use crate::Result;

/// The age counts from the start of the process, and so goes on across `exec`: it takes in a batch script's
/// prologue, and the earlier lives of a worker that has started afresh.
pub(crate) fn end_at(lifetime: Duration) -> Result<()> {
    let left = lifetime.saturating_sub(age().unwrap_or_default());
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(left);
        tracing::info!("its --lifetime of {lifetime:?} is over");
        let _ = kill_process(getpid(), Signal::TERM);
    })?;
    Ok(())
}

fn age() -> Option<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let ticks: f64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    let started = Duration::try_from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64).ok()?;
    Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.checked_sub(started)
}
