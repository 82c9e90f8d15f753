//! The real scheduler machine and its journal, with a model of the server and the disk.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::mem;
use std::time::Duration;

use callsheet_protocol::block_file::write_block;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{FromScheduler, Terms, ToClient, ToScheduler, ToWorker};
use callsheet_scheduler::journal::{FORMAT, Image, write_image};
use callsheet_scheduler::machine::{Effect, Event, Machine};

use crate::faults::Fault;
use crate::network::{Delivery, Input, LinkId};
use crate::world::World;

pub const WORKER_TIMEOUT: Duration = Duration::from_secs(2);
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn terms() -> Terms {
    Terms { worker_timeout: WORKER_TIMEOUT, client_timeout: CLIENT_TIMEOUT, ..Terms::default() }
}

#[derive(Default)]
pub struct Scheduler {
    /// `None` between its death and its next start.
    pub machine: Option<Machine>,
    pub connections: BTreeMap<PeerId, LinkId>,
    pub journal: Option<Journal>,
    /// It dies in the midst of its next write.
    pub is_doomed: bool,
    pub is_batch_end_due: bool,
    events: u64,
}

pub struct Journal {
    pub bytes: Vec<u8>,
    /// How much is on the disk, and how much will be at the next heartbeat.
    synced: usize,
    syncing: usize,
}

impl Journal {
    pub fn new() -> Self {
        let mut bytes = Vec::new();
        FORMAT.write_header(&mut bytes).expect("a vector takes any write");
        Self { synced: bytes.len(), syncing: 0, bytes }
    }

    /// Drops a torn end, as opening the file does.
    fn read(&mut self) -> Image {
        let (image, extent) =
            Image::read(std::io::Cursor::new(&self.bytes), self.bytes.len() as u64).expect("it has its header");
        assert!(extent.bytes >= self.synced as u64, "a synced block cannot be read");
        self.bytes.truncate(extent.bytes as usize);
        self.syncing = self.syncing.min(self.bytes.len());
        image
    }

    pub fn compact(&mut self) {
        let image = self.read();
        self.bytes.clear();
        write_image(image, &mut self.bytes).expect("a vector takes any write");
        (self.synced, self.syncing) = (self.bytes.len(), 0);
    }
}

impl World {
    pub fn machine(&self) -> &Machine {
        self.scheduler.machine.as_ref().expect("the scheduler is up")
    }

    pub fn start_scheduler(&mut self) {
        let terms = Terms { is_durable: self.scheduler.journal.is_some(), ..terms() };
        let machine = self.scheduler.machine.insert(Machine::new(None, terms));
        if let Some(journal) = &mut self.scheduler.journal {
            machine.restore(self.net.now, journal.read(), None);
        }
        self.schedule(Event::BatchEnded);
    }

    pub fn kill_scheduler(&mut self) {
        if self.scheduler.machine.take().is_some() {
            for (peer, link) in mem::take(&mut self.scheduler.connections) {
                self.net.tell_from_scheduler(peer, link, Input::ControlEnded(link));
            }
            let micros = self.net.pick(&[1_000, 100_000, 5_000_000]);
            self.net.within(micros, Delivery::Fault(Fault::SchedulerStarts));
        }
    }

    /// The scheduler dies, and some of what had not reached the disk is gone or zeroed.
    pub fn cut_power(&mut self) {
        self.kill_scheduler();
        let Some(Journal { bytes, synced, .. }) = &mut self.scheduler.journal else { return };
        let (whole, kept) = (bytes.len(), *synced + self.net.below((bytes.len() - *synced) as u64 + 1) as usize);
        bytes.truncate(kept);
        bytes.resize(self.net.pick(&[kept, whole]), 0);
        self.book.has_lost_power |= kept < whole;
    }

    pub fn schedule(&mut self, event: Event) {
        let Some(machine) = &mut self.scheduler.machine else { return };
        let (ends_batch, is_tick) = (matches!(event, Event::BatchEnded), matches!(event, Event::Tick));
        let mut effects = Vec::new();
        let is_heartbeat = matches!(event, Event::Received(_, ToScheduler::Beat));
        machine.handle(self.net.now, event, &mut effects);
        if is_heartbeat && effects.is_empty() {
            return;
        }
        self.scheduler.events += 1;
        if self.scheduler.events.is_multiple_of(self.events_per_check) {
            machine.check().unwrap_or_else(|violation| panic!("{violation}"));
        }
        let has_work_left = machine.has_work_left();
        if !self.write_journal() {
            // The journal may say that they were given up.
            let dismissed =
                effects.iter().filter_map(|it| if let Effect::Disconnect(peer, _) = it { Some(*peer) } else { None });
            dismissed.for_each(|peer| self.count_as_gone(peer));
            return self.kill_scheduler();
        }
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        if !ends_batch && (is_tick || self.net.chance(self.batch_end_percent)) {
            self.schedule(Event::BatchEnded);
        } else if (!ends_batch || has_work_left) && !mem::replace(&mut self.scheduler.is_batch_end_due, true) {
            let delay = Duration::from_micros(1) + self.net.up_to(500);
            self.net.after(delay, Delivery::BatchEnd);
        }
    }

    /// False if the scheduler has died doing so.
    pub fn write_journal(&mut self) -> bool {
        let Scheduler { machine: Some(machine), journal: Some(journal), is_doomed, .. } = &mut self.scheduler else {
            return true;
        };
        let mut is_torn = false;
        let Ok(()) = machine.write_records(|block, waits| {
            let offset = journal.bytes.len() as u64;
            let length = write_block(&mut journal.bytes, offset, block).expect("a vector takes any write") - offset;
            is_torn = mem::take(is_doomed);
            if is_torn {
                // Even a whole block may be followed by none of its messages.
                let (some, all) = (self.net.below(length), journal.bytes.len());
                journal.bytes.truncate(all - self.net.pick(&[0, some]) as usize);
            } else if waits {
                journal.synced = journal.bytes.len();
            }
            Ok::<_, Infallible>(())
        });
        !is_torn
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            // Heartbeats would never let the network fall quiet.
            Effect::Send(to, FromScheduler::Client(ToClient::Heard(count))) => {
                self.net.uplinks.entry(to).and_modify(|uplink| uplink.acknowledged = uplink.acknowledged.max(count));
            }
            Effect::Send(to, message) => {
                match message {
                    FromScheduler::Worker(ToWorker::Free(result)) => _ = self.book.freed.insert(result.task),
                    FromScheduler::Worker(ToWorker::Abort(run)) => _ = self.book.aborting.insert((to, run)),
                    _ => {}
                }
                if let Some(&link) = self.scheduler.connections.get(&to) {
                    self.net.tell_from_scheduler(to, link, Input::Control(link, message));
                }
            }
            Effect::Disconnect(peer, reason) => {
                assert!(reason.is_empty(), "{peer:?} behaved well, but was disconnected: {reason}");
                assert!(!self.is_heard(peer), "{peer:?} was given up, though its heartbeats arrive");
                self.count_as_gone(peer);
                if let Some(link) = self.scheduler.connections.remove(&peer) {
                    self.net.tell_from_scheduler(peer, link, Input::ControlEnded(link));
                }
            }
            Effect::Stop | Effect::StartCompanion(_) => panic!("nobody asked for {effect:?}"),
        }
    }

    pub fn is_heard(&self, peer: PeerId) -> bool {
        let link = self.net.uplinks.get(&peer).and_then(|uplink| uplink.link);
        link.is_some() && link.as_ref() == self.scheduler.connections.get(&peer) && !self.frozen.contains_key(&peer)
    }

    pub fn beat(&mut self) {
        let heard: Vec<_> = self.peers.keys().copied().filter(|peer| self.is_heard(*peer)).collect();
        heard.into_iter().for_each(|peer| self.schedule(Event::Received(peer, ToScheduler::Beat)));
        if self.scheduler.machine.is_none() {
            return;
        }
        let is_synced = self.net.chance(80);
        if let Some(journal) = self.scheduler.journal.as_mut().filter(|_| is_synced) {
            journal.synced = journal.synced.max(mem::replace(&mut journal.syncing, journal.bytes.len()));
        }
        self.schedule(Event::Beat { is_synced });
    }
}
