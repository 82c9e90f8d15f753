//! Serves the links that clients and other workers open to this one.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use callsheet_client::host::CallTraffic;
use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::frame::{Frame, FrameError};
use callsheet_protocol::handshake::Secret;
use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::messages::{FromHost, ToHost, arguments_size};
use callsheet_protocol::net::{self, Handler, Link, pool};
use callsheet_protocol::transfers::{Direction, LoggedTransfer, wall_clock};
use parking_lot::Mutex;

use crate::station::Station;
use crate::tasks::Tasks;

/// An actor pauses while a caller has this much of its replies unread.
const UNREAD_BYTES_MAX: usize = 256 << 20;
/// A caller that then reads nothing for this long is disconnected.
const UNREAD_PATIENCE: Duration = Duration::from_secs(30);
/// MessagePack for `()`.
const UNIT: u8 = 0xc0;

/// The way back to one calling process.
pub(crate) struct ReplyTo {
    peer: PeerId,
    link: Arc<Link>,
    traffic: Option<Arc<CallTraffic>>,
}

impl ReplyTo {
    pub fn peer(&self) -> PeerId {
        self.peer
    }

    pub fn reply(&self, sequence: u64, outcome: Result<Payload>, urgent: bool) {
        self.count(Direction::Outgoing, outcome.as_ref().map_or(0, Payload::size));
        self.send(&FromHost::Reply { sequence, outcome }, urgent);
    }

    pub fn say_parked(&self, sequence: u64) {
        self.send(&FromHost::Parked { sequence }, true);
    }

    pub fn wait_until_read(&self) {
        if !self.link.wait_for_room(UNREAD_BYTES_MAX, UNREAD_PATIENCE) {
            tracing::warn!("closed a caller's link: it has read no reply for {} s", UNREAD_PATIENCE.as_secs());
            self.link.close();
        }
    }

    pub fn is_gone(&self) -> bool {
        self.link.is_closed()
    }

    fn send(&self, message: &FromHost, urgent: bool) {
        if urgent {
            self.link.enqueue(message);
            self.link.flush();
        } else {
            self.link.send_lazily(message);
        }
    }

    fn count(&self, direction: Direction, bytes: u64) {
        self.traffic.as_ref().inspect(|traffic| traffic.count(direction, bytes));
    }
}

struct Incoming {
    station: Arc<Station>,
    /// An executor has no store.
    tasks: Option<Arc<Tasks>>,
    from: SocketAddr,
    /// Set by the first message, and cleared at the end, since it refers to the link that owns this handler.
    reply_to: Mutex<Option<Arc<ReplyTo>>>,
    last_sequence: AtomicU64,
}

pub(crate) fn bind() -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Takes connections for ever.
pub(crate) async fn serve(listener: TcpListener, secret: Secret, station: Arc<Station>, tasks: Option<Arc<Tasks>>) {
    let admit = move |stream: tokio::net::TcpStream, from| {
        let (station, tasks) = (Arc::clone(&station), tasks.clone());
        let handler = Incoming { station, tasks, from, reply_to: Mutex::default(), last_sequence: 0.into() };
        match stream.into_std().and_then(|socket| Link::new(socket, handler)) {
            Ok(link) => link.resume(),
            Err(error) => tracing::warn!("cannot serve the link from {from}: {error}"),
        }
    };
    match tokio::net::TcpListener::from_std(listener) {
        Ok(listener) => net::serve(listener, secret, admit).await,
        Err(error) => tracing::error!("cannot listen: {error}"),
    }
}

impl Handler for Incoming {
    fn on_frame(&self, link: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let began = frame.began();
        let tasks = || self.tasks.clone().ok_or_else(|| FrameError::Malformed("an executor holds no results".into()));
        let mut opened = self.reply_to.lock();
        match (frame.decode()?, &*opened) {
            (ToHost::Open(peer), None) => {
                *opened =
                    Some(Arc::new(ReplyTo { peer, link: Arc::clone(link), traffic: self.station.call_traffic(peer) }));
            }
            (ToHost::Open(_), Some(_)) | (_, None) => {
                return Err(FrameError::Malformed("a link must say once, and first, whose it is".into()));
            }
            (ToHost::Call(call), Some(reply_to)) => {
                if self.last_sequence.swap(call.sequence, Ordering::Relaxed) >= call.sequence {
                    return Err(FrameError::Malformed("a call is repeated or out of order".into()));
                }
                reply_to.count(Direction::Incoming, arguments_size(&call.arguments));
                self.station.actors.deliver(call, reply_to);
            }
            (ToHost::Confirm { sequence }, Some(reply_to)) => {
                reply_to.send(&FromHost::Reply { sequence, outcome: Ok(Payload::message_pack(vec![UNIT])) }, true);
            }
            (ToHost::Fetch(results), Some(reply_to)) => {
                let (station, tasks, reply_to) = (Arc::clone(&self.station), tasks()?, Arc::clone(reply_to));
                pool::spawn(move || send_results(station, &tasks, &reply_to, &results));
            }
            (ToHost::Put(result, payload), Some(reply_to)) => {
                let start = wall_clock() - began.map_or(0.0, |began| began.elapsed().as_secs_f64());
                let keys = [(result, payload.size())];
                self.station.log_transfer(LoggedTransfer::of_blocks(Direction::Incoming, reply_to.peer, &keys, start));
                tasks()?.take_upload(link, result, payload);
            }
        }
        Ok(())
    }

    fn on_close(&self, reason: FrameError) {
        self.reply_to.lock().take();
        if !matches!(reason, FrameError::Closed) {
            tracing::warn!("closed the link from {}: {reason}", self.from);
        }
    }
}

fn send_results(station: Arc<Station>, tasks: &Arc<Tasks>, to: &ReplyTo, results: &[Run]) {
    let (start, peer) = (wall_clock(), to.peer);
    let stored: Vec<_> = results.iter().map(|&result| tasks.stored(result)?.handle().cloned()).collect();
    let (served, room) = tasks.store.serve(&stored.iter().flatten().cloned().collect::<Vec<_>>());
    let mut served = served.into_iter().map(|value| value.map_err(|damaged| tasks.discard_damaged(&damaged)).ok());
    let values: Vec<_> =
        stored.iter().map(|handle| Some(handle.as_ref().and_then(|_| served.next()?)?.payload())).collect();
    let sizes = values.iter().map(|value| value.as_ref()?.as_ref().ok().map(Payload::size));
    let sent: Vec<_> = results.iter().zip(sizes).filter_map(|(result, size)| Some((*result, size?))).collect();
    to.link.send_then(&FromHost::Values(values), move || {
        station.log_transfer(LoggedTransfer::of_blocks(Direction::Outgoing, peer, &sent, start));
        drop(room);
    });
}
