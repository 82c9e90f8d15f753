//! What every part of the scheduler decides about: tasks, workers and peers, with the rules that keep them consistent.
//!
//! The parts above read it through accessors and change it through its methods. It calls none of them: it queues a
//! [`Notice`] when a part has to react, and a [`Fact`] for telemetry.

mod events;
mod graph;
mod invariants;
mod inventory;
mod kinds;
mod outbox;
mod peer_map;
mod peers;
mod presence;
mod programs;
mod queues;
mod recording;
mod restoring;
mod results;
mod runs;
mod transfers;
mod waits;
mod window;
mod workers;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use callsheet_protocol::ids::{JobId, PeerId, TaskId};
use callsheet_protocol::messages::Terms;
use callsheet_protocol::status::TaskCounts;
use slotmap::SlotMap;

pub use self::events::{Fact, INPUTS_PER_TASK_MAX, Notice, TaskEnd, TaskSummary};
use self::graph::GraphState;
pub use self::graph::lifetimes::forgotten;
pub use self::graph::{State, Task, TaskKey};
pub use self::kinds::KindKey;
use self::kinds::KindRecord;
use self::outbox::Outbox;
pub use self::outbox::{Effect, encode};
pub use self::peer_map::PeerMap;
use self::peers::{Job, Peer, Roster};
pub use self::presence::{Presence, SilentPeer};
pub use self::programs::Availability;
use self::programs::Programs;
use self::queues::Queues;
pub use self::queues::heads::Taker;
pub use self::queues::lanes::Entry;
use self::recording::Recorder;
pub use self::transfers::HOLDERS_CONSIDERED;
use self::transfers::Transfers;
use self::transfers::speeds::Speeds;
use self::waits::Waits;
pub use self::window::Booking;
use self::workers::Directory;
pub use self::workers::Worker;

/// No machine holds a larger value, and the limit keeps sums of sizes from overflowing.
pub const VALUE_BYTES_MAX: u64 = 1 << 44;

/// Why a peer's message cannot be accepted.
pub type Violation = &'static str;

#[derive(Default)]
pub struct Core {
    pub out: Outbox,
    pub recorder: Recorder,
    notices: VecDeque<Notice>,
    facts: Vec<Fact>,
    /// Since 1970.
    now: Duration,
    terms: Terms,
    peers: PeerMap<Peer>,
    roster: Roster,
    workers: PeerMap<Worker>,
    directory: Directory,
    jobs: BTreeMap<JobId, Job>,
    kinds: SlotMap<KindKey, KindRecord>,
    kinds_defined: u64,
    programs: Programs,
    tasks: SlotMap<TaskKey, Task>,
    /// Ordered, since a client's consecutive ids then share cache lines, and it never pauses to grow.
    task_keys: BTreeMap<TaskId, TaskKey>,
    graph: GraphState,
    queues: Queues,
    transfers: Transfers,
}

impl Core {
    pub fn new(terms: Terms) -> Self {
        Self { terms, ..Self::default() }
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn peers(&self) -> &PeerMap<Peer> {
        &self.peers
    }

    pub fn workers(&self) -> &PeerMap<Worker> {
        &self.workers
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn jobs(&self) -> &BTreeMap<JobId, Job> {
        &self.jobs
    }

    pub fn kinds(&self) -> &SlotMap<KindKey, KindRecord> {
        &self.kinds
    }

    pub fn programs(&self) -> &Programs {
        &self.programs
    }

    pub fn tasks(&self) -> &SlotMap<TaskKey, Task> {
        &self.tasks
    }

    pub fn task_keys(&self) -> &BTreeMap<TaskId, TaskKey> {
        &self.task_keys
    }

    pub fn counts(&self) -> &TaskCounts {
        &self.graph.counts
    }

    pub fn waits(&self) -> &Waits {
        &self.graph.waits
    }

    pub fn speeds(&self) -> &Speeds {
        &self.transfers.speeds
    }

    pub fn seconds(&self) -> f64 {
        self.now.as_secs_f64()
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

    /// Whether a task is under way, something waits to be tried again, or a peer is without its link.
    pub fn has_timed_work(&self) -> bool {
        let graph = &self.graph;
        graph.counts.queued + graph.counts.processing > 0
            || !(graph.deferred.is_empty() && graph.relocations.is_empty() && self.roster.unlinked.is_empty())
    }
}

/// Users' text, cut to a length that a log can afford.
pub fn clipped(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(bytes_max)])
    }
}
