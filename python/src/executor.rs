//! Python as a language of executors. The work is done by the object that `callsheet._executor` passes in.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use callsheet_client::{Client, TaskId};
use callsheet_os::heap;
use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::error::with_exception;
use callsheet_protocol::messages::{Durability, Kind, Method, Passed};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Activity, Encoded, Scope, Session};
use callsheet_worker::executor::{ExecutorContext, Language};
use callsheet_worker::profiler::ReadStack;
use callsheet_worker::{Behaviour, Constructor, LoopMeter, Request};
use parking_lot::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rustc_hash::FxHashSet;

use crate::connection::Connection;
use crate::errors::blocking;
use crate::values::{from_python, private_copy, to_python};
use crate::{confined, stacks};

/// An executor at work keeps one part in this many of its share of memory after it has been freed.
const KEPT_DIVISOR: u64 = 16;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// Since the last sweep.
static HAS_WORKED: AtomicBool = AtomicBool::new(false);

/// What to call before the executor exits.
static TEARDOWN: Mutex<Option<Py<PyAny>>> = Mutex::new(None);

/// That of this executor's actor, from its first call on.
static LOOP_METER: OnceLock<LoopMeter> = OnceLock::new();

struct Interpreter {
    runtime: Py<PyAny>,
    connection: OnceLock<Py<Connection>>,
}

/// Serves the worker that started this process, until it is time to exit.
#[pyfunction]
pub fn serve(py: Python<'_>, runtime: Py<PyAny>) -> PyResult<()> {
    let interpreter = Interpreter { runtime, connection: OnceLock::new() };
    blocking(py, || callsheet_worker::executor::serve(interpreter))
}

#[pyfunction]
pub fn lend_slot(py: Python<'_>, lent: bool) {
    if !callsheet_transport::fork::is_child() {
        py.detach(|| callsheet_runtime::lend_slot(lent));
    }
}

#[pyfunction]
pub fn count_decoding(seconds: f64) {
    Activity::count_decoding(Duration::try_from_secs_f64(seconds).unwrap_or_default());
}

#[pyfunction]
pub fn note_loop_running(py: Python<'_>, is_running: bool) {
    if let Some(meter) = LOOP_METER.get() {
        py.detach(|| meter.set_running(is_running));
    }
}

#[pyfunction]
pub fn set_teardown(function: Option<Py<PyAny>>) {
    let _older = std::mem::replace(&mut *TEARDOWN.lock(), function);
}

#[pyfunction]
pub fn take_interruption() -> bool {
    Activity::take_interruption()
}

/// That of the task which this thread is running.
#[pyfunction]
pub fn task_id() -> Option<String> {
    Activity::current_task().map(|task| task.to_string())
}

/// Drops the inputs that are no longer read, and gives freed memory back once nothing has happened for a while.
fn sweep(runtime: &Py<PyAny>) {
    let (mut has_inputs, mut has_freed) = (false, false);
    loop {
        std::thread::sleep(SWEEP_EVERY);
        let has_worked = HAS_WORKED.swap(false, Ordering::Relaxed);
        if has_worked || has_inputs {
            has_inputs =
                Python::try_attach(|py| runtime.call_method0(py, "sweep").ok()?.extract(py).ok()) == Some(Some(true));
            has_freed = true;
        } else if std::mem::take(&mut has_freed) {
            heap::trim();
        }
    }
}

pub fn failure(py: Python<'_>, raised: PyErr) -> Error {
    let fallback = raised.to_string();
    let describe = || -> PyResult<Error> {
        let described = py.import("callsheet.errors")?.call_method1("to_native", (raised.into_value(py),))?;
        let (message, pickled, asks_to_run_again): (String, Bound<'_, PyBytes>, bool) = described.extract()?;
        let kind = if asks_to_run_again { ErrorKind::Reschedule } else { ErrorKind::Failed };
        Ok(with_exception(&Error::new(kind, message), Some(pickled.as_bytes().into())))
    };
    describe().unwrap_or_else(|_| Error::new(ErrorKind::Failed, fallback))
}

fn attached<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let outcome = Python::attach(|py| work(py).map_err(|raised| failure(py, raised)));
    HAS_WORKED.store(true, Ordering::Relaxed);
    outcome
}

/// The pickle of a call's arguments, and then the values of the futures among them.
fn pickles<'py>(py: Python<'py>, arguments: Vec<Passed<Payload>>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let convert = |argument| match argument {
        Passed::One(payload) => to_python(py, payload),
        Passed::List(_) => Err(PyTypeError::new_err("a Python actor takes its arguments as pickles")),
    };
    arguments.into_iter().map(convert).collect()
}

impl Interpreter {
    /// What any thread submits from now on belongs to the job of the running task or actor.
    fn enter_job(&self, session: &Arc<Session>) {
        if let Some(connection) = self.connection.get() {
            *connection.get().0.lock() = Client::from(Scope::within(session));
        }
    }
}

impl Language for Interpreter {
    type Code = Result<Py<PyAny>>;

    const KEEPS_ACTORS_ON_MAIN_THREAD: bool = true;
    const TAKES_INTERRUPTS: bool = true;

    fn begin(&self, ExecutorContext { session, threads, memory_bytes, stacks }: &ExecutorContext) -> Result<()> {
        heap::keep_freed(memory_bytes / KEPT_DIVISOR);
        attached(|py| {
            let runtime = self.runtime.clone_ref(py);
            std::thread::Builder::new().name("callsheet-sweep".into()).spawn(move || sweep(&runtime))?;
            let connection = Py::new(py, Connection(Client::from(Scope::within(session)).into()))?;
            let connection = self.connection.get_or_init(|| connection);
            self.runtime
                .call_method1(py, "begin", (connection, session.name(), threads, memory_bytes, stacks.path()))
                .map(drop)
        })
    }

    fn stack_reader(&self) -> Option<ReadStack> {
        let asked = attached(|py| self.runtime.call_method0(py, "profile_boundary")?.extract(py));
        let (plumbing, delegating) = asked.unwrap_or_default();
        let boundary = stacks::Boundary { plumbing, delegating };
        Some(Box::new(move |thread| stacks::read(thread, &boundary)))
    }

    fn load(&self, kind: &Kind) -> Self::Code {
        attached(|py| self.runtime.call_method1(py, "load", (kind.name(), PyBytes::new(py, &kind.code))))
    }

    fn run(
        &self,
        session: &Arc<Session>,
        code: &Self::Code,
        _: TaskId,
        body: Buffer,
        inputs: Vec<Payload>,
    ) -> Result<Encoded> {
        let code = code.as_ref().map_err(Clone::clone)?;
        self.enter_job(session);
        attached(|py| {
            let read = |input| confined::find(py, &input).map_or_else(|| to_python(py, input), Ok);
            let inputs = inputs.into_iter().map(read).collect::<PyResult<Vec<_>>>()?;
            let result = code.bind(py).call1((PyBytes::new(py, &body), inputs))?;
            // Only a result with buffers is copied.
            let began = (!result.is_exact_instance_of::<PyBytes>()).then(Instant::now);
            let encoded = from_python(&result, Buffer::shareable_copies);
            if let Some(began) = began {
                Activity::count_decoding(began.elapsed());
            }
            encoded
        })
    }

    fn construct(&self, session: &Arc<Session>, kind: &Kind, constructor: Constructor) -> Result<Box<dyn Behaviour>> {
        let (arguments, is_saved) = match constructor {
            Constructor::New(arguments) => (arguments, false),
            Constructor::Saved(state) => (vec![Passed::One(state)], true),
        };
        callsheet_client::group::join_group()?;
        let (limit, is_logged) =
            (kind.options.time_limit.map(|limit| limit.as_secs_f64()), kind.options.durability == Durability::Logged);
        self.enter_job(session);
        crate::board::OF_ACTOR.get_or_init(|| Client::from(Scope::within(session)).board());
        attached(|py| {
            let settings = (kind.name(), pickles(py, arguments)?.pop(), limit, is_saved, is_logged);
            let host = self.runtime.call_method1(py, "construct", settings)?;
            let changers = host.getattr(py, "changers")?.extract::<Vec<String>>(py)?.into_iter().collect();
            Ok(Box::new(Hosted { host, changers }) as Box<dyn Behaviour>)
        })
    }

    fn broadcast(&self, body: Buffer) -> Result<Payload> {
        attached(|py| {
            let answer = self.runtime.bind(py).call_method1("broadcast", (PyBytes::new(py, &body),))?;
            from_python(&answer, private_copy).map(Encoded::into_payload)
        })
    }

    fn setup_failure(&self) -> Option<Error> {
        let text = attached(|py| self.runtime.call_method0(py, "setup_failure")?.extract::<Option<String>>(py));
        text.map_or_else(Some, |text| text.map(Error::other))
    }

    fn teardown(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let function = TEARDOWN.lock().take()?;
        Some(Box::new(move || Python::attach(|py| drop(function.call0(py)))))
    }
}

/// A Python actor's host.
struct Hosted {
    host: Py<PyAny>,
    /// The methods that are not marked as read-only.
    changers: FxHashSet<String>,
}

enum Served {
    Reply(Encoded),
    /// For an `async def` method: what starts it, given a [`PendingCall`].
    Starter(Py<PyAny>),
}

impl Behaviour for Hosted {
    fn serve(&mut self, mut request: Request) {
        let Method::Name(method) = request.method().clone() else {
            return request.refuse(&Error::new(ErrorKind::Invalid, "this actor is written in Python"));
        };
        LOOP_METER.get_or_init(|| request.loop_meter());
        let may_change = self.changers.contains(&method);
        if request.is_needless() && !may_change {
            return;
        }
        let arguments = std::mem::take(request.arguments());
        let served = attached(|py| {
            let reply = self.host.bind(py).call_method1(intern!(py, "serve"), (&method, pickles(py, arguments)?))?;
            match reply.is_callable() {
                true => Ok(Served::Starter(reply.unbind())),
                false => from_python(&reply, private_copy).map(Served::Reply),
            }
        });
        match served {
            Ok(Served::Reply(reply)) => request.answer(&method, Ok(reply), may_change),
            Err(error) => request.answer(&method, Err(error), may_change),
            Ok(Served::Starter(starter)) => {
                request.go_to_background();
                // If it cannot start, the call is dropped, and that fails it.
                Python::attach(|py| drop(starter.call1(py, (PendingCall(Mutex::new(Some((request, method)))),))));
            }
        }
    }

    fn save(&mut self) -> Result<Option<Encoded>> {
        attached(|py| {
            let state = self.host.bind(py).call_method0("save")?;
            (!state.is_none()).then(|| from_python(&state, private_copy)).transpose()
        })
    }

    fn is_same_reply(&self, first: Payload, again: Payload) -> bool {
        let compare = |py: Python<'_>| {
            self.host.call_method1(py, "is_same_reply", (to_python(py, first)?, to_python(py, again)?))?.extract(py)
        };
        attached(compare).unwrap_or(false)
    }

    fn starts_afresh(&self) -> bool {
        attached(|py| self.host.call_method0(py, "starts_afresh")?.extract(py)).unwrap_or(false)
    }

    fn end(self: Box<Self>, reason: &Error) {
        let _ = attached(|py| self.host.call_method1(py, "end", (reason.to_string(),)).map(drop));
    }
}

/// A call to an `async def` method, which is answered from the event loop's thread.
#[pyclass(frozen, module = "callsheet._native")]
pub struct PendingCall(Mutex<Option<(Request, String)>>);

impl PendingCall {
    fn finish(&self, py: Python<'_>, outcome: Result<Encoded>) {
        HAS_WORKED.store(true, Ordering::Relaxed);
        py.detach(|| {
            let call = self.0.lock().take();
            if let Some((request, method)) = call {
                request.answer(&method, outcome, true);
            }
        });
    }
}

#[pymethods]
impl PendingCall {
    fn begin(&self, py: Python<'_>) {
        py.detach(|| {
            if let Some((request, _)) = &mut *self.0.lock() {
                request.begin_in_background();
            }
        });
    }

    fn answer(&self, reply: &Bound<'_, PyAny>) {
        self.finish(reply.py(), from_python(reply, private_copy).map_err(|raised| failure(reply.py(), raised)));
    }

    fn fail(&self, exception: Bound<'_, PyAny>) {
        let py = exception.py();
        self.finish(py, Err(failure(py, PyErr::from_value(exception))));
    }
}
