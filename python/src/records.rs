//! Record files and the feeder. Fields cross as JSON.

use std::path::PathBuf;

use callsheet::files::records::{self, Batch, Field, Plan, RecordFile, Tensor, Value};
use callsheet::{Error, ErrorKind, Result};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::datasets::{Choice, File};
use crate::errors::blocking;
use crate::files::memory;
use crate::fork::ProcessLocal;
use crate::options::unsigned;

fn to_json(fields: &[Field]) -> Result<String> {
    serde_json::to_string(fields).map_err(Error::other)
}

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::Invalid, message.to_string())
}

#[pyclass(frozen, module = "callsheet._native")]
pub struct RecordWriter(ProcessLocal<Option<records::RecordWriter>>);

/// A field's name, with the type, the shape and the bytes of its value.
type Named = (String, String, Vec<usize>, PyBackedBytes);

#[pymethods]
impl RecordWriter {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, fields: &str) -> PyResult<Self> {
        blocking(py, || {
            let fields: Vec<Field> =
                serde_json::from_str(fields).map_err(|error| invalid(format!("a field has an {error}")))?;
            Ok(Self(ProcessLocal::new(Some(records::RecordWriter::create(path, fields)?))))
        })
    }

    fn write(&self, py: Python<'_>, values: Vec<Named>, is_record: bool) -> PyResult<()> {
        blocking(py, || {
            let mut named = Vec::new();
            for (name, element_type, shape, bytes) in &values {
                named.push((name.as_str(), Value::from_bytes(element_type.parse()?, shape.clone(), bytes)?));
            }
            let mut writer = self.0.lock()?;
            let writer = writer.as_mut().ok_or_else(|| invalid("the writer is closed"))?;
            if is_record { writer.write_record(&named) } else { writer.write_sample(&named) }
        })
    }

    fn close(&self, py: Python<'_>, keeps: bool) -> PyResult<()> {
        blocking(py, || self.0.lock()?.take().filter(|_| keeps).map_or(Ok(()), records::RecordWriter::finish))
    }
}

/// Read from the attributes of `callsheet.records.Plan`.
#[derive(FromPyObject)]
struct PlanOptions {
    files: Vec<PathBuf>,
    epochs: u64,
    batch_size: usize,
    shuffle: Option<u64>,
    shuffle_bytes: usize,
    prefetch_bytes: usize,
}

#[pyclass(frozen, module = "callsheet._native")]
pub struct Feeder {
    batches: ProcessLocal<records::Feeder>,
    #[pyo3(get)]
    fields: String,
    #[pyo3(get)]
    samples_per_epoch: u64,
}

#[pymethods]
impl Feeder {
    #[new]
    fn new(options: PlanOptions, trainer: &Bound<'_, PyAny>, trainers: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, trainer, trainers) = (trainer.py(), unsigned("trainer", trainer)?, unsigned("trainers", trainers)?);
        let plan = Plan::new(options.files).with_epochs(options.epochs).with_batch_size(options.batch_size);
        let plan = plan.with_shuffle_bytes(options.shuffle_bytes).with_prefetch_bytes(options.prefetch_bytes);
        let plan = options.shuffle.into_iter().fold(plan, Plan::with_shuffle);
        blocking(py, || {
            let feeder = plan.feed(trainer, trainers)?;
            Ok(Self {
                fields: to_json(feeder.fields())?,
                samples_per_epoch: feeder.samples_per_epoch(),
                batches: ProcessLocal::new(feeder),
            })
        })
    }

    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let parts = |tensor: &Tensor| {
            let ragged = tensor.offsets().map(|offsets| {
                let shapes: Vec<u32> = (0..tensor.rows()).flat_map(|row| tensor.row_shape(row)).copied().collect();
                (memory(py, offsets), memory(py, &shapes))
            });
            (tensor.rows(), memory(py, tensor.bytes()), ragged)
        };
        let convert = |batch: Batch| {
            let (epoch, samples) = (batch.epoch(), batch.samples());
            (epoch, samples, batch.into_tensors().iter().map(parts).collect::<Vec<_>>()).into_bound_py_any(py)
        };
        blocking(py, || self.batches.lock()?.next().transpose())?.map(convert).transpose()
    }
}

/// Returns the notes on what was detected.
#[pyfunction]
pub fn convert_to_records(
    py: Python<'_>,
    file: File,
    targets: Vec<Choice>,
    labels: Vec<Choice>,
    out: PathBuf,
    element_type: &str,
) -> PyResult<Vec<String>> {
    let (path, options) = file.options(py, targets, labels)?;
    blocking(py, || Ok(records::convert(path, &options, out, element_type.parse()?)?.notes))
}

/// Its samples, its bytes and its fields.
#[pyfunction]
pub fn inspect_records(py: Python<'_>, path: PathBuf, verify: bool) -> PyResult<(u64, u64, String)> {
    blocking(py, || {
        let file = RecordFile::open(path)?;
        if verify {
            file.verify()?;
        }
        Ok((file.samples(), file.bytes(), to_json(file.fields())?))
    })
}
