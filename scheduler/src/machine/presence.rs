//! Who is there: heartbeats, broken links, and peers that come back.
//!
//! A worker's or executor's closed link counts as its death. A client's may be mended, so its work is kept for a while.

use std::collections::BTreeSet;
use std::mem;

use callsheet_os::process::Process;
use callsheet_protocol::ids::{PeerId, Ref};
use callsheet_protocol::messages::{Admission, Admitted, Join, Role, ToClient, ToWorker, Watched};
use callsheet_protocol::{Error, ErrorKind};

use super::{Effect, Machine};

/// A peer that has missed this many heartbeats is shown as silent.
const BEATS_MISSED_USUAL: u32 = 2;

#[derive(Default)]
pub(super) struct Presence {
    process: Process,
    /// For an executor: its worker.
    parent: Option<PeerId>,
    silent_beats: u32,
    /// How many of those do not count towards its timeout.
    excused_beats: u32,
    /// A newcomer has asked for its name, so it is surely dead.
    pub is_replaced: bool,
    /// How many of its kept messages have been taken in, were so when the last sync began, and are safe.
    pub heard: u64,
    syncing: u64,
    safe: u64,
    /// Those to tell when it leaves.
    watchers: BTreeSet<PeerId>,
}

/// A peer that has no link, or has missed a heartbeat.
#[derive(Clone, Copy, Debug)]
pub struct Unheard {
    /// Its number.
    pub peer: PeerId,
    /// Its process.
    pub process: Process,
    /// Whether it is neither a worker nor an executor.
    pub is_client: bool,
}

impl Presence {
    pub fn of(join: &Join) -> Self {
        let parent = if let Role::Executor(worker) = join.role { Some(worker) } else { None };
        Self { process: join.process, parent, ..Self::default() }
    }

    pub fn hear(&mut self, is_kept: bool) {
        (self.silent_beats, self.excused_beats, self.is_replaced) = (0, 0, false);
        self.heard += u64::from(is_kept);
    }

    pub fn is_silent(&self) -> bool {
        self.silent_beats > BEATS_MISSED_USUAL
    }
}

impl Machine {
    pub(super) fn restore_presence(&mut self, id: PeerId, heard: u64) {
        self.peer(id).presence.heard = heard.min(u64::MAX / 2);
        self.unlinked.insert(id);
        self.await_inventory(id);
    }

    /// Takes back a peer on a new link. What it may have missed, it asks for again.
    pub(super) fn rejoin(&mut self, id: PeerId, join: &Join) -> Admission {
        let is_it = |peer: &&mut super::Peer| peer.job == callsheet_protocol::ids::JobId::new(join.uuid);
        let Some(peer) = self.peers.get_mut(&id).filter(is_it) else {
            let message = match join.role {
                Role::Client => {
                    "the scheduler has released this client's work, since it was cut off for longer than --client-timeout"
                }
                _ => {
                    "the scheduler has given this worker up, since its link closed or was silent for longer than --worker-timeout"
                }
            };
            return Err(Error::new(ErrorKind::Lost, message));
        };
        peer.presence.hear(false);
        peer.intake = None;
        let admitted = Admitted { id, name: peer.name.clone(), heard: peer.presence.heard, terms: self.terms };
        self.unlinked.remove(&id);
        self.waits.forget_peer(id);
        self.forget_queries_of(id);
        self.await_inventory(id);
        self.ask_again_for_programs(id);
        self.repeat_backup_orders(id);
        if self.peers[&id].runs_tasks {
            self.ask_for_deposits(id);
        }
        self.peer(id).promises.clone().into_iter().for_each(|key| self.on_upload_failed(key));
        self.stalls.may_have_changed = true;
        Ok(admitted)
    }

    /// Their answers would come twice, since the peer asks again.
    fn forget_queries_of(&mut self, id: PeerId) {
        self.directory.forget_peer(id);
        self.retirements.forget_peer(id);
        self.coordination.on_cut(id);
    }

    pub(super) fn on_cut(&mut self, id: PeerId) {
        match self.peers.get(&id) {
            Some(peer) if peer.runs_tasks => self.on_left(id),
            Some(_) => {
                self.unlinked.insert(id);
                self.coordination.on_cut(id);
            }
            None => {}
        }
    }

    pub(super) fn on_beat(&mut self, is_synced: bool) {
        let mut silent = Vec::new();
        for (&id, peer) in self.peers.iter_mut() {
            let presence = &mut peer.presence;
            if is_synced {
                let synced = mem::replace(&mut presence.syncing, presence.heard);
                presence.safe = if self.terms.is_durable { presence.safe.max(synced) } else { presence.heard };
            }
            self.out.client(id, ToClient::Heard(presence.safe));
            presence.silent_beats += 1;
            silent.extend(presence.is_silent().then_some(id));
        }
        let is_total = self.are_all_workers_silent();
        for &id in &silent {
            let Some(peer) = self.peers.get(&id) else { continue };
            let patience = if peer.runs_tasks { self.terms.worker_timeout } else { self.terms.client_timeout };
            let beats = self.terms.beats_in(patience);
            if self.excuse_silence(id, is_total) > beats {
                self.give_up(id);
            }
        }
        let is_awaited = |id: &PeerId| self.workers.contains_key(id) && self.peers[id].presence.excused_beats > 0;
        self.announce_outage(silent.iter().any(is_awaited));
        self.retry_slowly();
    }

    /// Returns how many of a silent peer's beats count. One that was excused has a whole timeout to come back in.
    fn excuse_silence(&mut self, id: PeerId, is_total: bool) -> u32 {
        let Presence { parent, silent_beats, excused_beats, is_replaced, .. } = self.peers[&id].presence;
        let (timeout, limit) = (self.terms.worker_timeout, self.terms.outage_patience());
        let is_excused = match parent {
            // Its worker may be about to be given up too, and is then the better one to blame.
            Some(worker) => self.peers.get(&worker).is_some_and(|worker| worker.presence.is_silent()),
            None if is_replaced || silent_beats > self.terms.beats_in(limit) => return silent_beats,
            None if silent_beats <= self.terms.beats_in(timeout) => false,
            None => {
                let reason = self.reason_to_wait_for(id, is_total);
                if let (Some(reason), 0) = (&reason, excused_beats) {
                    let name = &self.peers[&id].name;
                    self.warn_of_incident(format!("{name} is silent, but is waited for up to {limit:?}: {reason}"));
                }
                reason.is_some()
            }
        };
        if is_excused {
            self.peer(id).presence.excused_beats = silent_beats;
        }
        silent_beats - self.peers[&id].presence.excused_beats
    }

    fn give_up(&mut self, id: PeerId) {
        let peer = &self.peers[&id];
        let patience = self.terms.beat() * (peer.presence.silent_beats - 1);
        let (who, flag) = match peer.presence.parent {
            Some(worker) => {
                self.out.worker(worker, ToWorker::KillExecutor(peer.presence.process.pid));
                (format!("an executor of {}", peer.name), "--worker-timeout")
            }
            None => (peer.name.clone(), if peer.runs_tasks { "--worker-timeout" } else { "--client-timeout" }),
        };
        self.warn_of_incident(format!("{who} was given up: nothing was heard from it for {patience:?} ({flag})"));
        self.dismiss(id);
    }

    /// For a peer that cannot wait for the next heartbeat.
    pub(super) fn acknowledge(&mut self, id: PeerId) {
        let presence = &mut self.peer(id).presence;
        presence.safe = presence.heard;
        let safe = presence.safe;
        self.recorder.must_sync = true;
        self.out.client(id, ToClient::Heard(safe));
    }

    fn dismiss(&mut self, id: PeerId) {
        self.out.effects.push(Effect::Disconnect(id, String::new()));
        self.on_left(id);
    }

    /// For a peer that has just been removed.
    pub(super) fn announce_departure(&mut self, id: PeerId, presence: Presence, was_worker: bool) {
        self.unlinked.remove(&id);
        self.forget_queries_of(id);
        presence.watchers.into_iter().for_each(|watcher| self.out.client(watcher, ToClient::PeerLeft(id)));
        if was_worker {
            let executors = self.peers.iter().filter(|(_, peer)| peer.presence.parent == Some(id));
            executors.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|executor| self.dismiss(executor));
        }
    }

    pub(super) fn watch(&mut self, watcher: PeerId, subject: Watched) {
        match subject {
            Watched::Job(id) => match self.jobs.get_mut(&id).filter(|job| !job.is_over()) {
                Some(job) => drop(job.members.insert(watcher)),
                None => self.out.client(watcher, ToClient::JobEnded(id)),
            },
            Watched::Peer(id) if self.peers.contains_key(&id) => {
                let mut watchers = mem::take(&mut self.peer(id).presence.watchers);
                // A worker sees clients come and go for ever.
                if watchers.insert(watcher) && watchers.len() > 2 * self.peers.len() {
                    watchers.retain(|watcher| self.peers.contains_key(watcher));
                }
                self.peer(id).presence.watchers = watchers;
            }
            Watched::Peer(id) => self.out.client(watcher, ToClient::PeerLeft(id)),
        }
    }

    /// Says again what the peer has been told of these.
    pub(super) fn remind(&mut self, peer: PeerId, references: Vec<Ref>) {
        for reference in references {
            match reference {
                Ref::Task(task) => match self.task_keys.get(&task) {
                    Some(&key) => self.tell_outcome(peer, key),
                    None => self.want_task(peer, task),
                },
                Ref::Actor(actor) => self.watch_actor(peer, actor, true),
            }
        }
    }

    /// Those whose processes are worth a look. With `all`, that includes some that still have their links.
    pub fn unheard(&self, all: bool) -> Vec<Unheard> {
        let describe = |(&peer, record): (&PeerId, &super::Peer)| Unheard {
            peer,
            process: record.presence.process,
            is_client: !record.runs_tasks,
        };
        match all {
            true => self.peers.iter().filter(|(_, peer)| peer.presence.silent_beats > 1).map(describe).collect(),
            false => self.unlinked.iter().filter_map(|id| Some((id, self.peers.get(id)?))).map(describe).collect(),
        }
    }
}
