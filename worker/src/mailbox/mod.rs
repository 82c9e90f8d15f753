//! Every decision about one actor's calls: which runs next, which is a repeat, and when a reply may leave.
//!
//! It has no sockets, threads or clock, so the simulator can drive it. A logged actor's entries go to its backup as
//! they are accepted, while the calls run; a reply is withheld until the backup has all that came before it.

mod protection;
mod replay;
mod reruns;
mod state;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{JobId, PeerId, Ref, TaskId, TaskOrigin};
use callsheet_protocol::messages::{
    Backup, BackupOrder, Durability, Invocation, Logged, Method, Notice, Once, ReplyDigest, ToActor, Watched,
};
use callsheet_protocol::{Error, ErrorKind, Result};
use protection::Protection;
pub use replay::Divergence;
use state::MailboxState;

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
    /// Ask the scheduler which of these can no longer run, for [`Mailbox::on_tasks_ended`].
    FindEnded(Vec<TaskId>),
}

/// What a call has in common with its repeats.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Key(JobId, String),
    Position(TaskOrigin, u64),
}

impl Identity {
    fn of(call: &Invocation) -> Option<Self> {
        match &call.once {
            Once::Key(key) => Some(Self::Key(key.0, key.1.clone())),
            Once::Numbered(numbered) => Some(Self::Position(numbered.task, numbered.position)),
            Once::No | Once::Progress(_) => None,
        }
    }
}

fn name_of(method: &Method, names: &[String]) -> String {
    match method {
        Method::Index(index) => names.get(*index as usize).cloned().unwrap_or_else(|| index.to_string()),
        Method::Name(name) => name.clone(),
    }
}

/// How a call has ended, for now.
pub enum Outcome {
    /// With a reply, and whether it may have changed the state.
    Replied(Result<Payload>, bool),
    /// It is to be tried again after the next change.
    NotYet,
}

/// One actor's mailbox.
#[derive(Default)]
pub struct Mailbox {
    durability: Durability,
    state: MailboxState,
    /// How many entries it has accepted, and how many of those a recovery would find.
    accepted: u64,
    safe: u64,
    withheld: VecDeque<(u64, PeerId, u64, Notice)>,
    /// For a logged actor: each caller's last call from before its attachment. Such a call may have killed the last host
    /// before it was in the log, and would do so for ever, so nothing runs until `safe` has reached `last_resent`.
    resent_up_to: BTreeMap<PeerId, u64>,
    last_resent: u64,
    /// The number of each caller's latest attachment, and whether its link is up.
    attachments: BTreeMap<PeerId, (u64, bool)>,
    /// Calls that run in the background, and the repeats that wait for their replies.
    background: BTreeMap<Identity, Vec<(PeerId, u64)>>,
    /// For errors.
    method_names: Vec<String>,
    /// The first replies to the calls that are being replayed, and a difference from one.
    reply_digests: BTreeMap<(PeerId, u64), ReplyDigest>,
    divergence: Option<Divergence>,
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
        Self { durability, ..Self::default() }
    }

    /// The mailbox of a backup. Running its calls on the snapshot's state brings that up to date.
    pub fn restore(durability: Durability, Backup { snapshot, entries }: Backup, is_other_build: bool) -> Result<Self> {
        let unreadable = |error| Error::new(ErrorKind::Invalid, format!("its mailbox cannot be read ({error})"));
        let state = MailboxState::from_bytes(&snapshot.mailbox).map_err(unreadable)?;
        let accepted = snapshot.index.saturating_add(entries.len() as u64);
        let mut mailbox = Self { state, accepted, method_names: snapshot.methods, ..Self::new(durability) };
        for entry in entries {
            match entry {
                Logged::Replied(caller, sequence, first) => {
                    drop(mailbox.reply_digests.insert((caller, sequence), first))
                }
                entry => mailbox.enqueue(entry),
            }
        }
        if is_other_build {
            mailbox.state.call_methods_by_name(&mailbox.method_names);
        }
        Ok(mailbox)
    }

    /// For after each replayed call of a logged actor: whether its reply may differ from the first.
    pub fn take_divergence(&mut self) -> Option<Divergence> {
        self.divergence.take()
    }

    /// Rolls back the calls that a checkpoint caught in the queue, for when one of them may kill every host.
    ///
    /// Their callers send them again, and can then tell which one to give up.
    pub fn disown_queued_calls(&mut self) {
        self.state.disown_queued_calls();
    }

    /// For when the restored calls have run, and before any caller attaches.
    pub fn open(&mut self, method_names: Vec<String>) {
        (self.method_names, self.reply_digests) = (method_names, BTreeMap::new());
        self.watched = Some(BTreeSet::new());
        for caller in self.state.callers() {
            self.watch(Watched::Peer(caller));
            self.accept(Logged::Away(caller));
        }
        self.state.jobs().into_iter().for_each(|job| self.watch(Watched::Job(job)));
    }

    /// Takes a message from the link on which `caller` has attached. False for an attachment that is refused.
    pub fn on_message(&mut self, caller: PeerId, message: ToActor) -> bool {
        if self.state.has_departed(caller) {
            return false;
        }
        match message {
            ToActor::Attach { number, awaited, .. } => return self.attach(caller, number, &awaited),
            ToActor::Call(call, ..) if self.state.is_repeat(&call) => {}
            ToActor::Call(call, received, _) => {
                if self.resent_up_to.get(&caller).is_some_and(|last| call.sequence <= *last) {
                    self.last_resent = self.accepted + 1;
                }
                self.accept(Logged::Call(call, received));
            }
            ToActor::Received(received) => {
                self.state.forget_replies(caller, &received);
                if self.heeds_withdrawals() && self.state.has_withdrawn_calls() {
                    self.state.note_change();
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
                    self.resent_up_to.remove(&caller);
                    Logged::Left(caller)
                }
                Watched::Job(job) => Logged::JobEnded(job),
            };
            self.accept(entry);
        }
    }

    /// These tasks can no longer run, so their updates need not be remembered.
    pub fn on_tasks_ended(&mut self, tasks: Vec<TaskId>) {
        if self.watched.is_some() {
            self.accept(Logged::TasksEnded(tasks));
        }
    }

    /// The tasks whose updates it remembers, and that it does not know to have ended.
    pub fn remembered_tasks(&self) -> Vec<TaskId> {
        self.state.reruns.unended()
    }

    /// The futures and handles that the replies which it keeps hold.
    pub(crate) fn references_in_replies(&self) -> Vec<Ref> {
        self.state.replies().flatten().flat_map(|reply| reply.holds.references()).collect()
    }

    /// Whether [`Self::next_call`] may have something.
    pub fn has_work(&self) -> bool {
        self.state.has_work() && self.may_run()
    }

    fn may_run(&self) -> bool {
        !self.is_frozen && self.safe >= self.last_resent
    }

    /// The next call to run. It must be [finished](Self::finish) or [put in the background](Self::background).
    pub fn next_call(&mut self) -> Option<Invocation> {
        while self.may_run() {
            let call = self.state.next_call(self.heeds_withdrawals())?;
            let identity = (!self.background.is_empty()).then(|| Identity::of(&call)).flatten();
            if let Some(repeats) = identity.and_then(|identity| self.background.get_mut(&identity)) {
                repeats.push((call.caller, call.sequence));
                self.notify(call.caller, call.sequence, Notice::Parked);
                continue;
            }
            let known = match &call.once {
                Once::No => None,
                Once::Key(key) => self.state.reply_for_key(key),
                Once::Numbered(numbered) => {
                    self.state.reruns.reply_for(numbered, &call.method, || name_of(&call.method, &self.method_names))
                }
                Once::Progress(task) => {
                    let progress = rmp_serde::to_vec(&self.state.reruns.progress(*task));
                    Some(progress.map(Payload::message_pack).map_err(Error::other))
                }
            };
            let Some(reply) = known else { return Some(call) };
            self.notify(call.caller, call.sequence, Notice::Reply(reply));
        }
        None
    }

    /// Whose call comes next, if that is plain to see.
    pub fn next_caller(&self) -> Option<PeerId> {
        self.state.next_caller()
    }

    /// Whether anybody will ever get the call's reply. One that is replayed and changes nothing need not run if not.
    pub fn is_awaited(&self, call: &Invocation) -> bool {
        matches!(call.once, Once::Key(_)) || self.state.is_awaited(call.caller, call.sequence)
    }

    /// Whether the call's reply is in the log, or its caller has said that it has it. `None` if that has left.
    pub fn was_answered(&self, (caller, sequence): (PeerId, u64)) -> Option<bool> {
        if self.reply_digests.contains_key(&(caller, sequence)) {
            return Some(true);
        }
        (!self.state.has_departed(caller)).then(|| !self.state.is_awaited(caller, sequence))
    }

    /// The call goes on while later ones run.
    pub fn background(&mut self, call: &Invocation) {
        self.background.extend(Identity::of(call).map(|identity| (identity, Vec::new())));
        self.notify(call.caller, call.sequence, Notice::Parked);
    }

    /// The call has returned.
    pub fn finish(&mut self, call: Invocation, outcome: Outcome) {
        let Outcome::Replied(reply, has_changed) = outcome else {
            self.notify(call.caller, call.sequence, Notice::Parked);
            return self.state.park(call);
        };
        self.state.calls += 1;
        if has_changed {
            self.state.note_change();
        }
        if has_changed && self.durability == Durability::Logged {
            self.log_or_compare(&call, &reply);
        }
        let identity = (!self.background.is_empty()).then(|| Identity::of(&call)).flatten();
        for (caller, sequence) in identity.and_then(|identity| self.background.remove(&identity)).unwrap_or_default() {
            self.notify(caller, sequence, Notice::Reply(reply.clone()));
        }
        match call.once {
            Once::Key(key) => {
                self.watch(Watched::Job(key.0));
                self.state.keep_for_key(*key, reply.clone());
            }
            Once::Numbered(numbered) if has_changed => {
                self.state.reruns.keep(&numbered, &call.method, &reply);
                self.effects.extend(self.state.reruns.tasks_to_ask_about(false).map(Effect::FindEnded));
            }
            Once::No | Once::Numbered(_) | Once::Progress(_) => {}
        }
        self.notify(call.caller, call.sequence, Notice::Reply(reply));
    }

    /// The calls that are queued, and those that are parked.
    pub fn depth(&self) -> (usize, usize) {
        self.state.depth()
    }

    /// How many calls it has answered, on earlier hosts too.
    pub(crate) fn calls(&self) -> u64 {
        self.state.calls
    }

    pub(crate) fn name_of(&self, method: &Method) -> String {
        name_of(method, &self.method_names)
    }

    /// Asks which tasks have ended, if the replies that it keeps for them hold anything. Says whether they do.
    pub(crate) fn review_holds(&mut self) -> bool {
        self.state.reruns.holding_tasks().map(|tasks| self.effects.push(Effect::FindEnded(tasks))).is_some()
    }

    /// Gives back the room that its queues needed at their longest.
    pub(crate) fn shrink(&mut self) {
        self.effects.extend(self.state.reruns.tasks_to_ask_about(true).map(Effect::FindEnded));
        self.state.shrink();
        self.withheld.shrink_to_fit();
        self.effects.shrink_to_fit();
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
        if let (Durability::Logged, Some(&last)) = (self.durability, awaited.last()) {
            self.resent_up_to.insert(caller, last);
        }
        self.watch(Watched::Peer(caller));
        self.accept(Logged::Back(caller));
        for (sequence, notice) in self.state.recall(caller, awaited) {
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
            Durability::Checkpointed if checkpoint && !self.is_frozen => {
                // An index of its own, or a snapshot that is already on its way would release the reply.
                self.accepted += 1;
                self.ask_for_snapshot();
            }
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
        self.enqueue(entry);
    }

    /// A mismatch is answered at once, so that its task hears of it before it counts as finished.
    fn enqueue(&mut self, entry: Logged) {
        let mut refusal = None;
        if let Logged::Call(Invocation { caller, sequence, once: Once::Numbered(call), method, .. }, _) = &entry
            && let Err(first) = self.state.reruns.admit(call, method)
        {
            let [first, now] = [&first, method].map(|method| name_of(method, &self.method_names));
            let message = format!(
                "this task has run before, and its call number {} to this actor was then `{first}` and is now \
                 `{now}`, so its updates cannot be made to count once; have it make the same calls each time, give \
                 them keys with `once`, or mark a method that changes nothing as read-only",
                call.position + 1
            );
            refusal = Some((*caller, *sequence, Error::new(ErrorKind::Diverged, message)));
        }
        self.state.accept(entry);
        if let Some((caller, sequence, error)) = refusal {
            self.state.refuse_last();
            self.notify(caller, sequence, Notice::Reply(Err(error)));
        }
    }

    /// Logs a reply, which then waits for that entry too, or in a replay compares it with the first.
    fn log_or_compare(&mut self, call: &Invocation, reply: &Result<Payload>) {
        if let Some(first) = self.reply_digests.remove(&(call.caller, call.sequence)) {
            self.divergence = replay::compare(first, reply, || name_of(&call.method, &self.method_names));
        } else if let Some(digest) = self.watched.as_ref().and_then(|_| replay::digest(reply)) {
            self.accept(Logged::Replied(call.caller, call.sequence, digest));
        }
    }

    fn notify(&mut self, caller: PeerId, sequence: u64, notice: Notice) {
        let is_attached = self.attachments.get(&caller).is_some_and(|(_, is_up)| *is_up);
        if self.state.note(caller, sequence, &notice, is_attached) && is_attached {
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

    fn watch(&mut self, subject: Watched) {
        if self.watched.as_mut().is_some_and(|watched| watched.insert(subject)) {
            self.effects.push(Effect::Watch(subject));
        }
    }
}

#[cfg(test)]
mod tests {
    use callsheet_protocol::messages::Place;

    use super::*;

    #[test]
    fn a_withdrawn_call_is_not_tried_again_unless_the_actor_is_logged() {
        let caller = PeerId(1);
        for (durability, expected) in
            [(Durability::Plain, &[2][..]), (Durability::Checkpointed, &[2]), (Durability::Logged, &[1, 2])]
        {
            let mut mailbox = Mailbox::new(durability);
            mailbox.open(Vec::new());
            mailbox.on_message(caller, ToActor::Attach { caller, epoch: 1, number: 1, awaited: Vec::new() });
            for sequence in 1..=3 {
                let call = Invocation::new(caller, sequence, Once::No, Method::Index(0), Vec::new());
                mailbox.on_message(caller, ToActor::Call(call, Vec::new(), None));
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

    #[test]
    fn a_checkpoint_is_confirmed_only_by_a_snapshot_that_came_after_it() {
        let (caller, mut mailbox) = (PeerId(1), Mailbox::new(Durability::Checkpointed));
        let is_answered = |mailbox: &Mailbox| mailbox.effects.iter().any(|effect| matches!(effect, Effect::Tell(..)));
        mailbox.open(Vec::new());
        mailbox.on_message(caller, ToActor::Attach { caller, epoch: 1, number: 1, awaited: Vec::new() });
        mailbox.on_order(BackupOrder { term: 1, place: Place::Disk, is_accepted: true, is_final: false });
        mailbox.on_connected(1, true);
        let (_, earlier, _) = mailbox.snapshot().unwrap();
        mailbox.on_message(caller, ToActor::Confirm { sequence: 1, checkpoint: true });
        mailbox.on_held(1, earlier);
        assert!(!is_answered(&mailbox));
        let (_, later, _) = mailbox.snapshot().unwrap();
        mailbox.on_held(1, later);
        assert!(is_answered(&mailbox) && !mailbox.wants_snapshot());
    }
}
