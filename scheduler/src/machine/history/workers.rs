//! What each worker is running, using and printing, as it last reported.

use std::collections::BTreeSet;
use std::sync::Arc;

use callsheet_protocol::ids::{PeerId, Ref, Run};
use callsheet_protocol::measurements::{Line, Usage};
use callsheet_protocol::ring::Ring;
use callsheet_protocol::views::{LogLine, Sample};

use super::clipped;
use super::stream::OpenSpans;
use crate::machine::{Machine, TaskKey};

const LOG_LINES_KEPT: usize = 200;
const LINE_BYTES_MAX: usize = 1_000;

pub(in crate::machine) struct Watch {
    pub name: Arc<str>,
    pub joined: f64,
    /// With lane and start. Some may have finished since.
    pub running: Vec<(Run, u32, f64)>,
    pub lanes: OpenSpans,
    pub by_size: BTreeSet<(u64, TaskKey)>,
    pub latest: Sample,
    pub executors: u32,
    /// The worker's incoming and outgoing totals at that sample.
    transferred: (u64, u64),
    pub log: Ring<Arc<LogLine>>,
}

impl Watch {
    pub fn new(name: &str, joined: f64) -> Self {
        Self {
            name: name.into(),
            joined,
            running: Vec::new(),
            lanes: OpenSpans::default(),
            by_size: BTreeSet::new(),
            latest: Sample { time: joined, ..Sample::default() },
            executors: 0,
            transferred: (0, 0),
            log: Ring::new(LOG_LINES_KEPT),
        }
    }
}

impl Machine {
    pub(in crate::machine) fn record_usage(&mut self, id: PeerId, usage: Usage) {
        let (time, worker) = (self.seconds(), self.worker(id));
        let ((incoming, outgoing), watch) = (worker.transferred_bytes, &mut worker.watch);
        let rate = |total: u64, before| total.saturating_sub(before) as f64 / (time - watch.latest.time).max(0.05);
        watch.latest = Sample {
            time,
            worker: Arc::clone(&watch.name),
            cores: usage.cores,
            memory_bytes: usage.memory_bytes,
            stored_bytes: worker.stored_bytes,
            spilled_bytes: worker.memory.spilled_bytes.min(worker.stored_bytes),
            incoming_rate: rate(incoming, watch.transferred.0),
            outgoing_rate: rate(outgoing, watch.transferred.1),
        };
        (watch.executors, watch.transferred) = (usage.executors, (incoming, outgoing));
        let sample = watch.latest.clone();
        self.history.samples.push(sample);
    }

    pub(in crate::machine) fn record_line(&mut self, id: PeerId, line: &Line) {
        let (source, watch) = (line.source.map(|(source, _)| source), &mut self.worker(id).watch);
        let line = Arc::new(LogLine {
            time: line.time,
            worker: Arc::clone(&watch.name),
            stream: line.stream,
            source: source.map(|source| match source {
                Ref::Task(task) => task.to_string(),
                Ref::Actor(actor) => actor.to_string(),
            }),
            text: clipped(&line.text, LINE_BYTES_MAX),
        });
        watch.log.push(Arc::clone(&line));
        source.inspect(|&source| self.history.printed.push((source, line)));
    }
}
