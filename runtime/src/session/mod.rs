//! One process's membership of a cluster: its control link, and its links to workers.

mod control;
mod coordination;
mod data_link;
mod dialling;
mod embedding;
mod hosts;
mod joining;
mod literals;
mod program;
mod reconnecting;
mod references;
mod sharing;
mod submissions;
mod uplink;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use callsheet_os::process::Process;
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::ids::{ActorId, JobId, PeerId, Ref, TaskId, job_id};
use callsheet_protocol::messages::{Admitted, Join, Query, ReceivedErrors, Role, ToScheduler, Watched};
use callsheet_protocol::views::JobLabel;
use callsheet_protocol::{Error, Result};
use callsheet_transport::fork;
use callsheet_transport::net::Link;
pub use coordination::Claim;
pub use data_link::Fetched;
pub use embedding::{CallTraffic, Embedding};
pub use joining::reach_scheduler;
use parking_lot::Mutex;
pub use program::declare_entry_point;
use rustc_hash::{FxHashMap, FxHashSet};
pub(crate) use sharing::claims_of;
pub use uplink::Uplink;
use uuid::Uuid;

use crate::activity::Activity;
use crate::actors::{Attachment, Line, Route};
use crate::futures::{Gathering, RawFuture, Slot, Source, Wait};
use crate::output::OutputQueue;
pub(crate) use crate::output::warn;

/// Lives as long as any client, future or handle that belongs to it.
pub struct Session {
    id: PeerId,
    node: PeerId,
    name: String,
    job: JobId,
    /// Only a client has one. It is told to each life of the scheduler.
    label: Mutex<Option<JobLabel>>,
    dialler: dialling::Dialler,
    control: Arc<Uplink>,
    /// Peers and jobs whose end the scheduler has been asked to tell of.
    watched: Mutex<FxHashSet<Watched>>,
    /// Slots and attachments take this lock when they are dropped, so none may be dropped under it.
    state: Mutex<State>,
    hosts: hosts::Hosts,
    literals: literals::Literals,
    /// Until it is started.
    reconnector: Mutex<Option<reconnecting::Reconnector>>,
    embedding: OnceLock<Arc<dyn Embedding>>,
    /// Set by a binding that prints tasks' output itself.
    pub(crate) output: OnceLock<Arc<OutputQueue>>,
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
    errors: ReceivedErrors,
    /// The tasks whose values this process has yet to deliver.
    promises: BTreeSet<TaskId>,
    /// The count of tasks made when one was last detached. It may need any promise up to there.
    made_at_detach: u64,
    sending_program: Weak<Slot>,
    /// By their hashes.
    foreign_programs: BTreeMap<String, std::path::PathBuf>,
    pinned: FxHashSet<(JobId, Ref)>,
    /// Those that it has, and that the scheduler knows to have gone through a call.
    shared: FxHashSet<Ref>,
    /// How many wants and pins it has sent, and how many of those the scheduler is known to have.
    claims_made: u64,
    claims_confirmed: u64,
    /// Each with what to ask on a new link. A slot keeps its session alive, so only its future may keep it.
    queries: BTreeMap<u64, (Weak<Slot>, Query)>,
    waits: FxHashMap<u64, (Arc<Activity>, Ref)>,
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
    ///
    /// If the scheduler is lost, it tries to come back for as long as `patience`, or else as long as clients do.
    pub fn join(file: &ConnectionFile, origin: &str, role: Role, patience: Option<Duration>) -> Result<Arc<Self>> {
        fork::check()?;
        let uuid = Uuid::new_v4();
        let parent = if let Role::Executor(worker) = role { Some(worker) } else { None };
        let join = Join { process: Process::current(), ..Join::new(uuid, role) };
        let mut ticket = joining::Ticket { file: file.clone(), origin: origin.to_owned(), join };
        let (socket, Admitted { id, name, terms, .. }) = ticket.present()?;
        let owner = Arc::new(OnceLock::new());
        let uplink = Uplink::new(Link::new(socket, control::Control(Arc::clone(&owner)))?, terms);
        let session = Arc::new(Self {
            id,
            node: parent.unwrap_or(id),
            output: OnceLock::new(),
            board: Default::default(),
            name,
            job: job_id(uuid),
            label: Mutex::default(),
            dialler: dialling::Dialler::new(ticket.file.clone(), ticket.join.role == Role::Client),
            control: Arc::clone(&uplink),
            watched: Mutex::default(),
            state: Mutex::default(),
            hosts: hosts::Hosts::default(),
            literals: Default::default(),
            reconnector: Mutex::default(),
            embedding: OnceLock::new(),
            cluster: Mutex::default(),
        });
        owner.get_or_init(|| Arc::downgrade(&session));
        ticket.join.returning_as = Some(id);
        let reconnector = reconnecting::Reconnector { session: Arc::downgrade(&session), uplink, ticket, patience };
        *session.reconnector.lock() = Some(reconnector);
        Ok(session)
    }

    /// Begins to receive. A worker passes itself as `embedding`.
    pub fn start(&self, embedding: Option<Arc<dyn Embedding>>) -> Result<()> {
        if let Some(embedding) = embedding {
            self.embedding.get_or_init(|| embedding);
        }
        self.control.link().resume();
        if let Some(reconnector) = self.reconnector.lock().take() {
            std::thread::Builder::new().name("callsheet-beat".into()).spawn(|| reconnector.run())?;
        }
        Ok(())
    }

    /// Gives a client's job the name by which the dashboard shows it.
    pub fn name_job(&self, name: &str) {
        // A container may run as a user that has no name.
        let user = whoami::fallible::username().unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string());
        *self.label.lock() = Some(JobLabel { name: name.to_owned(), host: callsheet_os::host_name(), user });
        self.describe_job();
        self.control.release();
    }

    fn describe_job(&self) {
        if let Some(label) = self.label.lock().clone() {
            self.control.enqueue(&ToScheduler::Describe(Box::new(label)));
        }
    }

    /// The number that the scheduler gave this process.
    pub fn id(&self) -> PeerId {
        self.id
    }

    /// The worker or client that this process's transfers are put down to: for an executor its worker.
    pub fn node(&self) -> PeerId {
        self.node
    }

    /// Blocks until the scheduler has handled everything that this process has sent.
    pub fn barrier(self: &Arc<Self>) -> Result<()> {
        self.query(Query::Barrier).take(None)
    }

    /// The name that the scheduler gave this process.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where the scheduler listens. The first address is the one that answered this process.
    pub fn cluster(&self) -> &ConnectionFile {
        &self.dialler.file
    }

    /// The link to the scheduler.
    pub fn control(&self) -> &Arc<Uplink> {
        &self.control
    }

    /// Has the embedding told when this peer or job has ended, which may be at once.
    pub fn watch(&self, subject: Watched) {
        if self.watched.lock().insert(subject) {
            self.control.send_lazily(&ToScheduler::Watch(subject));
        }
    }

    /// Blocks until this process's calls have been accepted by their actors, or have failed.
    pub fn flush_calls(&self, deadline: Option<Instant>) -> Result<()> {
        for actor in self.busy_actors().into_iter().filter(|actor| actor.route.is_worth_flushing()) {
            for line in actor.route.deferring_lines().into_iter().chain([Line::default()]) {
                let _ = Gathering::new([RawFuture(actor.confirm_line(line))], false).block(deadline)?;
            }
        }
        Ok(())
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

    /// Writes the messages that have gathered for the scheduler.
    pub fn flush(&self) {
        self.control.flush();
    }

    /// A worker's link also brings new tasks, so it is never left to a task's thread.
    pub(crate) fn link_to_wait_on(&self) -> Option<Arc<Link>> {
        self.embedding().is_none().then(|| self.control.link())
    }

    pub(crate) fn query(self: &Arc<Self>, query: Query) -> RawFuture {
        let slot = Slot::new(self, Source::Local);
        self.begin_query(&slot, query);
        RawFuture(slot)
    }

    /// Returns its number.
    fn begin_query(&self, slot: &Arc<Slot>, query: Query) -> u64 {
        self.board.flush(&self.control);
        let mut state = self.state.lock();
        let request = state.ticket();
        if let Err(error) = state.check_open() {
            slot.settle(Err(error));
        } else {
            let again = if let Query::Spawn(spawn) = &query {
                Query::Spawned(spawn.actor, spawn.name.clone())
            } else {
                query.clone()
            };
            state.queries.insert(request, (Arc::downgrade(slot), again));
            self.send(&ToScheduler::Query { request, query });
        }
        request
    }

    pub(crate) fn report_wait(&self, activity: &Arc<Activity>, on: Ref) -> u64 {
        let mut state = self.state.lock();
        let token = state.ticket();
        state.waits.insert(token, (Arc::clone(activity), on));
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
        slots.extend(std::mem::take(&mut state.queries).into_values().filter_map(|(slot, _)| slot.upgrade()));
        let routes: Vec<_> = state.actors.values().map(|(route, _)| Arc::clone(route)).collect();
        let uploads = std::mem::take(&mut state.uploads);
        drop(state);
        slots.iter().for_each(|slot| slot.abandon(&reason));
        routes.iter().for_each(|route| route.close(&reason));
        drop(uploads);
        self.literals.clear();
        self.hang_up();
    }

    fn hang_up(&self) {
        self.board.flush(&self.control);
        self.control.end();
        self.hosts.close();
        drop(self.cluster.lock().take());
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.hang_up();
        }
    }
}
