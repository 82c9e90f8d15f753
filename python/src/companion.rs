//! The companion's end of its link to the scheduler.

use std::path::PathBuf;

use callsheet_client::Client;
use callsheet_protocol::Error;
use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::coordination::Ticket;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Query, Role, ToScheduler};
use callsheet_runtime::{Encoded, Scope};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::connection::Connection;
use crate::errors::blocking;
use crate::executor::failure;
use crate::values::{from_python, private_copy};

type Call<'py> = ((u32, u64), Bound<'py, PyBytes>);

#[pyfunction]
pub fn join_as_companion(py: Python<'_>, path: PathBuf) -> PyResult<Connection> {
    blocking(py, || Scope::connect_as(&path, Role::Companion)).map(|scope| Connection(Client::from(scope).into()))
}

/// Waits for calls, each with its ticket.
#[pyfunction]
pub fn take_calls<'py>(py: Python<'py>, connection: &Connection) -> PyResult<Vec<Call<'py>>> {
    let calls: Vec<(Ticket, Buffer)> = blocking(py, || {
        postcard::from_bytes(&connection.scope().query(Query::TakeCalls).payload(None)?.header).map_err(Error::other)
    })?;
    Ok(calls.into_iter().map(|((peer, request), body)| ((peer.0, request), PyBytes::new(py, &body))).collect())
}

/// `outcome` is a pickle or an exception.
#[pyfunction]
pub fn reply_to_call(connection: &Connection, ticket: (u32, u64), outcome: Bound<'_, PyAny>) -> PyResult<()> {
    let py = outcome.py();
    let outcome = match outcome.is_instance_of::<PyBytes>() {
        true => Ok(from_python(&outcome, private_copy).map(Encoded::into_payload)?),
        false => Err(failure(py, PyErr::from_value(outcome))),
    };
    let (scope, reply) = (connection.scope(), ToScheduler::Reply((PeerId(ticket.0), ticket.1), outcome));
    py.detach(|| {
        scope.session().control().enqueue(&reply);
        scope.session().flush();
    });
    Ok(())
}
