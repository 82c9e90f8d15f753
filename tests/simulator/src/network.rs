//! The clock, the dice, and everything that is on its way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, PeerId, Run, TaskId};
use callsheet_protocol::messages::{FromHost, FromScheduler, Join, Selection, ToHost, ToScheduler};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::faults::Fault;

/// No peer has these numbers. The disk is a backup store that never dies.
pub const SCHEDULER: PeerId = PeerId(0);
pub const DISK: PeerId = PeerId(u32::MAX);
/// Fetches and uploads share one link between any two peers.
const DATA: LinkId = 0;

pub type LinkId = u64;

#[derive(Debug)]
pub enum Delivery {
    Scheduler(PeerId, LinkId, ToScheduler),
    LinkClosed(PeerId, LinkId),
    BatchEnd,
    Tick,
    Beat,
    Peer(PeerId, Input),
    Fault(Fault),
}

/// What can happen to a client or a worker.
#[derive(Debug)]
pub enum Input {
    Control(LinkId, FromScheduler),
    ControlEnded(LinkId),
    /// It tries to come back to the scheduler.
    Reconnect,
    Fetch(Fetch),
    Fetched(Fetch, Option<Payload>),
    Put(PeerId, Run, Payload),
    PutFailed(TaskId),
    /// From one of the worker's own generators.
    Item(Run, Payload),
    /// A client takes its next step.
    Step,
    /// A run has used up its duration.
    Computed(Run),
    Damaged(Run),
    /// The calls that a run did not wait for have been accepted.
    Confirmed(Run),
    Request(LinkId, ToHost),
    Response(LinkId, FromHost),
    LinkEnded(LinkId),
    /// A caller tries its link to an actor again, or a host that to its backup.
    Redial(ActorId),
    /// An actor's thread gets a turn.
    Serve(ActorId),
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub reader: PeerId,
    pub wanted: Selection,
    /// Whether the worker's machine asked, and not a future.
    pub is_input: bool,
}

/// A peer's end of its way to the scheduler.
pub struct Uplink {
    pub join: Join,
    pub link: Option<LinkId>,
    pub kept: Vec<ToScheduler>,
    pub acknowledged: u64,
}

pub struct Network {
    pub now: Duration,
    pub uplinks: BTreeMap<PeerId, Uplink>,
    /// Peers that cannot reach the scheduler, and those of them that can reach nobody.
    pub cut_off: BTreeSet<PeerId>,
    pub isolated: BTreeSet<PeerId>,
    /// The links for calls and backups that are open.
    pub links: BTreeMap<LinkId, [PeerId; 2]>,
    rng: SmallRng,
    latency_micros_max: u64,
    numbered: u64,
    pending: BTreeMap<(Duration, u64), Delivery>,
    last_arrivals: BTreeMap<(PeerId, PeerId, LinkId), Duration>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let latency_micros_max = [50, 2_000, 40_000][rng.random_range(0..3)];
        let (now, uplinks, cut_off, isolated, links, pending, last_arrivals) = Default::default();
        Self { now, uplinks, cut_off, isolated, links, rng, latency_micros_max, numbered: 0, pending, last_arrivals }
    }

    pub fn below(&mut self, end: u64) -> u64 {
        self.rng.random_range(0..end)
    }

    pub fn chance(&mut self, percent: u64) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn pick_any<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.pick(choices))
    }

    pub fn up_to(&mut self, micros: u64) -> Duration {
        Duration::from_micros(self.below(micros + 1))
    }

    pub fn number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    pub fn after(&mut self, delay: Duration, delivery: Delivery) {
        let number = self.number();
        self.pending.insert((self.now + delay, number), delivery);
    }

    pub fn within(&mut self, micros: u64, delivery: Delivery) {
        let delay = self.up_to(micros);
        self.after(delay, delivery);
    }

    /// Nothing overtakes on one link.
    pub fn send(&mut self, way: (PeerId, PeerId, LinkId), extra: Duration, delivery: Delivery) {
        let earliest = self.now + extra + self.up_to(self.latency_micros_max);
        let last = self.last_arrivals.entry(way).or_default();
        *last = earliest.max(*last);
        let delay = *last - self.now;
        self.after(delay, delivery);
    }

    pub fn tell_scheduler(&mut self, from: PeerId, message: ToScheduler) {
        let uplink = self.uplinks.get_mut(&from).expect("only living peers speak");
        uplink.kept.extend(message.is_kept().then(|| message.clone()));
        if let Some(link) = uplink.link {
            self.send((from, SCHEDULER, link), Duration::ZERO, Delivery::Scheduler(from, link, message));
        }
    }

    pub fn tell_from_scheduler(&mut self, to: PeerId, link: LinkId, input: Input) {
        self.send((SCHEDULER, to, link), Duration::ZERO, Delivery::Peer(to, input));
    }

    pub fn tell_peer(&mut self, from: PeerId, to: PeerId, input: Input) {
        self.send_direct((from, to, DATA), input);
    }

    /// Direct links are at times far slower than control links.
    fn send_direct(&mut self, way: (PeerId, PeerId, LinkId), input: Input) {
        let extra = if self.chance(if way.2 == DATA { 10 } else { 2 }) { self.up_to(150_000) } else { Duration::ZERO };
        self.send(way, extra, Delivery::Peer(way.1, input));
    }

    pub fn can_reach(&self, from: PeerId, to: PeerId) -> bool {
        let is_there = to == DISK || self.uplinks.contains_key(&to);
        from == to || is_there && !self.isolated.contains(&from) && !self.isolated.contains(&to)
    }

    pub fn dial(&mut self, from: PeerId, to: PeerId) -> LinkId {
        let link = self.number();
        self.links.insert(link, [from, to]);
        if !self.can_reach(from, to) {
            self.break_link(link);
        }
        link
    }

    pub fn request(&mut self, link: LinkId, message: ToHost) {
        if let Some(&[dialler, host]) = self.links.get(&link) {
            self.send_direct((dialler, host, link), Input::Request(link, message));
        }
    }

    pub fn respond(&mut self, link: LinkId, message: FromHost) {
        if let Some(&[dialler, host]) = self.links.get(&link) {
            self.send_direct((host, dialler, link), Input::Response(link, message));
        }
    }

    /// What is on its way is lost, or else arrives. Each end finds out in its own time.
    pub fn break_link(&mut self, link: LinkId) {
        let Some([one, other]) = self.links.remove(&link) else { return };
        if self.chance(50) {
            let is_on_it = |sent: &Delivery| matches!(sent, Delivery::Peer(_, Input::Request(on, _) | Input::Response(on, _)) if *on == link);
            self.pending.retain(|_, sent| !is_on_it(sent));
        }
        self.send_direct((one, other, link), Input::LinkEnded(link));
        self.send_direct((other, one, link), Input::LinkEnded(link));
    }

    pub fn break_links_of(&mut self, peer: PeerId) {
        let own: Vec<_> = self.links.iter().filter(|(_, ends)| ends.contains(&peer)).map(|(link, _)| *link).collect();
        own.into_iter().for_each(|link| self.break_link(link));
    }

    /// Loses the tail of what a process has written to the scheduler.
    pub fn lose_unsent(&mut self, peer: PeerId) {
        let cut = self.now + self.up_to(self.latency_micros_max);
        self.pending
            .retain(|(at, _), sent| *at < cut || !matches!(sent, Delivery::Scheduler(from, ..) if *from == peer));
    }

    pub fn is_quiet(&self) -> bool {
        self.pending.values().all(|delivery| matches!(delivery, Delivery::Tick | Delivery::Beat))
    }

    pub fn next(&self) -> Option<&Delivery> {
        self.pending.values().next()
    }

    pub fn advance(&mut self) -> Delivery {
        let ((at, _), delivery) = self.pending.pop_first().expect("a tick is always pending");
        self.now = at;
        delivery
    }
}
