//! The clock, the dice, and everything that is on its way.
//!
//! All traffic passes through [`Network::send`], so that is where a partition or a freeze would hold it back.

use std::collections::BTreeMap;
use std::time::Duration;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{PeerId, Run, TaskId};
use callsheet_protocol::messages::{FromScheduler, ToScheduler};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::faults::Fault;

/// No peer has this number.
pub const SCHEDULER: PeerId = PeerId(0);

#[derive(Debug)]
pub enum Delivery {
    Scheduler(PeerId, ToScheduler),
    LinkClosed(PeerId),
    BatchEnd,
    Tick,
    Peer(PeerId, Input),
    Fault(Fault),
}

/// What can happen to a client or a worker.
#[derive(Debug)]
pub enum Input {
    Control(FromScheduler),
    Fetch(Fetch),
    Fetched(Fetch, Option<Payload>),
    Put(PeerId, Run, Payload),
    PutFailed(TaskId),
    /// A client takes its next step.
    Step,
    /// A run has used up its duration.
    Computed(Run),
    Damaged(Run),
    /// The calls that a run did not wait for have been accepted.
    Confirmed(Run),
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub reader: PeerId,
    pub result: Run,
    /// Whether the worker's machine asked, and not a future.
    pub is_input: bool,
}

pub struct Network {
    pub now: Duration,
    rng: SmallRng,
    latency_micros_max: u64,
    sent: u64,
    pending: BTreeMap<(Duration, u64), Delivery>,
    last_arrivals: BTreeMap<(PeerId, PeerId), Duration>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let latency_micros_max = [50, 2_000, 40_000][rng.random_range(0..3)];
        let (now, pending, last_arrivals) = Default::default();
        Self { now, rng, latency_micros_max, sent: 0, pending, last_arrivals }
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

    pub fn up_to(&mut self, micros: u64) -> Duration {
        Duration::from_micros(self.below(micros + 1))
    }

    pub fn after(&mut self, delay: Duration, delivery: Delivery) {
        self.sent += 1;
        self.pending.insert((self.now + delay, self.sent), delivery);
    }

    /// Nothing overtakes on one link.
    pub fn send(&mut self, link: (PeerId, PeerId), extra: Duration, delivery: Delivery) {
        let earliest = self.now + extra + self.up_to(self.latency_micros_max);
        let last = self.last_arrivals.entry(link).or_default();
        *last = earliest.max(*last);
        let delay = *last - self.now;
        self.after(delay, delivery);
    }

    pub fn tell_scheduler(&mut self, from: PeerId, message: ToScheduler) {
        self.send((from, SCHEDULER), Duration::ZERO, Delivery::Scheduler(from, message));
    }

    /// Data links are at times far slower than control links.
    pub fn tell_peer(&mut self, from: PeerId, to: PeerId, input: Input) {
        let extra = if from != SCHEDULER && self.chance(10) { self.up_to(150_000) } else { Duration::ZERO };
        self.send((from, to), extra, Delivery::Peer(to, input));
    }

    /// Loses the tail of what a process has written to the scheduler.
    pub fn lose_unsent(&mut self, peer: PeerId) {
        let cut = self.now + self.up_to(self.latency_micros_max);
        self.pending
            .retain(|(at, _), sent| *at < cut || !matches!(sent, Delivery::Scheduler(from, _) if *from == peer));
    }

    pub fn is_quiet(&self) -> bool {
        self.pending.values().all(|delivery| matches!(delivery, Delivery::Tick))
    }

    pub fn advance(&mut self) -> Delivery {
        let ((at, _), delivery) = self.pending.pop_first().expect("a tick is always pending");
        self.now = at;
        delivery
    }
}
