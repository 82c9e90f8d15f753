//! The dashboard's copy of the cluster's telemetry.
//!
//! Nothing runs in the background. The first reader to find a part stale refreshes it, and the rest share that answer.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use callsheet_client::{Client, Data};
use callsheet_protocol::ids::{JobId, Ref};
use callsheet_protocol::status::Status;
use callsheet_protocol::transfers::Transfer;
use callsheet_protocol::views::{Inspection, JobDetail, Page, Sample, Span};
use callsheet_runtime::Scope;
use serde::Serialize;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use crate::board::Copies;
use crate::log::{Log, Record};
use crate::refusal::Refusal;

const VIEW_AGE_MAX: Duration = Duration::from_millis(250);
/// Of different questions; the oldest answer makes room.
const VIEWS_KEPT: usize = 64;
/// Ends a refresh even if the log grows as fast as it is read.
const PAGES_PER_REFRESH_MAX: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Mirror {
    client: Client,
    run: String,
    status: Mutex<Part<Status>>,
    transfers: Mutex<Part<Log<Transfer>>>,
    spans: Mutex<Part<Log<Span>>>,
    samples: Mutex<Part<Log<Sample>>>,
    /// Recent answers as JSON, oldest first.
    views: Mutex<Vec<(Inspection, Instant, String)>>,
    pub boards: Copies,
    pub rounds: Copies,
}

#[derive(Default)]
struct Part<T> {
    value: T,
    refreshed: Option<Instant>,
}

impl<T> Part<T> {
    fn is_older_than(&self, age: Duration) -> bool {
        self.refreshed.is_none_or(|refreshed| refreshed.elapsed() > age)
    }
}

pub type Fresh<'a, T> = Result<MappedMutexGuard<'a, T>, Refusal>;

impl Mirror {
    pub fn new(client: Client) -> Self {
        let run = format!("{:x}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros());
        let (status, transfers, spans, samples, views, boards, rounds) = Default::default();
        Self { client, run, status, transfers, spans, samples, views, boards, rounds }
    }

    /// Tells this scheduler from an earlier one at the same address, whose cursors mean nothing here.
    pub fn run(&self) -> &str {
        &self.run
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Asks the scheduler afresh.
    pub async fn ask<T: Data>(&self, inspection: Inspection) -> Result<T, Refusal> {
        Ok(patiently("the scheduler", Scope::of(&self.client).inspect(inspection).take_async()).await??)
    }

    /// The inner error is the worker's.
    pub async fn stack(&self, worker: &str, subject: Ref) -> Result<callsheet_client::Result<String>, Refusal> {
        patiently(worker, Scope::of(&self.client).stack_of(worker, subject)).await
    }

    /// The answer as JSON, shared with other readers.
    pub async fn view<T: Data + Serialize>(&self, inspection: Inspection) -> Result<String, Refusal> {
        let ask = async || serde_json::to_string(&self.ask::<T>(inspection.clone()).await?).map_err(Refusal::internal);
        self.shared(&inspection, ask).await
    }

    /// What `make` returns, unless it has only just been called for the same question.
    pub async fn shared(
        &self,
        question: &Inspection,
        make: impl AsyncFnOnce() -> Result<String, Refusal>,
    ) -> Result<String, Refusal> {
        let mut views = self.views.lock().await;
        views.retain(|(_, made, _)| made.elapsed() <= VIEW_AGE_MAX);
        if let Some((.., json)) = views.iter().find(|(asked, ..)| asked == question) {
            return Ok(json.clone());
        }
        let json = make().await?;
        if views.len() == VIEWS_KEPT {
            views.remove(0);
        }
        views.push((question.clone(), Instant::now(), json.clone()));
        Ok(json)
    }

    /// The job with this id or name.
    pub async fn job(&self, text: String) -> Result<JobId, Refusal> {
        Ok(self.ask::<JobDetail>(Inspection::Job(text)).await?.job.id)
    }

    /// For a parameter that may be absent.
    pub async fn job_named(&self, text: Option<String>) -> Result<Option<JobId>, Refusal> {
        Ok(if let Some(text) = text { Some(self.job(text).await?) } else { None })
    }

    pub async fn status(&self) -> Fresh<'_, Status> {
        let mut part = self.status.lock().await;
        if part.is_older_than(VIEW_AGE_MAX) {
            part.value = self.ask(Inspection::Status).await?;
            // The link holds the token, which the cookie keeps from scripts.
            part.value.dashboard = None;
            part.refreshed = Some(Instant::now());
        }
        Ok(MutexGuard::map(part, |part| &mut part.value))
    }

    pub async fn transfers(&self) -> Fresh<'_, Log<Transfer>> {
        self.caught_up(&self.transfers).await
    }

    pub async fn spans(&self) -> Fresh<'_, Log<Span>> {
        self.caught_up(&self.spans).await
    }

    pub async fn samples(&self) -> Fresh<'_, Log<Sample>> {
        self.caught_up(&self.samples).await
    }

    async fn caught_up<'a, T: Record>(&self, log: &'a Mutex<Part<Log<T>>>) -> Fresh<'a, Log<T>> {
        let mut part = log.lock().await;
        if part.is_older_than(T::AGE_MAX) {
            for _ in 0..PAGES_PER_REFRESH_MAX {
                let page: Page<T> = self.ask::<T::Page>(T::question(part.value.end())).await?.into();
                let more = page.more;
                part.value.append(page).map_err(Refusal::internal)?;
                if !more {
                    break;
                }
            }
            part.refreshed = Some(Instant::now());
        }
        Ok(MutexGuard::map(part, |part| &mut part.value))
    }
}

async fn patiently<T>(whom: &str, answer: impl IntoFuture<Output = T>) -> Result<T, Refusal> {
    let silence = |_| Refusal::unavailable(format!("{whom} did not answer within {PATIENCE:?}; try again"));
    tokio::time::timeout(PATIENCE, answer).await.map_err(silence)
}
