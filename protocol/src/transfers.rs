//! The records of the transfer logs.

use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::ids::{PeerId, Run, TaskId};

/// What a transfer that took no measurable time counts as, in seconds.
const ZERO_DURATION: f64 = 0.5;
const KEYS_MAX: usize = 64;

/// This machine's clock, in seconds since 1970.
pub fn wall_clock() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0.0, |since| since.as_secs_f64())
}

/// Which way the bytes went, as seen from the worker that logged them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// To the worker.
    Incoming,
    /// From the worker.
    Outgoing,
}

/// What was carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TransferKind {
    /// Results or scattered values.
    Block,
    /// Arguments and replies of actor calls, summed over a short interval.
    Call,
    /// The state of an actor.
    Snapshot,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Incoming => "incoming",
            Self::Outgoing => "outgoing",
        })
    }
}

impl fmt::Display for TransferKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Block => "block",
            Self::Call => "call",
            Self::Snapshot => "snapshot",
        })
    }
}

/// A transfer as its worker logs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedTransfer {
    /// Which of the two logs it is in.
    pub direction: Direction,
    /// The other end.
    pub peer: PeerId,
    /// What was carried.
    pub kind: TransferKind,
    /// The first results carried, with their sizes.
    pub keys: Vec<(TaskId, u64)>,
    /// How many results were carried.
    pub key_count: u32,
    /// All the bytes.
    pub total: u64,
    /// Seconds since 1970.
    pub start: f64,
    /// Seconds since 1970.
    pub stop: f64,
}

/// One entry in a worker's incoming or outgoing log. Times are seconds since 1970 on the scheduler's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transfer {
    /// The name of the worker that logged it.
    pub worker: String,
    /// Which of its two logs this is in.
    pub direction: Direction,
    /// The name of the worker or client at the other end.
    pub peer: String,
    /// Whether the other end is a worker, which then logs the same bytes in the other direction.
    pub peer_is_worker: bool,
    /// What was carried.
    pub kind: TransferKind,
    /// The results carried, up to 64 of them. Empty for actor calls.
    pub keys: Vec<TransferKey>,
    /// How many results were carried.
    pub key_count: u32,
    /// Bytes.
    pub total: u64,
    /// When it began.
    pub start: f64,
    /// When it ended.
    pub stop: f64,
    /// Halfway between the two.
    pub middle: f64,
    /// Seconds. A transfer that took no measurable time counts as half a second.
    pub duration: f64,
    /// Bytes per second.
    pub bandwidth: f64,
}

/// One result within a [`Transfer`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TransferKey {
    /// The task that made it.
    pub key: TaskId,
    /// Bytes.
    pub size: u64,
    /// That task's name, if the scheduler still knew it.
    pub name: Option<Arc<str>>,
    /// The key that Python gave it.
    pub label: Option<Arc<str>>,
}

impl LoggedTransfer {
    /// The record of results that began to move at `start` and have just arrived or left.
    pub fn of_blocks(direction: Direction, peer: PeerId, results: &[(Run, u64)], start: f64) -> Self {
        Self {
            direction,
            peer,
            kind: TransferKind::Block,
            keys: results.iter().take(KEYS_MAX).map(|(result, size)| (result.task, *size)).collect(),
            key_count: results.len() as u32,
            total: results.iter().map(|(_, size)| size).sum(),
            start,
            stop: wall_clock(),
        }
    }

    /// An actor's snapshot that has just finished its way to or from its backup.
    pub fn of_snapshot(direction: Direction, peer: PeerId, total: u64, start: f64) -> Self {
        Self { kind: TransferKind::Snapshot, total, ..Self::of_blocks(direction, peer, &[], start) }
    }

    /// Gives both ends their names, and works out the derived figures.
    pub fn named(self, worker: &str, peer: &str, peer_is_worker: bool) -> Transfer {
        let Self { direction, kind, keys, key_count, total, start, stop, .. } = self;
        let duration = if stop > start { stop - start } else { ZERO_DURATION };
        Transfer {
            worker: worker.to_owned(),
            direction,
            peer: peer.to_owned(),
            peer_is_worker,
            kind,
            keys: keys.into_iter().map(|(key, size)| TransferKey { key, size, name: None, label: None }).collect(),
            key_count,
            total,
            start,
            stop,
            middle: start.midpoint(stop),
            duration,
            bandwidth: total as f64 / duration,
        }
    }
}

/// A stretch of the cluster's transfer log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TransferPage {
    /// The records, in the order in which the scheduler received them.
    pub transfers: Vec<Transfer>,
    /// Where the next page starts.
    pub cursor: u64,
    /// How many records before these had already rolled out of the log.
    pub missed: u64,
    /// Whether the log already holds further records.
    pub more: bool,
}
