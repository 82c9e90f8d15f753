//! A task's way from waiting to its result or its error.

use std::mem;
use std::time::Duration;

use callsheet_protocol::buffer::INLINE_BYTES_MAX;
use callsheet_protocol::ids::{Host, PeerId, TaskId};
use callsheet_protocol::messages::{Location, Product, ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::frame::BODY_BYTES_MAX;

use super::{Outcome, State, TaskKey};
use crate::core::{Core, Fact, Notice};

/// A task fails once this many workers or executors have died with it. The first death may find it merely lined up, but after
/// that it is only sent to a free slot.
const DEATHS_MAX: u8 = 4;
/// The first few tries are a tick apart, and the others a heartbeat, by when a dead worker has been given up.
const QUICK_TRIES: u8 = 5;
pub const FAILED_TRANSFERS_MAX: u8 = 35;
/// Small inputs travel in their task's frame, and a worker hangs up on one that is oversized.
const INLINE_INPUTS_BYTES_MAX: usize = BODY_BYTES_MAX / 2;

impl Core {
    /// Sets a released task on its way.
    pub(super) fn activate(&mut self, key: TaskKey) {
        if self.tasks[key].body.is_none() {
            if self.supply_literal(key) {
                return;
            }
            let why = match self.graph.literals.contains(self.tasks[key].id) {
                true => {
                    "it is a large argument whose submitter has gone, and no worker has it any more; submit it again"
                }
                false => {
                    "it was scattered, so it cannot be recomputed, and no worker has it any more; scatter it again, \
                     with more replicas if it should outlive a worker"
                }
            };
            let message = format!("{} is lost: {why}", self.describe_task(key));
            return self.fail(key, &Error::new(ErrorKind::Lost, message));
        }
        self.tasks[key].pulled = false;
        self.set_state(key, State::Deferred);
        self.count_as_keeper(key, 1);
        self.evaluate(key);
    }

    /// Looks at the inputs of an active task that is in no queue, and makes it wait, queue or fail.
    pub(in crate::core) fn evaluate(&mut self, key: TaskKey) {
        self.tasks[key].round += 1;
        let (round, mut missing) = (self.tasks[key].round, 0);
        for index in 0..self.tasks[key].inputs.len() {
            let input = self.tasks[key].inputs[index];
            match &self.tasks[input].state {
                State::Done(_) => {}
                State::Failed(error) => {
                    let error = error.clone();
                    self.set_state(key, State::Deferred);
                    self.report(Fact::FailedLike { task: key, source: input });
                    return self.fail_with_dependents(key, &error);
                }
                _ => {
                    missing += 1;
                    match self.item_of(key) {
                        Some(place) => self.await_item(place, key),
                        None => self.tasks[input].waiters.push((key, round)),
                    }
                }
            }
        }
        if missing > 0 {
            self.set_state(key, State::Waiting { missing });
        } else if self.inputs_fit_a_frame(key) {
            self.make_ready(key);
        } else {
            let message = format!(
                "{} cannot start: its inputs of up to {} KiB each take over {} GiB together; combine them in \
                 several steps",
                self.describe_task(key),
                INLINE_BYTES_MAX >> 10,
                INLINE_INPUTS_BYTES_MAX >> 30,
            );
            self.set_state(key, State::Deferred);
            self.fail(key, &Error::new(ErrorKind::Invalid, message));
        }
    }

    fn inputs_fit_a_frame(&self, key: TaskKey) -> bool {
        let inputs = &self.tasks[key].inputs;
        let inline_size = |&input: &TaskKey| match &self.tasks[input].state {
            State::Done(outcome) if outcome.inline.is_some() => outcome.size,
            _ => 0,
        };
        inputs.len() <= INLINE_INPUTS_BYTES_MAX / INLINE_BYTES_MAX
            || inputs.iter().map(inline_size).fold(0, u64::saturating_add) <= INLINE_INPUTS_BYTES_MAX as u64
    }

    /// Records a result. `holder` has it, unless it is inline.
    pub(in crate::core) fn finish(&mut self, key: TaskKey, product: Product, holder: PeerId) {
        let Product { size, inline, holds } = product;
        let contains =
            if holds.is_empty() || !self.is_group(key) { self.keep_existing(holds) } else { self.keep_members(holds) };
        let needs_lineage = inline.is_none() || !contains.is_empty() || self.graph.streams.length(key).is_some();
        let is_stored = inline.is_none();
        let is_withheld = is_stored && self.copies_wanted(key) > 1;
        let outcome = Outcome { size, inline, holders: Default::default(), maker: holder, contains, is_withheld };
        self.leave_state(key, State::Done(Box::new(outcome)));
        if is_stored {
            self.add_copy(holder, key);
        }
        if is_withheld {
            self.notices.push_back(Notice::ReplicasWanted(key));
        }
        if !needs_lineage {
            self.cut_lineage(key);
        }
        // If the result is ever lost, its recomputation starts with a clean record.
        let task = &mut self.tasks[key];
        (task.errors, task.deaths, task.failed_transfers) = (0, 0, 0);
        let dependents = self.announce(key);
        self.pull_forward(&dependents);
        for dependent in dependents {
            if let State::Waiting { missing } = &mut self.tasks[dependent].state {
                *missing -= 1;
                if *missing == 0 {
                    self.evaluate(dependent);
                }
            }
        }
    }

    /// Fails a task, and with the same error everything that waits for it.
    pub fn fail(&mut self, key: TaskKey, error: &Error) {
        if !matches!(self.tasks[key].state, State::Failed(_)) {
            self.report_error(key, None, error);
            self.fail_with_dependents(key, error);
        }
    }

    fn fail_with_dependents(&mut self, first: TaskKey, error: &Error) {
        let mut failing = vec![first];
        while let Some(key) = failing.pop() {
            if !matches!(self.tasks[key].state, State::Failed(_)) {
                if key != first {
                    self.report(Fact::FailedLike { task: key, source: first });
                }
                self.leave_state(key, State::Failed(error.clone()));
                if !self.may_retry(key) {
                    self.cut_lineage(key);
                }
                failing.extend(self.announce(key));
            }
        }
    }

    /// A task that has failed keeps its lineage for this. A stream has had its one reader.
    pub(in crate::core) fn may_retry(&self, key: TaskKey) -> bool {
        let task = &self.tasks[key];
        matches!(&task.state, State::Failed(error) if error.kind() != ErrorKind::Cancelled)
            && task.body.is_some()
            && !self.kinds[task.kind].spec.options.is_generator
            && self.item_of(key).is_none()
    }

    /// Gives failed tasks, and those that they have failed with, a clean record.
    pub fn retry(&mut self, tasks: &[TaskId]) {
        let mut keys: Vec<_> = tasks.iter().filter_map(|task| self.task_keys.get(task).copied()).collect();
        while let Some(key) = keys.pop() {
            if self.may_retry(key) {
                self.leave_state(key, State::Released);
                let task = &mut self.tasks[key];
                (task.errors, task.deaths, task.failed_transfers) = (0, 0, 0);
                task.wanted_by.iter().for_each(|&peer| self.out.client(peer, ToClient::Unsettled(task.id)));
                keys.extend(&task.inputs);
                self.graph.tasks_to_review.push(key);
            }
        }
        self.activate_needed();
    }

    /// Tells those who want a task that it has settled, and returns the tasks that were waiting for it.
    pub(in crate::core) fn announce(&mut self, key: TaskKey) -> Vec<TaskKey> {
        for index in 0..self.tasks[key].wanted_by.len() {
            self.tell_outcome(self.tasks[key].wanted_by[index], key);
        }
        if mem::take(&mut self.tasks[key].detached) {
            self.drop_anchor(self.tasks[key].kind);
            self.graph.tasks_to_review.push(key);
        }
        let is_current = |&(waiter, round): &(TaskKey, u32), tasks: &slotmap::SlotMap<TaskKey, super::Task>| {
            tasks.get(waiter).is_some_and(|task| task.round == round && matches!(task.state, State::Waiting { .. }))
        };
        let waiters = mem::take(&mut self.tasks[key].waiters);
        let items = self.take_waiting_items(key);
        waiters
            .into_iter()
            .filter(|edge| is_current(edge, &self.tasks))
            .map(|(waiter, _)| waiter)
            .chain(items)
            .collect()
    }

    pub fn tell_outcome(&mut self, peer: PeerId, key: TaskKey) {
        let outcome = match &self.tasks[key].state {
            State::Failed(error) => Some(Err(error.clone())),
            State::Done(outcome) if outcome.is_withheld => None,
            _ => self.location(key, peer).map(Ok),
        };
        if let Some(outcome) = outcome {
            self.out.client(peer, ToClient::Settled { task: self.tasks[key].id, outcome });
        }
    }

    /// Where `reader` should get a result. Readers are spread over its copies.
    pub(in crate::core) fn location(&self, key: TaskKey, reader: PeerId) -> Option<Location> {
        let State::Done(outcome) = &self.tasks[key].state else { return None };
        if let Some(payload) = &outcome.inline {
            return Some(Location::Inline(payload.clone()));
        }
        let id = if outcome.holders.contains(&reader) { reader } else { self.source(key, outcome, reader).0 };
        let host = Host { id, address: self.workers[&id].spec.address };
        Some(Location::Stored { result: self.tasks[key].run(), size: outcome.size, host })
    }

    pub fn cancel(&mut self, task: TaskId, grace: Option<Duration>) {
        if let Some(&key) = self.task_keys.get(&task)
            && !self.tasks[key].state.is_settled()
        {
            if let (&State::Assigned(worker), Some(grace)) = (&self.tasks[key].state, grace) {
                self.out.worker(worker, ToWorker::Grace(self.tasks[key].run(), grace));
            }
            self.fail(key, &Error::new(ErrorKind::Cancelled, format!("{} was cancelled", self.describe_task(key))));
        }
    }

    /// The error's kind does not say whether it `has_crashed`: a task may pass on the error of one that it waited for.
    pub(in crate::core) fn on_task_error(&mut self, key: TaskKey, worker: PeerId, error: &Error, has_crashed: bool) {
        if error.kind() == ErrorKind::Reschedule {
            return self.reschedule(key, worker);
        }
        self.report_error(key, Some(worker), error);
        let task = &mut self.tasks[key];
        let (failures, allowed) = if has_crashed {
            task.deaths += 1;
            (task.deaths.into(), u32::from(DEATHS_MAX) - 1)
        } else {
            task.errors += 1;
            (task.errors, self.kinds[task.kind].spec.options.retries)
        };
        let tries = match failures {
            _ if failures <= allowed => return self.evaluate(key),
            1 => String::new(),
            _ => format!(" {failures} times, last"),
        };
        let context = format!("{} failed{tries} on {}", self.describe_task(key), self.workers[&worker].name);
        self.fail_with_dependents(key, &error.context(context));
    }

    pub(in crate::core) fn on_died_under(&mut self, key: TaskKey, worker: &str) {
        self.tasks[key].deaths += 1;
        if self.tasks[key].deaths < DEATHS_MAX {
            return self.evaluate(key);
        }
        let message = format!(
            "{DEATHS_MAX} workers died while they had {}, the last being {worker}; \
             it may abort or use too much memory, and running it isolated will say which",
            self.describe_task(key)
        );
        self.fail(key, &Error::new(ErrorKind::Lost, message));
    }

    pub(in crate::core) fn on_input_unreachable(&mut self, key: TaskKey, worker: PeerId, host: Host) {
        self.tasks[key].inputs.clone().into_iter().for_each(|input| self.end_fetch(input, worker));
        if !self.workers.contains_key(&host.id) {
            return self.evaluate(key);
        }
        self.count_failed_transfer(key, host.id);
        if self.tasks[key].failed_transfers < FAILED_TRANSFERS_MAX {
            self.set_state(key, State::Deferred);
            return self.defer_after_failure(key);
        }
        let message = format!(
            "{} cannot start: {} cannot fetch its input from {} at {}; check the network between them",
            self.describe_task(key),
            self.workers[&worker].name,
            self.workers[&host.id].name,
            host.address,
        );
        self.fail(key, &Error::new(ErrorKind::Connection, message));
    }

    /// Answered at the next tick, by when a dead holder will have been noticed.
    pub fn relocate(&mut self, peer: PeerId, task: TaskId) {
        let Some(&key) = self.task_keys.get(&task) else { return };
        match self.tasks[key].state {
            State::Promised(_) if PeerId::of(task) == peer => self.on_upload_failed(key),
            _ => self.graph.relocations.push((peer, key)),
        }
    }

    /// A silent worker will be given up, or else come back, so failures to reach it only slow the tries down.
    pub(super) fn count_failed_transfer(&mut self, key: TaskKey, worker: PeerId) {
        let is_silent = self.peers.get(&worker).is_some_and(|peer| peer.presence.is_silent());
        self.tasks[key].failed_transfers += u8::from(!is_silent || self.tasks[key].failed_transfers < QUICK_TRIES);
    }

    pub(super) fn defer_after_failure(&mut self, key: TaskKey) {
        let is_quick = self.tasks[key].failed_transfers < QUICK_TRIES;
        if is_quick { &mut self.graph.deferred } else { &mut self.graph.deferred_long }.push(key);
    }

    /// Has the next tick try those that have waited for a heartbeat.
    pub fn retry_slowly(&mut self) {
        self.graph.deferred.append(&mut self.graph.deferred_long);
    }

    pub fn retry_deferred(&mut self) {
        for key in mem::take(&mut self.graph.deferred) {
            match self.tasks.get(key).map(|task| &task.state) {
                Some(State::Deferred) => self.evaluate(key),
                Some(State::Promised(_)) => self.direct_upload(key),
                _ => {}
            }
        }
        for (peer, key) in mem::take(&mut self.graph.relocations) {
            if self.tasks.get(key).is_some_and(|task| task.wanted_by.contains(&peer)) {
                self.tell_outcome(peer, key);
            }
        }
    }

    /// Announces a result that has been withheld.
    pub fn release_outcome(&mut self, key: TaskKey) {
        if let State::Done(outcome) = &mut self.tasks[key].state
            && mem::take(&mut outcome.is_withheld)
        {
            self.tasks[key].wanted_by.clone().into_iter().for_each(|peer| self.tell_outcome(peer, key));
        }
    }
}
