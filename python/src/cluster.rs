//! A scheduler and workers on this machine.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use callsheet::LocalCluster;
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::blocking;

/// Read from the attributes of `callsheet._clusters.local._Settings`.
#[derive(FromPyObject)]
struct Settings {
    interpreter: OsString,
    workers: u32,
    threads: u32,
    dashboard_address: String,
    restart_workers: bool,
    restart_scheduler: bool,
    state_dir: Option<PathBuf>,
    scheduler_flags: Vec<OsString>,
    worker_flags: Vec<OsString>,
    environment: HashMap<OsString, OsString>,
}

/// Only `close` or the end of this process ends it: a forked child's garbage collector must not.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Cluster(Mutex<Option<Arc<LocalCluster>>>);

impl Cluster {
    fn running(&self) -> PyResult<Arc<LocalCluster>> {
        self.0.lock().clone().ok_or_else(|| PyRuntimeError::new_err("this cluster has been closed"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        std::mem::forget(self.0.get_mut().take());
    }
}

#[pymethods]
impl Cluster {
    #[new]
    fn start(py: Python<'_>, settings: Settings) -> PyResult<Self> {
        let mut builder = LocalCluster::builder()
            .with_command(settings.interpreter, ["-P", "-m", "callsheet"])
            .with_n_workers(settings.workers)
            .with_threads_per_worker(settings.threads)
            .with_dashboard_address(settings.dashboard_address)
            .with_restart_workers(settings.restart_workers)
            .with_restart_scheduler(settings.restart_scheduler)
            .with_flags(settings.scheduler_flags, settings.worker_flags);
        if let Some(folder) = settings.state_dir {
            builder = builder.with_state_dir(folder);
        }
        let builder =
            settings.environment.into_iter().fold(builder, |builder, (name, value)| builder.with_env(name, value));
        blocking(py, || callsheet_transport::fork::check().and_then(|()| builder.start()))
            .map(|cluster| Self(Some(Arc::new(cluster)).into()))
    }

    fn scheduler_file(&self) -> PyResult<OsString> {
        Ok(self.running()?.scheduler_file().into())
    }

    fn workers(&self) -> Vec<(String, u32)> {
        self.running().map(|cluster| cluster.worker_processes()).unwrap_or_default()
    }

    fn scale(&self, py: Python<'_>, workers: u32) -> PyResult<()> {
        let cluster = self.running()?;
        blocking(py, || cluster.scale(workers))
    }

    fn adapt(&self, py: Python<'_>, minimum: u32, maximum: u32) -> PyResult<()> {
        let cluster = self.running()?;
        blocking(py, || cluster.adapt(minimum, maximum))
    }

    fn close(&self, py: Python<'_>) {
        let cluster = self.0.lock().take();
        py.detach(|| drop(cluster));
    }
}
