//! Processes coming and going. A new kind of fault is a variant here.

use std::time::Duration;

use callsheet_protocol::ids::{JobId, PeerId};
use callsheet_protocol::messages::{self, Join, WorkerSpec};
use uuid::Uuid;

use crate::client::Client;
use crate::network::{Delivery, Input, SCHEDULER};
use crate::session::{ADDRESS, FUNCTIONS, Session, function, gpu, worker_name};
use crate::worker::Worker;
use crate::world::{Role, World};

/// Peers see a death at once. The scheduler may be this late, which is within its patience for failed fetches.
const NOTICE_MICROS_MAX: u64 = 300_000;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    WorkerJoins(u64),
    WorkerDies,
    ResultIsDamaged,
    ClientJoins,
    ClientLeaves,
}

impl World {
    pub fn plan_faults(&mut self) {
        let net = &mut self.net;
        let span = net.pick(&[20_000, 400_000, 2_000_000]);
        let mut plan: Vec<_> = (0..2 + net.below(4)).map(|number| (Fault::WorkerJoins(number), 20)).collect();
        plan.extend((0..=net.below(3)).map(|_| (Fault::ClientJoins, 20)));
        plan.extend((0..net.pick(&[0, 0, 1, 2, 3, 3, 7])).map(|_| (Fault::WorkerDies, 100)));
        plan.extend((0..net.pick(&[0, 0, 5])).map(|_| (Fault::ResultIsDamaged, 100)));
        plan.extend(net.chance(25).then_some((Fault::ClientLeaves, 100)));
        for (fault, percent_late) in plan {
            let delay = if net.chance(percent_late) { net.up_to(span) } else { Duration::ZERO };
            net.after(delay, Delivery::Fault(fault));
        }
    }

    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::WorkerJoins(number) => self.add_worker(number),
            Fault::ClientJoins => {
                let (id, job) = self.join(None).expect("a client is always admitted");
                self.peers.insert(id, (Session::new(id), Role::Client(Client::new(&mut self.net, job))));
                self.net.after(Duration::ZERO, Delivery::Peer(id, Input::Step));
            }
            Fault::WorkerDies => {
                let workers: Vec<_> = self.workers().map(|(id, worker)| (id, worker.number)).collect();
                if !workers.is_empty() {
                    let (id, number) = self.net.pick(&workers);
                    self.book.deaths += 1;
                    self.net.lose_unsent(id);
                    self.end_process(id);
                    let delay = self.net.up_to(NOTICE_MICROS_MAX);
                    self.net.after(delay, Delivery::Fault(Fault::WorkerJoins(number)));
                }
            }
            Fault::ResultIsDamaged => {
                let held = self.workers().flat_map(|(id, worker)| worker.machine.results().map(move |run| (id, run)));
                let mut held: Vec<_> = held.collect();
                held.sort();
                if !held.is_empty() {
                    let (id, result) = self.net.pick(&held);
                    self.book.has_damage = true;
                    self.net.after(Duration::ZERO, Delivery::Peer(id, Input::Damaged(result)));
                }
            }
            Fault::ClientLeaves => {
                let first = self.clients().next().map(|(id, _)| id);
                first.into_iter().for_each(|id| self.end_process(id));
            }
        }
    }

    pub fn end_process(&mut self, id: PeerId) {
        self.peers.remove(&id);
        self.book.departed.insert(id);
        let late = if self.net.chance(50) { self.net.up_to(NOTICE_MICROS_MAX) } else { Duration::ZERO };
        self.net.send((id, SCHEDULER), late, Delivery::LinkClosed(id));
    }

    fn add_worker(&mut self, number: u64) {
        let threads = self.net.pick(&[1, 1, 2, 4]);
        let spec = WorkerSpec {
            platform: Default::default(),
            python: None,
            name: Some(worker_name(number)),
            address: ADDRESS,
            pid: 0,
            threads,
            memory_limit: self.net.pick(&[100_000, 20_000_000, u64::MAX]),
            resources: (number < 2).then(gpu).into_iter().collect(),
            functions: (0..if number < 2 { FUNCTIONS } else { 1 + self.net.below(FUNCTIONS) }).map(function).collect(),
        };
        match self.join(Some(spec)) {
            Some((id, _)) => {
                drop(self.peers.insert(id, (Session::new(id), Role::Worker(Worker::new(number, threads)))))
            }
            // Its name is taken until the scheduler has noticed the death.
            None => self.net.after(Duration::from_millis(30), Delivery::Fault(Fault::WorkerJoins(number))),
        }
    }

    fn join(&mut self, worker: Option<WorkerSpec>) -> Option<(PeerId, JobId)> {
        let uuid = Uuid::from_u64_pair(self.net.below(u64::MAX), 0);
        let role = worker.map_or(messages::Role::Client, |spec| messages::Role::Worker(Box::new(spec)));
        let id = self.scheduler.join(self.net.now, Join::new(uuid, role)).map(|admitted| admitted.id).ok()?;
        self.net.after(Duration::ZERO, Delivery::BatchEnd);
        Some((id, JobId::new(uuid)))
    }
}
