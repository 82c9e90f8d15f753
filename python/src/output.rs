//! Passes what tasks print to a Python thread, so that it reaches `sys.stdout`.

use std::sync::Arc;

use callsheet_protocol::measurements::Stream;
use callsheet_runtime::OutputQueue;
use pyo3::prelude::*;

/// The lines that a client has been sent.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Output(pub Arc<OutputQueue>);

#[pymethods]
impl Output {
    /// Waits for lines, each with whether it is for standard error. There are none only after `close`.
    fn take(&self, py: Python<'_>) -> Vec<(bool, String)> {
        py.detach(|| self.0.take()).into_iter().map(|(stream, line)| (stream != Stream::Stdout, line)).collect()
    }

    fn close(&self) {
        self.0.close();
    }
}
