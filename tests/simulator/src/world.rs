//! The cluster, and the loop that delivers to it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{FromScheduler, Query, ToScheduler};
use callsheet_scheduler::machine::{Effect, Event, Machine, TICK};
use callsheet_worker::machine::Event as WorkerEvent;

use crate::client::{Client, Context};
use crate::network::{Delivery, Input, Network, SCHEDULER};
use crate::recipes::Book;
use crate::session::Session;
use crate::worker::Worker;

pub enum Role {
    Client(Client),
    Worker(Worker),
}

pub struct World {
    pub net: Network,
    pub book: Book,
    pub scheduler: Machine,
    pub peers: BTreeMap<PeerId, (Session, Role)>,
    pub named_actors: BTreeSet<ActorId>,
    failed_transfer_percent: u64,
    batch_end_percent: u64,
    is_batch_end_due: bool,
    traces: bool,
    history: DefaultHasher,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> Self {
        let mut net = Network::new(seed);
        let (failed_transfer_percent, batch_end_percent) = (net.pick(&[0, 0, 5, 10]), net.pick(&[5, 50, 100]));
        let (book, scheduler, peers, named_actors, is_batch_end_due, history) = Default::default();
        Self {
            net,
            book,
            scheduler,
            peers,
            named_actors,
            failed_transfer_percent,
            batch_end_percent,
            is_batch_end_due,
            traces,
            history,
        }
    }

    /// Panics if anything is wrong. Returns a hash of what happened when.
    pub fn run(mut self) -> u64 {
        self.net.after(TICK, Delivery::Tick);
        self.plan_faults();
        self.settle();
        self.check_stores();
        self.dismiss_clients();
        self.settle();
        self.check_stores();
        self.check_nothing_is_left();
        self.history.finish()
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
            Delivery::Scheduler(from, message) => {
                if let ToScheduler::Query { query: Query::Spawn(spawn), .. } = &message {
                    self.named_actors.extend(spawn.name.as_ref().map(|_| spawn.actor));
                }
                self.schedule(Event::Received(from, message));
            }
            Delivery::LinkClosed(peer) => self.schedule(Event::Left(peer)),
            Delivery::BatchEnd => {
                self.is_batch_end_due = false;
                self.schedule(Event::BatchEnded);
            }
            Delivery::Tick => {
                self.net.after(TICK, Delivery::Tick);
                if self.scheduler.needs_tick() {
                    self.schedule(Event::Tick);
                }
            }
            Delivery::Peer(to, input) => self.deliver(to, input),
            Delivery::Fault(fault) => self.inject(fault),
        }
        is_tick
    }

    fn schedule(&mut self, event: Event) {
        let (ends_batch, is_tick) = (matches!(event, Event::BatchEnded), matches!(event, Event::Tick));
        let mut effects = Vec::new();
        self.scheduler.handle(self.net.now, event, &mut effects);
        self.scheduler.check().unwrap_or_else(|violation| panic!("{violation}"));
        for effect in effects {
            match effect {
                Effect::Send(to, message) => self.net.tell_peer(SCHEDULER, to, Input::Control(message)),
                Effect::Stop => panic!("nobody asked the scheduler to stop"),
                Effect::Disconnect(peer, reason) => panic!("{peer:?} behaved well, but was disconnected: {reason}"),
            }
        }
        if !ends_batch && (is_tick || self.net.chance(self.batch_end_percent)) {
            self.schedule(Event::BatchEnded);
        } else if (!ends_batch || self.scheduler.has_work_left()) && !self.is_batch_end_due {
            self.is_batch_end_due = true;
            let delay = Duration::from_micros(1) + self.net.up_to(500);
            self.net.after(delay, Delivery::BatchEnd);
        }
    }

    fn deliver(&mut self, to: PeerId, input: Input) {
        let is_refused =
            matches!(input, Input::Fetch(_) | Input::Put(..)) && self.net.chance(self.failed_transfer_percent);
        let Some((session, role)) = self.peers.get_mut(&to).filter(|_| !is_refused) else {
            return match input {
                Input::Fetch(fetch) => self.net.tell_peer(to, fetch.reader, Input::Fetched(fetch, None)),
                Input::Put(from, result, _) => self.net.tell_peer(to, from, Input::PutFailed(result.task)),
                _ => {}
            };
        };
        let cx = &mut Context { net: &mut self.net, book: &mut self.book, session };
        match (input, &mut *role) {
            (Input::Control(FromScheduler::Client(message)), _) => cx.session.on_message(cx.net, message),
            (Input::Control(FromScheduler::Worker(message)), Role::Worker(worker)) => worker.on_message(cx, message),
            (Input::Fetch(fetch), Role::Worker(worker)) => {
                cx.net.tell_peer(to, fetch.reader, Input::Fetched(fetch, worker.machine.stored(fetch.result)));
            }
            (Input::Fetched(fetch, payload), Role::Worker(worker)) if fetch.is_input => {
                let failed = WorkerEvent::FetchFailed(fetch.result, None);
                worker.handle(cx, payload.map_or(failed, |payload| WorkerEvent::Arrived(fetch.result, payload)));
            }
            (Input::Fetched(fetch, payload), _) => cx.session.on_fetched(cx.net, fetch, payload),
            (Input::Put(from, result, payload), Role::Worker(worker)) => {
                worker.handle(cx, WorkerEvent::Arrived(result, payload));
                // A link can break just after it has delivered.
                if cx.net.chance(self.failed_transfer_percent) {
                    cx.net.tell_peer(to, from, Input::PutFailed(result.task));
                }
            }
            (Input::Damaged(result), Role::Worker(worker)) => worker.handle(cx, WorkerEvent::Damaged(result)),
            (Input::PutFailed(task), _) => cx.session.on_put_failed(cx.net, task),
            (Input::Step, Role::Client(client)) => client.step(cx),
            (Input::Computed(run), Role::Worker(worker)) => worker.on_computed(cx, run),
            (Input::Confirmed(run), Role::Worker(worker)) => worker.on_confirmed(cx, run),
            (input, _) => panic!("{to:?} has no use for {input:?}"),
        }
        match role {
            Role::Client(client) => client.advance(cx),
            Role::Worker(worker) => worker.advance(cx),
        }
    }
}
