//! What it costs to lose nothing, and how long it takes to come back.

use std::time::Duration;

use callsheet::prelude::*;
use callsheet::{Error, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::tasks::{inc, rate};
use super::{Bench, Figures, check, median_us, repeat, timed};

const STATE_BYTES: usize = 1_000_000;

#[derive(Serialize, Deserialize)]
struct Ballast {
    count: u64,
    weights: Vec<f64>,
}

#[callsheet::actor]
impl Ballast {
    fn new(bytes: usize) -> Self {
        Self { count: 0, weights: (0..bytes / size_of::<f64>()).map(|index| (index as f64).sqrt()).collect() }
    }

    fn bump(&mut self) -> u64 {
        self.count += 1;
        self.count
    }
}

fn kill(pid: u32) -> Result<()> {
    kill_process(Pid::from_raw(pid as i32).ok_or_else(|| Error::other("a process has no id"))?, Signal::KILL)
        .map_err(Error::other)
}

/// The median time of a lone call in microseconds, and the rate of a burst.
fn time_calls(client: &Client, durability: Durability) -> Result<[f64; 2]> {
    const SINGLE: u64 = 1000;
    const BURST: u64 = 30_000;
    let counter = Ballast::spawn(&client.with_durability(durability), 0)?;
    let call_us = median_us(SINGLE, |i| check(counter.bump().wait()? == i + 1, "a call"))?;
    let (seconds, counts) = timed(|| client.gather((0..BURST).map(|_| counter.bump()).collect::<Vec<_>>()))?;
    check(counts.into_iter().eq(SINGLE + 1..=SINGLE + BURST), "a burst of calls")
        .map(|()| [call_us, BURST as f64 / seconds])
}

pub fn logged(figures: &mut Figures) -> Result<()> {
    let Bench { client, .. } = &Bench::warm()?;
    let [logged_us, logged_per_s, plain_us, plain_per_s] = repeat(|| {
        let ([logged_us, logged_per_s], [plain_us, plain_per_s]) =
            (time_calls(client, Durability::Logged)?, time_calls(client, Durability::Plain)?);
        Ok([logged_us, logged_per_s, plain_us, plain_per_s])
    })?;
    figures.set_against("logged_call_us", logged_us, "plain_call_us", plain_us);
    figures.set_against("logged_calls_per_s", logged_per_s, "plain_calls_per_s", plain_per_s);
    Ok(())
}

/// From the kill of a logged actor's host to the actor's next answer.
pub fn recovery(figures: &mut Figures) -> Result<()> {
    const CALLS: u64 = 1000;
    let [seconds] = repeat(|| {
        let Bench { client, .. } = &Bench::warm()?;
        let actor = Ballast::spawn(&client.with_durability(Durability::Logged), STATE_BYTES)?;
        client.wait((0..CALLS).map(|_| actor.bump()).collect::<Vec<_>>())?;
        let status = client.status().wait()?;
        let host = status.workers.iter().find(|worker| Some(&worker.name) == status.actors[0].worker.as_ref());
        let pid = host.ok_or_else(|| Error::other("the actor has no host"))?.pid;
        let (seconds, count) = timed(|| kill(pid).and_then(|()| actor.bump().wait()))?;
        check(count == CALLS + 1 && client.recoveries(&actor).count == 1, "a recovered actor").map(|()| [seconds])
    })?;
    figures.set("logged_recovery_s", seconds);
    Ok(())
}

fn journalled() -> Result<(Bench, tempfile::TempDir)> {
    let state = tempfile::Builder::new().prefix("callsheet-bench-").tempdir()?;
    let cluster =
        LocalCluster::builder().with_n_workers(2).with_threads_per_worker(1).with_state_dir(state.path()).start()?;
    Ok((Bench { client: cluster.client()?, cluster }, state))
}

pub fn journal(figures: &mut Figures) -> Result<()> {
    const TASKS: u64 = 100_000;
    let bare = LocalCluster::builder().with_n_workers(2).with_threads_per_worker(1).with_restart_scheduler(false);
    let bare = bare.start()?;
    let (durable, temporary, without) = (journalled()?, Bench::warm()?, bare.client()?);
    // The releases of one round are not left to slow the next.
    let measure = |client: &Client| {
        rate(client, TASKS, || client.map(inc, 0..TASKS)).and_then(|rate| client.status().wait().map(|_| rate))
    };
    let [durable, temporary, without] =
        repeat(|| Ok([measure(&durable.0.client)?, measure(&temporary.client)?, measure(&without)?]))?;
    figures.set_against("journal_tasks_per_s", durable, "no_journal_tasks_per_s", without);
    figures.set_against("temporary_journal_tasks_per_s", temporary, "no_journal_tasks_per_s", without);
    Ok(())
}

/// From the kill of a scheduler with a million tasks, half of them finished, to the result of a new one.
pub fn restart(figures: &mut Figures) -> Result<()> {
    const HALF: u64 = 500_000;
    let (bench, state) = &journalled()?;
    let client = &bench.client;
    let finished = client.map(inc, 0..HALF);
    client.wait(&finished)?;
    let gate = client.with_resource("nobody's", 1.0).submit(inc, 0);
    let _waiting = client.map(inc, (0..HALF - 1).map(|_| &gate));
    let before = client.status().wait()?;
    figures.set("restart_journal_mb", std::fs::metadata(state.path().join("journal"))?.len() as f64 / 1e6);
    let (seconds, result) = timed(|| {
        kill(before.scheduler_pid)?;
        while client.status().wait_timeout(Duration::from_secs(60))?.scheduler_pid == before.scheduler_pid {}
        client.submit(inc, &finished[7]).wait()
    })?;
    let after = client.status().wait()?.tasks;
    check(result == 9 && (after.done, after.waiting) == (HALF, HALF - 1), "a restarted scheduler")?;
    figures.set("restart_s", seconds);
    Ok(())
}
