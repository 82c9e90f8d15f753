//! Relays calls to the companion: a Python process beside the scheduler, which is started for the first of them.
//!
//! Nothing here is journalled. After a broken link or a restart, callers ask again, and the companion drops repeats.

use std::collections::BTreeMap;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::coordination::Ticket;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::ToClient;
use callsheet_protocol::{Error, ErrorKind, Result};

use crate::core::{Core, Effect, Violation};

#[derive(Default)]
pub struct Companion {
    /// Those that have not been answered.
    calls: BTreeMap<Ticket, Buffer>,
    /// Those of them that it has not been given, in order.
    queue: Vec<Ticket>,
    /// Its request for more.
    taking: Option<Ticket>,
    starts: u64,
    /// Whether the latest start has yet to join.
    is_starting: bool,
}

impl Companion {
    pub fn call(&mut self, core: &mut Core, ticket: Ticket, body: Buffer) {
        if self.calls.insert(ticket, body).is_none() {
            self.queue.push(ticket);
            self.advance(core);
        }
    }

    pub fn take_calls(&mut self, core: &mut Core, ticket: Ticket) -> Result<(), Violation> {
        check(core, ticket.0)?;
        self.taking = Some(ticket);
        self.advance(core);
        Ok(())
    }

    pub fn reply(
        &mut self,
        core: &mut Core,
        from: PeerId,
        ticket: Ticket,
        outcome: Result<Payload>,
    ) -> Result<(), Violation> {
        check(core, from)?;
        self.answer(core, ticket, outcome);
        Ok(())
    }

    /// For a peer that has a new link, on which it asks again.
    pub fn on_linked(&mut self, core: &Core, peer: PeerId) {
        self.forget_calls_of(peer);
        if core.companion() == Some(peer) {
            let given = self.calls.keys().copied().filter(|ticket| !self.queue.contains(ticket));
            let given: Vec<_> = given.collect();
            self.queue.splice(..0, given);
            (self.taking, self.is_starting) = (None, false);
        }
    }

    /// For a peer that has just been removed.
    pub fn on_left(&mut self, core: &mut Core, peer: PeerId, was_companion: bool) {
        self.forget_calls_of(peer);
        if was_companion {
            let message =
                "the scheduler's companion has died, with all that was set up in it; the next call starts another";
            self.fail(core, &Error::new(ErrorKind::Crashed, message), false);
            self.taking = None;
            self.advance(core);
        }
    }

    /// The process of this start has ended, or never began.
    pub fn on_exited(&mut self, core: &mut Core, start: u64, error: &Error) {
        if start == self.starts && std::mem::take(&mut self.is_starting) {
            self.fail(core, error, true);
        }
    }

    fn advance(&mut self, core: &mut Core) {
        if self.queue.is_empty() {
            return;
        }
        if core.companion().is_none() && !std::mem::replace(&mut self.is_starting, true) {
            self.starts += 1;
            core.out.push(Effect::StartCompanion(self.starts));
        }
        if let Some((peer, request)) = self.taking.take_if(|(peer, _)| core.is_linked(*peer)) {
            let calls: Vec<_> = self.queue.drain(..).map(|ticket| (ticket, &self.calls[&ticket])).collect();
            let outcome = postcard::to_stdvec(&calls).map(Payload::message_pack).map_err(Error::other);
            core.out.client(peer, ToClient::Answer { request, outcome });
        }
    }

    fn fail(&mut self, core: &mut Core, error: &Error, includes_queued: bool) {
        let failing = self.calls.keys().copied().filter(|ticket| includes_queued || !self.queue.contains(ticket));
        failing.collect::<Vec<_>>().into_iter().for_each(|ticket| self.answer(core, ticket, Err(error.clone())));
    }

    fn answer(&mut self, core: &mut Core, ticket @ (peer, request): Ticket, outcome: Result<Payload>) {
        if self.calls.remove(&ticket).is_some() {
            self.queue.retain(|queued| *queued != ticket);
            core.out.client(peer, ToClient::Answer { request, outcome });
        }
    }

    fn forget_calls_of(&mut self, peer: PeerId) {
        self.calls.retain(|(caller, _), _| *caller != peer);
        self.queue.retain(|(caller, _)| *caller != peer);
    }
}

fn check(core: &Core, peer: PeerId) -> Result<(), Violation> {
    if core.companion() == Some(peer) { Ok(()) } else { Err("it sent a message that only the companion may send") }
}
