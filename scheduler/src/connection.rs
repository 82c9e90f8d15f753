//! The scheduler's end of one control link.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Admission, FromScheduler, Join, Opening, Role, SentErrors, ToScheduler};
use callsheet_protocol::spans;
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::frame::{Filled, FrameError, Inbox, Outbox};
use callsheet_transport::wire::Stream;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tracing::Instrument;

use crate::relay::Relays;
use crate::server::{Batch, Closed, Joining, Scheduler};

/// A client or executor that leaves this much unread is disconnected.
const UNREAD_BYTES_MAX: usize = 1 << 30;
/// Shorter than a worker's wait for its admission.
const PROBE_PATIENCE: Duration = Duration::from_secs(4);

pub(crate) struct Connection {
    stream: Stream<TcpStream>,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    outbox: Outbox,
    /// Why the scheduler has hung up, or nothing if it has said so already.
    closed: Option<String>,
    is_worker: bool,
    errors: SentErrors,
}

impl Writer {
    /// One turn may send a healthy worker more: a large program, or large arguments for each of many threads. Its
    /// window bounds that, and its heartbeats tell whether it has stopped.
    fn is_overrun(&self) -> bool {
        self.outbox.bytes() > UNREAD_BYTES_MAX && !self.is_worker
    }
}

impl Connection {
    /// Queues a message. Says whether the caller must flush, which is so for the first one in an empty queue.
    pub fn push(&self, message: &impl Serialize) -> bool {
        let mut writer = self.writer.lock();
        let waiting = writer.outbox.bytes();
        if writer.is_overrun() {
            drop(writer);
            self.close(format!("it has left {} MiB of messages unread", UNREAD_BYTES_MAX >> 20));
            return false;
        }
        if writer.closed.is_none() {
            writer.outbox.push(message);
        }
        waiting == 0
    }

    /// Like [`Self::push`], but an error that has crossed this link before is only named.
    pub fn push_shortened(&self, message: FromScheduler) -> bool {
        match message {
            FromScheduler::Client(message) => {
                let shortened = self.writer.lock().errors.shorten(message);
                self.push(&FromScheduler::Client(shortened))
            }
            FromScheduler::Worker(_) => self.push(&message),
        }
    }

    pub fn flush(self: &Arc<Self>) {
        let written = self.write();
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            let this = Arc::clone(self);
            actix::spawn(async move {
                let written = this.stream.socket.async_io(Interest::WRITABLE, || this.write()).await;
                this.discard_if_failed(written);
            });
        } else {
            self.discard_if_failed(written);
        }
    }

    /// Hangs up. The reading side finds the end of the stream, and tells the scheduler.
    pub fn close(&self, reason: String) {
        let mut writer = self.writer.lock();
        writer.outbox = Outbox::default();
        writer.closed.get_or_insert(reason);
        let _ = rustix::net::shutdown(&self.stream.socket, rustix::net::Shutdown::Both);
    }

    fn write(&self) -> io::Result<()> {
        self.writer.lock().outbox.write_to(&self.stream)
    }

    fn discard_if_failed(&self, written: io::Result<()>) {
        if written.is_err() {
            // The peer has gone. What it sent before that is still read.
            self.writer.lock().outbox = Outbox::default();
        }
    }
}

/// Reads an authenticated link until it ends.
pub(crate) async fn serve(
    stream: Stream<TcpStream>,
    from: SocketAddr,
    scheduler: Addr<Scheduler>,
    relays: Arc<Relays>,
) {
    let mut inbox = Inbox::default();
    let (reason, ended) = match read_opening(&stream, &mut inbox).await {
        Ok(Opening::Join(join)) => {
            let writer = Writer { is_worker: matches!(join.role, Role::Worker(_)), ..Writer::default() };
            let connection = Arc::new(Connection { stream, writer: Mutex::new(writer) });
            let ended = serve_member(&connection, inbox, join, from, &scheduler).await;
            let reason = connection.writer.lock().closed.take();
            connection.close(String::new());
            (reason, ended)
        }
        Ok(Opening::Relay(address)) => {
            let opened = stream.into_std().and_then(|stream| relays.open(stream, address));
            (None, opened.map_or_else(FrameError::from, |()| FrameError::Closed))
        }
        Err(ended) => (None, ended),
    };
    match (reason, ended) {
        (None, FrameError::Closed) => {}
        (Some(reason), _) if reason.is_empty() => {}
        (reason, ended) => tracing::warn!("closed the link from {from}: {}", reason.unwrap_or(ended.to_string())),
    }
}

/// Waits for bytes, and reads once. What came before an error is in `messages`.
async fn read<M: DeserializeOwned>(
    stream: &Stream<TcpStream>,
    inbox: &mut Inbox,
    messages: &mut Vec<M>,
) -> Result<Filled, FrameError> {
    let mut read = Ok(Filled::Nothing);
    stream.socket.readable().await?;
    // `WouldBlock` tells tokio that the socket is drained, which saves the read that would find it so.
    let _ = stream.socket.try_io(Interest::READABLE, || {
        read = inbox.read_from(stream, |frame| frame.decode().map(|message| messages.push(message)));
        if matches!(read, Ok(Filled::More)) { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
    });
    read
}

/// The caller says no more until it has the answer.
async fn read_opening(stream: &Stream<TcpStream>, inbox: &mut Inbox) -> Result<Opening, FrameError> {
    let mut openings = Vec::new();
    loop {
        read(stream, inbox, &mut openings).await?;
        if let Some(opening) = openings.pop() {
            return Ok(opening);
        }
    }
}

/// A worker that nobody can reach would take tasks, and keep their results to itself.
async fn check_reachable(join: &Join, from: SocketAddr) -> Result<(), Error> {
    let (Role::Worker(spec), None) = (&join.role, join.returning_as) else { return Ok(()) };
    if from.ip().is_loopback() && spec.address.ip().is_loopback() {
        return Ok(());
    }
    let why = match tokio::time::timeout(PROBE_PATIENCE, TcpStream::connect(spec.address)).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {} s", PROBE_PATIENCE.as_secs()),
    };
    let message = format!(
        "the scheduler cannot reach the worker at {} ({why}), and sees it calling from {}; open its --port in the \
         firewall, or choose its --interface or what to --advertise",
        spec.address,
        from.ip().to_canonical()
    );
    tracing::warn!("{message}");
    Err(Error::new(ErrorKind::Invalid, message))
}

async fn serve_member(
    connection: &Arc<Connection>,
    mut inbox: Inbox,
    join: Join,
    from: SocketAddr,
    scheduler: &Addr<Scheduler>,
) -> FrameError {
    if let Err(refusal) = check_reachable(&join, from).await {
        connection.push(&Admission::Err(refusal));
        connection.flush();
        return FrameError::Closed;
    }
    let Ok(Some(peer)) = scheduler.send(Joining(join, Arc::clone(connection))).await else { return FrameError::Closed };
    let span = spans::link(peer, from);
    span.in_scope(|| tracing::debug!("is open"));
    let Err(ended) = pass_on(connection, &mut inbox, peer, scheduler).instrument(span.clone()).await;
    span.in_scope(|| tracing::debug!(reason = %ended, "is closed"));
    scheduler.do_send(Closed(peer, Arc::clone(connection)));
    ended
}

async fn pass_on(
    connection: &Arc<Connection>,
    inbox: &mut Inbox,
    peer: PeerId,
    scheduler: &Addr<Scheduler>,
) -> Result<std::convert::Infallible, FrameError> {
    loop {
        let mut messages = Vec::new();
        let read = read(&connection.stream, inbox, &mut messages).await;
        // Part of a long message is a sign of life too.
        if !messages.is_empty() || matches!(read, Ok(Filled::More | Filled::Drained)) {
            messages.extend(messages.is_empty().then_some(ToScheduler::Beat));
            tracing::trace!(messages = messages.len(), "has been read");
            scheduler.send(Batch(peer, Arc::clone(connection), messages)).await.map_err(|_| FrameError::Closed)?;
        }
        if read? == Filled::More {
            // Lets the other sockets be polled between the slices of a large submission.
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use callsheet_protocol::buffer::Buffer;

    use super::*;

    #[test]
    fn only_a_worker_may_be_a_gibibyte_behind() {
        let argument = Buffer::from(vec![0; 16 << 20]);
        for (is_worker, tasks, is_overrun) in [(false, 63, false), (false, 65, true), (true, 128, false)] {
            let mut writer = Writer { is_worker, ..Writer::default() };
            (0..tasks).for_each(|_| writer.outbox.push(&argument));
            assert_eq!(writer.is_overrun(), is_overrun, "{tasks} tasks");
        }
    }
}
