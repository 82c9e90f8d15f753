//! The part of the state that outlasts the scheduler. It changes only by [`Change`]s, which the journal stores.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::coordination::{OpaqueValue, Step, Ticket};
use callsheet_protocol::ids::Ref;
use serde::{Deserialize, Serialize};

use super::reruns::{Key, Reruns};
use super::topics::Topics;

/// What each name, value and claim counts for beside its bytes, so that their number is bounded too.
pub(super) const ENTRY_BYTES: u64 = 512;

/// A fact about a lock, a queue or the like. One about something unknown is ignored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Its limit on leases or values, and how many users have it open.
    Shaped(String, u64, u64),
    /// It has one more value, which a task may have put.
    Pushed(String, OpaqueValue, Option<Step>),
    /// It has no values.
    Cleared(String),
    /// A request has been granted.
    Claimed(Ticket, String, Grant),
    /// A lease ends at this many seconds since 1970.
    Orphaned(Ticket, u64),
    /// With `true`, the values that it has taken stay taken.
    Ended(Ticket, bool),
    /// A task has made this update, with these values if they are kept.
    Done(String, Step, Option<Vec<OpaqueValue>>),
    /// A task has made the updates before this position, and their values are not kept.
    Dropped(Key, u64),
    /// The task cannot run again.
    Forgotten(Key),
    /// A topic has a message with this number.
    Logged(String, u64, Buffer),
}

/// What a claim is to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grant {
    /// Nothing: it only shows that the request has been carried out.
    Receipt,
    /// A lease.
    Lease,
    /// A copy of the first value, whose futures it keeps until the reader has its own.
    Copy,
    /// This many values from the front.
    Values(u64, Option<Step>),
}

#[derive(Default)]
pub(super) struct Object {
    pub limit: u64,
    pub opened: u64,
    pub leases: u64,
    pub values: VecDeque<OpaqueValue>,
}

pub(super) struct Claim {
    pub name: String,
    pub grant: Grant,
    pub values: Vec<OpaqueValue>,
}

/// Counts the bytes and references of values.
#[derive(Default)]
pub(super) struct Usage {
    pub bytes: u64,
    counts: BTreeMap<Ref, u64>,
    changed: BTreeSet<Ref>,
}

#[derive(Default)]
pub(crate) struct Store {
    objects: BTreeMap<String, Object>,
    claims: BTreeMap<Ticket, Claim>,
    orphans: BTreeMap<Ticket, u64>,
    usage: Usage,
    reruns: Reruns,
    topics: Topics,
}

pub(super) fn cost(value: &OpaqueValue) -> u64 {
    (value.bytes.len() + size_of_val(&*value.holds)) as u64 + ENTRY_BYTES
}

pub(super) fn cost_of_name(name: &str) -> u64 {
    name.len() as u64 + ENTRY_BYTES
}

impl Usage {
    pub fn add(&mut self, value: &OpaqueValue) {
        self.bytes += cost(value);
        value.holds.iter().for_each(|&held| *self.counts.entry(held).or_default() += 1);
        self.changed.extend(&value.holds);
    }

    pub fn remove(&mut self, value: &OpaqueValue) {
        self.bytes -= cost(value);
        for &held in &value.holds {
            if let Some(left @ 1..) = self.counts.remove(&held).map(|count| count - 1) {
                self.counts.insert(held, left);
            }
        }
        self.changed.extend(&value.holds);
    }
}

impl Store {
    /// For a store that is only read from the journal.
    pub fn replay(&mut self, change: Change) {
        self.apply(change);
        self.take_changed_holds();
    }

    pub(super) fn apply(&mut self, change: Change) {
        match change {
            Change::Shaped(name, limit, opened) => {
                self.change(&name, |object, _| (object.limit, object.opened) = (limit, opened));
            }
            Change::Pushed(name, value, step) => {
                if let Some(step) = step {
                    // Futures differ from one attempt to the next, so such a value is not compared.
                    self.reruns.note(&name, step, value.holds.is_empty().then(|| vec![value.clone()]));
                }
                self.usage.add(&value);
                self.change(&name, |object, _| object.values.push_back(value));
            }
            Change::Cleared(name) => {
                self.change(&name, |object, usage| object.values.drain(..).for_each(|value| usage.remove(&value)));
            }
            Change::Claimed(ticket, name, grant) => self.begin_claim(ticket, name, grant),
            Change::Orphaned(ticket, end) => self.orphans.extend(self.claims.get(&ticket).map(|_| (ticket, end))),
            Change::Ended(ticket, commits) => self.end_claim(ticket, commits),
            Change::Done(name, step, values) => self.reruns.note(&name, step, values),
            Change::Dropped(key, end) => self.reruns.drop_values(key, end),
            Change::Forgotten(key) => self.reruns.forget(&key),
            Change::Logged(name, number, message) => self.topics.add(&name, number, message),
        }
    }

    fn begin_claim(&mut self, ticket: Ticket, name: String, grant: Grant) {
        if self.claims.contains_key(&ticket) {
            return;
        }
        let mut values = Vec::new();
        self.change(&name, |object, usage| match grant {
            Grant::Receipt => {}
            Grant::Lease => object.leases += 1,
            Grant::Copy => {
                if let Some(value) = object.values.front() {
                    usage.add(value);
                    values.push(value.clone());
                }
            }
            Grant::Values(count, _) => values.extend(object.values.drain(..object.values.len().min(count as usize))),
        });
        self.usage.bytes += cost_of_name(&name);
        self.claims.insert(ticket, Claim { name, grant, values });
    }

    fn end_claim(&mut self, ticket: Ticket, commits: bool) {
        let Some(Claim { name, grant, values }) = self.claims.remove(&ticket) else { return };
        self.orphans.remove(&ticket);
        self.usage.bytes -= cost_of_name(&name);
        match grant {
            Grant::Lease => self.change(&name, |object, _| object.leases -= 1),
            Grant::Values(..) if !commits => {
                self.change(&name, |object, _| {
                    values.into_iter().rev().for_each(|value| object.values.push_front(value))
                });
            }
            _ => {
                values.iter().for_each(|value| self.usage.remove(value));
                if let Grant::Values(_, Some(step)) = grant {
                    self.reruns.note(&name, step, Some(values));
                }
            }
        }
    }

    /// Nothing is kept of a name that has nothing left.
    fn change(&mut self, name: &str, change: impl FnOnce(&mut Object, &mut Usage)) {
        let (name, mut object) = self.objects.remove_entry(name).unwrap_or_else(|| {
            self.usage.bytes += cost_of_name(name);
            (name.to_owned(), Object::default())
        });
        change(&mut object, &mut self.usage);
        if object.opened == 0 && object.leases == 0 && object.values.is_empty() {
            self.usage.bytes -= cost_of_name(&name);
        } else {
            self.objects.insert(name, object);
        }
    }

    /// The fewest changes that add up to it.
    pub fn into_changes(self) -> Vec<Change> {
        let mut changes = Vec::new();
        // Claims come first, while their objects have no other values.
        for (ticket, Claim { name, grant, values }) in self.claims {
            changes.extend(values.into_iter().map(|value| Change::Pushed(name.clone(), value, None)));
            changes.push(Change::Claimed(ticket, name.clone(), grant));
            changes.extend((grant == Grant::Copy).then_some(Change::Cleared(name)));
        }
        changes.extend(self.orphans.into_iter().map(|(ticket, end)| Change::Orphaned(ticket, end)));
        for (name, Object { limit, opened, values, .. }) in self.objects {
            changes.extend(values.into_iter().map(|value| Change::Pushed(name.clone(), value, None)));
            changes.push(Change::Shaped(name, limit, opened));
        }
        self.reruns.into_changes(&mut changes);
        self.topics.into_changes(&mut changes);
        changes
    }

    pub(super) fn object(&self, name: &str) -> &Object {
        static UNUSED: Object = Object { limit: 0, opened: 0, leases: 0, values: VecDeque::new() };
        self.objects.get(name).unwrap_or(&UNUSED)
    }

    pub(super) fn names_with_values(&self) -> Vec<String> {
        self.objects.iter().filter(|(_, object)| !object.values.is_empty()).map(|(name, _)| name.clone()).collect()
    }

    /// Those of topics, and of objects with values.
    pub(super) fn names_starting<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a String> {
        let objects = self.objects.range(prefix.to_owned()..).take_while(move |(name, _)| name.starts_with(prefix));
        let objects = objects.filter(|(_, object)| !object.values.is_empty()).map(|(name, _)| name);
        objects.chain(self.topics.names_from(prefix).take_while(move |name| name.starts_with(prefix)))
    }

    pub(super) fn topics(&self) -> &Topics {
        &self.topics
    }

    pub(super) fn claims(&self) -> &BTreeMap<Ticket, Claim> {
        &self.claims
    }

    pub(super) fn orphans(&self) -> &BTreeMap<Ticket, u64> {
        &self.orphans
    }

    pub(super) fn reruns(&self) -> &Reruns {
        &self.reruns
    }

    /// Values that are kept for reruns have a limit of their own.
    pub(super) fn bytes(&self) -> u64 {
        self.usage.bytes + self.reruns.position_bytes()
    }

    /// The futures and actors in all values.
    pub(super) fn holds(&self) -> impl Iterator<Item = Ref> {
        self.usage.counts.keys().chain(self.reruns.usage.counts.keys()).copied()
    }

    pub(super) fn is_holding(&self, reference: Ref) -> bool {
        self.usage.counts.contains_key(&reference) || self.reruns.usage.counts.contains_key(&reference)
    }

    /// Those that may have entered or left [`Self::holds`] since the last time.
    pub(super) fn take_changed_holds(&mut self) -> BTreeSet<Ref> {
        let mut changed = mem::take(&mut self.usage.changed);
        changed.append(&mut self.reruns.usage.changed);
        changed
    }
}
