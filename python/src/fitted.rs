//! A result or model of any library, behind one class.

use std::any::Any;
use std::path::PathBuf;

use callsheet::files::{Compression, Envelope};
use callsheet::learn::Model;
use callsheet::{Error, ErrorKind, Result};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::datasets::Dataset;
use crate::errors::{blocking, exception};

/// Each gives `None` for an envelope that is not its library's.
const LOADERS: &[Loader] = &[crate::learn::load, crate::topics::load, crate::trainers::load];

type Loader = fn(&Envelope) -> Option<Result<Fitted>>;

/// What Python needs of a result.
pub trait Fit: Any + Send + Sync {
    fn tag(&self) -> &'static str;

    fn envelope(&self) -> Result<Envelope>;

    /// Fills in the attributes of its Python object.
    fn describe(&self, attributes: &Bound<'_, PyDict>) -> PyResult<()>;

    fn model(&self) -> Option<&dyn Model>;

    fn merge(&self, _other: &Fitted) -> Result<Fitted> {
        Err(invalid(format!("a `{}` does not merge", self.tag())))
    }
}

#[pyclass(frozen, module = "callsheet._native")]
pub struct Fitted(Box<dyn Fit>);

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn compression(is_compressed: bool) -> Compression {
    if is_compressed { Compression::Deflate } else { Compression::None }
}

impl Fitted {
    pub fn new(fit: impl Fit) -> Self {
        Self(Box::new(fit))
    }

    /// What is inside, if it has this type.
    pub fn get<T: Fit>(&self) -> Result<&T> {
        (&*self.0 as &dyn Any).downcast_ref().ok_or_else(|| self.unfit())
    }

    pub fn unfit(&self) -> Error {
        invalid(format!("a `{}` cannot be used for this", self.0.tag()))
    }

    pub fn model(&self) -> Result<&dyn Model> {
        self.0.model().ok_or_else(|| self.unfit())
    }

    fn open(envelope: &Envelope) -> Result<Self> {
        let unknown = || Err(invalid(format!("it holds a `{}`, which this version cannot load", envelope.tag())));
        LOADERS.iter().find_map(|load| load(envelope)).unwrap_or_else(unknown)
    }
}

#[pymethods]
impl Fitted {
    #[new]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        blocking(py, || Self::open(&Envelope::from_bytes(bytes)?))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        blocking(py, || Self::open(&Envelope::load(&path)?).map_err(|error| error.context(path.display())))
    }

    #[pyo3(name = "to_bytes")]
    fn stored<'py>(&self, py: Python<'py>, compress: bool) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = blocking(py, || Ok(self.0.envelope()?.to_bytes(compression(compress))))?;
        Ok(PyBytes::new(py, &bytes))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        Ok((self.stored(py, false)?,))
    }

    fn save(&self, py: Python<'_>, path: PathBuf, compress: bool) -> PyResult<()> {
        blocking(py, || self.0.envelope()?.save(path, compression(compress)))
    }

    #[getter]
    fn tag(&self) -> &'static str {
        self.0.tag()
    }

    #[getter]
    fn columns(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.model().map_err(|error| exception(py, &error))?.columns().to_vec())
    }

    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let attributes = PyDict::new(py);
        self.0.describe(&attributes).map(|()| attributes)
    }

    fn merge(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        blocking(py, || self.0.merge(other))
    }

    fn predict(&self, py: Python<'_>, data: &Dataset) -> PyResult<Dataset> {
        blocking(py, || self.model()?.predict(&data.0).map(Dataset))
    }

    /// With any note on unseen classes.
    fn accuracy(&self, py: Python<'_>, data: &Dataset) -> PyResult<(f64, Option<String>)> {
        blocking(py, || {
            self.model()?.accuracy(&data.0).map(|found| (found.accuracy, callsheet_learn::unseen_classes(&found)))
        })
    }

    /// Each target's RMSE and R².
    fn errors(&self, py: Python<'_>, data: &Dataset) -> PyResult<Vec<(f64, f64)>> {
        blocking(py, || Ok(self.model()?.errors(&data.0)?.iter().map(|own| (own.rmse, own.r_squared)).collect()))
    }
}
