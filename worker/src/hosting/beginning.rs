//! Brings an actor to life, from its constructor or from a backup.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use callsheet_protocol::ids::{Host, Runtime};
use callsheet_protocol::messages::{
    Backup, Durability, FromBackup, FromHost, Origin, Place, StartActor, ToBackup, ToHost,
};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{Handler, Link};

use super::{Behaviour, Constructor, Hosted};
use crate::backup_folder::BackupFolder;
use crate::mailbox::{Divergence, Mailbox};

const LOOK_UP_EVERY: Duration = Duration::from_millis(100);

impl Hosted {
    /// Returns it with every call of its backup applied, and the time of the snapshot.
    pub(super) fn begin(
        self: &Arc<Self>,
        mut start: StartActor,
        build: impl FnOnce(Constructor) -> Result<Box<dyn Behaviour>>,
    ) -> Result<(Box<dyn Behaviour>, Option<f64>)> {
        let (durability, is_saved) = (start.spec.options.durability, start.origin == Origin::Saved);
        let backup = match &mut start.origin {
            Origin::New(arguments) => {
                let behaviour = build(Constructor::New(std::mem::take(arguments)))?;
                let methods = behaviour.method_names();
                self.change(|inner| inner.mailbox.open(methods));
                return Ok((behaviour, None));
            }
            Origin::Saved => self.read_namesake(&start)?,
            &mut Origin::Backup(Place::Disk, term) => BackupFolder::of(&start)?.read(Some(term))?,
            &mut Origin::Backup(Place::Worker(holder), term) => self.reclaim(holder, term)?,
        };
        let (state, time) = (backup.snapshot.state.clone(), backup.snapshot.time);
        let mut mailbox = Mailbox::restore(durability, backup.clone(), is_saved)?;
        let mut behaviour =
            build(Constructor::Saved(state)).map_err(|error| error.context("its saved state cannot be loaded"))?;
        if durability == Durability::Checkpointed && (start.is_retry || behaviour.starts_afresh()) {
            mailbox.disown_queued_calls();
        }
        self.change(|inner| inner.mailbox = mailbox);
        while let Some(request) = self.change(|inner| self.next_request(inner)) {
            let Some(request) = self.screen(&start, request)? else { continue };
            self.guarded(|| request.run_on(&mut *behaviour));
            if let Some(Divergence { method, replies }) = self.change(|inner| inner.mailbox.take_divergence())
                && !replies.is_some_and(|(first, again)| behaviour.is_same_reply(first, again))
            {
                return Err(self.diverged(&start, &backup, &method));
            }
        }
        let methods = behaviour.method_names();
        self.change(|inner| {
            // The callers and jobs of another cluster mean nothing here.
            if is_saved {
                inner.mailbox = Mailbox::new(durability);
            }
            inner.mailbox.open(methods);
        });
        Ok((behaviour, Some(time)))
    }

    /// The scheduler drops the backup of an actor that fails to start, so one in a worker's memory is put on disk.
    fn diverged(&self, start: &StartActor, backup: &Backup, method: &str) -> Error {
        let keep = || -> Result<()> {
            let Origin::Backup(Place::Worker(_), term) = start.origin else { return Ok(()) };
            BackupFolder::of(start)?.save(term, backup)
        };
        let fate = match (keep(), &start.name) {
            (Err(error), _) => format!("Its backup could not be written to disk: {error}"),
            (Ok(()), None) => "Its backup is kept in the backup folder".to_owned(),
            (Ok(()), Some(name)) => format!(
                "Its backup is kept: to go on from the state that a replay gives, restore `{name}` as checkpointed"
            ),
        };
        let message = format!(
            "replayed from its log, `{}::{method}` gave another reply than the first time, so the actor's state may \
             differ too. A logged actor's methods must depend only on its state and their arguments: keep a random \
             generator in the state, pass the time as an argument, or mark a method that changes nothing as \
             read-only. {fate}",
            self.name
        );
        Error::new(ErrorKind::Diverged, message)
    }

    fn read_namesake(self: &Arc<Self>, start: &StartActor) -> Result<Backup> {
        let folder = BackupFolder::of_namesake(start)?;
        let backup = folder.read(None)?;
        // Python's pickle brings its class with it.
        let is_python = start.spec.functions.iter().any(|function| function.runtime == Runtime::Python);
        if !is_python && backup.snapshot.type_name != self.name {
            let message = format!("the backup is of a `{}`; restore it as that type", backup.snapshot.type_name);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.change(|inner| inner.backing.supersede(folder));
        Ok(backup)
    }

    /// If the holder dies meanwhile, the scheduler stops this actor.
    fn reclaim(&self, holder: Host, term: u32) -> Result<Backup> {
        let mut failing_since = Instant::now();
        loop {
            let error = match self.download(holder, term) {
                Err(error) if error.kind() == ErrorKind::Connection && !self.activity.is_cancelled() => error,
                outcome => return outcome,
            };
            match self.node.session.control().patience_with_workers() {
                Some(patience) if failing_since.elapsed() > patience => {
                    return Err(error.context(format!("its backup at {} cannot be reached", holder.address)));
                }
                Some(_) => {}
                None => failing_since = Instant::now(),
            }
            std::thread::sleep(LOOK_UP_EVERY);
        }
    }

    fn download(&self, holder: Host, term: u32) -> Result<Backup> {
        let (sender, arrivals) = mpsc::channel();
        let link = self.node.session.dial(holder, Download(sender))?;
        link.send(&ToHost::Backup(self.id, ToBackup::Reclaim(term)));
        let next = || loop {
            match arrivals.recv_timeout(LOOK_UP_EVERY) {
                Err(RecvTimeoutError::Timeout) if !self.activity.is_cancelled() => {}
                arrived => break arrived.ok().flatten(),
            }
        };
        let broken = || Error::new(ErrorKind::Connection, "the link broke");
        let backup = match next() {
            Some(FromBackup::Snapshot(Some(snapshot), count)) => {
                let entries =
                    (0..count).map(|_| if let Some(FromBackup::Entry(entry)) = next() { Some(entry) } else { None });
                entries.collect::<Option<_>>().map(|entries| Backup { snapshot: *snapshot, entries }).ok_or_else(broken)
            }
            Some(_) => {
                Err(Error::new(ErrorKind::Lost, format!("the worker at {} no longer has its backup", holder.address)))
            }
            None => Err(broken()),
        };
        link.close();
        backup
    }
}

/// It passes on `None` at the end of the link.
struct Download(Sender<Option<FromBackup>>);

impl Handler for Download {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let FromHost::Backup(part) = frame.decode()? else {
            return Err(FrameError::Malformed("it is no backup".into()));
        };
        self.0.send(Some(part)).map_err(|_| FrameError::Closed)
    }

    fn on_close(&self, _: FrameError) {
        let _ = self.0.send(None);
    }
}
