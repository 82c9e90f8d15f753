//! A scheduler and workers on this machine.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use callsheet::LocalCluster;
use callsheet::internal::{cores, with_flags};
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::blocking;
use crate::options::unsigned;

/// Read from the attributes of `callsheet._clusters.local._Settings`.
#[derive(FromPyObject)]
struct Settings<'py> {
    interpreter: OsString,
    workers: Option<Bound<'py, PyAny>>,
    threads: Option<Bound<'py, PyAny>>,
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
pub struct Cluster {
    daemons: Mutex<Option<Arc<LocalCluster>>>,
    /// Of each worker.
    #[pyo3(get)]
    threads: u32,
}

impl Cluster {
    fn running(&self) -> PyResult<Arc<LocalCluster>> {
        self.daemons.lock().clone().ok_or_else(|| PyRuntimeError::new_err("this cluster has been closed"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        std::mem::forget(self.daemons.get_mut().take());
    }
}

#[pymethods]
impl Cluster {
    #[new]
    fn start(py: Python<'_>, settings: Settings<'_>) -> PyResult<Self> {
        let workers: Option<u32> = settings.workers.map(|count| unsigned("n_workers", &count)).transpose()?;
        let threads: Option<u32> = settings.threads.map(|count| unsigned("threads_per_worker", &count)).transpose()?;
        let cores = cores();
        // Executors of one worker share its results without a copy, so few workers are better than many.
        let workers = workers.unwrap_or(threads.map_or(cores.min(2), |threads| (cores / threads.max(1)).max(1)));
        let threads = threads.unwrap_or(cores.div_ceil(workers.max(1)));
        let mut builder = with_flags(LocalCluster::builder(), settings.scheduler_flags, settings.worker_flags)
            .with_command(settings.interpreter, ["-P", "-m", "callsheet"])
            .with_n_workers(workers)
            .with_threads_per_worker(threads)
            .with_dashboard_address(settings.dashboard_address)
            .with_restart_workers(settings.restart_workers)
            .with_restart_scheduler(settings.restart_scheduler);
        if let Some(folder) = settings.state_dir {
            builder = builder.with_state_dir(folder);
        }
        let builder =
            settings.environment.into_iter().fold(builder, |builder, (name, value)| builder.with_env(name, value));
        blocking(py, || callsheet_transport::fork::check().and_then(|()| builder.start()))
            .map(|cluster| Self { daemons: Some(Arc::new(cluster)).into(), threads })
    }

    fn scheduler_file(&self) -> PyResult<OsString> {
        Ok(self.running()?.scheduler_file().into())
    }

    fn workers(&self) -> Vec<(String, u32)> {
        self.running().map(|cluster| cluster.worker_processes()).unwrap_or_default()
    }

    fn scale(&self, py: Python<'_>, n: &Bound<'_, PyAny>) -> PyResult<()> {
        let (cluster, workers) = (self.running()?, unsigned("n", n)?);
        blocking(py, || cluster.scale(workers))
    }

    fn adapt(&self, py: Python<'_>, minimum: &Bound<'_, PyAny>, maximum: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let (cluster, minimum): (_, u32) = (self.running()?, unsigned("minimum", minimum)?);
        let filling_cores = (cores() / self.threads).max(minimum).max(1);
        let maximum = maximum.map_or(Ok(filling_cores), |maximum| unsigned("maximum", maximum))?;
        blocking(py, || cluster.adapt(minimum, maximum))
    }

    fn close(&self, py: Python<'_>) {
        let cluster = self.daemons.lock().take();
        py.detach(|| drop(cluster));
    }
}
