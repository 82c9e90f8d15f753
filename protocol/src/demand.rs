//! How many workers a cluster's work calls for. Adaptive clusters, Slurm's keeper and the metrics all go by it.

use std::collections::BTreeMap;

use crate::status::{ActorStatus, Status, WorkerStatus};

/// Amounts are thousandths, which floats add up only nearly.
const SLACK: f64 = 1e-6;

/// What actors have left of one worker.
#[derive(Clone)]
struct Room<'a> {
    threads: u32,
    resources: BTreeMap<&'a str, f64>,
}

impl<'a> Room<'a> {
    fn of(threads: u32, worker: Option<&'a WorkerStatus>) -> Self {
        let resources = worker.into_iter().flat_map(|worker| &worker.resources);
        Self { threads, resources: resources.map(|(name, amount)| (name.as_str(), *amount)).collect() }
    }

    fn fits(&self, actor: &ActorStatus) -> bool {
        let has =
            |(name, amount): (&String, &f64)| self.resources.get(name.as_str()).unwrap_or(&0.0) + SLACK >= *amount;
        actor.threads <= self.threads && actor.resources.iter().all(has)
    }

    fn give_to(&mut self, actor: &ActorStatus) {
        self.threads = self.threads.saturating_sub(actor.threads);
        self.resources.iter_mut().for_each(|(name, left)| *left -= actor.resources.get(*name).unwrap_or(&0.0));
    }
}

/// The workers that would run every ready task and every actor at once, if new ones have this many `threads`.
///
/// New workers are taken to have the resources of present ones. An actor that fits on none calls for none.
pub fn wanted_workers(status: &Status, threads: u32) -> u64 {
    let (threads, living) = (threads.max(1), || status.actors.iter().filter(|actor| actor.state != "dead"));
    // Those of a worker that is leaving need a place elsewhere.
    let staying: BTreeMap<_, _> =
        status.workers.iter().filter(|it| it.state != "retiring").map(|it| (&it.name, it)).collect();
    let (mut hosts, mut waiting) = (BTreeMap::new(), Vec::new());
    for actor in living().filter(|actor| actor.threads > 0 || !actor.resources.is_empty()) {
        match actor.worker.as_ref().and_then(|name| staying.get(name)) {
            Some(host) => hosts.entry(&host.name).or_insert_with(|| Room::of(host.threads, Some(host))).give_to(actor),
            None => waiting.push(actor),
        }
    }
    let mut rooms: Vec<_> = hosts.into_values().collect();
    let new: Vec<_> = status.workers.iter().map(Some).chain([None]).map(|like| Room::of(threads, like)).collect();
    waiting.sort_by_key(|actor| std::cmp::Reverse(actor.threads));
    for actor in waiting {
        let place = rooms.iter().position(|room| room.fits(actor)).or_else(|| {
            rooms.push(new.iter().find(|room| room.fits(actor))?.clone());
            Some(rooms.len() - 1)
        });
        if let Some(place) = place {
            rooms[place].give_to(actor);
        }
    }
    let free: u64 = rooms.iter().map(|room| u64::from(room.threads)).sum();
    let for_tasks = status.task_threads.saturating_sub(free).div_ceil(threads.into());
    let has_any_work = status.tasks.waiting > 0 || living().next().is_some();
    (rooms.len() as u64 + for_tasks).max(has_any_work.into())
}

/// The same for an autoscaler that removes whichever workers it likes, and knows nothing of what they hold.
pub fn wanted_replicas(status: &Status) -> u64 {
    let staying = || status.workers.iter().filter(|worker| worker.state != "retiring");
    let (present, Some(newest)) = (staying().count() as u64, status.workers.last()) else {
        // The first worker shows how large they are.
        return wanted_workers(status, 1).min(1);
    };
    let stored: u64 = status.workers.iter().map(|worker| worker.stored_bytes).sum();
    // The members of a group cannot move, and the loss of one ends them all.
    let is_pinned = status.actors.iter().any(|actor| actor.threads > 0 && actor.worker.is_some());
    let kept = if is_pinned { present } else { stored.div_ceil((newest.memory_limit / 2).max(1)).min(present.max(1)) };
    wanted_workers(status, newest.threads).max(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Workers `0`, `1` and so on of four threads and a GPU. An actor is its threads, its GPUs and its worker.
    fn status(workers: usize, task_threads: u64, actors: &[(u32, f64, Option<usize>)]) -> Status {
        let gpus = |amount: f64| BTreeMap::from_iter((amount > 0.0).then(|| ("GPU".to_owned(), amount)));
        let worker = |index: usize| WorkerStatus {
            name: index.to_string(),
            threads: 4,
            memory_limit: 100,
            resources: gpus(1.0),
            ..Default::default()
        };
        let actor = |&(threads, amount, host): &(u32, f64, Option<usize>)| ActorStatus {
            threads,
            resources: gpus(amount),
            worker: host.map(|index| index.to_string()),
            ..Default::default()
        };
        let (workers, actors) = ((0..workers).map(worker).collect(), actors.iter().map(actor).collect());
        Status { workers, task_threads, actors, ..Default::default() }
    }

    #[test]
    fn actors_are_packed_and_tasks_fill_the_rest() {
        for (case, workers, tasks, actors, expected) in [
            ("nothing", 2, 0, &[][..], 0),
            ("tasks", 0, 9, &[], 3),
            ("an actor that holds nothing", 0, 0, &[(0, 0.0, None)], 1),
            ("no two share a worker", 0, 0, &[(3, 0.0, None); 4], 4),
            ("tasks beside them", 0, 5, &[(3, 0.0, None); 4], 5),
            ("held threads", 1, 1, &[(4, 0.0, Some(0))], 2),
            ("hosts stay apart", 2, 0, &[(1, 0.0, Some(0)), (1, 0.0, Some(1)), (4, 0.0, None)], 3),
            ("a GPU each", 1, 0, &[(1, 1.0, None); 3], 3),
            ("tenths of one", 1, 0, &[(0, 0.1, None); 10], 1),
            ("too large for any", 1, 0, &[(5, 0.0, None), (1, 2.0, None)], 1),
        ] {
            assert_eq!(wanted_workers(&status(workers, tasks, actors), 4), expected, "{case}");
        }
    }

    #[test]
    fn replicas_stay_for_results_and_for_groups() {
        assert_eq!(wanted_replicas(&status(0, 100, &[])), 1);
        assert_eq!(wanted_replicas(&status(3, 0, &[(1, 0.0, Some(0))])), 3);
        for (stored, expected) in [(0, 0), (1, 1), (51, 2), (1000, 3)] {
            let mut status = status(3, 0, &[]);
            status.workers[0].stored_bytes = stored;
            assert_eq!(wanted_replicas(&status), expected, "{stored} bytes");
        }
    }
}
