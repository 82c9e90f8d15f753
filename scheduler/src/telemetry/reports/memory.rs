//! Who has the workers' memory, and what keeps the largest results alive.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::Result;
use callsheet_protocol::ids::Ref;
use callsheet_protocol::views::{ActorMemory, FunctionMemory, Memory, StoredResult};

use super::View;
use crate::core::{State, TaskKey, Worker};

const FUNCTIONS_LISTED_MAX: usize = 200;
const ACTORS_LISTED_MAX: usize = 50;
const LARGEST_LISTED: usize = 20;
/// Keeps one answer from holding up scheduling. Keepers that are not found by then are only counted.
const EDGES_SEARCHED_MAX: usize = 100_000;

impl View<'_> {
    pub(super) fn memory(&self, worker: Option<&str>) -> Result<Memory> {
        let (history, all) = (self.history, || self.core.workers().values().collect());
        let workers: Vec<_> = worker.map(|name| self.worker_named(name)).transpose()?.map_or_else(all, |one| vec![one]);
        let one = worker.map(|_| &history.workers[&workers[0].id]);
        let functions = history.jobs.groups.iter().map(|(key, group)| {
            (one.map_or(group.stored_bytes, |one| one.stored.get(&key).copied().unwrap_or(0)), group)
        });
        let mut functions: Vec<_> =
            functions.filter(|(_, group)| group.peak_stored_bytes > 0 || group.peak_heap_bytes.is_some()).collect();
        functions.sort_by_key(|(stored, group)| {
            let is_live = history.jobs.records[group.record].ended.is_none();
            Reverse((*stored, is_live, group.peak_stored_bytes.max(group.peak_heap_bytes.unwrap_or(0))))
        });
        let functions = functions.into_iter().take(FUNCTIONS_LISTED_MAX).map(|(stored_bytes, group)| FunctionMemory {
            job: group.job,
            job_name: history.jobs.records[group.record].name(),
            name: group.name.clone(),
            stored_bytes,
            peak_stored_bytes: group.peak_stored_bytes,
            peak_heap_bytes: group.peak_heap_bytes,
        });
        let stats = workers.iter().map(|worker| &history.workers[&worker.id]);
        let mut actors: Vec<_> = stats.flat_map(|stats| stats.actor_bytes.iter().map(move |it| (it, stats))).collect();
        actors.sort_by_key(|((_, bytes), _)| Reverse(*bytes));
        let actors = actors.into_iter().take(ACTORS_LISTED_MAX).filter_map(|(&(id, bytes), stats)| {
            let record = history.actors.records.get(&id)?;
            let name = record.name.clone().unwrap_or_else(|| record.type_name.to_string());
            Some(ActorMemory { id, name, worker: stats.name.clone(), bytes })
        });
        Ok(Memory { functions: functions.collect(), actors: actors.collect(), largest: self.largest_on(&workers) })
    }

    pub(super) fn largest_on(&self, workers: &[&Worker]) -> Vec<StoredResult> {
        let each = workers.iter().flat_map(|worker| worker.results_by_size.iter().rev().take(LARGEST_LISTED));
        let largest: Vec<_> = each.collect::<BTreeSet<_>>().into_iter().rev().take(LARGEST_LISTED).copied().collect();
        let mut keepers = self.keepers_of(largest.iter().map(|(_, key)| *key));
        let result = |(size, key): (u64, TaskKey)| {
            let task = &self.core.tasks()[key];
            let holders = if let State::Done(outcome) = &task.state { &outcome.holders[..] } else { &[] };
            let found = keepers.remove(&Ref::Task(task.id)).unwrap_or_default();
            let others = task.keepers.saturating_sub(found.values().sum());
            let futures = task.wanted_by.iter().filter_map(|peer| self.core.peers().get(peer)).map(|peer| {
                match self.history.job_record(peer.job).ok().filter(|_| !peer.runs_tasks) {
                    Some(job) => format!("a future of {}", job.name()),
                    None => format!("a future on {}", peer.name),
                }
            });
            let counted =
                found.into_iter().map(|(what, count)| if count > 1 { format!("{what} ({count})") } else { what });
            let kept_by = futures.chain(task.detached.then(|| "being detached".to_owned())).chain(counted);
            StoredResult {
                task: task.id,
                name: self.history.group_of(task.kind).name.clone(),
                key: self.history.tasks[key].key.clone(),
                size,
                workers: holders.iter().map(|&holder| self.history.names.name_of(holder)).collect(),
                kept_by: kept_by.chain((others > 0).then(|| format!("other tasks or values ({others})"))).collect(),
            }
        };
        largest.into_iter().map(result).collect()
    }

    /// For each that has keepers: what they are in words, and how many of each.
    fn keepers_of(&self, results: impl Iterator<Item = TaskKey>) -> BTreeMap<Ref, BTreeMap<String, u32>> {
        let (core, tasks) = (self.core, self.core.tasks());
        let kept = results.filter(|&key| tasks[key].keepers > 0);
        let mut found: BTreeMap<_, _> = kept.map(|key| (Ref::Task(tasks[key].id), BTreeMap::new())).collect();
        let mut budget = if found.is_empty() { 0 } else { EDGES_SEARCHED_MAX };
        let mut note = |reference: Ref, what: &dyn Fn() -> String| {
            found.entry(reference).and_modify(|keepers| *keepers.entry(what()).or_default() += 1);
        };
        self.coordination.kept().take(budget).for_each(|it| note(it, &|| "a queue, variable or dataset".to_owned()));
        let pins = core.jobs().values().flat_map(|job| &job.pins).take(budget);
        pins.for_each(|&it| note(it, &|| "a backup or a result in parts, until its job ends".to_owned()));
        for task in tasks.values() {
            let Some(left) = budget.checked_sub(1 + task.inputs.len()) else { break };
            let name = &self.history.group_of(task.kind).name;
            if let State::Done(outcome) = &task.state {
                outcome.contains.iter().for_each(|&it| note(it, &|| format!("a result of `{name}`")));
            } else if task.state.stage().is_some_and(|stage| !stage.is_final()) {
                let inputs = task.inputs.iter().map(|&input| Ref::Task(tasks[input].id));
                inputs.chain(task.holds.iter().copied()).for_each(|it| note(it, &|| format!("unfinished `{name}`")));
            }
            budget = left;
        }
        found
    }
}
