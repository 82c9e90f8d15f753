//! Serves the links that clients and other workers open to this one.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::credentials::Secret;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{FromHost, Selection, ToHost};
use callsheet_protocol::spans;
use callsheet_protocol::transfers::{Direction, LoggedTransfer, wall_clock};
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{self, Handler, Link, pool};
use callsheet_transport::tls::Identity;
use callsheet_transport::wire::Stream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::hosting::Line;
use crate::locks::{Mutex, rank};
use crate::node::Node;
use crate::store::Stored;
use crate::tasks::Tasks;

/// Further callers are turned away, and try again.
const LINKS_MAX: usize = 4096;
/// A reader only guesses the sizes of parts, so a reply ends early if they come to more than this.
const REPLY_PART_BYTES_MAX: u64 = 32 << 20;

struct Incoming {
    node: Arc<Node>,
    /// An executor has no store.
    tasks: Option<Arc<Tasks>>,
    from: SocketAddr,
    /// Set by the first message, and cleared at the end, since it refers to the link that owns this handler.
    line: Mutex<Option<Line>, { rank::INCOMING_LINK }>,
    _vacancy: OwnedSemaphorePermit,
}

type Credentials = (Secret, Option<Identity>);

pub(crate) fn credentials(cluster: &ConnectionFile) -> Result<Credentials> {
    Ok((cluster.secret.clone(), cluster.tls.then(Identity::fleeting).transpose()?))
}

/// Takes connections for ever.
pub(crate) async fn serve(
    listener: TcpListener,
    (secret, identity): Credentials,
    node: Arc<Node>,
    tasks: Option<Arc<Tasks>>,
) {
    let vacancies = Arc::new(Semaphore::new(LINKS_MAX));
    let admit = move |stream: Stream<tokio::net::TcpStream>, from| {
        let Ok(_vacancy) = Arc::clone(&vacancies).try_acquire_owned() else {
            return tracing::warn!("turned away {from}: this process has {LINKS_MAX} incoming links already");
        };
        let patience = node.session.control().terms().client_timeout;
        let (node, tasks) = (Arc::clone(&node), tasks.clone());
        let handler = Incoming { node, tasks, from, line: Mutex::default(), _vacancy };
        // A caller that vanishes must not keep its link for ever.
        let stream = stream.into_std().and_then(|stream| net::limit_silence(&stream.socket, patience).map(|()| stream));
        match stream.and_then(|stream| Link::new(stream, handler)) {
            Ok(link) => link.resume(),
            Err(error) => tracing::warn!("cannot serve the link from {from}: {error}"),
        }
    };
    match tokio::net::TcpListener::from_std(listener) {
        Ok(listener) => net::serve(listener, secret, identity, admit).await,
        Err(error) => tracing::error!("cannot listen: {error}"),
    }
}

impl Handler for Incoming {
    fn on_frame(&self, link: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let began = frame.began();
        let tasks = || self.tasks.clone().ok_or_else(|| FrameError::Malformed("an executor holds no results".into()));
        let start = || wall_clock() - began.map_or(0.0, |began| began.elapsed().as_secs_f64());
        let mut opened = self.line.lock();
        match (frame.decode()?, &mut *opened) {
            (ToHost::Open(peer), None) => {
                spans::link(peer, self.from).in_scope(|| tracing::debug!("is open"));
                *opened = Some(Line::new(&self.node, link, peer));
            }
            (ToHost::Open(_), Some(_)) | (_, None) => {
                return Err(FrameError::Malformed("a link must say once, and first, whose it is".into()));
            }
            (ToHost::Actor(actor, message), Some(line)) => line.on_call(actor, message),
            (ToHost::Backup(actor, message), Some(line)) => line.on_backup(actor, message, start),
            (ToHost::Fetch(results), Some(line)) => {
                spans::link(line.peer(), self.from)
                    .in_scope(|| tracing::debug!(count = results.len(), "asks for values"));
                let (node, tasks, link, peer) = (Arc::clone(&self.node), tasks()?, Arc::clone(link), line.peer());
                pool::spawn(move || send_results(node, &tasks, &link, peer, &results));
            }
            (ToHost::Put(result, payload), Some(line)) => {
                spans::link(line.peer(), self.from).in_scope(|| tracing::debug!(task = %result.task, "brings a value"));
                let keys = [(result, payload.size())];
                self.node.log_transfer(LoggedTransfer::of_blocks(Direction::Incoming, line.peer(), &keys, start()));
                drop(opened);
                tasks()?.take_upload(link, result, payload);
            }
        }
        Ok(())
    }

    fn on_close(&self, reason: FrameError) {
        let line = self.line.lock().take();
        if let Some(line) = line {
            spans::link(line.peer(), self.from).in_scope(|| tracing::debug!(%reason, "is closed"));
        }
        if !matches!(reason, FrameError::Closed) {
            tracing::warn!("closed the link from {}: {reason}", self.from);
        }
    }
}

fn send_results(node: Arc<Node>, tasks: &Arc<Tasks>, link: &Link, peer: PeerId, results: &[Selection]) {
    let start = wall_clock();
    let mut part_bytes = 0;
    let has_room = |stored: &Option<Stored>| {
        let is_first = part_bytes == 0;
        part_bytes += stored.as_ref().and_then(Stored::part_bytes).map_or(0, |(bytes, _)| bytes);
        is_first || part_bytes <= REPLY_PART_BYTES_MAX
    };
    let stored: Vec<_> = results.iter().map(|&wanted| tasks.stored(wanted)).take_while(has_room).collect();
    let (served, room) = tasks.store.serve(&stored.iter().flatten().cloned().collect::<Vec<_>>());
    let mut served = served.into_iter().map(|value| value.map_err(|damaged| tasks.discard_damaged(&damaged)).ok());
    let values: Vec<_> =
        stored.iter().map(|stored| Some(stored.as_ref().and_then(|_| served.next()?)?.payload())).collect();
    let sizes = values.iter().map(|value| value.as_ref()?.as_ref().ok().map(Payload::size));
    let sent: Vec<_> = results.iter().zip(sizes).filter_map(|(wanted, size)| Some((wanted.result, size?))).collect();
    link.send_then(&FromHost::Values(values), move || {
        node.log_transfer(LoggedTransfer::of_blocks(Direction::Outgoing, peer, &sent, start));
        drop(room);
    });
}
