//! The actor that sends the worker's telemetry to the scheduler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context};
use callsheet_protocol::messages::{FromWorker, ToScheduler};

use crate::worker::Worker;

/// Also the interval over which actor traffic is summed.
const INTERVAL: Duration = Duration::from_millis(50);
/// With nothing to report it still does so this often, which keeps its clock corrected.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Reporter {
    worker: Arc<Worker>,
    last_sent: Option<Instant>,
}

impl Reporter {
    pub fn new(worker: Arc<Worker>) -> Self {
        Self { worker, last_sent: None }
    }

    fn report(&mut self) {
        let report = self.worker.transfers.report();
        if !report.transfers.is_empty() || self.last_sent.is_none_or(|sent| sent.elapsed() >= QUIET_INTERVAL) {
            self.last_sent = Some(Instant::now());
            self.worker.session.control().send(&ToScheduler::Worker(FromWorker::Report(Box::new(report))));
        }
    }
}

impl Actor for Reporter {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.report();
        context.run_interval(INTERVAL, |reporter, _| reporter.report());
    }
}
