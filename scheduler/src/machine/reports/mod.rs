//! What the scheduler is told by workers' telemetry, and what it answers to queries.

mod cluster;
mod diagnosis;
mod explain;
mod findings;
mod jobs;
mod search;
mod status;
mod task;

use std::collections::BTreeMap;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::measurements::Report;
use callsheet_protocol::messages::{Query, ToClient, ToWorker};
use callsheet_protocol::ring::Ring;
use callsheet_protocol::status::Incident;
use callsheet_protocol::transfers::{Direction, Transfer, TransferKind, TransferPage};
use callsheet_protocol::views::{Inspection, Page};
use callsheet_protocol::{Error, Result};
use serde::Serialize;

use super::{Breach, Machine};

/// Twice what a dashboard shows by default in both directions together.
const TRANSFERS_KEPT: usize = 40_000;
/// Keeps one answer from holding up scheduling for more than a millisecond or two.
const RECORDS_PER_PAGE: usize = 2_000;
/// Records can name a worker or an executor after it has left.
const NAMES_KEPT: usize = 100_000;
const INCIDENTS_KEPT: usize = 100;
const INCIDENT_BYTES_MAX: usize = 1_000;

pub(super) struct Reports {
    dashboard: Option<String>,
    pid: u32,
    transfers: Ring<Transfer>,
    incidents: Ring<Incident>,
    worker_names: BTreeMap<PeerId, String>,
    /// The worker of each executor.
    parents: BTreeMap<PeerId, PeerId>,
}

impl Default for Reports {
    fn default() -> Self {
        Self::new(None, 0)
    }
}

impl Reports {
    pub fn new(dashboard: Option<String>, pid: u32) -> Self {
        Self {
            dashboard,
            pid,
            transfers: Ring::new(TRANSFERS_KEPT),
            incidents: Ring::new(INCIDENTS_KEPT),
            worker_names: BTreeMap::new(),
            parents: BTreeMap::new(),
        }
    }

    pub fn remember_worker(&mut self, id: PeerId, name: &str) {
        self.worker_names.insert(id, name.to_owned());
        if self.worker_names.len() > NAMES_KEPT {
            self.worker_names.pop_first();
        }
    }

    pub fn remember_executor(&mut self, id: PeerId, worker: PeerId) {
        self.parents.insert(id, worker);
        if self.parents.len() > NAMES_KEPT {
            self.parents.pop_first();
        }
    }

    /// The worker of an executor, and otherwise the peer itself.
    pub fn parent_of(&self, peer: PeerId) -> PeerId {
        self.parents.get(&peer).copied().unwrap_or(peer)
    }

    /// The name of a peer, which may have left.
    pub fn name_of(&self, peer: PeerId) -> String {
        let worker = self.worker_names.get(&self.parent_of(peer));
        worker.cloned().unwrap_or_else(|| format!("client-{}", peer.0))
    }

    fn transfer_page(&self, cursor: u64) -> TransferPage {
        let (Page { records, cursor, missed, more }, mut page) =
            (page(&self.transfers, cursor), TransferPage::default());
        (page.transfers, page.cursor, page.missed, page.more) = (records, cursor, missed, more);
        page
    }
}

fn page<T: Clone>(log: &Ring<T>, cursor: u64) -> Page<T> {
    let (missed, newer) = log.since(cursor);
    let left_over = newer.len().saturating_sub(RECORDS_PER_PAGE) as u64;
    let records = newer.take(RECORDS_PER_PAGE).cloned().collect();
    Page { records, cursor: log.end() - left_over, missed, more: left_over > 0 }
}

impl Machine {
    pub(super) fn note_incident(&mut self, text: String) {
        tracing::info!("{text}");
        self.keep_incident(&text);
    }

    pub(super) fn warn_of_incident(&mut self, text: String) {
        tracing::warn!("{text}");
        self.keep_incident(&text);
    }

    fn keep_incident(&mut self, text: &str) {
        let mut incident = Incident::default();
        (incident.time, incident.text) = (self.seconds(), super::history::clipped(text, INCIDENT_BYTES_MAX));
        self.reports.incidents.push(incident);
    }

    pub(super) fn on_report(&mut self, id: PeerId, report: Report) {
        self.out.worker(id, ToWorker::Clock { echo: report.clock, scheduler: self.now.as_secs_f64() });
        self.worker(id).transferred_bytes = (report.incoming_bytes, report.outgoing_bytes);
        self.worker(id).watch.running = report.running;
        report.usage.inspect(|&usage| self.record_usage(id, usage));
        report.actors.into_iter().for_each(|actor| self.history.actors.add_report(actor, self.now.as_secs_f64()));
        for logged in report.transfers {
            let is_worker = self.reports.worker_names.contains_key(&logged.peer);
            if (logged.direction, logged.kind, is_worker) == (Direction::Incoming, TransferKind::Block, true) {
                self.placement.speeds.learn(logged.peer, id, logged.total, logged.stop - logged.start);
                self.record_fetch(id, &logged);
            }
            let peer = self.reports.name_of(logged.peer);
            let transfer = logged.named(&self.workers[&id].name, &peer, is_worker);
            self.reports.transfers.push(transfer);
        }
    }

    pub(super) fn on_query(&mut self, peer: PeerId, request: u64, query: Query) -> Result<(), Breach> {
        match query {
            Query::Barrier => self.answer(peer, request, Ok(())),
            Query::HandOver(returned) => {
                self.hand_over(peer, &returned);
                self.answer(peer, request, Ok(()));
            }
            Query::Coordinate(asked) => self.coordination.on_request((peer, request), *asked),
            Query::Inspect(inspection) => self.inspect(peer, request, inspection),
            Query::Ask(workers, question) => self.ask(peer, request, &workers, &question),
            Query::Holdings(tasks) => self.answer(peer, request, Ok(self.holdings(tasks))),
            Query::Restart => self.restart(peer, request),
            Query::Shutdown => {
                self.answer(peer, request, Ok(()));
                self.out.effects.push(super::Effect::Stop);
            }
            Query::FindActor(name, function) => self.answer(peer, request, self.find_actor(&name, &function)),
            Query::Workers(count) => {
                self.directory.awaited.insert((count, peer, request));
                self.answer_awaited_workers();
            }
            Query::Spawn(spawn) => {
                let (actor, name) = (spawn.actor, spawn.name.clone());
                self.spawn_actor(peer, *spawn)?;
                self.answer(peer, request, self.was_spawned(actor, name.as_deref()));
            }
            Query::Spawned(actor, name) => self.answer(peer, request, self.was_spawned(actor, name.as_deref())),
            Query::Retire(workers) => self.retire(peer, request, &workers),
        }
        Ok(())
    }

    fn inspect(&mut self, peer: PeerId, request: u64, inspection: Inspection) {
        match inspection {
            Inspection::Status => self.answer(peer, request, Ok(self.status())),
            Inspection::Explain(task) => self.answer(peer, request, self.explain(task)),
            Inspection::Transfers { cursor } => self.answer(peer, request, Ok(self.reports.transfer_page(cursor))),
            Inspection::Spans { cursor } => {
                self.workers.iter_mut().for_each(|(_, worker)| worker.watch.lanes.close(&mut self.history.spans));
                self.answer(peer, request, Ok(page(&self.history.spans, cursor)));
            }
            Inspection::Usage { cursor } => self.answer(peer, request, Ok(page(&self.history.samples, cursor))),
            Inspection::Running { worker, job } => self.answer(peer, request, Ok(self.running(worker.as_deref(), job))),
            Inspection::Workers => self.answer(peer, request, Ok(self.workers_view())),
            Inspection::Worker(name) => self.answer(peer, request, self.worker_detail(&name)),
            Inspection::Actors(job) => self.answer(peer, request, Ok(self.actors_view(job))),
            Inspection::Actor(actor) => self.answer(peer, request, self.actor_view(actor)),
            Inspection::Jobs => self.answer(peer, request, Ok(self.jobs_view())),
            Inspection::Job(job) => self.answer(peer, request, self.job_detail(&job)),
            Inspection::Progress(job) => self.answer(peer, request, Ok(self.progress(job))),
            Inspection::Diagnosis(job) => self.answer(peer, request, self.diagnosis(job)),
            Inspection::Tasks(search) => self.answer(peer, request, Ok(self.search(&search))),
            Inspection::Task(task) => self.answer(peer, request, self.task_detail(task)),
            Inspection::Errors(job) => self.answer(peer, request, Ok(self.errors(job))),
            Inspection::Contents(job) => {
                let contents = self.board_contents(job);
                self.answer(peer, request, Ok(contents));
            }
            Inspection::Board { job, unless } => {
                let board = self.job_board(job, unless);
                self.answer(peer, request, board);
            }
            Inspection::Rounds { job, unless } => self.answer(peer, request, Ok(self.rounds(job, unless))),
            Inspection::Totals => self.answer(peer, request, Ok(self.totals())),
            Inspection::CancelJob(job) => self.cancel_job(peer, request, job),
        }
    }

    pub(super) fn answer(&mut self, peer: PeerId, request: u64, answer: Result<impl Serialize>) {
        let outcome =
            answer.and_then(|answer| rmp_serde::to_vec(&answer).map_err(Error::other)).map(Payload::message_pack);
        self.out.client(peer, ToClient::Answer { request, outcome });
    }
}
