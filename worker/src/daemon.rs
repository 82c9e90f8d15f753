//! A worker's life: it waits for its scheduler, joins, and serves until the scheduler goes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::System;
use callsheet_client::host::{Session, capture_panics, linked_functions};
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::{Resources, Role, WorkerSpec};
use callsheet_protocol::platform::Platform;
use callsheet_protocol::{ErrorKind, Result, frame, net};

use crate::children::{Children, Launch, Setup};
use crate::peers;
use crate::reporter::Reporter;
use crate::station::Station;
use crate::store::{self, MemoryOptions, Store};
use crate::tasks::Tasks;
use crate::usage::Sampler;
use crate::worker::Worker;

const RETRY_EVERY: Duration = Duration::from_millis(100);

/// How a worker finds its scheduler.
pub enum Scheduler {
    /// By a connection file.
    File(PathBuf),
    /// At `tcp://HOST:PORT`.
    Address(String),
}

/// An interpreter that has the `callsheet` package.
#[derive(Clone, Debug)]
pub struct Python {
    /// Its name and minor version, such as `CPython 3.12`.
    pub version: String,
    /// How to start it as an executor.
    pub launch: Launch,
}

impl Scheduler {
    fn read(&self) -> Result<(ConnectionFile, String)> {
        match self {
            Self::File(path) => Ok((ConnectionFile::read(path)?, path.display().to_string())),
            Self::Address(address) => Ok((ConnectionFile::for_address(address)?, address.clone())),
        }
    }
}

/// How a worker is set up.
pub struct Options {
    /// It need not have started yet.
    pub scheduler: Scheduler,
    /// How to start this program as an executor, or why that cannot be done.
    pub own_program: Result<Launch>,
    /// What runs Python tasks.
    pub python: Option<Python>,
    /// How long to wait for the scheduler.
    pub patience: Duration,
    /// The scheduler makes one up if there is none.
    pub name: Option<String>,
    /// How many tasks run at once.
    pub threads: u32,
    /// What it may use of memory and disk.
    pub memory: MemoryOptions,
    /// What it offers.
    pub resources: Resources,
}

/// Serves as a worker until the link to the scheduler ends. A process can do this once.
pub fn run(options: &Options) -> Result<()> {
    let spill_directory = store::prepare_directory(options.memory.local_directory.as_deref())?;
    let listener = peers::bind()?;
    let spec = WorkerSpec {
        name: options.name.clone(),
        address: listener.local_addr()?,
        pid: std::process::id(),
        threads: options.threads,
        memory_limit: options.memory.limit,
        resources: options.resources.clone(),
        functions: linked_functions(),
        platform: Platform::here(),
        python: options.python.as_ref().map(|python| python.version.clone()),
    };
    let (file, session) = join(options, &spec)?;
    tracing::info!(name = session.name(), address = %spec.address, threads = spec.threads, "joined the cluster");
    exit_on_own_panics();
    capture_panics();
    frame::serve_executors();
    let (ended, mut end) = tokio::sync::mpsc::channel(1);
    let station = Station::new(&session);
    let store = Store::start(session.name(), &options.memory, spill_directory)?;
    let setup = Setup {
        cluster: file.clone(),
        threads: options.threads,
        memory_limit: options.memory.limit,
        own: options.own_program.clone(),
        python: options.python.as_ref().map(|python| python.launch.clone()),
    };
    let worker = Arc::new_cyclic(|worker| Worker {
        tasks: Tasks::new(worker.clone(), &station, store, options.threads),
        children: Children::new(worker.clone(), setup),
        station: Arc::clone(&station),
        ended,
    });
    worker.children.warm_up();
    System::new().block_on(async {
        let (reported, mut sampler) = (Arc::clone(&worker), Sampler::default());
        Reporter::launch(&station, move |_, is_regular| {
            reported.report(is_regular.then(|| sampler.sample(reported.children.footprints())))
        });
        session.start(Some(worker.clone()));
        actix::spawn(peers::serve(listener, file.secret, station, Some(Arc::clone(&worker.tasks))));
        end.recv().await.inspect(|reason| tracing::info!("stopping: {reason}"));
    });
    Ok(())
}

fn join(options: &Options, spec: &WorkerSpec) -> Result<(ConnectionFile, Arc<Session>)> {
    let (began, mut last_complaint) = (Instant::now(), None);
    loop {
        let found = options.scheduler.read();
        let enter = |(file, origin): (_, String)| {
            Session::join(&file, &origin, Role::Worker(Box::new(spec.clone()))).map(|session| (file, session))
        };
        let error = match found.clone().and_then(enter) {
            Ok(joined) => return Ok(joined),
            Err(error) => error,
        };
        // A new scheduler may have taken the old one's port while the old file was being used.
        let may_pass =
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Connection) || options.scheduler.read() != found;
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
