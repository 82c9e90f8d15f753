//! The names of peers, which records may mention after they have left.

use std::collections::BTreeMap;

use callsheet_protocol::ids::PeerId;

const NAMES_KEPT: usize = 100_000;

#[derive(Default)]
pub struct Names {
    pub worker_names: BTreeMap<PeerId, String>,
    /// The worker of each executor.
    parents: BTreeMap<PeerId, PeerId>,
}

impl Names {
    pub fn remember_worker(&mut self, id: PeerId, name: &str) {
        self.worker_names.insert(id, name.to_owned());
        if self.worker_names.len() > NAMES_KEPT {
            self.worker_names.pop_first();
        }
    }

    pub fn remember_executor(&mut self, id: PeerId, worker: PeerId) {
        self.parents.insert(id, worker);
        if self.parents.len() > NAMES_KEPT {
            self.parents.pop_first();
        }
    }

    /// The worker of an executor, and otherwise the peer itself.
    fn parent_of(&self, peer: PeerId) -> PeerId {
        self.parents.get(&peer).copied().unwrap_or(peer)
    }

    /// The name of a peer, which may have left.
    pub fn name_of(&self, peer: PeerId) -> String {
        let worker = self.worker_names.get(&self.parent_of(peer));
        worker.cloned().unwrap_or_else(|| format!("client-{}", peer.0))
    }
}
