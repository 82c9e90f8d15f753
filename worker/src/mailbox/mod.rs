//! Every decision about one actor's calls: which runs next, which is a repeat, and when a reply may leave.
//!
//! It has no sockets, threads or clock, so the simulator can drive it. A logged actor's entries go to its backup as
//! they are accepted, while the calls run; a reply is withheld until the backup has all that came before it.

mod ledger;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::{Backup, BackupOrder, Durability, Invocation, Logged, Notice, ToActor, Watched};
use callsheet_protocol::{Error, ErrorKind, Result};
use ledger::Ledger;

/// MessagePack for `()`.
const UNIT: &[u8] = &[0xc0];

/// Something to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Tell a caller about the call of this number.
    Tell(PeerId, u64, Notice),
    /// Drop the way to the backup, and open one as this order says. [`Mailbox::on_connected`] must follow.
    Connect(BackupOrder),
    /// Send the backup the entry of this index.
    Log(u64, Logged),
    /// Tell the scheduler that the backup of this term stands.
    BackedUp(u32),
    /// Call [`Mailbox::on_ended`] when this ends.
    Watch(Watched),
}

/// How a call has ended, for now.
pub enum Outcome {
    /// With a reply, and whether it may have changed the state.
    Replied(Result<Payload>, bool),
    /// It is to be tried again after the next change.
    NotYet,
}

/// The order that is being carried out.
struct Protection {
    order: BackupOrder,
    is_connected: bool,
    /// A snapshot has gone on the present connection.
    is_streaming: bool,
    /// The index of the latest snapshot, and the highest that the backup has confirmed.
    snapshot: u64,
    confirmed: Option<u64>,
}

/// One actor's mailbox.
pub struct Mailbox {
    durability: Durability,
    ledger: Ledger,
    /// How many entries it has accepted, and how many of those a recovery would find.
    accepted: u64,
    safe: u64,
    withheld: VecDeque<(u64, PeerId, u64, Notice)>,
    /// The number of each caller's latest attachment, and whether its link is up.
    attachments: BTreeMap<PeerId, (u64, bool)>,
    /// Keyed calls that run in the background, and the repeats that wait for their replies.
    background: BTreeMap<(JobId, String), Vec<(PeerId, u64)>>,
    /// `None` until it is open.
    watched: Option<BTreeSet<Watched>>,
    protection: Option<Protection>,
    wants_snapshot: bool,
    /// Its last snapshot has been taken.
    is_frozen: bool,
    /// What the host is to do, in this order.
    pub effects: Vec<Effect>,
}

impl Mailbox {
    /// An empty one.
    pub fn new(durability: Durability) -> Self {
        let (ledger, withheld, attachments, background, watched, protection, effects) = Default::default();
        let (accepted, safe, wants_snapshot, is_frozen) = Default::default();
        Self {
            durability,
            ledger,
            accepted,
            safe,
            withheld,
            attachments,
            background,
            watched,
            protection,
            wants_snapshot,
            is_frozen,
            effects,
        }
    }

    /// The mailbox of a backup. Running its calls on the snapshot's state brings that up to date.
    pub fn restore(durability: Durability, Backup { snapshot, entries }: Backup, is_other_build: bool) -> Result<Self> {
        let unreadable = |error| Error::new(ErrorKind::Invalid, format!("its mailbox cannot be read ({error})"));
        let mut ledger: Ledger = postcard::from_bytes(&snapshot.mailbox).map_err(unreadable)?;
        let accepted = snapshot.index.saturating_add(entries.len() as u64);
        entries.into_iter().for_each(|entry| ledger.accept(entry));
        if is_other_build {
            ledger.call_methods_by_name(&snapshot.methods);
        }
        Ok(Self { ledger, accepted, ..Self::new(durability) })
    }

    /// Rolls back the calls that a checkpoint caught in the queue, for when one of them may kill every host.
    ///
    /// Their callers send them again, and can then tell which one to give up.
    pub fn disown_queued_calls(&mut self) {
        self.ledger.disown_queued_calls();
    }

    /// For when the restored calls have run, and before any caller attaches.
    pub fn open(&mut self) {
        self.watched = Some(BTreeSet::new());
        for caller in self.ledger.callers() {
            self.watch(Watched::Peer(caller));
            self.accept(Logged::Away(caller));
        }
        self.ledger.jobs().into_iter().for_each(|job| self.watch(Watched::Job(job)));
    }

    /// Takes a message from the link on which `caller` has attached. False for an attachment that is refused.
    pub fn on_message(&mut self, caller: PeerId, message: ToActor) -> bool {
        if self.ledger.has_departed(caller) {
            return false;
        }
        match message {
            ToActor::Attach { number, awaited, .. } => return self.attach(caller, number, &awaited),
            ToActor::Call(call, _) if self.ledger.is_repeat(&call) => {}
            ToActor::Call(call, received) => self.accept(Logged::Call(call, received)),
            ToActor::Received(received) => {
                self.ledger.forget_replies(caller, &received);
                if self.heeds_withdrawals() && self.ledger.has_withdrawn_calls() {
                    self.ledger.note_change();
                }
            }
            ToActor::Confirm { sequence, checkpoint } => self.confirm(caller, sequence, checkpoint),
        }
        true
    }

    /// The link of this attachment has ended.
    pub fn on_detached(&mut self, caller: PeerId, number: u64) {
        if let Some((_, is_up)) = self.attachments.get_mut(&caller).filter(|latest| **latest == (number, true)) {
            *is_up = false;
            self.accept(Logged::Away(caller));
        }
    }

    /// A caller or a job that it watches has ended.
    pub fn on_ended(&mut self, ended: Watched) {
        if self.watched.as_mut().is_some_and(|watched| watched.remove(&ended)) {
            let entry = match ended {
                Watched::Peer(caller) => {
                    self.attachments.remove(&caller);
                    Logged::Left(caller)
                }
                Watched::Job(job) => Logged::JobEnded(job),
            };
            self.accept(entry);
        }
    }

    /// Whether [`Self::next_call`] may have something.
    pub fn has_work(&self) -> bool {
        self.ledger.has_work() && !self.is_frozen
    }

    /// The next call to run. It must be [finished](Self::finish) or [put in the background](Self::background).
    pub fn next_call(&mut self) -> Option<Invocation> {
        while !self.is_frozen {
            let call = self.ledger.next_call(self.heeds_withdrawals())?;
            let Some(key) = call.once.as_deref() else { return Some(call) };
            if let Some(repeats) = self.background.get_mut(key) {
                repeats.push((call.caller, call.sequence));
                self.notify(call.caller, call.sequence, Notice::Parked);
            } else if let Some(reply) = self.ledger.reply_for_key(key) {
                self.notify(call.caller, call.sequence, Notice::Reply(reply));
            } else {
                return Some(call);
            }
        }
        None
    }

    /// Whose call comes next, if that is plain to see.
    pub fn next_caller(&self) -> Option<PeerId> {
        self.ledger.next_caller()
    }

    /// Whether anybody will ever get the call's reply. One that is replayed and changes nothing need not run if not.
    pub fn is_awaited(&self, call: &Invocation) -> bool {
        call.once.is_some() || self.ledger.is_awaited(call.caller, call.sequence)
    }

    /// Whether the call's caller has said that it has the reply. `None` if it has left.
    pub fn was_answered(&self, (caller, sequence): (PeerId, u64)) -> Option<bool> {
        (!self.ledger.has_departed(caller)).then(|| !self.ledger.is_awaited(caller, sequence))
    }

    /// The call goes on while later ones run.
    pub fn background(&mut self, call: &Invocation) {
        self.background.extend(call.once.as_deref().map(|key| (key.clone(), Vec::new())));
        self.notify(call.caller, call.sequence, Notice::Parked);
    }

    /// The call has returned.
    pub fn finish(&mut self, call: Invocation, outcome: Outcome) {
        let Outcome::Replied(reply, has_changed) = outcome else {
            self.notify(call.caller, call.sequence, Notice::Parked);
            return self.ledger.park(call);
        };
        if has_changed {
            self.ledger.note_change();
        }
        if let Some(key) = call.once {
            for (caller, sequence) in self.background.remove(&key).unwrap_or_default() {
                self.notify(caller, sequence, Notice::Reply(reply.clone()));
            }
            self.watch(Watched::Job(key.0));
            self.ledger.keep_for_key(*key, reply.clone());
        }
        self.notify(call.caller, call.sequence, Notice::Reply(reply));
    }

    /// The calls that are queued, and those that are parked.
    pub fn depth(&self) -> (usize, usize) {
        self.ledger.depth()
    }

    /// Gives back the room that its queues needed at their longest.
    pub(crate) fn shrink(&mut self) {
        self.ledger.shrink();
        self.withheld.shrink_to_fit();
        self.effects.shrink_to_fit();
    }

    /// Takes the scheduler's word on where the backup is to be.
    pub fn on_order(&mut self, order: BackupOrder) {
        match &mut self.protection {
            Some(present) if present.order.term > order.term => {}
            Some(present) if present.order.term == order.term => present.order.is_accepted |= order.is_accepted,
            _ => {
                let (is_connected, is_streaming, snapshot, confirmed) = Default::default();
                self.protection = Some(Protection { order, is_connected, is_streaming, snapshot, confirmed });
                self.is_frozen = false;
                self.effects.push(Effect::Connect(order));
            }
        }
        self.release_withheld();
    }

    /// The order that it is carrying out.
    pub fn order(&self) -> Option<BackupOrder> {
        self.protection.as_ref().map(|protection| protection.order)
    }

    /// The way to the backup of this term has opened, or has broken.
    pub fn on_connected(&mut self, term: u32, is_connected: bool) {
        if let Some(protection) = self.protection.as_mut().filter(|protection| protection.order.term == term) {
            (protection.is_connected, protection.is_streaming) = (is_connected, false);
        }
    }

    /// The backup of this term has everything up to `index`.
    pub fn on_held(&mut self, term: u32, index: u64) {
        if let Some(protection) = self.protection.as_mut().filter(|protection| protection.order.term == term) {
            if protection.confirmed.is_none() {
                self.effects.push(Effect::BackedUp(term));
            }
            protection.confirmed = protection.confirmed.max(Some(index));
            self.release_withheld();
        }
    }

    /// Has a snapshot taken, as soon as the backup has the one before.
    pub fn ask_for_snapshot(&mut self) {
        self.wants_snapshot = true;
    }

    /// Whether the state should be saved before the next call, and [`Self::snapshot`] called.
    pub fn wants_snapshot(&self) -> bool {
        self.protection.as_ref().filter(|protection| protection.is_connected).is_some_and(|protection| {
            !protection.is_streaming || self.wants_snapshot && protection.confirmed >= Some(protection.snapshot)
        })
    }

    /// The term, the index and the mailbox's bytes for a snapshot, which must go to the backup ahead of later entries.
    ///
    /// No call may have run since the state was saved. `None` if the snapshot is no longer wanted.
    pub fn snapshot(&mut self) -> Option<(u32, u64, Buffer)> {
        let is_wanted = self.wants_snapshot();
        let protection = self.protection.as_mut().filter(|_| is_wanted)?;
        // It takes an index of its own, since calls may have run since the one before without any being accepted.
        self.accepted += 1;
        (protection.is_streaming, protection.snapshot) = (true, self.accepted);
        (self.wants_snapshot, self.is_frozen) = (false, protection.order.is_final);
        let bytes = postcard::to_stdvec(&self.ledger).expect("its collections have known lengths");
        Some((protection.order.term, self.accepted, bytes.into()))
    }

    /// Gives up an order for a last snapshot that cannot be taken, and goes on running calls.
    pub fn abandon_order(&mut self) {
        self.protection.iter_mut().for_each(|protection| protection.is_connected = false);
    }

    /// A withdrawal is not logged, so neither a logged actor nor a replay may depend on one.
    fn heeds_withdrawals(&self) -> bool {
        self.durability != Durability::Logged && self.watched.is_some()
    }

    fn attach(&mut self, caller: PeerId, number: u64, awaited: &[u64]) -> bool {
        if self.attachments.get(&caller).is_some_and(|(latest, _)| *latest >= number) {
            return false;
        }
        self.attachments.insert(caller, (number, true));
        self.watch(Watched::Peer(caller));
        self.accept(Logged::Back(caller));
        for (sequence, notice) in self.ledger.recall(caller, awaited) {
            self.tell(caller, sequence, notice, self.durability == Durability::Logged);
        }
        true
    }

    fn confirm(&mut self, caller: PeerId, sequence: u64, checkpoint: bool) {
        let mut reply = Ok(Payload::message_pack(UNIT));
        match self.durability {
            Durability::Plain if checkpoint => {
                let message = "a plain actor has no backup; spawn it with a durability of checkpointed or logged";
                reply = Err(Error::new(ErrorKind::Invalid, message));
            }
            Durability::Checkpointed if checkpoint => self.ask_for_snapshot(),
            _ => {}
        }
        // What comes after the last snapshot is accepted only by the next host.
        let waits = self.is_frozen || self.durability == Durability::Logged || checkpoint && reply.is_ok();
        self.tell(caller, sequence, Notice::Reply(reply), waits);
    }

    fn accept(&mut self, entry: Logged) {
        self.accepted += 1;
        let is_streaming = self.protection.as_ref().is_some_and(|protection| protection.is_streaming);
        if is_streaming && self.durability == Durability::Logged {
            self.effects.push(Effect::Log(self.accepted, entry.clone()));
        }
        self.ledger.accept(entry);
    }

    fn notify(&mut self, caller: PeerId, sequence: u64, notice: Notice) {
        let is_attached = self.attachments.get(&caller).is_some_and(|(_, is_up)| *is_up);
        if self.ledger.note(caller, sequence, &notice, is_attached) && is_attached {
            let waits = self.durability == Durability::Logged && matches!(notice, Notice::Reply(_));
            self.tell(caller, sequence, notice, waits);
        }
    }

    fn tell(&mut self, caller: PeerId, sequence: u64, notice: Notice, waits_for_backup: bool) {
        if waits_for_backup && self.safe < self.accepted {
            self.withheld.push_back((self.accepted, caller, sequence, notice));
        } else {
            self.effects.push(Effect::Tell(caller, sequence, notice));
        }
    }

    fn release_withheld(&mut self) {
        let relied_on = self.protection.as_ref().filter(|protection| protection.order.is_accepted);
        self.safe = self.safe.max(relied_on.and_then(|protection| protection.confirmed).unwrap_or(0));
        while let Some((_, caller, sequence, notice)) = self.withheld.pop_front_if(|(index, ..)| *index <= self.safe) {
            self.effects.push(Effect::Tell(caller, sequence, notice));
        }
    }

    fn watch(&mut self, subject: Watched) {
        if self.watched.as_mut().is_some_and(|watched| watched.insert(subject)) {
            self.effects.push(Effect::Watch(subject));
        }
    }
}

#[cfg(test)]
mod tests {
    use callsheet_protocol::messages::Method;

    use super::*;

    #[test]
    fn a_withdrawn_call_is_not_tried_again_unless_the_actor_is_logged() {
        let caller = PeerId(1);
        for (durability, expected) in
            [(Durability::Plain, &[2][..]), (Durability::Checkpointed, &[2]), (Durability::Logged, &[1, 2])]
        {
            let mut mailbox = Mailbox::new(durability);
            mailbox.open();
            mailbox.on_message(caller, ToActor::Attach { caller, epoch: 1, number: 1, awaited: Vec::new() });
            for sequence in 1..=3 {
                let (method, arguments) = (Method::Index(0), Vec::new());
                let call = Invocation { caller, sequence, once: None, method, arguments, arrived: None };
                mailbox.on_message(caller, ToActor::Call(call, Vec::new()));
            }
            for _ in 0..2 {
                let call = mailbox.next_call().unwrap();
                mailbox.finish(call, Outcome::NotYet);
            }
            let change = mailbox.next_call().unwrap();
            mailbox.on_message(caller, ToActor::Received(vec![1]));
            mailbox.finish(change, Outcome::Replied(Ok(Payload::message_pack(UNIT)), true));
            let retried: Vec<_> = std::iter::from_fn(|| mailbox.next_call()).map(|call| call.sequence).collect();
            assert_eq!(retried, expected, "{durability}");
        }
    }
}
