//! The cluster at one moment.

use std::collections::BTreeMap;

use callsheet_protocol::ids::ActorId;
use callsheet_protocol::messages::{Place, RESOURCE_UNIT, Resources};
use callsheet_protocol::status::{ActorStatus, Intake, Status, WorkerStatus};

use super::View;
use crate::actors::Actor;
use crate::core::Worker;
use crate::journal::record::ActorState;
use crate::watchdog::{actor_obstacle, obstacle};

const ACTORS_LISTED_MAX: usize = 10_000;

impl View<'_> {
    pub fn status(&self) -> Status {
        let mut status = Status::default();
        status.workers = self.core.workers().values().map(|worker| self.worker_status(worker)).collect();
        status.incidents = self.history.incidents.since(0).1.cloned().collect();
        status.tasks = self.core.counts().clone();
        status.task_threads = self.task_threads();
        for (peer, (received, expected)) in self.core.peers().values().filter_map(|peer| Some((peer, peer.intake?))) {
            let mut intake = Intake::default();
            (intake.client, intake.received, intake.expected) = (peer.name.clone(), received, expected);
            status.intake.push(intake);
        }
        let actors = self.actors.records().iter().take(ACTORS_LISTED_MAX);
        status.actors = actors.map(|(id, actor)| self.actor_status(*id, actor)).collect();
        status.warnings = self.warnings.to_vec();
        status.dashboard.clone_from(&self.history.dashboard);
        status.scheduler_pid = self.core.terms().scheduler.pid;
        status
    }

    fn task_threads(&self) -> u64 {
        let workers = || self.core.workers().values();
        let lanes = workers().map(|worker| &worker.queue).chain([&self.core.queues().shared]).flat_map(|it| it.lanes());
        let queued = lanes.map(|(kind, lane)| lane.len() as u64 * u64::from(self.core.kinds()[kind].task_threads()));
        queued.chain(workers().map(|worker| worker.window.runs.into())).sum()
    }

    pub(super) fn actor_status(&self, id: ActorId, actor: &Actor) -> ActorStatus {
        let kind = &self.core.kinds()[actor.kind].spec;
        let (state, reason) = match &actor.state {
            ActorState::Waiting | ActorState::Starting(_)
                if actor.life.backup.is_some() || actor.life.is_recovering =>
            {
                (
                    if actor.life.is_recovering { "recovering" } else { "moving" },
                    actor.state.host().map_or_else(|| obstacle(self.core, kind), |_| None),
                )
            }
            ActorState::Waiting => ("waiting", Some(actor_obstacle(self.core, kind))),
            ActorState::Starting(_) => ("starting", None),
            ActorState::Alive(_) => ("alive", None),
            ActorState::Dead(reason) => ("dead", Some(reason.to_string())),
        };
        let mut status = ActorStatus::default();
        status.id = id.to_string();
        status.type_name = kind.name().to_owned();
        status.name.clone_from(&actor.name);
        status.worker = actor.state.host().map(|host| self.core.workers()[&host].name.clone());
        status.state = state.to_owned();
        status.reason = reason;
        (status.threads, status.resources) = (kind.options.threads, amounts(&kind.options.resources));
        (status.durability, status.recoveries) = (kind.options.durability, actor.life.recoveries);
        status.backup = actor.life.standing_backup().map(|place| match place {
            Place::Worker(holder) => self.history.names.name_of(holder.id),
            Place::Disk => "disk".to_owned(),
        });
        status
    }

    pub(super) fn worker_status(&self, worker: &Worker) -> WorkerStatus {
        let id = worker.id;
        let mut status = WorkerStatus::default();
        status.state = match worker.is_retiring {
            _ if self.core.awaits_inventory(id) => "absent",
            _ if self.core.peers().get(&id).is_some_and(|peer| peer.presence.is_silent()) => "silent",
            true => "retiring",
            false => "running",
        }
        .to_owned();
        status.backups = worker.backups.len() as u64;
        status.name.clone_from(&worker.name);
        status.address = worker.spec.address.to_string();
        status.pid = worker.spec.pid;
        status.threads = worker.spec.threads;
        status.assigned = worker.runs.len() as u64;
        status.executed = self.history.workers[&id].executed;
        status.stored_bytes = worker.stored_bytes;
        status.peak_stored_bytes = worker.peak_stored_bytes;
        status.memory_limit = worker.spec.memory_limit;
        (status.spilled_bytes, status.paused) =
            (worker.memory.spilled_bytes.min(worker.stored_bytes), worker.memory.is_paused);
        (status.spill_written_bytes, status.spill_read_bytes) = (worker.memory.written_bytes, worker.memory.read_bytes);
        (status.incoming_bytes, status.outgoing_bytes) = self.history.workers[&id].transferred_bytes;
        status.resources = amounts(&worker.spec.resources);
        status
    }
}

fn amounts(resources: &Resources) -> BTreeMap<String, f64> {
    resources.iter().map(|(name, amount)| (name.clone(), *amount as f64 / RESOURCE_UNIT)).collect()
}
