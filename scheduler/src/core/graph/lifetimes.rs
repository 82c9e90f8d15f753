//! Who needs a task, and what happens when nobody does.
//!
//! A needed task is computed and its result kept. One that is not needed gives up its result, and stays only as
//! lineage, for as long as a descendant may have to be recomputed.

use std::mem;

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::ids::{PeerId, Ref, TaskId};
use callsheet_protocol::messages::{Submission, ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::{State, Task, TaskKey};
use crate::core::{Core, Fact, KindKey, Violation};
use crate::journal::record::Record;

impl Core {
    pub fn submit(&mut self, peer: PeerId, submission: Submission) -> Result<(), Violation> {
        let Submission { counter, kind, priority, inputs, parts, holds, body, origin, key } = submission;
        if parts.len() > inputs.len() {
            return Err("it submitted a task with more parts than inputs");
        }
        // Resolved first, so that a task can never depend on itself.
        let inputs: Result<Box<[_]>, _> = inputs.iter().map(|id| self.task_keys.get(id).copied().ok_or(*id)).collect();
        let holds = self.existing(holds);
        let key = self.add_task(peer, counter, kind, key)?;
        self.peer(peer).count_submission();
        let inputs = match inputs {
            Ok(inputs) => inputs,
            Err(missing) => {
                self.journal_task(key);
                self.fail(key, &forgotten(missing));
                return Ok(());
            }
        };
        self.tasks[key].rank = self.graph.ranks.for_submission(self.peers[&peer].runs_tasks);
        self.set_recipe(key, Some(body), inputs, holds, priority);
        self.set_parts(key, parts.into());
        if let Some(origin) = origin {
            self.graph.origins.add(key, origin);
        }
        self.journal_task(key);
        self.activate(key);
        Ok(())
    }

    pub(in crate::core) fn set_recipe(
        &mut self,
        key: TaskKey,
        body: Option<Buffer>,
        inputs: Box<[TaskKey]>,
        holds: Box<[Ref]>,
        priority: i64,
    ) {
        let task = &mut self.tasks[key];
        (task.body, task.inputs, task.holds, task.priority) = (body, inputs, holds, priority);
        self.for_lineage(key, |ancestor| ancestor.descendants += 1);
        let task = &self.tasks[key];
        self.facts.extend(task.inputs.iter().map(|&input| Fact::Edge { from: self.tasks[input].kind, to: task.kind }));
    }

    pub(super) fn add_task(
        &mut self,
        peer: PeerId,
        counter: u64,
        kind: u32,
        name: Option<Box<str>>,
    ) -> Result<TaskKey, Violation> {
        let id = peer.task(counter);
        let key =
            self.insert_task(id, self.kind_numbered(peer, kind)?, name).ok_or("it submitted two tasks with one id")?;
        self.tasks[key].wanted_by.push(peer);
        let submitter = self.peer(peer);
        submitter.wants.insert(Ref::Task(id));
        submitter.latest_task = Some(id);
        Ok(key)
    }

    /// Makes a released task that nobody wants, unless there is one of that id.
    pub(in crate::core) fn insert_task(
        &mut self,
        id: TaskId,
        kind: KindKey,
        name: Option<Box<str>>,
    ) -> Option<TaskKey> {
        let std::collections::btree_map::Entry::Vacant(entry) = self.task_keys.entry(id) else { return None };
        let key = *entry.insert(self.tasks.insert(Task {
            id,
            kind,
            state: State::Released,
            body: None,
            inputs: Box::default(),
            holds: Box::default(),
            waiters: Default::default(),
            wanted_by: Default::default(),
            keepers: 0,
            descendants: 0,
            priority: 0,
            rank: 0,
            round: 0,
            attempt: 0,
            errors: 0,
            deaths: 0,
            failed_transfers: 0,
            pulled: false,
            detached: false,
            has_escaped: false,
        }));
        self.report(Fact::TaskAdded { task: key, id, kind, key: name });
        self.graph.counts.released += 1;
        self.kinds[kind].users += 1;
        Some(key)
    }

    pub fn want_task(&mut self, peer: PeerId, task: TaskId) {
        let Some(&key) = self.task_keys.get(&task) else {
            return self.out.client(peer, ToClient::Settled { task, outcome: Err(forgotten(task)) });
        };
        if self.peer(peer).wants.insert(Ref::Task(task)) {
            self.recorder.add(|| Record::Want(peer, Ref::Task(task)));
            self.tasks[key].wanted_by.push(peer);
            self.graph.tasks_to_review.push(key);
        }
        self.tell_outcome(peer, key);
    }

    pub(in crate::core) fn unwant_task(&mut self, peer: PeerId, task: TaskId) {
        let key = self.task_keys[&task];
        self.tasks[key].wanted_by.retain(|wanting| *wanting != peer);
        self.graph.tasks_to_review.push(key);
    }

    pub fn detach(&mut self, task: TaskId) {
        if let Some(&key) = self.task_keys.get(&task)
            && self.tasks[key].state.is_active()
            && !mem::replace(&mut self.tasks[key].detached, true)
        {
            self.recorder.add(|| Record::Detached(task));
            self.escape(Ref::Task(task));
            self.job_of(self.tasks[key].kind).anchors += 1;
        }
    }

    pub fn exists(&self, reference: Ref) -> bool {
        match reference {
            Ref::Task(task) => self.task_keys.contains_key(&task),
            Ref::Actor(actor) => self.graph.actors.contains_key(&actor),
        }
    }

    /// That of a task's result, if it has one.
    pub fn size_of(&self, reference: Ref) -> u64 {
        let Ref::Task(task) = reference else { return 0 };
        match self.task_keys.get(&task).map(|&key| &self.tasks[key].state) {
            Some(State::Done(outcome)) => outcome.size,
            _ => 0,
        }
    }

    pub(in crate::core) fn existing(&self, mut references: Vec<Ref>) -> Box<[Ref]> {
        references.retain(|reference| self.exists(*reference));
        references.into()
    }

    pub fn keep(&mut self, reference: Ref) {
        self.count_keeper(reference, 1);
        self.escape(reference);
    }

    pub fn unkeep(&mut self, reference: Ref) {
        self.count_keeper(reference, -1);
    }

    pub(super) fn count_keeper(&mut self, reference: Ref, change: i32) {
        match reference {
            Ref::Task(task) => self.count_task_keeper(self.task_keys[&task], change),
            // A task that is recomputed may name an actor that has ended since.
            Ref::Actor(id) => {
                if let Some(actor) = self.graph.actors.get_mut(&id) {
                    actor.keepers = actor.keepers.saturating_add_signed(change);
                    self.graph.actors_to_review.push(id);
                }
            }
        }
    }

    fn count_task_keeper(&mut self, key: TaskKey, change: i32) {
        let task = &mut self.tasks[key];
        task.keepers = task.keepers.strict_add_signed(change);
        if task.keepers == 0 || matches!(task.state, State::Released) {
            self.graph.tasks_to_review.push(key);
        }
    }

    /// Counts the task among the keepers of its inputs and of what its arguments hold, or stops doing so.
    pub(in crate::core) fn count_as_keeper(&mut self, key: TaskKey, change: i32) {
        for index in 0..self.tasks[key].inputs.len() {
            self.count_task_keeper(self.tasks[key].inputs[index], change);
        }
        for index in 0..self.tasks[key].holds.len() {
            self.count_keeper(self.tasks[key].holds[index], change);
        }
    }

    fn for_lineage(&mut self, key: TaskKey, mut visit: impl FnMut(&mut Task)) -> Vec<TaskKey> {
        let held = self.tasks[key].holds.iter().filter_map(|held| match held {
            Ref::Task(task) => Some(self.task_keys[task]),
            Ref::Actor(_) => None,
        });
        let ancestors: Vec<_> = self.tasks[key].inputs.iter().copied().chain(held).collect();
        ancestors.iter().for_each(|&ancestor| visit(&mut self.tasks[ancestor]));
        ancestors
    }

    /// For a task that will never run again.
    pub(in crate::core) fn cut_lineage(&mut self, key: TaskKey) {
        let ancestors = self.for_lineage(key, |ancestor| ancestor.descendants -= 1);
        self.graph.tasks_to_review.extend(ancestors);
        self.graph.origins.remove(key);
        self.graph.affinity.forget(key);
        self.graph.parts.remove(&key);
        self.graph.streams.marks.remove(&key);
        let task = &mut self.tasks[key];
        (task.body, task.inputs, task.holds) = Default::default();
    }

    /// The first half of a review. Until every needed task counts as a keeper, its inputs would look unneeded.
    pub(in crate::core) fn activate_needed(&mut self) {
        let mut others = Vec::new();
        while let Some(key) = self.graph.tasks_to_review.pop() {
            match self.tasks.get(key) {
                Some(task @ Task { state: State::Released, .. }) if task.is_needed() => self.activate(key),
                _ => others.push(key),
            }
        }
        self.graph.tasks_to_review = others;
    }

    fn review_task(&mut self, key: TaskKey) {
        let Some(task) = self.tasks.get(key) else { return };
        match &task.state {
            State::Released if task.is_needed() => return self.activate(key),
            State::Assigned(_) if task.is_needed() => return self.serve_stream(key),
            _ if task.is_needed() => return self.drop_spare_copies(key),
            // A small value is cheaper to keep than the lineage that would recompute it.
            State::Done(outcome) if outcome.inline.is_some() && outcome.contains.is_empty() => {}
            State::Failed(_) | State::Released => {}
            _ => self.leave_state(key, State::Released),
        }
        for reference in self.graph.lost_contents.remove(&key).unwrap_or_default() {
            self.unkeep(reference);
        }
        if self.tasks[key].descendants == 0 {
            self.cut_lineage(key);
            if let Some(task) = self.tasks.remove(key) {
                *task.state.tally(&mut self.graph.counts).1 -= 1;
                self.task_keys.remove(&task.id);
                self.recorder.add(|| Record::TaskGone(task.id));
                self.forget_literal(task.id);
                self.release_kind(task.kind);
            }
        }
    }

    /// Undoes what the task's state entails, and puts it in one that is not active.
    pub(in crate::core) fn leave_state(&mut self, key: TaskKey, state: State) {
        let old = self.set_state(key, state);
        if old.is_active() {
            self.count_as_keeper(key, -1);
            self.leave_stream(key);
        }
        let run = self.tasks[key].run();
        match old {
            State::Queued(place) => self.dequeue(key, place),
            State::Assigned(worker) => {
                if self.workers.get(&worker).is_some_and(|worker| worker.runs.contains_key(&run)) {
                    // After a loss of power, the error that ends the run would be taken for the task's own.
                    self.recorder.must_sync = true;
                    self.out.worker(worker, ToWorker::Abort(run));
                }
            }
            State::Promised(upload) => self.end_promise(key, upload),
            State::Done(outcome) => {
                if outcome.inline.is_none() {
                    self.abandon_copies(key);
                } else if !self.graph.located_groups.is_empty() {
                    self.forget_locations(Some(key));
                }
                outcome.holders.iter().for_each(|&holder| self.free_copy(holder, key, outcome.size));
                outcome.contains.iter().for_each(|&reference| self.unkeep(reference));
            }
            State::Released | State::Waiting { .. } | State::Ready | State::Deferred | State::Failed(_) => {}
        }
    }

    /// Brings one task whose reasons to exist have changed into line with them. False if there is none.
    pub fn review_next_task(&mut self) -> bool {
        let Some(key) = self.graph.tasks_to_review.pop() else { return false };
        self.review_task(key);
        true
    }

    /// Keeps and returns those that exist.
    pub fn keep_existing(&mut self, references: Vec<Ref>) -> Box<[Ref]> {
        let references = self.existing(references);
        references.iter().for_each(|&reference| self.keep(reference));
        references
    }
}

pub fn forgotten(task: TaskId) -> Error {
    let message = format!("the scheduler does not know task {task}; a task is forgotten once nothing refers to it");
    Error::new(ErrorKind::NotFound, message)
}
