//! The untyped client that bindings for other languages build on. Values are payloads, which it never opens.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::coordination::Operation;
use callsheet_protocol::ids::{ActorId, Function, JobId, Ref, Runtime, TaskId};
use callsheet_protocol::messages::{
    Answers, Kind, Method, Origin, Passed, Query, Question, Recoveries, ToScheduler, priority_of,
};
use callsheet_protocol::views::Inspection;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::fork;

use crate::activity::Activity;
use crate::actors::Attachment;
use crate::actors::numbering::OnRerun;
use crate::code::BODY_BYTES_MAX;
use crate::futures::{Blocked, Gathering, Retrieval, Wait, block};
pub use crate::output::OutputQueue;
pub use crate::session::Claim;
use crate::session::Session;
use crate::values::{Encoded, Held};
use crate::{Actor, Client, Data, Handle, Remote};

/// A future whose value is a payload. It is a [`Remote`] for every purpose but reading that value.
pub type Future = Remote<Payload>;

/// A future or actor inside a value, which must be named beside that value's bytes.
#[derive(Clone)]
pub struct Hold(Held);

/// A claim on an actor.
#[derive(Clone)]
pub struct ActorRef(Arc<Attachment>);

/// A kind of task or actor, with the options and the job of the client that defined it. Dropping it undefines it.
pub struct Definition {
    client: Client,
    number: u32,
}

pub(crate) static INTERRUPTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Has blocked threads outside tasks call `check` twenty times a second. If it says so, the wait fails as cancelled.
pub fn set_interrupt_check(check: fn() -> bool) {
    INTERRUPTED.get_or_init(|| check);
}

/// Lends out the running task's slot, or takes it back.
pub fn lend_slot(lent: bool) {
    Activity::current().inspect(|activity| activity.lend(lent));
}

/// Blocks as any wait for a task does, until `poll` gives something. It must arrange for its waker to be woken.
pub fn block_until<T>(
    client: &Client,
    deadline: Option<Instant>,
    mut poll: impl FnMut(&Waker) -> Option<T>,
) -> Result<T> {
    let link = client.session().link_to_wait_on();
    block(link.as_ref(), deadline, |waker| poll(waker).ok_or(Blocked { on: None, lends: true }))
}

impl Hold {
    /// What it refers to.
    pub fn reference(&self) -> Ref {
        self.0.reference
    }
}

impl Encoded {
    /// A payload with the futures and actors that are inside it.
    pub fn foreign(payload: Payload, holds: Vec<Hold>) -> Self {
        Self { payload, holds: holds.into_iter().map(|hold| hold.0).collect() }
    }
}

#[doc(hidden)]
impl Client {
    /// Connects to `tcp://HOST:PORT`.
    pub fn connect_to_address(address: &str) -> Result<Self> {
        Self::join(&ConnectionFile::for_address(address)?, address)
    }

    /// The client of an executor's session, for the job of the running task if there is one.
    pub fn of_session(session: &Arc<Session>) -> Self {
        Self::within(session)
    }

    /// The same for the session that a handle calls through.
    pub fn of_handle<A: Actor>(handle: &Handle<A>) -> Self {
        Self::within(&Handle::attachment(handle).session)
    }

    pub fn job(&self) -> JobId {
        self.job
    }

    /// Leaves the printing of tasks' output to the caller.
    pub fn capture_output(&self) -> Arc<OutputQueue> {
        Arc::clone(self.session().output.get_or_init(Arc::default))
    }

    /// `python` is the interpreter's name and minor version; `code` reaches each executor once.
    pub fn define_python(&self, name: &str, python: &str, code: Buffer) -> Result<Definition> {
        let function = Function { runtime: Runtime::Python, program: python.to_owned(), name: name.to_owned() };
        let kind =
            Kind { job: self.job, functions: vec![function], program: None, code, options: (*self.options).clone() };
        Ok(Definition { number: self.session().define(kind)?, client: self.clone() })
    }

    pub fn scatter_payload(&self, value: Encoded, is_retained: bool) -> Future {
        Remote::new(self.scatter_encoded(Ok(value), is_retained))
    }

    /// Uses the lock, queue or the like of this name. `holds` are those in the operation's value.
    pub fn coordinate(&self, name: String, operation: Operation, holds: Vec<Hold>, waits: bool) -> Result<Claim> {
        self.session().coordinate(name, operation, holds.into_iter().map(|hold| hold.0).collect(), waits)
    }

    /// Shows a large submission in the status while it is taken in.
    pub fn announce(&self, tasks: u64) {
        self.session().send(&ToScheduler::Announce(tasks));
    }

    /// The future that a value has named by its id.
    pub fn future_of(&self, task: TaskId) -> Future {
        Remote::new(self.session().want_task(task))
    }

    /// The actor that a value has named by its id.
    pub fn actor_of(&self, actor: ActorId) -> ActorRef {
        ActorRef(self.session().attach(actor))
    }

    /// A Rust value as bytes that a pickle can hold, and the actors inside it, which that pickle must name.
    pub fn write_document<T: Data>(&self, value: &T) -> Result<(Vec<u8>, Vec<ActorRef>)> {
        let Encoded { payload, holds } = Encoded::document(value)?;
        let actor = |held: &Held| match held.reference {
            Ref::Actor(actor) => Ok(self.actor_of(actor)),
            Ref::Task(_) => Err(Error::new(ErrorKind::Invalid, "a Rust value with a future inside cannot be pickled")),
        };
        Ok((payload.header.to_vec(), holds.iter().map(actor).collect::<Result<_>>()?))
    }

    /// The value that [`Self::write_document`] was given, with handles that belong to this client.
    pub fn read_document<T: Data>(&self, document: &[u8]) -> Result<T> {
        crate::values::read_document(&Payload::message_pack(document), self.session())
    }

    pub fn find_python_actor(&self, name: &str, python: &str) -> Result<ActorRef> {
        let any = Function { runtime: Runtime::Python, program: python.to_owned(), name: String::new() };
        Ok(self.actor_of(self.session().query::<ActorId>(Query::FindActor(name.to_owned(), any)).wait()?))
    }

    /// Like `gather`, or without `fetch` like `wait`, which then returns nothing. It ends soon after any has failed.
    pub fn gather_payloads(&self, futures: &[Future], fetch: bool, deadline: Option<Instant>) -> Result<Vec<Payload>> {
        let mut gathering =
            Gathering::new(futures.iter().map(|future| Arc::clone(&future.slot)), fetch).failing_early();
        gathering.block(deadline)??;
        gathering.into_payloads()
    }

    /// Asks the workers of these names, or all.
    pub fn ask(&self, workers: Vec<String>, question: Question, deadline: Option<Instant>) -> Result<Answers> {
        read_answers(&self.session().query::<Payload>(Query::Ask(workers, question)).payload(deadline)?)
    }

    /// Cancels every task, kills every actor, and replaces every executor.
    pub fn restart(&self, deadline: Option<Instant>) -> Result<()> {
        self.session().query::<Payload>(Query::Restart).payload(deadline).map(drop)
    }

    /// Stops the scheduler, and so its workers.
    pub fn shut_down(&self) -> Remote<()> {
        self.session().query(Query::Shutdown)
    }

    /// The id, size and holders of these results, or of all.
    pub fn holdings(&self, tasks: Option<Vec<TaskId>>) -> Remote<Vec<(TaskId, u64, Vec<String>)>> {
        self.session().query(Query::Holdings(tasks))
    }

    pub fn inspect<T: Data>(&self, inspection: Inspection) -> Remote<T> {
        self.session().query(Query::Inspect(inspection))
    }

    /// The stacks of a Python task or actor that is running on this worker.
    pub async fn stack_of(&self, worker: &str, subject: Ref) -> Result<String> {
        let asked = self.session().query::<Payload>(Query::Ask(vec![worker.to_owned()], Question::Stack(subject)));
        let (_, answer) =
            read_answers(&asked.payload_async().await?)?.pop().ok_or_else(|| Error::other("nobody answered"))?;
        crate::values::decode(&mut answer?, self.session())
    }
}

fn read_answers(payload: &Payload) -> Result<Answers> {
    postcard::from_bytes(&payload.header).map_err(Error::other)
}

impl Definition {
    /// Submits a task. Its executor gets `body` and the values of `inputs`, which must all differ, in this order.
    ///
    /// A task that runs again knows those that it submits by their `label`, and their order among those that have it.
    pub fn submit(
        &self,
        label: &str,
        priority: f64,
        body: Buffer,
        inputs: &[&Future],
        holds: &[Hold],
    ) -> Result<Future> {
        if body.len() > BODY_BYTES_MAX {
            let message = format!(
                "a task's function and arguments take over {} MiB; scatter the large ones",
                BODY_BYTES_MAX >> 20
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let session = self.client.session();
        let inputs = inputs.iter().map(|input| input.slot.as_task()).collect::<Result<Vec<_>>>()?;
        inputs
            .iter()
            .map(|(_, held)| held)
            .chain(holds.iter().map(|hold| &hold.0))
            .try_for_each(|held| session.check_owns(held))?;
        let (ids, holds) =
            (inputs.iter().map(|(task, _)| *task).collect(), holds.iter().map(|hold| hold.0.reference).collect());
        session.submit_defined(self.number, label, priority_of(priority), ids, holds, body).map(Remote::new)
    }

    /// Starts an actor, whose executor gets the one argument. With a name, it waits to hear that the name is free.
    pub fn spawn(&self, name: Option<&str>, argument: &Encoded) -> Result<ActorRef> {
        let origin = Origin::New(vec![Passed::One(argument.payload.clone())]);
        Attachment::spawn(self.client.session(), self.number, name, origin, &argument.holds).map(ActorRef)
    }

    /// Starts an actor from the backup of that name, and waits until it has started.
    pub fn restore(&self, name: &str) -> Result<ActorRef> {
        Attachment::spawn(self.client.session(), self.number, Some(name), Origin::Saved, &[]).map(ActorRef)
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.client.session().control().send_lazily(&ToScheduler::Undefine(self.number));
        }
    }
}

impl ActorRef {
    /// Its id.
    pub fn id(&self) -> ActorId {
        self.0.route.actor
    }

    /// What a value that contains it must carry.
    pub fn hold(&self) -> Hold {
        Hold(self.0.held())
    }

    /// Makes a call with one argument. It blocks while this process is out of credit.
    pub fn call(&self, method: &str, argument: Encoded, on_rerun: OnRerun<'_>) -> Result<Future> {
        let arguments = vec![Passed::One(argument.escape(&self.0.session)?)];
        self.0.call(Method::Name(method.to_owned()), arguments, on_rerun).map(Remote::new)
    }

    /// Settles once the constructor has run and this process's earlier calls are queued.
    pub fn ready(&self) -> Future {
        Remote::new(self.0.confirm())
    }

    /// Settles once its backup takes in this process's earlier calls.
    pub fn checkpoint(&self) -> Future {
        Remote::new(self.0.checkpoint())
    }

    /// What it has come back from.
    pub fn recoveries(&self) -> Recoveries {
        self.0.route.recoveries()
    }

    /// Ends it at once.
    pub fn kill(&self) {
        self.0.kill();
    }
}

#[doc(hidden)]
impl Future {
    /// Its id, which a reply gets by this, and what a value that contains it must carry.
    pub fn hold(&self) -> Result<(TaskId, Hold)> {
        self.slot.as_task().map(|(task, held)| (task, Hold(held)))
    }

    /// Blocks for the value. The future must outlive the decoding, for the sake of futures inside the value.
    pub fn payload(&self, deadline: Option<Instant>) -> Result<Payload> {
        Retrieval::new(Arc::clone(&self.slot)).block(deadline)??.into_payload()
    }

    pub async fn payload_async(&self) -> Result<Payload> {
        let mut retrieval = Retrieval::new(Arc::clone(&self.slot));
        std::future::poll_fn(|context| retrieval.poll(context)).await?.into_payload()
    }

    /// Whether it has succeeded or failed; or else `None`, and `waker` is woken when there may be news.
    ///
    /// Wakers run on the threads that read sockets, and must not block.
    pub fn poll_outcome(&self, waker: &Waker) -> Option<Result<()>> {
        self.slot.poll(waker, |outcome| outcome.as_ref().map(drop).map_err(Clone::clone)).ok()
    }

    /// The same future, for a Rust task that knows the type of its value.
    pub fn typed<T>(self) -> Remote<T> {
        Remote::new(self.slot)
    }
}
