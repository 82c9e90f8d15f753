//! Where work is submitted and questions are asked.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::coordination::Operation;
use callsheet_protocol::ids::{ActorId, Function, JobId, Ref, Runtime, TaskId};
use callsheet_protocol::messages::{
    Answers, Durability, Kind, Origin, Query, Question, Role, TaskOptions, ToScheduler, priority_of,
};
use callsheet_protocol::views::{Inspection, Profile, ProfileFilter};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::fork;

use crate::activity::Activity;
use crate::actors::{ActorRef, Attachment, resolve};
use crate::code::{ActorEntry, Argument, Atom, Compiled, Expression, PART, TaskEntry};
use crate::definition::Definition;
use crate::futures::{Blocked, Gathering, RawFuture, Slot, Wait, block};
use crate::output::OutputQueue;
use crate::session::{Claim, Session};
use crate::streams::{DEFAULT_PREFETCH, RawStream};
use crate::values::{self, Data, Encoded, Held, Lifted};

/// How long the last clone of a scope waits, when dropped, for its calls to reach their actors.
const FLUSH_PATIENCE: Duration = Duration::from_secs(30);
const SAMPLES_PATIENCE: Duration = Duration::from_secs(2);

/// Starts a local cluster. The crate that knows how registers one with `inventory`.
pub struct Launcher(pub fn() -> Result<Launched>);

/// A cluster's connection file, and something that stops the cluster when dropped.
type Launched = (PathBuf, Box<dyn Any + Send>);

inventory::collect!(Launcher);

/// A session, with the job that new work belongs to and the options that it gets. Clones share the session.
#[derive(Clone)]
pub struct Scope {
    pub(crate) session: Arc<Session>,
    /// Only for a scope that a user has connected. A task's calls are confirmed when the task ends.
    connection: Option<Arc<Connection>>,
    job: JobId,
    pub(crate) options: Arc<TaskOptions>,
    priority: i64,
    prefetch: u32,
}

/// Flushes the session when the last clone of its scope goes.
struct Connection(Arc<Session>);

/// Getting one.
impl Scope {
    /// Joins as a client, by the file that the scheduler wrote.
    pub fn connect(path: &Path) -> Result<Self> {
        Self::connect_as(path, Role::Client)
    }

    /// Like [`Self::connect`], in another role.
    pub fn connect_as(path: &Path, role: Role) -> Result<Self> {
        Self::join(&ConnectionFile::read(path)?, &path.display().to_string(), role)
    }

    /// Joins as a client, at `tcp://HOST:PORT`.
    pub fn connect_to_address(address: &str) -> Result<Self> {
        Self::join(&ConnectionFile::for_address(address)?, address, Role::Client)
    }

    fn join(file: &ConnectionFile, origin: &str, role: Role) -> Result<Self> {
        let session = Session::join(file, origin, role, None)?;
        session.start(None)?;
        let program = std::env::args_os().next().map(PathBuf::from);
        session.name_job(&program.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy());
        Ok(Self { connection: Some(Arc::new(Connection(Arc::clone(&session)))), ..Self::within(&session) })
    }

    /// Has the [`Launcher`] start a cluster, which ends with the session.
    pub fn local() -> Result<Self> {
        let missing = || Error::new(ErrorKind::NotFound, "a local cluster needs the `callsheet` crate in the program");
        let (path, cluster) = (inventory::iter::<Launcher>().next().ok_or_else(missing)?.0)()?;
        Self::connect(&path).inspect(|scope| scope.session.own_cluster(cluster))
    }

    /// That of the task or actor that this thread is running.
    pub fn current() -> Option<Self> {
        Activity::current().map(|activity| Self::within(&activity.session))
    }

    /// One with default options, for the job and the span of the running task, or else for the session's own job.
    pub fn within(session: &Arc<Session>) -> Self {
        let job = session.current_job();
        let span =
            Activity::current().filter(|activity| activity.job == job).and_then(|activity| activity.span.clone());
        Self {
            session: Arc::clone(session),
            connection: None,
            job,
            options: Arc::new(TaskOptions { span, ..TaskOptions::default() }),
            priority: 0,
            prefetch: DEFAULT_PREFETCH,
        }
    }

    /// The one inside a typed client.
    pub fn of(client: &impl AsRef<Self>) -> &Self {
        client.as_ref()
    }

    /// A clone with other options.
    #[must_use]
    pub fn with_options(&self, change: impl FnOnce(&mut TaskOptions)) -> Self {
        let mut scope = self.clone();
        change(Arc::make_mut(&mut scope.options));
        scope
    }

    /// A clone for a background thread, which does not count when the last clone is dropped.
    #[must_use]
    pub fn in_background(&self) -> Self {
        Self { connection: None, ..self.clone() }
    }

    /// A clone whose Rust tasks have this priority.
    #[must_use]
    pub fn with_priority(&self, priority: i32) -> Self {
        Self { priority: priority_of(priority.into()), ..self.clone() }
    }

    /// A clone whose Rust generators make this many items ahead of their readers.
    #[must_use]
    pub fn with_prefetch(&self, prefetch: u32) -> Self {
        Self { prefetch, ..self.clone() }
    }

    /// What new tasks, actors and scattered values get.
    pub fn options(&self) -> &TaskOptions {
        &self.options
    }

    /// What they belong to.
    pub fn job(&self) -> JobId {
        self.job
    }

    /// Whether it has joined as a client, and is not a task's or an actor's.
    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// This process's membership of the cluster.
    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// Delivers what is owed until the deadline, then disconnects every clone. It does nothing unless it was connected.
    pub fn close(&self, deadline: Option<Instant>) -> Result<()> {
        let Some(connection) = &self.connection else { return Ok(()) };
        let flushed = connection.flush(deadline);
        self.session.close(&Error::new(ErrorKind::Connection, "the client was closed"));
        flushed
    }
}

/// Tasks and values. Where no `Result` is returned, any error comes out of the future.
impl Scope {
    /// Submits a call of a Rust function.
    pub fn submit(&self, entry: &'static TaskEntry, arguments: &[Argument]) -> RawFuture {
        let submit = |task| self.session.submit(self.job, &self.options, self.priority, task);
        self.settled_if_failed(Compiled::new(self, entry, arguments).and_then(submit))
    }

    /// Submits a call of a Rust generator.
    pub fn stream(&self, entry: &'static TaskEntry, arguments: &[Argument]) -> RawStream {
        let generator = self.with_options(|options| options.is_generator = true).submit(entry, arguments);
        RawStream::new(self, generator, self.prefetch)
    }

    /// Submits a call and the calls nested in it as one task.
    pub fn submit_expression(&self, expression: Expression) -> RawFuture {
        match expression.0 {
            Atom::Call(node) => self.submit(node.entry, &node.arguments),
            Atom::Future(slot) => RawFuture(slot),
            Atom::Part(..) => self.submit(&PART, &[expression.into(), Encoded::from_owned(None::<u32>).into()]),
            Atom::Literal(literal) => self.scatter(Ok(literal.encoded.clone()), true),
            Atom::Invalid(error) => self.settled_if_failed(Err(error)),
        }
    }

    /// Submits the calls that are nested in these arguments, and returns all the futures that are then among them.
    pub fn submit_nested(&self, arguments: &mut [Argument]) -> Vec<RawFuture> {
        let atoms = arguments.iter_mut().flat_map(|argument| argument.0.items_mut());
        let submit = |atom: &mut Atom| {
            let future = self.submit_expression(Expression(atom.clone()));
            *atom = Atom::Future(Arc::clone(&future.0));
            future
        };
        atoms.filter(|atom| !matches!(atom, Atom::Literal(_))).map(submit).collect()
    }

    /// Puts a value on a worker. If it `is_retained`, this process sends it again when it is lost.
    pub fn scatter(&self, value: Result<Encoded>, is_retained: bool) -> RawFuture {
        self.scatter_as(None, value, is_retained)
    }

    /// Like [`Self::scatter`], with a key for the dashboard to show.
    pub fn scatter_as(&self, key: Option<Box<str>>, value: Result<Encoded>, is_retained: bool) -> RawFuture {
        let session = &self.session;
        self.settled_if_failed(value.and_then(|value| {
            value.holds.iter().try_for_each(|held| session.check_owns(held))?;
            session.wait_for_upload_room()?;
            let promise = session.promise(self.job, &self.options, key);
            promise.inspect(|promise| session.fulfil(promise, Ok(value), is_retained))
        }))
    }

    pub(crate) fn settled_if_failed(&self, sent: Result<Arc<Slot>>) -> RawFuture {
        RawFuture(sent.unwrap_or_else(|error| Slot::failed(&self.session, error)))
    }

    /// `python` is the interpreter's name and minor version; `code` reaches each executor once.
    pub fn define_python(&self, name: &str, python: &str, code: Buffer) -> Result<Definition> {
        let function = Function { runtime: Runtime::Python, program: python.to_owned(), name: name.to_owned() };
        let kind =
            Kind { job: self.job, functions: vec![function], program: None, code, options: (*self.options).clone() };
        Ok(Definition { number: self.session.define(kind)?, scope: self.clone() })
    }

    /// For a Rust function or actor type of the program in that file, whose hash this is.
    pub fn define_foreign(&self, function: Function, hash: String, path: PathBuf) -> Result<Definition> {
        self.session.add_program(hash.clone(), path);
        let (functions, options) = (vec![function], (*self.options).clone());
        let kind = Kind { job: self.job, functions, program: Some(hash), code: Buffer::default(), options };
        Ok(Definition { number: self.session.define(kind)?, scope: self.clone() })
    }

    /// A future that stands for all of these, so that a task can take one part of each. It has no value of its own.
    pub fn group(&self, members: &[RawFuture]) -> Result<RawFuture> {
        let held = members.iter().map(|member| member.0.as_task()).collect::<Result<Vec<_>>>()?;
        held.iter().try_for_each(|(_, held)| self.session.check_owns(held))?;
        let members = held.iter().map(|(task, _)| *task).collect();
        self.session.stand_in(self.job, &Arc::default(), members, Vec::new()).map(RawFuture)
    }

    /// Shows a large submission in the status while it is taken in.
    pub fn announce(&self, tasks: u64) {
        self.session.send(&ToScheduler::Announce(tasks));
    }

    /// The future that a value has named by its id.
    pub fn future_of(&self, task: TaskId) -> RawFuture {
        RawFuture(self.session.want_task(task))
    }

    /// Blocks as any wait for a task does, until `poll` gives something. It must arrange for its waker to be woken.
    pub fn block_until<T>(&self, deadline: Option<Instant>, mut poll: impl FnMut(&Waker) -> Option<T>) -> Result<T> {
        let link = self.session.link_to_wait_on();
        block(link.as_ref(), deadline, |waker| poll(waker).ok_or(Blocked { on: None, lends: true }))
    }

    /// Leaves the printing of tasks' output to the caller.
    pub fn capture_output(&self) -> Arc<OutputQueue> {
        Arc::clone(self.session.output.get_or_init(Arc::default))
    }
}

/// Actors.
impl Scope {
    /// Starts a Rust actor. It waits for futures among the arguments and, with a name, to hear that the name is free.
    pub fn spawn(&self, entry: &'static ActorEntry, name: Option<&str>, arguments: Vec<Argument>) -> Result<ActorRef> {
        self.spawn_kind(self.define_actor(entry)?, name, arguments)
    }

    /// Starts a Rust actor that also needs a task's code, and goes by that task's name.
    pub fn spawn_for(
        &self,
        entry: &'static ActorEntry,
        task: &'static TaskEntry,
        arguments: Vec<Argument>,
    ) -> Result<ActorRef> {
        let kind = self.session.define_kind(self.job, &self.options, &[&entry.identity, &task.identity])?;
        self.spawn_kind(kind, None, arguments)
    }

    pub(crate) fn spawn_kind(&self, kind: u32, name: Option<&str>, arguments: Vec<Argument>) -> Result<ActorRef> {
        let mut holds = Vec::new();
        let origin = Origin::New(resolve(&self.session, arguments, &mut holds)?);
        Attachment::spawn(&self.session, kind, name, origin, &holds).map(ActorRef)
    }

    /// Starts a Rust actor from the backup of that name. It is logged unless the options make it durable otherwise.
    pub fn restore(&self, entry: &'static ActorEntry, name: &str) -> Result<ActorRef> {
        let durable = self.with_options(|options| {
            if options.durability == Durability::Plain {
                options.durability = Durability::Logged;
            }
        });
        Attachment::spawn(&self.session, durable.define_actor(entry)?, Some(name), Origin::Saved, &[]).map(ActorRef)
    }

    fn define_actor(&self, entry: &'static ActorEntry) -> Result<u32> {
        let durability = self.options.durability;
        if durability != Durability::Plain && (entry.state_codec)().is_none() {
            let name = entry.identity.name;
            let message = format!("`{name}` cannot be {durability}; give it `#[derive(Serialize, Deserialize)]`");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.session.define_kind(self.job, &self.options, &[&entry.identity])
    }

    /// Finds a named actor of this type. A Python type without a name stands for any.
    pub fn find_actor(&self, name: &str, kind: Function) -> Result<ActorRef> {
        Ok(self.actor_of(self.query(Query::FindActor(name.to_owned(), kind)).take(None)?))
    }

    /// The actor that a value has named by its id.
    pub fn actor_of(&self, actor: ActorId) -> ActorRef {
        ActorRef(self.session.attach(actor))
    }

    /// A Rust value as bytes that a pickle can hold, and the actors inside it, which that pickle must name.
    pub fn write_document<T: Data>(&self, value: &T) -> Result<(Vec<u8>, Vec<ActorRef>)> {
        let Encoded { payload, holds } = Encoded::document(value, Lifted::inline())?;
        let actor = |held: &Held| match held.reference {
            Ref::Actor(actor) => Ok(self.actor_of(actor)),
            Ref::Task(_) => Err(Error::new(ErrorKind::Invalid, "a Rust value with a future inside cannot be pickled")),
        };
        Ok((payload.header.to_vec(), holds.iter().map(actor).collect::<Result<_>>()?))
    }

    /// The value in a payload, with futures and handles that belong to this session.
    pub fn decode<T: Data>(&self, mut payload: Payload) -> Result<T> {
        values::decode(&mut payload, &self.session)
    }

    /// The value that [`Self::write_document`] was given, with handles that belong to this session.
    pub fn read_document<T: Data>(&self, document: &[u8]) -> Result<T> {
        values::read_document(document, Vec::new(), &self.session)
    }
}

/// Questions for the scheduler and the workers.
impl Scope {
    /// Each kind of query says what type its answer has.
    pub fn query(&self, query: Query) -> RawFuture {
        self.session.query(query)
    }

    /// A query for one of the dashboard's views.
    pub fn inspect(&self, inspection: Inspection) -> RawFuture {
        self.query(Query::Inspect(inspection))
    }

    /// Uses the lock, queue or the like of this name. `holds` are those in the operation's value.
    pub fn coordinate(&self, name: String, operation: Operation, holds: Vec<Held>, waits: bool) -> Result<Claim> {
        self.session.coordinate(name, operation, holds, waits)
    }

    /// Asks the workers of these names, or all.
    pub fn ask(&self, workers: Vec<String>, question: Question, deadline: Option<Instant>) -> Result<Answers> {
        read_answers(&self.query(Query::Ask(workers, question)).payload(deadline)?)
    }

    /// The samples that pass the filter, with those that workers have yet to send if they answer in a moment.
    pub fn profile(&self, filter: ProfileFilter, deadline: Option<Instant>) -> Result<Profile> {
        let _ = self.ask(Vec::new(), Question::SendProfile, Some(Instant::now() + SAMPLES_PATIENCE));
        self.inspect(Inspection::Profile(Box::new(filter))).take(deadline)
    }

    /// The stacks of a Python task or actor that is running on this worker.
    pub async fn stack_of(&self, worker: &str, subject: Ref) -> Result<String> {
        let asked = self.query(Query::Ask(vec![worker.to_owned()], Question::Stack(subject)));
        let (_, answer) =
            read_answers(&asked.payload_async().await?)?.pop().ok_or_else(|| Error::other("nobody answered"))?;
        values::decode(&mut answer?, &self.session)
    }
}

fn read_answers(payload: &Payload) -> Result<Answers> {
    postcard::from_bytes(&payload.header).map_err(Error::other)
}

impl Connection {
    fn flush(&self, deadline: Option<Instant>) -> Result<()> {
        self.0.flush_calls(deadline)?;
        // A parked call may never be answered, so even `close` gives up on these.
        let limit = deadline.or(Some(Instant::now() + FLUSH_PATIENCE));
        for promise in self.0.owed_to_detached() {
            let late = |_| Error::new(ErrorKind::TimedOut, "a value that a detached task may need was not delivered");
            let _ = Gathering::new([RawFuture(promise)], false).block(limit).map_err(late)?;
        }
        let wait = |slot, limit| Gathering::new([RawFuture(slot)], false).block(limit)?;
        // A scheduler that is away may stay so for many minutes.
        let ask = |query| wait(self.0.query(query).0, deadline.or(Some(Instant::now() + FLUSH_PATIENCE)));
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
        if !fork::is_child()
            && let Err(error) = self.flush(Some(Instant::now() + FLUSH_PATIENCE))
            && error.kind() == ErrorKind::TimedOut
        {
            tracing::warn!(
                "some actor calls or arguments of detached tasks had not arrived when the client was dropped"
            );
        }
    }
}
