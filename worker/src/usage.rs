//! Samples what the worker and its executors use.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use callsheet_protocol::buffer::segment::Segment;
use callsheet_protocol::measurements::Usage;

use crate::children::Footprint;

#[derive(Default)]
pub(crate) struct Sampler {
    last: Option<(Instant, BTreeMap<u32, Duration>)>,
}

impl Sampler {
    pub fn sample(&mut self, executors: Vec<(u32, Footprint)>) -> Usage {
        let (count, own) = (executors.len() as u32, std::process::id());
        let all: Vec<_> = executors.into_iter().chain(Footprint::of(own).map(|footprint| (own, footprint))).collect();
        let times = all.iter().map(|(pid, footprint)| (*pid, footprint.processor_time)).collect();
        let cores = self.last.replace((Instant::now(), times)).map_or(0.0, |(then, before)| {
            let used = all
                .iter()
                .map(|(pid, now)| now.processor_time.saturating_sub(before.get(pid).copied().unwrap_or_default()));
            used.sum::<Duration>().div_duration_f64(then.elapsed())
        });
        let private: u64 = all.iter().map(|(_, footprint)| footprint.private_bytes).sum();
        Usage { cores, memory_bytes: private + Segment::bytes_open(), executors: count }
    }
}

/// Reads this process's memory in about a microsecond.
pub(crate) struct OwnMemory(Option<File>);

impl OwnMemory {
    pub fn open() -> Self {
        Self(File::open("/proc/self/statm").ok())
    }

    /// What is private to it, and the results that it shares with executors.
    pub fn bytes(&self) -> u64 {
        let mut text = [0; 128];
        let length = self.0.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        str::from_utf8(&text[..length]).ok().and_then(Footprint::private_bytes_in).unwrap_or(0) + Segment::bytes_open()
    }
}
