//! Routes each message to the part that it is for.

use std::time::Duration;

use callsheet_protocol::Result;
use callsheet_protocol::ids::{PeerId, Ref, Run};
use callsheet_protocol::measurements::{Line, Timing};
use callsheet_protocol::messages::{FromWorker, MemoryNews, Product, Query, ToClient, ToScheduler, ToWorker};

use super::Machine;
use crate::coordination;
use crate::core::{VALUE_BYTES_MAX, Violation, clipped};
use crate::journal::record::Record;
use crate::watchdog::wait_began;

/// No task is believed to have run for longer, which keeps sums of durations from overflowing.
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

const TROUBLE_BYTES_MAX: usize = 4096;

impl Machine {
    pub(super) fn on_received(&mut self, peer: PeerId, message: ToScheduler) {
        if self.core.hear(peer, &message)
            && let Err(violation) = self.on_message(peer, message)
        {
            self.dismiss(peer, violation);
        }
    }

    fn on_message(&mut self, peer: PeerId, message: ToScheduler) -> Result<(), Violation> {
        match message {
            ToScheduler::Fulfil { outcome: Ok(Product { size, .. }), .. }
            | ToScheduler::Retained(_, Product { size, .. })
            | ToScheduler::Worker(FromWorker::Finished { outcome: Ok(Product { size, .. }), .. })
                if size > VALUE_BYTES_MAX =>
            {
                return Err("it reported a value of an impossible size");
            }
            ToScheduler::Query { query: Query::Yield(offer), .. }
                if offer.item.as_ref().is_some_and(|item| item.size > VALUE_BYTES_MAX) =>
            {
                return Err("it offered an item of an impossible size");
            }
            ToScheduler::Define(number, kind) => self.core.define_kind(peer, number, *kind),
            ToScheduler::Undefine(number) => self.core.undefine_kind(peer, number),
            ToScheduler::Program(hash, outcome) => {
                if self.core.on_program(&hash, outcome) {
                    self.actors.place_waiting(&mut self.core);
                }
            }
            ToScheduler::Announce(count) => self.core.expect_submissions(peer, count),
            ToScheduler::Submit(submission) => self.core.submit(peer, submission)?,
            ToScheduler::Promise { counter, kind, key } => self.core.promise(peer, counter, kind, key)?,
            ToScheduler::Fulfil { task, outcome } => self.core.fulfil(peer, task, outcome),
            ToScheduler::Retained(task, product) => self.core.on_retained(peer, task, product),
            ToScheduler::Want(Ref::Task(task)) => self.core.want_task(peer, task),
            ToScheduler::Want(Ref::Actor(actor)) => self.actors.want_actor(&mut self.core, peer, actor),
            ToScheduler::Release(reference) => self.core.release(peer, reference),
            ToScheduler::Share(reference) => self.core.escape(reference),
            ToScheduler::Pin(job, reference) => self.core.pin(peer, job, reference),
            ToScheduler::PinContents(job, task) => self.core.pin_contents(peer, job, task),
            ToScheduler::Post(post) => self.telemetry.on_post(&self.core, peer, *post),
            ToScheduler::Describe(label) => self.telemetry.on_label(self.core.peers()[&peer].job, &label),
            ToScheduler::Detach(task) => self.core.detach(task),
            ToScheduler::Cancel(task, grace) => self.core.cancel(task, grace.map(|grace| grace.min(DURATION_MAX))),
            ToScheduler::Relocate(task) => self.core.relocate(peer, task),
            ToScheduler::Kill(actor) => self.actors.kill_actor(&mut self.core, actor),
            ToScheduler::Query { request, query } => self.on_query(peer, request, query)?,
            ToScheduler::StopWaiting(request) => self.coordination.stop_waiting((peer, request)),
            ToScheduler::EndClaim(request, ending) => self.coordination.end((peer, request), ending, self.core.now()),
            ToScheduler::WaitBegan { token, waiter, on } => {
                wait_began(&mut self.core, &self.actors, peer, token, waiter, on)
            }
            ToScheduler::WaitEnded { token } => self.core.end_wait(peer, token),
            ToScheduler::BackedUp { actor, term, outcome } => {
                self.actors.on_backed_up(&mut self.core, actor, term, outcome)
            }
            ToScheduler::Replaying { actor, epoch, call } => self.actors.on_replaying(actor, epoch, call),
            ToScheduler::Beat => {}
            ToScheduler::Acknowledge => self.core.acknowledge(peer),
            ToScheduler::Watch(subject) => self.core.watch(peer, subject),
            ToScheduler::FindEnded(actor, tasks) => self.core.find_ended(peer, actor, tasks),
            ToScheduler::Remind(references) => self.remind(peer, references),
            ToScheduler::Reply(ticket, outcome) => self.companion.reply(&mut self.core, peer, ticket, outcome)?,
            ToScheduler::Goodbye => self.on_left(peer),
            ToScheduler::Worker(message) if self.core.workers().contains_key(&peer) => {
                self.on_worker_message(peer, message)
            }
            ToScheduler::Worker(_) => return Err("a client sent a message that only workers may send"),
        }
        Ok(())
    }

    fn on_worker_message(&mut self, worker: PeerId, message: FromWorker) {
        match message {
            FromWorker::Finished { run, outcome, timing } => self.on_finished(worker, run, outcome, timing, false),
            FromWorker::Confined(run) => self.core.on_confined(run),
            FromWorker::Crashed { run, error, timing } => self.on_finished(worker, run, Err(error), timing, true),
            FromWorker::FirstUse { job, last_missed_broadcast } => {
                self.questions.warn_of_missed_run(&mut self.core, worker, job, last_missed_broadcast)
            }
            FromWorker::Returned { run, unreachable } => self.core.on_returned(worker, run, unreachable),
            FromWorker::Stored(result) => {
                self.core.on_stored(worker, result);
                self.core.settle_copy(result, worker, true);
            }
            FromWorker::Memory(news) => self.on_memory_news(worker, news),
            FromWorker::Lent(count) => self.core.set_lent_slots(worker, count),
            FromWorker::ActorStarted { actor, epoch, outcome } => {
                self.actors.on_actor_started(&mut self.core, worker, actor, epoch, outcome)
            }
            FromWorker::ActorDied { actor, epoch, reason } => {
                self.actors.on_executor_died(&mut self.core, worker, actor, epoch, &reason)
            }
            FromWorker::Retiring => {
                self.retirements.begin_retiring(&mut self.core, worker);
                self.retirements.drain(&mut self.core, &mut self.actors, worker);
            }
            FromWorker::Inventory(inventory) => self.on_inventory(worker, *inventory),
            FromWorker::Answer { ticket, outcome } => {
                let name = self.core.workers()[&worker].name.clone();
                self.questions.on_answer(&mut self.core, worker, &name, ticket, outcome);
            }
            FromWorker::Lines(lines) => {
                lines.iter().for_each(|line| self.telemetry.record_line(worker, line));
                self.forward_output(&lines);
            }
            FromWorker::Profile(samples) => self.telemetry.on_samples(&self.core, worker, samples),
            FromWorker::Report(report) => {
                self.core.out.worker(worker, ToWorker::Clock { echo: report.clock, scheduler: self.core.seconds() });
                report.transfers.iter().for_each(|transfer| self.core.learn_speed(worker, transfer));
                self.telemetry.on_report(&self.core, worker, *report);
            }
        }
    }

    fn on_memory_news(&mut self, id: PeerId, news: MemoryNews) {
        match news {
            MemoryNews::State(mut state) => {
                state.trouble = state.trouble.map(|trouble| clipped(&trouble, TROUBLE_BYTES_MAX));
                self.core.set_memory_state(id, *state);
            }
            MemoryNews::Damaged(result) => self.core.on_damaged(id, result),
            MemoryNews::NotStored(result, error) => self.core.on_not_stored(id, result, error),
            MemoryNews::Waited(job, wait) => self.telemetry.record_memory_wait(id, job, wait),
            MemoryNews::Leaked { job, function, bytes } => {
                if let Some(warning) = self.telemetry.on_leaked(&self.core, id, job, &function, bytes) {
                    tracing::warn!("{warning}");
                    self.core.warn_owner(job, &warning);
                }
            }
        }
    }

    /// Says again what the peer has been told of these.
    fn remind(&mut self, peer: PeerId, references: Vec<Ref>) {
        for reference in references {
            match reference {
                Ref::Task(task) => match self.core.task_keys().get(&task) {
                    Some(&key) => self.core.tell_outcome(peer, key),
                    None => self.core.want_task(peer, task),
                },
                Ref::Actor(actor) => self.actors.watch_actor(&mut self.core, peer, actor, true),
            }
        }
    }

    /// Sends what tasks and actors have printed to the clients whose jobs they belong to.
    fn forward_output(&mut self, lines: &[Line]) {
        for line in lines {
            let Some((source, job)) = line.source else { continue };
            let Some(owner) = self.core.jobs().get(&job).and_then(|job| job.owner) else { continue };
            let source = match source {
                Ref::Task(id) => match self.core.task_keys().get(&id) {
                    Some(&key) => format!("{} {id}", self.core.kinds()[self.core.tasks()[key].kind].spec.name()),
                    None => id.to_string(),
                },
                Ref::Actor(id) => {
                    let name = self
                        .actors
                        .records()
                        .get(&id)
                        .map_or("actor", |actor| self.core.kinds()[actor.kind].spec.name());
                    format!("{name} {:.8}", id.to_string())
                }
            };
            self.core.out.client(owner, ToClient::Output { source, stream: line.stream, text: line.text.clone() });
        }
    }

    pub(super) fn act_for_coordination(&mut self) {
        for effect in self.coordination.take_effects(|reference| self.core.exists(reference)) {
            match effect {
                coordination::Effect::Record(change) => self.core.recorder.add(|| Record::Coordination(change)),
                coordination::Effect::Sync => self.core.recorder.must_sync = true,
                coordination::Effect::Tell(peer, message) => self.core.out.client(peer, message),
                coordination::Effect::Keep(reference) => self.core.keep(reference),
                coordination::Effect::Unkeep(reference) => self.core.unkeep(reference),
            }
        }
    }

    fn on_finished(&mut self, id: PeerId, run: Run, outcome: Result<Product>, timing: Timing, has_crashed: bool) {
        let timing = Timing { duration: timing.duration.min(DURATION_MAX), ..timing };
        self.telemetry.record_run(&self.core, id, run, &timing, &outcome);
        self.core.end_run(id, run, outcome, timing.duration, has_crashed);
    }
}
