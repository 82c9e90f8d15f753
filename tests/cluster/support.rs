//! Starts clusters, and waits on conditions.

use std::fmt::{Debug, Display};
use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use callsheet::prelude::*;
use callsheet::telemetry::{Status, WorkerStatus};
use callsheet::{ErrorKind, LocalClusterBuilder, Result};
use rustix::process::{Pid, Signal, kill_process};

/// The arguments that take a copy of this program to its entry point.
pub const ENTRY_POINT: [&str; 4] = ["--exact", "entry_point", "--nocapture", "--quiet"];

/// Far above what any step needs; it only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A local cluster with a client, which it dereferences to.
pub struct Cluster {
    pub client: Client,
    _watchdog: Watchdog,
    pub processes: LocalCluster,
}

impl Cluster {
    /// Workers of one thread, named `worker-0` and so on.
    pub fn of(workers: u32) -> Self {
        Self::from(builder().with_n_workers(workers))
    }

    /// The status, which reflects all that this client has sent.
    pub fn now(&self) -> Status {
        self.status().wait().unwrap()
    }

    pub fn worker(&self, name: &str) -> WorkerStatus {
        self.now().workers.into_iter().find(|worker| worker.name == name).unwrap()
    }

    /// A client that uses only that worker.
    pub fn on(&self, worker: &str) -> Client {
        self.with_workers([worker])
    }

    /// Waits until the scheduler has no task or actor, and the workers no result.
    #[track_caller]
    pub fn assert_empties(&self) {
        until("the cluster is empty", || {
            let Status { tasks, actors, workers, .. } = self.now();
            tasks == Default::default() && actors.is_empty() && workers.iter().all(|worker| worker.stored_bytes == 0)
        });
    }
}

impl From<LocalClusterBuilder> for Cluster {
    fn from(builder: LocalClusterBuilder) -> Self {
        let processes = builder.start().unwrap();
        let client = processes.client().unwrap();
        Self { _watchdog: Watchdog::over(client.status().wait().unwrap().scheduler_pid), client, processes }
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub fn builder() -> LocalClusterBuilder {
    // The shell keeps the copies' test harness from printing, and their files out of the home folder.
    let program = std::env::current_exe().unwrap();
    let quietly = [
        "-c",
        r#"XDG_STATE_HOME=$1; export XDG_STATE_HOME; shift; exec "$0" "$@" >/dev/null"#,
        program.to_str().unwrap(),
        env!("CARGO_TARGET_TMPDIR"),
    ];
    LocalCluster::builder()
        .with_threads_per_worker(1)
        .with_restart_workers(false)
        .with_command("sh", quietly.into_iter().chain(ENTRY_POINT))
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Ends a process that outlasts [`PATIENCE`], which fails whatever hangs on it.
pub struct Watchdog {
    _called_off_when_dropped: Sender<()>,
}

impl Watchdog {
    pub fn over(pid: u32) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            if receiver.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                eprintln!("the test hangs, so process {pid} is ended");
                // A scheduler that was killed would be started again.
                signal(pid, Signal::TERM);
                if receiver.recv_timeout(PATIENCE / 20) == Err(RecvTimeoutError::Timeout) {
                    signal(pid, Signal::KILL);
                }
            }
        });
        Self { _called_off_when_dropped: sender }
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
pub fn assert_says(text: impl Display, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from: {text}");
    }
}

#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_says(error, phrases);
}
