//! Acts on what the scheduler says.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock, Weak};

use callsheet_protocol::frame::{Frame, FrameError};
use callsheet_protocol::measurements::Stream;
use callsheet_protocol::messages::{FromScheduler, Location, ToClient};
use callsheet_protocol::net::{Handler, Link};
use callsheet_protocol::{Error, ErrorKind};

use super::Session;

pub(super) struct Control(pub Arc<OnceLock<Weak<Session>>>);

impl Control {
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

    fn on_close(&self, reason: FrameError) {
        let Some(session) = self.session() else { return };
        let message = format!("lost the scheduler: {reason}; its log says why, if it is still running");
        let error = Error::new(ErrorKind::Connection, message);
        session.close(&error);
        if let Some(worker) = session.embedding() {
            worker.on_close(error);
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
                slot.inspect(|slot| slot.settle(outcome));
                drop(upload);
            }
            ToClient::Upload { result, host } => {
                let payload = state.uploads.direct(result.task, host);
                drop(state);
                payload.into_iter().for_each(|payload| self.upload(host, result, payload));
            }
            ToClient::Actor { actor, epoch, outcome } => {
                let route = state.actors.get(&actor).map(|(route, _)| Arc::clone(route));
                drop(state);
                match (route, outcome) {
                    (Some(route), Ok(host)) => route.locate(self, host, epoch),
                    (Some(route), Err(death)) => route.close(&death),
                    (None, _) => {}
                }
            }
            ToClient::ActorGone(actor) => {
                let gone = state.actors.remove(&actor);
                drop(state);
                let message =
                    format!("actor {actor} has ended, since no handle to it was left; give it a name to keep it");
                gone.inspect(|(route, _)| route.close(&Error::new(ErrorKind::ActorDied, message)));
            }
            ToClient::Answer { request, outcome } => {
                let slot = state.queries.remove(&request);
                drop(state);
                slot.inspect(|slot| slot.settle(outcome.map(Location::Inline)));
            }
            ToClient::Warning(text) => warn(&text),
            ToClient::SendProgram(hash) => {
                drop(state);
                let sending = self.send_program(hash);
                self.state.lock().sending_program = Arc::downgrade(&sending);
            }
            ToClient::Output { source, stream, text } => {
                drop(state);
                self.output_sink
                    .get()
                    .map_or_else(|| print(&source, stream, &text), |sink| sink(&source, stream, &text));
            }
            ToClient::Deadlock { token, error } => {
                state.waits.get(&token).inspect(|activity| activity.report_deadlock(error));
            }
            ToClient::Lend { token } => {
                state.waits.get(&token).inspect(|activity| activity.ask_to_lend());
            }
            ToClient::JobEnded(job) => self.forget_job(&mut state, job),
        }
    }
}

fn print(source: &str, stream: Stream, text: &str) {
    let line = format!("[{source}] {text}\n");
    let _ = match stream {
        Stream::Stdout => io::stdout().write_all(line.as_bytes()),
        _ => io::stderr().write_all(line.as_bytes()),
    };
}

/// A program without a log subscriber must still hear why it is stuck.
pub(crate) fn warn(text: &str) {
    if tracing::dispatcher::has_been_set() {
        tracing::warn!("{text}");
    } else {
        let _ = io::stderr().write_all(format!("callsheet: warning: {text}\n").as_bytes());
    }
}
