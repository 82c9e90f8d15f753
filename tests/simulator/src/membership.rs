//! Processes joining, ending, and coming back after a broken link.

use std::time::Duration;

use callsheet_protocol::ids::{JobId, PeerId, job_id};
use callsheet_protocol::messages::{self, Admitted, Join, ToScheduler, WorkerSpec};
use callsheet_scheduler::machine::Event;
use uuid::Uuid;

use crate::client::{Client, Context};
use crate::faults::Fault;
use crate::network::{Delivery, Input, LinkId, SCHEDULER, Uplink};
use crate::session::{ADDRESS, FUNCTIONS, Session, function, gpu, worker_name};
use crate::worker::Worker;
use crate::world::{Role, World};

/// Peers see a death at once. The scheduler may be this late, which is within its patience for failed fetches.
const NOTICE_MICROS_MAX: u64 = 300_000;
const RETRY_AFTER: Duration = Duration::from_millis(30);

impl World {
    pub fn add_client(&mut self) {
        let Some((id, job)) = self.join(messages::Role::Client) else {
            return self.net.after(RETRY_AFTER, Delivery::Fault(Fault::ClientJoins));
        };
        self.peers.insert(id, (Session::new(id), Role::Client(Client::new(&mut self.net, job))));
        self.net.after(Duration::ZERO, Delivery::Peer(id, Input::Step));
    }

    pub fn add_worker(&mut self, number: u64) {
        let threads = self.net.pick(if self.book.has_wide_work && number == 0 { &[2, 4] } else { &[1, 1, 2, 4] });
        let spec = WorkerSpec {
            name: Some(worker_name(number)),
            address: ADDRESS,
            threads,
            memory_limit: self.net.pick(&[100_000, 20_000_000, u64::MAX]),
            resources: (number < 2).then(gpu).into_iter().collect(),
            ..WorkerSpec::simulated(
                (0..if number < 2 { FUNCTIONS } else { 1 + self.net.below(FUNCTIONS) }).map(function).collect(),
            )
        };
        match self.join(messages::Role::Worker(Box::new(spec))) {
            Some((id, _)) => {
                drop(self.peers.insert(id, (Session::new(id), Role::Worker(Worker::new(number, threads)))))
            }
            // Its name is taken until the scheduler has noticed the death.
            None => self.net.after(RETRY_AFTER, Delivery::Fault(Fault::WorkerJoins(number))),
        }
    }

    fn join(&mut self, role: messages::Role) -> Option<(PeerId, JobId)> {
        let join = Join::new(Uuid::from_u64_pair(self.net.below(u64::MAX), 0), role);
        let (Admitted { id, .. }, link) = self.present(&join)?.ok()?;
        assert!(!self.peers.contains_key(&id) && !self.book.departed.contains(&id), "{id:?} was given out twice");
        let (job, join) = (job_id(join.uuid), Join { returning_as: Some(id), ..join });
        self.net.uplinks.insert(id, Uplink { join, link: Some(link), kept: Vec::new(), acknowledged: 0 });
        Some((id, job))
    }

    /// `None` if there is no answer.
    fn present(&mut self, join: &Join) -> Option<callsheet_protocol::Result<(Admitted, LinkId)>> {
        let admission = self.scheduler.machine.as_mut()?.join(self.net.now, join.clone());
        let link = self.net.number();
        admission.iter().for_each(|admitted| _ = self.scheduler.connections.insert(admitted.id, link));
        self.schedule(Event::BatchEnded);
        if self.scheduler.machine.is_none() {
            // It may be in the journal, and is then given up in time.
            self.book.deaths += u32::from(join.returning_as.is_none());
            return None;
        }
        Some(admission.map(|admitted| (admitted, link)))
    }

    /// The peer stops using its link to the scheduler, and tries for a new one.
    pub fn drop_uplink(&mut self, id: PeerId) {
        if self.net.uplinks.get_mut(&id).and_then(|uplink| uplink.link.take()).is_some() {
            self.net.within(20_000, Delivery::Peer(id, Input::Reconnect));
        }
    }

    pub fn reconnect(&mut self, id: PeerId) {
        let join = self.net.uplinks[&id].join.clone();
        let (admitted, link) = match (!self.net.cut_off.contains(&id)).then(|| self.present(&join)).flatten() {
            None => return self.net.after(RETRY_AFTER, Delivery::Peer(id, Input::Reconnect)),
            Some(Err(_)) => return self.kill(id),
            Some(Ok(admission)) => admission,
        };
        let uplink = self.net.uplinks.get_mut(&id).expect("it lives");
        assert!(admitted.heard >= uplink.acknowledged, "the scheduler has lost what it had acknowledged to {id:?}");
        uplink.link = Some(link);
        let unheard = uplink.kept.split_off(admitted.heard as usize);
        unheard.into_iter().for_each(|message| self.net.tell_scheduler(id, message));
        let (session, role) = self.peers.get_mut(&id).expect("it lives");
        let cx = &mut Context { net: &mut self.net, book: &mut self.book, session };
        if let Role::Worker(worker) = role {
            worker.on_return(cx);
        }
        let calls = match role {
            Role::Worker(worker) => &worker.calls,
            Role::Client(client) => &client.calls,
        };
        cx.session.catch_up(cx.net, calls.actors());
    }

    /// Its results and actors are lost from now on, though its process may go on.
    pub fn count_as_gone(&mut self, id: PeerId) {
        let is_worker = !matches!(self.peers.get(&id), Some((_, Role::Client(_))));
        self.book.deaths += u32::from(self.book.departed.insert(id) && is_worker);
        self.book.has_lost_messages |= !is_worker;
        self.end_job_of(id);
    }

    fn end_job_of(&mut self, id: PeerId) {
        self.book.diaries.values_mut().for_each(|diary| _ = diary.departed.insert(id));
    }

    pub fn kill(&mut self, id: PeerId) {
        self.count_as_gone(id);
        self.net.lose_unsent(id);
        self.end_process(id);
    }

    pub fn leave(&mut self, id: PeerId) {
        // A scheduler that dies first never hears it.
        self.book.has_lost_messages |= self.scheduler.journal.is_some() || !self.is_heard(id);
        self.net.tell_scheduler(id, ToScheduler::Goodbye);
        self.end_process(id);
    }

    /// A worker is started again.
    pub fn end_process(&mut self, id: PeerId) {
        self.book.departed.insert(id);
        self.end_job_of(id);
        self.frozen.remove(&id).into_iter().flatten().for_each(|input| self.refuse(id, input));
        if let Some((_, Role::Worker(worker))) = self.peers.remove(&id) {
            self.net.within(NOTICE_MICROS_MAX, Delivery::Fault(Fault::WorkerJoins(worker.number)));
        }
        self.net.break_links_of(id);
        if let Some(link) = self.net.uplinks.remove(&id).and_then(|uplink| uplink.link) {
            let late = if self.net.chance(50) { self.net.up_to(NOTICE_MICROS_MAX) } else { Duration::ZERO };
            self.net.send((id, SCHEDULER, link), late, Delivery::LinkClosed(id, link));
        }
    }
}
