//! The dashboard's copy of the cluster's telemetry.
//!
//! Nothing runs in the background. The first reader to find a part stale refreshes it, and the rest share that answer.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use callsheet_client::telemetry::Status;
use callsheet_client::{Client, Data, Remote};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use crate::refusal::Refusal;
use crate::transfer_log::TransferLog;

const TRANSFERS_AGE_MAX: Duration = Duration::from_millis(25);
/// A status lists every worker and actor, so it is the dearer question.
const STATUS_AGE_MAX: Duration = Duration::from_millis(250);
/// Ends a refresh even if the log grows as fast as it is read.
const PAGES_PER_REFRESH_MAX: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Mirror {
    client: Client,
    run: String,
    status: Mutex<Part<Status>>,
    transfers: Mutex<Part<TransferLog>>,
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

impl Mirror {
    pub fn new(client: Client) -> Self {
        let run = format!("{:x}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros());
        Self { client, run, status: Mutex::default(), transfers: Mutex::default() }
    }

    /// Tells this scheduler from an earlier one at the same address, whose cursors mean nothing here.
    pub fn run(&self) -> &str {
        &self.run
    }

    pub async fn status(&self) -> Result<MappedMutexGuard<'_, Status>, Refusal> {
        let mut part = self.status.lock().await;
        if part.is_older_than(STATUS_AGE_MAX) {
            part.value = answer(self.client.status()).await?;
            // The link holds the token, which the cookie keeps from scripts.
            part.value.dashboard = None;
            part.refreshed = Some(Instant::now());
        }
        Ok(MutexGuard::map(part, |part| &mut part.value))
    }

    pub async fn transfers(&self) -> Result<MappedMutexGuard<'_, TransferLog>, Refusal> {
        let mut part = self.transfers.lock().await;
        if part.is_older_than(TRANSFERS_AGE_MAX) {
            for _ in 0..PAGES_PER_REFRESH_MAX {
                let page = answer(self.client.transfers(part.value.end())).await?;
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

async fn answer<T: Data>(question: Remote<T>) -> Result<T, Refusal> {
    match tokio::time::timeout(PATIENCE, question).await {
        Ok(answer) => answer.map_err(|error| Refusal::unavailable(format!("the scheduler cannot be asked: {error}"))),
        Err(_) => Err(Refusal::unavailable(format!("the scheduler did not answer within {PATIENCE:?}; try again"))),
    }
}
