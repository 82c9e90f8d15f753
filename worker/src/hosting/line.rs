//! What an incoming link has to do with actors: calls to those here, and backups of those elsewhere.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{FromBackup, FromHost, Logged, Notice, ToActor, ToBackup, arguments_size};
use callsheet_protocol::transfers::{Direction, LoggedTransfer};
use callsheet_runtime::CallTraffic;
use callsheet_transport::net::{Link, pool};
use rustc_hash::FxHashMap;

use super::Hosted;
use super::backlog::Backlog;
use crate::node::Node;

/// An actor pauses while a caller has this much of its replies unread.
const UNREAD_BYTES_MAX: usize = 256 << 20;
/// A caller that then reads nothing for this long is disconnected.
const UNREAD_PATIENCE: Duration = Duration::from_secs(30);

/// The way back to one calling process.
pub(super) struct ReplyTo {
    /// The worker or client that its traffic is put down to.
    pub node: PeerId,
    pub link: Arc<Link>,
    traffic: Option<Arc<CallTraffic>>,
    /// The index that a backup is about to confirm, or zero.
    unconfirmed: AtomicU64,
}

impl ReplyTo {
    /// Unless it is `unhurried`, the link must then be flushed.
    pub fn tell(&self, actor: &Hosted, sequence: u64, notice: Notice, unhurried: bool) {
        let mut inside = Vec::new();
        if let Notice::Reply(Ok(payload)) = &notice {
            self.count(Direction::Outgoing, payload.size());
            inside = payload.holds.references();
        }
        let message = FromHost::Actor { actor: actor.id, epoch: actor.epoch, sequence, notice, inside };
        if unhurried { self.link.send_lazily(&message) } else { self.link.enqueue(&message) }
    }

    pub fn wait_until_read(&self) {
        if !self.link.wait_for_room(UNREAD_BYTES_MAX, UNREAD_PATIENCE) {
            tracing::warn!("closed a caller's link: it has read no reply for {} s", UNREAD_PATIENCE.as_secs());
            self.link.close();
        }
    }

    fn count(&self, direction: Direction, bytes: u64) {
        if let Some(traffic) = self.traffic.as_ref() {
            traffic.count(direction, bytes);
        }
    }

    /// One receipt serves for all that a read has brought, since the job runs when the read is done.
    fn confirm(self: &Arc<Self>, index: u64) {
        if self.unconfirmed.swap(index, Ordering::SeqCst) == 0 {
            let this = Arc::clone(self);
            pool::spawn(move || {
                this.link.enqueue(&FromHost::Backup(FromBackup::Held(this.unconfirmed.swap(0, Ordering::SeqCst))));
                this.link.flush();
            });
        }
    }
}

struct Attached {
    actor: Weak<Hosted>,
    caller: PeerId,
    number: u64,
    backlog: Backlog,
}

/// Dropping it tells the actors that the link has ended.
pub(crate) struct Line {
    node: Arc<Node>,
    reply_to: Arc<ReplyTo>,
    attached: FxHashMap<ActorId, Attached>,
}

impl Line {
    pub fn new(node: &Arc<Node>, link: &Arc<Link>, peer: PeerId) -> Self {
        let reply_to =
            ReplyTo { node: peer, link: Arc::clone(link), traffic: node.call_traffic(peer), unconfirmed: 0.into() };
        Self { node: Arc::clone(node), reply_to: Arc::new(reply_to), attached: FxHashMap::default() }
    }

    /// The worker or client at the other end.
    pub fn peer(&self) -> PeerId {
        self.reply_to.node
    }

    /// What is meant for an actor that is not here gets no answer: the scheduler tells the caller where it has gone.
    pub fn on_call(&mut self, id: ActorId, mut message: ToActor) {
        if let ToActor::Attach { caller, epoch, number, .. } = message {
            self.attached.remove(&id);
            if self.attached.len() == self.attached.capacity() {
                self.attached.retain(|_, attached| attached.actor.strong_count() > 0);
                self.attached.reserve(self.attached.len());
            }
            let actor = self.node.actors.find(id, epoch).filter(|actor| actor.attach(caller, message, &self.reply_to));
            return self.attached.extend(actor.map(|actor| {
                (id, Attached { actor: Arc::downgrade(&actor), caller, number, backlog: Backlog::default() })
            }));
        }
        let Some((actor, to)) = self.attached.get_mut(&id).and_then(|to| Some((to.actor.upgrade()?, to))) else {
            return;
        };
        if let ToActor::Call(call, _, references) = &mut message {
            self.reply_to.count(Direction::Incoming, arguments_size(&call.arguments));
            (call.caller, call.arrived) = (to.caller, Some(Instant::now()));
            if let (Some(references), session) = (references, &self.node.session) {
                call.holds = if actor.is_durable {
                    session.pin_arguments(references)
                } else {
                    session.claim(&references.inside)
                };
            }
        }
        to.backlog.pass_on(actor, to.caller, message);
    }

    /// The message began to arrive at `start`.
    pub fn on_backup(&self, actor: ActorId, message: ToBackup, start: impl FnOnce() -> f64) {
        let mut backup_store = self.node.backup_store.lock();
        let held = match message {
            ToBackup::Snapshot(term, snapshot) => {
                let bytes = snapshot.state.size() + snapshot.mailbox.len() as u64;
                self.node.log_transfer(LoggedTransfer::of_snapshot(Direction::Incoming, self.peer(), bytes, start()));
                backup_store.store(actor, term, *snapshot)
            }
            ToBackup::Log(term, index, entry) => {
                if let Logged::Call(call, _) = &entry {
                    self.reply_to.count(Direction::Incoming, arguments_size(&call.arguments));
                }
                backup_store.append(actor, term, index, entry)
            }
            ToBackup::Reclaim(term) => {
                let (link, backup) = (&self.reply_to.link, backup_store.reclaim(actor, term));
                let entries = backup.map_or(&[][..], |backup| &backup.entries);
                let snapshot = backup.map(|backup| Box::new(backup.snapshot.clone()));
                link.enqueue(&FromHost::Backup(FromBackup::Snapshot(snapshot, entries.len() as u64)));
                entries.iter().for_each(|entry| link.enqueue(&FromHost::Backup(FromBackup::Entry(entry.clone()))));
                return link.flush();
            }
        };
        if let Some(index) = held {
            self.reply_to.confirm(index);
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        for Attached { actor, caller, number, .. } in self.attached.values() {
            if let Some(actor) = actor.upgrade() {
                actor.detach(*caller, *number, &self.reply_to);
            }
        }
    }
}
