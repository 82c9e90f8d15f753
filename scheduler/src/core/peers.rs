//! Clients coming and going, and the jobs that they own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use callsheet_protocol::ids::{JobId, PeerId, Ref, TaskId, job_id};
use callsheet_protocol::messages::{Admission, Admitted, Join, Role, ToClient, WorkerSpec};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::kinds::Guesses;
use super::{Core, Fact, KindKey, Notice, Presence, State, TaskKey};
use crate::journal::record::Record;

/// A departed client's futures are released in slices of this size, between which other work goes on.
const RELEASES_PER_TURN: usize = 4096;

/// A client, or a worker in its role as one.
pub struct Peer {
    pub name: String,
    /// What it submits is then submitted by a task or actor.
    pub runs_tasks: bool,
    pub job: JobId,
    pub presence: Presence,
    pub kinds: BTreeMap<u32, KindKey>,
    pub wants: BTreeSet<Ref>,
    /// Values that it has yet to supply.
    pub promises: BTreeSet<TaskKey>,
    /// Tasks received and announced, while a large submission arrives.
    pub intake: Option<(u64, u64)>,
    /// The last that it has submitted to this life of the scheduler.
    pub latest_task: Option<TaskId>,
}

#[derive(Default)]
pub struct Job {
    /// `None` once its client has left.
    pub owner: Option<PeerId>,
    /// Detached tasks and named actors, which keep it going without its client.
    pub anchors: u64,
    pub kinds: u64,
    /// Slot time given to it, on the scale that fair shares are compared on.
    pub served: Duration,
    pub guesses: Guesses,
    pub pins: BTreeSet<Ref>,
    /// Workers that have submitted for it, or pinned something, and must hear of its end.
    pub members: BTreeSet<PeerId>,
}

#[derive(Default)]
pub struct Roster {
    pub admitted: u32,
    companion: Option<PeerId>,
    /// Peers that have no link now, and may come back.
    pub unlinked: BTreeSet<PeerId>,
    /// Those that have left, with what they still want.
    departures: VecDeque<(PeerId, BTreeSet<Ref>)>,
}

impl Job {
    pub fn is_over(&self) -> bool {
        self.owner.is_none() && self.anchors == 0
    }
}

impl Peer {
    pub fn announce(&mut self, count: u64) {
        let (_, expected) = self.intake.get_or_insert((0, 0));
        *expected = expected.saturating_add(count);
    }

    pub fn count_submission(&mut self) {
        self.intake = self.intake.map(|(received, expected)| (received + 1, expected)).filter(|(got, all)| got < all);
    }
}

impl Core {
    /// Makes the records of a peer, which has a name already if it comes from the journal. Returns its name.
    pub(super) fn admit(&mut self, id: PeerId, join: Join, name: Option<String>) -> Result<String> {
        let job = job_id(join.uuid);
        if self.jobs.get(&job).is_some_and(|job| job.owner.is_some() || name.is_none()) || self.peers.contains_key(&id)
        {
            return Err(Error::new(ErrorKind::Invalid, "another process has already joined with this id"));
        }
        let name = match &join.role {
            Role::Client => format!("client-{}", id.0),
            Role::Companion if self.roster.companion.is_some() => {
                return Err(Error::new(ErrorKind::Invalid, "the scheduler has a companion already"));
            }
            Role::Companion => {
                self.roster.companion = Some(id);
                "companion".to_owned()
            }
            Role::Worker(spec) => {
                self.add_worker(id, WorkerSpec { name: name.or(spec.name.clone()), ..WorkerSpec::clone(spec) })?
            }
            &Role::Executor(worker) => {
                let orphaned = || Error::new(ErrorKind::Lost, "an executor's worker has left the cluster");
                let name = self.workers.get(&worker).ok_or_else(orphaned)?.name.clone();
                self.report(Fact::ExecutorJoined { id, worker });
                name
            }
        };

        self.jobs.entry(job).or_default().owner = Some(id);
        let (runs_tasks, presence, (kinds, wants, promises, intake, latest_task)) =
            (matches!(join.role, Role::Worker(_) | Role::Executor(_)), Presence::of(&join), Default::default());
        self.peers.insert(
            id,
            Peer { name: name.clone(), runs_tasks, job, presence, kinds, wants, promises, intake, latest_task },
        );
        self.recorder.add(|| Record::Joined(id, name.clone(), join.into()));
        Ok(name)
    }

    pub fn release_for_departed(&mut self) {
        for _ in 0..RELEASES_PER_TURN {
            let Some((peer, wants)) = self.roster.departures.front_mut() else { return };
            match (*peer, wants.pop_first()) {
                (peer, Some(reference)) => self.unwant(peer, reference),
                (_, None) => drop(self.roster.departures.pop_front()),
            }
        }
    }

    fn unwant(&mut self, peer: PeerId, reference: Ref) {
        match reference {
            Ref::Task(task) => self.unwant_task(peer, task),
            Ref::Actor(actor) => self.unwant_actor(peer, actor),
        }
    }

    pub fn pin(&mut self, peer: PeerId, id: JobId, reference: Ref) {
        let known = self.exists(reference);
        match self.jobs.get_mut(&id).filter(|job| !job.is_over()) {
            Some(job) => {
                job.members.insert(peer);
                if known && job.pins.insert(reference) {
                    self.recorder.add(|| Record::Pin(id, reference));
                    self.keep(reference);
                }
            }
            None => self.out.client(peer, ToClient::JobEnded(id)),
        }
    }

    pub fn pin_contents(&mut self, peer: PeerId, job: JobId, task: TaskId) {
        if let Some(State::Done(outcome)) = self.task_keys.get(&task).map(|&key| &self.tasks[key].state) {
            outcome.contains.clone().into_iter().for_each(|reference| self.pin(peer, job, reference));
        }
    }

    pub fn drop_anchor(&mut self, kind: KindKey) {
        self.job_of(kind).anchors -= 1;
        self.end_job_if_over(self.kinds[kind].spec.job);
    }

    /// A job ends when its client and its anchors are gone. Its record stays for as long as its kinds do.
    pub(super) fn end_job_if_over(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.is_over()) else { return };
        let (pins, members) = (mem::take(&mut job.pins), mem::take(&mut job.members));
        let is_gone = job.kinds == 0;
        if is_gone {
            self.jobs.remove(&id);
            self.notices.push_back(Notice::JobGone(id));
        }
        self.report(Fact::JobEnded { job: id, is_gone });
        self.recorder.add(|| Record::Unpinned(id));
        pins.into_iter().for_each(|reference| self.unkeep(reference));
        for member in members.into_iter().filter(|member| self.peers.contains_key(member)) {
            self.out.client(member, ToClient::JobEnded(id));
        }
    }

    pub fn admit_newcomer(&mut self, join: Join) -> Admission {
        let id = PeerId(self.roster.admitted.saturating_add(1));
        let name = self.admit(id, join, None)?;
        self.roster.admitted = id.0;
        self.recorder.reserve(id);
        Ok(Admitted { id, name, heard: 0, terms: self.terms })
    }

    /// The first step of a departure. [`Self::release_peer`] is the last.
    pub fn remove_peer(&mut self, id: PeerId) -> Option<Peer> {
        for task in mem::take(&mut self.peers.get_mut(&id)?.promises) {
            let message = format!("value {} never arrived: {} left first", self.tasks[task].id, self.peers[&id].name);
            self.break_promise(task, &Error::new(ErrorKind::Lost, message));
        }
        self.forget_queries_of(id);
        self.roster.companion.take_if(|companion| *companion == id);
        self.recorder.add(|| Record::Left(id));
        self.report(Fact::PeerLeft(id));
        self.peers.remove(&id)
    }

    pub fn release_peer(&mut self, id: PeerId, peer: Peer) {
        self.roster.departures.push_back((id, peer.wants));
        self.jobs.entry(peer.job).or_default().owner = None;
        self.end_job_if_over(peer.job);
        peer.kinds.into_values().for_each(|kind| self.release_kind(kind));
        self.announce_departure(id, peer.presence);
    }

    pub fn companion(&self) -> Option<PeerId> {
        self.roster.companion
    }

    pub fn has_departures(&self) -> bool {
        !self.roster.departures.is_empty()
    }

    pub fn expect_submissions(&mut self, peer: PeerId, count: u64) {
        self.peer(peer).announce(count);
    }

    pub fn release(&mut self, peer: PeerId, reference: Ref) {
        if self.peer(peer).wants.remove(&reference) {
            self.recorder.add(|| Record::Release(peer, reference));
            self.unwant(peer, reference);
        }
    }
}
