//! One word of memory that a worker shares with an executor, saying how far through a batch that is.
//!
//! The executor claims each task before it starts it, and the worker can take back the unclaimed ones. So the worker
//! knows exactly which task was running when an executor crashed, and needs no answer from one that hangs.

use std::sync::atomic::Ordering::SeqCst;

use crate::sys::SharedWord;

/// Either end's view of the word.
pub struct Gauge(pub SharedWord);

/// What the word says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// Counts the batches, or an actor's calls.
    pub batch: u32,
    /// Tasks that have been claimed.
    pub started: u16,
    /// Tasks that may be.
    pub limit: u16,
}

impl Reading {
    fn pack(self) -> u64 {
        u64::from(self.batch) << 32 | u64::from(self.started) << 16 | u64::from(self.limit)
    }

    fn unpack(word: u64) -> Self {
        Self { batch: (word >> 32) as u32, started: (word >> 16) as u16, limit: word as u16 }
    }
}

impl Gauge {
    /// What it says now.
    pub fn read(&self) -> Reading {
        Reading::unpack(self.0.load(SeqCst))
    }

    /// Overwrites it.
    pub fn set(&self, reading: Reading) {
        self.0.store(reading.pack(), SeqCst);
    }

    /// Claims the next task of this batch, unless it has been taken back.
    pub fn claim(&self, batch: u32) -> bool {
        let next = |now: Reading| {
            (now.batch == batch && now.started < now.limit).then(|| Reading { started: now.started + 1, ..now })
        };
        self.0.fetch_update(SeqCst, SeqCst, |word| next(Reading::unpack(word)).map(Reading::pack)).is_ok()
    }

    /// Takes back the unclaimed tasks beyond the first `kept`, and says how many are left to the executor.
    pub fn retract(&self, kept: u16) -> u16 {
        let cut = |word| {
            let now = Reading::unpack(word);
            Reading { limit: now.limit.min(now.started.max(kept)), ..now }
        };
        let (Ok(before) | Err(before)) = self.0.fetch_update(SeqCst, SeqCst, |word| Some(cut(word).pack()));
        cut(before).limit
    }
}
