//! A model of what clients and workers share: futures, kinds, uploads, and the reading of results.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Function, JobId, PeerId, Ref, Runtime, TaskId, TaskOrigin};
use callsheet_protocol::messages::{
    Kind, Location, Membership, Part, Submission, TaskOptions, ToClient, ToScheduler, Watched,
};
use callsheet_protocol::{Error, ErrorKind, Result};

use crate::network::{Fetch, Input, Network};
use crate::recipes::{Book, DURABILITIES, Options, PARTS, RecipeId, encode};

/// Never connected to: hosts are told apart by their ids.
pub const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const FUNCTIONS: u64 = 3;

pub fn function(number: u64) -> Function {
    Function { runtime: Runtime::Rust, program: "simulator".to_owned(), name: format!("f{number}") }
}

pub fn worker_name(number: u64) -> String {
    format!("w{number}")
}

pub fn gpu() -> (String, u64) {
    ("GPU".to_owned(), 1000)
}

#[derive(Default)]
struct Slot {
    claims: u32,
    outcome: Option<Result<Location>>,
    is_fetching: bool,
    fetched: Option<Payload>,
}

pub struct Session {
    pub id: PeerId,
    tickets: u64,
    slots: BTreeMap<Ref, Slot>,
    kinds: BTreeMap<(JobId, Options), u32>,
    pub uploads: BTreeMap<TaskId, Payload>,
    watched: BTreeSet<Watched>,
}

/// Adds up some futures and the futures inside them. It has a claim on each that is pending.
#[derive(Default)]
pub struct Reading {
    pub pending: Vec<TaskId>,
    pub sum: u64,
}

impl Session {
    pub fn new(id: PeerId) -> Self {
        let (slots, kinds, uploads, watched) = Default::default();
        Self { id, tickets: 0, slots, kinds, uploads, watched }
    }

    pub fn watch(&mut self, net: &mut Network, subject: Watched) {
        self.watched.insert(subject);
        net.tell_scheduler(self.id, ToScheduler::Watch(subject));
    }

    /// Asks again for all that the scheduler may have said on the old link.
    pub fn catch_up(&mut self, net: &mut Network, routes: impl Iterator<Item = Ref>) {
        let watched = self.kinds.keys().map(|(job, _)| Watched::Job(*job)).chain(self.watched.iter().copied());
        let unsettled = self.slots.iter().filter(|(_, slot)| slot.outcome.is_none()).map(|(reference, _)| *reference);
        let messages = watched.map(ToScheduler::Watch);
        messages
            .chain([ToScheduler::Remind(unsettled.chain(routes).collect())])
            .for_each(|message| net.tell_scheduler(self.id, message));
    }

    pub fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    pub fn kind(&mut self, net: &mut Network, job: JobId, options: Options) -> u32 {
        let known = self.kinds.get(&(job, options)).copied();
        let number = known.unwrap_or_else(|| self.define(net, job, options, None));
        *self.kinds.entry((job, options)).or_insert(number)
    }

    pub fn define(&mut self, net: &mut Network, job: JobId, options: Options, group: Option<Membership>) -> u32 {
        let kind = Kind {
            job,
            functions: (!options.has_no_function).then(|| function(options.function)).into_iter().collect(),
            program: None,
            code: Default::default(),
            options: TaskOptions {
                retries: options.retries,
                replicas: options.replicas,
                threads: options.threads,
                group,
                is_generator: options.is_generator,
                durability: DURABILITIES[options.durability],
                resources: options.needs_gpu.then(gpu).into_iter().collect(),
                workers: options.only_on.map(worker_name).into_iter().collect(),
                ..TaskOptions::default()
            },
        };
        let number = self.ticket() as u32;
        net.tell_scheduler(self.id, ToScheduler::Define(number, Box::new(kind)));
        number
    }

    pub fn submit(
        &mut self,
        net: &mut Network,
        book: &Book,
        job: JobId,
        id: RecipeId,
        origin: Option<TaskOrigin>,
    ) -> TaskId {
        let recipe = &book.recipes[id];
        let (kind, counter) = (self.kind(net, job, recipe.options), self.ticket());
        let message = match recipe.scattered_by {
            Some(_) => ToScheduler::Promise { counter, kind, key: None },
            None => ToScheduler::Submit(Submission {
                counter,
                kind,
                key: None,
                priority: recipe.priority,
                inputs: recipe
                    .inputs
                    .iter()
                    .map(|(task, _)| *task)
                    .chain(recipe.share.iter().map(|share| share.source))
                    .collect(),
                parts: recipe.share.iter().map(|share| Part { index: share.index, count: PARTS }).collect(),
                holds: recipe.awaits.iter().map(|(task, _)| Ref::Task(*task)).chain(recipe.handles.clone()).collect(),
                body: encode(id).into(),
                origin,
            }),
        };
        net.tell_scheduler(self.id, message);
        let task = self.id.task(counter);
        self.claim_new(Ref::Task(task));
        task
    }

    /// For what is wanted by being made.
    pub fn claim_new(&mut self, reference: Ref) {
        self.slots.entry(reference).or_default().claims += 1;
    }

    pub fn claim(&mut self, net: &mut Network, reference: Ref) {
        if !self.slots.contains_key(&reference) {
            net.tell_scheduler(self.id, ToScheduler::Want(reference));
        }
        self.claim_new(reference);
    }

    pub fn release(&mut self, net: &mut Network, reference: Ref) {
        let slot = self.slots.get_mut(&reference).expect("only what was claimed is released");
        slot.claims -= 1;
        if slot.claims == 0 {
            self.slots.remove(&reference);
            net.tell_scheduler(self.id, ToScheduler::Release(reference));
        }
    }

    pub fn on_message(&mut self, net: &mut Network, message: ToClient) {
        match message {
            ToClient::Settled { task, outcome } => {
                if let Some(slot) = self.slots.get_mut(&Ref::Task(task)) {
                    slot.outcome = Some(outcome);
                }
                if self.uploads.remove(&task).is_some() {
                    self.release(net, Ref::Task(task));
                }
            }
            ToClient::Upload { result, host } => match self.uploads.get(&result.task) {
                Some(payload) => net.tell_peer(self.id, host.id, Input::Put(self.id, result, payload.clone())),
                None => {
                    let outcome = Err(Error::new(ErrorKind::Lost, "it was delivered once, and has been dropped"));
                    net.tell_scheduler(self.id, ToScheduler::Fulfil { task: result.task, outcome });
                }
            },
            ToClient::JobEnded(job) => {
                for (_, kind) in self.kinds.extract_if(.., |(of, _), _| *of == job) {
                    net.tell_scheduler(self.id, ToScheduler::Undefine(kind));
                }
            }
            ToClient::Deadlock { error, .. } => panic!("no recipe waits in a circle, yet: {error}"),
            _ => {}
        }
    }

    pub fn on_put_failed(&mut self, net: &mut Network, task: TaskId) {
        if self.uploads.contains_key(&task) {
            net.tell_scheduler(self.id, ToScheduler::Relocate(task));
        }
    }

    pub fn on_fetched(&mut self, net: &mut Network, fetch: Fetch, payload: Option<Payload>) {
        let task = fetch.wanted.result.task;
        let Some(slot) = self.slots.get_mut(&Ref::Task(task)).filter(|slot| slot.is_fetching) else { return };
        let is_stale =
            matches!(slot.outcome, Some(Ok(Location::Stored { result, .. })) if result == fetch.wanted.result);
        if payload.is_none() && is_stale {
            slot.outcome = None;
            net.tell_scheduler(self.id, ToScheduler::Relocate(task));
        }
        (slot.is_fetching, slot.fetched) = (false, payload);
    }

    fn poll(&mut self, net: &mut Network, task: TaskId) -> Option<Result<Payload>> {
        let slot = self.slots.get_mut(&Ref::Task(task)).expect("a reading has its claims");
        if slot.is_fetching || slot.fetched.is_some() {
            return slot.fetched.take().map(Ok);
        }
        match slot.outcome.clone()? {
            Err(error) => Some(Err(error)),
            Ok(Location::Inline(payload)) => Some(Ok(payload)),
            Ok(Location::Stored { result, host, .. }) => {
                slot.is_fetching = true;
                net.tell_peer(
                    self.id,
                    host.id,
                    Input::Fetch(Fetch { reader: self.id, wanted: result.into(), is_input: false }),
                );
                None
            }
        }
    }

    pub fn absorb(&mut self, net: &mut Network, book: &Book, reading: &mut Reading, payload: &Payload) {
        let value = book.open(payload);
        reading.sum = reading.sum.wrapping_add(value.number);
        if let Some(inner) = value.future {
            self.claim(net, Ref::Task(inner));
        }
        reading.pending.extend(value.future);
    }

    /// Goes as far as it can. At its end the reading has no claims left.
    pub fn advance(&mut self, net: &mut Network, book: &Book, reading: &mut Reading) -> Option<Result<u64>> {
        while let Some(&task) = reading.pending.last() {
            match self.poll(net, task)? {
                Ok(payload) => {
                    reading.pending.pop();
                    self.absorb(net, book, reading, &payload);
                    self.release(net, Ref::Task(task));
                }
                Err(error) => {
                    self.abandon(net, reading);
                    return Some(Err(error));
                }
            }
        }
        Some(Ok(reading.sum))
    }

    pub fn abandon(&mut self, net: &mut Network, reading: &mut Reading) {
        reading.pending.drain(..).for_each(|task| self.release(net, Ref::Task(task)));
    }
}
