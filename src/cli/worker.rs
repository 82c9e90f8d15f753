//! `callsheet worker`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::process::Liveness;
use callsheet_os::signals;
use callsheet_protocol::messages::RESOURCE_UNIT;
use callsheet_runtime::Session;
use callsheet_worker::{Ending, GPU_RESOURCE, Listening, MemoryOptions, Python, Scheduler};
use clap::value_parser;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::ClusterChoice;
use super::network::{self, Binding};
use crate::allocation::Share;
use crate::launch::{self, LaunchCommand};
use crate::machine::{THREADS_MAX, cores, memory, threads_for_each_of};
use crate::supervised::Supervised;
use crate::{Error, ErrorKind, Result};

const NAME_CHARACTERS_MAX: usize = 200;
const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Options {
    /// The scheduler's tcp://HOST:PORT or tls://HOST:PORT, with the secret in $CALLSHEET_TOKEN or the default connection file
    #[arg(conflicts_with = "scheduler_file")]
    address: Option<String>,
    /// The interpreter for Python tasks [default: the one that this command was installed with, if any]
    #[arg(long, value_name = "PATH")]
    python: Option<OsString>,
    /// Tasks that each worker runs at once [default: the cores, shared among --nworkers]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(THREADS_MAX)))]
    nthreads: Option<u32>,
    /// Worker processes to start; one that dies is started again [default: this process is the one worker]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    nworkers: Option<u32>,
    /// The worker's name; several get -0, -1 and so on added
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Memory for each worker and its executors, such as 4GB or 0.25 of the machine's; 0 for no limit
    /// [default: its threads' share of the machine's memory, or of its control group's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_limit, overrides_with = "memory_limit")]
    memory_limit: Option<u64>,
    /// Where results spill to when memory is short [default: the system's temporary folder]
    #[arg(long, value_name = "DIR", overrides_with = "local_directory")]
    local_directory: Option<PathBuf>,
    /// Disk space that each worker may spill to, such as 100GB; 0 for no spilling [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, overrides_with = "spill_limit")]
    spill_limit: Option<u64>,
    /// What each worker offers, such as GPU=1 or "GPU=2,LICENCE=1" [default: its share of the NVIDIA GPUs]
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = parse_resources)]
    resources: Vec<BTreeMap<String, u64>>,
    /// Seconds to wait for a scheduler that has not started yet, or has been lost
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    death_timeout: u64,
    /// Seconds that a worker may take, after SIGTERM, to finish its tasks and hand over its results and actors
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = super::parse_seconds)]
    drain_timeout: Duration,
    /// Seconds after the start of this process at which it drains, as on SIGTERM [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = super::parse_seconds)]
    lifetime: Option<Duration>,
    #[arg(long, hide = true, default_value = "0/1", conflicts_with = "nworkers")]
    gpu_share: Share,
    /// When its parent has gone, it stays until the scheduler has had the backups written to disk
    #[arg(long, hide = true)]
    outlast_scheduler: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
    #[command(flatten)]
    binding: Binding,
    /// The address that others reach it at, if not its own, as behind a NAT; PORT stands for the first of --port
    #[arg(long, value_name = "HOST[:PORT]", value_parser = network::parse_advertised, help_heading = "Network")]
    advertise: Option<SocketAddr>,
}

fn parse_name(text: &str) -> Result<String, String> {
    let is_fine = (1..=NAME_CHARACTERS_MAX).contains(&text.chars().count()) && !text.contains(char::is_control);
    is_fine.then(|| text.to_owned()).ok_or(format!("expected 1 to {NAME_CHARACTERS_MAX} printable characters"))
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    match text.trim().parse::<ByteSize>() {
        Ok(ByteSize(bytes)) if bytes > 0 || text.trim() == "0" => Ok(bytes),
        _ => Err("expected a size such as 4GB, 512MiB or 1000000"),
    }
}

fn parse_memory_limit(text: &str) -> Result<u64, &'static str> {
    match text.trim().parse::<f64>() {
        Ok(0.0) => Ok(u64::MAX),
        Ok(fraction @ 0.0..=1.0) => Ok((fraction * memory().total as f64) as u64),
        Ok(bytes @ 1.0..) => Ok(bytes as u64),
        _ => parse_size(text),
    }
}

/// Beyond what there is, the kernel would kill the worker before it had spilled anything.
fn attainable(limit: u64) -> u64 {
    let total = memory().total;
    if limit == u64::MAX || limit <= total {
        return limit;
    }
    let [asked, there_is] = [limit, total].map(|bytes| ByteSize(bytes).display().si());
    tracing::warn!("--memory-limit {asked} is more than this machine or control group has, so it is {there_is}");
    total
}

pub(super) fn parse_resources(text: &str) -> Result<BTreeMap<String, u64>, &'static str> {
    let parse = |pair: &str| {
        let (name, amount) = pair.split_once('=').filter(|(name, _)| !name.is_empty())?;
        let amount = amount.parse::<f64>().ok().filter(|amount| (0.0..=1e15).contains(amount))?;
        Some((name.to_owned(), (amount * RESOURCE_UNIT).round() as u64))
    };
    let pairs = text.split([',', ' ']).filter(|pair| !pair.is_empty());
    pairs.map(parse).collect::<Option<_>>().ok_or("expected NAME=AMOUNT with an amount from 0 to 1e15, such as GPU=1")
}

pub fn run(options: &Options) -> Result<()> {
    signals::outlive(signals::WARNINGS);
    let count = options.nworkers.unwrap_or(1);
    let threads = options.nthreads.unwrap_or_else(|| threads_for_each_of(count));
    let all_threads = cores().max(threads * count);
    let resources: BTreeMap<_, _> =
        options.resources.iter().flatten().map(|(name, amount)| (name.clone(), *amount)).collect();
    let mut worker = callsheet_worker::Options {
        scheduler: options
            .address
            .clone()
            .map_or_else(|| options.cluster.path().map(Scheduler::File), |address| Ok(Scheduler::Address(address)))?,
        listening: listening(options)?,
        own_program: LaunchCommand::own_executor(),
        python: options.python.clone().map(examine_python).transpose()?.or_else(launch::own_python),
        patience: Duration::from_secs(options.death_timeout),
        drain_timeout: options.drain_timeout,
        name: options.name.clone(),
        threads,
        memory: MemoryOptions {
            limit: options
                .memory_limit
                .map_or_else(|| memory().total / u64::from(all_threads) * u64::from(threads), attainable),
            local_directory: options.local_directory.clone(),
            spill_limit: options.spill_limit.unwrap_or(u64::MAX),
            release_spares: crate::allocator::release_spares,
        },
        gpus: options.gpu_share.of_gpus(resources.get(GPU_RESOURCE).copied()),
        resources: resources.into_iter().collect(),
    };
    if let Some(lifetime) = options.lifetime {
        crate::lifetime::end_at(lifetime)?;
    }
    if options.nworkers.is_some() {
        return supervise(count, &worker);
    }
    let gpus = worker.gpus.as_ref().map_or(0, Vec::len);
    if gpus > 0 && !worker.resources.iter().any(|(name, _)| name == GPU_RESOURCE) {
        worker.resources.push((GPU_RESOURCE.into(), gpus as u64 * RESOURCE_UNIT as u64));
    }
    crate::jobs::Host::declare(&worker);
    let on_joined = |session: &Arc<Session>, stop: Box<dyn Fn() + Send + Sync>| {
        let outlasted = options.outlast_scheduler.then(|| Arc::clone(session));
        launch::before_ending_with_parent(move || {
            if let Some(session) = outlasted.as_ref() {
                await_scheduler_end(session);
            }
            stop();
        });
    };
    match callsheet_worker::run(&worker, on_joined)? {
        Ending::Final => Ok(()),
        Ending::GivenUp => Err(launch::start_afresh()),
    }
}

fn await_scheduler_end(session: &Session) {
    let (began, scheduler) = (Instant::now(), session.control().terms().scheduler);
    while scheduler.liveness() != Liveness::Ended && began.elapsed() < callsheet_scheduler::STOP_PATIENCE {
        std::thread::sleep(LOOK_EVERY);
    }
}

fn listening(Options { binding, advertise, .. }: &Options) -> Result<Listening> {
    if advertise.is_some_and(|address| address.port() > 0)
        && binding.port.as_ref().is_none_or(|ports| *ports.start() == 0)
    {
        return Err(Error::new(ErrorKind::Invalid, "an advertised port must lead to a known one; pass --port too"));
    }
    Ok(Listening { host: binding.host()?, ports: binding.port.clone(), advertised: *advertise })
}

/// Asks an interpreter for its version, which also shows that it has the package.
fn examine_python(interpreter: OsString) -> Result<Python> {
    let unusable = |why: &str| {
        let path = interpreter.display();
        Error::new(
            ErrorKind::Invalid,
            format!("--python {path} cannot be used: {why}; name a Python in which `pip install` has put callsheet"),
        )
    };
    let arguments = launch::python_arguments("callsheet._executor");
    let asked = Command::new(&interpreter).args(arguments).arg("--version").stdin(Stdio::null()).output();
    let answer = asked.map_err(|error| unusable(&error.to_string()))?;
    let last_line =
        |bytes: &[u8]| String::from_utf8_lossy(bytes).lines().last().unwrap_or("it printed nothing").to_owned();
    if !answer.status.success() || answer.stdout.is_empty() {
        return Err(unusable(&last_line(&answer.stderr)));
    }
    let described = serde_json::from_str(&last_line(&answer.stdout));
    let (version, packages) = described.map_err(|_| unusable("it has another release of callsheet"))?;
    Ok(launch::python(interpreter, version, packages))
}

/// Runs workers as children, until all have ended for good. They retire when this process gets `SIGTERM`.
fn supervise(count: u32, worker: &callsheet_worker::Options) -> Result<()> {
    let command = LaunchCommand::this_program()?;
    let start = |index| {
        let mut words = vec![
            "worker".to_owned(),
            format!("--nthreads={}", worker.threads),
            format!("--gpu-share={index}/{count}"),
            format!("--memory-limit={}", worker.memory.limit),
            format!("--spill-limit={}", worker.memory.spill_limit),
            format!("--death-timeout={}", worker.patience.as_secs()),
            format!("--drain-timeout={}", worker.drain_timeout.as_secs_f64()),
        ];
        let suffix = if count > 1 { format!("-{index}") } else { String::new() };
        words.extend(worker.name.iter().map(|name| format!("--name={name}{suffix}")));
        words.extend(
            worker
                .resources
                .iter()
                .map(|(name, amount)| format!("--resources={name}={}", *amount as f64 / RESOURCE_UNIT)),
        );
        let mut words: Vec<OsString> = words.into_iter().map(OsString::from).collect();
        words.extend(worker.python.iter().flat_map(|python| ["--python".into(), python.launch.program.clone()]));
        words.extend(worker.memory.local_directory.iter().flat_map(|path| ["--local-directory".into(), path.into()]));
        words.extend(network::words(&worker.listening));
        match &worker.scheduler {
            Scheduler::File(path) => words.extend(["--scheduler-file".into(), path.into()]),
            Scheduler::Address(address) => words.push(address.into()),
        }
        Supervised::start(&command, words, format!("worker {index} of {count}"), true)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    let children = Arc::new((0..count).map(start).collect::<Result<Vec<_>>>()?);
    tracing::info!(count, threads = worker.threads, "started the workers");
    let signalled = Arc::clone(&children);
    std::thread::Builder::new().spawn(move || {
        while runtime.block_on(terminate.recv()).is_some() {
            signalled.iter().for_each(Supervised::terminate);
        }
    })?;
    // One that SIGTERM itself ended was still starting, and had nothing to hand over.
    let is_clean = |status: ExitStatus| status.success() || status.signal() == Some(Signal::TERM.as_raw());
    let failures = children.iter().filter(|child| !child.ending(Duration::MAX).is_some_and(is_clean)).count();
    match failures {
        0 => Ok(()),
        _ => Err(Error::new(ErrorKind::Failed, format!("{failures} of {count} workers failed or were killed"))),
    }
}
