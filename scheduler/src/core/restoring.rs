//! Rebuilds tasks and peers from the journal, with every peer absent until it comes back.
//!
//! A journal that has lost its end may refer to what it does not hold, so nothing here counts on any reference.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::ids::{Function, JobId, PeerId, Ref, TaskId};
use callsheet_protocol::messages::{Product, Program};
use smallvec::SmallVec;

use super::graph::{Outcome, Upload};
use super::{Core, KindKey, State, TaskKey, VALUE_BYTES_MAX, forgotten};
use crate::journal::record::{Progress, Recipe};
use crate::journal::{Image, Member, StoredTask};

/// What is left to do for a task once every task is there.
pub struct Remainder {
    key: TaskKey,
    recipe: Recipe,
    progress: Progress,
    holders: SmallVec<[PeerId; 2]>,
    is_detached: bool,
}

impl Core {
    pub fn restore_member(&mut self, id: PeerId, member: Member, kinds: &BTreeMap<u64, KindKey>) {
        let Member { name, join, heard, kinds: numbers, .. } = member;
        if self.admit(id, join, Some(name)).is_err() {
            return;
        }
        self.restore_presence(id, heard);

        for (number, &kind) in numbers.into_iter().filter_map(|(number, serial)| Some((number, kinds.get(&serial)?))) {
            self.kinds[kind].users += 1;
            self.peer(id).kinds.insert(number, kind);
            self.name_program(Some(id), kind);
        }
    }

    pub fn restore_task(&mut self, id: TaskId, task: StoredTask, kinds: &BTreeMap<u64, KindKey>) -> Option<Remainder> {
        let StoredTask { recipe, attempt, progress, holders, mut wanted_by, is_detached, retained } = task;
        let key = self.insert_task(id, *kinds.get(&recipe.kind)?, None)?;
        if let Some(product) = retained {
            self.restore_literal(id, *product);
        }
        wanted_by.retain(|peer| self.peers.get_mut(peer).is_some_and(|peer| peer.wants.insert(Ref::Task(id))));
        let task = &mut self.tasks[key];
        // No real task gets near the end of the range.
        (task.wanted_by, task.attempt) = (wanted_by, attempt.min(u32::MAX / 2));
        task.rank = self.graph.ranks.for_submission(false);
        if let Some(origin) = recipe.origin {
            self.graph.origins.add(key, origin);
        }
        self.graph.affinity.confined.extend(recipe.confined.map(|attempt| (key, attempt)));
        self.graph.streams.marks.extend(recipe.mark.map(|mark| (key, mark)));
        Some(Remainder { key, recipe, progress, holders, is_detached })
    }

    /// `orphans` gets the tasks that lack an input, and which.
    pub fn restore_progress(&mut self, task: Remainder, orphans: &mut Vec<(TaskKey, TaskId)>) -> TaskKey {
        let Remainder {
            key,
            recipe: Recipe { priority, inputs, parts, holds, body, .. },
            progress,
            mut holders,
            is_detached,
        } = task;
        match inputs.iter().map(|id| self.task_keys.get(id).copied().ok_or(*id)).collect() {
            Ok(inputs) => self.set_recipe(key, body, inputs, self.existing(holds.into()), priority),
            Err(missing) => orphans.extend((!matches!(progress, Progress::Done(_))).then_some((key, missing))),
        }
        self.set_parts(key, parts);
        let submitter = PeerId::of(self.tasks[key].id);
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
                let (maker, contains) = (submitter, holds.into());
                let outcome =
                    Outcome { size, inline, holders: Default::default(), maker, contains, is_withheld: false };
                self.set_state(key, State::Done(Box::new(outcome)));
                holders.into_iter().for_each(|holder| self.add_copy(holder, key));
            }
            Progress::Failed(error) => {
                self.report_error(key, None, &error);
                self.set_state(key, State::Failed(error));
                if !self.may_retry(key) {
                    self.cut_lineage(key);
                }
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
        let holds = self.keep_existing(product.holds).into_vec();
        Product { size: product.size.min(VALUE_BYTES_MAX), inline: product.inline, holds }
    }

    /// Returns a number above all that earlier schedulers gave out, which workers may still hold.
    pub fn restore_counters(&mut self, image: &Image) -> u64 {
        (self.recorder.peers_reserved, self.recorder.lives) = (image.peers_reserved, image.lives.saturating_add(1));
        self.roster.admitted = image.members.keys().fold(image.peers_reserved, |highest, id| highest.max(id.0));
        self.kinds_defined = u64::from(self.recorder.lives) << 32;
        self.kinds_defined
    }

    pub fn restore_program(&mut self, program: Program) {
        self.programs.restore(program);
    }

    pub fn restore_pins(&mut self, job: JobId, pins: BTreeSet<Ref>) {
        let pins = self.keep_existing(pins.into_iter().collect());
        self.jobs.entry(job).or_default().pins = pins.into_iter().collect();
    }

    /// The workers that had this code may have left, and others like them be on their way.
    pub fn restore_functions_seen(&mut self, functions: BTreeSet<Function>) {
        self.directory.functions_seen.extend(functions);
    }

    pub fn start_recording(&mut self) {
        self.recorder.block = Some(Vec::new());
        self.recorder.add_counters();
    }

    /// Fails the tasks that lack an input, and sets going those that are needed.
    pub fn resume_tasks(&mut self, tasks: Vec<TaskKey>, orphans: Vec<(TaskKey, TaskId)>) {
        orphans.into_iter().for_each(|(key, missing)| self.fail(key, &forgotten(missing)));
        tasks.iter().for_each(|&key| self.replace_replica(key));
        self.graph.tasks_to_review.extend(tasks.into_iter().rev());
        self.activate_needed();
    }

    /// Lets go of the kinds, jobs and programs that nothing has turned out to need.
    pub fn finish_restoring(&mut self, kinds: BTreeMap<u64, KindKey>) {
        kinds.into_values().for_each(|kind| self.release_kind(kind));
        self.jobs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|job| self.end_job_if_over(job));
        self.retire_unnamed_programs();
    }
}
