//! Requests about locks, queues and the like.

use callsheet_protocol::coordination::{Ending, OpaqueValue, Operation};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_runtime::Scope;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{blocking, deadline};
use crate::futures::Remote;
use crate::values::holds_of;

/// A request, and what it has been granted.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Claim(callsheet_runtime::Claim);

/// A pickle, and the futures and actors in it.
pub type Value<'py> = (Bound<'py, PyBytes>, Vec<Bound<'py, PyAny>>);

impl Claim {
    pub fn request(
        py: Python<'_>,
        scope: &Scope,
        name: String,
        operation: &str,
        number: Option<u64>,
        value: Option<Value<'_>>,
        waits: bool,
    ) -> PyResult<Self> {
        let holds = value.as_ref().map_or(Ok(Vec::new()), |(_, holds)| holds_of(holds))?;
        let references = || holds.iter().map(|held| held.reference).collect();
        let opaque = value.map(|(pickle, _)| OpaqueValue { bytes: pickle.as_bytes().into(), holds: references() });
        let operation = match (operation, number, opaque) {
            ("acquire", Some(leases), None) => Operation::Acquire(leases),
            ("open", Some(limit), None) => Operation::Open(limit),
            ("close", None, None) => Operation::Close,
            ("put", None, Some(opaque)) => Operation::Put(opaque),
            ("take", count, None) => Operation::Take(count),
            ("assign", None, opaque) => Operation::Assign(opaque),
            ("read", None, None) => Operation::Read,
            ("count", None, None) => Operation::Count,
            ("create", None, Some(opaque)) => Operation::Create(opaque),
            ("list", None, None) => Operation::List,
            ("log", None, Some(opaque)) => Operation::Log(opaque.bytes),
            ("follow", cursor, None) => Operation::Follow(cursor),
            _ => return Err(PyValueError::new_err(format!("no operation {operation:?} takes such arguments"))),
        };
        blocking(py, || scope.coordinate(name, operation, holds, waits)).map(Self)
    }
}

#[pymethods]
impl Claim {
    /// Says whether the answer has come in time.
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        blocking(py, || match self.0.answer().payload(deadline(timeout)) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(false),
            answered => answered.map(|_| true),
        })
    }

    fn remote(&self) -> Remote {
        self.0.answer().into()
    }

    /// The number, which is `None` if it would have had to wait, and the values.
    fn answer<'py>(&self, py: Python<'py>) -> PyResult<(Option<u64>, Vec<Bound<'py, PyBytes>>)> {
        let (number, values) = blocking(py, || {
            let answer = self.0.answer().payload(None)?;
            Ok((rmp_serde::from_slice::<Option<u64>>(&answer.header).map_err(Error::other)?, answer.buffers))
        })?;
        Ok((number, values.iter().map(|value| PyBytes::new(py, value)).collect()))
    }

    fn stop_waiting(&self) {
        self.0.stop_waiting();
    }

    fn end(&self, commits: bool) {
        self.0.end(if commits { Ending::Commit } else { Ending::Undo });
    }
}
