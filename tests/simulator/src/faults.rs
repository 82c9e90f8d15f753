//! What goes wrong, and when. A new kind of fault is a variant here.

use std::time::Duration;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{FromWorker, ToScheduler};

use crate::network::{Delivery, Input, SCHEDULER};
use crate::scheduler::Journal;
use crate::world::{Role, World};

/// Short of the timeouts, around them, and beyond them.
const OUTAGE_MICROS_MAX: [u64; 3] = [100_000, 2_500_000, 4_000_000];
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    WorkerJoins(u64),
    WorkerDies,
    WorkerRetires,
    DrainEnds(PeerId),
    PeerFreezes,
    PeerThaws(PeerId),
    /// A peer is silently cut off from the scheduler, and perhaps from everyone.
    Partition,
    PartitionHeals(PeerId),
    /// Every worker is cut off from everyone.
    Outage,
    LinkBreaks,
    ResultIsDamaged,
    ClientJoins,
    ClientLinkCloses,
    ClientLeaves,
    SchedulerDies,
    JournalWriteIsTorn,
    PowerFails,
    JournalIsCompacted,
    SchedulerStarts,
}

impl World {
    pub fn plan_faults(&mut self) {
        let net = &mut self.net;
        self.book.has_wide_work = net.chance(30);
        let span = net.pick(&[20_000, 400_000, 2_000_000]);
        let mut plan: Vec<_> = (0..2 + net.below(4)).map(|number| (Fault::WorkerJoins(number), 20)).collect();
        plan.extend((0..=net.below(3)).map(|_| (Fault::ClientJoins, 20)));
        let mut counts: Vec<(Fault, &[u64])> = vec![
            (Fault::WorkerDies, &[0, 0, 0, 1, 1, 1, 2, 3, 7]),
            (Fault::WorkerRetires, &[0, 0, 0, 1, 2]),
            (Fault::PeerFreezes, &[0, 0, 0, 1, 2]),
            (Fault::Partition, &[0, 0, 0, 1, 2]),
            (Fault::Outage, &[0, 0, 0, 0, 1]),
            (Fault::LinkBreaks, &[0, 3, 20]),
            (Fault::ResultIsDamaged, &[0, 0, 0, 5]),
            (Fault::ClientLinkCloses, &[0, 0, 2]),
            (Fault::ClientLeaves, &[0, 0, 0, 1]),
        ];
        if net.chance(60) {
            self.scheduler.journal = Some(Journal::new());
            counts.extend([
                (Fault::SchedulerDies, &[0, 1, 1, 3][..]),
                (Fault::JournalWriteIsTorn, &[0, 1, 3]),
                (Fault::PowerFails, &[0, 0, 0, 0, 1]),
                (Fault::JournalIsCompacted, &[0, 3]),
            ]);
        }
        for (fault, choices) in counts {
            plan.extend((0..net.pick(choices)).map(|_| (fault, 100)));
        }
        for (fault, percent_late) in plan {
            let micros = if net.chance(percent_late) { span } else { 0 };
            net.within(micros, Delivery::Fault(fault));
        }
    }

    pub fn inject(&mut self, fault: Fault) {
        let (workers, clients): (Vec<_>, Vec<_>) =
            (self.workers().map(|(id, _)| id).collect(), self.clients().map(|(id, _)| id).collect());
        let (worker, client) = (self.net.pick_any(&workers), self.net.pick_any(&clients));
        let peer = self.net.pick(&[worker, worker, worker, client]);
        let outage = self.net.pick(&OUTAGE_MICROS_MAX);
        match fault {
            Fault::WorkerJoins(number) => self.add_worker(number),
            Fault::WorkerDies => {
                if let Some(id) = worker {
                    self.kill(id);
                }
            }
            Fault::WorkerRetires => {
                if let Some(id) = worker {
                    self.retire(id);
                }
            }
            Fault::DrainEnds(id) if self.peers.contains_key(&id) => self.kill(id),
            Fault::DrainEnds(_) => {}
            Fault::PeerFreezes => {
                if let Some(id) = peer.filter(|id| !self.frozen.contains_key(id)) {
                    self.frozen.insert(id, Vec::new());
                    self.net.within(outage, Delivery::Fault(Fault::PeerThaws(id)));
                }
            }
            Fault::PeerThaws(id) => {
                self.frozen.remove(&id).into_iter().flatten().for_each(|input| self.deliver(id, input));
            }
            Fault::Partition => {
                let is_isolated = self.net.chance(50);
                if let Some(id) = peer {
                    self.cut_off(id, is_isolated, outage);
                }
            }
            Fault::Outage => workers.into_iter().for_each(|id| self.cut_off(id, true, 4 * outage)),
            Fault::PartitionHeals(id) => drop((self.net.cut_off.remove(&id), self.net.isolated.remove(&id))),
            Fault::LinkBreaks => {
                let links: Vec<_> = self.net.links.keys().copied().collect();
                if let Some(link) = self.net.pick_any(&links) {
                    self.net.break_link(link);
                }
            }
            Fault::ResultIsDamaged => self.damage_a_result(),
            Fault::ClientJoins => self.add_client(),
            Fault::ClientLinkCloses => {
                if let Some((id, link)) = client.and_then(|id| Some((id, self.net.uplinks[&id].link?))) {
                    self.net.lose_unsent(id);
                    self.net.send((id, SCHEDULER, link), Duration::ZERO, Delivery::LinkClosed(id, link));
                    self.drop_uplink(id);
                }
            }
            Fault::ClientLeaves => {
                if let Some(id) = client {
                    self.leave(id);
                }
            }
            Fault::SchedulerDies => self.kill_scheduler(),
            Fault::JournalWriteIsTorn => self.scheduler.is_doomed = true,
            Fault::PowerFails => self.cut_power(),
            Fault::JournalIsCompacted if self.scheduler.machine.is_some() => {
                if let Some(journal) = &mut self.scheduler.journal {
                    journal.compact();
                }
            }
            Fault::JournalIsCompacted => {}
            Fault::SchedulerStarts => self.start_scheduler(),
        }
    }

    fn cut_off(&mut self, id: PeerId, is_isolated: bool, micros: u64) {
        if self.net.cut_off.insert(id) {
            self.net.lose_unsent(id);
            self.drop_uplink(id);
            if is_isolated {
                self.net.isolated.insert(id);
                self.net.break_links_of(id);
            }
            self.net.within(micros, Delivery::Fault(Fault::PartitionHeals(id)));
        }
    }

    /// Another worker stays, so that nothing need be lost.
    fn retire(&mut self, id: PeerId) {
        let has_heir = self.workers().any(|(other, worker)| other != id && !worker.is_retiring);
        if let Some((_, Role::Worker(worker))) = self.peers.get_mut(&id).filter(|_| has_heir) {
            (worker.is_retiring, self.book.has_retirements) = (true, true);
            self.net.tell_scheduler(id, ToScheduler::Worker(FromWorker::Retiring));
            self.net.after(DRAIN_TIMEOUT, Delivery::Fault(Fault::DrainEnds(id)));
        }
    }

    fn damage_a_result(&mut self) {
        let held = self.workers().flat_map(|(id, worker)| worker.machine.results().map(move |run| (id, run)));
        let mut held: Vec<_> = held.collect();
        held.sort();
        if let Some((id, result)) = self.net.pick_any(&held) {
            self.book.has_damage = true;
            self.net.after(Duration::ZERO, Delivery::Peer(id, Input::Damaged(result)));
        }
    }
}
