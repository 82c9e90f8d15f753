//! Samples what the worker and its executors use.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use callsheet_os::heap::POOLED_BYTES;
use callsheet_os::shared_memory::Segment;
use callsheet_os::usage::Footprint;
use callsheet_protocol::ids::ActorId;
use callsheet_protocol::measurements::Usage;

#[derive(Default)]
pub(crate) struct Sampler {
    last: Option<(Instant, BTreeMap<u32, Duration>)>,
}

impl Sampler {
    pub fn sample(&mut self, executors: Vec<(u32, Footprint, Option<ActorId>)>) -> Usage {
        let actor_bytes =
            executors.iter().filter_map(|(_, used, actor)| Some(((*actor)?, used.private_bytes))).collect();
        let others = executors.iter().filter(|(.., actor)| actor.is_none());
        let executor_bytes = others.map(|(_, used, _)| used.private_bytes).sum();
        let (count, own) = (executors.len() as u32, std::process::id());
        let executors = executors.into_iter().map(|(pid, footprint, _)| (pid, footprint));
        let all: Vec<_> = executors.chain(Footprint::of(own).map(|footprint| (own, footprint))).collect();
        let times = all.iter().map(|(pid, footprint)| (*pid, footprint.processor_time)).collect();
        let cores = self.last.replace((Instant::now(), times)).map_or(0.0, |(then, before)| {
            let used = all
                .iter()
                .map(|(pid, now)| now.processor_time.saturating_sub(before.get(pid).copied().unwrap_or_default()));
            used.sum::<Duration>().div_duration_f64(then.elapsed())
        });
        let private: u64 = all.iter().map(|(_, footprint)| footprint.private_bytes).sum();
        let (memory_bytes, pool_bytes) = (private + Segment::bytes_open(), POOLED_BYTES.load(Ordering::Relaxed) as u64);
        Usage { cores, memory_bytes, executors: count, executor_bytes, actor_bytes, pool_bytes }
    }
}
