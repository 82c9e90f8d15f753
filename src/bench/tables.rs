//! Parameter tables: sparse steps, dense pulls, and the memory of many keys.

use callsheet::Result;
use callsheet::prelude::*;
use callsheet::tables::{ArrayTable, Initial, KeyValueTable, LocalTable, Solver, TableOptions};
use callsheet_os::usage::Resident;

use super::footprint::memory_bytes;
use super::limits::BarePeer;
use super::{Bench, Figures, check, repeat, timed};

const KEYS: u64 = 1_000_000;
const ROW: usize = 16;
const BATCH: u64 = 1000;
const TRAINERS: u64 = 2;
const STEPS: u64 = 1000;

pub fn tables(figures: &mut Figures) -> Result<()> {
    sparse_steps(figures)?;
    dense_pull(figures)?;
    figures.set("ten_million_keys_memory_over_data", memory_over_data(Solver::Adam, ROW, 3 * ROW + 1)?);
    figures.set("ten_million_counters_memory_over_data", memory_over_data(Solver::Add, 1, 1)?);
    Ok(())
}

fn from_zero() -> TableOptions {
    TableOptions::new().with_initial(Initial::Constant(0.0))
}

/// Keys that differ, since their spacing shares no factor with [`KEYS`].
fn batch(trainer: u64, step: u64) -> Vec<u64> {
    let random = (trainer * STEPS + step + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (start, spacing) = ((random >> 40) % KEYS, (random >> 16) % (KEYS / 10) * 10 + 1);
    (0..BATCH).map(|index| (start + index * spacing) % KEYS).collect()
}

#[callsheet::task]
fn pull_and_push(table: KeyValueTable, trainer: u64, steps: u64) -> Result<()> {
    let mut pushed = None;
    for keys in (0..steps).map(|step| batch(trainer, step)) {
        pushed = Some(table.add_async(&keys, &(table.get(&keys)? - 1.0))?);
    }
    pushed.map_or(Ok(()), |last| last.wait())
}

/// The table starts empty, so the time includes making its rows.
fn keys_per_s(client: &Client) -> Result<f64> {
    let table = KeyValueTable::create(client, ROW, &from_zero())?;
    let train = |steps| client.wait(client.map(pull_and_push, (0..TRAINERS).map(|trainer| (&table, trainer, steps))));
    train(10)?;
    let (seconds, ()) = timed(|| train(STEPS))?;
    let pushed: u64 = table.statistics()?.iter().map(|shard| shard.keys_pushed).sum();
    check(pushed == TRAINERS * (STEPS + 10) * BATCH, "the count of pushed keys")?;
    Ok((TRAINERS * STEPS * BATCH) as f64 / seconds)
}

fn in_process_keys_per_s() -> Result<f64> {
    let mut table = LocalTable::new(ROW, &from_zero())?;
    let mut batches = (0..STEPS).flat_map(|step| (0..TRAINERS).map(move |trainer| batch(trainer, step)));
    let (seconds, ()) = timed(|| batches.try_for_each(|keys| table.add(&keys, &(table.get(&keys) - 1.0))))?;
    check(table.get(&batch(0, 0)).iter().all(|&value| value > 0.0), "the table in this process")?;
    Ok((TRAINERS * STEPS * BATCH) as f64 / seconds)
}

fn sparse_steps(figures: &mut Figures) -> Result<()> {
    let Bench { client, .. } = &Bench::warm()?;
    let [sharded, in_process] = repeat(|| Ok([keys_per_s(client)?, in_process_keys_per_s()?]))?;
    figures.set_against("keys_per_s", sharded, "in_process_keys_per_s", in_process);
    Ok(())
}

fn dense_pull(figures: &mut Figures) -> Result<()> {
    const LENGTH: usize = 16_000_000;
    let (Bench { client, .. }, mut peer) = (&Bench::warm()?, BarePeer::start()?);
    let table = ArrayTable::create(client, LENGTH, &TableOptions::new().with_initial(Initial::Constant(1.0)))?;
    let [pull, bare] = repeat(|| {
        let (seconds, values) = timed(|| table.get())?;
        check(values.len() == LENGTH && values.iter().all(|&value| value == 1.0), "a dense pull")?;
        Ok([4e-9 * LENGTH as f64 / seconds, peer.gb_per_s(4 * LENGTH)?])
    })?;
    figures.set_against("dense_pull_gb_per_s", pull, "bare_pull_gb_per_s", bare);
    Ok(())
}

/// How far the workers' peak memory grows, over the bytes of the keys and of `words` for each.
fn memory_over_data(solver: Solver, row_length: usize, words: usize) -> Result<f64> {
    const COUNT: u64 = 10_000_000;
    const PUSH: u64 = 10_000;
    let Bench { client, .. } = &Bench::warm()?;
    let workers = client.status().wait()?.workers;
    let memory = |field| workers.iter().map(|worker| memory_bytes(worker.pid, field)).sum::<Result<u64>>();
    let before = memory(Resident::Now)?;
    let table = KeyValueTable::create(client, row_length, &from_zero().with_solver(solver))?;
    let ones = Array2::ones((PUSH as usize, row_length));
    for first in (0..COUNT).step_by(PUSH as usize) {
        table.add(&(first..first + PUSH).collect::<Vec<_>>(), &ones)?;
    }
    check(table.statistics()?.iter().map(|shard| shard.rows).sum::<u64>() == COUNT, "the count of rows")?;
    Ok((memory(Resident::Peak)? - before) as f64 / (COUNT * (8 + 4 * words as u64)) as f64)
}
