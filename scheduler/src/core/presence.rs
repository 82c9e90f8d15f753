//! Who is there: heartbeats, broken links, and peers that come back.
//!
//! A worker's or executor's closed link counts as its death. A client's may be restored, so its work is kept for a while.

use std::collections::BTreeSet;
use std::mem;

use callsheet_os::process::Process;
use callsheet_protocol::ids::{PeerId, job_id};
use callsheet_protocol::messages::{Admission, Admitted, Join, Role, ToClient, ToScheduler, Watched};
use callsheet_protocol::{Error, ErrorKind};

use super::{Core, Peer};

/// A peer that has missed this many heartbeats is shown as silent.
const BEATS_MISSED_USUAL: u32 = 2;

#[derive(Default)]
pub struct Presence {
    pub process: Process,
    /// For an executor: its worker.
    pub parent: Option<PeerId>,
    pub silent_beats: u32,
    /// How many of those do not count towards its timeout.
    pub excused_beats: u32,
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
pub struct SilentPeer {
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

impl Core {
    pub(super) fn restore_presence(&mut self, id: PeerId, heard: u64) {
        self.peer(id).presence.heard = heard.min(u64::MAX / 2);
        self.roster.unlinked.insert(id);
        self.await_inventory(id);
    }

    /// Takes back a peer on a new link. What it may have missed, it asks for again.
    pub fn rejoin(&mut self, id: PeerId, join: &Join) -> Admission {
        let is_it = |peer: &&mut Peer| peer.job == job_id(join.uuid);
        let Some(peer) = self.peers.get_mut(&id).filter(is_it) else {
            let message = match join.role {
                Role::Client | Role::Companion => {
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
        self.roster.unlinked.remove(&id);

        self.forget_queries_of(id);
        self.await_inventory(id);
        self.ask_again_for_programs(id);

        if self.peers[&id].runs_tasks {
            self.ask_for_deposits(id);
        }
        self.peer(id).promises.clone().into_iter().for_each(|key| self.on_upload_failed(key));

        Ok(admitted)
    }

    /// A peer that comes back makes its queries and reports its waits again.
    pub(super) fn forget_queries_of(&mut self, id: PeerId) {
        self.directory.forget_peer(id);
        self.graph.waits.forget_peer(id);
    }

    /// For a peer that cannot wait for the next heartbeat.
    pub fn acknowledge(&mut self, id: PeerId) {
        let presence = &mut self.peer(id).presence;
        presence.safe = presence.heard;
        let safe = presence.safe;
        self.recorder.must_sync = true;
        self.out.client(id, ToClient::Heard(safe));
    }

    /// For a peer that has just been removed.
    pub(super) fn announce_departure(&mut self, id: PeerId, presence: Presence) {
        self.roster.unlinked.remove(&id);

        presence.watchers.into_iter().for_each(|watcher| self.out.client(watcher, ToClient::PeerLeft(id)));
    }

    pub fn watch(&mut self, watcher: PeerId, subject: Watched) {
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

    /// Those whose processes are worth a look. With `all`, that includes some that still have their links.
    pub fn unheard(&self, all: bool) -> Vec<SilentPeer> {
        let describe = |(&peer, record): (&PeerId, &Peer)| SilentPeer {
            peer,
            process: record.presence.process,
            is_client: !record.runs_tasks,
        };
        match all {
            true => self.peers.iter().filter(|(_, peer)| peer.presence.silent_beats > 1).map(describe).collect(),
            false => {
                self.roster.unlinked.iter().filter_map(|id| Some((id, self.peers.get(id)?))).map(describe).collect()
            }
        }
    }

    /// False for a peer that has left.
    pub fn hear(&mut self, id: PeerId, message: &ToScheduler) -> bool {
        let Some(peer) = self.peers.get_mut(&id) else { return false };
        let is_kept = message.is_kept();
        peer.presence.hear(is_kept);
        if is_kept && self.recorder.block.is_some() && self.recorder.heard.last() != Some(&id) {
            self.recorder.heard.push(id);
        }
        true
    }

    /// Whether the peer has its link, and its heartbeats arrive.
    pub fn is_responsive(&self, id: PeerId) -> bool {
        !self.roster.unlinked.contains(&id) && self.peers.get(&id).is_some_and(|peer| !peer.presence.is_silent())
    }

    pub fn unlink(&mut self, id: PeerId) {
        self.roster.unlinked.insert(id);
    }

    pub fn is_linked(&self, id: PeerId) -> bool {
        !self.roster.unlinked.contains(&id)
    }

    /// Sends every peer a heartbeat, and returns those that are silent.
    pub fn beat(&mut self, is_synced: bool) -> Vec<PeerId> {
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
        silent
    }

    /// Its silence so far does not count towards its timeout.
    pub fn excuse(&mut self, id: PeerId) {
        let presence = &mut self.peer(id).presence;
        presence.excused_beats = presence.silent_beats;
    }
}
