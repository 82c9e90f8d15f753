//! The cluster at one moment.

use callsheet_protocol::ids::ActorId;
use callsheet_protocol::messages::RESOURCE_UNIT;
use callsheet_protocol::status::{ActorStatus, Intake, Status, WorkerStatus};

use crate::machine::actors::{Actor, ActorState};
use crate::machine::{Machine, Worker};

const ACTORS_LISTED_MAX: usize = 10_000;

impl Machine {
    /// What `callsheet status` shows.
    pub fn status(&self) -> Status {
        let mut status = Status::default();
        status.workers = self.workers.values().map(worker_status).collect();
        status.tasks = self.graph.counts.clone();
        for (peer, (received, expected)) in self.peers.values().filter_map(|peer| Some((peer, peer.intake?))) {
            let mut intake = Intake::default();
            (intake.client, intake.received, intake.expected) = (peer.name.clone(), received, expected);
            status.intake.push(intake);
        }
        let actors = self.actors.records.iter().take(ACTORS_LISTED_MAX);
        status.actors = actors.map(|(id, actor)| self.actor_status(*id, actor)).collect();
        status.warnings.clone_from(&self.stalls.warnings);
        status.dashboard.clone_from(&self.reports.dashboard);
        status.scheduler_pid = self.reports.pid;
        status
    }

    pub(super) fn actor_status(&self, id: ActorId, actor: &Actor) -> ActorStatus {
        let kind = &self.kinds[actor.kind].spec;
        let (state, reason) = match &actor.state {
            ActorState::Waiting(_) => ("waiting", self.obstacle(kind)),
            ActorState::Starting(_) => ("starting", None),
            ActorState::Alive(_) => ("alive", None),
            ActorState::Dead(reason) => ("dead", Some(reason.to_string())),
        };
        let mut status = ActorStatus::default();
        status.id = id.to_string();
        status.type_name = kind.name().to_owned();
        status.name.clone_from(&actor.name);
        status.worker = actor.state.host().map(|host| self.workers[&host].name.clone());
        status.state = state.to_owned();
        status.reason = reason;
        status
    }
}

pub(super) fn worker_status(worker: &Worker) -> WorkerStatus {
    let mut status = WorkerStatus::default();
    status.name.clone_from(&worker.name);
    status.address = worker.spec.address.to_string();
    status.pid = worker.spec.pid;
    status.threads = worker.spec.threads;
    status.assigned = worker.runs.len() as u64;
    status.executed = worker.executed;
    status.stored_bytes = worker.stored_bytes;
    status.peak_stored_bytes = worker.peak_stored_bytes;
    status.memory_limit = worker.spec.memory_limit;
    (status.spilled_bytes, status.paused) =
        (worker.memory.spilled_bytes.min(worker.stored_bytes), worker.memory.is_paused);
    (status.spill_written_bytes, status.spill_read_bytes) = (worker.memory.written_bytes, worker.memory.read_bytes);
    (status.incoming_bytes, status.outgoing_bytes) = worker.transferred_bytes;
    status.resources =
        worker.spec.resources.iter().map(|(name, amount)| (name.clone(), *amount as f64 / RESOURCE_UNIT)).collect();
    status
}
