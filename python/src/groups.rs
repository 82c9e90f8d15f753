//! Groups, for their owners and their members.

use callsheet_client::group::{self, GroupBuilder, Members};
use callsheet_client::{Client, Placement};
use callsheet_protocol::Result;
use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::messages::Method;
use callsheet_runtime::{ActorRef, Argument, OnRerun, Scope};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::connection::Connection;
use crate::errors::blocking;
use crate::futures::Remote;
use crate::options::{Options, unsigned};
use crate::values::{arguments_of, from_python, private_copy, to_python};

/// How to make a group's members.
#[pyclass(frozen, module = "callsheet._native")]
pub struct GroupPlan {
    settings: GroupBuilder,
    scope: Scope,
    name: String,
    python: String,
    constructor: Vec<Argument>,
}

/// A group of actors.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Group(Members);

fn caller(method: String, arguments: Vec<Argument>) -> impl Fn(&ActorRef) -> Result<callsheet_runtime::RawFuture> {
    move |member| member.call(Method::Name(method.clone()), arguments.clone(), OnRerun::Repeat)
}

impl GroupPlan {
    fn spawner(&self) -> group::Spawn {
        let (name, python, constructor) = (self.name.clone(), self.python.clone(), self.constructor.clone());
        Box::new(move |scope| scope.define_python(&name, &python, Buffer::default())?.spawn(None, constructor.clone()))
    }
}

#[pymethods]
impl GroupPlan {
    #[new]
    fn new(
        connection: &Connection,
        names: (String, String),
        constructor: Bound<'_, PyList>,
        options: &Options,
        size: Bound<'_, PyAny>,
        placement: &str,
    ) -> PyResult<Self> {
        let unknown = |_| PyValueError::new_err(format!("placement= must be 'packed' or 'spread', not {placement:?}"));
        let placement: Placement = serde_json::from_value(placement.into()).map_err(unknown)?;
        let (scope, (name, python)) = (connection.scope_for_python(options), names);
        let settings = Client::from(scope.clone()).group(unsigned("size", &size)?);
        let settings = settings.with_placement(placement).with_threads(options.0.threads);
        Ok(Self { settings, scope, name, python, constructor: arguments_of(&constructor)? })
    }

    fn submit(&self, method: String, arguments: Bound<'_, PyList>) -> PyResult<Vec<Remote>> {
        let (py, mut arguments) = (arguments.py(), arguments_of(&arguments)?);
        let futures = blocking(py, || {
            let inputs = self.scope.submit_nested(&mut arguments);
            group::submit_untyped(&self.settings, &self.name, inputs, self.spawner(), caller(method, arguments))
        })?;
        Ok(futures.into_iter().map(Remote::from).collect())
    }

    fn spawn(&self, py: Python<'_>) -> PyResult<Group> {
        blocking(py, || Members::spawn(&self.settings, &self.name, self.spawner())).map(Group)
    }
}

#[pymethods]
impl Group {
    fn call(&self, method: String, arguments: Bound<'_, PyList>) -> PyResult<Vec<Remote>> {
        let call = caller(method, arguments_of(&arguments)?);
        Ok(blocking(arguments.py(), || Ok(self.0.call(call)))?.into_iter().map(Remote::from).collect())
    }

    fn state(&self) -> String {
        self.0.state()
    }

    fn close(&self) {
        self.0.close();
    }
}

/// This process's place in its group.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Member(&'static group::Member, Mutex<Option<group::Step>>);

#[pymethods]
impl Member {
    #[staticmethod]
    fn current() -> Option<Self> {
        group::Member::current().map(|member| Self(member, Mutex::new(None)))
    }

    fn environment(&self) -> Vec<(&'static str, String)> {
        self.0.environment()
    }

    fn save(&self, state: &Bound<'_, PyAny>, is_shard: bool) -> PyResult<()> {
        let encoded = from_python(state, private_copy)?;
        blocking(state.py(), || group::save_untyped(self.0, encoded, is_shard))
    }

    fn load<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        blocking(py, || group::load_untyped(self.0))?.map(|state| to_python(py, state)).transpose()
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.0.barrier())
    }

    fn set_in_step(&self, is_in_step: bool) {
        *self.1.lock() = is_in_step.then(|| self.0.step());
    }
}
