//! A worker's life: it waits for its scheduler, joins, and serves until the scheduler goes.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, System};
use callsheet_client::host::{Session, capture_panics, linked_functions};
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::{Resources, WorkerSpec};
use callsheet_protocol::{ErrorKind, Result, net};

use crate::peers;
use crate::reporter::Reporter;
use crate::tasks::Tasks;
use crate::worker::Worker;

const RETRY_EVERY: Duration = Duration::from_millis(100);

/// How a worker is set up.
pub struct Options {
    /// The connection file, which need not exist yet.
    pub scheduler_file: PathBuf,
    /// How long to wait for the scheduler.
    pub patience: Duration,
    /// The scheduler makes one up if there is none.
    pub name: Option<String>,
    /// How many tasks run at once.
    pub threads: u32,
    /// Bytes of results beyond which others are preferred.
    pub memory_limit: u64,
    /// What it offers.
    pub resources: Resources,
}

/// Serves as a worker until the link to the scheduler ends. A process can do this once.
pub fn run(options: &Options) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let spec = WorkerSpec {
        name: options.name.clone(),
        address: listener.local_addr()?,
        pid: std::process::id(),
        threads: options.threads,
        memory_limit: options.memory_limit,
        resources: options.resources.clone(),
        functions: linked_functions(),
    };
    let (file, session) = join(options, &spec)?;
    tracing::info!(name = session.name(), address = %spec.address, threads = spec.threads, "joined the cluster");
    exit_on_own_panics();
    capture_panics();
    let (ended, mut end) = tokio::sync::mpsc::channel(1);
    let tasks = Tasks::new(&session, options.threads);
    let (actors, transfers) = Default::default();
    let worker = Arc::new(Worker { session: Arc::clone(&session), tasks, actors, transfers, ended });
    session.start(Some(worker.clone()));
    System::new().block_on(async {
        Reporter::new(Arc::clone(&worker)).start();
        actix::spawn(net::serve(tokio::net::TcpListener::from_std(listener)?, file.secret, move |stream, from| {
            if let Err(error) = stream.into_std().and_then(|socket| peers::admit(&worker, socket, from)) {
                tracing::warn!("cannot serve the link from {from}: {error}");
            }
        }));
        end.recv().await.inspect(|reason| tracing::info!("stopping: {reason}"));
        Ok(())
    })
}

fn join(options: &Options, spec: &WorkerSpec) -> Result<(ConnectionFile, Arc<Session>)> {
    let (path, began, mut last_complaint) = (&options.scheduler_file, Instant::now(), None);
    loop {
        let file = ConnectionFile::read(path);
        let error = match file.clone().and_then(|file| Ok((Session::join(&file, path, Some(spec.clone()))?, file))) {
            Ok((session, file)) => return Ok((file, session)),
            Err(error) => error,
        };
        // A new scheduler may have taken the old one's port while the old file was being used.
        let may_pass =
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Connection) || ConnectionFile::read(path) != file;
        if !may_pass {
            return Err(error);
        }
        if began.elapsed() >= options.patience {
            return Err(error.context(format!("gave up after {:?} (--death-timeout)", options.patience)));
        }
        if last_complaint.replace(error.clone()).as_ref() != Some(&error) {
            tracing::warn!("waiting for the scheduler: {error}");
        }
        std::thread::sleep(RETRY_EVERY);
    }
}

/// A pool thread that died would leave its work hanging. If the whole worker goes, that work is redone elsewhere.
fn exit_on_own_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        print(info);
        if net::pool::is_pool_thread() {
            std::process::exit(101);
        }
    }));
}
