//! What the daemons cost in memory and processor time, and how they bear a million tasks. Linux only.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use callsheet::prelude::*;
use callsheet::{Error, Result};
use callsheet_os::usage::{self, Resident};

use super::tasks::{inc, rate};
use super::{Bench, Figures, check, repeat, timed};

const MILLION: u64 = 1_000_000;
const SAMPLE_EVERY: Duration = Duration::from_millis(10);

pub fn memory_bytes(pid: u32, reading: Resident) -> Result<u64> {
    Ok(usage::resident_bytes(pid, reading)?)
}

fn daemons(client: &Client) -> Result<Vec<u32>> {
    let status = client.status().wait()?;
    Ok(status.workers.iter().map(|worker| worker.pid).chain([status.scheduler_pid]).collect())
}

/// The most bytes by which the whole machine's memory rises during `work`, as the peers' scripts measure it.
pub fn memory_rise<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let (before, (working, ended)) = (usage::machine_bytes()?, mpsc::channel::<()>());
    let sampler = std::thread::spawn(move || {
        let mut peak = before;
        while ended.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(usage::machine_bytes()?);
        }
        usage::machine_bytes().map(|last| peak.max(last))
    });
    let result = work();
    drop(working);
    let peak = sampler.join().map_err(|_| Error::other("the sampling thread panicked"))??;
    Ok(((peak - before) as f64, result?))
}

fn processor_seconds(pids: &[u32]) -> Result<f64> {
    pids.iter().map(|pid| Ok(usage::time_of_threads(*pid)?.as_secs_f64())).sum()
}

pub fn idle(figures: &mut Figures) -> Result<()> {
    let Bench { client, .. } = &Bench::warm()?;
    figures.set("idle_percent_of_a_core", 100.0 * idle_share(&daemons(client)?)?);
    Ok(())
}

/// The share of a core that these processes take while they are left alone.
pub fn idle_share(pids: &[u32]) -> Result<f64> {
    let [share] = repeat(|| {
        let before = processor_seconds(pids)?;
        let (seconds, after) = timed(|| {
            std::thread::sleep(Duration::from_secs(1));
            processor_seconds(pids)
        })?;
        Ok([(after - before) / seconds])
    })?;
    Ok(share)
}

pub fn scale(figures: &mut Figures) -> Result<()> {
    let rate_at = |count| {
        let Bench { client, .. } = &Bench::warm()?;
        rate(client, count, || client.map(inc, 0..count))
    };
    let [small, large] = repeat(|| Ok([rate_at(MILLION / 10)?, rate_at(MILLION)?]))?;
    figures.set("tasks_per_s_at_100k", small);
    figures.set("tasks_per_s_at_1m", large);
    figures.set("bystander_worst_ms", bystander_worst_ms(&Bench::warm()?)?);
    figures.set("queued_task_bytes", queued_task_bytes()?);
    Ok(())
}

/// The slowest round trip of a second client while a million tasks are submitted, run and released.
fn bystander_worst_ms(bench: &Bench) -> Result<f64> {
    let (bystander, is_over) = (bench.cluster.client()?, AtomicBool::new(false));
    std::thread::scope(|scope| {
        let crowd = scope.spawn(|| {
            let outcome = rate(&bench.client, MILLION, || bench.client.map(inc, 0..MILLION));
            is_over.store(true, Ordering::Relaxed);
            outcome
        });
        let mut worst: f64 = 0.0;
        while !is_over.load(Ordering::Relaxed) {
            let (seconds, result) = timed(|| bystander.submit(inc, 1).wait())?;
            check(result == 2, "a task")?;
            worst = worst.max(seconds * 1e3);
        }
        crowd.join().map_err(|_| Error::other("the submitting thread panicked"))?.map(|_| worst)
    })
}

/// With no worker, every task stays queued.
fn queued_task_bytes() -> Result<f64> {
    let cluster = LocalCluster::builder().with_n_workers(0).start()?;
    let client = cluster.client()?;
    let scheduler = client.status().wait()?.scheduler_pid;
    let before = memory_bytes(scheduler, Resident::Now)?;
    let _queued = client.map(inc, 0..MILLION);
    check(client.status().wait()?.tasks.queued == MILLION, "the count of queued tasks")?;
    Ok((memory_bytes(scheduler, Resident::Peak)? - before) as f64 / MILLION as f64)
}
