//! A job's views, gathered to be saved as a file.

mod html;
mod trace;

use std::time::{Duration, Instant};

use callsheet_client::{Client, Data};
use callsheet_protocol::board::{JobBoard, Revised};
use callsheet_protocol::transfers::Transfer;
use callsheet_protocol::views::{
    Actors, Diagnosis, Errors, Inspection, JobDetail, JobLogs, Jobs, Page, Profile, ProfileFilter, Running, Sample,
    Span,
};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::Scope;

use crate::log::Record;

const PATIENCE: Duration = Duration::from_secs(30);
/// Ends the reading of a log that grows as fast as it is read.
const PAGES_MAX: usize = 100;
/// Samples come once a second, so a short job has them only just outside its own time.
const SAMPLE_MARGIN: f64 = 1.5;

/// What the scheduler knows of one job.
pub struct Report {
    running: Running,
    detail: JobDetail,
    diagnosis: Diagnosis,
    logs: JobLogs,
    profile: Profile,
    actors: Actors,
    errors: Errors,
    board: JobBoard,
}

impl Report {
    /// Reads the job with this id or name, or else the newest.
    pub fn gather(client: &Client, job: Option<&str>) -> Result<Self> {
        let job = match job {
            Some(job) => job.to_owned(),
            None => {
                let none =
                    || Error::new(ErrorKind::NotFound, "the cluster has run no job yet; submit some tasks first");
                ask::<Jobs>(client, Inspection::Jobs)?.jobs.first().ok_or_else(none)?.id.to_string()
            }
        };
        let detail: JobDetail = ask(client, Inspection::Job(job))?;
        let id = detail.job.id;
        let profile = Scope::of(client).profile(ProfileFilter { job: Some(id), ..Default::default() }, deadline())?;
        // Before the logs, so that a task which ends meanwhile is in one or the other.
        let running: Running = ask(client, Inspection::Running { worker: None, job: Some(id) })?;
        let (from, until) = (detail.job.started, detail.job.ended.unwrap_or(running.now));
        let around = from - SAMPLE_MARGIN..=until + SAMPLE_MARGIN;
        let logs = match ask(client, Inspection::SavedLogs(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => JobLogs {
                spans: read(client, |span: &Span| span.job == id)?,
                transfers: read(client, |transfer: &Transfer| transfer.stop >= from && transfer.start <= until)?,
                samples: read(client, |sample: &Sample| around.contains(&sample.time))?,
                workers: ask(client, Inspection::Workers)?,
            },
            saved => saved?,
        };
        Ok(Self {
            running,
            detail,
            diagnosis: ask(client, Inspection::Diagnosis(id))?,
            logs,
            profile,
            actors: ask(client, Inspection::Actors(Some(id)))?,
            errors: ask(client, Inspection::Errors(Some(id)))?,
            board: ask::<Revised<JobBoard>>(client, Inspection::Board { job: Some(id), unless: None })?
                .value
                .unwrap_or_default(),
        })
    }

    /// The job's name, such as `train.py`.
    pub fn job_name(&self) -> &str {
        &self.detail.job.name
    }

    /// How many of the job's finished tasks had already left the task stream.
    pub fn tasks_missed(&self) -> u64 {
        let shown = self.logs.spans.records.iter().map(|span| u64::from(span.tasks)).sum();
        if self.logs.spans.missed > 0 { self.detail.job.tasks.done.saturating_sub(shown) } else { 0 }
    }
}

fn ask<T: Data>(client: &Client, inspection: Inspection) -> Result<T> {
    Scope::of(client).inspect(inspection).take(deadline())
}

fn deadline() -> Option<Instant> {
    Some(Instant::now() + PATIENCE)
}

/// A whole log as one page.
fn read<T: Record>(client: &Client, is_wanted: impl Fn(&T) -> bool) -> Result<Page<T>> {
    let mut whole = Page { records: Vec::new(), cursor: 0, missed: 0, more: false };
    for _ in 0..PAGES_MAX {
        let page: Page<T> = ask::<T::Page>(client, T::question(whole.cursor))?.into();
        whole.records.extend(page.records.into_iter().filter(&is_wanted));
        (whole.cursor, whole.missed) = (page.cursor, whole.missed + page.missed);
        if !page.more {
            break;
        }
    }
    Ok(whole)
}
