//! Tables for the libraries: blocks made of Python's arrays, data sets of those or of files, and arrays coming back.

use std::path::PathBuf;

use callsheet::files::{self, Column, Csr, Labels, ReadOptions, Schema, TableWriter};
use callsheet::ndarray::{Array2, ArrayView, Dimension};
use callsheet::trainers::Factors;
use callsheet::{Error, Result};
use parking_lot::Mutex;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::connection::Connection;
use crate::errors::{blocking, exception};
use crate::fitted::Fitted;
use crate::futures::Remote;

/// Rows on their way to a Rust task. It can be scattered once, or be a Python task's result.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Block(Mutex<Option<files::Block>>);

impl Block {
    pub fn take(&self) -> PyResult<files::Block> {
        self.0.lock().take().ok_or_else(|| PyValueError::new_err("this block has been sent already"))
    }
}

/// A table on the cluster.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Dataset(pub files::Dataset);

#[derive(FromPyObject)]
enum Values {
    Sparse(usize, PyBuffer<usize>, PyBuffer<u32>, PyBuffer<f64>),
    Dense(PyBuffer<f64>),
}

#[derive(FromPyObject)]
pub enum Choice {
    Name(String),
    Position(isize),
    /// A part of a rating, in the column that usually has it.
    Usual {
        usual: String,
    },
}

/// Read from the attributes of `callsheet.learn.File`.
#[derive(FromPyObject)]
pub struct File {
    path: PathBuf,
    columns: Option<Vec<Choice>>,
    exclude: Vec<Choice>,
    na: Vec<String>,
    block_rows: Option<usize>,
    format: Option<String>,
    encoding: Option<String>,
    separator: Option<char>,
    decimal: Option<char>,
    header: Option<bool>,
    skip_lines: Option<usize>,
    skip_footer: Option<usize>,
    stream: bool,
    /// These two are an estimator's additions.
    #[pyo3(default)]
    model: Option<Py<Fitted>>,
    #[pyo3(default)]
    keep_empty_rows: bool,
}

impl File {
    pub fn options(
        self,
        py: Python<'_>,
        targets: Vec<Choice>,
        labels: Vec<Choice>,
    ) -> PyResult<(PathBuf, ReadOptions)> {
        let raise = |error: Error| exception(py, &error);
        let mut options = ReadOptions::new();
        options.columns = self.columns.map(columns).transpose()?;
        (options.exclude, options.targets, options.labels) =
            (columns(self.exclude)?, columns(targets)?, columns(labels)?);
        (options.na, options.block_rows, options.stream) = (self.na, self.block_rows, self.stream);
        (options.separator, options.decimal) = (self.separator, self.decimal);
        (options.header, options.skip_lines, options.skip_footer) = (self.header, self.skip_lines, self.skip_footer);
        options.keep_empty_rows = self.keep_empty_rows;
        if let Some(model) = self.model {
            options.dialect = model.get().model().map_err(raise)?.dialect().clone();
        }
        options.format = self.format.as_deref().map(str::parse).transpose().map_err(raise)?;
        options.encoding = self.encoding.as_deref().map(str::parse).transpose().map_err(raise)?;
        Ok((self.path, options))
    }
}

fn columns(choices: Vec<Choice>) -> PyResult<Vec<Column>> {
    let column = |choice| match choice {
        Choice::Name(name) => Ok(Column::Name(name)),
        Choice::Usual { usual } if usual == "user" => Ok(Factors::USER),
        Choice::Usual { usual } if usual == "item" => Ok(Factors::ITEM),
        Choice::Usual { .. } => Ok(Factors::RATING),
        Choice::Position(-1) => Ok(Column::Last),
        Choice::Position(position @ 0..) => Ok(Column::Position(position as usize)),
        Choice::Position(_) => Err(PyValueError::new_err("a column's position counts from 0, or is -1 for the last")),
    };
    choices.into_iter().map(column).collect()
}

/// A copy of a two-dimensional array of `float64`.
pub fn matrix(py: Python<'_>, buffer: &PyBuffer<f64>) -> PyResult<Array2<f64>> {
    let &[rows, columns] = buffer.shape() else { return Err(PyValueError::new_err("expected two dimensions")) };
    Array2::from_shape_vec((rows, columns), buffer.to_vec(py)?)
        .map_err(|error| PyValueError::new_err(error.to_string()))
}

/// A NumPy array with a copy of these numbers.
pub fn array<'py>(py: Python<'py>, view: ArrayView<'_, f64, impl Dimension>) -> PyResult<Bound<'py, PyAny>> {
    let in_row_order = view.as_standard_layout();
    let bytes = PyByteArray::new(py, bytemuck::cast_slice(in_row_order.as_slice().unwrap_or_default()));
    py.import("numpy")?.call_method1("frombuffer", (bytes,))?.call_method1("reshape", (view.shape(),))
}

#[pymethods]
impl Block {
    #[new]
    fn new(
        py: Python<'_>,
        values: Values,
        targets: Option<PyBuffer<f64>>,
        labels: Vec<(Vec<String>, PyBuffer<u32>)>,
    ) -> PyResult<Self> {
        let raise = |error: Error| exception(py, &error);
        let mut block = match values {
            Values::Dense(dense) => files::Block::new(matrix(py, &dense)?),
            Values::Sparse(width, offsets, indices, values) => files::Block::new(
                Csr::new(width, offsets.to_vec(py)?, indices.to_vec(py)?, values.to_vec(py)?).map_err(raise)?,
            ),
        };
        if let Some(targets) = targets {
            block = block.with_targets(matrix(py, &targets)?).map_err(raise)?;
        }
        for (names, codes) in labels {
            block =
                Labels::new(names, codes.to_vec(py)?).and_then(|labels| block.with_labels(labels)).map_err(raise)?;
        }
        Ok(Self(Mutex::new(Some(block))))
    }
}

/// A block's values, and for each column of labels its names and each row's position among them, or NaN.
type Fetched<'py> = (Bound<'py, PyAny>, Vec<(Vec<String>, Bound<'py, PyAny>)>);

pub fn fetched<'py>(py: Python<'py>, block: &files::Block) -> PyResult<Fetched<'py>> {
    let labels = block.labels().iter().map(|labels| {
        let position = |&code: &u32| if code == Labels::MISSING { f64::NAN } else { f64::from(code) };
        let codes: Vec<_> = labels.codes().iter().map(position).collect();
        Ok((labels.names().to_vec(), array(py, ArrayView::from(&codes[..]))?))
    });
    Ok((array(py, block.to_dense().view())?, labels.collect::<PyResult<_>>()?))
}

#[pymethods]
impl Dataset {
    #[staticmethod]
    fn read(
        py: Python<'_>,
        link: &Connection,
        file: File,
        targets: Vec<Choice>,
        labels: Vec<Choice>,
    ) -> PyResult<Self> {
        let (path, options) = file.options(py, targets, labels)?;
        blocking(py, || files::Dataset::read(&link.client(), path, &options).map(Self))
    }

    /// `names` are those of the columns, the targets and the labels.
    #[staticmethod]
    fn of_blocks(
        py: Python<'_>,
        link: &Connection,
        blocks: Vec<Bound<'_, Remote>>,
        names: [Vec<String>; 3],
        sparse: bool,
    ) -> PyResult<Self> {
        let mut schema = Schema::default();
        [schema.columns, schema.targets, schema.labels] = names;
        schema.sparse = sparse;
        let typed = blocks.iter().map(|block| Ok(callsheet::Remote::<files::Block>::from(block.get().future()?)));
        let blocks = typed.collect::<Result<Vec<_>>>().map_err(|error| exception(py, &error))?;
        Ok(Self(files::Dataset::from_calls(&link.client(), schema, blocks)))
    }

    #[getter]
    fn columns(&self) -> Vec<String> {
        self.0.schema().columns.clone()
    }

    #[getter]
    fn notes(&self) -> Vec<String> {
        self.0.schema().notes.clone()
    }

    fn fetch<'py>(&self, py: Python<'py>) -> PyResult<Vec<Fetched<'py>>> {
        let (mut blocks, mut all) = (blocking(py, || Ok(self.0.blocks()))?, Vec::new());
        while let Some(block) = blocking(py, || blocks.next().transpose())? {
            all.push(fetched(py, &block)?);
        }
        Ok(all)
    }

    fn write(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        blocking(py, || {
            let schema = self.0.schema();
            let mut writer = TableWriter::create(path, &[&schema.labels[..], &schema.columns].concat())?;
            for block in self.0.blocks() {
                block.and_then(|block| writer.write_labelled(block.labels(), block.to_dense().view()))?;
            }
            writer.finish()
        })
    }
}
