//! An authenticated connection that any thread may write to.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::pool::{FLUSH_DELAY, Pool};
use crate::frame::{Filled, Frame, FrameError, Inbox, Outbox};
use crate::sys::{Condvar, Interest, Mutex};
use crate::wire::Stream;

/// Messages written one by one before a sender counts as sending a burst.
const EAGER_WRITES: u32 = 2;
/// A burst is written whenever this much has gathered.
const BATCH_BYTES: usize = 32 << 10;
/// After this many reads a pool thread runs the job they made, and leaves the rest to another.
const READS_PER_TURN: usize = 4;

/// Receives a link's frames, one at a time and in order. It must not block.
pub trait Handler: Send + Sync + 'static {
    /// Takes one frame. An error closes the link.
    fn on_frame(&self, link: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError>;
    /// Called once, last.
    fn on_close(&self, reason: FrameError);
}

/// One end of a connection. It stays open until either end closes it.
pub struct Link {
    pool: &'static Pool,
    token: u64,
    pub(super) stream: Stream<OwnedFd>,
    handler: Box<dyn Handler>,
    /// `None` once the handler has been told of the end.
    inbox: Mutex<Option<Inbox>>,
    readers: Mutex<Readers>,
    writer: Mutex<Writer>,
    drained: Condvar,
    reads: AtomicU64,
}

#[derive(Default)]
struct Readers {
    /// The pool has been told to leave the socket alone.
    muted: bool,
    /// A blocked caller is reading it.
    leader: bool,
    /// Blocked callers that rely on somebody else to read.
    followers: u32,
    resume_pending: bool,
}

#[derive(Default)]
struct Writer {
    outbox: Outbox,
    /// A second descriptor, so that epoll can wait for writing apart from reading.
    write_half: Option<OwnedFd>,
    socket_full: bool,
    flush_pending: bool,
    broken: bool,
    burst: Option<(Instant, u32)>,
}

impl Link {
    /// Wraps a connection. Nothing is read until [`Self::resume`].
    pub fn new(stream: impl Into<Stream<OwnedFd>>, handler: impl Handler) -> io::Result<Arc<Self>> {
        let (pool, stream) = (Pool::get()?, stream.into());
        rustix::io::ioctl_fionbio(&stream.socket, true)?;
        Ok(pool.register(|token| {
            Arc::new(Self {
                pool,
                token,
                stream,
                handler: Box::new(handler),
                inbox: Mutex::new(Some(Inbox::default())),
                readers: Mutex::new(Readers { muted: true, ..Readers::default() }),
                writer: Mutex::default(),
                drained: Condvar::new(),
                reads: AtomicU64::new(0),
            })
        }))
    }

    /// Sends a message: at once if it is alone, and with its neighbours if it is part of a burst.
    pub fn send(self: &Arc<Self>, message: &impl Serialize) {
        let mut writer = self.writer.lock();
        writer.outbox.push(message);
        self.pace(&mut writer);
    }

    /// Lets what was [enqueued](Self::enqueue) go as if it had been [sent](Self::send).
    pub fn release(self: &Arc<Self>) {
        self.pace(&mut self.writer.lock());
    }

    /// Lets what was [enqueued](Self::enqueue) go as if it had been [sent lazily](Self::send_lazily).
    pub fn release_lazily(self: &Arc<Self>) {
        self.write_soon(&mut self.writer.lock());
    }

    fn pace(self: &Arc<Self>, writer: &mut Writer) {
        if !writer.flush_pending {
            let now = Instant::now();
            let (began, writes) = writer.burst.filter(|(began, _)| now - *began < FLUSH_DELAY).unwrap_or((now, 0));
            writer.burst = Some((began, writes + 1));
            if writes < EAGER_WRITES {
                return self.write(writer);
            }
        }
        self.write_soon(writer);
    }

    /// Sends a message that is in no hurry, with the next one or after a short delay.
    pub fn send_lazily(self: &Arc<Self>, message: &impl Serialize) {
        let mut writer = self.writer.lock();
        writer.outbox.push(message);
        self.write_soon(&mut writer);
    }

    /// Adds a message to those waiting. The caller must [`Self::flush`] or send another.
    pub fn enqueue(&self, message: &impl Serialize) {
        self.writer.lock().outbox.push(message);
    }

    /// Sends a message now, and calls `written`, which must be quick, when its last byte has left.
    pub fn send_then(&self, message: &impl Serialize, written: impl FnOnce() + Send + 'static) {
        let mut writer = self.writer.lock();
        writer.outbox.push(message);
        writer.outbox.after_written(Box::new(written));
        self.write(&mut writer);
    }

    /// Writes what is waiting, and ends the burst.
    pub fn flush(&self) {
        let mut writer = self.writer.lock();
        writer.burst = None;
        self.write(&mut writer);
    }

    /// Blocks while more than `bytes` are waiting. Returns false if `patience` passes and none leave.
    pub fn wait_for_room(&self, bytes: usize, patience: Duration) -> bool {
        let mut writer = self.writer.lock();
        while writer.outbox.bytes() > bytes {
            self.write(&mut writer);
            if writer.outbox.bytes() > bytes && self.drained.wait_for(&mut writer, patience).timed_out() {
                return false;
            }
        }
        true
    }

    /// Whether all that was sent has left.
    pub fn is_drained(&self) -> bool {
        self.writer.lock().outbox.bytes() == 0
    }

    /// Whether the link has ended.
    pub fn is_closed(&self) -> bool {
        self.writer.lock().broken
    }

    /// Hangs up. The handler hears of it from another thread.
    pub fn close(&self) {
        self.shut_down();
        self.resume();
    }

    /// For a handler: has the pool stop reading after this turn, until [`Self::resume`], which slows the sender.
    pub fn hold(&self) {
        self.readers.lock().muted = true;
    }

    /// Hangs up, and returns when the handler has had its last frame. A handler must not call it.
    pub fn close_and_finish(&self) {
        let mut inbox = self.inbox.lock();
        if inbox.is_some() {
            self.finish(&mut inbox, FrameError::Closed);
        }
    }

    /// Rises whenever something has arrived, even part of a frame.
    pub fn reads(&self) -> u64 {
        self.reads.load(Ordering::Relaxed)
    }

    /// Has the pool read the link, unless a blocked caller is doing so.
    pub fn resume(&self) {
        self.resume_locked(&mut self.readers.lock());
    }

    fn resume_locked(&self, readers: &mut Readers) {
        if readers.muted && !readers.leader {
            readers.muted = false;
            self.watch(Interest::Read);
        }
    }

    fn shut_down(&self) {
        let _ = rustix::net::shutdown(&self.stream.socket, rustix::net::Shutdown::Both);
    }

    fn watch(&self, interest: Interest) {
        if let Err(error) = self.pool.poller.watch_once(&self.stream.socket, self.token, interest) {
            tracing::error!("cannot wait for a socket: {error}");
            self.shut_down();
        }
    }

    fn write_soon(self: &Arc<Self>, writer: &mut Writer) {
        if writer.outbox.bytes() >= BATCH_BYTES {
            self.write(writer);
        } else if !writer.flush_pending {
            writer.flush_pending = true;
            self.pool.flush_later.add(self);
        }
    }

    fn write(&self, writer: &mut Writer) {
        // The connection is the parent's.
        writer.broken |= crate::fork::is_child();
        if !writer.socket_full && !writer.broken {
            let written = match writer.outbox.write_to(&self.stream) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.await_writable(writer),
                other => other,
            };
            if written.is_err() {
                // Reading finds the end of the stream, and reports it from outside the sender's locks.
                writer.broken = true;
                self.shut_down();
            }
            self.drained.notify_all();
        }
        if writer.broken {
            writer.outbox = Outbox::default();
            self.drained.notify_all();
        }
    }

    fn await_writable(&self, writer: &mut Writer) -> io::Result<()> {
        let half = writer.write_half.take().map_or_else(|| self.stream.socket.try_clone(), Ok)?;
        writer.socket_full = true;
        self.pool.poller.watch_once(writer.write_half.insert(half), self.token | 1, Interest::Write)
    }

    pub(super) fn writable(&self) {
        let mut writer = self.writer.lock();
        writer.socket_full = false;
        self.write(&mut writer);
    }

    pub(super) fn flush_due(&self) {
        let mut writer = self.writer.lock();
        writer.flush_pending = false;
        // A sender that is still at it stays in its burst.
        writer.burst = (writer.outbox.bytes() > 0).then(|| (Instant::now(), EAGER_WRITES));
        self.write(&mut writer);
    }

    pub(super) fn resume_due(&self) {
        let mut readers = self.readers.lock();
        readers.resume_pending = false;
        self.resume_locked(&mut readers);
    }

    pub(super) fn readable(self: &Arc<Self>) {
        // Whoever has the inbox asks for the next event when it is done.
        let Some(mut inbox) = self.inbox.try_lock() else { return };
        let open = (0..READS_PER_TURN).map(|_| self.read(&mut inbox)).find(|filled| *filled != Some(Filled::More));
        drop(inbox);
        let readers = self.readers.lock();
        if !readers.muted && open != Some(None) {
            self.watch(Interest::Read);
        }
    }

    /// Reads once on the leader's thread. `None` means that the link has ended.
    pub(super) fn read_as_leader(self: &Arc<Self>) -> Option<Filled> {
        self.read(&mut self.inbox.lock())
    }

    fn read(self: &Arc<Self>, inbox: &mut Option<Inbox>) -> Option<Filled> {
        let filled = inbox.as_mut()?.read_from(&self.stream, |frame| self.handler.on_frame(self, frame));
        if matches!(filled, Ok(Filled::Drained | Filled::More)) {
            self.reads.store(self.reads() + 1, Ordering::Relaxed);
        }
        filled.map_err(|reason| self.finish(inbox, reason)).ok()
    }

    fn finish(&self, inbox: &mut Option<Inbox>, reason: FrameError) {
        *inbox = None;
        self.shut_down();
        let mut writer = self.writer.lock();
        writer.broken = true;
        self.write(&mut writer);
        drop(writer);
        self.pool.unregister(self.token);
        self.handler.on_close(reason);
    }

    /// Registers a blocked caller, and says whether it is the one to read.
    pub(super) fn begin_wait(&self) -> bool {
        let mut readers = self.readers.lock();
        if readers.leader {
            readers.followers += 1;
            return false;
        }
        readers.leader = true;
        if !std::mem::replace(&mut readers.muted, true) {
            self.watch(Interest::None);
        }
        true
    }

    pub(super) fn end_wait(self: &Arc<Self>, was_leader: bool) {
        let mut readers = self.readers.lock();
        if !was_leader {
            readers.followers -= 1;
            return;
        }
        readers.leader = false;
        if readers.followers > 0 {
            self.resume_locked(&mut readers);
        } else if !std::mem::replace(&mut readers.resume_pending, true) {
            self.pool.resume_later.add(self);
        }
    }
}
