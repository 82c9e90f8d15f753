//! Locks, semaphores, events, queues, variables and topics. They belong to no worker and no job.
//!
//! A request is answered only when the journal has its claim, so a later scheduler grants nothing twice. This part
//! knows nothing of tasks or peers: it is told what it needs, and queues [`Effect`]s.

mod reruns;
mod store;
mod topics;
mod waiters;

use std::collections::BTreeSet;
use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::coordination::{Ending, OpaqueValue, Operation, Request, STORED_BYTES_MAX, Ticket, no_room};
use callsheet_protocol::ids::{PeerId, Ref, TaskId};
use callsheet_protocol::messages::ToClient;
use callsheet_protocol::{Error, ErrorKind, Result};
use reruns::Earlier;
pub(crate) use store::Store;
pub use store::{Change, Grant};
use topics::MESSAGE_BYTES_MAX;
use waiters::{Waiters, cost_of_request, line_of};

/// How long a lease outlasts the object that could have released it.
const ORPHAN_TIME: Duration = Duration::from_secs(30);
/// A review asks about this many tasks, and about two for each that is new.
const TASKS_PER_REVIEW: u64 = 4096;

/// Something for the scheduler to do.
pub(crate) enum Effect {
    Record(Box<Change>),
    /// This turn's messages must wait for the disk.
    Sync,
    Tell(PeerId, ToClient),
    Keep(Ref),
    Unkeep(Ref),
}

#[derive(Default)]
pub(crate) struct Coordination {
    store: Store,
    waiters: Waiters,
    /// The requests that have come on their peers' present links, and have not been ended.
    asked: BTreeSet<Ticket>,
    /// The futures and actors that the scheduler keeps for the sake of values.
    kept: BTreeSet<Ref>,
    /// Those for which that may have to change.
    unsettled: BTreeSet<Ref>,
    /// Where the last review stopped, and how many records had been made by then.
    reviewed: (Option<reruns::Key>, u64),
    effects: Vec<Effect>,
}

fn tickets_of(peer: PeerId) -> RangeInclusive<Ticket> {
    (peer, 0)..=(peer, u64::MAX)
}

fn answer(number: Option<u64>, values: &[OpaqueValue]) -> Result<Payload> {
    answer_with(number, values.iter().map(|value| value.bytes.clone()).collect())
}

fn answer_with(number: Option<u64>, buffers: Vec<Buffer>) -> Result<Payload> {
    let header = Payload::message_pack(rmp_serde::to_vec(&number).map_err(Error::other)?);
    Ok(Payload { buffers, ..header })
}

impl Coordination {
    /// Goes on from a journal, in which only these peers may have claims.
    pub fn restore(store: Store, is_present: impl Fn(PeerId) -> bool) -> Self {
        let gone: BTreeSet<_> =
            store.claims().keys().map(|(peer, _)| *peer).filter(|peer| !is_present(*peer)).collect();
        let mut restored = Self { unsettled: store.holds().collect(), store, ..Self::default() };
        gone.into_iter().for_each(|peer| restored.on_left(peer));
        restored
    }

    pub fn on_request(&mut self, ticket: Ticket, request: Request) {
        // One that is made while its link is being restored comes twice.
        if !self.asked.insert(ticket) {
            return;
        }
        if let Some(claim) = self.store.claims().get(&ticket) {
            return self.reply(ticket, answer(Some(0), &claim.values));
        }
        if let Some(outcome) = self.first_outcome(&request).or_else(|| self.check(&request).err().map(Err)) {
            return self.reply(ticket, outcome);
        }
        let keeps_turn = matches!(
            request.operation,
            Operation::Acquire(_) | Operation::Put(_) | Operation::Take(_) | Operation::Read
        );
        if self.is_possible(&request) && !(keeps_turn && self.waiters.first(&line_of(&request)).is_some()) {
            let name = request.name.clone();
            self.carry_out(ticket, request);
            self.serve(&name);
        } else if request.waits {
            self.waiters.join(ticket, request);
            self.effects.push(Effect::Tell(ticket.0, ToClient::Parked(ticket.1)));
        } else {
            self.reply(ticket, answer(None, &[]));
        }
    }

    /// For a request whose time is up. If it has been granted, that answer is on its way.
    pub fn stop_waiting(&mut self, ticket: Ticket) {
        if let Some(request) = self.waiters.leave(ticket) {
            self.reply(ticket, answer(None, &[]));
            self.serve(&request.name);
        }
    }

    pub fn end(&mut self, ticket: Ticket, ending: Ending, now: Duration) {
        self.asked.remove(&ticket);
        if let Some(request) = self.waiters.leave(ticket) {
            self.serve(&request.name);
        }
        let Some((name, grant)) = self.store.claims().get(&ticket).map(|claim| (claim.name.clone(), claim.grant))
        else {
            return;
        };
        if (grant, ending) == (Grant::Lease, Ending::Orphan) {
            return self.change(Change::Orphaned(ticket, (now + ORPHAN_TIME).as_secs()));
        }
        let commits = ending == Ending::Commit && matches!(grant, Grant::Values(..));
        self.effects.extend(commits.then_some(Effect::Sync));
        self.change(Change::Ended(ticket, commits));
        self.serve(&name);
    }

    /// For a peer whose link has ended. If it comes back, it makes its requests again.
    pub fn on_cut(&mut self, peer: PeerId) {
        let tickets: Vec<_> = self.asked.range(tickets_of(peer)).copied().collect();
        tickets.iter().for_each(|ticket| _ = self.asked.remove(ticket));
        // All leave first, so that none of them is served.
        let requests: Vec<_> = tickets.into_iter().filter_map(|ticket| self.waiters.leave(ticket)).collect();
        requests.iter().for_each(|request| self.serve(&request.name));
    }

    pub fn on_left(&mut self, peer: PeerId) {
        self.on_cut(peer);
        let claims = self.store.claims().range(tickets_of(peer)).map(|(ticket, claim)| (*ticket, claim.name.clone()));
        let claims: Vec<_> = claims.collect();
        // Newest first, so that values go back in order.
        claims.iter().rev().for_each(|(ticket, _)| self.change(Change::Ended(*ticket, false)));
        claims.iter().for_each(|(_, name)| self.serve(name));
    }

    /// Empties every queue, variable and event. Leases stay with their holders.
    pub fn clear_values(&mut self) {
        for name in self.store.names_with_values() {
            self.change(Change::Cleared(name.clone()));
            self.serve(&name);
        }
    }

    /// Ends orphaned leases, and lets go of what no rerun will need or there is no room for.
    pub fn review(&mut self, now: Duration, may_run: impl Fn(TaskId) -> bool, size_of: impl Fn(Ref) -> u64) {
        let over = self.store.orphans().iter().filter(|(_, end)| **end <= now.as_secs()).map(|(ticket, _)| *ticket);
        over.collect::<Vec<_>>().into_iter().for_each(|ticket| self.end(ticket, Ending::Undo, now));

        let reruns = self.store.reruns();
        let count = TASKS_PER_REVIEW + 2 * (reruns.made() - self.reviewed.1);
        let keys: Vec<_> = reruns.keys_after(self.reviewed.0.as_ref()).take(count as usize).collect();
        let ended = keys.iter().filter(|key| !may_run(key.0.root)).map(|&key| Change::Forgotten(key.clone()));
        let ended: Vec<_> = ended.collect();
        self.reviewed = (keys.last().copied().cloned(), reruns.made());
        ended.into_iter().for_each(|change| self.change(change));
        self.store.reruns().excess(Some(&size_of)).into_iter().for_each(|change| self.change(change));
    }

    pub fn has_effects(&self) -> bool {
        !(self.effects.is_empty() && self.unsettled.is_empty())
    }

    pub fn take_effects(&mut self, exists: impl Fn(Ref) -> bool) -> Vec<Effect> {
        self.store.reruns().excess(None).into_iter().for_each(|change| self.change(change));
        for reference in mem::take(&mut self.unsettled) {
            if !self.store.is_holding(reference) {
                self.effects.extend(self.kept.remove(&reference).then_some(Effect::Unkeep(reference)));
            } else if exists(reference) && self.kept.insert(reference) {
                self.effects.push(Effect::Keep(reference));
            }
        }
        mem::take(&mut self.effects)
    }

    pub fn kept(&self) -> impl Iterator<Item = Ref> {
        self.kept.iter().copied()
    }

    /// The outcome of an update that an earlier attempt at its task has made.
    fn first_outcome(&self, Request { name, operation, step, .. }: &Request) -> Option<Result<Payload>> {
        let diverged =
            |what: String| Some(Err(Error::new(ErrorKind::Diverged, format!("this task runs again, {what}"))));
        match (operation, self.store.reruns().find(name, (*step)?)?) {
            (_, Earlier::Missed) => Some(answer(None, &[])),
            (Operation::Take(_), Earlier::Done(None)) => diverged(format!(
                "and what it took from the {name} before has gone, since the scheduler keeps {} MiB of such values; \
                 take less in one task, or take them in an actor",
                reruns::KEPT_BYTES_MAX >> 20
            )),
            (Operation::Take(Some(count)), Earlier::Done(Some(values))) if *count != values.len() as u64 => {
                diverged(format!(
                    "and takes {count} from the {name} where it took {} before; make the same calls each time",
                    values.len()
                ))
            }
            (_, Earlier::Done(values)) => Some(answer(Some(0), values.unwrap_or_default())),
        }
    }

    fn check(&self, request: &Request) -> Result<()> {
        let (name, object) = (&request.name, self.store.object(&request.name));
        let (limit, invalid) = (object.limit, |message: String| Err(Error::new(ErrorKind::Invalid, message)));
        let is_full = self.store.bytes() + self.waiters.bytes() + cost_of_request(request) > STORED_BYTES_MAX;
        match request.operation {
            Operation::Acquire(leases) if object.leases > 0 && leases != limit => {
                invalid(format!("the {name} is in use with max_leases={limit}, not {leases}"))
            }
            Operation::Take(Some(count)) if 0 < limit && limit < count => {
                invalid(format!("a batch of {count} never fits in a queue with maxsize={limit}"))
            }
            Operation::Log(ref message) if name.len() + message.len() > MESSAGE_BYTES_MAX => invalid(format!(
                "an event takes at most {} MiB; scatter or publish large data, and log its name",
                MESSAGE_BYTES_MAX >> 20
            )),
            Operation::Acquire(_) | Operation::Open(_) if is_full => Err(no_room()),
            _ if is_full && request.operation.value().is_some() => Err(no_room()),
            _ => Ok(()),
        }
    }

    fn is_possible(&self, request: &Request) -> bool {
        let object = self.store.object(&request.name);
        let length = object.values.len() as u64;
        match request.operation {
            Operation::Acquire(limit) => object.leases < limit,
            Operation::Put(_) => object.limit == 0 || length < object.limit,
            Operation::Take(count) => length >= count.unwrap_or(1) && !self.is_being_taken(request),
            Operation::Read => length > 0,
            Operation::Create(_) => length == 0,
            Operation::Follow(Some(cursor)) => {
                // A journal that has lost its end may have given out a later cursor.
                let topics = self.store.topics();
                cursor > topics.cursor || topics.since(&request.name, cursor).next().is_some()
            }
            Operation::Open(_) | Operation::Close | Operation::Assign(_) | Operation::Log(_) => true,
            Operation::Count | Operation::List | Operation::Follow(None) => true,
        }
    }

    /// Whether another attempt at its task has taken values at this position, and may yet keep them.
    fn is_being_taken(&self, request: &Request) -> bool {
        request.step.is_some_and(|own| {
            self.store.claims().values().any(|claim| match claim.grant {
                Grant::Values(_, Some(step)) => {
                    (step.task, step.position) == (own.task, own.position) && claim.name == request.name
                }
                _ => false,
            })
        })
    }

    fn carry_out(&mut self, ticket: Ticket, Request { name, operation, mut step, .. }: Request) {
        let object = self.store.object(&name);
        let (limit, opened, length) = (object.limit, object.opened, object.values.len() as u64);
        let mut grant = Grant::Receipt;
        match operation {
            Operation::Count => return self.reply(ticket, answer(Some(object.leases + length), &[])),
            Operation::List => {
                let names = self.store.names_starting(&name).map(|name| name.as_bytes().into()).collect();
                return self.reply(ticket, answer_with(Some(0), names));
            }
            Operation::Follow(cursor) => {
                let topics = self.store.topics();
                let messages = topics.since(&name, cursor.unwrap_or(topics.cursor)).cloned().collect();
                return self.reply(ticket, answer_with(Some(topics.cursor), messages));
            }
            Operation::Log(message) => self.change(Change::Logged(name.clone(), self.store.topics().cursor, message)),
            Operation::Create(value) => self.change(Change::Pushed(name.clone(), value, None)),
            Operation::Read => match object.values.front().filter(|value| value.holds.is_empty()) {
                Some(value) => return self.reply(ticket, answer(Some(0), std::slice::from_ref(value))),
                None => grant = Grant::Copy,
            },
            Operation::Acquire(leases) => {
                // In this order, since an object without a lease is forgotten.
                self.change(Change::Claimed(ticket, name.clone(), Grant::Lease));
                self.change(Change::Shaped(name, leases, opened));
                return self.confirm(ticket);
            }
            Operation::Open(own) => {
                self.change(Change::Shaped(
                    name.clone(),
                    if opened == 0 { own } else { limit },
                    opened.saturating_add(1),
                ));
            }
            Operation::Close => {
                self.change(Change::Shaped(name.clone(), limit, opened.saturating_sub(1)));
                if opened <= 1 {
                    self.change(Change::Cleared(name.clone()));
                }
            }
            Operation::Put(value) => self.change(Change::Pushed(name.clone(), value, step.take())),
            Operation::Take(count) => grant = Grant::Values(count.unwrap_or(length), step.take()),
            Operation::Assign(value) => {
                self.change(Change::Cleared(name.clone()));
                if let Some(value) = value {
                    self.change(Change::Pushed(name.clone(), value, None));
                }
            }
        }
        if let Some(step) = step {
            self.change(Change::Done(name.clone(), step, None));
        }
        self.change(Change::Claimed(ticket, name, grant));
        self.confirm(ticket);
    }

    fn confirm(&mut self, ticket: Ticket) {
        self.effects.push(Effect::Sync);
        self.reply(ticket, answer(Some(0), &self.store.claims()[&ticket].values));
    }

    /// Lets those who wait for an object go on, for as long as any can.
    fn serve(&mut self, name: &str) {
        let lines = [false, true].map(|puts| (name.to_owned(), puts));
        // Another attempt at its task may have made the update meanwhile.
        let may_go =
            |this: &Self, request: &Request| this.is_possible(request) || this.first_outcome(request).is_some();
        while let Some((ticket, _)) =
            lines.iter().filter_map(|line| self.waiters.first(line)).find(|(_, request)| may_go(self, request))
            && let Some(request) = self.waiters.leave(ticket)
        {
            match self.first_outcome(&request) {
                Some(outcome) => self.reply(ticket, outcome),
                None => self.carry_out(ticket, request),
            }
        }
    }

    fn change(&mut self, change: Change) {
        self.effects.push(Effect::Record(Box::new(change.clone())));
        self.store.apply(change);
        self.unsettled.extend(self.store.take_changed_holds());
    }

    fn reply(&mut self, (peer, request): Ticket, outcome: Result<Payload>) {
        self.effects.push(Effect::Tell(peer, ToClient::Answer { request, outcome }));
    }
}
