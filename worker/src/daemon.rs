//! A worker's life: it waits for its scheduler, joins, and serves until it retires or is given up.

use std::future::poll_fn;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::task::Poll;
use std::time::{Duration, Instant};

use actix::System;
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::{Endpoint, FromWorker, Packages, Resources, Role, WorkerSpec};
use callsheet_protocol::platform::Platform;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Session, capture_panics, linked_functions};
use callsheet_transport::{frame, net};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::Receiver;

use crate::executor_pool::machine::Flavour;
use crate::executor_pool::{self, ExecutorPool, Launch, Setup};
use crate::listening::Listening;
use crate::node::Node;
use crate::peers;
use crate::profiler;
use crate::reporter::Reporter;
use crate::store::{self, MemoryOptions, Store};
use crate::tasks::Tasks;
use crate::usage::Sampler;
use crate::worker::{SAMPLES, Worker};

const RETRY_EVERY: Duration = Duration::from_millis(100);
/// A `SIGTERM` this soon after the first is the same one, passed on by a parent that got it too.
const ECHO_TIME: Duration = Duration::from_secs(2);
/// Says which sort of Python executor to start before any task has asked for one.
const AS_DISTRIBUTED_VARIABLE: &str = "CALLSHEET_AS_DISTRIBUTED";

/// How a worker finds its scheduler.
#[derive(Clone)]
pub enum Scheduler {
    /// By a connection file.
    File(PathBuf),
    /// At `tcp://HOST:PORT` or `tls://HOST:PORT`.
    Address(String),
}

/// An interpreter that has the `callsheet` package.
#[derive(Clone, Debug)]
pub struct Python {
    /// Its name and minor version, such as `CPython 3.12`.
    pub version: String,
    /// Those of its packages that matter to pickles.
    pub packages: Packages,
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
    /// Where others reach it.
    pub listening: Listening,
    /// How to start this program as an executor, or why that cannot be done.
    pub own_program: Result<Launch>,
    /// What runs Python tasks.
    pub python: Option<Python>,
    /// How long to wait for the scheduler, at the start or when it is lost.
    pub patience: Duration,
    /// How long it may take over handing things over, after `SIGTERM`.
    pub drain_timeout: Duration,
    /// The scheduler makes one up if there is none.
    pub name: Option<String>,
    /// How many tasks run at once.
    pub threads: u32,
    /// What it may use of memory and disk.
    pub memory: MemoryOptions,
    /// What it offers.
    pub resources: Resources,
    /// The devices behind its `GPU` resource, as CUDA names them. With `None`, executors see all that it sees.
    pub gpus: Option<Vec<String>>,
}

/// Why a worker has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It has retired, or its cluster has ended.
    Final,
    /// The cluster has gone on without it. Nothing that it has is of use, but it may join as a new worker.
    GivenUp,
}

/// Serves as a worker. A process can do this once. `on_joined` is given what to call if the process must end sooner.
pub fn run(options: &Options, on_joined: impl FnOnce(&Arc<Session>, Box<dyn Fn() + Send + Sync>)) -> Result<Ending> {
    let spill_directory = store::prepare_directory(options.memory.local_directory.as_deref())?;
    let Joined { file, session, endpoint, listener, address } = join(options)?;
    tracing::info!(name = session.name(), %address, threads = options.threads, "joined the cluster");
    exit_on_own_panics();
    capture_panics();
    frame::serve_executors();
    let (ended, end) = tokio::sync::mpsc::channel(1);
    let node = Node::new(&session);
    let store = Store::start(session.name(), &options.memory, spill_directory)?;
    let setup = Setup {
        cluster: file.clone(),
        endpoint,
        threads: options.threads,
        memory_limit: options.memory.limit,
        own: options.own_program.clone(),
        gpus: options.gpus.clone(),
        python: options.python.as_ref().map(|python| python.launch.clone()),
    };
    let worker = Arc::new_cyclic(|worker| Worker {
        tasks: Tasks::new(worker.clone(), &node, store, options.threads),
        executors: ExecutorPool::new(worker.clone(), setup),
        node: Arc::clone(&node),
        epochs: Default::default(),
        held_slots: Default::default(),
        ended,
    });
    executor_pool::forestall_oom_kills(&worker)?;
    let stopped = Arc::clone(&worker);
    on_joined(&session, Box::new(move || stop(&stopped)));
    profiler::start(profiler::Setup {
        sink: Box::new(|samples| SAMPLES.add(samples)),
        read_stack: None,
        measures_memory: false,
    });
    worker.executors.step(|pool| pool.expect(Flavour::python(std::env::var_os(AS_DISTRIBUTED_VARIABLE).is_some())));
    let ending = System::new().block_on(async {
        let (reported, mut sampler) = (Arc::clone(&worker), Sampler::default());
        Reporter::launch(&node, move |_, is_regular| {
            reported.report(is_regular.then(|| sampler.sample(reported.executors.footprints())))
        });
        // An actor that is dropped before it has started would set its timer outside the runtime, and panic.
        tokio::task::yield_now().await;
        let terminate = signal(SignalKind::terminate())?;
        session.start(Some(worker.clone()))?;
        actix::spawn(peers::serve(listener, peers::credentials(&file)?, node, Some(Arc::clone(&worker.tasks))));
        Ok(await_end(&worker, end, terminate, options.drain_timeout).await)
    });
    stop(&worker);
    ending
}

/// A second caller waits for the first.
fn stop(worker: &Worker) {
    static STOP: Once = Once::new();
    STOP.call_once(|| {
        worker.node.session.close(&Error::new(ErrorKind::Cancelled, "the worker is stopping"));
        worker.executors.shut_down(worker);
        // Python's executors make it, for uploads. That of a worker which is killed is removed by a later one's.
        let folders = std::env::temp_dir().join(format!("callsheet-workers-{}", rustix::process::getuid().as_raw()));
        let _ = std::fs::remove_dir_all(folders.join(callsheet_os::process::Process::current().label()));
    });
}

/// The first `SIGTERM` has it retire, and a later one has it leave at once.
async fn await_end(
    worker: &Worker,
    mut end: Receiver<Error>,
    mut terminate: Signal,
    drain_timeout: Duration,
) -> Ending {
    let mut next = async || {
        poll_fn(|context| match end.poll_recv(context) {
            Poll::Pending => terminate.poll_recv(context).map(|_| None),
            ended => ended,
        })
        .await
    };
    if let Some(reason) = next().await {
        let is_given_up = reason.kind() == ErrorKind::Lost;
        if is_given_up {
            tracing::warn!("starting afresh: {reason}");
            return Ending::GivenUp;
        }
        tracing::info!("stopping: {reason}");
        return Ending::Final;
    }
    tracing::info!("retiring; after {ECHO_TIME:?}, another SIGTERM stops it at once");
    worker.tell(FromWorker::Retiring);
    let began = Instant::now();
    let drained = async {
        loop {
            match next().await {
                None if began.elapsed() < ECHO_TIME => tracing::info!("still retiring, after the same SIGTERM again"),
                ending => return ending,
            }
        }
    };
    match tokio::time::timeout(drain_timeout, drained).await {
        Ok(Some(reason)) => tracing::info!("stopping: {reason}"),
        Ok(None) => {}
        Err(_) => tracing::warn!("stopping before all was handed over, after {drain_timeout:?} (--drain-timeout)"),
    }
    Ending::Final
}

struct Joined {
    file: ConnectionFile,
    session: Arc<Session>,
    endpoint: Endpoint,
    listener: TcpListener,
    address: SocketAddr,
}

fn enter(options: &Options, mut file: ConnectionFile, origin: &str) -> Result<Joined> {
    let endpoint = options.listening.choose(&mut file, origin)?;
    let (listener, address) = net::bind_endpoint(&endpoint)?;
    let spec = WorkerSpec {
        name: options.name.clone(),
        address,
        pid: std::process::id(),
        threads: options.threads,
        memory_limit: options.memory.limit,
        resources: options.resources.clone(),
        functions: linked_functions(),
        platform: Platform::here(),
        python: options.python.as_ref().map(|python| python.version.clone()),
        packages: options.python.as_ref().map(|python| python.packages.clone()).unwrap_or_default(),
    };
    let session = Session::join(&file, origin, Role::Worker(Box::new(spec)), Some(options.patience))?;
    Ok(Joined { file, session, endpoint, listener, address })
}

fn join(options: &Options) -> Result<Joined> {
    let (began, mut last_complaint) = (Instant::now(), None);
    loop {
        let found = options.scheduler.read();
        let error = match found.clone().and_then(|(file, origin)| enter(options, file, &origin)) {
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
