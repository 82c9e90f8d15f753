//! Parameter tables. `callsheet.tables` has checked the types and shapes of the arrays that arrive here.

use std::path::PathBuf;
use std::time::Duration;

use callsheet::ndarray::ArrayView2;
use callsheet::tables::{ArrayTable, Initial, KeyValueTable, Pending, SolverOptions, TableOptions};
use callsheet::{Client, Durability, Error, ErrorKind, Result};
use callsheet_tables::{in_turn, release, settle_within, solver_setter};
use parking_lot::Mutex;
use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::actors::ActorRef;
use crate::connection::Connection;
use crate::errors::{blocking, exception};
use crate::options::{real, unsigned};
use crate::values::Memory;

enum Kind {
    Keyed(KeyValueTable),
    Dense(ArrayTable),
}

/// Evaluates `$body` for whichever kind it is. With `wrap`, that gives another handle of the same kind.
macro_rules! either {
    (wrap $kind:expr, $table:ident => $body:expr) => {
        match $kind {
            Kind::Keyed($table) => $body.map(Kind::Keyed),
            Kind::Dense($table) => $body.map(Kind::Dense),
        }
    };
    ($kind:expr, $table:ident => $body:expr) => {
        match $kind {
            Kind::Keyed($table) => $body,
            Kind::Dense($table) => $body,
        }
    };
}

#[pyclass(frozen, module = "callsheet._native")]
pub struct Table(Kind);

/// A request's future, until its answer is taken.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Request(Mutex<Option<Pending<Vec<f32>>>>);

impl Drop for Table {
    /// A trainer waits for the shards as it leaves, which must not stop Python's other threads.
    fn drop(&mut self) {
        if callsheet_transport::fork::is_child() {
            // The place among the trainers is the parent's, and the last handle would give it up.
            either!(&self.0, table => std::mem::forget(table.clone()));
        } else if either!(&self.0, table => table.trainer_index().is_some()) {
            Python::try_attach(|py| py.detach(|| either!(&self.0, table => release(table))));
        }
    }
}

fn request<T: 'static>(pending: Pending<T>, values: fn(T) -> Vec<f32>) -> Request {
    Request(Mutex::new(Some(pending.map(values))))
}

fn copied<T: Element>(py: Python<'_>, buffer: Option<PyBuffer<T>>) -> PyResult<Vec<T>> {
    buffer.map_or(Ok(Vec::new()), |buffer| buffer.to_vec(py))
}

fn rows_of<'a>(table: &KeyValueTable, values: &'a [f32]) -> Result<ArrayView2<'a, f32>> {
    ArrayView2::from_shape((values.len() / table.row_length(), table.row_length()), values).map_err(Error::other)
}

fn solver_options(named: &Bound<'_, PyDict>) -> PyResult<SolverOptions> {
    named.iter().try_fold(SolverOptions::new(), |options, (name, value)| {
        let name: String = name.extract()?;
        let setter = solver_setter(&name).map_err(|error| exception(named.py(), &error))?;
        Ok(setter(options, real(&name, &value)?))
    })
}

/// Those that [`settings`] knows beside the solver's.
const TABLE_OPTIONS: &str =
    "solver, initial, seed, padding, shards, trainers, consistency, patience, skip_lost_trainers, durable, name";

fn initial(given: &Bound<'_, PyAny>) -> PyResult<Initial> {
    let (kind, first, second): (String, Bound<'_, PyAny>, Bound<'_, PyAny>) = given.extract()?;
    Ok(match kind.as_str() {
        "normal" => Initial::Normal { mean: real("mean", &first)?, deviation: real("deviation", &second)? },
        "uniform" => Initial::Uniform { low: real("low", &first)?, high: real("high", &second)? },
        _ => Initial::Constant(first.extract()?),
    })
}

type Change = Box<dyn FnOnce(TableOptions) -> TableOptions + Send>;

/// The client that spawns the table, and what the given options do to the default or saved ones.
fn settings(link: &Connection, given: &Bound<'_, PyDict>) -> PyResult<(Client, Change)> {
    fn set<T: Send + 'static>(setter: fn(TableOptions, T) -> TableOptions, value: T) -> Change {
        Box::new(move |options| setter(options, value))
    }
    let raise = |error: Error| exception(given.py(), &error);
    let (mut client, mut changes) = (link.client(), Vec::new());
    for (name, value) in given {
        changes.push(match name.extract::<String>()?.as_str() {
            "durable" => {
                client =
                    client.with_durability(if value.is_truthy()? { Durability::Logged } else { Durability::Plain });
                continue;
            }
            "name" => set(TableOptions::with_name, value.to_string()),
            "solver" => set(TableOptions::with_solver, value.to_string().parse().map_err(raise)?),
            "consistency" => set(TableOptions::with_consistency, value.to_string().parse().map_err(raise)?),
            "seed" => set(TableOptions::with_seed, unsigned("seed", &value)?),
            "padding" => set(TableOptions::with_padding, value.extract()?),
            "shards" => set(TableOptions::with_shards, unsigned("shards", &value)?),
            "trainers" => set(TableOptions::with_trainers, unsigned("trainers", &value)?),
            "patience" => set(TableOptions::with_patience, duration(value.extract()?)),
            "skip_lost_trainers" => set(TableOptions::with_skip_lost_trainers, value.is_truthy()?),
            "initial" => set(TableOptions::with_initial, initial(&value)?),
            other => {
                let unknown = |error| PyValueError::new_err(format!("{error}, or the table's own: {TABLE_OPTIONS}"));
                let setter = solver_setter(other).map_err(unknown)?;
                set(TableOptions::with_solver_options, setter(SolverOptions::new(), real(other, &value)?))
            }
        });
    }
    Ok((client, Box::new(|options| changes.into_iter().fold(options, |options, change| change(options)))))
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

impl Table {
    fn keyed(&self) -> Result<&KeyValueTable> {
        match &self.0 {
            Kind::Keyed(table) => Ok(table),
            Kind::Dense(_) => Err(Error::new(ErrorKind::Invalid, "an array table has no rows; call `get`")),
        }
    }
}

#[pymethods]
impl Table {
    #[staticmethod]
    fn create(
        link: &Connection,
        has_keys: bool,
        length: &Bound<'_, PyAny>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let length = unsigned(if has_keys { "row_length" } else { "length" }, length)?;
        let (client, change) = settings(link, options)?;
        let made = blocking(options.py(), || match (has_keys, change(TableOptions::new())) {
            (true, options) => KeyValueTable::create(&client, length, &options).map(Kind::Keyed),
            (false, options) => ArrayTable::create(&client, length, &options).map(Kind::Dense),
        });
        made.map(Self)
    }

    #[staticmethod]
    fn load(link: &Connection, has_keys: bool, path: PathBuf, options: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (client, change) = settings(link, options)?;
        let loaded = blocking(options.py(), || match has_keys {
            true => KeyValueTable::load_with(&client, path, change).map(Kind::Keyed),
            false => ArrayTable::load_with(&client, path, change).map(Kind::Dense),
        });
        loaded.map(Self)
    }

    #[staticmethod]
    fn find(py: Python<'_>, link: &Connection, has_keys: bool, name: &str) -> PyResult<Self> {
        blocking(py, || match has_keys {
            true => KeyValueTable::find(&link.client(), name).map(|table| Self(Kind::Keyed(table))),
            false => ArrayTable::find(&link.client(), name).map(|table| Self(Kind::Dense(table))),
        })
    }

    #[staticmethod]
    fn unpack(py: Python<'_>, link: &Connection, has_keys: bool, document: &[u8]) -> PyResult<Self> {
        let unpacked = match has_keys {
            true => link.scope().read_document(document).map(Kind::Keyed),
            false => link.scope().read_document(document).map(Kind::Dense),
        };
        unpacked.map(Self).map_err(|error| exception(py, &error))
    }

    fn pack(&self, py: Python<'_>, link: &Connection) -> PyResult<(Vec<u8>, Vec<ActorRef>)> {
        let packed = either!(&self.0, table => link.scope().write_document(table));
        let (document, actors) = packed.map_err(|error| exception(py, &error))?;
        Ok((document, actors.into_iter().map(ActorRef).collect()))
    }

    fn __repr__(&self) -> String {
        either!(&self.0, table => format!("{table:?}"))
    }

    /// Of a row, or of the array.
    fn length(&self) -> usize {
        match &self.0 {
            Kind::Keyed(table) => table.row_length(),
            Kind::Dense(table) => table.length(),
        }
    }

    fn shards(&self) -> usize {
        either!(&self.0, table => table.shards())
    }

    fn get(&self, py: Python<'_>, keys: Option<PyBuffer<u64>>, is_odd_turn: bool) -> PyResult<Request> {
        let keys = copied(py, keys)?;
        blocking(py, || match &self.0 {
            Kind::Keyed(table) => {
                Ok(request(in_turn(table, is_odd_turn).get_async(&keys)?, |rows| rows.into_raw_vec_and_offset().0))
            }
            Kind::Dense(table) => Ok(request(table.get_async()?, |values| values.into_raw_vec_and_offset().0)),
        })
    }

    fn add(
        &self,
        keys: Option<PyBuffer<u64>>,
        values: PyBuffer<f32>,
        options: &Bound<'_, PyDict>,
        weight: Option<&Bound<'_, PyAny>>,
        once: Option<&str>,
        flags: (bool, bool),
    ) -> PyResult<Request> {
        let (py, (is_odd_turn, sums_repeats)) = (options.py(), flags);
        let (keys, values, options) = (copied(py, keys)?, values.to_vec(py)?, solver_options(options)?);
        let weight: Option<f32> = weight.map(|weight| real("weight", weight)).transpose()?;
        blocking(py, || {
            let mut tuned = either!(wrap &self.0, table => table.with_solver_options(options))?;
            if let Some(weight) = weight {
                tuned = either!(wrap &tuned, table => table.with_weight(weight))?;
            }
            if let Some(key) = once {
                tuned = either!(wrap &tuned, table => table.once(key))?;
            }
            let pushed = match &tuned {
                Kind::Keyed(table) => {
                    let table = in_turn(table, is_odd_turn);
                    let table = if sums_repeats { table.with_summed_repeats() } else { table };
                    table.add_async(&keys, rows_of(&table, &values)?)
                }
                Kind::Dense(table) => table.add_async(&values),
            };
            Ok(request(pushed?, |()| Vec::new()))
        })
    }

    fn set(&self, py: Python<'_>, keys: Option<PyBuffer<u64>>, values: PyBuffer<f32>) -> PyResult<()> {
        let (keys, values) = (copied(py, keys)?, values.to_vec(py)?);
        blocking(py, || match &self.0 {
            Kind::Keyed(table) => table.set(&keys, rows_of(table, &values)?),
            Kind::Dense(table) => table.set(&values),
        })
    }

    fn rows(&self, py: Python<'_>) -> PyResult<(Memory, Memory)> {
        let (keys, rows) = blocking(py, || self.keyed()?.rows())?;
        Ok((keys.into(), rows.into_raw_vec_and_offset().0.into()))
    }

    fn delete(&self, py: Python<'_>, keys: PyBuffer<u64>) -> PyResult<u64> {
        let keys = keys.to_vec(py)?;
        blocking(py, || self.keyed()?.delete(&keys))
    }

    fn evict(&self, py: Python<'_>) -> PyResult<u64> {
        blocking(py, || self.keyed()?.evict())
    }

    fn trainer(&self, py: Python<'_>, index: &Bound<'_, PyAny>) -> PyResult<Self> {
        let index = unsigned("index", index)?;
        blocking(py, || either!(wrap &self.0, table => table.trainer(index))).map(Self)
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || either!(&self.0, table => table.barrier()))
    }

    fn leave(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || either!(&self.0, table => table.leave()))
    }

    fn release(&self, py: Python<'_>) {
        py.detach(|| either!(&self.0, table => release(table)));
    }

    fn resume(&self, py: Python<'_>) -> PyResult<u64> {
        blocking(py, || either!(&self.0, table => table.resume()))
    }

    /// In JSON.
    fn statistics(&self, py: Python<'_>) -> PyResult<String> {
        blocking(py, || serde_json::to_string(&either!(&self.0, table => table.statistics())?).map_err(Error::other))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        blocking(py, || either!(&self.0, table => table.save(path)))
    }

    fn export(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        blocking(py, || either!(&self.0, table => table.export(path)))
    }
}

#[pyclass(frozen, module = "callsheet._native")]
pub struct Weights(callsheet::tables::Weights);

#[pymethods]
impl Weights {
    #[new]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        blocking(py, || callsheet::tables::Weights::load(path)).map(Self)
    }

    /// With the length of a row.
    fn get(&self, py: Python<'_>, keys: PyBuffer<u64>) -> PyResult<(usize, Memory)> {
        let keys = keys.to_vec(py)?;
        let rows = blocking(py, || self.0.get(&keys))?;
        Ok((rows.ncols(), rows.into_raw_vec_and_offset().0.into()))
    }

    fn values(&self, py: Python<'_>) -> PyResult<Memory> {
        Ok(blocking(py, || self.0.values())?.into_raw_vec_and_offset().0.into())
    }
}

#[pymethods]
impl Request {
    /// It is locked only while another thread waits for it.
    fn is_done(&self) -> bool {
        self.0.try_lock().is_some_and(|pending| pending.as_ref().is_none_or(Pending::is_done))
    }

    fn settle_within(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        blocking(py, || self.0.lock().as_ref().map_or(Ok(()), |pending| settle_within(pending, duration(timeout))))
    }

    fn take(&self, py: Python<'_>) -> PyResult<Memory> {
        let abandoned = || Error::new(ErrorKind::Cancelled, "an earlier wait for this request was interrupted");
        blocking(py, || self.0.lock().take().ok_or_else(abandoned)?.wait()).map(Memory::from)
    }
}
