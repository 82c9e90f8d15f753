//! Rebuilds the cluster from its journal, with every peer absent until it comes back.
//!
//! A journal that has lost its end may refer to what it does not hold, so nothing here counts on any reference.

use std::collections::BTreeMap;
use std::time::Duration;

use callsheet_protocol::ids::{PeerId, Ref, TaskId};
use callsheet_protocol::messages::Product;

use super::graph::{Outcome, State, Upload, forgotten};
use super::history::entries::Chain;
use super::{KindKey, Machine, TaskKey, VALUE_BYTES_MAX};
use crate::coordination::Coordination;
use crate::journal::record::{Progress, Recipe};
use crate::journal::{Image, Member, StoredTask};

/// What is left to do for a task once every task is there.
struct Remainder {
    key: TaskKey,
    recipe: Recipe,
    progress: Progress,
    holders: smallvec::SmallVec<[PeerId; 2]>,
    is_detached: bool,
}

impl Machine {
    /// Has an empty machine go on from a journal, and keep it from now on. `loss` says what was dropped of it.
    ///
    /// An [`Event::BatchEnded`](super::Event::BatchEnded) must follow.
    pub fn restore(&mut self, now: Duration, image: Image, loss: Option<String>) {
        let Image { peers_reserved, lives, members, kinds, tasks, actors, pins, programs, chores, coordination } =
            image;
        self.now = now;
        (self.recorder.peers_reserved, self.recorder.lives) = (peers_reserved, lives.saturating_add(1));
        self.peers_admitted = members.keys().fold(peers_reserved, |highest, id| highest.max(id.0));
        // Workers may still hold numbers that the last scheduler gave out and did not record.
        self.kinds_defined = u64::from(self.recorder.lives) << 32;
        self.questions.tickets = self.kinds_defined;
        let summary = format!("{} tasks, {} actors and {} peers", tasks.len(), actors.len(), members.len());
        programs.into_values().for_each(|program| self.programs.restore(program));
        self.questions.chores = chores;
        // Each kind keeps one user until the end.
        let kinds: BTreeMap<u64, KindKey> =
            kinds.into_iter().map(|(serial, spec)| (serial, self.add_kind(serial, spec))).collect();
        members.into_iter().for_each(|(id, member)| self.restore_member(id, member, &kinds));
        for &kind in kinds.values() {
            self.relax_kind(kind);
            self.name_program(None, kind);
        }
        let remainders: Vec<_> =
            tasks.into_iter().filter_map(|(id, task)| self.restore_task(id, task, &kinds)).collect();
        let holds: Vec<_> =
            actors.into_iter().filter_map(|(id, actor)| self.restore_actor(id, actor, &kinds)).collect();
        for (id, holds) in holds {
            let holds = self.existing(holds);
            holds.iter().for_each(|&reference| self.keep(reference));
            self.actors.records.entry(id).and_modify(|actor| actor.holds = holds);
        }
        let mut orphans = Vec::new();
        let unneeded: Vec<_> = remainders.into_iter().map(|task| self.restore_progress(task, &mut orphans)).collect();
        for (job, pins) in pins {
            let pins = self.existing(pins.into_iter().collect());
            pins.iter().for_each(|&reference| self.keep(reference));
            self.jobs.entry(job).or_default().pins = pins.into_iter().collect();
        }

        self.recorder.block = Some(Vec::new());
        self.recorder.add_counters();
        self.coordination = Coordination::restore(coordination, |peer| self.peers.contains_key(&peer));
        self.act_for_coordination();
        orphans.into_iter().for_each(|(key, missing)| self.fail(key, &forgotten(missing)));
        unneeded.iter().for_each(|&key| self.replace_replica(key));
        self.graph.tasks_to_review.extend(unneeded.into_iter().rev());
        self.activate_needed();
        self.review_restored_actors();
        self.review();
        kinds.into_values().for_each(|kind| self.release_kind(kind));
        self.jobs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|job| self.end_job_if_over(job));
        self.retire_unnamed_programs();
        self.stalls.may_have_changed = true;
        if lives > 0 {
            self.note_incident(format!("the scheduler has started again, and has {summary} from its journal"));
        }
        loss.into_iter().for_each(|loss| self.warn_of_incident(loss));
    }

    fn restore_member(&mut self, id: PeerId, member: Member, kinds: &BTreeMap<u64, KindKey>) {
        let Member { name, join, heard, is_retiring, kinds: numbers } = member;
        if self.admit(id, join, Some(name)).is_err() {
            return;
        }
        self.restore_presence(id, heard);
        if is_retiring && self.workers.contains_key(&id) {
            self.begin_retiring(id);
        }
        for (number, &kind) in numbers.into_iter().filter_map(|(number, serial)| Some((number, kinds.get(&serial)?))) {
            self.kinds[kind].users += 1;
            self.peer(id).kinds.insert(number, kind);
            self.name_program(Some(id), kind);
        }
    }

    fn restore_task(&mut self, id: TaskId, task: StoredTask, kinds: &BTreeMap<u64, KindKey>) -> Option<Remainder> {
        let StoredTask { recipe, attempt, progress, holders, mut wanted_by, is_detached, retained } = task;
        let key = self.insert_task(id, *kinds.get(&recipe.kind)?)?;
        retained.into_iter().for_each(|product| self.restore_literal(id, *product));
        wanted_by.retain(|peer| self.peers.get_mut(peer).is_some_and(|peer| peer.wants.insert(Ref::Task(id))));
        let task = &mut self.tasks[key];
        // No real task gets near the end of the range.
        (task.wanted_by, task.attempt) = (wanted_by, attempt.min(u32::MAX / 2));
        task.rank = self.graph.ranks.for_submission(false);
        recipe.origin.into_iter().for_each(|origin| self.origins.add(key, origin));
        Some(Remainder { key, recipe, progress, holders, is_detached })
    }

    /// `orphans` gets the tasks that lack an input, and which.
    fn restore_progress(&mut self, task: Remainder, orphans: &mut Vec<(TaskKey, TaskId)>) -> TaskKey {
        let Remainder { key, recipe: Recipe { priority, inputs, holds, body, .. }, progress, mut holders, is_detached } =
            task;
        match inputs.iter().map(|id| self.task_keys.get(id).copied().ok_or(*id)).collect() {
            Ok(inputs) => self.set_recipe(key, body, inputs, self.existing(holds.into()), priority),
            Err(missing) => orphans.extend((!matches!(progress, Progress::Done(_))).then_some((key, missing))),
        }
        let submitter = self.tasks[key].id.submitter();
        holders.retain(|holder| self.workers.contains_key(holder));
        let is_awaited = self.peers.contains_key(&submitter);
        match progress {
            Progress::Assigned(worker) if self.workers.contains_key(&worker) && self.tasks[key].body.is_some() => {
                self.set_state(key, State::Assigned(worker));
                self.count_as_keeper(key, 1);
                self.book(key, worker, false);
            }
            Progress::Promised if is_awaited => {
                self.set_state(key, State::Promised(None));
                self.peer(submitter).promises.insert(key);
            }
            Progress::Arriving(product) if is_awaited => {
                let product = self.keep_contents(*product);
                self.set_state(key, State::Promised(Some(Box::new(Upload { product, target: None }))));
                self.peer(submitter).promises.insert(key);
                self.graph.deferred.push(key);
            }
            Progress::Done(product) if product.inline.is_some() || !holders.is_empty() => {
                let Product { size, inline, holds } = self.keep_contents(*product);
                holders.retain(|_| inline.is_none());
                let outcome = Outcome {
                    size,
                    inline,
                    holders: Default::default(),
                    contains: holds.into(),
                    chain: Chain::default(),
                };
                self.set_state(key, State::Done(Box::new(outcome)));
                holders.into_iter().for_each(|holder| self.add_copy(holder, key));
            }
            Progress::Failed(error) => {
                self.tasks[key].trail.cause = self.record_error(key, None, &error);
                self.set_state(key, State::Failed(error));
            }
            _ => {}
        }
        if is_detached && !self.tasks[key].state.is_settled() {
            self.tasks[key].detached = true;
            self.job_of(self.tasks[key].kind).anchors += 1;
        }
        key
    }

    fn keep_contents(&mut self, product: Product) -> Product {
        let holds = self.existing(product.holds).into_vec();
        holds.iter().for_each(|&reference| self.keep(reference));
        Product { size: product.size.min(VALUE_BYTES_MAX), inline: product.inline, holds }
    }
}
