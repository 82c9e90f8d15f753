//! Jobs as they are kept on disk: the answers that the scheduler gave about each when it had ended.

use callsheet_protocol::Result;
use callsheet_protocol::board::Contents;
use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::JobId;
use callsheet_protocol::ring::Ring;
use callsheet_protocol::views::{
    Actors, Diagnosis, Errors, Inspection, JobDetail, JobLogs, Page, Profile, ProfileFilter, Progress,
};
use serde::{Deserialize, Serialize};

use super::reports::narrowed;
use super::{Telemetry, View};
use crate::core::encode;

/// Of each log, the newest that belong to the job.
const RECORDS_MAX: usize = 5_000;
const KEYS_PER_TRANSFER_MAX: usize = 4;
/// A job is saved when it ends, and again once workers' last reports of it are in.
const SECOND_SAVE_SECONDS: f64 = 2.0;

/// A job that has ended, without its logs.
#[derive(Serialize, Deserialize)]
pub struct SavedJob {
    pub(crate) detail: JobDetail,
    diagnosis: Diagnosis,
    errors: Errors,
    pub(super) board: Contents,
    actors: Actors,
    profile: Profile,
}

impl Telemetry {
    pub fn restore_saved(&mut self, jobs: Vec<(SavedJob, Buffer)>) {
        self.saved.extend(jobs.into_iter().map(|job| (job.0.detail.job.id, job)));
    }

    pub fn take_unsaved(&mut self, now: f64, count: usize, is_last_call: bool) -> Vec<JobId> {
        let is_settled = |ended: f64| is_last_call || now >= ended + SECOND_SAVE_SECONDS;
        let is_due = |job: &&super::history::jobs::JobRecord| {
            job.ended.is_some_and(|ended| job.saves < 1 + u8::from(is_settled(ended)))
                && self.jobs.is_listed(job)
                && !self.saved.contains_key(&job.id)
        };
        let due: Vec<_> = self.jobs.records.values().filter(is_due).take(count).map(|job| job.id).collect();
        for &id in &due {
            let job = &mut self.jobs.records[self.jobs.by_id[&id]];
            job.saves = 1 + u8::from(job.ended.is_some_and(is_settled));
            self.close_spans();
            self.sweep_board(id);
        }
        due
    }

    /// `None` unless it is about one saved job. What the journal has brought back of such a job is only a part.
    pub(super) fn saved_answer(&self, inspection: &Inspection) -> Option<Result<Payload>> {
        let saved = |job: &JobId| self.saved.get(job).map(|(saved, _)| saved);
        Some(match inspection {
            Inspection::Diagnosis(job) => encode(Ok(&saved(job)?.diagnosis)),
            Inspection::Errors(Some(job)) => encode(Ok(&saved(job)?.errors)),
            Inspection::Actors(Some(job)) => encode(Ok(&saved(job)?.actors)),
            Inspection::Contents(job) => encode(Ok(&saved(job)?.board)),
            Inspection::Progress(Some(job)) => encode(Ok(Progress { groups: saved(job)?.detail.groups.clone() })),
            Inspection::Profile(filter) => encode(Ok(narrowed(&saved(&filter.job?)?.profile, filter))),
            Inspection::SavedLogs(job) => Ok(Payload::message_pack(self.saved.get(job)?.1.clone())),
            _ => return None,
        })
    }
}

impl View<'_> {
    pub fn save(&self, id: JobId) -> Result<(SavedJob, JobLogs)> {
        let (history, job) = (self.history, self.history.job_record(id)?);
        let period = job.started..=job.ended.unwrap_or(f64::INFINITY);
        let mut logs = JobLogs {
            spans: newest(&history.spans, |span| span.job == id),
            transfers: newest(&history.transfers, |it| it.stop >= *period.start() && it.start <= *period.end()),
            samples: newest(&history.samples, |sample| period.contains(&sample.time)),
            workers: self.workers_view(),
        };
        logs.transfers.records.iter_mut().for_each(|transfer| transfer.keys.truncate(KEYS_PER_TRANSFER_MAX));
        let saved = SavedJob {
            detail: self.detail_of(job),
            diagnosis: self.diagnosis(id)?,
            errors: self.errors(Some(id)),
            board: history.board_contents(id),
            actors: self.actors_view(Some(id)),
            profile: self.profile(&ProfileFilter { job: Some(id), ..ProfileFilter::default() }),
        };
        Ok((saved, logs))
    }
}

fn newest<T: Clone>(log: &Ring<T>, is_wanted: impl Fn(&T) -> bool) -> Page<T> {
    let (missed, all) = log.since(0);
    let wanted: Vec<_> = all.filter(|record| is_wanted(record)).collect();
    let cut = wanted.len().saturating_sub(RECORDS_MAX);
    let records = wanted[cut..].iter().copied().cloned().collect();
    Page { records, cursor: log.end(), missed: missed + cut as u64, more: false }
}
