//! The calling side of an actor.

use callsheet_protocol::messages::Method;
use callsheet_runtime::OnRerun;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::blocking;
use crate::futures::Remote;
use crate::values::arguments_of;

/// A claim on an actor.
#[pyclass(frozen, module = "callsheet._native")]
pub struct ActorRef(pub callsheet_runtime::ActorRef);

#[pymethods]
impl ActorRef {
    fn id(&self) -> String {
        self.0.id().to_string()
    }

    fn call(&self, method: &str, arguments: Bound<'_, PyList>, once: Option<&str>, effect: &str) -> PyResult<Remote> {
        let (py, arguments) = (arguments.py(), arguments_of(&arguments)?);
        let on_rerun = match (once, effect) {
            (Some(key), _) => OnRerun::Key(key),
            (None, "read") => OnRerun::Repeat,
            (None, "get") => OnRerun::SkipIfKept,
            (None, _) => OnRerun::Skip,
        };
        blocking(py, || self.0.call(Method::Name(method.to_owned()), arguments, on_rerun)).map(Remote::from)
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
