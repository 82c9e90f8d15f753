//! The calling side of an actor.

use callsheet_client::foreign;
use pyo3::prelude::*;

use crate::errors::blocking;
use crate::futures::Remote;
use crate::values::{from_python, private_copy};

/// A claim on an actor.
#[pyclass(frozen, module = "callsheet._native")]
pub struct ActorRef(pub foreign::ActorRef);

#[pymethods]
impl ActorRef {
    fn id(&self) -> String {
        self.0.id().to_string()
    }

    fn call(&self, method: &str, arguments: &Bound<'_, PyAny>, once: Option<&str>) -> PyResult<Remote> {
        let encoded = from_python(arguments, private_copy)?;
        blocking(arguments.py(), || self.0.call(method, encoded, once)).map(Remote::from)
    }

    fn ready(&self) -> Remote {
        self.0.ready().into()
    }

    fn checkpoint(&self) -> Remote {
        self.0.checkpoint().into()
    }

    fn recoveries(&self) -> (u32, Option<f64>) {
        let recoveries = self.0.recoveries();
        (recoveries.count, recoveries.rolled_back_to)
    }

    fn kill(&self) {
        self.0.kill();
    }
}
