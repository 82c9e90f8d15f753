//! Results that cannot be pickled. The object stays here, and the worker stores a marker: a token and the reason.

use std::sync::LazyLock;

use callsheet_protocol::buffer::{Buffer, Format, Payload};
use callsheet_transport::net::pool;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use uuid::Uuid;

/// By their tokens.
static OBJECTS: LazyLock<Mutex<FxHashMap<Uuid, Py<Confined>>>> = LazyLock::new(Mutex::default);

/// An object, and why it cannot be pickled.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Confined {
    #[pyo3(get)]
    value: Py<PyAny>,
    reason: String,
}

#[pymethods]
impl Confined {
    #[new]
    fn new(value: Py<PyAny>, reason: String) -> Self {
        Self { value, reason }
    }
}

/// Keeps its object for as long as it lives.
struct Marker(Uuid, Vec<u8>);

impl AsRef<[u8]> for Marker {
    fn as_ref(&self) -> &[u8] {
        &self.1
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let object = OBJECTS.lock().remove(&self.0);
        // This may be a thread that reads a socket, and those never take the GIL.
        pool::spawn(move || _ = Python::try_attach(|_| drop(object)));
    }
}

pub fn keep(object: &Bound<'_, Confined>) -> Payload {
    let token = Uuid::new_v4();
    OBJECTS.lock().insert(token, object.clone().unbind());
    let marker = Marker(token, [token.as_bytes(), object.get().reason.as_bytes()].concat());
    Payload::new(Format::Confined, Buffer::from_owner(marker, 1), Vec::new())
}

/// The object, if it is in this process.
pub fn find<'py>(py: Python<'py>, marker: &Payload) -> Option<Bound<'py, PyAny>> {
    let token = Uuid::from_bytes(*marker.header.first_chunk().filter(|_| marker.format == Format::Confined)?);
    OBJECTS.lock().get(&token).map(|object| object.bind(py).clone().into_any())
}

/// The exception for a reader in another process.
pub fn refusal(py: Python<'_>, marker: &Payload) -> PyErr {
    let reason = String::from_utf8_lossy(marker.header.get(size_of::<Uuid>()..).unwrap_or_default());
    let made = py.import("callsheet.errors").and_then(|errors| errors.call_method1("SerializationError", (reason,)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
