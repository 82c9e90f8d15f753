//! The cost of a task.

use callsheet::Result;
use callsheet::prelude::*;

use super::limits::BarePeer;
use super::{Bench, Figures, check, median_us, repeat, timed};

#[callsheet::task]
pub fn inc(x: u64) -> u64 {
    x + 1
}

#[callsheet::task]
fn add(x: u64, y: u64) -> u64 {
    x + y
}

pub fn round_trip(figures: &mut Figures) -> Result<()> {
    let (Bench { client, .. }, peer) = (&Bench::warm()?, BarePeer::start()?);
    let [own, bare] = repeat(|| {
        let own = median_us(300, |i| check(client.submit(inc, i).wait()? == i + 1, "a task"))?;
        Ok([own, peer.round_trip_us()?])
    })?;
    figures.set_against("round_trip_us", own, "bare_round_trip_us", bare);
    Ok(())
}

/// Tasks per second, from submitting `count` of them to having their results and having dropped their futures.
pub fn rate(client: &Client, count: u64, submit: impl FnOnce() -> Vec<Remote<u64>>) -> Result<f64> {
    let (seconds, results) = timed(|| client.gather(submit()))?;
    check(results.into_iter().eq(1..=count), "a batch of tasks").map(|()| count as f64 / seconds)
}

pub fn throughput(figures: &mut Figures) -> Result<()> {
    const TASKS: u64 = 10_000;
    let Bench { client, .. } = &Bench::warm()?;
    let [mapped] = repeat(|| Ok([rate(client, TASKS, || client.map(inc, 0..TASKS))?]))?;
    let [looped] = repeat(|| Ok([rate(client, TASKS, || (0..TASKS).map(|i| client.submit(inc, i)).collect())?]))?;
    figures.set("tasks_per_s", mapped);
    figures.set("submit_loop_tasks_per_s", looped);
    Ok(())
}

/// Isolated tasks take the same path as those of a program that was sent to the workers.
pub fn executor(figures: &mut Figures) -> Result<()> {
    const TASKS: u64 = 10_000;
    let Bench { client, .. } = &Bench::warm()?;
    let isolated = client.with_isolation(true);
    let [apart, linked] = repeat(|| {
        Ok([rate(client, TASKS, || isolated.map(inc, 0..TASKS))?, rate(client, TASKS, || client.map(inc, 0..TASKS))?])
    })?;
    figures.set_against("executor_tasks_per_s", apart, "linked_tasks_per_s", linked);
    let [round_trip_us] =
        repeat(|| Ok([median_us(300, |i| check(isolated.submit(inc, i).wait()? == i + 1, "a task"))?]))?;
    figures.set("executor_round_trip_us", round_trip_us);
    Ok(())
}

pub fn tree(figures: &mut Figures) -> Result<()> {
    const LEAVES: u64 = 4096;
    let Bench { client, .. } = &Bench::warm()?;
    let [tasks_per_s] = repeat(|| {
        let (seconds, total) = timed(|| {
            let mut level = client.map(inc, 0..LEAVES);
            while level.len() > 1 {
                level = client.map(add, level.chunks(2).map(|pair| (&pair[0], &pair[1])));
            }
            level[0].wait()
        })?;
        check(total == LEAVES * (LEAVES + 1) / 2, "the tree").map(|()| [(2 * LEAVES - 1) as f64 / seconds])
    })?;
    figures.set("tree_tasks_per_s", tasks_per_s);
    Ok(())
}
