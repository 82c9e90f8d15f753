//! What a worker tells the scheduler about its memory and its disk.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::ids::{JobId, Run};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemoryNews {
    /// Sent when it has changed.
    State(Box<MemoryState>),
    /// The result could not be read back from disk, and is no longer here.
    Damaged(Run),
    /// A copy or an upload was refused for this reason, or else its source was out of reach.
    NotStored(Run, Option<Error>),
    /// Tasks of the job have held their slots for this much longer, waiting for room or for the disk.
    Waited(JobId, Duration),
    /// An executor was replaced, because this function had left so many bytes behind in it.
    Leaked { job: JobId, function: String, bytes: u64 },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryState {
    /// Results that are on disk and not in memory.
    pub spilled_bytes: u64,
    /// Since the worker started.
    pub written_bytes: u64,
    pub read_bytes: u64,
    /// Whether tasks are held back for lack of room.
    pub is_paused: bool,
    /// Why spilling cannot make room, with the remedy.
    pub trouble: Option<String>,
}
