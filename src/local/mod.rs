//! A scheduler and workers on this machine, owned by the program that starts them.

pub(crate) mod adaptive;
mod fleet;

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use callsheet_protocol::connection_file::{ConnectionFile, LOCAL_PREFIX};
use callsheet_runtime::Launcher;
use tempfile::TempPath;

use self::adaptive::Adapter;
use self::fleet::Fleet;
use crate::launch::LaunchCommand;
use crate::machine::{THREADS_MAX, threads_for_each_of};
use crate::supervised::Supervised;
use crate::temporary_folder::TemporaryFolder;
use crate::{Client, Error, ErrorKind, Result};

const START_PATIENCE: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_micros(500);
const STOP_PATIENCE: Duration = callsheet_scheduler::STOP_PATIENCE.saturating_add(Duration::from_secs(5));
const RECONNECT_EVERY: Duration = Duration::from_millis(20);

/// A scheduler and workers, each a process of its own. They end when this is dropped, or when this process ends.
///
/// A worker or scheduler that dies is started again. [`Client::local`] starts one with the default settings.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// #[callsheet::main]
/// fn main() -> callsheet::Result<()> {
///     let cluster = LocalCluster::builder().with_n_workers(3).with_threads_per_worker(2).start()?;
///     let client = cluster.client()?;
///     assert_eq!(client.status().wait()?.workers.len(), 3);
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct LocalCluster {
    workers: Arc<Fleet>,
    adapter: Mutex<Option<Adapter>>,
    scheduler: Supervised,
    file: TempPath,
    _journal: Option<TemporaryFolder>,
}

/// The settings of a [`LocalCluster`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LocalClusterBuilder {
    workers: u32,
    threads: Option<u32>,
    worker_flags: Vec<OsString>,
    scheduler_flags: Vec<OsString>,
    restarts_workers: bool,
    restarts_scheduler: bool,
    has_state_dir: bool,
    dashboard_address: String,
    command: Option<LaunchCommand>,
    environment: Vec<(OsString, OsString)>,
}

impl LocalCluster {
    /// Two workers that share the machine's cores and memory, unless told otherwise.
    pub fn builder() -> LocalClusterBuilder {
        LocalClusterBuilder {
            workers: 2,
            threads: None,
            worker_flags: Vec::new(),
            scheduler_flags: Vec::new(),
            restarts_workers: true,
            restarts_scheduler: true,
            has_state_dir: false,
            dashboard_address: if cfg!(feature = "dashboard") { ":0" } else { "auto" }.into(),
            command: None,
            environment: Vec::new(),
        }
    }

    /// Connects a new client. It waits for a scheduler that is being started again.
    pub fn client(&self) -> Result<Client> {
        let began = Instant::now();
        let may_come = || began.elapsed() < START_PATIENCE && self.scheduler.ending(RECONNECT_EVERY).is_none();
        loop {
            match Client::connect(&self.file) {
                Err(error) if error.kind() == ErrorKind::Connection && may_come() => {}
                connected => return connected,
            }
        }
    }

    /// The cluster's own connection file, for `--scheduler-file`. The default file is left alone.
    pub fn scheduler_file(&self) -> &Path {
        &self.file
    }

    /// The name and process id of each worker that is running.
    pub fn worker_processes(&self) -> Vec<(String, u32)> {
        let members = self.workers.members();
        members.workers.iter().filter_map(|(name, worker)| Some((name.clone(), worker.process_id()?))).collect()
    }

    /// Starts or [retires](Client::retire) workers until there are this many, and stops adapting.
    ///
    /// It does not wait for new ones to join; [`Client::workers_joined`] does.
    pub fn scale(&self, workers: u32) -> Result<()> {
        self.set_adapter(None);
        let names = self.workers.names();
        match names.get(workers as usize..) {
            Some(surplus) => self.workers.retire(&self.client()?, &surplus.iter().rev().cloned().collect::<Vec<_>>()),
            None => self.workers.add(workers as usize - names.len(), workers as usize),
        }
    }

    /// From now on, adds workers while tasks wait for threads, and retires those that have idled for three seconds.
    ///
    /// A worker stays while it hosts an actor, or the others have no room for its results.
    pub fn adapt(&self, minimum: u32, maximum: u32) -> Result<()> {
        if minimum > maximum {
            let message = format!("the minimum of {minimum} workers is above the maximum of {maximum}; swap them");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        self.set_adapter(Some(Adapter::start(
            Arc::clone(&self.workers),
            self.client()?,
            minimum as usize..=maximum as usize,
        )?));
        Ok(())
    }

    fn set_adapter(&self, adapter: Option<Adapter>) {
        *self.adapter.lock().unwrap_or_else(PoisonError::into_inner) = adapter;
    }
}

impl Drop for LocalCluster {
    /// The scheduler goes first, so that it tells the clients that are left, and reports no worker's death.
    fn drop(&mut self) {
        self.scheduler.terminate();
        self.scheduler.ending(STOP_PATIENCE);
        self.workers.disband();
    }
}

impl LocalClusterBuilder {
    /// The number of worker processes. They are named `worker-0`, `worker-1` and so on.
    pub fn with_n_workers(mut self, count: u32) -> Self {
        self.workers = count;
        self
    }

    /// How many tasks each worker runs at once.
    pub fn with_threads_per_worker(mut self, count: u32) -> Self {
        self.threads = Some(count);
        self
    }

    /// The bytes of memory that each worker may use, with its executors. Near that, results spill to disk.
    ///
    /// By default the workers share the machine's memory equally, and one that is added later has at most its threads'
    /// share. 0 is no limit.
    pub fn with_memory_limit(mut self, bytes: u64) -> Self {
        self.worker_flags.push(format!("--memory-limit={bytes}").into());
        self
    }

    /// Where results spill to. The default is the system's temporary folder.
    pub fn with_local_directory(mut self, path: impl AsRef<Path>) -> Self {
        self.worker_flags.extend(["--local-directory".into(), path.as_ref().into()]);
        self
    }

    /// The bytes of disk that each worker may spill to; 0 for no spilling. By default there is no limit.
    pub fn with_spill_limit(mut self, bytes: u64) -> Self {
        self.worker_flags.push(format!("--spill-limit={bytes}").into());
        self
    }

    /// Gives each worker this much of a resource.
    pub fn with_resource(mut self, name: &str, amount: f64) -> Self {
        self.worker_flags.push(format!("--resources={name}={amount}").into());
        self
    }

    /// Where the dashboard listens, such as `127.0.0.1:8787`, or `auto` for that port if it is free.
    ///
    /// The default is any free port on loopback.
    pub fn with_dashboard_address(mut self, address: impl Into<String>) -> Self {
        self.dashboard_address = address.into();
        self
    }

    /// Whether a worker that dies is started again. By default it is.
    pub fn with_restart_workers(mut self, restarts: bool) -> Self {
        self.restarts_workers = restarts;
        self
    }

    /// Whether a scheduler that dies is started again. By default it is, from a journal in a temporary folder.
    pub fn with_restart_scheduler(mut self, restarts: bool) -> Self {
        self.restarts_scheduler = restarts;
        self
    }

    /// Has the scheduler keep its journal in this folder, from which a later cluster can go on.
    pub fn with_state_dir(mut self, path: impl AsRef<Path>) -> Self {
        self.scheduler_flags.extend(["--state-dir".into(), path.as_ref().into()]);
        self.has_state_dir = true;
        self
    }

    /// How long a worker may be silent before it is given up. The default is 10 s.
    pub fn with_worker_timeout(mut self, timeout: Duration) -> Self {
        self.scheduler_flags.push(format!("--worker-timeout={}", timeout.as_secs_f64()).into());
        self
    }

    /// How long a client may be silent or cut off before its work is released. The default is 60 s.
    pub fn with_client_timeout(mut self, timeout: Duration) -> Self {
        self.scheduler_flags.push(format!("--client-timeout={}", timeout.as_secs_f64()).into());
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
    /// let cluster = callsheet::LocalCluster::builder().with_command(std::env::current_exe()?, arguments).start()?;
    /// # Ok::<(), callsheet::Error>(())
    /// ```
    #[allow(clippy::test_attr_in_doctest, reason = "the example is about a test")]
    pub fn with_command(
        mut self,
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item: Into<OsString>>,
    ) -> Self {
        self.command = Some(LaunchCommand::new(program, arguments.into_iter().map(Into::into).collect()));
        self
    }

    /// Sets an environment variable for the scheduler, the workers and their tasks.
    pub fn with_env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Starts the processes, and returns when every worker has joined.
    pub fn start(self) -> Result<LocalCluster> {
        let threads = self.threads.unwrap_or_else(|| threads_for_each_of(self.workers));
        if !(1..=THREADS_MAX).contains(&threads) {
            let message = format!("threads_per_worker must be from 1 to {THREADS_MAX}, not {threads}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let command = self.command.clone().map_or_else(LaunchCommand::this_program, Ok)?;
        let command = LaunchCommand { environment: self.environment.clone(), ..command };
        let file = tempfile::Builder::new().prefix(LOCAL_PREFIX).suffix(".json").tempfile()?.into_temp_path();
        let named: [OsString; 2] = ["--scheduler-file".into(), file.to_path_buf().into()];
        let mut own = vec!["scheduler".into()];
        own.extend(
            (self.dashboard_address != "auto")
                .then(|| format!("--dashboard-address={}", self.dashboard_address).into()),
        );
        let journal = (self.restarts_scheduler && !self.has_state_dir).then(TemporaryFolder::new);
        own.extend(journal.iter().flat_map(|folder| ["--temporary-dir".into(), folder.path().into()]));
        let words = [&own[..], &self.scheduler_flags, &named].concat();
        let scheduler = Supervised::start_scheduler(&command, words, false)?;
        wait_for_start("scheduler", &[&scheduler], || {
            std::thread::sleep(POLL_EVERY);
            Ok(ConnectionFile::read(&file).is_ok())
        })?;
        scheduler.set_restarts(self.restarts_scheduler);
        let mut flags = [&self.worker_flags[..], &named].concat();
        flags.extend(self.has_state_dir.then(|| "--outlast-scheduler".into()));
        let workers = Arc::new(Fleet::new(command, flags, threads, self.restarts_workers, self.workers.max(1)));
        let cluster = LocalCluster { workers, adapter: Mutex::default(), scheduler, file, _journal: journal };
        cluster.workers.start(self.workers as usize)?;
        let joined = cluster.client()?.workers_joined(self.workers);
        let members = cluster.workers.members();
        let workers: Vec<_> = members.workers.iter().map(|(_, worker)| worker).collect();
        wait_for_start("worker", &workers, || match joined.wait_timeout(100 * POLL_EVERY) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(false),
            other => other.map(|()| true),
        })?;
        workers.iter().for_each(|worker| worker.set_restarts(self.restarts_workers));
        drop(members);
        Ok(cluster)
    }
}

/// `has_started` waits a little before it says no.
fn wait_for_start(role: &str, daemons: &[&Supervised], has_started: impl Fn() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !has_started()? {
        let ended = daemons.iter().find_map(|daemon| daemon.ending(Duration::ZERO));
        let failure = match ended {
            Some(status) => format!("ended at once ({status})"),
            None if began.elapsed() > START_PATIENCE => format!("did not start in {} s", START_PATIENCE.as_secs()),
            None => continue,
        };
        let remedy = "its output says why; a Rust program that prints nothing may lack `#[callsheet::main]`";
        return Err(Error::new(ErrorKind::Connection, format!("the local cluster's {role} {failure}; {remedy}")));
    }
    Ok(())
}

callsheet_client::__private::inventory::submit!(Launcher(|| {
    let cluster = LocalCluster::builder().start()?;
    Ok((cluster.scheduler_file().to_owned(), Box::new(cluster)))
}));

/// For other languages, which pass on settings as their users have spelled them.
pub fn with_flags(
    mut builder: LocalClusterBuilder,
    scheduler: Vec<OsString>,
    worker: Vec<OsString>,
) -> LocalClusterBuilder {
    builder.scheduler_flags.extend(scheduler);
    builder.worker_flags.extend(worker);
    builder
}
