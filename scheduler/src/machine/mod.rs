//! Every decision of the scheduler. Time is an argument and effects are values: there are no sockets, clocks or
//! random hash orders in here, so the simulator can drive it.

mod actors;
mod administration;
mod board;
mod cancellation;
mod copies;
mod graph;
mod history;
mod invariants;
mod kinds;
mod memory;
mod peers;
mod placement;
mod programs;
mod questions;
mod replicas;
mod reports;
mod stalls;
mod waits;
mod workers;

use std::collections::BTreeMap;
use std::time::Duration;

use callsheet_protocol::ids::{JobId, PeerId, Ref, TaskId};
use callsheet_protocol::messages::{FromScheduler, FromWorker, Product, Query, ToClient, ToScheduler, ToWorker};
use callsheet_protocol::views::Inspection;
use slotmap::SlotMap;

use self::graph::{Task, TaskKey};
use self::kinds::{KindKey, KindRecord};
use self::peers::{Job, Peer};
use self::workers::Worker;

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
    Left(PeerId),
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
            Self::Received(_, ToScheduler::Post(_)) => false,
            Self::Received(_, ToScheduler::Query { query: Query::Inspect(inspection), .. }) => {
                matches!(inspection, Inspection::CancelJob(_))
            }
            Self::Received(..) | Self::Left(_) => true,
            Self::BatchEnded | Self::Tick => false,
        }
    }
}

/// Something to do.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Send a message.
    Send(PeerId, FromScheduler),
    /// Close a link, for this reason. [`Event::Left`] must follow.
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
    peers_admitted: u32,
    peers: BTreeMap<PeerId, Peer>,
    workers: BTreeMap<PeerId, Worker>,
    jobs: BTreeMap<JobId, Job>,
    kinds: SlotMap<KindKey, KindRecord>,
    tasks: SlotMap<TaskKey, Task>,
    /// Ordered, since a client's consecutive ids then share cache lines, and it never pauses to grow.
    task_keys: BTreeMap<TaskId, TaskKey>,
    graph: graph::Bookkeeping,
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
    copies: copies::Copies,
    replicas: replicas::Replicas,
}

#[derive(Default)]
struct Outgoing(Vec<Effect>);

impl Outgoing {
    fn client(&mut self, peer: PeerId, message: ToClient) {
        self.0.push(Effect::Send(peer, FromScheduler::Client(message)));
    }

    fn worker(&mut self, peer: PeerId, message: ToWorker) {
        self.0.push(Effect::Send(peer, FromScheduler::Worker(message)));
    }
}

impl Machine {
    /// An empty cluster. The arguments only go into its status.
    pub fn new(dashboard: Option<String>, pid: u32) -> Self {
        Self { reports: reports::Reports::new(dashboard, pid), ..Self::default() }
    }

    /// Takes one event, and appends what follows from it to `effects`.
    pub fn handle(&mut self, now: Duration, event: Event, effects: &mut Vec<Effect>) {
        self.now = now;
        self.stalls.may_have_changed |= event.may_change_stalls();
        match event {
            Event::Received(peer, message) if self.peers.contains_key(&peer) => {
                if let Err(breach) = self.on_message(peer, message) {
                    self.out.0.push(Effect::Disconnect(peer, breach.to_owned()));
                    self.on_left(peer);
                }
            }
            Event::Received(..) => {}
            Event::Left(peer) => self.on_left(peer),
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
                self.rebalance();
                self.check_stalls();
            }
        }
        self.review();
        effects.append(&mut self.out.0);
    }

    /// Whether another [`Event::BatchEnded`] should come soon, even if nothing else happens.
    pub fn has_work_left(&self) -> bool {
        !self.departures.is_empty() || !self.cancellations.is_empty() || self.placement.needs_dispatch()
    }

    /// Whether an [`Event::Tick`] would have anything to do. An idle scheduler sleeps.
    pub fn needs_tick(&self) -> bool {
        self.stalls.may_have_changed
            || self.replicas.needs_tick()
            || self.graph.counts.queued + self.graph.counts.processing > 0
            || !(self.graph.deferred.is_empty() && self.graph.relocations.is_empty() && self.actors.waiting.is_empty())
    }

    fn on_message(&mut self, peer: PeerId, message: ToScheduler) -> Result<(), Breach> {
        match message {
            ToScheduler::Fulfil { outcome: Ok(Product { size, .. }), .. }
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
            ToScheduler::Want(Ref::Task(task)) => self.want_task(peer, task),
            ToScheduler::Want(Ref::Actor(actor)) => self.want_actor(peer, actor),
            ToScheduler::Release(reference) => {
                if self.peer(peer).wants.remove(&reference) {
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
            ToScheduler::WaitBegan { token, waiter, on } => self.wait_began(peer, token, waiter, on),
            ToScheduler::WaitEnded { token } => self.waits.end(peer, token),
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
