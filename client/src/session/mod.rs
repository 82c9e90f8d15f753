//! One process's membership of a cluster: its control link, and its links to workers.

mod control;
mod data_link;
mod embedding;
mod hosts;
mod program;
mod references;
mod submissions;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::frame;
use callsheet_protocol::handshake::{self, HandshakeError, Secret};
use callsheet_protocol::ids::{ActorId, JobId, PeerId, Ref, TaskId};
use callsheet_protocol::messages::{Admission, Join, Query, Role, ToScheduler};
use callsheet_protocol::net::Link;
use callsheet_protocol::{Error, ErrorKind, Result};
pub(crate) use control::warn;
pub use data_link::Fetched;
pub use embedding::{CallTraffic, Embedding};
use parking_lot::Mutex;
pub use program::declare_entry_point;
use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

use crate::Remote;
use crate::activity::Activity;
use crate::actors::{Attachment, Route};
use crate::foreign::OutputSink;
use crate::futures::{Slot, Source};

/// Lives as long as any client, future or handle that belongs to it.
pub struct Session {
    id: PeerId,
    station: PeerId,
    name: String,
    job: JobId,
    secret: Secret,
    control: Arc<Link>,
    /// Slots and attachments take this lock when they are dropped, so none may be dropped under it.
    state: Mutex<State>,
    hosts: hosts::Hosts,
    embedding: OnceLock<Arc<dyn Embedding>>,
    pub(crate) output_sink: OnceLock<OutputSink>,
    pub(crate) board: crate::board::Outbox,
    /// A local cluster that ends with the session.
    cluster: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
struct State {
    closed: Option<Error>,
    tasks_made: u64,
    /// The source of numbers for kinds, queries and waits.
    tickets: u64,
    tasks: BTreeMap<TaskId, Weak<Slot>>,
    actors: FxHashMap<ActorId, (Arc<Route>, Weak<Attachment>)>,
    kinds: FxHashMap<submissions::KindKey, u32>,
    uploads: submissions::Uploads,
    /// The tasks whose values this process has yet to deliver.
    promises: BTreeSet<TaskId>,
    /// The count of tasks made when one was last detached. It may need any promise up to there.
    made_at_detach: u64,
    sending_program: Weak<Slot>,
    pinned: FxHashSet<(JobId, Ref)>,
    queries: FxHashMap<u64, Arc<Slot>>,
    waits: FxHashMap<u64, Arc<Activity>>,
}

impl State {
    fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    fn check_open(&self) -> Result<()> {
        self.closed.clone().map_or(Ok(()), Err)
    }
}

impl Session {
    /// Joins the cluster of `file`, which errors call `origin`. Nothing is received until [`Self::start`].
    pub fn join(file: &ConnectionFile, origin: &str, role: Role) -> Result<Arc<Self>> {
        let socket = reach_scheduler(file, origin)?;
        let uuid = Uuid::new_v4();
        let parent = if let Role::Executor(worker) = role { Some(worker) } else { None };
        let admission: Admission = frame::write_one(&socket, &Join { uuid, role })
            .and_then(|()| frame::read_one(&socket))
            .map_err(|error| Error::new(ErrorKind::Connection, format!("the scheduler did not admit us: {error}")))?;
        let (id, name) = admission?;
        let owner = Arc::new(OnceLock::new());
        let session = Arc::new(Self {
            id,
            station: parent.unwrap_or(id),
            output_sink: OnceLock::new(),
            board: Default::default(),
            name,
            job: JobId::new(uuid),
            secret: file.secret.clone(),
            control: Link::new(socket, control::Control(Arc::clone(&owner)))?,
            state: Mutex::default(),
            hosts: hosts::Hosts::default(),
            embedding: OnceLock::new(),
            cluster: Mutex::default(),
        });
        owner.get_or_init(|| Arc::downgrade(&session));
        Ok(session)
    }

    /// Begins to receive. A worker passes itself as `embedding`.
    pub fn start(&self, embedding: Option<Arc<dyn Embedding>>) {
        if let Some(embedding) = embedding {
            self.embedding.get_or_init(|| embedding);
        }
        self.control.resume();
    }

    /// The number that the scheduler gave this process.
    pub fn id(&self) -> PeerId {
        self.id
    }

    /// The worker or client that this process's transfers are put down to: for an executor its worker.
    pub fn station(&self) -> PeerId {
        self.station
    }

    /// Blocks until the scheduler has handled everything that this process has sent.
    pub fn barrier(self: &Arc<Self>) -> Result<()> {
        self.query(Query::Barrier).wait()
    }

    /// The name that the scheduler gave this process.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The link to the scheduler.
    pub fn control(&self) -> &Arc<Link> {
        &self.control
    }

    pub(crate) fn embedding(&self) -> Option<&Arc<dyn Embedding>> {
        self.embedding.get()
    }

    pub(crate) fn own_cluster(&self, cluster: Box<dyn Any + Send>) {
        *self.cluster.lock() = Some(cluster);
    }

    /// The job of the running task, or else this session's own.
    pub(crate) fn current_job(&self) -> JobId {
        let running = Activity::current().filter(|activity| std::ptr::eq(&*activity.session, self));
        running.map_or(self.job, |activity| activity.job)
    }

    pub(crate) fn send(&self, message: &ToScheduler) {
        self.control.send(message);
    }

    pub(crate) fn flush(&self) {
        self.control.flush();
    }

    /// A worker's link also brings new tasks, so it is never left to a task's thread.
    pub(crate) fn link_to_wait_on(&self) -> Option<Arc<Link>> {
        self.embedding().is_none().then(|| Arc::clone(&self.control))
    }

    pub(crate) fn query<T>(self: &Arc<Self>, query: Query) -> Remote<T> {
        self.board.flush(&self.control);
        let slot = Slot::new(self, Source::Local);
        let mut state = self.state.lock();
        if let Err(error) = state.check_open() {
            slot.settle(Err(error));
        } else {
            let request = state.ticket();
            state.queries.insert(request, Arc::clone(&slot));
            self.send(&ToScheduler::Query { request, query });
        }
        Remote::new(slot)
    }

    pub(crate) fn report_wait(&self, activity: &Arc<Activity>, on: Ref) -> u64 {
        let mut state = self.state.lock();
        let token = state.ticket();
        state.waits.insert(token, Arc::clone(activity));
        self.send(&ToScheduler::WaitBegan { token, waiter: activity.identity, on });
        token
    }

    pub(crate) fn end_wait(&self, token: u64) {
        self.state.lock().waits.remove(&token);
        self.send(&ToScheduler::WaitEnded { token });
    }

    /// Fails everything that is pending with `reason`, hangs up, and stops the local cluster if there is one.
    pub fn close(&self, reason: &Error) {
        let mut state = self.state.lock();
        let reason = state.closed.get_or_insert_with(|| reason.clone()).clone();
        let mut slots: Vec<_> = state.tasks.values().filter_map(Weak::upgrade).collect();
        slots.extend(state.queries.drain().map(|(_, slot)| slot));
        let routes: Vec<_> = state.actors.values().map(|(route, _)| Arc::clone(route)).collect();
        let uploads = std::mem::take(&mut state.uploads);
        drop(state);
        slots.iter().for_each(|slot| slot.abandon(&reason));
        routes.iter().for_each(|route| route.close(&reason));
        drop(uploads);
        self.hang_up();
    }

    fn hang_up(&self) {
        self.board.flush(&self.control);
        self.control.flush();
        self.control.close();
        self.hosts.close();
        drop(self.cluster.lock().take());
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// The error is [`ErrorKind::Invalid`] if something answered, since trying again would not help then.
fn reach_scheduler(file: &ConnectionFile, origin: &str) -> Result<std::net::TcpStream> {
    let mut failures = Vec::new();
    let mut kind = ErrorKind::Connection;
    let mut remedy =
        "; if that scheduler has ended, the file is stale: start one with `callsheet scheduler`, or delete the file";
    for &address in &file.addresses {
        let error = match handshake::connect(address, &file.secret) {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        match error {
            HandshakeError::Version(_) => (kind, remedy) = (ErrorKind::Invalid, ""),
            HandshakeError::WrongSecret | HandshakeError::Garbage => {
                (kind, remedy) = (
                    ErrorKind::Invalid,
                    "; the file is stale or altered: use the one that the running scheduler wrote",
                );
            }
            HandshakeError::Silent | HandshakeError::Io(_) => {}
        }
        failures.push(format!("{address}: {error}"));
    }
    Err(Error::new(kind, format!("cannot join the scheduler of {origin} ({}){remedy}", failures.join("; "))))
}
