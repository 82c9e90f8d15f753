//! The way from an actor's host to its backup: a link to another worker, or a writer of files.

use std::mem;
use std::sync::{Arc, Weak};

use callsheet_protocol::Result;
use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{
    BackupFailure, BackupOrder, FromBackup, FromHost, Logged, Place, Snapshot, ToBackup, ToHost,
};
use callsheet_protocol::transfers::{Direction, LoggedTransfer, wall_clock};
use callsheet_runtime::CallTraffic;
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{Handler, Link, pool};

use super::Hosted;
use crate::backup_folder::{BackupFolder, Writer};
use crate::locks::{Mutex, rank};
use crate::node::Node;

/// Dropping it closes it.
pub(super) enum BackupChannel {
    Link {
        link: Arc<Link>,
        actor: ActorId,
        term: u32,
        holder: PeerId,
        node: Arc<Node>,
        traffic: Option<Arc<CallTraffic>>,
    },
    Disk(Arc<DiskChannel>),
}

/// Writes on a thread of the pool. What gathers during one write goes in the next, and shares its wait for the disk.
pub(super) struct DiskChannel {
    actor: Weak<Hosted>,
    order: BackupOrder,
    folder: BackupFolder,
    unwritten: Mutex<Unwritten, { rank::LEAF }>,
}

#[derive(Default)]
struct Unwritten {
    snapshot: Option<Snapshot>,
    /// Bounded by the credit of the callers, who get no replies meanwhile.
    entries: Vec<Logged>,
    last_index: u64,
    /// `None` while a thread has it, and after a failure.
    writer: Option<Writer>,
}

impl BackupChannel {
    pub fn open(actor: &Arc<Hosted>, order: BackupOrder, folder: Result<BackupFolder>) -> Result<Self, BackupFailure> {
        let (node, weak) = (Arc::clone(&actor.node), Arc::downgrade(actor));
        let Place::Worker(holder) = order.place else {
            let folder = folder.map_err(BackupFailure::Unwritable)?;
            let writer =
                folder.open(order.term).map_err(|error| BackupFailure::Unwritable(folder.unwritable(&error)))?;
            let unwritten = Mutex::new(Unwritten { writer: Some(writer), ..Unwritten::default() });
            return Ok(Self::Disk(Arc::new(DiskChannel { actor: weak, order, folder, unwritten })));
        };
        let link = node
            .session
            .dial_unread(holder, Receipts { actor: weak, order })
            .map_err(|_| BackupFailure::Unreachable)?;
        let traffic = node.call_traffic(holder.id);
        Ok(Self::Link { link, actor: actor.id, term: order.term, holder: holder.id, node, traffic })
    }

    /// For once the actor has it, so that no news of it comes earlier.
    pub fn start(&self) {
        if let Some(link) = self.link() {
            link.resume();
        }
    }

    pub fn link(&self) -> Option<&Arc<Link>> {
        if let Self::Link { link, .. } = self { Some(link) } else { None }
    }

    /// A link must then be flushed or released.
    pub fn log(&self, index: u64, entry: Logged, bytes: u64) {
        match self {
            Self::Link { link, actor, term, traffic, .. } => {
                if let Some(traffic) = traffic.as_ref() {
                    traffic.count(Direction::Outgoing, bytes);
                }
                link.enqueue(&ToHost::Backup(*actor, ToBackup::Log(*term, index, entry)));
            }
            Self::Disk(disk) => disk.add(index, |unwritten| unwritten.entries.push(entry)),
        }
    }

    pub fn send_snapshot(&self, snapshot: Snapshot) {
        match self {
            Self::Link { link, actor, term, holder, node, .. } => {
                let (node, start) = (Arc::clone(node), wall_clock());
                let (actor, holder, bytes) = (*actor, *holder, snapshot.state.size() + snapshot.mailbox.len() as u64);
                link.send_then(&ToHost::Backup(actor, ToBackup::Snapshot(*term, Box::new(snapshot))), move || {
                    node.log_transfer(LoggedTransfer::of_snapshot(Direction::Outgoing, holder, bytes, start));
                });
            }
            Self::Disk(disk) => disk.add(snapshot.index, |unwritten| {
                (unwritten.snapshot, unwritten.entries) = (Some(snapshot), Vec::new());
            }),
        }
    }
}

impl Drop for BackupChannel {
    fn drop(&mut self) {
        if let Some(link) = self.link() {
            link.close();
        }
    }
}

impl DiskChannel {
    fn add(self: &Arc<Self>, index: u64, add: impl FnOnce(&mut Unwritten)) {
        let mut unwritten = self.unwritten.lock();
        add(&mut unwritten);
        unwritten.last_index = index;
        if let Some(writer) = unwritten.writer.take() {
            let this = Arc::clone(self);
            pool::spawn(move || this.write(writer));
        }
    }

    fn write(&self, mut writer: Writer) {
        while let Some(actor) = self.actor.upgrade() {
            let mut unwritten = self.unwritten.lock();
            let (snapshot, entries, index) =
                (unwritten.snapshot.take(), mem::take(&mut unwritten.entries), unwritten.last_index);
            if snapshot.is_none() && entries.is_empty() {
                return unwritten.writer = Some(writer);
            }
            drop(unwritten);
            match writer.write(snapshot.as_ref(), &entries) {
                Ok(true) => actor.on_held(self.order.term, index),
                Ok(false) => return,
                Err(error) => {
                    return actor
                        .on_channel_broken(self.order, BackupFailure::Unwritable(self.folder.unwritable(&error)));
                }
            }
        }
    }
}

struct Receipts {
    actor: Weak<Hosted>,
    order: BackupOrder,
}

impl Handler for Receipts {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let FromHost::Backup(FromBackup::Held(index)) = frame.decode()? else {
            return Err(FrameError::Malformed("it is no receipt for a backup".into()));
        };
        self.actor.upgrade().map(|actor| actor.on_held(self.order.term, index)).ok_or(FrameError::Closed)
    }

    fn on_close(&self, _: FrameError) {
        if let Some(actor) = self.actor.upgrade() {
            actor.on_channel_broken(self.order, BackupFailure::Unreachable);
        }
    }
}
