//! What must hold between events. Tests and the simulator check it after each one; it scans everything.

use std::collections::BTreeMap;

use callsheet_protocol::ids::{ActorId, PeerId, Ref, Run};
use callsheet_protocol::status::TaskCounts;

use super::{Core, Entry, KindKey, State, TaskKey};

impl Core {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
            && self.graph.actors.is_empty()
            && self.kinds.is_empty()
            && self.graph.origins.is_empty()
            && self.graph.affinity.is_empty()
            && self.graph.parts.is_empty()
            && self.graph.located_groups.is_empty()
            && self.graph.streams.is_empty()
            && self.jobs.len() == self.peers.len()
    }

    pub fn results_on(&self, worker: PeerId) -> Vec<Run> {
        self.workers.get(&worker).iter().flat_map(|worker| &worker.results).map(|&key| self.tasks[key].run()).collect()
    }

    fn check_state(&self, key: TaskKey) -> Result<(), String> {
        let task = &self.tasks[key];
        ensure!(task.is_needed() || task.descendants > 0, "nothing refers to it");
        ensure!(task.is_needed() || !task.state.is_active(), "it is active but not needed");
        match &task.state {
            State::Released => ensure!(!task.is_needed(), "it is needed but released"),
            State::Deferred => ensure!(
                self.graph.deferred.contains(&key) || self.graph.deferred_long.contains(&key),
                "it is deferred for ever"
            ),
            State::Waiting { missing } => {
                let mut inputs = task.inputs.to_vec();
                inputs.sort();
                inputs.dedup();
                let edges = inputs
                    .iter()
                    .flat_map(|&input| &self.tasks[input].waiters)
                    .filter(|edge| **edge == (key, task.round));
                let as_item = self.item_of(key).filter(|place| self.graph.streams.is_waiting(*place, key));
                ensure!(
                    *missing > 0 && edges.count() + as_item.iter().len() == *missing as usize,
                    "it miscounts its missing inputs"
                );
            }
            State::Queued(place) => {
                let queue =
                    place.map_or(Some(&self.queues.shared), |id| self.workers.get(&id).map(|worker| &worker.queue));
                let entry = Entry::of(key, task);
                let is_listed = queue.is_some_and(|queue| queue.lanes().any(|(_, lane)| lane.contains(&entry)));
                ensure!(is_listed, "it is missing from its queue");
            }
            State::Assigned(id) => {
                let worker = self.workers.get(id).filter(|worker| worker.runs.contains_key(&task.run()));
                ensure!(
                    worker.is_some_and(|worker| worker.can_ever_run(&self.kinds[task.kind].spec)),
                    "it is misplaced"
                );
            }
            State::Done(outcome) => {
                ensure!(outcome.inline.is_some() == outcome.holders.is_empty(), "its result is nowhere, or twice");
                ensure!(!self.is_confined(key) || outcome.holders.len() == 1, "its result has left its executor");
                let lists_it = |id| self.workers.get(id).is_some_and(|worker| worker.results.contains(&key));
                ensure!(outcome.holders.iter().all(lists_it), "a holder does not list it");
                ensure!(task.is_needed() || outcome.inline.is_some(), "its result is kept but not needed");
            }
            State::Ready => return Err("it was never given a queue".to_owned()),
            State::Promised(_) | State::Failed(_) => {}
        }
        ensure!(!task.state.is_settled() || task.waiters.is_empty(), "it has settled and left tasks waiting");
        Ok(())
    }

    fn check_references(&self, kept: impl Iterator<Item = Ref>) -> Result<(), String> {
        let (mut keepers, mut descendants) = (BTreeMap::<Ref, u32>::new(), BTreeMap::<Ref, u32>::new());
        let mut keep = |reference| *keepers.entry(reference).or_default() += 1;
        for task in self.tasks.values() {
            for ancestor in
                task.inputs.iter().map(|&input| Ref::Task(self.tasks[input].id)).chain(task.holds.iter().copied())
            {
                *descendants.entry(ancestor).or_default() += 1;
                if task.state.is_active() {
                    keep(ancestor);
                }
            }
            match &task.state {
                State::Done(outcome) => outcome.contains.iter().copied().for_each(&mut keep),
                State::Promised(Some(upload)) => upload.product.holds.iter().copied().for_each(&mut keep),
                _ => {}
            }
        }
        self.graph.lost_contents.values().flatten().copied().for_each(&mut keep);
        kept.for_each(&mut keep);
        self.jobs.values().flat_map(|job| &job.pins).copied().for_each(&mut keep);

        let count = |counts: &BTreeMap<Ref, u32>, reference| counts.get(&reference).copied().unwrap_or(0);
        for task in self.tasks.values() {
            let expected = (count(&keepers, Ref::Task(task.id)), count(&descendants, Ref::Task(task.id)));
            ensure!((task.keepers, task.descendants) == expected, "task {} miscounts what refers to it", task.id);
        }
        for (id, actor) in &self.graph.actors {
            ensure!(actor.keepers == count(&keepers, Ref::Actor(*id)), "actor {id} miscounts what refers to it");
        }
        Ok(())
    }

    fn check_workers(&self, kind_of: impl Fn(&ActorId) -> KindKey) -> Result<(), String> {
        let queued = self.queues.shared.len() + self.workers.values().map(|worker| worker.queue.len()).sum::<u64>();
        ensure!(queued == self.graph.counts.queued, "the queues hold {queued} tasks, and not all are queued");
        for (id, worker) in self.workers.iter() {
            let size_here = |key: &TaskKey| match self.tasks.get(*key).map(|task| &task.state) {
                Some(State::Done(outcome)) if outcome.holders.contains(id) => Some(outcome.size),
                _ => None,
            };
            let stored: Option<u64> = worker.results.iter().map(size_here).sum();
            ensure!(stored == Some(worker.stored_bytes), "{} miscounts its results", worker.name);
            ensure!(worker.results_by_size.len() == worker.results.len(), "{} misranks its results", worker.name);
            let taken: u32 = worker.runs.values().map(|booking| booking.threads).sum();
            ensure!(worker.window.runs == taken, "{} miscounts its runs", worker.name);
            let actors = worker.actors.iter().map(&kind_of);
            let held: u32 = actors.clone().map(|kind| self.kinds[kind].spec.options.threads).sum();
            ensure!(worker.window.held == held && held <= worker.spec.threads, "{} miscounts its threads", worker.name);
            let users: Vec<_> = worker.runs.values().map(|booking| booking.kind).chain(actors).collect();
            for (name, capacity) in &worker.spec.resources {
                let needs = users.iter().flat_map(|&kind| &self.kinds[kind].spec.options.resources);
                let held: u64 = needs.filter(|(needed, _)| needed == name).map(|(_, amount)| amount).sum();
                ensure!(held + worker.free_resources[name] == *capacity, "{} miscounts its {name}", worker.name);
            }
        }
        Ok(())
    }

    /// `kept` has what the parts above keep, and `kind_of` gives an actor's kind.
    pub fn check(&self, kept: impl Iterator<Item = Ref>, kind_of: impl Fn(&ActorId) -> KindKey) -> Result<(), String> {
        let mut counts = TaskCounts::default();
        self.tasks.values().for_each(|task| *task.state.tally(&mut counts).1 += 1);
        ensure!(counts == self.graph.counts, "counted {:?}, but there are {counts:?}", self.graph.counts);

        ensure!(self.task_keys.len() == self.tasks.len(), "the index of tasks is out of step");
        self.tasks
            .keys()
            .try_for_each(|key| self.check_state(key).map_err(|bug| format!("{}: {bug}", self.describe_task(key))))?;
        self.check_references(kept)?;
        self.check_workers(kind_of)
    }
}
