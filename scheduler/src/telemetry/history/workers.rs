//! What each worker is running, using and printing, as it last reported.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use callsheet_protocol::ids::{ActorId, PeerId, Ref, Run};
use callsheet_protocol::measurements::{Line, Report, Usage};
use callsheet_protocol::ring::Ring;
use callsheet_protocol::transfers::{Direction, LoggedTransfer, Transfer, TransferKind};
use callsheet_protocol::views::{Holding, LogLine, Sample};

use super::jobs::GroupKey;
use super::meters::{Meters, Running};
use super::stream::OpenSpans;
use crate::core::{Core, clipped};
use crate::telemetry::Telemetry;

const LOG_LINES_KEPT: usize = 200;
const LINE_BYTES_MAX: usize = 1_000;
const HOLDINGS_PER_SAMPLE_MAX: usize = 6;

pub struct WorkerStats {
    pub name: Arc<str>,
    pub joined: f64,
    pub running: BTreeMap<Run, Running>,
    /// The bytes of results that it holds.
    pub stored: BTreeMap<GroupKey, u64>,
    pub actor_bytes: Vec<(ActorId, u64)>,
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
            running: BTreeMap::new(),
            stored: BTreeMap::new(),
            actor_bytes: Vec::new(),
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
        let mut held: Vec<_> =
            self.workers[&id].stored.iter().map(|(group, bytes)| (Reverse(*bytes), *group)).collect();
        held.sort_unstable();
        let holding = |&(Reverse(bytes), group): &(Reverse<u64>, GroupKey)| {
            self.jobs.groups.get(group).map(|group| Holding { job: group.job, name: Arc::clone(&group.name), bytes })
        };
        let holdings = held.iter().take(HOLDINGS_PER_SAMPLE_MAX).filter_map(holding).collect();
        let (time, worker, stats) = (core.seconds(), &core.workers()[&id], self.worker_stats(id));
        let spilled_bytes = worker.memory.spilled_bytes.min(worker.stored_bytes);
        // A result may take less than its size, if it shares pages or has never written them.
        let mut worker_bytes = usage.memory_bytes;
        let actor_bytes = usage.actor_bytes.iter().fold(0, |sum, (_, bytes)| bytes.saturating_add(sum));
        let parts = [actor_bytes, usage.executor_bytes, worker.stored_bytes - spilled_bytes, usage.pool_bytes];
        let [actor_bytes, executor_bytes, result_bytes, pool_bytes] = parts.map(|part| {
            let part = part.min(worker_bytes);
            worker_bytes -= part;
            part
        });
        let (incoming, outgoing) = stats.transferred_bytes;
        let rate = |total: u64, before| total.saturating_sub(before) as f64 / (time - stats.latest.time).max(0.05);
        stats.latest = Sample {
            time,
            worker: Arc::clone(&stats.name),
            cores: usage.cores,
            memory_bytes: usage.memory_bytes,
            stored_bytes: worker.stored_bytes,
            spilled_bytes,
            result_bytes,
            actor_bytes,
            executor_bytes,
            pool_bytes,
            worker_bytes,
            holdings,
            incoming_rate: rate(incoming, stats.transferred.0),
            outgoing_rate: rate(outgoing, stats.transferred.1),
        };
        (stats.executors, stats.actor_bytes, stats.transferred) =
            (usage.executors, usage.actor_bytes, (incoming, outgoing));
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
        self.record_running(core, id, &report.running);
        if let Some(usage) = report.usage {
            self.record_usage(core, id, usage);
        }
        report.actors.into_iter().for_each(|actor| self.record_actor_report(actor, core.seconds()));
        report.transfers.into_iter().for_each(|logged| self.record_transfer(core, id, logged));
    }

    fn record_running(&mut self, core: &Core, id: PeerId, reported: &[(Run, u32, f64)]) {
        let (before, meters) = (std::mem::take(&mut self.worker_stats(id).running), self.jobs.meters(core.seconds()));
        before.values().for_each(|run| self.jobs.uncount_running(run));
        for &(run, lane, start) in reported.iter().filter(|(run, ..)| core.workers()[&id].runs.contains_key(run)) {
            let holds_slot = !matches!(core.waits().target_of(Ref::Task(run.task)), Some(Ref::Task(_)));
            // The meters have only now come to count what it had run before this report.
            let first_seen = || Meters { used: meters.used + (meters.time - start), ..meters };
            let seen = before.get(&run).map_or_else(first_seen, |running| running.seen);
            let running = Running { lane, start, holds_slot, seen };
            self.jobs.count_running(&running);
            if let Some(repeated) = self.worker_stats(id).running.insert(run, running) {
                self.jobs.uncount_running(&repeated);
            }
        }
    }

    /// Between workers, only the receiver knows when the bytes have arrived, so its record stands for both ends.
    fn record_transfer(&mut self, core: &Core, id: PeerId, logged: LoggedTransfer) {
        let is_worker = self.names.worker_names.contains_key(&logged.peer);
        let is_mirrored = is_worker && logged.kind != TransferKind::Call;
        match (is_mirrored, logged.direction, logged.kind) {
            (true, Direction::Outgoing, _) => return,
            (true, _, TransferKind::Block) => self.record_fetch(core, id, &logged),
            _ => {}
        }
        let peer = self.names.name_of(logged.peer);
        let mut transfer = logged.named(&core.workers()[&id].name, &peer, is_worker);
        for key in &mut transfer.keys {
            if let Some((group, label)) = self.identity_of(core, key.key) {
                (key.name, key.label) = (self.jobs.groups.get(group).map(|group| Arc::clone(&group.name)), label);
            }
        }
        if is_mirrored {
            let mut sent = Transfer::clone(&transfer);
            (sent.worker, sent.peer, sent.direction) = (peer, transfer.worker.clone(), Direction::Outgoing);
            self.transfers.push(sent);
        }
        self.transfers.push(transfer);
    }

    pub(super) fn worker_stats(&mut self, id: PeerId) -> &mut WorkerStats {
        self.workers.get_mut(&id).expect("only present workers report")
    }
}
