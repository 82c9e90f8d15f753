//! A scheduler and workers on this machine, owned by the program that starts them.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use callsheet_client::host::Launcher;
use callsheet_protocol::connection_file::ConnectionFile;
use tempfile::TempPath;

use crate::launch::{Daemon, LaunchCommand};
use crate::{Client, Error, ErrorKind, Result};

const START_PATIENCE: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_micros(500);

/// A scheduler and workers, each a process of its own. They end when this is dropped, or when this process ends.
///
/// [`Client::local`] starts one with the default settings.
///
/// ```no_run
/// # use callsheet::prelude::*;
/// let cluster = LocalCluster::builder().workers(4).threads_per_worker(2).start()?;
/// let client = cluster.client()?;
/// # Ok::<(), callsheet::Error>(())
/// ```
#[derive(Debug)]
pub struct LocalCluster {
    // Dropped in this order, so that no worker sees its scheduler go.
    workers: Vec<Daemon>,
    _scheduler: Daemon,
    file: TempPath,
}

/// The settings of a [`LocalCluster`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LocalClusterBuilder {
    workers: u32,
    threads: Option<u32>,
    worker_flags: Vec<OsString>,
    dashboard_address: String,
    command: Option<LaunchCommand>,
}

impl LocalCluster {
    /// Two workers that share the machine's cores and memory, unless told otherwise.
    pub fn builder() -> LocalClusterBuilder {
        LocalClusterBuilder {
            workers: 2,
            threads: None,
            worker_flags: Vec::new(),
            dashboard_address: ":0".into(),
            command: None,
        }
    }

    /// Connects a new client.
    pub fn client(&self) -> Result<Client> {
        Client::connect(&self.file)
    }

    /// The cluster's own connection file, for `--scheduler-file`. The default file is left alone.
    pub fn scheduler_file(&self) -> &Path {
        &self.file
    }
}

impl LocalClusterBuilder {
    /// The number of worker processes. They are named `worker-0`, `worker-1` and so on.
    pub fn workers(mut self, count: u32) -> Self {
        self.workers = count;
        self
    }

    /// How many tasks each worker runs at once.
    pub fn threads_per_worker(mut self, count: u32) -> Self {
        self.threads = Some(count);
        self
    }

    /// The bytes of memory that each worker may use, with its executors. Near that, results spill to disk.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.worker_flags.push(format!("--memory-limit={bytes}").into());
        self
    }

    /// Where results spill to. The default is the system's temporary folder.
    pub fn local_directory(mut self, path: impl AsRef<Path>) -> Self {
        self.worker_flags.extend(["--local-directory".into(), path.as_ref().into()]);
        self
    }

    /// The bytes of disk that each worker may spill to; 0 for no spilling. By default there is no limit.
    pub fn spill_limit(mut self, bytes: u64) -> Self {
        self.worker_flags.push(format!("--spill-limit={bytes}").into());
        self
    }

    /// Gives each worker this much of a resource.
    pub fn resource(mut self, name: &str, amount: f64) -> Self {
        self.worker_flags.push(format!("--resources={name}={amount}").into());
        self
    }

    /// Where the dashboard listens, such as `127.0.0.1:8787`. The default is a free port on loopback.
    pub fn dashboard_address(mut self, address: impl Into<String>) -> Self {
        self.dashboard_address = address.into();
        self
    }

    /// The program to start, in place of this one. It must call [`serve_if_launched`](crate::serve_if_launched).
    ///
    /// A test binary has no `main` to mark, so it names a test that does nothing else:
    ///
    /// ```no_run
    /// #[test]
    /// fn entry_point() {
    ///     callsheet::serve_if_launched();
    /// }
    ///
    /// let arguments = ["--exact", "entry_point", "--nocapture"];
    /// let cluster = callsheet::LocalCluster::builder().command(std::env::current_exe()?, arguments).start()?;
    /// # Ok::<(), callsheet::Error>(())
    /// ```
    #[allow(clippy::test_attr_in_doctest, reason = "the example is about a test")]
    pub fn command(mut self, program: impl Into<OsString>, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.command =
            Some(LaunchCommand { program: program.into(), arguments: arguments.into_iter().map(Into::into).collect() });
        self
    }

    /// Starts the processes, and returns when every worker has joined.
    pub fn start(self) -> Result<LocalCluster> {
        let command = self.command.clone().map_or_else(LaunchCommand::this_program, Ok)?;
        let file = tempfile::Builder::new().prefix("callsheet-").suffix(".json").tempfile()?.into_temp_path();
        let start = |words: Vec<OsString>| {
            let words = words.into_iter().chain(["--scheduler-file".into(), file.to_path_buf().into()]);
            command.start(&words.collect::<Vec<_>>())
        };
        let mut scheduler =
            start(vec!["scheduler".into(), format!("--dashboard-address={}", self.dashboard_address).into()])?;
        wait_for_start("scheduler", std::slice::from_mut(&mut scheduler), || {
            std::thread::sleep(POLL_EVERY);
            Ok(ConnectionFile::read(&file).is_ok())
        })?;
        let threads = self.threads.unwrap_or_else(|| crate::machine::threads_for_each_of(self.workers));
        let memory = crate::machine::memory().total;
        let workers = (0..self.workers).map(|index| {
            let own = ["worker".into(), format!("--name=worker-{index}"), format!("--nthreads={threads}")];
            let own = own.into_iter().chain([format!("--memory-limit={}", memory / u64::from(self.workers))]);
            start(own.map(OsString::from).chain(self.worker_flags.iter().cloned()).collect())
        });
        let mut cluster = LocalCluster { workers: workers.collect::<Result<_>>()?, _scheduler: scheduler, file };
        let joined = cluster.client()?.workers_joined(self.workers);
        wait_for_start("worker", &mut cluster.workers, || match joined.wait_timeout(100 * POLL_EVERY) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(false),
            other => other.map(|()| true),
        })?;
        Ok(cluster)
    }
}

/// `has_started` waits a little before it says no.
fn wait_for_start(role: &str, daemons: &mut [Daemon], has_started: impl Fn() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !has_started()? {
        let ended = daemons.iter_mut().find_map(|daemon| daemon.0.try_wait().ok().flatten());
        let failure = match ended {
            Some(status) => format!("ended at once ({status})"),
            None if began.elapsed() > START_PATIENCE => format!("did not start in {} s", START_PATIENCE.as_secs()),
            None => continue,
        };
        let remedy = "its output says why; if it has none, check that the program is marked `#[callsheet::main]`";
        return Err(Error::new(ErrorKind::Connection, format!("the local cluster's {role} {failure}; {remedy}")));
    }
    Ok(())
}

callsheet_client::__private::inventory::submit!(Launcher(|| {
    let cluster = LocalCluster::builder().start()?;
    Ok((cluster.scheduler_file().to_owned(), Box::new(cluster)))
}));
