//! Finds tasks and actors that wait for each other in a circle.

use std::collections::{BTreeMap, VecDeque};

use callsheet_protocol::ids::{PeerId, Ref};
use callsheet_protocol::messages::ToClient;
use callsheet_protocol::{Error, ErrorKind};

use crate::actors::Actors;
use crate::core::{Core, State};

/// A search gives up after this many tasks and actors.
const SEARCHED_MAX: usize = 100_000;

/// Records a wait, or fails it if it would close a circle.
pub fn wait_began(core: &mut Core, actors: &Actors, peer: PeerId, token: u64, waiter: Ref, on: Ref) {
    if let Some(cycle) = path(core, on, waiter) {
        let names: Vec<_> = [waiter].into_iter().chain(cycle).map(|link| actors.describe(core, link)).collect();
        let message = format!(
            "deadlock: {}; an actor runs one call at a time, so make one of these calls without waiting for it",
            names.join(" -> ")
        );
        return core.out.client(peer, ToClient::Deadlock { token, error: Error::new(ErrorKind::Deadlock, message) });
    }
    core.begin_wait(peer, token, waiter, on);
}

/// The shortest chain of waits and unfinished inputs from `start` to `goal`, both included.
fn path(core: &Core, start: Ref, goal: Ref) -> Option<Vec<Ref>> {
    let mut reached_from = BTreeMap::from([(start, None)]);
    let mut frontier = VecDeque::from([start]);
    while let Some(link) = frontier.pop_front().filter(|_| reached_from.len() < SEARCHED_MAX) {
        if link == goal {
            let mut path: Vec<_> = std::iter::successors(Some(goal), |link| reached_from[link]).collect();
            path.reverse();
            return Some(path);
        }
        for next in awaited_by(core, link) {
            reached_from.entry(next).or_insert_with(|| {
                frontier.push_back(next);
                Some(link)
            });
        }
    }
    None
}

fn awaited_by(core: &Core, waiter: Ref) -> Vec<Ref> {
    let Ref::Task(id) = waiter else { return core.waits().target_of(waiter).into_iter().collect() };
    match core.task_keys().get(&id).map(|&key| &core.tasks()[key]) {
        Some(task) if matches!(task.state, State::Assigned(_)) => core.waits().target_of(waiter).into_iter().collect(),
        Some(task) if task.state.is_active() => {
            task.inputs.iter().map(|&input| Ref::Task(core.tasks()[input].id)).collect()
        }
        _ => Vec::new(),
    }
}
