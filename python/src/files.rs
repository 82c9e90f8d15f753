//! Tables read into Python's arrays, and written from them.

use std::path::PathBuf;

use bytemuck::Pod;
use callsheet::files::{Block, Dataset, TableReader, TableWriter, Values};
use callsheet::{Error, Result};
use callsheet_storage::{is_url, shown};
use pyo3::IntoPyObjectExt;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::connection::Connection;
use crate::datasets::{Choice, File, array, matrix};
use crate::errors::blocking;
use crate::fork::ProcessLocal;

/// A copy of some numbers, for `numpy.frombuffer`.
pub fn memory<'py, T: Pod>(py: Python<'py>, numbers: &[T]) -> Bound<'py, PyByteArray> {
    PyByteArray::new(py, bytemuck::cast_slice(numbers))
}

/// The blocks of a table, in order.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Reader {
    blocks: ProcessLocal<Box<dyn Iterator<Item = Result<Block>> + Send>>,
    /// In JSON.
    #[pyo3(get)]
    schema: String,
}

#[pymethods]
impl Reader {
    /// Without a connection, this process reads.
    #[new]
    fn new(
        py: Python<'_>,
        link: Option<&Connection>,
        file: File,
        targets: Vec<Choice>,
        labels: Vec<Choice>,
    ) -> PyResult<Self> {
        let (path, options) = file.options(py, targets, labels)?;
        blocking(py, || {
            let (schema, blocks): (_, Box<dyn Iterator<Item = _> + Send>) = match link {
                Some(link) => {
                    let table = Dataset::read(&link.client(), path, &options)?;
                    (serde_json::to_string(table.schema()), Box::new(table.blocks()))
                }
                None => {
                    let table = TableReader::open(path, &options)?;
                    (serde_json::to_string(table.schema()), Box::new(table))
                }
            };
            Ok(Self { blocks: ProcessLocal::new(blocks), schema: schema.map_err(Error::other)? })
        })
    }

    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(block) = blocking(py, || self.blocks.lock()?.next().transpose())? else { return Ok(None) };
        let values = match block.values() {
            Values::Dense(dense) => array(py, dense.view())?,
            Values::Sparse(sparse) => {
                (memory(py, sparse.values()), memory(py, sparse.indices()), memory(py, sparse.offsets()))
                    .into_bound_py_any(py)?
            }
        };
        let labels: Vec<_> = block.labels().iter().map(|labels| (labels.names(), memory(py, labels.codes()))).collect();
        (values, array(py, block.targets())?, labels).into_bound_py_any(py).map(Some)
    }
}

/// Writes arrays one below the other.
#[pyfunction]
pub fn write_table(py: Python<'_>, path: PathBuf, names: Vec<String>, blocks: &Bound<'_, PyAny>) -> PyResult<()> {
    let mut writer = blocking(py, || TableWriter::create(path, &names))?;
    for block in blocks.try_iter()? {
        let rows = matrix(py, &block?.extract::<PyBuffer<f64>>()?)?;
        blocking(py, || writer.write(rows.view()))?;
    }
    blocking(py, || writer.finish())
}

/// Whether the path is a URL. One that cannot be used is refused.
#[pyfunction]
pub fn check_url(path: PathBuf) -> PyResult<bool> {
    let refusal = |error| PyValueError::new_err(format!("cannot use {}: {error}", shown(&path)));
    if is_url(&path) { callsheet_storage::check_url(&path).map(|()| true).map_err(refusal) } else { Ok(false) }
}
