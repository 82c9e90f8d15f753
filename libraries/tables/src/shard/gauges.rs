//! What a shard measures about its own traffic. It is not part of a durable shard's state.

use callsheet::board::{Board, Cell};
use serde::{Deserialize, Serialize};

use super::{Origin, Place};

/// One shard's figures. Traffic, staleness and skew start afresh when a durable shard comes back on another worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShardStatistics {
    /// The worker that it is on.
    pub worker: String,
    /// Rows that have been written. An array table keeps up to 1,024 values in a row.
    pub rows: u64,
    /// The memory of its keys, rows, solver's state and index.
    pub bytes: u64,
    /// Pushes that it has taken.
    pub pushes: u64,
    /// Pushes that it has ignored, because an earlier attempt at their task had made them.
    pub repeats: u64,
    /// Keys that have been read.
    pub keys_read: u64,
    /// Keys that have been pushed to.
    pub keys_pushed: u64,
    /// Bytes of keys and values, in and out.
    pub traffic_bytes: u64,
    /// The mean number of pushes that were applied between a caller's read of a batch and its push for it.
    pub staleness: f64,
    /// The most that there were.
    pub staleness_max: u64,
    /// The keys that it was sent, over those that an even split would have sent it.
    pub skew: f64,
}

#[derive(Default)]
pub(super) struct Gauges {
    totals: ShardStatistics,
    /// By a caller's tag, the pushes that had been applied when it last read.
    last_reads: Vec<Option<u64>>,
    staleness_sum: u64,
    staleness_count: u64,
    even_share: f64,
}

impl Gauges {
    pub fn count_get(&mut self, origin: Origin, keys: usize, values: usize, applied: u64) {
        self.totals.keys_read += keys as u64;
        self.count_traffic(origin, keys, values);
        self.last_reads.resize(self.last_reads.len().max(usize::from(origin.tag) + 1), None);
        self.last_reads[usize::from(origin.tag)] = Some(applied);
    }

    pub fn count_push(&mut self, origin: Origin, keys: usize, values: usize, applied: u64) {
        self.totals.keys_pushed += keys as u64;
        self.count_traffic(origin, keys, values);
        if let Some(read) = self.last_reads.get_mut(usize::from(origin.tag)).and_then(Option::take) {
            self.staleness_sum += applied - read;
            self.staleness_count += 1;
            self.totals.staleness_max = self.totals.staleness_max.max(applied - read);
        }
    }

    fn count_traffic(&mut self, origin: Origin, keys: usize, values: usize) {
        self.totals.traffic_bytes += (keys * size_of::<u64>() + values * size_of::<f32>()) as u64;
        self.even_share += f64::from(origin.even_share);
    }

    pub fn statistics(&self) -> ShardStatistics {
        let keys = (self.totals.keys_read + self.totals.keys_pushed) as f64;
        ShardStatistics {
            worker: callsheet::worker_name().unwrap_or_default(),
            staleness: self.staleness_sum as f64 / self.staleness_count.max(1) as f64,
            skew: if self.even_share > 0.0 { keys / self.even_share } else { 1.0 },
            ..self.totals.clone()
        }
    }
}

pub(super) fn show(place: &Place, statistics: &ShardStatistics) {
    let cells = [
        ("rows", Cell::count(statistics.rows)),
        ("memory", Cell::bytes(statistics.bytes)),
        ("traffic", Cell::bytes(statistics.traffic_bytes)),
        ("staleness", Cell::number(statistics.staleness)),
        ("skew", Cell::number(statistics.skew)),
        ("pushes", Cell::count(statistics.pushes)),
        ("worker", Cell::text(&statistics.worker)),
    ];
    let shards = Board::current().table(format_args!("Shards of {}", place.table));
    shards.set(format_args!("shard {}", place.index), cells);
}
