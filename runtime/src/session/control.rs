//! Acts on what the scheduler says.

use std::sync::{Arc, OnceLock, Weak};

use callsheet_protocol::messages::{FromScheduler, Location, ToClient, ToScheduler, Watched};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{Handler, Link};

use super::Session;
use crate::output::{printer, warn};

pub(super) struct Control(pub Arc<OnceLock<Weak<Session>>>);

impl Control {
    pub fn of(session: &Weak<Session>) -> Self {
        Self(Arc::new(session.clone().into()))
    }

    fn session(&self) -> Option<Arc<Session>> {
        self.0.get()?.upgrade()
    }
}

impl Handler for Control {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let session = self.session().ok_or(FrameError::Closed)?;
        match (frame.decode()?, session.embedding()) {
            (FromScheduler::Client(message), _) => session.on_message(message),
            (FromScheduler::Worker(message), Some(worker)) => worker.on_message(message),
            (FromScheduler::Worker(_), None) => return Err(FrameError::Malformed("it is meant for a worker".into())),
        }
        Ok(())
    }

    fn on_close(&self, _: FrameError) {
        if let Some(session) = self.session() {
            session.control.note_break();
        }
    }
}

impl Session {
    fn on_message(self: &Arc<Self>, message: ToClient) {
        let mut state = self.state.lock();
        match message {
            ToClient::Settled { task, outcome } => {
                let slot = state.tasks.get(&task).and_then(Weak::upgrade);
                state.promises.remove(&task);
                let upload = state.uploads.finish(task);
                drop(state);
                if outcome.is_err() {
                    self.literals.remove(task);
                }
                if let Some(slot) = slot {
                    slot.settle(outcome);
                }
                drop(upload);
            }
            ToClient::Failed { task, number, error } => {
                let outcome = Err(state.errors.resolve(number, error));
                drop(state);
                self.on_message(ToClient::Settled { task, outcome });
            }
            ToClient::Unsettled(task) => {
                let slot = state.tasks.get(&task).and_then(Weak::upgrade);
                drop(state);
                if let Some(slot) = slot {
                    slot.forget_failure();
                }
            }
            ToClient::Upload { result, host } => {
                let payload = state.uploads.direct(result.task, host);
                drop(state);
                let Some(payload) = payload.or_else(|| self.upload_again(result.task, host)) else {
                    let why = "a scattered value was lost with the end of the scheduler's journal; scatter it again";
                    let outcome = Err(Error::new(ErrorKind::Lost, why));
                    return self.send(&ToScheduler::Fulfil { task: result.task, outcome });
                };
                self.upload(host, result, payload);
            }
            ToClient::Deposit(task) => {
                drop(state);
                self.deposit(task);
            }
            ToClient::Actor { actor, outcome } => {
                let route = state.actors.get(&actor).map(|(route, _)| Arc::clone(route));
                drop(state);
                match (route, outcome) {
                    (Some(route), Ok(location)) => route.locate(location),
                    (Some(route), Err(death)) => route.close(&death),
                    (None, _) => {}
                }
            }
            ToClient::ActorGone(actor) => {
                let gone = state.actors.remove(&actor);
                drop(state);
                let message =
                    format!("actor {actor} has ended, since no handle to it was left; give it a name to keep it");
                if let Some((route, _)) = gone {
                    route.close(&Error::new(ErrorKind::ActorDied, message));
                }
            }
            ToClient::Answer { request, outcome } => {
                let slot = state.queries.remove(&request).and_then(|(slot, _)| slot.upgrade());
                drop(state);
                if let Some(slot) = slot {
                    slot.settle(outcome.map(Location::Inline));
                }
            }
            ToClient::Parked(request) => {
                let slot = state.queries.get(&request).and_then(|(slot, _)| slot.upgrade());
                drop(state);
                if let Some(slot) = slot {
                    slot.park();
                }
            }
            ToClient::Warning(text) => warn(&text),
            ToClient::SendProgram(hash) => {
                drop(state);
                let sending = self.send_program(hash);
                self.state.lock().sending_program = Arc::downgrade(&sending);
            }
            ToClient::Output { source, stream, text } => {
                drop(state);
                let queue = self.output.get().map_or_else(|| printer(), |queue| &**queue);
                queue.push(stream, format!("[{source}] {text}\n"));
            }
            ToClient::Deadlock { token, error } => {
                if let Some((activity, _)) = state.waits.get(&token) {
                    activity.report_deadlock(error);
                }
            }
            ToClient::Lend { token } => {
                if let Some((activity, _)) = state.waits.get(&token) {
                    activity.ask_to_lend();
                }
            }
            ToClient::JobEnded(job) => {
                self.forget_job(&mut state, job);
                drop(state);
                self.on_ended(Watched::Job(job));
            }
            ToClient::TasksEnded(actor, tasks) => {
                drop(state);
                if let Some(embedding) = self.embedding() {
                    embedding.on_tasks_ended(actor, tasks);
                }
            }
            ToClient::PeerLeft(peer) => {
                drop(state);
                self.hosts.forget(peer);
                self.on_ended(Watched::Peer(peer));
            }
            ToClient::Backup { actor, epoch, order } => {
                drop(state);
                if let Some(embedding) = self.embedding() {
                    embedding.on_backup_order(actor, epoch, order);
                }
            }
            ToClient::Heard(count) => self.control.acknowledge(count),
            ToClient::Outage(is_on) => self.control.set_in_outage(is_on),
            ToClient::Farewell(reason) => {
                drop(state);
                self.end(&reason);
            }
        }
    }

    fn on_ended(&self, ended: Watched) {
        self.watched.lock().remove(&ended);
        if let Some(embedding) = self.embedding() {
            embedding.on_ended(ended);
        }
    }
}
