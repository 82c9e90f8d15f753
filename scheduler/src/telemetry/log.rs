//! The scheduler's debug log of each job, task and actor. Its callers check that [spans] are enabled.

use callsheet_protocol::Result;
use callsheet_protocol::ids::{PeerId, Ref, Run};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::Product;
use callsheet_protocol::spans::{self, Spans};
use tracing::debug;

use super::Telemetry;
use crate::core::{Core, Fact, KindKey, State, TaskEnd};

impl Telemetry {
    #[cold]
    pub(super) fn log_fact(&self, core: &Core, fact: &Fact) {
        match fact {
            Fact::KindAdded(_, job, name, _) => spans::job(*job).in_scope(|| debug!("uses `{name}`")),
            Fact::JobEnded { job, .. } => spans::job(*job).in_scope(|| debug!("has ended")),
            Fact::Moved { task, kind, to, .. } if !to.is_final() => {
                let Some(task) = core.tasks().get(*task) else { return };
                let worker = if let State::Assigned(worker) = task.state { name_of(core, worker) } else { None };
                self.log_within(*kind, Ref::Task(task.id), || debug!(worker, "is {}", to.name()));
            }
            Fact::Ended(task, _, end) => self.log_within(task.kind, Ref::Task(task.id), || match end {
                TaskEnd::Supplied(bytes) => debug!(bytes, "is supplied"),
                TaskEnd::Failed(error) => debug!(error = error.message(), "has failed"),
                TaskEnd::Cancelled => debug!("is cancelled"),
                TaskEnd::Lost(worker) => debug!(worker = %self.names.name_of(*worker), "is lost"),
            }),
            Fact::ActorAdded(id, kind, name, durability) => {
                self.log_within(*kind, Ref::Actor(*id), || debug!(name = name.as_deref(), %durability, "is spawned"));
            }
            Fact::ActorEnded(id, _, _, reason) => {
                let Some(actor) = self.actors.records.get(id) else { return };
                let reason = reason.as_ref().map(|reason| reason.message());
                Spans::new(actor.job, Ref::Actor(*id), || &actor.type_name).in_scope(|| debug!(reason, "has ended"));
            }
            _ => {}
        }
    }

    #[cold]
    pub(super) fn log_run(
        &self,
        core: &Core,
        worker: PeerId,
        run: Run,
        kind: KindKey,
        timing: &Timing,
        outcome: &Result<Product>,
    ) {
        let (worker, seconds) = (name_of(core, worker), timing.duration.as_secs_f64());
        self.log_within(kind, Ref::Task(run.task), || match outcome {
            Ok(product) => debug!(worker, attempt = run.attempt, seconds, bytes = product.size, "has run"),
            Err(error) => debug!(worker, attempt = run.attempt, seconds, error = error.message(), "has run"),
        });
    }

    fn log_within(&self, kind: KindKey, subject: Ref, log: impl FnOnce()) {
        if let Some(group) = self.kinds.get(kind).and_then(|&group| self.jobs.groups.get(group)) {
            Spans::new(group.job, subject, || &group.name).in_scope(log);
        }
    }
}

fn name_of(core: &Core, worker: PeerId) -> Option<&str> {
    core.workers().get(&worker).map(|worker| &*worker.name)
}
