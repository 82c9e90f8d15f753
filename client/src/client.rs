//! The client that users hold.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use callsheet_protocol::connection_file::{self, ConnectionFile};
use callsheet_protocol::ids::{ActorId, JobId, TaskId};
use callsheet_protocol::messages::{Query, RESOURCE_UNIT, Role, TaskOptions, ToScheduler, priority_of};
use callsheet_protocol::status::{Explanation, Status};
use callsheet_protocol::transfers::TransferPage;
use callsheet_protocol::views::Inspection;
use callsheet_protocol::{Error, ErrorKind, Result};

use crate::activity::Activity;
use crate::code::{Argument, Atom, Compiled, Identity, TaskEntry};
use crate::futures::{Gathering, Slot, Wait};
use crate::session::Session;
use crate::values::Encoded;
use crate::{Actor, Args, AsCompleted, Call, Data, Handle, Remote, Task};

/// A `map` of this many tasks or more shows in the status while it is taken in.
const ANNOUNCED_TASKS_MIN: usize = 10_000;
/// How long the last clone of a client waits, when dropped, for its calls to reach their actors.
const FLUSH_PATIENCE: Duration = Duration::from_secs(30);

/// Starts a local cluster.
pub struct Launcher(pub fn() -> Result<Launched>);

/// A cluster's connection file, and something that stops the cluster when dropped.
type Launched = (PathBuf, Box<dyn Any + Send>);

inventory::collect!(Launcher);

/// A connection to a cluster. Clones share it, and can be used from any thread.
///
/// The `with_` methods return a clone whose tasks, actors and scattered values have other options.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// #[callsheet::task]
/// fn square(x: u64) -> u64 {
///     x * x
/// }
///
/// #[callsheet::main]
/// fn main() -> callsheet::Result<()> {
///     let client = Client::local()?;
///     let squares = client.with_retries(2).map(square, 1..=3);
///     assert_eq!(client.gather(squares)?, [1, 4, 9]);
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Client {
    session: Arc<Session>,
    /// Only for a client that a user has connected. A task's calls are confirmed when the task ends.
    connection: Option<Arc<Connection>>,
    pub(crate) job: JobId,
    pub(crate) options: Arc<TaskOptions>,
    priority: i64,
}

/// Flushes the session when the last clone of its client goes.
struct Connection(Arc<Session>);

impl Client {
    /// Connects to the configured cluster, or else starts a [local](Self::local) one.
    ///
    /// A cluster is configured if `CALLSHEET_SCHEDULER_FILE` names a connection file, or the default file exists.
    /// Inside a task or actor this is [`Self::current`].
    pub fn from_env() -> Result<Self> {
        if let Some(client) = Self::current() {
            return Ok(client);
        }
        let default = || connection_file::default_path().ok().filter(|path| path.exists());
        connection_file::path_from_environment().or_else(default).map_or_else(Self::local, Self::connect)
    }

    /// Connects to the scheduler that wrote this connection file.
    pub fn connect(scheduler_file: impl AsRef<Path>) -> Result<Self> {
        let path = scheduler_file.as_ref();
        Self::join(&ConnectionFile::read(path)?, &path.display().to_string())
    }

    pub(crate) fn join(file: &ConnectionFile, origin: &str) -> Result<Self> {
        let session = Session::join(file, origin, Role::Client, None)?;
        session.start(None)?;
        Ok(Self { connection: Some(Arc::new(Connection(Arc::clone(&session)))), ..Self::within(&session) })
    }

    /// Starts a scheduler and workers on this machine, as copies of this program, which needs `#[callsheet::main]`.
    ///
    /// They end when the client and all its futures and handles are gone, or when this process ends.
    pub fn local() -> Result<Self> {
        let missing = || Error::new(ErrorKind::NotFound, "a local cluster needs the `callsheet` crate in the program");
        let (path, cluster) = (inventory::iter::<Launcher>().next().ok_or_else(missing)?.0)()?;
        let client = Self::connect(path)?;
        client.session().own_cluster(cluster);
        Ok(client)
    }

    /// The client of the task or actor that this thread is running. What it submits belongs to the same job.
    pub fn current() -> Option<Self> {
        Activity::current().map(|activity| Self::within(&activity.session))
    }

    pub(crate) fn within(session: &Arc<Session>) -> Self {
        let job = session.current_job();
        Self { session: Arc::clone(session), connection: None, job, options: Arc::default(), priority: 0 }
    }

    /// Of a job's ready tasks, those with a higher priority start first. The default is 0.
    #[must_use]
    pub fn with_priority(&self, priority: i32) -> Self {
        Self { priority: priority_of(priority.into()), ..self.clone() }
    }

    /// Runs a task again, up to this many times, if it returns an error or panics. The default is 0.
    #[must_use]
    pub fn with_retries(&self, retries: u32) -> Self {
        self.with_options(|options| options.retries = retries)
    }

    /// Holds this much of a worker's resource while a task runs or an actor lives. Amounts count in thousandths,
    /// and one that is not above zero asks for nothing.
    #[must_use]
    pub fn with_resource(&self, name: &str, amount: f64) -> Self {
        self.with_options(|options| {
            options.resources.retain(|(known, _)| known != name);
            if amount > 0.0 {
                options.resources.push((name.to_owned(), ((amount * RESOURCE_UNIT).round() as u64).max(1)));
            }
        })
    }

    /// Uses only the workers with these names. An empty list allows all. Work waits for them if they have left.
    #[must_use]
    pub fn with_workers(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        self.with_options(|options| options.workers = names)
    }

    /// Makes [`Self::with_workers`] a preference: work goes anywhere once none of those workers is present.
    #[must_use]
    pub fn with_other_workers(&self, allowed: bool) -> Self {
        self.with_options(|options| options.allows_other_workers = allowed)
    }

    /// Runs tasks and actors in child processes of the workers, even where their code is linked into those.
    ///
    /// A crash then costs one attempt at one task, what they print reaches this client, and a running task is killed
    /// when it is cancelled. A program that is sent to the workers always runs in this way.
    #[must_use]
    pub fn with_isolation(&self, isolated: bool) -> Self {
        self.with_options(|options| options.isolated = isolated)
    }

    /// Kills an attempt at a task that runs for longer, which then fails with [`ErrorKind::TimedOut`]. For an actor
    /// the limit applies to each call, and ends a plain actor. It implies [isolation](Self::with_isolation).
    #[must_use]
    pub fn with_time_limit(&self, limit: Duration) -> Self {
        self.with_options(|options| options.time_limit = Some(limit))
    }

    /// Keeps scattered values and stored results on this many workers, or on all if there are fewer. The default is 1.
    ///
    /// A future is ready once its copies stand, and a copy that is lost is made again.
    #[must_use]
    pub fn with_replicas(&self, count: u32) -> Self {
        self.with_options(|options| options.replicas = count)
    }

    pub(crate) fn with_options(&self, change: impl FnOnce(&mut TaskOptions)) -> Self {
        let mut client = self.clone();
        change(Arc::make_mut(&mut client.options));
        client
    }

    /// Submits one task. Any error, even one in sending it, comes out of the future.
    #[must_use = "a task is cancelled when its future is dropped; call `.detach()` to let it run"]
    pub fn submit<T: Task>(&self, _task: T, arguments: impl Args<T::Params>) -> Remote<T::Output> {
        Remote::new(self.submit_entry(T::entry(), &arguments.encode().list))
    }

    /// Submits a call and the calls nested in it as one task.
    #[must_use = "a task is cancelled when its future is dropped; call `.detach()` to let it run"]
    pub fn submit_call<T>(&self, call: &Call<T>) -> Remote<T> {
        Remote::new(self.submit_atom(call.atom()))
    }

    /// Submits one task for each item, which holds that task's arguments.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn map<T: Task>(&self, task: T, items: impl IntoIterator<Item: Args<T::Params>>) -> Vec<Remote<T::Output>> {
        let items = items.into_iter();
        if items.size_hint().0 >= ANNOUNCED_TASKS_MIN {
            self.session().send(&ToScheduler::Announce(items.size_hint().0 as u64));
        }
        let futures = items.map(|arguments| self.submit(task, arguments)).collect();
        self.session().flush();
        futures
    }

    /// Puts a value on a worker, so that many tasks can use it without its being sent with each.
    ///
    /// It has no lineage: if every worker that holds it dies, its future fails with [`ErrorKind::Lost`].
    /// [Replicas](Self::with_replicas) guard against that, as does [`Self::scatter_retained`].
    #[must_use = "the value is freed when its future is dropped"]
    pub fn scatter<T: Data>(&self, value: T) -> Remote<T> {
        Remote::new(self.scatter_encoded(Encoded::from_owned(value), false))
    }

    /// Like [`Self::scatter`], but this process retains a copy, and sends that if the value is lost.
    ///
    /// It does so for as long as anything may have to be recomputed from the value, and beyond 256 MiB in all it uses
    /// temporary files. Large arguments are sent in this way.
    #[must_use = "the value is freed when its future is dropped"]
    pub fn scatter_retained<T: Data>(&self, value: T) -> Remote<T> {
        Remote::new(self.scatter_encoded(Encoded::from_owned(value), true))
    }

    /// Waits for the futures, and returns their values in order, or the first error in that order.
    pub fn gather<T: Data>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<Vec<T>> {
        let mut gathering = gathering(futures, true);
        gathering.block(None)??;
        gathering.finish()
    }

    /// Like [`Self::gather`], for async code.
    pub async fn gather_async<T: Data>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<Vec<T>> {
        let mut gathering = gathering(futures, true);
        poll_fn(|context| gathering.poll(context)).await?;
        gathering.finish()
    }

    /// Like [`Self::gather`], but leaves the values where they are.
    pub fn wait<T>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<()> {
        gathering(futures, false).block(None)?
    }

    /// Like [`Self::wait`], for async code.
    pub async fn wait_async<T>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<()> {
        let mut gathering = gathering(futures, false);
        poll_fn(|context| gathering.poll(context)).await
    }

    /// Yields the futures in the order in which they finish.
    pub fn as_completed<T>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> AsCompleted<T> {
        let mut completed = AsCompleted::new();
        futures.into_iter().for_each(|future| _ = completed.push(future.as_ref().clone()));
        completed
    }

    /// [Cancels](Remote::cancel) each of the futures.
    pub fn cancel<T>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) {
        futures.into_iter().for_each(|future| future.as_ref().cancel());
    }

    /// Finds an actor that any client has started with `spawn_named`.
    pub fn actor<A: Actor>(&self, name: &str) -> Result<Handle<A>> {
        let found = self.session().query::<ActorId>(Query::FindActor(name.to_owned(), A::entry().identity.function()));
        Ok(Handle::new(self.session().attach(found.wait()?)))
    }

    /// Ready once the actor's constructor has run and this process's earlier calls are queued at it.
    pub fn ready<A: Actor>(&self, actor: &Handle<A>) -> Remote<()> {
        Remote::new(Handle::attachment(actor).confirm())
    }

    /// Ends an actor and frees its name. Its queued calls and all later ones fail with [`ErrorKind::ActorDied`].
    pub fn kill<A: Actor>(&self, actor: &Handle<A>) {
        Handle::attachment(actor).kill();
    }

    /// The workers, tasks and actors, and the dashboard's link.
    pub fn status(&self) -> Remote<Status> {
        self.inspect(Inspection::Status)
    }

    /// Says what a task is doing, or what it is waiting for.
    pub fn explain(&self, task: TaskId) -> Remote<Explanation> {
        self.inspect(Inspection::Explain(task))
    }

    /// A page of the workers' transfer logs. Pass 0 for the oldest records, then each page's `cursor`.
    pub fn transfers(&self, cursor: u64) -> Remote<TransferPage> {
        self.inspect(Inspection::Transfers { cursor })
    }

    /// Has these workers finish their tasks, hand their results and actors to others, and leave.
    ///
    /// It is ready when they have left, with a line for each that had to take something with it, such as a plain actor
    /// whose type cannot be serialised.
    pub fn retire(&self, workers: impl IntoIterator<Item = impl AsRef<str>>) -> Remote<Vec<String>> {
        self.session().query(Query::Retire(workers.into_iter().map(|name| name.as_ref().to_owned()).collect()))
    }

    /// Ready once the cluster has this many workers.
    pub fn workers_joined(&self, count: u32) -> Remote<()> {
        self.session().query(Query::Workers(count))
    }

    /// Waits until every call has reached its actor and detached tasks have their arguments, then disconnects all
    /// clones. Pending futures fail. It waits 30 s for a scheduler that does not answer.
    ///
    /// Dropping the last clone waits in the same way, but stays connected for the futures and handles that are left.
    pub fn close(&self) -> Result<()> {
        self.close_timeout(Duration::MAX)
    }

    /// Like [`Self::close`], but disconnects after this long in any case, with [`ErrorKind::TimedOut`].
    pub fn close_timeout(&self, timeout: Duration) -> Result<()> {
        let Some(connection) = &self.connection else { return Ok(()) };
        let flushed = connection.flush(Instant::now().checked_add(timeout));
        self.session().close(&Error::new(ErrorKind::Connection, "the client was closed"));
        flushed
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.session
    }

    pub(crate) fn define_kind(&self, functions: &[&Identity]) -> Result<u32> {
        self.session().define_kind(self.job, &self.options, functions)
    }

    pub(crate) fn submit_atom(&self, atom: Atom) -> Arc<Slot> {
        match atom {
            Atom::Call(node) => self.submit_entry(node.entry, &node.arguments),
            Atom::Future(slot) => slot,
            Atom::Literal(literal) => self.scatter_encoded(Ok(literal.encoded.clone()), true),
            Atom::Invalid(error) => Slot::failed(self.session(), error),
        }
    }

    fn submit_entry(&self, entry: &'static TaskEntry, arguments: &[Argument]) -> Arc<Slot> {
        Compiled::new(self, entry, arguments)
            .and_then(|task| self.session().submit(self.job, &self.options, self.priority, task))
            .unwrap_or_else(|error| Slot::failed(self.session(), error))
    }

    pub(crate) fn scatter_encoded(&self, value: Result<Encoded>, is_retained: bool) -> Arc<Slot> {
        let session = self.session();
        let scatter = |value: Encoded| {
            value.holds.iter().try_for_each(|held| session.check_owns(held))?;
            session.wait_for_upload_room()?;
            session.promise(self.job, &self.options).inspect(|promise| session.fulfil(promise, Ok(value), is_retained))
        };
        value.and_then(scatter).unwrap_or_else(|error| Slot::failed(session, error))
    }
}

fn gathering<T>(futures: impl IntoIterator<Item: AsRef<Remote<T>>>, fetches: bool) -> Gathering {
    Gathering::new(futures.into_iter().map(|future| Arc::clone(&future.as_ref().slot)), fetches)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.session().name())
    }
}

impl Connection {
    fn flush(&self, deadline: Option<Instant>) -> Result<()> {
        self.0.flush_calls(deadline)?;
        // A parked call may never be answered, so even `close` gives up on these.
        let limit = deadline.or(Some(Instant::now() + FLUSH_PATIENCE));
        for promise in self.0.owed_to_detached() {
            let late = |_| Error::new(ErrorKind::TimedOut, "a value that a detached task may need was not delivered");
            let _ = Gathering::new([promise].into_iter(), false).block(limit).map_err(late)?;
        }
        let wait = |slot, limit| Gathering::new([slot].into_iter(), false).block(limit)?;
        // A scheduler that is away may stay so for many minutes.
        let ask = |query| wait(self.0.query::<()>(query).slot, deadline.or(Some(Instant::now() + FLUSH_PATIENCE)));
        let barrier = || ask(Query::Barrier);
        if self.0.has_literals() {
            ask(Query::HandOver(Vec::new()))?;
        }
        barrier()?;
        // By now the scheduler has asked for this program, if detached tasks or named actors need it.
        self.0.program_being_sent().map_or(Ok(()), |sending| wait(sending, deadline)).and_then(|()| barrier())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !callsheet_transport::fork::is_child()
            && let Err(error) = self.flush(Some(Instant::now() + FLUSH_PATIENCE))
            && error.kind() == ErrorKind::TimedOut
        {
            tracing::warn!(
                "some actor calls or arguments of detached tasks had not arrived when the client was dropped"
            );
        }
    }
}
