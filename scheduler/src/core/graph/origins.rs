//! Where nested tasks come from, and whether a task can still run. Actors remember a task's updates until it cannot.

use callsheet_protocol::ids::{ActorId, PeerId, TaskId, TaskOrigin};
use callsheet_protocol::messages::ToClient;
use rustc_hash::FxHashMap;

use super::TaskKey;
use crate::core::Core;

/// The nested tasks that can still run.
#[derive(Default)]
pub struct Origins {
    nested: FxHashMap<TaskKey, TaskOrigin>,
    count_by_root: FxHashMap<TaskId, u64>,
}

impl Origins {
    pub fn of(&self, task: TaskKey) -> Option<TaskOrigin> {
        self.nested.get(&task).copied()
    }

    pub fn add(&mut self, task: TaskKey, origin: TaskOrigin) {
        self.nested.insert(task, origin);
        *self.count_by_root.entry(origin.root).or_default() += 1;
    }

    pub fn remove(&mut self, task: TaskKey) {
        let Some(TaskOrigin { root, .. }) = self.nested.remove(&task) else { return };
        if let Some(left @ 1..) = self.count_by_root.remove(&root).map(|count| count - 1) {
            self.count_by_root.insert(root, left);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count_by_root.is_empty()
    }
}

impl Core {
    /// Whether this task, or one that is nested in it, may yet run.
    pub fn may_run(&self, root: TaskId) -> bool {
        // One that the journal has lost is about to be submitted again.
        let is_to_come = || self.peers.get(&PeerId::of(root)).is_some_and(|peer| peer.latest_task < Some(root));
        self.graph.origins.count_by_root.contains_key(&root)
            || self.task_keys.get(&root).map_or_else(is_to_come, |&key| self.tasks[key].body.is_some())
    }

    pub fn find_ended(&mut self, asker: PeerId, actor: ActorId, mut tasks: Vec<TaskId>) {
        tasks.retain(|&task| !self.may_run(task));
        if !tasks.is_empty() {
            // A loss of power must not bring them back once the actor has forgotten them.
            self.recorder.must_sync = true;
            self.out.client(asker, ToClient::TasksEnded(actor, tasks));
        }
    }
}
