//! Has a worker drain at a set age, as if it had been sent `SIGTERM`.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};

use crate::Result;

/// The age counts from the start of the process, and so goes on across `exec`: it takes in a batch script's
/// prologue, and the earlier lives of a worker that has started afresh.
pub(crate) fn end_at(lifetime: Duration) -> Result<()> {
    let left = lifetime.saturating_sub(callsheet_os::process::own_age().unwrap_or_default());
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(left);
        tracing::info!("its --lifetime of {lifetime:?} is over");
        let _ = kill_process(getpid(), Signal::TERM);
    })?;
    Ok(())
}
