//! Every decision of the scheduler. Time is an argument and effects are values: there are no sockets, clocks or
//! random hash orders in here, so the simulator can drive it.
//!
//! [`Machine`] decides nothing itself. It routes events, and the notices that the core queues, to the parts.

mod access;
mod event;
mod membership;
mod messages;
mod queries;
mod restoring;

use std::time::Duration;

use callsheet_protocol::messages::Terms;

pub use self::event::Event;
use crate::actors::Actors;
use crate::coordination::Coordination;
use crate::core::{Core, Notice};
pub use crate::core::{Effect, SilentPeer};
use crate::placement::Placement;
use crate::recovery::{Outage, Replicas, Retirements};
use crate::requests::{Cancellations, Companion, PackageChecks, Questions};
use crate::telemetry::Telemetry;
use crate::watchdog::Stalls;

/// How often [`Event::Tick`] should come while [`Machine::needs_tick`]. Nothing on the path of a healthy task waits for it.
pub const TICK: Duration = Duration::from_millis(50);

/// The scheduler's whole state: a core, and the parts that act on it.
#[derive(Default)]
pub struct Machine {
    core: Core,
    placement: Placement,
    actors: Actors,
    replicas: Replicas,
    retirements: Retirements,
    outage: Outage,
    coordination: Coordination,
    questions: Questions,
    cancellations: Cancellations,
    companion: Companion,
    packages: PackageChecks,
    stalls: Stalls,
    telemetry: Telemetry,
}

impl Machine {
    /// An empty cluster. The dashboard's link only goes into its status.
    pub fn new(dashboard: Option<String>, terms: Terms) -> Self {
        Self { core: Core::new(terms), telemetry: Telemetry::new(dashboard), ..Self::default() }
    }

    /// Takes one event, and appends what follows from it to `effects`.
    pub fn handle(&mut self, now: Duration, event: Event, effects: &mut Vec<Effect>) {
        self.core.set_time(now);
        if event.may_change_stalls() {
            self.stalls.invalidate();
        }
        match event {
            Event::Received(peer, message) => self.on_received(peer, message),
            Event::Cut(peer) => self.on_cut(peer),
            Event::Left(peer) => self.on_left(peer),
            Event::CompanionExited(start, error) => self.companion.on_exited(&mut self.core, start, &error),
            Event::Beat { is_synced } => self.on_beat(is_synced),
            Event::BatchEnded => {
                self.core.release_for_departed();
                self.advance_cancellations();
                self.settle();
                self.placement.dispatch(&mut self.core);
            }
            Event::Tick => {
                self.core.retry_deferred();
                self.settle();
                self.replicas.repair(&mut self.core);
                self.actors.place_waiting(&mut self.core);
                self.retirements.advance(&mut self.core, &self.actors);
                self.core.review_spreading();
                self.placement.rebalance(&mut self.core);
                let has_work_left = self.has_work_left();
                self.stalls.check(&mut self.core, &mut self.actors, &self.replicas, has_work_left);
            }
        }
        self.settle();
        self.core.out.drain_into(effects);
    }

    /// Has the parts react to what the core has queued, until nothing is left, and then shows telemetry the facts.
    fn settle(&mut self) {
        if self.coordination.has_effects() {
            self.act_for_coordination();
        }
        loop {
            if let Some(notice) = self.core.next_notice() {
                self.on_notice(notice);
            } else if !self.core.review_next_task() {
                let Some(actor) = self.core.next_actor_to_review() else { break };
                self.actors.review_actor(&mut self.core, actor);
            }
        }
        self.record_facts();
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Ready(task) => self.placement.on_ready(&mut self.core, task),
            Notice::CopyDropped(worker, task) => self.placement.on_copy_dropped(worker, task),
            Notice::ReplicasWanted(task) => self.replicas.replicate(&mut self.core, task),
            Notice::ReplicaMissing(task) => self.replicas.check_later(task),
            Notice::CopyEnded { task, has_arrived } => self.replicas.on_copy_ended(&mut self.core, task, has_arrived),
            Notice::ResultGone(task) => self.replicas.forget(task),
            Notice::JobGone(job) => self.questions.forget_job(job),
        }
    }

    fn record_facts(&mut self) {
        for fact in self.core.facts() {
            self.telemetry.record(&self.core, fact);
        }
        self.core.clear_facts();
    }
}
