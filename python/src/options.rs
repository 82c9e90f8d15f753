//! The options of tasks and actors. The package parses durations and resolves workers' names; every check is here.

use std::ffi::OsString;
use std::time::Duration;

use callsheet_protocol::messages::{Durability, TaskOptions};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyMapping;

/// About 30 years, which any clock can add.
const INTERVAL_SECONDS_MAX: f64 = 1e9;

/// An argument as the user gave it, so that an error can name it. Python's `None` is `None`.
type Given<'py> = Option<Bound<'py, PyAny>>;

/// Converts the argument called `name`. One of the wrong type raises `TypeError`, and one out of range `ValueError`.
pub fn checked<'py, T: FromPyObjectOwned<'py>>(
    name: &str,
    value: &Bound<'py, PyAny>,
    expected: &str,
    is_valid: impl FnOnce(&T) -> bool,
) -> PyResult<T> {
    let message = || format!("{name}= must be {expected}, not {value:?}");
    match value.extract::<T>().map_err(Into::<PyErr>::into) {
        Ok(converted) if is_valid(&converted) => Ok(converted),
        Err(error) if error.is_instance_of::<PyTypeError>(value.py()) => Err(PyTypeError::new_err(message())),
        _ => Err(PyValueError::new_err(message())),
    }
}

pub fn unsigned<'py, T: FromPyObjectOwned<'py>>(name: &str, value: &Bound<'py, PyAny>) -> PyResult<T> {
    checked(name, value, &format!("a whole number from 0 to 2**{} - 1", 8 * size_of::<T>()), |_| true)
}

pub fn real<'py, T: FromPyObjectOwned<'py>>(name: &str, value: &Bound<'py, PyAny>) -> PyResult<T> {
    checked(name, value, "a number", |_| true)
}

pub fn priority(value: &Bound<'_, PyAny>) -> PyResult<f64> {
    checked("priority", value, "a number, where higher starts first", |number: &f64| !number.is_nan())
}

fn require(condition: bool, message: &'static str) -> PyResult<()> {
    if condition { Ok(()) } else { Err(PyValueError::new_err(message)) }
}

#[pyclass(frozen, eq, hash, module = "callsheet._native")]
#[derive(PartialEq, Hash)]
pub struct Options(pub TaskOptions);

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (
        *, workers=None, allow_other_workers=None, resources=None, retries=None, time_limit=None, replicas=None
    ))]
    fn new(
        workers: Option<Vec<String>>,
        allow_other_workers: Given<'_>,
        resources: Given<'_>,
        retries: Given<'_>,
        time_limit: Given<'_>,
        replicas: Given<'_>,
    ) -> PyResult<Self> {
        let mut options = TaskOptions { replicas: 1, ..TaskOptions::default() };
        if let Some(allowed) = allow_other_workers {
            options.allows_other_workers = checked("allow_other_workers", &allowed, "True or False", |_| true)?;
        }
        require(workers.is_some() || !options.allows_other_workers, "Only use allow_other_workers= if using workers=")?;
        options.workers = workers.unwrap_or_default();
        if let Some(resources) = resources {
            let malformed = || PyTypeError::new_err(format!("resources= must be like {{'GPU': 1}}, not {resources:?}"));
            for item in resources.cast::<PyMapping>().map_err(|_| malformed())?.items()? {
                let (name, amount): (String, Bound<'_, PyAny>) = item.extract().map_err(|_| malformed())?;
                let is_valid = |amount: &f64| (0.0..f64::INFINITY).contains(amount);
                options.set_resource(&name, checked("resources", &amount, "finite and not negative", is_valid)?);
            }
            options.resources.sort_unstable();
        }
        if let Some(retries) = retries {
            options.retries = unsigned("retries", &retries)?;
        }
        if let Some(limit) = time_limit {
            let seconds = checked("time_limit", &limit, "above zero", |seconds: &f64| *seconds > 0.0)?;
            // One too long to be represented is none.
            options.time_limit = Duration::try_from_secs_f64(seconds).ok();
        }
        if let Some(count) = replicas {
            options.replicas = checked("replicas", &count, "a whole number of at least 1", |count: &u32| *count > 0)?;
        }
        Ok(Self(options))
    }

    /// These options, with those of its executor.
    fn with_executor(&self, threads: Given<'_>, environment: Given<'_>, is_fresh: bool) -> PyResult<Self> {
        let mut options = TaskOptions { is_fresh, ..self.0.clone() };
        if let Some(threads) = threads {
            options.threads = unsigned("executor_threads", &threads)?;
        }
        if let Some(given) = environment {
            let malformed = || PyTypeError::new_err("executor_env= must be like {'NAME': 'value'}, with texts alone");
            for item in given.cast::<PyMapping>().map_err(|_| malformed())?.items()? {
                let (name, value): (String, String) = item.extract().map_err(|_| malformed())?;
                options.set_variable(&name, &value);
            }
        }
        Ok(Self(options))
    }

    fn in_span(&self, span: &str) -> Self {
        Self(TaskOptions { span: Some(span.into()), ..self.0.clone() })
    }

    fn for_generator(&self) -> Self {
        Self(TaskOptions { is_generator: true, ..self.0.clone() })
    }

    /// These options, with those that only an actor has.
    fn for_actor(&self, durability: Given<'_>, interval: Given<'_>, backup_folder: Option<OsString>) -> PyResult<Self> {
        let mut options = TaskOptions { backup_folder, ..self.0.clone() };
        require(
            options.retries == 0,
            "retries= does not apply to an actor; pass durability= to have it outlive its worker",
        )?;
        if let Some(given) = durability {
            let unknown =
                |_| format!("durability= must be 'plain', 'restarted', 'checkpointed' or 'logged', not {given:?}");
            options.durability =
                serde_json::from_value(given.to_string().into()).map_err(unknown).map_err(PyValueError::new_err)?;
        }
        require(
            interval.is_none() || options.durability == Durability::Checkpointed,
            "Only use checkpoint_interval= with durability='checkpointed'",
        )?;
        require(
            options.backup_folder.is_none() || options.durability != Durability::Plain,
            "Only use backup_folder= with durability='checkpointed' or 'logged'",
        )?;
        if let Some(interval) = interval {
            let is_valid = |seconds: &f64| (0.0..INTERVAL_SECONDS_MAX).contains(seconds);
            let seconds = checked("checkpoint_interval", &interval, "a finite time that is not negative", is_valid)?;
            options.checkpoint_interval = Some(Duration::from_secs_f64(seconds));
        }
        Ok(Self(options))
    }

    #[getter]
    fn workers(&self) -> Vec<String> {
        self.0.workers.clone()
    }

    #[getter]
    fn time_limit(&self) -> Option<f64> {
        self.0.time_limit.map(|limit| limit.as_secs_f64())
    }

    #[getter]
    fn environment(&self) -> Vec<(String, String)> {
        self.0.environment.clone()
    }

    #[getter]
    fn replicas(&self) -> u32 {
        self.0.replicas
    }

    #[getter]
    fn is_logged(&self) -> bool {
        self.0.durability == Durability::Logged
    }
}
