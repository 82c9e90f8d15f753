//! The client that users hold.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use callsheet_protocol::Result;
use callsheet_protocol::connection_file;
use callsheet_protocol::ids::TaskId;
use callsheet_protocol::messages::{Query, TaskOptions};
use callsheet_protocol::status::{Explanation, Status};
use callsheet_protocol::transfers::TransferPage;
use callsheet_protocol::views::Inspection;
use callsheet_runtime::{Encoded, Gathering, Scope};

#[cfg(doc)]
use crate::ErrorKind;
use crate::{Actor, Args, AsCompleted, Call, Data, Generator, Handle, Remote, RemoteStream, Task};

/// A `map` of this many tasks or more shows in the status while it is taken in.
const ANNOUNCED_TASKS_MIN: usize = 10_000;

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
pub struct Client(pub(crate) Scope);

impl From<Scope> for Client {
    fn from(scope: Scope) -> Self {
        Self(scope)
    }
}

impl AsRef<Scope> for Client {
    fn as_ref(&self) -> &Scope {
        &self.0
    }
}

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
        Scope::connect(scheduler_file.as_ref()).map(Self)
    }

    /// Starts a scheduler and workers on this machine, as copies of this program, which needs `#[callsheet::main]`.
    ///
    /// They end when the client and all its futures and handles are gone, or when this process ends.
    pub fn local() -> Result<Self> {
        Scope::local().map(Self)
    }

    /// The client of the task or actor that this thread is running. What it submits belongs to the same job.
    pub fn current() -> Option<Self> {
        Scope::current().map(Self)
    }

    /// Of a job's ready tasks, those with a higher priority start first. The default is 0.
    #[must_use]
    pub fn with_priority(&self, priority: i32) -> Self {
        Self(self.0.with_priority(priority))
    }

    /// Puts tasks and actors in a span, within the one that this client is in. The dashboard groups work by its spans,
    /// and what a task submits is in that task's.
    #[must_use]
    pub fn with_span(&self, name: &str) -> Self {
        self.with_options(|options| options.enter_span(name))
    }

    /// Names this client's job on the dashboard, in place of the program's name. Inside a task it does nothing.
    pub fn name_job(&self, name: &str) {
        if self.0.is_connected() {
            self.0.session().name_job(name);
        }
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
        self.with_options(|options| options.set_resource(name, amount))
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

    /// Has a task take this many of its worker's threads while it runs, or an actor while it lives.
    ///
    /// By default a task takes one, and an actor none.
    #[must_use]
    pub fn with_threads(&self, count: u32) -> Self {
        self.with_options(|options| options.threads = count)
    }

    /// Runs tasks and actors in processes that start with this variable. It implies [isolation](Self::with_isolation).
    #[must_use]
    pub fn with_env(&self, name: &str, value: &str) -> Self {
        self.with_options(|options| options.set_variable(name, value))
    }

    /// Runs each task in a process that runs nothing else. It implies [isolation](Self::with_isolation).
    #[must_use]
    pub fn with_fresh_process(&self, is_fresh: bool) -> Self {
        self.with_options(|options| options.is_fresh = is_fresh)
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

    /// A [generator](Self::stream) makes this many items ahead of its reader, from 1 to 100,000. The default is 16.
    #[must_use]
    pub fn with_prefetch(&self, items: u32) -> Self {
        Self(self.0.with_prefetch(items))
    }

    pub(crate) fn with_options(&self, change: impl FnOnce(&mut TaskOptions)) -> Self {
        Self(self.0.with_options(change))
    }

    /// Submits one task. Any error, even one in sending it, comes out of the future.
    #[must_use = "a task is cancelled when its future is dropped; call `.detach()` to let it run"]
    pub fn submit<T: Task>(&self, _task: T, arguments: impl Args<T::Params>) -> Remote<T::Output> {
        self.0.submit(T::entry(), &arguments.encode().list).into()
    }

    /// Submits a call and the calls nested in it as one task.
    #[must_use = "a task is cancelled when its future is dropped; call `.detach()` to let it run"]
    pub fn submit_call<T>(&self, call: &Call<T>) -> Remote<T> {
        self.0.submit_expression(call.expression()).into()
    }

    /// A future for each of the `count` results of a task, as Ray's `num_returns` gives.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn split<T>(&self, parts: &Remote<crate::Parts<T>>, count: u32) -> Vec<Remote<T>> {
        (0..count).map(|index| self.submit_call(&parts.part(index, count))).collect()
    }

    /// Starts a [`Generator`], whose items can be read while it runs, as with Ray's streaming generators.
    #[must_use = "a generator is stopped when its stream is dropped"]
    pub fn stream<T: Task<Output = Generator<I>>, I>(
        &self,
        _task: T,
        arguments: impl Args<T::Params>,
    ) -> RemoteStream<I> {
        RemoteStream(self.0.stream(T::entry(), &arguments.encode().list), std::marker::PhantomData)
    }

    /// Submits one task for each item, which holds that task's arguments.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn map<T: Task>(&self, task: T, items: impl IntoIterator<Item: Args<T::Params>>) -> Vec<Remote<T::Output>> {
        let items = items.into_iter();
        if items.size_hint().0 >= ANNOUNCED_TASKS_MIN {
            self.0.announce(items.size_hint().0 as u64);
        }
        let futures = items.map(|arguments| self.submit(task, arguments)).collect();
        self.0.session().flush();
        futures
    }

    /// Puts a value on a worker, so that many tasks can use it without its being sent with each.
    ///
    /// It has no lineage: if every worker that holds it dies, its future fails with [`ErrorKind::Lost`].
    /// [Replicas](Self::with_replicas) guard against that, as does [`Self::scatter_retained`].
    #[must_use = "the value is freed when its future is dropped"]
    pub fn scatter<T: Data>(&self, value: T) -> Remote<T> {
        self.0.scatter(Encoded::from_owned(value), false).into()
    }

    /// Like [`Self::scatter`], but this process retains a copy, and sends that if the value is lost.
    ///
    /// It does so for as long as anything may have to be recomputed from the value, and beyond 256 MiB in all it uses
    /// temporary files. Large arguments are sent in this way.
    #[must_use = "the value is freed when its future is dropped"]
    pub fn scatter_retained<T: Data>(&self, value: T) -> Remote<T> {
        self.0.scatter(Encoded::from_owned(value), true).into()
    }

    /// Waits for the futures, and returns their values in order, or the first error in that order.
    pub fn gather<T: Data>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<Vec<T>> {
        gathering(futures, true).wait(None)?.finish()
    }

    /// Like [`Self::gather`], for async code.
    pub async fn gather_async<T: Data>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<Vec<T>> {
        gathering(futures, true).wait_async().await?.finish()
    }

    /// Like [`Self::gather`], but leaves the values where they are.
    pub fn wait<T>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<()> {
        gathering(futures, false).wait(None).map(drop)
    }

    /// Like [`Self::wait`], for async code.
    pub async fn wait_async<T>(&self, futures: impl IntoIterator<Item: AsRef<Remote<T>>>) -> Result<()> {
        gathering(futures, false).wait_async().await.map(drop)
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
        self.0.find_actor(name, A::entry().identity.function()).map(Handle::new)
    }

    /// Ready once the actor's constructor has run and this process's earlier calls are queued at it.
    pub fn ready<A: Actor>(&self, actor: &Handle<A>) -> Remote<()> {
        Handle::actor(actor).ready().into()
    }

    /// Ends an actor and frees its name. Its queued calls and all later ones fail with [`ErrorKind::ActorDied`].
    pub fn kill<A: Actor>(&self, actor: &Handle<A>) {
        Handle::actor(actor).kill();
    }

    /// The workers, tasks and actors, and the dashboard's link.
    pub fn status(&self) -> Remote<Status> {
        self.0.inspect(Inspection::Status).into()
    }

    /// Says what a task is doing, or what it is waiting for.
    pub fn explain(&self, task: TaskId) -> Remote<Explanation> {
        self.0.inspect(Inspection::Explain(task)).into()
    }

    /// A page of the workers' transfer logs. Pass 0 for the oldest records, then each page's `cursor`.
    pub fn transfers(&self, cursor: u64) -> Remote<TransferPage> {
        self.0.inspect(Inspection::Transfers { cursor }).into()
    }

    /// Has these workers finish their tasks, hand their results and actors to others, and leave.
    ///
    /// It is ready when they have left, with a line for each that had to take something with it, such as a plain actor
    /// whose type cannot be serialised.
    pub fn retire(&self, workers: impl IntoIterator<Item = impl AsRef<str>>) -> Remote<Vec<String>> {
        self.0.query(Query::Retire(workers.into_iter().map(|name| name.as_ref().to_owned()).collect())).into()
    }

    /// Ready once the cluster has this many workers.
    pub fn workers_joined(&self, count: u32) -> Remote<()> {
        self.0.query(Query::Workers(count)).into()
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
        self.0.close(Instant::now().checked_add(timeout))
    }
}

fn gathering<T>(futures: impl IntoIterator<Item: AsRef<Remote<T>>>, fetches: bool) -> Gathering {
    Gathering::new(futures.into_iter().map(|future| future.as_ref().raw.clone()), fetches)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.0.session().name())
    }
}
