//! What a worker and an executor have in common: a session, actors, and transfer logs.

use std::sync::Arc;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::measurements::{ActorReport, Report};
use callsheet_protocol::transfers::LoggedTransfer;
use callsheet_runtime::{CallTraffic, Session};

use crate::backup_store::BackupStore;
use crate::hosting::Actors;
use crate::locks::{Mutex, rank};
use crate::reporter::ReportTrigger;
use crate::transfer_log::TransferLog;

pub(crate) struct Node {
    pub session: Arc<Session>,
    pub actors: Actors,
    pub backup_store: Mutex<BackupStore, { rank::BACKUP_STORE }>,
    pub transfers: TransferLog,
    pub report_trigger: Arc<ReportTrigger>,
    /// From executors, until the next report.
    relayed: Mutex<Vec<ActorReport>, { rank::LEAF }>,
}

impl Node {
    pub fn new(session: &Arc<Session>) -> Arc<Self> {
        let (actors, backup_store, transfers, report_trigger, relayed) = Default::default();
        Arc::new(Self { session: Arc::clone(session), actors, backup_store, transfers, report_trigger, relayed })
    }

    /// What passes between a worker and its own executors is no transfer.
    pub fn log_transfer(&self, transfer: LoggedTransfer) {
        if transfer.peer != self.session.node() {
            self.transfers.record(transfer);
            self.report_trigger.nudge();
        }
    }

    pub fn call_traffic(&self, peer: PeerId) -> Option<Arc<CallTraffic>> {
        (peer != self.session.node())
            .then(|| self.transfers.call_traffic(peer, Arc::clone(&self.report_trigger).into()))
    }

    pub fn report(&self) -> Report {
        let mut actors = std::mem::take(&mut *self.relayed.lock());
        actors.extend(self.actors.report());
        Report { actors, ..self.transfers.report() }
    }

    /// Takes an executor's report into the worker's own.
    pub fn absorb(&self, report: Report) {
        report.transfers.into_iter().for_each(|transfer| self.transfers.record(transfer));
        self.relayed.lock().extend(report.actors);
        self.report_trigger.nudge();
    }
}
