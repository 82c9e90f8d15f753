//! The parts of a running worker, and the messages from the scheduler that reach them.

use std::sync::Arc;

use callsheet_client::host::{CallTraffic, Embedding, Session, Value};
use callsheet_protocol::Error;
use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::messages::ToWorker;
use callsheet_protocol::transfers::LoggedTransfer;
use tokio::sync::mpsc;

use crate::actors::Actors;
use crate::machine::Event;
use crate::tasks::Tasks;
use crate::transfer_log::TransferLog;

pub(crate) struct Worker {
    pub session: Arc<Session>,
    pub tasks: Arc<Tasks>,
    pub actors: Actors,
    pub transfers: TransferLog,
    /// Takes the reason why the link to the scheduler ended.
    pub ended: mpsc::Sender<Error>,
}

impl Embedding for Worker {
    fn on_message(&self, message: ToWorker) {
        match message {
            ToWorker::Define { kind, spec } => self.tasks.define(kind, &spec),
            ToWorker::Forget { kind } => self.tasks.forget(kind),
            ToWorker::Assign(assignment) => self.tasks.assign(assignment),
            ToWorker::Abort(run) => self.tasks.handle(Event::Abort(run)),
            ToWorker::GiveBack(count) => self.tasks.handle(Event::GiveBack(count)),
            ToWorker::Free(result) => self.tasks.handle(Event::Free(result)),
            ToWorker::StartActor { actor, epoch, spec, arguments } => {
                self.actors.start(&self.session, actor, epoch, &spec, arguments);
            }
            ToWorker::StopActor { actor, reason } => self.actors.stop(actor, reason),
            ToWorker::Clock { echo, scheduler } => self.transfers.on_clock(echo, scheduler),
        }
    }

    fn on_close(&self, reason: Error) {
        let _ = self.ended.try_send(reason);
    }

    fn lend(&self, lent: bool) {
        self.tasks.handle(Event::Lend(lent));
    }

    fn stored(&self, result: Run) -> Option<Value> {
        self.tasks.stored(result)
    }

    fn log_transfer(&self, transfer: LoggedTransfer) {
        if transfer.peer != self.session.id() {
            self.transfers.record(transfer);
        }
    }

    fn call_traffic(&self, peer: PeerId) -> Option<Arc<CallTraffic>> {
        (peer != self.session.id()).then(|| self.transfers.call_traffic(peer))
    }
}
