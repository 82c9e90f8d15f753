//! One word of memory that a worker shares with an executor, saying how far through a batch that is.
//!
//! The executor claims each task before it starts it, and the worker can take back the unclaimed ones. So the worker
//! knows exactly which task was running when an executor crashed, and needs no answer from one that hangs.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use callsheet_os::shared_memory::{FileAddress, Mapping, memory_file};

/// Either end's view of the word.
pub struct Gauge {
    file: File,
    mapping: Mapping,
}

/// What the word says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The worker's end.
    pub fn create() -> io::Result<Self> {
        let file = memory_file("callsheet-gauge")?;
        file.set_len(size_of::<u64>() as u64)?;
        Self::map(file)
    }

    /// The executor's end.
    pub fn open(address: FileAddress) -> io::Result<Self> {
        Self::map(File::options().read(true).write(true).open(address.path())?)
    }

    fn map(file: File) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::shared(&file, size_of::<u64>())?, file })
    }

    /// Where the executor finds it.
    pub fn address(&self) -> FileAddress {
        FileAddress::of(&self.file)
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and both processes use it only atomically.
        unsafe { self.mapping.start().cast().as_ref() }
    }

    /// What it says now.
    pub fn read(&self) -> Reading {
        Reading::unpack(self.word().load(SeqCst))
    }

    /// Overwrites it.
    pub fn set(&self, reading: Reading) {
        self.word().store(reading.pack(), SeqCst);
    }

    /// Claims the next task of this batch, unless it has been taken back.
    pub fn claim(&self, batch: u32) -> bool {
        let next = |now: Reading| {
            (now.batch == batch && now.started < now.limit).then(|| Reading { started: now.started + 1, ..now })
        };
        self.word().fetch_update(SeqCst, SeqCst, |word| next(Reading::unpack(word)).map(Reading::pack)).is_ok()
    }

    /// Takes back the unclaimed tasks beyond the first `kept`, and says how many are left to the executor.
    pub fn retract(&self, kept: u16) -> u16 {
        let cut = |word| {
            let now = Reading::unpack(word);
            Reading { limit: now.limit.min(now.started.max(kept)), ..now }
        };
        let (Ok(before) | Err(before)) = self.word().fetch_update(SeqCst, SeqCst, |word| Some(cut(word).pack()));
        cut(before).limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_either_claimed_or_taken_back() {
        let worker = Gauge::create().unwrap();
        let executor = Gauge::open(worker.address()).unwrap();
        worker.set(Reading { batch: 7, started: 0, limit: 5 });
        assert!(!executor.claim(6) && executor.claim(7) && executor.claim(7));
        assert_eq!(worker.retract(1), 2);
        assert!(!executor.claim(7));
    }
}
