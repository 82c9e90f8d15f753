//! The two ends of a generator's stream.

use callsheet_protocol::buffer::Buffer;
use callsheet_runtime::{DEFAULT_PREFETCH, PREFETCH_MAX, RawStream, RawYielder};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::connection::Connection;
use crate::errors::blocking;
use crate::futures::Remote;
use crate::options::checked;
use crate::values::from_python;

#[pyclass(module = "callsheet._native")]
pub struct Yielder(RawYielder);

#[pymethods]
impl Yielder {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        blocking(py, RawYielder::current).map(Self)
    }

    fn send(&mut self, item: &Bound<'_, PyAny>) -> PyResult<()> {
        let encoded = from_python(item, Buffer::shareable_copies)?;
        blocking(item.py(), || self.0.send(&encoded))
    }

    fn finish(&mut self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.0.finish())
    }
}

#[pyclass(frozen, module = "callsheet._native")]
pub struct Stream(Mutex<RawStream>);

#[pymethods]
impl Stream {
    #[new]
    fn new(
        py: Python<'_>,
        connection: &Connection,
        generator: &Remote,
        prefetch: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (expected, is_valid) =
            (format!("from 1 to {PREFETCH_MAX}"), |items: &u32| (1..=PREFETCH_MAX).contains(items));
        let prefetch =
            prefetch.map_or(Ok(DEFAULT_PREFETCH), |given| checked("prefetch", &given, &expected, is_valid))?;
        blocking(py, || Ok(Self(RawStream::new(&connection.scope(), generator.future()?, prefetch).into())))
    }

    fn upcoming(&self) -> Option<Remote> {
        self.0.lock().upcoming().cloned().map(Remote::from)
    }

    fn take(&self, py: Python<'_>) -> PyResult<Option<Remote>> {
        blocking(py, || self.0.lock().take().transpose()).map(|item| item.map(Remote::from))
    }

    fn close(&self) {
        self.0.lock().close();
    }
}
