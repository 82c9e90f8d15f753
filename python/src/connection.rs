//! A client's connection, and the kinds of task that it defines.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use callsheet_client::{Client, Data, TaskId};
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Function, Ref, Runtime};
use callsheet_protocol::messages::{AS_DISTRIBUTED_PREFIX, Packages, Part, Query, Question, RunCall, TaskOptions};
use callsheet_protocol::views::{ActorView, Inspection};
use callsheet_protocol::{Error, Result};
use callsheet_runtime::{Gathering, RawFuture, Scope};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::actors::ActorRef;
use crate::coordination::{Claim, Value};
use crate::errors::{blocking, deadline, exception};
use crate::futures::Remote;
use crate::options::{self, Options};
use crate::output::Output;
use crate::values::{arguments_of, from_python, holds_of, private_copy, to_python};

static AS_DISTRIBUTED: AtomicBool = AtomicBool::new(false);

/// From now on, this process's tasks, actors and broadcasts go to executors in which `distributed` is callsheet.
#[pyfunction]
pub fn run_as_distributed() {
    AS_DISTRIBUTED.store(true, Ordering::Relaxed);
}

/// The name under which the scheduler keeps one of this process's broadcasts.
fn broadcast_name(name: &str) -> String {
    format!("{}{name}", if AS_DISTRIBUTED.load(Ordering::Relaxed) { AS_DISTRIBUTED_PREFIX } else { "" })
}

/// In an executor, its client changes with the job of the running task.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Connection(pub Mutex<Client>);

/// A kind of task or actor.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Definition(callsheet_runtime::Definition);

impl Connection {
    pub fn client(&self) -> Client {
        self.0.lock().clone()
    }

    pub fn scope(&self) -> Scope {
        Scope::of(&*self.0.lock()).clone()
    }

    fn scope_with(&self, options: &Options) -> Scope {
        self.scope().with_options(|own| {
            *own = TaskOptions { span: own.span.take(), ..options.0.clone() };
            if let Some(span) = &options.0.span {
                own.enter_span(span);
            }
        })
    }

    pub fn scope_for_python(&self, options: &Options) -> Scope {
        self.scope_with(options).with_options(|own| own.as_distributed = AS_DISTRIBUTED.load(Ordering::Relaxed))
    }

    /// Each worker's name, with its answer or its exception.
    fn ask<'py>(
        &self,
        py: Python<'py>,
        workers: Vec<String>,
        question: Question,
        timeout: Option<f64>,
        read: impl Fn(Payload) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<(String, Py<PyAny>)>> {
        let answers = blocking(py, || self.scope().ask(workers, question, deadline(timeout)))?;
        let convert = |answer: Result<Payload>| {
            let value = answer.map_err(|error| exception(py, &error)).and_then(&read);
            value.map_or_else(|error| error.into_value(py).into_any(), Bound::unbind)
        };
        Ok(answers.into_iter().map(|(worker, answer)| (worker, convert(answer))).collect())
    }
}

fn wait<T: Data>(answer: &callsheet_client::Remote<T>, timeout: Option<f64>) -> Result<T> {
    match deadline(timeout) {
        Some(deadline) => answer.wait_timeout(deadline.saturating_duration_since(Instant::now())),
        None => answer.wait(),
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::other)
}

fn parse<T: DeserializeOwned>(value: serde_json::Value) -> PyResult<T> {
    T::deserialize(&value).map_err(|error| PyValueError::new_err(format!("cannot use {value}: {error}")))
}

/// The task or actor that has this id.
fn subject(id: &str) -> PyResult<Ref> {
    parse(id.into()).map(Ref::Actor).or_else(|_| parse(id.into()).map(Ref::Task))
}

fn futures(remotes: &[Bound<'_, Remote>]) -> Vec<Result<RawFuture>> {
    remotes.iter().map(|remote| remote.get().future()).collect()
}

/// It ends soon after any has failed.
fn payloads(futures: &[RawFuture], deadline: Option<Instant>) -> Result<Vec<Payload>> {
    Gathering::new(futures.iter().cloned(), true).failing_early().wait(deadline)?.into_payloads()
}

#[pymethods]
impl Connection {
    #[staticmethod]
    fn to_file(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        blocking(py, || Client::connect(path)).map(|client| Self(client.into()))
    }

    #[staticmethod]
    fn to_address(py: Python<'_>, address: &str) -> PyResult<Self> {
        blocking(py, || Scope::connect_to_address(address)).map(|scope| Self(Client::from(scope).into()))
    }

    fn job(&self) -> String {
        self.scope().job().to_string()
    }

    fn name_job(&self, name: &str) {
        self.client().name_job(name);
    }

    /// The scheduler's, as this process reaches it.
    fn address(&self) -> String {
        let scope = self.scope();
        let cluster = scope.session().cluster();
        format!("{}://{}", if cluster.tls { "tls" } else { "tcp" }, cluster.addresses[0])
    }

    /// Whether the scheduler listens at this `HOST:PORT`.
    fn is_at(&self, py: Python<'_>, address: &str) -> bool {
        let known = self.scope().session().cluster().addresses.clone();
        py.detach(|| address.to_socket_addrs().is_ok_and(|mut found| found.any(|address| known.contains(&address))))
    }

    fn capture_output(&self) -> Output {
        Output(self.scope().capture_output())
    }

    #[pyo3(signature = (timeout=None))]
    fn close(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let left = deadline(timeout).map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        blocking(py, || self.client().close_timeout(left))
    }

    fn define(&self, py: Python<'_>, name: &str, python: &str, code: &[u8], options: &Options) -> PyResult<Definition> {
        blocking(py, || self.scope_for_python(options).define_python(name, python, code.into())).map(Definition)
    }

    fn define_rust(
        &self,
        py: Python<'_>,
        function: (String, String),
        hash: String,
        path: PathBuf,
        options: &Options,
    ) -> PyResult<Definition> {
        let function = Function { runtime: Runtime::Rust, program: function.0, name: function.1 };
        blocking(py, || self.scope_with(options).define_foreign(function, hash, path)).map(Definition)
    }

    fn scatter(&self, value: &Bound<'_, PyAny>, options: &Options, key: &str) -> PyResult<Remote> {
        let encoded = from_python(value, private_copy)?;
        blocking(value.py(), || Ok(self.scope_with(options).scatter_as(Some(key.into()), Ok(encoded), false).into()))
    }

    #[pyo3(signature = (value, key=None))]
    fn scatter_retained(&self, value: &Bound<'_, PyAny>, key: Option<&str>) -> PyResult<Remote> {
        let encoded = from_python(value, private_copy)?;
        blocking(value.py(), || Ok(self.scope().scatter_as(key.map(Box::from), Ok(encoded), true).into()))
    }

    fn coordinate(
        &self,
        py: Python<'_>,
        name: String,
        operation: &str,
        number: Option<u64>,
        value: Option<Value<'_>>,
        waits: bool,
    ) -> PyResult<Claim> {
        Claim::request(py, &self.scope(), name, operation, number, value, waits)
    }

    fn group(&self, py: Python<'_>, members: Vec<Bound<'_, Remote>>) -> PyResult<Remote> {
        let Ok(members) = futures(&members).into_iter().collect::<Result<Vec<_>>>() else {
            return Ok(Remote::cancelled());
        };
        blocking(py, || self.scope().group(&members)).map(Remote::from)
    }

    fn announce(&self, tasks: u64) {
        self.scope().announce(tasks);
    }

    fn future_of(&self, id: &str) -> PyResult<Remote> {
        Ok(self.scope().future_of(parse(id.into())?).into())
    }

    fn actor_of(&self, id: &str) -> PyResult<ActorRef> {
        Ok(ActorRef(self.scope().actor_of(parse(id.into())?)))
    }

    fn find_actor(&self, py: Python<'_>, name: &str, python: &str) -> PyResult<ActorRef> {
        let any = Function { runtime: Runtime::Python, program: python.to_owned(), name: String::new() };
        blocking(py, || self.scope().find_actor(name, any)).map(ActorRef)
    }

    /// Gives `None` as soon as one has failed, so that a task's exception is not mistaken for one of the wait.
    fn gather<'py>(
        &self,
        py: Python<'py>,
        remotes: Vec<Bound<'py, Remote>>,
        timeout: Option<f64>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let Ok(futures) = futures(&remotes).into_iter().collect::<Result<Vec<_>>>() else { return Ok(None) };
        let has_failed = |future: &RawFuture| matches!(future.poll_outcome(Waker::noop()), Some(Err(_)));
        let payloads = blocking(py, || match payloads(&futures, deadline(timeout)) {
            Err(_) if futures.iter().any(has_failed) => Ok(None),
            gathered => gathered.map(Some),
        })?;
        payloads.map(|payloads| payloads.into_iter().map(|payload| to_python(py, payload)).collect()).transpose()
    }

    /// Waits until each has succeeded or failed.
    fn wait(&self, py: Python<'_>, remotes: Vec<Bound<'_, Remote>>, timeout: Option<f64>) -> PyResult<()> {
        let futures = futures(&remotes);
        blocking(py, || {
            let deadline = deadline(timeout);
            for future in futures.iter().flatten().filter(|future| !future.is_done()) {
                let waited = Gathering::new([future.clone()], false).wait(deadline);
                if !future.is_done() {
                    waited?;
                }
            }
            Ok(())
        })
    }

    fn wait_for_workers(&self, py: Python<'_>, count: u32, timeout: Option<f64>) -> PyResult<()> {
        blocking(py, || wait(&self.client().workers_joined(count), timeout))
    }

    #[pyo3(signature = (timeout=None))]
    fn status(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<String> {
        blocking(py, || to_json(&wait(&self.client().status(), timeout)?))
    }

    /// What a task or actor is doing or waiting for, a line per step down to the root cause.
    fn explain(&self, py: Python<'_>, id: &str, timeout: Option<f64>) -> PyResult<Vec<String>> {
        let subject = subject(id)?;
        blocking(py, || match subject {
            Ref::Task(task) => Ok(wait(&self.client().explain(task), timeout)?.reasons),
            Ref::Actor(actor) => {
                let actor: ActorView = self.scope().inspect(Inspection::Actor(actor)).take(deadline(timeout))?;
                let reason = actor.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                Ok(vec![format!("actor `{}` is {}{reason}", actor.type_name, actor.state)])
            }
        })
    }

    fn holdings(&self, py: Python<'_>, ids: Option<Vec<String>>) -> PyResult<Vec<(String, u64, Vec<String>)>> {
        let tasks = ids.map(|ids| parse::<Vec<TaskId>>(ids.into())).transpose()?;
        let holdings: Vec<(TaskId, u64, _)> = blocking(py, || self.scope().query(Query::Holdings(tasks)).take(None))?;
        Ok(holdings.into_iter().map(|(task, size, holders)| (task.to_string(), size, holders)).collect())
    }

    fn retry(&self, py: Python<'_>, ids: Vec<String>) -> PyResult<()> {
        let tasks = parse(ids.into())?;
        blocking(py, || self.scope().query(Query::Retry(tasks)).take(None))
    }

    fn keep_copies(&self, py: Python<'_>, wishes: Vec<(String, Vec<String>)>) -> PyResult<()> {
        let wishes = parse(serde_json::json!(wishes))?;
        blocking(py, || self.scope().query(Query::KeepCopies(wishes)).take(None))
    }

    fn compare_packages(&self, py: Python<'_>, own: Packages, timeout: Option<f64>) -> PyResult<Vec<String>> {
        blocking(py, || self.scope().query(Query::ComparePackages(own)).take(deadline(timeout)))
    }

    fn call_companion(&self, body: &[u8]) -> Remote {
        self.scope().query(Query::CallCompanion(body.into())).into()
    }

    #[pyo3(signature = (workers, body, name, timeout, warns_of=None))]
    fn run_broadcast(
        &self,
        py: Python<'_>,
        workers: Vec<String>,
        body: &[u8],
        name: Option<String>,
        timeout: Option<f64>,
        warns_of: Option<(String, String)>,
    ) -> PyResult<Vec<(String, Py<PyAny>)>> {
        let warning = warns_of.map(|(function, token)| RunCall { job: self.scope().job(), function, token });
        let (name, as_distributed) = (name.as_deref().map(broadcast_name), AS_DISTRIBUTED.load(Ordering::Relaxed));
        self.ask(
            py,
            workers,
            Question::Broadcast { body: body.into(), name, warning, as_distributed },
            timeout,
            |answer| to_python(py, answer),
        )
    }

    fn forget_broadcast(&self, py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<()> {
        let question = Question::ForgetBroadcast(broadcast_name(name));
        blocking(py, || self.scope().ask(Vec::new(), question, deadline(timeout))).map(drop)
    }

    fn stack(&self, py: Python<'_>, id: &str, timeout: Option<f64>) -> PyResult<Vec<(String, Py<PyAny>)>> {
        self.ask(py, Vec::new(), Question::Stack(subject(id)?), timeout, |answer| {
            let text = rmp_serde::from_slice::<String>(&answer.header).map_err(std::io::Error::other)?;
            Ok(PyString::new(py, &text).into_any())
        })
    }

    fn replace_executors(&self, py: Python<'_>, workers: Vec<String>, timeout: Option<f64>) -> PyResult<()> {
        blocking(py, || {
            let answers = self.scope().ask(workers, Question::Restart, deadline(timeout))?;
            answers.into_iter().try_for_each(|(_, answer)| answer.map(drop))
        })
    }

    fn restart(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        blocking(py, || self.scope().query(Query::Restart).payload(deadline(timeout)).map(drop))
    }

    /// Says what could not be handed over.
    fn retire(&self, py: Python<'_>, workers: Vec<String>) -> PyResult<Vec<String>> {
        blocking(py, || self.client().retire(workers).wait())
    }

    fn shut_down(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        blocking(py, || self.scope().query(Query::Shutdown).take(deadline(timeout)))
    }
}

#[pymethods]
impl Definition {
    fn submit(
        &self,
        py: Python<'_>,
        names: (Bound<'_, PyString>, Bound<'_, PyAny>),
        #[pyo3(from_py_with = options::priority)] priority: f64,
        body: &[u8],
        inputs: (Vec<Bound<'_, Remote>>, Vec<(u32, u32)>),
        holds: Vec<Bound<'_, PyAny>>,
    ) -> PyResult<Remote> {
        let (inputs, parts) = inputs;
        let (inputs, holds) = (futures(&inputs).into_iter().collect::<Result<Vec<_>>>(), holds_of(&holds)?);
        // As with a task that is cancelled later, its dependents are cancelled.
        let Ok(inputs) = inputs else { return Ok(Remote::cancelled()) };
        let inputs: Vec<_> = inputs.iter().collect();
        let parts = parts.into_iter().map(|(index, count)| Part { index, count }).collect();
        let key = (!names.1.is_none()).then(|| names.1.str()).transpose()?.map(|key| key.to_string_lossy().into());
        let label = names.0.to_str()?;
        blocking(py, || self.0.submit((label, key), priority, body.into(), &inputs, parts, &holds)).map(Remote::from)
    }

    fn submit_rust(
        &self,
        names: (String, String),
        #[pyo3(from_py_with = options::priority)] priority: f64,
        arguments: Bound<'_, PyList>,
    ) -> PyResult<Remote> {
        let (py, arguments) = (arguments.py(), arguments_of(&arguments)?);
        blocking(py, || self.0.submit_foreign((&names.0, Some(names.1.into())), priority, &arguments)).map(Remote::from)
    }

    fn spawn(&self, name: Option<&str>, arguments: Bound<'_, PyList>) -> PyResult<ActorRef> {
        let (py, arguments) = (arguments.py(), arguments_of(&arguments)?);
        blocking(py, || self.0.spawn(name, arguments)).map(ActorRef)
    }

    fn restore(&self, py: Python<'_>, name: &str) -> PyResult<ActorRef> {
        blocking(py, || self.0.restore(name)).map(ActorRef)
    }
}
