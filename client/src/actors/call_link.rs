//! The link that carries all of this process's calls to the actors on one worker.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use callsheet_protocol::frame::{Frame, FrameError};
use callsheet_protocol::ids::{ActorId, Host};
use callsheet_protocol::messages::{Call, FromHost, ToHost, arguments_size};
use callsheet_protocol::net::{Handler, Link};
use callsheet_protocol::transfers::Direction;
use callsheet_protocol::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::route::{Awaited, Request};
use crate::session::{CallTraffic, Session};

pub(crate) struct CallLink {
    pub link: Arc<Link>,
    shared: Arc<Shared>,
}

struct Shared {
    host: Host,
    traffic: Option<Arc<CallTraffic>>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    sent: u64,
    awaited: BTreeMap<u64, Awaited>,
    closed: bool,
}

pub(super) fn host_lost(host: Host, why: &dyn Display) -> Error {
    let address = host.address;
    Error::new(ErrorKind::ActorDied, format!("the actor's worker at {address} has died or cannot be reached: {why}"))
}

impl CallLink {
    pub fn open(session: &Session, host: Host) -> Result<Self> {
        let traffic = session.embedding().and_then(|embedding| embedding.call_traffic(host.id));
        let shared = Arc::new(Shared { host, traffic, calls: Mutex::default() });
        Ok(Self { link: session.dial(host, Replies(Arc::clone(&shared)))?, shared })
    }

    pub fn is_closed(&self) -> bool {
        self.shared.calls.lock().closed
    }

    /// Gives the request back if the link is closed.
    pub(super) fn send(&self, actor: ActorId, epoch: u32, request: Request) -> Option<Request> {
        let mut calls = self.shared.calls.lock();
        if calls.closed {
            return Some(request);
        }
        calls.sent += 1;
        let sequence = calls.sent;
        calls.awaited.insert(sequence, request.reply);
        self.link.send(&match request.call {
            Some((caller, method, arguments)) => {
                self.shared.count(Direction::Outgoing, arguments_size(&arguments));
                ToHost::Call(Call { actor, epoch, caller, sequence, method, arguments })
            }
            None => ToHost::Confirm { sequence },
        });
        None
    }
}

impl Shared {
    fn count(&self, direction: Direction, bytes: u64) {
        if let Some(traffic) = &self.traffic {
            traffic.count(direction, bytes);
        }
    }
}

struct Replies(Arc<Shared>);

impl Handler for Replies {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let unasked = || FrameError::Malformed("it answers no call".into());
        match frame.decode()? {
            FromHost::Reply { sequence, outcome } => {
                self.0.count(Direction::Incoming, outcome.as_ref().map_or(0, |payload| payload.size()));
                let awaited = self.0.calls.lock().awaited.remove(&sequence);
                awaited.ok_or_else(unasked)?.settle(outcome);
            }
            FromHost::Parked { sequence } => {
                let park = self.0.calls.lock().awaited.get_mut(&sequence).map(Awaited::park);
                park.ok_or_else(unasked)?();
            }
            FromHost::Values(_) => return Err(unasked()),
        }
        Ok(())
    }

    fn on_close(&self, reason: FrameError) {
        let closed = std::mem::replace(&mut *self.0.calls.lock(), Calls { closed: true, ..Calls::default() });
        let error = host_lost(self.0.host, &reason);
        closed.awaited.into_values().for_each(|awaited| awaited.abandon(&error, true));
    }
}
