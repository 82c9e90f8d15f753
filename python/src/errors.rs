//! Turns errors into exceptions, and lets Ctrl-C end a wait.

use std::cell::Cell;
use std::time::{Duration, Instant};

use callsheet_protocol::error::pickle_of;
use callsheet_protocol::{Error, ErrorKind, Result};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

thread_local! {
    /// What a signal handler has raised during this thread's wait.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

pub fn is_interrupted() -> bool {
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    raised.map(|raised| INTERRUPTION.set(Some(raised))).is_some()
}

pub fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let pickled = pickle_of(error).map(|bytes| PyBytes::new(py, bytes));
    let arguments = (format!("{:?}", error.kind()), error.to_string(), pickled);
    let made = py.import("callsheet.errors").and_then(|errors| errors.call_method1("from_native", arguments));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// Does work that may block, without the GIL.
pub fn blocking<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(work);
    // A task that is interrupted must not get one exception from its wait, and another in its `finally`.
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled) {
        py.check_signals()?;
    }
    INTERRUPTION.take().map_or_else(|| outcome.map_err(|error| exception(py, &error)), Err)
}

/// A timeout too long to be represented is none, and a negative one has passed.
pub fn deadline(timeout: Option<f64>) -> Option<Instant> {
    Instant::now().checked_add(Duration::try_from_secs_f64(timeout?.max(0.0)).ok()?)
}
