//! When a hosted actor is saved, and what becomes of its snapshots.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callsheet_protocol::messages::{
    BackupFailure, BackupOrder, Durability, Logged, Origin, Place, ReplyDigest, Snapshot, StartActor, ToScheduler,
    arguments_size,
};
use callsheet_protocol::transfers::wall_clock;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::{Link, pool};

use super::backup_channel::BackupChannel;
use super::hosted::Inner;
use super::{Behaviour, Hosted};
use crate::backup_folder::BackupFolder;
use crate::mailbox::Mailbox;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// A log gives way to a new snapshot when it is larger than the last one, and than this.
const LOG_BYTES_MIN: u64 = 4 << 20;
/// About what a backup spends on an entry besides its arguments.
const ENTRY_BYTES: u64 = 128;
/// Or when it would take longer than this to replay, and ten times as long as the last snapshot took.
const REPLAY_TIME_MIN: Duration = Duration::from_millis(250);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(1);

pub(super) struct Backing {
    durability: Durability,
    interval: Duration,
    folder: Result<BackupFolder>,
    has_used_folder: bool,
    /// The folder that it was restored from, which goes once its own is written.
    superseded: Option<BackupFolder>,
    channel: Option<BackupChannel>,
    failing_since: Option<Instant>,
    /// The size of the last snapshot, and how long it took.
    last_snapshot: (u64, Duration),
    log_bytes: u64,
    replay_time: Duration,
    changed_at: Option<Instant>,
    /// Since when it has had calls in the background whenever it was to be saved, and whether to try again yet.
    postponed: Option<(Instant, bool)>,
}

impl Backing {
    pub fn new(start: &StartActor) -> Self {
        let options = &start.spec.options;
        Self {
            durability: options.durability,
            interval: options.checkpoint_interval.unwrap_or(CHECKPOINT_INTERVAL),
            folder: BackupFolder::of(start),
            has_used_folder: matches!(start.origin, Origin::Backup(Place::Disk, _)),
            superseded: None,
            channel: None,
            failing_since: None,
            last_snapshot: (0, Duration::ZERO),
            log_bytes: 0,
            replay_time: Duration::ZERO,
            changed_at: None,
            postponed: None,
        }
    }

    pub fn link(&self) -> Option<&Arc<Link>> {
        self.channel.as_ref()?.link()
    }

    pub fn is_postponed(&self) -> bool {
        self.postponed.is_some_and(|(_, may_try)| !may_try)
    }

    pub fn supersede(&mut self, folder: BackupFolder) {
        self.superseded = Some(folder);
    }

    pub fn log(&mut self, mailbox: &mut Mailbox, index: u64, entry: Logged) {
        let bytes = match &entry {
            Logged::Call(call, _) => arguments_size(&call.arguments),
            Logged::Replied(_, _, ReplyDigest::Value(Some(header), _)) => header.len() as u64,
            _ => 0,
        };
        self.log_bytes += bytes + ENTRY_BYTES;
        if self.log_bytes > self.last_snapshot.0.max(LOG_BYTES_MIN) {
            mailbox.ask_for_snapshot();
        }
        if let Some(channel) = self.channel.as_ref() {
            channel.log(index, entry, bytes);
        }
    }

    /// A call that may have changed the state has run for this long.
    pub fn note_change(&mut self, mailbox: &mut Mailbox, began: Instant, ran: Duration) {
        match self.durability {
            Durability::Checkpointed => drop(self.changed_at.get_or_insert(began)),
            Durability::Logged => {
                self.replay_time += ran;
                if self.replay_time > REPLAY_TIME_MIN.max(10 * self.last_snapshot.1) {
                    mailbox.ask_for_snapshot();
                }
            }
            _ => {}
        }
    }

    /// Does what is due, and says whether more will be.
    pub fn tick(&mut self, mailbox: &mut Mailbox) -> bool {
        if let Some((_, may_try)) = &mut self.postponed {
            *may_try = true;
        }
        if self.changed_at.take_if(|changed| changed.elapsed() >= self.interval).is_some() {
            mailbox.ask_for_snapshot();
        }
        self.changed_at.is_some()
    }

    /// Returns the folder to remove.
    pub fn end(&mut self, is_for_good: bool) -> Option<BackupFolder> {
        self.channel = None;
        is_for_good.then(|| self.give_up_folder())?
    }

    fn give_up_folder(&mut self) -> Option<BackupFolder> {
        std::mem::take(&mut self.has_used_folder).then(|| self.folder.clone().ok())?
    }
}

impl Hosted {
    pub(super) fn on_order(self: &Arc<Self>, order: BackupOrder) {
        let outdated = self.change(|Inner { mailbox, backing, .. }| {
            mailbox.on_order(order);
            match (mailbox.order() == Some(order) && order.is_accepted, order.place) {
                (true, Place::Disk) => backing.superseded.take(),
                (true, Place::Worker(_)) => backing.give_up_folder(),
                (false, _) => None,
            }
        });
        if let Some(folder) = outdated {
            folder.remove();
        }
    }

    pub(super) fn connect_backup(self: &Arc<Self>, inner: &mut Inner, order: BackupOrder) {
        let backing = &mut inner.backing;
        (backing.channel, backing.failing_since, backing.postponed) = (None, None, None);
        backing.has_used_folder |= order.place == Place::Disk;
        let this = Arc::clone(self);
        pool::spawn(move || this.open_channel(order));
    }

    fn open_channel(self: &Arc<Self>, order: BackupOrder) {
        let is_wanted =
            |inner: &Inner| inner.stop.is_none() && inner.mailbox.order().is_some_and(|now| now.term == order.term);
        let Some(folder) = self.change(|inner| is_wanted(inner).then(|| inner.backing.folder.clone())) else { return };
        match BackupChannel::open(self, order, folder) {
            Err(failure) => self.on_channel_broken(order, failure),
            Ok(channel) => self.change(|inner| {
                if is_wanted(inner) {
                    channel.start();
                    inner.backing.channel = Some(channel);
                    inner.mailbox.on_connected(order.term, true);
                }
            }),
        }
    }

    pub(super) fn on_held(self: &Arc<Self>, term: u32, index: u64) {
        self.change(|inner| {
            inner.backing.failing_since = None;
            inner.mailbox.on_held(term, index);
        });
    }

    /// Tries again for as long as the order stands, and tells the scheduler when that looks hopeless.
    pub(super) fn on_channel_broken(self: &Arc<Self>, order: BackupOrder, failure: BackupFailure) {
        let patience = self.node.session.control().patience_with_workers();
        let failing = self.change(|Inner { mailbox, backing, stop, .. }| {
            mailbox.order().filter(|now| now.term == order.term && stop.is_none())?;
            mailbox.on_connected(order.term, false);
            backing.channel = None;
            let is_first = backing.failing_since.is_none();
            let lasted = backing.failing_since.get_or_insert_with(Instant::now).elapsed();
            let is_news = match failure {
                BackupFailure::Unreachable => patience.is_some_and(|patience| lasted > patience / 2),
                _ => is_first,
            };
            Some((lasted, is_news))
        });
        let Some((lasted, is_news)) = failing else { return };
        if is_news {
            self.tell_scheduler(&ToScheduler::BackedUp { actor: self.id, term: order.term, outcome: Err(failure) });
        }
        let this = Arc::clone(self);
        pool::spawn(move || {
            std::thread::sleep(lasted.clamp(Duration::from_millis(2), RETRY_PAUSE_MAX));
            this.open_channel(order);
        });
    }

    /// Takes a snapshot, between two calls.
    pub(super) fn save(self: &Arc<Self>, behaviour: &mut dyn Behaviour) {
        let (began, session) = (Instant::now(), &self.node.session);
        let Some(order) = self.change(|inner| inner.mailbox.order()) else { return };
        // What its handles and futures refer to must outlast this process.
        let saved = self.activity.run(|| {
            let Some(state) = behaviour.save()? else { return Ok(None) };
            if !self.is_durable {
                session.pin(self.change(|inner| inner.mailbox.references_in_replies()))?;
            }
            state.escape(session).map(Some)
        });
        let (patience, methods) = (session.control().terms().worker_timeout, behaviour.method_names());
        let failure = self.change(|Inner { mailbox, backing, .. }| {
            if mailbox.order().is_none_or(|now| now.term != order.term) {
                return None;
            }
            let state = match saved {
                Ok(Some(state)) => state,
                Ok(None)
                    if !order.is_final || backing.postponed.is_none_or(|(since, _)| since.elapsed() < patience) =>
                {
                    backing.postponed = Some((backing.postponed.map_or(began, |(since, _)| since), false));
                    return None;
                }
                failed => {
                    mailbox.abandon_order();
                    let is_busy = || Error::new(ErrorKind::Invalid, "some `async def` call is always under way");
                    return Some(failed.err().unwrap_or_else(is_busy));
                }
            };
            let (_, index, bytes) = mailbox.snapshot()?;
            backing.last_snapshot = (state.size() + bytes.len() as u64, began.elapsed());
            (backing.log_bytes, backing.replay_time, backing.changed_at, backing.postponed) = Default::default();
            let type_name = self.name.clone();
            let snapshot = Snapshot { index, time: wall_clock(), type_name, methods, state, mailbox: bytes };
            backing.channel.as_ref()?.send_snapshot(snapshot);
            None
        });
        if let Some(error) = failure {
            let outcome = Err(BackupFailure::Unserialisable(error));
            self.tell_scheduler(&ToScheduler::BackedUp { actor: self.id, term: order.term, outcome });
        }
    }
}
