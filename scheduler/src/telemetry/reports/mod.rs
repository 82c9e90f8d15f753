//! Answers viewers' queries.

mod cluster;
mod diagnosis;
mod explain;
mod findings;
mod jobs;
mod memory;
mod profile;
mod search;
mod status;
mod task;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ring::Ring;
use callsheet_protocol::transfers::{Transfer, TransferPage};
use callsheet_protocol::views::{Inspection, Page};
use callsheet_protocol::{Error, Result};

pub(super) use self::profile::narrowed;
use super::Telemetry;
use super::history::jobs::unknown_job;
use crate::actors::Actors;
use crate::coordination::Coordination;
use crate::core::{Core, encode};

/// Keeps one answer from holding up scheduling for more than a millisecond or two.
const RECORDS_PER_PAGE: usize = 2_000;

fn page<T: Clone>(log: &Ring<T>, cursor: u64) -> Page<T> {
    let (missed, newer) = log.since(cursor);
    let left_over = newer.len().saturating_sub(RECORDS_PER_PAGE) as u64;
    let records = newer.take(RECORDS_PER_PAGE).cloned().collect();
    Page { records, cursor: log.end() - left_over, missed, more: left_over > 0 }
}

/// All that a report may read.
pub struct View<'a> {
    core: &'a Core,
    actors: &'a Actors,
    coordination: &'a Coordination,
    warnings: &'a [String],
    pub(super) history: &'a Telemetry,
}

impl Telemetry {
    pub fn view<'a>(
        &'a self,
        core: &'a Core,
        actors: &'a Actors,
        coordination: &'a Coordination,
        warnings: &'a [String],
    ) -> View<'a> {
        View { core, actors, coordination, warnings, history: self }
    }

    pub(super) fn close_spans(&mut self) {
        self.workers.iter_mut().for_each(|(_, worker)| worker.lanes.close(&mut self.spans));
    }

    /// Closes open spans, or drops a board's orphaned rows, if the inspection is about to show them.
    pub fn prepare(&mut self, inspection: &Inspection) {
        let board = match *inspection {
            Inspection::Spans { .. } => return self.close_spans(),
            Inspection::Contents(job) => Some(job),
            Inspection::Board { job, .. } => job.or_else(|| self.newest_board()),
            _ => None,
        };
        if let Some(job) = board {
            self.sweep_board(job);
        }
    }
}

fn transfer_page(transfers: &Ring<Transfer>, cursor: u64) -> TransferPage {
    let (Page { records, cursor, missed, more }, mut page) = (page(transfers, cursor), TransferPage::default());
    (page.transfers, page.cursor, page.missed, page.more) = (records, cursor, missed, more);
    page
}

impl View<'_> {
    pub fn inspect(&self, inspection: Inspection) -> Result<Payload> {
        if let Some(answer) = self.history.saved_answer(&inspection) {
            return answer;
        }
        match inspection {
            Inspection::Status => encode(Ok(self.status())),
            Inspection::Explain(task) => encode(self.explain(task)),
            Inspection::Transfers { cursor } => encode(Ok(transfer_page(&self.history.transfers, cursor))),
            Inspection::Spans { cursor } => encode(Ok(page(&self.history.spans, cursor))),
            Inspection::Usage { cursor } => encode(Ok(page(&self.history.samples, cursor))),
            Inspection::Running { worker, job } => encode(Ok(self.running(worker.as_deref(), job))),
            Inspection::Workers => encode(Ok(self.workers_view())),
            Inspection::Worker(name) => encode(self.worker_detail(&name)),
            Inspection::Actors(job) => encode(Ok(self.actors_view(job))),
            Inspection::Actor(actor) => encode(self.actor_view(actor)),
            Inspection::Jobs => encode(Ok(self.jobs_view())),
            Inspection::Job(job) => encode(self.job_detail(&job)),
            Inspection::Progress(job) => encode(Ok(self.progress(job))),
            Inspection::Diagnosis(job) => encode(self.diagnosis(job)),
            Inspection::Tasks(search) => encode(Ok(self.search(&search))),
            Inspection::Task(task) => encode(self.task_detail(task)),
            Inspection::Errors(job) => encode(Ok(self.errors(job))),
            Inspection::Contents(job) => encode(Ok(self.history.board_contents(job))),
            Inspection::Board { job, unless } => encode(self.history.job_board(job, unless)),
            Inspection::Rounds { job, unless } => encode(Ok(self.history.rounds(job, unless))),
            Inspection::Profile(filter) => encode(Ok(self.profile(&filter))),
            Inspection::Memory(worker) => encode(self.memory(worker.as_deref())),
            Inspection::SavedLogs(job) => Err(unknown_job(job)),
            Inspection::Totals => encode(Ok(self.totals())),
            Inspection::CancelJob(_) => Err(Error::other("a view cannot cancel a job")),
        }
    }
}
