//! Large arguments. They go straight to a worker, and yet are part of their tasks' lineage.
//!
//! The submitter retains each one, and uploads it again if it is lost. One that may outlive its submitter is deposited
//! here: by a task at once, since that dies with its worker, and by a client when it closes.

use std::collections::BTreeMap;
use std::mem;

use callsheet_protocol::ids::{PeerId, Ref, TaskId};
use callsheet_protocol::messages::{Product, ToClient};

use super::TaskKey;
use crate::core::{Core, VALUE_BYTES_MAX, forgotten};
use crate::journal::record::Record;

/// Further ones stay with their submitters, and get a replica.
const DEPOSITED_BYTES_MAX: u64 = 1 << 30;

#[derive(Default)]
pub struct Literals {
    records: BTreeMap<TaskId, Literal>,
    deposited_bytes: u64,
}

struct Literal {
    /// Its value is inline once it has been deposited.
    product: Product,
    deposit: Deposit,
}

#[derive(Clone, Copy, PartialEq)]
enum Deposit {
    Unasked,
    /// It counts towards the limit.
    Granted,
    Refused,
}

impl Literals {
    pub fn contains(&self, task: TaskId) -> bool {
        self.records.contains_key(&task)
    }

    pub fn needs_replica(&self, task: TaskId) -> bool {
        self.records.get(&task).is_some_and(|literal| literal.deposit == Deposit::Refused)
    }
}

impl Core {
    /// Fulfils a promise with a value that its submitter retains, or takes the deposit of one.
    pub fn on_retained(&mut self, peer: PeerId, task: TaskId, mut product: Product) {
        let Some(&key) = self.task_keys.get(&task).filter(|_| PeerId::of(task) == peer) else { return };
        let is_promised = self.peers[&peer].promises.contains(&key);
        match self.graph.literals.records.get_mut(&task) {
            // It may be an earlier scheduler that has asked for it.
            Some(literal) if literal.deposit != Deposit::Refused && product.inline.is_some() => {
                if mem::replace(&mut literal.deposit, Deposit::Granted) == Deposit::Unasked {
                    self.graph.literals.deposited_bytes += literal.product.size;
                }
                literal.product.inline = product.inline;
                self.recorder.add(|| Record::Retained(task, Box::new(literal.product.clone())));
            }
            Some(_) => {}
            None if is_promised && product.inline.is_none() => {
                let holds = self.existing(product.holds);
                product.holds = holds.to_vec();
                self.set_recipe(key, None, Box::default(), holds, 0);
                self.recorder.add(|| Record::Retained(task, Box::new(product.clone())));
                let literal = Literal { product: product.clone(), deposit: Deposit::Unasked };
                self.graph.literals.records.insert(task, literal);
                self.fulfil(peer, task, Ok(product));
            }
            // It was cancelled meanwhile.
            None => self.tell_outcome(peer, key),
        }
    }

    /// Nobody knows any more which literals have escaped, so all are taken to have.
    pub(in crate::core) fn restore_literal(&mut self, task: TaskId, mut product: Product) {
        let Some(&key) = self.task_keys.get(&task) else { return };
        product.size = product.size.min(VALUE_BYTES_MAX);
        self.tasks[key].has_escaped = true;
        let mut deposit = Deposit::Unasked;
        if product.inline.is_some() {
            (deposit, self.graph.literals.deposited_bytes) =
                (Deposit::Granted, self.graph.literals.deposited_bytes + product.size);
        }
        self.graph.literals.records.insert(task, Literal { product, deposit });
    }

    /// Sets a released literal on its way. False if it is none, or cannot be had any more.
    pub(super) fn supply_literal(&mut self, key: TaskKey) -> bool {
        if self.supply_deposit(key) {
            return true;
        }
        let (task, submitter) = (self.tasks[key].id, PeerId::of(self.tasks[key].id));
        let (Some(literal), Some(peer)) = (self.graph.literals.records.get(&task), self.peers.get_mut(&submitter))
        else {
            return false;
        };
        peer.promises.insert(key);
        self.begin_upload(key, literal.product.clone());
        true
    }

    /// Finishes a literal with its deposit, if there is one.
    pub(super) fn supply_deposit(&mut self, key: TaskKey) -> bool {
        let task = self.tasks[key].id;
        let deposited = self.graph.literals.records.get(&task).filter(|literal| literal.product.inline.is_some());
        let Some(product) = deposited.map(|literal| literal.product.clone()) else { return false };
        self.finish(key, product, PeerId::of(task));
        true
    }

    /// For a task that has been forgotten.
    pub(super) fn forget_literal(&mut self, task: TaskId) {
        let Some(literal) = self.graph.literals.records.remove(&task) else { return };
        if literal.deposit == Deposit::Granted {
            self.graph.literals.deposited_bytes -= literal.product.size;
        }
        if self.peers.contains_key(&PeerId::of(task)) {
            self.out.client(PeerId::of(task), ToClient::Settled { task, outcome: Err(forgotten(task)) });
        }
    }

    /// Notes that a task, and so its lineage, may be needed after its submitter has gone.
    pub fn escape(&mut self, reference: Ref) {
        if self.graph.literals.records.is_empty() {
            return;
        }
        let mut escaping = vec![reference];
        while let Some(reference) = escaping.pop() {
            let Ref::Task(id) = reference else { continue };
            let Some(&key) = self.task_keys.get(&id) else { continue };
            if !mem::replace(&mut self.tasks[key].has_escaped, true) {
                escaping.extend(self.tasks[key].inputs.iter().map(|&input| Ref::Task(self.tasks[input].id)));
                escaping.extend(&self.tasks[key].holds);
                if self.peers.get(&PeerId::of(id)).is_some_and(|peer| peer.runs_tasks) {
                    self.ask_for_deposit(id);
                }
            }
        }
    }

    /// For a task that is about to return these futures, or a client that is about to close.
    pub fn hand_over(&mut self, peer: PeerId, returned: &[Ref]) {
        returned.iter().for_each(|&reference| self.escape(reference));
        if !self.peers[&peer].runs_tasks {
            self.ask_for_deposits(peer);
        }
    }

    /// Asks for all that have escaped, whether or not the peer has been asked before.
    pub(in crate::core) fn ask_for_deposits(&mut self, peer: PeerId) {
        let own = self.graph.literals.records.range(peer.task(0)..=peer.task(u64::MAX));
        let escaped = own.map(|(task, _)| *task).filter(|task| self.tasks[self.task_keys[task]].has_escaped);
        escaped.collect::<Vec<_>>().into_iter().for_each(|task| self.ask_for_deposit(task));
    }

    fn ask_for_deposit(&mut self, task: TaskId) {
        let Literals { records, deposited_bytes } = &mut self.graph.literals;
        let Some(literal) = records.get_mut(&task).filter(|literal| literal.product.inline.is_none()) else { return };
        if literal.deposit != Deposit::Granted {
            if *deposited_bytes + literal.product.size > DEPOSITED_BYTES_MAX {
                literal.deposit = Deposit::Refused;
                return self.replace_replica(self.task_keys[&task]);
            }
            (literal.deposit, *deposited_bytes) = (Deposit::Granted, *deposited_bytes + literal.product.size);
        }
        self.out.client(PeerId::of(task), ToClient::Deposit(task));
    }
}
