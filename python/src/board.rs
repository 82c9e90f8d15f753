//! Writes to a job's board. None blocks, so the GIL is kept.

use std::sync::OnceLock;

use callsheet_client::board::{self, Cell, Unit};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::connection::Connection;

/// The board of this executor's actor. It owns its rows on any thread, such as that of its `async def` methods.
pub static OF_ACTOR: OnceLock<board::Board> = OnceLock::new();

#[pyclass(frozen, module = "callsheet._native")]
pub struct Board(board::Board);

#[pyclass(frozen, module = "callsheet._native")]
pub struct Round(Mutex<Option<board::Round>>);

/// A curve's name, its line, the labels of x and y, and whether y is logarithmic.
type Line = (String, String, Option<String>, Option<String>, bool);

#[derive(FromPyObject)]
enum Value {
    Integer(i128, String),
    Number(f64, String),
    Text(String),
}

impl TryFrom<Value> for Cell {
    type Error = PyErr;

    fn try_from(value: Value) -> PyResult<Self> {
        let unit = |name: String| {
            let unit = serde_json::from_value::<Unit>(name.into());
            unit.map_err(|error| PyValueError::new_err(format!("no such unit: {error}")))
        };
        Ok(match value {
            Value::Text(text) => Self::text(text),
            Value::Integer(number, name) => Self::integer(number, unit(name)?),
            Value::Number(number, name) => Self::with_unit(number, unit(name)?),
        })
    }
}

#[pymethods]
impl Board {
    #[new]
    fn new(connection: &Connection, is_executors: bool) -> Self {
        Self(OF_ACTOR.get().filter(|_| is_executors).cloned().unwrap_or_else(|| connection.client().board()))
    }

    fn point(&self, line: Line, x: f64, y: f64) {
        let (name, line, x_label, y_label, log_y) = line;
        let curve = x_label.into_iter().fold(self.0.curve(name), board::Curve::with_x_label);
        let curve = y_label.into_iter().fold(curve, board::Curve::with_y_label);
        curve.with_log_y(log_y).line(line).point(x, y);
    }

    fn set(&self, table: &str, lasting: bool, key: &str, cells: Vec<(String, Value)>) -> PyResult<()> {
        let cells = cells.into_iter().map(|(column, value)| Ok((column, value.try_into()?)));
        let table = self.0.table(table);
        table.with_lasting(lasting).set(key, cells.collect::<PyResult<Vec<_>>>()?);
        Ok(())
    }

    fn remove(&self, table: &str, key: &str) {
        self.0.table(table).remove(key);
    }

    fn round(&self, name: &str) -> Round {
        Round(Mutex::new(Some(self.0.round(name))))
    }
}

#[pymethods]
impl Round {
    fn end(&self) {
        self.0.lock().take();
    }
}
