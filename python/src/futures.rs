//! Futures, and a way to hear which of many have finished.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::RawFuture;
use callsheet_transport::net::block_on;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::connection::Connection;
use crate::errors::{blocking, deadline, exception};
use crate::options::checked;
use crate::values::to_python;

/// A future, or nothing once it has been cancelled.
#[pyclass(frozen, weakref, module = "callsheet._native")]
pub struct Remote(Mutex<Option<RawFuture>>);

impl From<RawFuture> for Remote {
    fn from(future: RawFuture) -> Self {
        Self(Mutex::new(Some(future)))
    }
}

impl Remote {
    pub fn future(&self) -> Result<RawFuture> {
        self.0.lock().clone().ok_or_else(|| Error::new(ErrorKind::Cancelled, "the future was cancelled or released"))
    }

    fn outcome(&self) -> Option<Result<()>> {
        self.future().map_or_else(|error| Some(Err(error)), |future| future.poll_outcome(Waker::noop()))
    }
}

#[pymethods]
impl Remote {
    #[staticmethod]
    pub fn cancelled() -> Self {
        Self(Mutex::new(None))
    }

    fn id(&self, py: Python<'_>) -> PyResult<String> {
        let held = self.future().and_then(|future| future.hold());
        held.map(|(task, _)| task.to_string()).map_err(|error| exception(py, &error))
    }

    fn status(&self) -> &'static str {
        match self.outcome().map(|outcome| outcome.map_err(|error| error.kind())) {
            None => "pending",
            Some(Ok(())) => "finished",
            Some(Err(ErrorKind::Cancelled)) => "cancelled",
            Some(Err(_)) => "error",
        }
    }

    fn is_inline(&self) -> bool {
        self.future().is_ok_and(|future| future.is_inline())
    }

    fn error(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        Some(exception(py, &self.outcome()?.err()?).into_value(py).into_any())
    }

    /// The engine's text for its error, which names the task where that began.
    fn error_text(&self) -> Option<String> {
        Some(self.outcome()?.err()?.to_string())
    }

    fn value<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, blocking(py, || self.future()?.payload(deadline(timeout)))?)
    }

    #[pyo3(signature = (grace=None))]
    fn cancel(&self, grace: Option<Bound<'_, PyAny>>) -> PyResult<()> {
        let check = |grace| checked("grace", &grace, "a time that is not negative", |seconds: &f64| *seconds >= 0.0);
        let grace =
            grace.map(check).transpose()?.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        let future = self.0.lock().take();
        if let Some(future) = future {
            future.cancel(grace);
        }
        Ok(())
    }

    fn detach(&self) {
        if let Ok(future) = self.future() {
            future.detach();
        }
    }
}

/// Gives back the token of each future that it watches, when that has finished.
#[pyclass(frozen, module = "callsheet._native")]
#[derive(Default)]
pub struct Watcher {
    watched: Mutex<FxHashMap<u64, RawFuture>>,
    news: Arc<Mutex<News>>,
}

#[derive(Default)]
struct News {
    tokens: Vec<u64>,
    listeners: Vec<Waker>,
}

struct Signal(Arc<Mutex<News>>, u64);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let mut news = self.0.lock();
        news.tokens.push(self.1);
        let listeners = std::mem::take(&mut news.listeners);
        drop(news);
        listeners.into_iter().for_each(Waker::wake);
    }
}

impl Watcher {
    fn signal(&self, token: u64) -> Waker {
        Arc::new(Signal(Arc::clone(&self.news), token)).into()
    }

    fn poll(&self, listener: &Waker) -> Option<Vec<u64>> {
        let mut news = self.news.lock();
        if !news.listeners.iter().any(|known| known.will_wake(listener)) {
            news.listeners.push(listener.clone());
        }
        let mut tokens = std::mem::take(&mut news.tokens);
        drop(news);
        let mut watched = self.watched.lock();
        // A call that is parked also wakes its waker.
        tokens.retain(|token| {
            let is_pending = |future: &RawFuture| future.poll_outcome(&self.signal(*token)).is_none();
            let has_finished = !watched.get(token).is_some_and(is_pending);
            if has_finished {
                watched.remove(token);
            }
            has_finished
        });
        (!tokens.is_empty()).then_some(tokens)
    }
}

#[pymethods]
impl Watcher {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&self, remote: &Remote, token: u64) {
        let signal = self.signal(token);
        let mut watched = self.watched.lock();
        match remote.future() {
            Ok(future) if future.poll_outcome(&signal).is_none() => drop(watched.insert(token, future)),
            _ => signal.wake(),
        }
    }

    fn take_ready(&self) -> Vec<u64> {
        self.poll(Waker::noop()).unwrap_or_default()
    }

    /// Without a connection the wait is for a background thread: it takes no turns at reading, and ignores signals.
    fn take(&self, py: Python<'_>, connection: Option<&Connection>, timeout: Option<f64>) -> PyResult<Vec<u64>> {
        blocking(py, || match connection {
            Some(connection) => connection.scope().block_until(deadline(timeout), |waker| self.poll(waker)),
            None => {
                let poll = |waker: &Waker| self.poll(waker).map_or(Poll::Pending, Poll::Ready);
                Ok(block_on(None, deadline(timeout), poll)?.unwrap_or_default())
            }
        })
    }
}
