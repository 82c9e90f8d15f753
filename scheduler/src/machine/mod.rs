//! Every decision of the scheduler. Time is an argument and effects are values: there are no sockets, clocks or
//! random hash orders in here, so the simulator can drive it.

mod actors;
mod administration;
mod backups;
mod board;
mod cancellation;
mod copies;
mod graph;
mod history;
mod hosts;
mod invariants;
mod inventory;
mod kinds;
mod memory;
mod missed_runs;
mod origins;
mod outages;
mod peer_map;
mod peers;
mod placement;
mod presence;
mod programs;
mod questions;
mod recording;
mod recovery;
mod replicas;
mod reports;
mod restoring;
mod retiring;
mod stalls;
mod waits;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use callsheet_protocol::ids::{JobId, PeerId, Ref, TaskId};
use callsheet_protocol::messages::{FromScheduler, FromWorker, Product, Query, Terms, ToClient, ToScheduler, ToWorker};
use callsheet_protocol::views::Inspection;
use slotmap::SlotMap;

use self::graph::{Task, TaskKey};
use self::kinds::{KindKey, KindRecord};
use self::peer_map::PeerMap;
use self::peers::{Job, Peer};
pub use self::presence::Unheard;
use self::workers::Worker;
use crate::coordination::{self, Coordination};
use crate::journal::record::Record;

/// How often [`Event::Tick`] should come while [`Machine::needs_tick`]. Nothing on the path of a healthy task waits for it.
pub const TICK: Duration = Duration::from_millis(50);

/// No machine holds a larger value, and the limit keeps sums of sizes from overflowing.
const VALUE_BYTES_MAX: u64 = 1 << 44;

/// Something that has happened.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every event is a message, and boxing those would cost more")]
pub enum Event {
    /// A peer has sent a message.
    Received(PeerId, ToScheduler),
    /// A peer's link has closed.
    Cut(PeerId),
    /// A peer's process is known to have ended.
    Left(PeerId),
    /// It is time for a heartbeat.
    Beat {
        /// Whether all that was recorded before the last beat that said so is on the disk.
        is_synced: bool,
    },
    /// No more events are waiting, so it is time to hand out tasks.
    BatchEnded,
    /// Time has passed.
    Tick,
}

impl Event {
    /// Telemetry and viewers come all the time, and do not.
    fn may_change_stalls(&self) -> bool {
        match self {
            Self::Received(_, ToScheduler::Worker(FromWorker::Report(_) | FromWorker::Lines(_))) => false,
            Self::Received(_, ToScheduler::Post(_) | ToScheduler::Beat) => false,
            Self::Received(_, ToScheduler::Query { query: Query::Inspect(inspection), .. }) => {
                matches!(inspection, Inspection::CancelJob(_))
            }
            Self::Received(..) | Self::Cut(_) | Self::Left(_) => true,
            Self::BatchEnded | Self::Tick | Self::Beat { .. } => false,
        }
    }
}

/// Something to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Send a message.
    Send(PeerId, FromScheduler),
    /// Close the link of a peer that has been removed, and log the reason if there is one.
    Disconnect(PeerId, String),
    /// A client has asked the scheduler to stop.
    Stop,
}

/// Why a peer's message cannot be accepted.
type Breach = &'static str;

/// The scheduler's whole state.
#[derive(Default)]
pub struct Machine {
    /// Since 1970.
    now: Duration,
    out: Outgoing,
    terms: Terms,
    recorder: recording::Recorder,
    peers_admitted: u32,
    /// Peers that have no link now, and may come back.
    unlinked: BTreeSet<PeerId>,
    kinds_defined: u64,
    peers: PeerMap<Peer>,
    workers: PeerMap<Worker>,
    jobs: BTreeMap<JobId, Job>,
    kinds: SlotMap<KindKey, KindRecord>,
    tasks: SlotMap<TaskKey, Task>,
    /// Ordered, since a client's consecutive ids then share cache lines, and it never pauses to grow.
    task_keys: BTreeMap<TaskId, TaskKey>,
    graph: graph::Bookkeeping,
    origins: origins::Origins,
    departures: peers::Departures,
    directory: workers::Directory,
    placement: placement::Placement,
    actors: actors::Actors,
    programs: programs::Programs,
    questions: questions::Questions,
    waits: waits::Waits,
    stalls: stalls::Stalls,
    reports: reports::Reports,
    history: history::History,
    cancellations: cancellation::Cancellations,
    backups: backups::Backups,
    recoveries: recovery::Recoveries,
    /// Some silent workers are waited for beyond their timeout.
    is_in_outage: bool,
    retirements: retiring::Retirements,
    copies: copies::Copies,
    replicas: replicas::Replicas,
    coordination: Coordination,
}

#[derive(Default)]
struct Outgoing {
    effects: Vec<Effect>,
    /// Workers that are told nothing until their inventories arrive.
    unsquared: BTreeSet<PeerId>,
}

impl Outgoing {
    fn client(&mut self, peer: PeerId, message: ToClient) {
        self.effects.push(Effect::Send(peer, FromScheduler::Client(message)));
    }

    fn worker(&mut self, peer: PeerId, message: ToWorker) {
        if !self.unsquared.contains(&peer) {
            self.effects.push(Effect::Send(peer, FromScheduler::Worker(message)));
        }
    }
}

impl Machine {
    /// An empty cluster. The dashboard's link only goes into its status.
    pub fn new(dashboard: Option<String>, terms: Terms) -> Self {
        Self { reports: reports::Reports::new(dashboard, terms.scheduler.pid), terms, ..Self::default() }
    }

    /// Takes one event, and appends what follows from it to `effects`.
    pub fn handle(&mut self, now: Duration, event: Event, effects: &mut Vec<Effect>) {
        self.now = now;
        self.stalls.may_have_changed |= event.may_change_stalls();
        match event {
            Event::Received(peer, message) if self.hear(peer, &message) => {
                if let Err(breach) = self.on_message(peer, message) {
                    self.out.effects.push(Effect::Disconnect(peer, breach.to_owned()));
                    self.on_left(peer);
                }
            }
            Event::Received(..) => {}
            Event::Cut(peer) => self.on_cut(peer),
            Event::Left(peer) => self.on_left(peer),
            Event::Beat { is_synced } => {
                self.on_beat(is_synced);
                let mut coordination = mem::take(&mut self.coordination);
                coordination.review(now, |task| self.may_run(task), |held| self.size_of(held));
                self.coordination = coordination;
            }
            Event::BatchEnded => {
                self.release_for_departed();
                self.go_on_cancelling();
                self.review();
                self.dispatch();
            }
            Event::Tick => {
                self.retry_deferred();
                self.mend_replicas();
                self.place_waiting_actors();
                self.advance_retirements();
                self.review_spreading();
                self.rebalance();
                self.check_stalls();
            }
        }
        if self.coordination.has_effects() {
            self.act_for_coordination();
        }
        self.review();
        effects.append(&mut self.out.effects);
    }

    fn act_for_coordination(&mut self) {
        let mut coordination = mem::take(&mut self.coordination);
        for effect in coordination.take_effects(|reference| self.exists(reference)) {
            match effect {
                coordination::Effect::Record(record) => self.recorder.add(|| record),
                coordination::Effect::Sync => self.recorder.must_sync = true,
                coordination::Effect::Tell(peer, message) => self.out.client(peer, message),
                coordination::Effect::Keep(reference) => self.keep(reference),
                coordination::Effect::Unkeep(reference) => self.unkeep(reference),
            }
        }
        self.coordination = coordination;
    }

    /// Whether another [`Event::BatchEnded`] should come soon, even if nothing else happens.
    pub fn has_work_left(&self) -> bool {
        !self.departures.is_empty() || !self.cancellations.is_empty() || self.placement.needs_dispatch()
    }

    /// Whether an [`Event::Tick`] would have anything to do. An idle scheduler sleeps.
    pub fn needs_tick(&self) -> bool {
        self.stalls.may_have_changed
            || self.replicas.needs_tick()
            || !self.unlinked.is_empty()
            || !self.retirements.workers.is_empty()
            || self.graph.counts.queued + self.graph.counts.processing > 0
            || !(self.graph.deferred.is_empty() && self.graph.relocations.is_empty() && self.actors.waiting.is_empty())
    }

    /// False for a peer that has left.
    fn hear(&mut self, id: PeerId, message: &ToScheduler) -> bool {
        let Some(peer) = self.peers.get_mut(&id) else { return false };
        let is_kept = message.is_kept();
        peer.presence.hear(is_kept);
        if is_kept && self.recorder.block.is_some() && self.recorder.heard.last() != Some(&id) {
            self.recorder.heard.push(id);
        }
        true
    }

    fn on_message(&mut self, peer: PeerId, message: ToScheduler) -> Result<(), Breach> {
        match message {
            ToScheduler::Fulfil { outcome: Ok(Product { size, .. }), .. }
            | ToScheduler::Retained(_, Product { size, .. })
            | ToScheduler::Worker(FromWorker::Finished { outcome: Ok(Product { size, .. }), .. })
                if size > VALUE_BYTES_MAX =>
            {
                return Err("it reported a value of an impossible size");
            }
            ToScheduler::Define(number, kind) => self.define_kind(peer, number, *kind),
            ToScheduler::Undefine(number) => self.undefine_kind(peer, number),
            ToScheduler::Program(hash, outcome) => self.on_program(&hash, outcome),
            ToScheduler::Announce(count) => self.peer(peer).announce(count),
            ToScheduler::Submit(submission) => self.submit(peer, submission)?,
            ToScheduler::Promise { counter, kind } => self.promise(peer, counter, kind)?,
            ToScheduler::Fulfil { task, outcome } => self.fulfil(peer, task, outcome),
            ToScheduler::Retained(task, product) => self.on_retained(peer, task, product),
            ToScheduler::Want(Ref::Task(task)) => self.want_task(peer, task),
            ToScheduler::Want(Ref::Actor(actor)) => self.want_actor(peer, actor),
            ToScheduler::Release(reference) => {
                if self.peer(peer).wants.remove(&reference) {
                    self.recorder.add(|| Record::Release(peer, reference));
                    self.unwant(peer, reference);
                }
            }
            ToScheduler::Pin(job, reference) => self.pin(peer, job, reference),
            ToScheduler::Post(post) => self.on_post(peer, *post),
            ToScheduler::Detach(task) => self.detach(task),
            ToScheduler::Cancel(task) => self.cancel(task),
            ToScheduler::Relocate(task) => self.relocate(peer, task),
            ToScheduler::Kill(actor) => self.kill_actor(actor),
            ToScheduler::Query { request, query } => self.on_query(peer, request, query)?,
            ToScheduler::StopWaiting(request) => self.coordination.stop_waiting((peer, request)),
            ToScheduler::EndClaim(request, ending) => self.coordination.end((peer, request), ending, self.now),
            ToScheduler::WaitBegan { token, waiter, on } => self.wait_began(peer, token, waiter, on),
            ToScheduler::WaitEnded { token } => self.waits.end(peer, token),
            ToScheduler::BackedUp { actor, term, outcome } => self.on_backed_up(actor, term, outcome),
            ToScheduler::Replaying { actor, epoch, call } => self.on_replaying(actor, epoch, call),
            ToScheduler::Beat => {}
            ToScheduler::Acknowledge => self.acknowledge(peer),
            ToScheduler::Watch(subject) => self.watch(peer, subject),
            ToScheduler::FindEnded(actor, tasks) => self.find_ended(peer, actor, tasks),
            ToScheduler::Remind(references) => self.remind(peer, references),
            ToScheduler::Goodbye => self.on_left(peer),
            ToScheduler::Worker(message) if self.workers.contains_key(&peer) => self.on_worker_message(peer, message),
            ToScheduler::Worker(_) => return Err("a client sent a message that only workers may send"),
        }
        Ok(())
    }

    fn peer(&mut self, peer: PeerId) -> &mut Peer {
        self.peers.get_mut(&peer).expect("only present peers are handled")
    }

    fn worker(&mut self, worker: PeerId) -> &mut Worker {
        self.workers.get_mut(&worker).expect("nothing refers to a worker that has left")
    }

    fn job_of(&mut self, kind: KindKey) -> &mut Job {
        self.jobs.get_mut(&self.kinds[kind].spec.job).expect("a job outlives its kinds")
    }
}
