//! Routes each query to the part that answers it.

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Query, Question, ToClient};
use callsheet_protocol::views::{Cancelled, Inspection};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::Machine;
use crate::core::{Effect, Violation};
use crate::telemetry::View;

impl Machine {
    pub(super) fn on_query(&mut self, peer: PeerId, request: u64, query: Query) -> Result<(), Violation> {
        match query {
            Query::Barrier => self.core.answer(peer, request, Ok(())),
            Query::HandOver(returned) => {
                self.core.hand_over(peer, &returned);
                self.core.answer(peer, request, Ok(()));
            }
            Query::Coordinate(asked) => self.coordination.on_request((peer, request), *asked),
            Query::Yield(offer) => self.core.on_offer(peer, request, *offer),
            Query::Inspect(Inspection::CancelJob(job)) => match self.telemetry.cancelled_in(job) {
                Ok(before) => self.cancellations.cancel_job(job, (peer, request), before),
                Err(error) => self.core.answer(peer, request, Err::<(), _>(error)),
            },
            Query::Inspect(inspection) => {
                self.telemetry.prepare(&inspection);
                let outcome = self.view().inspect(inspection);
                self.core.out.client(peer, ToClient::Answer { request, outcome });
            }
            Query::Ask(workers, question) => self.questions.ask(&mut self.core, peer, request, &workers, &question),
            Query::Holdings(tasks) => {
                let holdings = self.view().holdings(tasks);
                self.core.answer(peer, request, Ok(holdings));
            }
            Query::Retry(tasks) => {
                self.core.retry(&tasks);
                self.core.answer(peer, request, Ok(()));
            }
            Query::KeepCopies(wishes) => {
                wishes.iter().for_each(|(task, workers)| self.core.keep_copies(*task, workers));
                self.core.answer(peer, request, Ok(()));
            }
            Query::ComparePackages(own) => self.packages.compare(&mut self.core, peer, request, own),
            Query::CallCompanion(body) => self.companion.call(&mut self.core, (peer, request), body),
            Query::TakeCalls => self.companion.take_calls(&mut self.core, (peer, request))?,
            Query::Restart => self.restart(peer, request),
            Query::Shutdown => {
                self.core.answer(peer, request, Ok(()));
                self.core.out.push(Effect::Stop);
            }
            Query::FindActor(name, function) => {
                let found = self.actors.find_actor(&self.core, &name, &function);
                found.iter().for_each(|&actor| self.cancellations.note_lookup(&self.core, &self.actors, peer, actor));
                self.core.answer(peer, request, found);
            }
            Query::Workers(count) => self.core.await_workers(count, peer, request),
            Query::Spawn(spawn) => {
                let (actor, name) = (spawn.actor, spawn.name.clone());
                self.actors.spawn_actor(&mut self.core, peer, *spawn)?;
                self.core.answer(peer, request, self.actors.was_spawned(actor, name.as_deref()));
            }
            Query::Spawned(actor, name) => {
                self.core.answer(peer, request, self.actors.was_spawned(actor, name.as_deref()))
            }
            Query::Retire(workers) => {
                self.retirements.retire(&mut self.core, &mut self.actors, peer, request, &workers)
            }
        }
        Ok(())
    }

    fn restart(&mut self, peer: PeerId, request: u64) {
        let error = Error::new(ErrorKind::Cancelled, "the cluster was restarted");
        for key in self.core.task_keys().values().copied().collect::<Vec<_>>() {
            self.core.fail(key, &error);
        }
        for actor in self.actors.records().keys().copied().collect::<Vec<_>>() {
            self.actors.end_actor(&mut self.core, actor, Error::new(ErrorKind::ActorDied, error.to_string()), true);
        }
        self.coordination.clear_values();
        self.questions.ask(&mut self.core, peer, request, &[], &Question::Restart);
    }

    pub(super) fn view(&self) -> View<'_> {
        self.telemetry.view(&self.core, &self.actors, &self.coordination, self.stalls.warnings())
    }

    pub(super) fn advance_cancellations(&mut self) {
        let Some((done, counts)) = self.cancellations.advance(&mut self.core, &mut self.actors) else {
            return;
        };
        self.record_facts();
        let tasks = self.telemetry.cancelled_in(done.job).unwrap_or(0).saturating_sub(done.cancelled_before);
        let (peer, request) = done.asker;
        if self.core.peers().contains_key(&peer) {
            self.core.answer(peer, request, Ok(Cancelled { tasks, ..counts }));
        }
    }
}
