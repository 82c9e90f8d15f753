//! The effects of the event that is being handled.

use std::collections::BTreeSet;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::{FromScheduler, ToClient, ToWorker};
use callsheet_protocol::{Error, Result};
use serde::Serialize;

use super::Core;

/// Something to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Send a message.
    Send(PeerId, FromScheduler),
    /// Close the link of a peer that has been removed, and log the reason if there is one.
    Disconnect(PeerId, String),
    /// A client has asked the scheduler to stop.
    Stop,
    /// Start the companion, and report its end with this number.
    StartCompanion(u64),
}

#[derive(Default)]
pub struct Outbox {
    pub(super) effects: Vec<Effect>,
    /// Workers that are told nothing until their inventories arrive.
    pub(super) awaiting_inventory: BTreeSet<PeerId>,
}

impl Outbox {
    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn drain_into(&mut self, effects: &mut Vec<Effect>) {
        effects.append(&mut self.effects);
    }

    pub fn client(&mut self, peer: PeerId, message: ToClient) {
        self.effects.push(Effect::Send(peer, FromScheduler::Client(message)));
    }

    pub fn worker(&mut self, peer: PeerId, message: ToWorker) {
        if !self.awaiting_inventory.contains(&peer) {
            self.effects.push(Effect::Send(peer, FromScheduler::Worker(message)));
        }
    }
}

pub fn encode(answer: Result<impl Serialize>) -> Result<Payload> {
    rmp_serde::to_vec(&answer?).map(Payload::message_pack).map_err(Error::other)
}

impl Core {
    pub fn answer(&mut self, peer: PeerId, request: u64, answer: Result<impl Serialize>) {
        self.out.client(peer, ToClient::Answer { request, outcome: encode(answer) });
    }

    /// Tells the job's client, if that is still here.
    pub fn warn_owner(&mut self, job: JobId, warning: &str) {
        if let Some(owner) = self.jobs.get(&job).and_then(|job| job.owner) {
            self.out.client(owner, ToClient::Warning(warning.to_owned()));
        }
    }
}
