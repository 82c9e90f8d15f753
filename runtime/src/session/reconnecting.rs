//! The thread that sends heartbeats, and brings a session back to its scheduler after a broken link or a restart.

use std::net::TcpStream;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callsheet_os::process::Liveness;
use callsheet_protocol::ids::Ref;
use callsheet_protocol::messages::{Admitted, Query, ToScheduler, Watched};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::Link;
use callsheet_transport::wire::Stream;

use super::control::Control;
use super::joining::Ticket;
use super::uplink::{Uplink, say_goodbye};
use super::{Session, warn};

/// How long a client waits for a scheduler that has a state folder, and so may be started again by hand.
const RESTART_PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(200);
/// A shorter break is not worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(2);
const REMINDERS_PER_MESSAGE: usize = 4096;

/// It holds the session only for moments, so that it never keeps one alive.
pub(super) struct Reconnector {
    pub session: Weak<Session>,
    pub uplink: Arc<Uplink>,
    pub ticket: Ticket,
    /// How long to keep trying, if not for as long as clients do.
    pub patience: Option<Duration>,
}

impl Reconnector {
    pub fn run(mut self) {
        let (mut reads, mut silent_beats) = (0, 0);
        while self.uplink.pause(self.uplink.terms().beat(), true) {
            let (link, terms) = (self.uplink.link(), self.uplink.terms());
            link.send(&ToScheduler::Beat);
            if let Some(session) = self.session.upgrade() {
                session.hosts.close_idle();
            }
            silent_beats = if std::mem::replace(&mut reads, link.reads()) == reads { silent_beats + 1 } else { 0 };
            // Early enough to be back before the scheduler gives this process up.
            if link.is_closed() || silent_beats > terms.beats_in(terms.worker_timeout) / 2 {
                silent_beats = 0;
                if let (Err(reason), Some(session)) = (self.reconnect(&link), self.session.upgrade()) {
                    return session.end(&reason);
                }
            }
        }
    }

    /// A silent link is left open meanwhile, since the scheduler takes a worker's closed link for its death.
    fn reconnect(&mut self, old: &Link) -> Result<()> {
        let (began, terms, reads) = (Instant::now(), self.uplink.terms(), old.reads());
        let patience = self.patience.unwrap_or(if terms.is_durable { RESTART_PATIENCE } else { terms.client_timeout });
        let lost = |why: &str| Error::new(ErrorKind::Connection, format!("lost the scheduler: {why}"));
        let mut has_warned = false;
        self.uplink.set_in_doubt(true);
        loop {
            if !terms.is_durable && terms.owner.liveness() == Liveness::Ended {
                return Err(lost("its process has ended, and nothing is left to start it again"));
            }
            let error = match self.ticket.present() {
                Ok((socket, admitted)) => break self.come_back(socket, &admitted)?,
                Err(error) if error.kind() == ErrorKind::Connection => error,
                Err(error) if error.kind() == ErrorKind::Lost => return Err(error),
                Err(error) => return Err(lost(&format!("another has taken its place ({error})"))),
            };
            if !old.is_closed() && old.reads() != reads {
                break self.uplink.set_in_doubt(false);
            }
            if began.elapsed() >= patience {
                return Err(lost(&format!("it could not be reached for {} s ({error})", patience.as_secs())));
            }
            if began.elapsed() >= WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
                warn(&format!("cannot reach the scheduler ({error}); trying again for up to {} s", patience.as_secs()));
            }
            if !self.uplink.pause((began.elapsed() / 4).clamp(Duration::from_millis(2), RETRY_PAUSE_MAX), false) {
                return Ok(());
            }
        }
        if has_warned {
            warn("the scheduler answers again");
        }
        Ok(())
    }

    fn come_back(&self, socket: Stream<TcpStream>, admitted: &Admitted) -> Result<()> {
        let link = Link::new(socket, Control::of(&self.session))?;
        let session = self.session.upgrade();
        // Nothing that the old link has brought may be acted on after the inventory is taken.
        self.uplink.link().close_and_finish();
        let Some(session) = session.filter(|_| self.uplink.switch(&link, admitted.heard, admitted.terms)) else {
            say_goodbye(&link);
            return Err(Error::new(ErrorKind::Lost, "the scheduler's journal has lost part of what this process sent"));
        };
        session.catch_up();
        link.flush();
        link.resume();
        Ok(())
    }
}

impl Session {
    /// Asks again for all that the scheduler may have said, or been about to say, on the old connection.
    fn catch_up(self: &Arc<Self>) {
        if let Some(embedding) = self.embedding() {
            embedding.on_return();
        }
        self.describe_job();
        let state = self.state.lock();
        let slots: Vec<_> = state.tasks.iter().filter_map(|(task, slot)| Some((*task, slot.upgrade()?))).collect();
        let actors: Vec<_> = state.actors.keys().map(|actor| Ref::Actor(*actor)).collect();
        let jobs = state.kinds.keys().map(|key| key.job()).chain(state.pinned.iter().map(|(job, _)| *job));
        let mut watched: std::collections::BTreeSet<_> = jobs.map(Watched::Job).collect();
        watched.extend(self.watched.lock().iter());
        watched.into_iter().for_each(|watched| self.control.enqueue(&ToScheduler::Watch(watched)));
        for (&token, (activity, on)) in &state.waits {
            self.control.enqueue(&ToScheduler::WaitBegan { token, waiter: activity.identity, on: *on });
        }
        for (&request, (_, query)) in &state.queries {
            self.control.enqueue(&ToScheduler::Query { request, query: Query::clone(query) });
        }
        drop(state);
        let unsettled = slots.iter().filter(|(_, slot)| !slot.is_settled()).map(|(task, _)| Ref::Task(*task));
        // The scheduler may have forgotten some of these.
        let literals = self.literals.tasks().into_iter().map(Ref::Task);
        for references in unsettled.chain(literals).chain(actors).collect::<Vec<_>>().chunks(REMINDERS_PER_MESSAGE) {
            self.control.enqueue(&ToScheduler::Remind(references.to_vec()));
        }
    }

    /// For when the cluster is done with this process. A worker is given up with [`ErrorKind::Lost`].
    pub(super) fn end(&self, reason: &Error) {
        self.close(&Error::new(ErrorKind::Connection, reason.message()));
        if let Some(embedding) = self.embedding() {
            embedding.on_close(reason.clone());
        }
    }
}
