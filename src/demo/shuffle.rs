//! The step that moves blocks between workers: two of them each sum the same blocks, and must agree.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use callsheet::prelude::*;
use callsheet::telemetry::Direction;
use callsheet::{Error, Result, TaskId};
use indicatif::ProgressBar;

pub const BLOCKS_MAX: usize = 64;
/// Each block in flight exists three times, so few are.
const WAVE: usize = 4;
const LOG_PATIENCE: Duration = Duration::from_secs(5);
const LOG_POLL: Duration = Duration::from_millis(10);

#[callsheet::task(version = "1")]
fn centre(block: ArrayView2<f64>) -> Array2<f64> {
    &block - 0.5
}

/// The sum and the number of elements.
#[callsheet::task(version = "1")]
fn checksum(block: ArrayView2<f64>) -> (f64, usize) {
    (block.sum(), block.len())
}

/// Returns all the bytes between workers in the log, once that shows these blocks.
pub fn run(client: &Client, blocks: &[Remote<Array2<f64>>], mut log: Log, progress: &ProgressBar) -> Result<u64> {
    let workers: Vec<_> = client.status().wait()?.workers.into_iter().map(|worker| worker.name).collect();
    let prefer = |index: usize| client.with_other_workers(true).with_workers(workers.get(index % workers.len().max(1)));
    let pair = |turn: usize| [turn, turn + 1].map(prefer);
    let (mut sum, mut elements) = (0.0, 0);
    for (turn, wave) in blocks.chunks(WAVE).enumerate() {
        let centred = client.map(centre, wave);
        log.keys.extend(centred.iter().filter_map(Remote::id));
        let [here, there] = pair(turn).map(|worker| worker.map(checksum, &centred));
        let sums = client.gather(here)?;
        if sums != client.gather(there)? {
            return Err(Error::other("the check failed: a block changed on its way between workers"));
        }
        (sum, elements) = sums.iter().fold((sum, elements), |total, part| (total.0 + part.0, total.1 + part.1));
        progress.inc(wave.len() as u64);
    }
    // A uniform number has a variance of 1/12, and eight standard deviations do not happen.
    if sum.abs() > 8.0 * (elements as f64 / 12.0).sqrt() {
        return Err(Error::other(format!("the check failed: {elements} centred random numbers add up to {sum}")));
    }
    // Workers report their logs a few times a second.
    let (expected, began) = (if workers.len() > 1 { (elements * size_of::<f64>()) as u64 } else { 0 }, Instant::now());
    while log.catch_up(client)? < expected && began.elapsed() < LOG_PATIENCE {
        std::thread::sleep(LOG_POLL);
    }
    Ok(log.total_bytes)
}

#[derive(Default)]
pub struct Log {
    cursor: u64,
    keys: HashSet<TaskId>,
    /// Of those keys.
    bytes: u64,
    total_bytes: u64,
}

impl Log {
    pub fn from_now(client: &Client) -> Result<Self> {
        Ok(Self { cursor: client.transfers(u64::MAX).wait()?.cursor, ..Self::default() })
    }

    fn catch_up(&mut self, client: &Client) -> Result<u64> {
        loop {
            let page = client.transfers(self.cursor).wait()?;
            let arrivals = page.transfers.iter().filter(|t| t.direction == Direction::Incoming && t.peer_is_worker);
            self.total_bytes += arrivals.clone().map(|t| t.total).sum::<u64>();
            self.bytes += arrivals
                .flat_map(|t| &t.keys)
                .filter(|key| self.keys.contains(&key.key))
                .map(|key| key.size)
                .sum::<u64>();
            self.cursor = page.cursor;
            if !page.more {
                return Ok(self.bytes);
            }
        }
    }
}
