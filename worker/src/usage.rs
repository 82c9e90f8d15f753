//! Samples what the worker and its executors use.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use callsheet_os::shared_memory::Segment;
use callsheet_os::usage::Footprint;
use callsheet_protocol::measurements::Usage;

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
