//! The most of each thing that a cluster is meant to hold.

use callsheet::Result;
use callsheet::prelude::*;
use callsheet_os::usage::Resident;

use super::footprint::{memory_bytes, memory_rise};
use super::tasks::inc;
use super::{Bench, Figures, check, need_memory, timed};

const MEMORY_BYTES_MIN: u64 = 12_000_000_000;
/// A large value is zeros but for a mark this often, so that only its receiver needs the memory.
const MARK_EVERY: usize = 100_000_000;

struct Cell(u64);

#[callsheet::actor]
impl Cell {
    fn new(value: u64) -> Self {
        Self(value)
    }

    fn get(&self) -> u64 {
        self.0
    }
}

#[callsheet::task]
fn filled(byte: u8) -> Vec<u8> {
    // Too large to ride with its task's report.
    vec![byte; 5000]
}

#[callsheet::task]
fn add_firsts(values: Vec<&Vec<u8>>) -> u64 {
    values.iter().map(|value| u64::from(value[0])).sum()
}

#[callsheet::task]
fn marked(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    bytes.iter_mut().rev().step_by(MARK_EVERY).for_each(|byte| *byte = 1);
    bytes
}

#[callsheet::task]
fn count_marks(bytes: &[u8]) -> (usize, usize) {
    (bytes.len(), bytes.iter().rev().step_by(MARK_EVERY).filter(|byte| **byte == 1).count())
}

pub fn all(figures: &mut Figures) -> Result<()> {
    need_memory("capacity", MEMORY_BYTES_MIN)?;
    [actors, inputs, value, queue].iter().try_for_each(|measure| measure(figures))
}

fn queue(figures: &mut Figures) -> Result<()> {
    const TASKS: u64 = 10_000_000;
    let cluster = LocalCluster::builder().with_n_workers(0).start()?;
    let client = cluster.client()?;
    let (seconds, (_futures, status)) = timed(|| Ok((client.map(inc, 0..TASKS), client.status().wait()?)))?;
    check(status.tasks.queued == TASKS, "the count of queued tasks")?;
    figures.set("queue_10m_s", seconds);
    figures.set("queue_10m_scheduler_gb", memory_bytes(status.scheduler_pid, Resident::Peak)? as f64 / 1e9);
    figures.set("queue_10m_client_gb", memory_bytes(std::process::id(), Resident::Now)? as f64 / 1e9);
    Ok(())
}

fn actors(figures: &mut Figures) -> Result<()> {
    const ACTORS: u64 = 100_000;
    let Bench { client, .. } = &Bench::warm()?;
    let start_and_call = || {
        let cells = (0..ACTORS).map(|value| Cell::spawn(client, value)).collect::<Result<Vec<_>>>()?;
        client.gather(cells.iter().map(|cell| cell.get())).map(|values| (cells, values))
    };
    let (bytes, (seconds, (_cells, values))) = memory_rise(|| timed(start_and_call))?;
    check(values.into_iter().eq(0..ACTORS), "the actors")?;
    figures.set("actors_100k_s", seconds);
    figures.set("actors_100k_gb", bytes / 1e9);
    Ok(())
}

fn inputs(figures: &mut Figures) -> Result<()> {
    let (Bench { client, .. }, bytes) = (&Bench::warm()?, (0..100_000).map(|index| index as u8));
    let (seconds, total) = timed(|| client.submit(add_firsts, client.map(filled, bytes.clone())).wait())?;
    check(total == bytes.map(u64::from).sum::<u64>(), "a task with many inputs")?;
    figures.set("inputs_100k_s", seconds);
    Ok(())
}

fn value(figures: &mut Figures) -> Result<()> {
    const BYTES: usize = 10_000_000_000;
    let cluster = LocalCluster::builder().with_threads_per_worker(1).with_memory_limit(0).start()?;
    let client = cluster.client()?;
    let bytes = client.with_workers(["worker-0"]).submit(marked, BYTES);
    let (seconds, found) = timed(|| client.with_workers(["worker-1"]).submit(count_marks, &bytes).wait())?;
    check(found == (BYTES, BYTES / MARK_EVERY), "a large value")?;
    figures.set("value_10gb_s", seconds);
    Ok(())
}
