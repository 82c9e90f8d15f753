//! The scheduler's end of one control link.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use actix::Addr;
use callsheet_protocol::frame::{Filled, FrameError, Inbox, Outbox};
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::ToScheduler;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::server::{Batch, Closed, Joining, Scheduler};

/// A peer that leaves this much unread is disconnected. Workers never get near it, thanks to their windows.
const UNREAD_BYTES_MAX: usize = 1 << 30;

pub(crate) struct Connection {
    stream: TcpStream,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    outbox: Outbox,
    /// Why the scheduler has hung up, or nothing if it has said so already.
    closed: Option<String>,
}

impl Connection {
    /// Queues a message. Says whether the caller must flush, which is so for the first one in an empty queue.
    pub fn push(&self, message: &impl Serialize) -> bool {
        let mut writer = self.writer.lock();
        let waiting = writer.outbox.bytes();
        if waiting > UNREAD_BYTES_MAX {
            drop(writer);
            self.close(format!("it has left {} MiB of messages unread", UNREAD_BYTES_MAX >> 20));
            return false;
        }
        if writer.closed.is_none() {
            writer.outbox.push(message);
        }
        waiting == 0
    }

    pub fn flush(self: &Arc<Self>) {
        let written = self.write();
        if written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            let this = Arc::clone(self);
            actix::spawn(async move {
                let written = this.stream.async_io(Interest::WRITABLE, || this.write()).await;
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
        let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Both);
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
pub(crate) async fn serve(stream: TcpStream, from: SocketAddr, scheduler: Addr<Scheduler>) {
    let connection = Arc::new(Connection { stream, writer: Mutex::default() });
    let mut peer = None;
    let Err(ended) = relay(&connection, &scheduler, &mut peer).await;
    match (connection.writer.lock().closed.take(), ended) {
        (None, FrameError::Closed) => {}
        (Some(reason), _) if reason.is_empty() => {}
        (reason, ended) => tracing::warn!("closed the link from {from}: {}", reason.unwrap_or(ended.to_string())),
    }
    connection.close(String::new());
    if let Some(peer) = peer {
        scheduler.do_send(Closed(peer, connection));
    }
}

async fn relay(
    connection: &Arc<Connection>,
    scheduler: &Addr<Scheduler>,
    peer: &mut Option<PeerId>,
) -> Result<std::convert::Infallible, FrameError> {
    let mut inbox = Inbox::default();
    loop {
        let (mut join, mut messages, mut read) = (None, Vec::new(), Ok(Filled::Nothing));
        connection.stream.readable().await?;
        // `WouldBlock` tells tokio that the socket is drained, which saves the read that would find it so.
        let _ = connection.stream.try_io(Interest::READABLE, || {
            read = inbox.read_from(&connection.stream, |frame| match (*peer, &join) {
                (None, None) => frame.decode().map(|first| join = Some(first)),
                _ => frame.decode().map(|message| messages.push(message)),
            });
            if matches!(read, Ok(Filled::More)) { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
        });
        if let Some(join) = join {
            *peer = scheduler.send(Joining(join, Arc::clone(connection))).await.ok().flatten();
            peer.ok_or(FrameError::Closed)?;
        }
        // Part of a long message is a sign of life too.
        if let Some(peer) = peer.filter(|_| !messages.is_empty() || matches!(read, Ok(Filled::More | Filled::Drained)))
        {
            messages.extend(messages.is_empty().then_some(ToScheduler::Beat));
            scheduler.send(Batch(peer, Arc::clone(connection), messages)).await.map_err(|_| FrameError::Closed)?;
        }
        if read? == Filled::More {
            // Lets the other sockets be polled between the slices of a large submission.
            tokio::task::yield_now().await;
        }
    }
}
