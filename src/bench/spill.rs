//! A job four times the size of its workers' memory.

use callsheet::prelude::*;
use callsheet::{Error, Result};
use callsheet_os::usage::Resident;

use super::footprint::memory_bytes;
use super::{Figures, check, timed};

const MEMORY_LIMIT: u64 = 500_000_000;
/// Of `f64`s: 4 GB.
const SHAPE: (usize, usize) = (25_000, 20_000);
const BLOCKS: usize = 100;
const SEED: u64 = 1;

pub fn rechunk(figures: &mut Figures) -> Result<()> {
    let cluster =
        LocalCluster::builder().with_n_workers(2).with_threads_per_worker(1).with_memory_limit(MEMORY_LIMIT).start()?;
    let client = cluster.client()?;
    let random = |block_shape| client.random_seeded::<f64>(SHAPE, block_shape, SEED);
    let (band_of_rows, band_of_columns) = ((SHAPE.0 / BLOCKS, SHAPE.1), (SHAPE.0, SHAPE.1 / BLOCKS));
    let short_of_disk =
        |error: Error| error.context("spill needs 12 GB of disk; name the other workloads to leave it out");
    let (persist_s, rows) = timed(|| random(band_of_rows).persist()).map_err(short_of_disk)?;
    let (rechunk_s, columns) = timed(|| rows.rechunk(band_of_columns).persist()).map_err(short_of_disk)?;
    // A seed gives the same elements however they are cut.
    let error = &columns - random(band_of_columns);
    check((&error * &error).max().wait()? == 0.0, "the rechunk")?;
    let workers = client.status().wait()?.workers;
    let peaks = workers.iter().map(|worker| memory_bytes(worker.pid, Resident::Peak)).collect::<Result<Vec<_>>>()?;
    let peak = peaks.into_iter().max().unwrap_or_default();
    figures.set_against("spill_peak_mb", peak as f64 / 1e6, "memory_limit_mb", MEMORY_LIMIT as f64 / 1e6);
    figures.set("spill_persist_s", persist_s);
    figures.set("spill_rechunk_s", rechunk_s);
    figures.set("spill_written_gb", workers.iter().map(|worker| worker.spill_written_bytes as f64 / 1e9).sum::<f64>());
    figures.set("spill_read_gb", workers.iter().map(|worker| worker.spill_read_bytes as f64 / 1e9).sum::<f64>());
    Ok(())
}
