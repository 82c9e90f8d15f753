//! The dashboard's views, asked of the scheduler itself, since a client may be unable to reach the dashboard.

use callsheet_dashboard::Report;
use callsheet_protocol::views::{Found, Inspection, ProfileFilter, Search, Stage, WorkerDetail, Workers};
use callsheet_protocol::{Error, Result};
use pyo3::prelude::*;
use serde_json::json;

use crate::connection::Connection;
use crate::errors::blocking;

const TASKS_PER_PAGE: u64 = 1000;

#[pyfunction]
pub fn workers_view(py: Python<'_>, connection: &Connection) -> PyResult<String> {
    blocking(py, || Ok(json!(connection.scope().inspect(Inspection::Workers).take::<Workers>(None)?).to_string()))
}

#[pyfunction]
pub fn worker_log(py: Python<'_>, connection: &Connection, name: String) -> PyResult<String> {
    let detail = || connection.scope().inspect(Inspection::Worker(name)).take::<WorkerDetail>(None);
    blocking(py, || Ok(json!(detail()?.log).to_string()))
}

/// One page, which may be empty though there is a `next`.
#[pyfunction]
pub fn search_tasks(
    py: Python<'_>,
    connection: &Connection,
    only_running: bool,
    after: Option<&str>,
) -> PyResult<String> {
    blocking(py, || {
        let after = after.map(|text| text.parse().map_err(|()| Error::other("that is no cursor"))).transpose()?;
        let search = Search {
            stage: only_running.then_some(Stage::Processing),
            limit: TASKS_PER_PAGE,
            after,
            ..Search::default()
        };
        let Found { tasks, next } = connection.scope().inspect(Inspection::Tasks(Box::new(search))).take(None)?;
        Ok(json!({ "tasks": tasks, "next": next.map(|next| next.to_string()) }).to_string())
    })
}

#[pyfunction]
pub fn profile_view(py: Python<'_>, connection: &Connection, filter: &str) -> PyResult<String> {
    blocking(py, || {
        let filter: ProfileFilter = serde_json::from_str(filter).map_err(Error::other)?;
        Ok(json!(connection.scope().profile(filter, None)?).to_string())
    })
}

/// The report of the client's job, and how many of its tasks had left the task stream.
#[pyfunction]
pub fn job_report(py: Python<'_>, connection: &Connection, as_trace: bool) -> PyResult<(String, u64)> {
    blocking(py, || -> Result<_> {
        let client = connection.client();
        let report = Report::gather(&client, Some(&connection.scope().job().to_string()))?;
        Ok((if as_trace { report.trace() } else { report.html()? }, report.tasks_missed()))
    })
}
