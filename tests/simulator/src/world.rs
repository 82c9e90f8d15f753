//! The cluster, and the loop that delivers to it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use callsheet_protocol::ids::{ActorId, PeerId, Ref};
use callsheet_protocol::messages::{FromScheduler, FromWorker, Query, ToClient, ToHost, ToScheduler};
use callsheet_scheduler::machine::{Event, TICK};
use callsheet_worker::machine::Event as WorkerEvent;

use crate::client::{Client, Context};
use crate::hosting::keep_backup;
use crate::network::{DISK, Delivery, Input, Network};
use crate::recipes::Book;
use crate::scheduler::{Scheduler, terms};
use crate::session::Session;
use crate::worker::Worker;

#[allow(clippy::large_enum_variant, reason = "there are few")]
pub enum Role {
    Client(Client),
    Worker(Worker),
}

pub struct World {
    pub net: Network,
    pub book: Book,
    pub scheduler: Scheduler,
    pub peers: BTreeMap<PeerId, (Session, Role)>,
    /// What waits for each frozen peer.
    pub frozen: BTreeMap<PeerId, Vec<Input>>,
    pub named_actors: BTreeSet<ActorId>,
    pub batch_end_percent: u64,
    /// Checking the invariants costs more than all else together, so only some seeds do it after every event.
    pub events_per_check: u64,
    failed_transfer_percent: u64,
    traces: bool,
    history: DefaultHasher,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Self {
        let mut net = Network::new(seed);
        let (failed_transfer_percent, batch_end_percent) = (net.pick(&[0, 0, 5, 10]), net.pick(&[5, 50, 100]));
        let (book, scheduler, peers, frozen, named_actors, history) = Default::default();
        Self {
            net,
            book,
            scheduler,
            peers,
            frozen,
            named_actors,
            batch_end_percent,
            events_per_check: if traces || seed.is_multiple_of(20) { 1 } else { 25 },
            failed_transfer_percent,
            traces,
            history,
        }
    }

    /// Panics if anything is wrong. Returns a hash of what happened when.
    pub fn run(mut self) -> u64 {
        self.begin();
        self.settle();
        self.check_stores();
        self.check_diaries();
        self.dismiss_clients();
        self.settle();
        self.check_stores();
        self.check_nothing_is_left();
        self.history.finish()
    }

    pub fn begin(&mut self) {
        self.net.after(TICK, Delivery::Tick);
        self.net.after(terms().beat(), Delivery::Beat);
        self.plan_faults();
        self.start_scheduler();
    }

    pub fn workers(&self) -> impl Iterator<Item = (PeerId, &Worker)> {
        self.peers.iter().filter_map(|(id, (_, role))| if let Role::Worker(it) = role { Some((*id, it)) } else { None })
    }

    pub fn clients(&self) -> impl Iterator<Item = (PeerId, &Client)> {
        self.peers.iter().filter_map(|(id, (_, role))| if let Role::Client(it) = role { Some((*id, it)) } else { None })
    }

    /// Makes the next delivery, and says whether it was a tick.
    pub fn step(&mut self) -> bool {
        let delivery = self.net.advance();
        let is_tick = matches!(delivery, Delivery::Tick);
        (self.net.now, std::mem::discriminant(&delivery)).hash(&mut self.history);
        if self.traces {
            eprintln!("{:?} {delivery:?}", self.net.now);
        }
        match delivery {
            Delivery::Scheduler(from, link, _) | Delivery::LinkClosed(from, link)
                if self.scheduler.connections.get(&from) != Some(&link) => {}
            Delivery::Scheduler(from, _, message) => {
                if let ToScheduler::Query { query: Query::Spawn(spawn), .. } = &message {
                    self.named_actors.extend(spawn.name.as_ref().map(|_| spawn.actor));
                }
                if let ToScheduler::Worker(FromWorker::Finished { run, .. }) = message {
                    self.book.aborting.remove(&(from, run));
                }
                self.book.has_revived |= match message {
                    ToScheduler::Want(Ref::Task(task)) => {
                        self.book.freed.contains(&task) || self.book.aborting.iter().any(|(worker, _)| *worker == from)
                    }
                    ToScheduler::Query { query: Query::Retry(_), .. } => true,
                    _ => false,
                };
                self.schedule(Event::Received(from, message));
            }
            Delivery::LinkClosed(peer, _) => {
                self.scheduler.connections.remove(&peer);
                self.schedule(Event::Cut(peer));
            }
            Delivery::BatchEnd => {
                self.scheduler.is_batch_end_due = false;
                self.schedule(Event::BatchEnded);
            }
            Delivery::Tick => {
                self.net.after(TICK, Delivery::Tick);
                self.supervise_groups();
                if self.scheduler.machine.as_ref().is_some_and(|machine| machine.needs_tick()) {
                    self.schedule(Event::Tick);
                }
            }
            Delivery::Beat => {
                self.net.after(terms().beat(), Delivery::Beat);
                self.beat();
            }
            Delivery::Peer(DISK, Input::Request(link, ToHost::Backup(actor, message))) => {
                keep_backup(&mut self.net, &mut self.book.disk, link, actor, message);
            }
            Delivery::Peer(to, input) => self.deliver(to, input),
            Delivery::Fault(fault) => self.inject(fault),
        }
        is_tick
    }

    pub fn refuse(&mut self, to: PeerId, input: Input) {
        match input {
            Input::Fetch(fetch) => self.net.tell_peer(to, fetch.reader, Input::Fetched(fetch, None)),
            Input::Put(from, result, _) => self.net.tell_peer(to, from, Input::PutFailed(result.task)),
            _ => {}
        }
    }

    pub fn deliver(&mut self, to: PeerId, input: Input) {
        if let Some(held) = self.frozen.get_mut(&to) {
            return held.push(input);
        }
        let Some(uplink) = self.net.uplinks.get(&to).map(|uplink| uplink.link) else { return self.refuse(to, input) };
        match input {
            Input::Control(link, _) | Input::ControlEnded(link) if uplink != Some(link) => {}
            Input::ControlEnded(_) => self.drop_uplink(to),
            Input::Control(_, FromScheduler::Client(ToClient::Farewell(_))) => self.end_process(to),
            Input::Reconnect => self.reconnect(to),
            Input::Fetch(crate::network::Fetch { reader: from, .. }) | Input::Put(from, ..)
                if !self.net.can_reach(from, to) || self.net.chance(self.failed_transfer_percent) =>
            {
                self.refuse(to, input);
            }
            _ => self.hand_over(to, input),
        }
    }

    fn hand_over(&mut self, to: PeerId, input: Input) {
        let (session, role) = self.peers.get_mut(&to).expect("it has an uplink");
        let cx = &mut Context { net: &mut self.net, book: &mut self.book, session };
        match (input, &mut *role) {
            (Input::Control(_, FromScheduler::Client(message)), role) => {
                match role {
                    Role::Client(client) => client.calls.on_news(cx, &message),
                    Role::Worker(worker) => {
                        worker.hosting.on_news(cx, &message);
                        worker.calls.on_news(cx, &message);
                        worker.on_news(cx, &message);
                    }
                }
                cx.session.on_message(cx.net, message);
            }
            (Input::Control(_, FromScheduler::Worker(message)), Role::Worker(worker)) => worker.on_message(cx, message),
            (Input::Fetch(fetch), Role::Worker(worker)) => {
                cx.net.tell_peer(to, fetch.reader, Input::Fetched(fetch, worker.machine.stored(fetch.wanted)));
            }
            (Input::Fetched(fetch, payload), Role::Worker(worker)) if fetch.is_input => {
                let failed = WorkerEvent::FetchFailed(fetch.wanted, None);
                worker.handle(cx, payload.map_or(failed, |payload| WorkerEvent::Arrived(fetch.wanted, payload)));
            }
            (Input::Fetched(fetch, payload), _) => cx.session.on_fetched(cx.net, fetch, payload),
            (Input::Put(from, result, payload), Role::Worker(worker)) => {
                worker.handle(cx, WorkerEvent::Arrived(result.into(), payload));
                // A link can break just after it has delivered.
                if cx.net.chance(self.failed_transfer_percent) {
                    cx.net.tell_peer(to, from, Input::PutFailed(result.task));
                }
            }
            (Input::Item(name, payload), Role::Worker(worker)) => {
                worker.handle(cx, WorkerEvent::Arrived(name.into(), payload));
            }
            (Input::Damaged(result), Role::Worker(worker)) => worker.handle(cx, WorkerEvent::Damaged(result)),
            (Input::PutFailed(task), _) => cx.session.on_put_failed(cx.net, task),
            (Input::Step, Role::Client(client)) => client.step(cx),
            (Input::Computed(run), Role::Worker(worker)) => worker.on_computed(cx, run),
            (Input::Confirmed(run), Role::Worker(worker)) => worker.on_confirmed(cx, run),
            (input, Role::Worker(worker)) => {
                worker.calls.on_input(cx, &input);
                worker.hosting.on_input(cx, input);
            }
            (input, Role::Client(client)) => client.calls.on_input(cx, &input),
        }
        match role {
            Role::Client(client) => client.advance(cx),
            Role::Worker(worker) => worker.advance(cx),
        }
    }
}
