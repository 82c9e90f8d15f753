//! A report in Chrome's JSON trace format, which Perfetto opens. A worker is a process there, and a lane a thread.

use std::collections::BTreeMap;

use callsheet_protocol::transfers::{Direction, Transfer};
use callsheet_protocol::views::{RunningTask, Sample, Span};
use serde_json::{Value, json};

use super::Report;

struct Trace<'a> {
    /// What counts as time zero.
    origin: f64,
    events: Vec<Value>,
    processes: BTreeMap<&'a str, u64>,
    /// Where each thread's last slice ends. Slices that partly overlap would be dropped by the viewer.
    threads: BTreeMap<u64, u64>,
}

impl Report {
    /// A trace of the job's tasks, and of the transfers, processor time and memory of the same period.
    pub fn trace(&self) -> String {
        let running: Vec<_> = self.running.tasks.iter().map(|task| so_far(task, self.running.now)).collect();
        let (events, processes, threads) = Default::default();
        let mut trace = Trace { origin: self.detail.job.started, events, processes, threads };
        let mut spans: Vec<_> = self.logs.spans.records.iter().chain(&running).collect();
        spans.sort_by(|a, b| a.start.total_cmp(&b.start));
        spans.into_iter().for_each(|span| trace.span(span));
        self.logs.transfers.records.iter().enumerate().for_each(|(id, transfer)| trace.transfer(id, transfer));
        self.logs.samples.records.iter().for_each(|sample| trace.sample(sample));
        let about = json!({ "job": self.detail.job.id, "name": self.job_name(), "started": trace.origin });
        json!({ "traceEvents": trace.events, "displayTimeUnit": "ms", "otherData": about }).to_string()
    }
}

fn so_far(running: &RunningTask, stop: f64) -> Span {
    let RunningTask { task, name, job, worker, lane, start } = running.clone();
    let (tasks, compute, (failed, cancelled, mixed, transfer, actor_wait, lent)) =
        (1, stop - start, Default::default());
    Span {
        worker,
        lane,
        job,
        name,
        task,
        tasks,
        failed,
        cancelled,
        mixed,
        start,
        stop,
        transfer,
        compute,
        actor_wait,
        lent,
    }
}

impl<'a> Trace<'a> {
    /// Leaves each worker more threads than it can have lanes.
    const IDS_PER_PROCESS: u64 = 10_000;

    fn microseconds(&self, time: f64) -> u64 {
        ((time - self.origin) * 1e6).round() as u64
    }

    fn process(&mut self, worker: &'a str) -> u64 {
        let next = (self.processes.len() as u64 + 1) * Self::IDS_PER_PROCESS;
        *self.processes.entry(worker).or_insert_with(|| {
            self.events.push(json!({ "ph": "M", "name": "process_name", "pid": next, "args": { "name": worker } }));
            next
        })
    }

    fn slice(&mut self, span: &'a Span, (category, name): (&str, &str), (start, stop): (f64, f64), args: Value) {
        let (pid, start, stop) = (self.process(&span.worker), self.microseconds(start), self.microseconds(stop));
        let tid = pid + 1 + u64::from(span.lane);
        let end = self.threads.entry(tid).or_insert_with(|| {
            let args = json!({ "name": format!("lane {}", span.lane) });
            self.events.push(json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args }));
            0
        });
        let start = start.max(*end);
        *end = stop.max(start);
        self.events.push(json!({
            "ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": *end - start,
            "args": args,
        }));
    }

    fn span(&mut self, span: &'a Span) {
        let Span { task, tasks, failed, start, stop, transfer, compute, actor_wait, lent, .. } = *span;
        if tasks == 1 && transfer > 0.0 {
            self.slice(span, ("transfer", "waiting for inputs"), (start - transfer, start), json!({ "task": task }));
        }
        let name = if span.mixed { format!("{} and others", span.name) } else { span.name.to_string() };
        let args = json!({
            "task": task, "tasks": tasks, "failed": failed,
            "compute_s": compute, "transfer_s": transfer, "actor_wait_s": actor_wait, "lent_s": lent,
        });
        self.slice(span, ("task", &name), (start, stop), args);
    }

    /// Transfers overlap freely, which only asynchronous events may.
    fn transfer(&mut self, id: usize, transfer: &'a Transfer) {
        let pid = self.process(&transfer.worker);
        let way = if transfer.direction == Direction::Incoming { "from" } else { "to" };
        let name = format!("{} {way} {}", transfer.kind, transfer.peer);
        let keys: Vec<_> = transfer.keys.iter().map(|key| key.key.to_string()).collect();
        let args = json!({ "bytes": transfer.total, "bytes_per_s": transfer.bandwidth, "keys": keys.join(" ") });
        for (phase, time, args) in [("b", transfer.start, args), ("e", transfer.stop.max(transfer.start), json!({}))] {
            self.events.push(json!({
                "ph": phase, "cat": "network", "name": name, "id2": { "local": format!("{id:#x}") },
                "pid": pid, "tid": pid, "ts": self.microseconds(time), "args": args,
            }));
        }
    }

    fn sample(&mut self, sample: &'a Sample) {
        let (pid, time) = (self.process(&sample.worker), self.microseconds(sample.time));
        let memory = json!({ "resident_bytes": sample.memory_bytes, "stored_bytes": sample.stored_bytes });
        for (name, args) in [("cpu", json!({ "cores": sample.cores })), ("memory", memory)] {
            self.events.push(json!({ "ph": "C", "name": name, "pid": pid, "tid": pid, "ts": time, "args": args }));
        }
    }
}
