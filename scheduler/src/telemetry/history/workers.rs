//! What each worker is running, using and printing, as it last reported.

use std::sync::Arc;

use callsheet_protocol::ids::{PeerId, Ref, Run};
use callsheet_protocol::measurements::{Line, Report, Usage};
use callsheet_protocol::ring::Ring;
use callsheet_protocol::transfers::{Direction, TransferKind};
use callsheet_protocol::views::{LogLine, Sample};

use super::stream::OpenSpans;
use crate::core::{Core, clipped};
use crate::telemetry::Telemetry;

const LOG_LINES_KEPT: usize = 200;
const LINE_BYTES_MAX: usize = 1_000;

pub struct WorkerStats {
    pub name: Arc<str>,
    pub joined: f64,
    /// With lane and start. Some may have finished since.
    pub running: Vec<(Run, u32, f64)>,
    pub lanes: OpenSpans,
    pub executed: u64,
    /// Incoming and outgoing.
    pub transferred_bytes: (u64, u64),
    pub latest: Sample,
    pub executors: u32,
    /// The worker's incoming and outgoing totals at that sample.
    transferred: (u64, u64),
    pub log: Ring<Arc<LogLine>>,
}

impl WorkerStats {
    pub fn new(name: &str, joined: f64) -> Self {
        Self {
            name: name.into(),
            joined,
            running: Vec::new(),
            lanes: OpenSpans::default(),
            executed: 0,
            transferred_bytes: (0, 0),
            latest: Sample { time: joined, ..Sample::default() },
            executors: 0,
            transferred: (0, 0),
            log: Ring::new(LOG_LINES_KEPT),
        }
    }
}

impl Telemetry {
    fn record_usage(&mut self, core: &Core, id: PeerId, usage: Usage) {
        let (time, worker, stats) = (core.seconds(), &core.workers()[&id], self.worker_stats(id));
        let (incoming, outgoing) = stats.transferred_bytes;
        let rate = |total: u64, before| total.saturating_sub(before) as f64 / (time - stats.latest.time).max(0.05);
        stats.latest = Sample {
            time,
            worker: Arc::clone(&stats.name),
            cores: usage.cores,
            memory_bytes: usage.memory_bytes,
            stored_bytes: worker.stored_bytes,
            spilled_bytes: worker.memory.spilled_bytes.min(worker.stored_bytes),
            incoming_rate: rate(incoming, stats.transferred.0),
            outgoing_rate: rate(outgoing, stats.transferred.1),
        };
        (stats.executors, stats.transferred) = (usage.executors, (incoming, outgoing));
        let sample = stats.latest.clone();
        self.samples.push(sample);
    }

    pub fn record_line(&mut self, id: PeerId, line: &Line) {
        let (source, stats) = (line.source.map(|(source, _)| source), self.worker_stats(id));
        let line = Arc::new(LogLine {
            time: line.time,
            worker: Arc::clone(&stats.name),
            stream: line.stream,
            source: source.map(|source| match source {
                Ref::Task(task) => task.to_string(),
                Ref::Actor(actor) => actor.to_string(),
            }),
            text: clipped(&line.text, LINE_BYTES_MAX),
        });
        stats.log.push(Arc::clone(&line));
        if let Some(source) = source {
            self.printed.push((source, line));
        }
    }

    pub fn on_report(&mut self, core: &Core, id: PeerId, report: Report) {
        self.worker_stats(id).transferred_bytes = (report.incoming_bytes, report.outgoing_bytes);
        self.worker_stats(id).running = report.running;
        if let Some(usage) = report.usage {
            self.record_usage(core, id, usage);
        }
        report.actors.into_iter().for_each(|actor| self.actors.add_report(actor, core.seconds()));
        for logged in report.transfers {
            let is_worker = self.names.worker_names.contains_key(&logged.peer);
            if (logged.direction, logged.kind, is_worker) == (Direction::Incoming, TransferKind::Block, true) {
                self.record_fetch(core, id, &logged);
            }
            let peer = self.names.name_of(logged.peer);
            let transfer = logged.named(&core.workers()[&id].name, &peer, is_worker);
            self.transfers.push(transfer);
        }
    }

    pub(super) fn worker_stats(&mut self, id: PeerId) -> &mut WorkerStats {
        self.workers.get_mut(&id).expect("only present workers report")
    }
}
