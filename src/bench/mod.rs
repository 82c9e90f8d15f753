//! `callsheet bench`: times the engine on two workers of one thread, beside what the bare machine can do.

mod actors;
mod capacity;
mod crowd;
mod data;
mod faults;
mod feeder;
mod footprint;
pub(crate) mod limits;
mod numerics;
mod spill;
mod tables;
mod tasks;
mod topics;
mod viewers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use callsheet::prelude::*;
use callsheet::{Error, Result};
use clap::ValueEnum;
use serde_json::{Map, Value};

use crate::cli::output;
use crate::demo::median;

/// Each workload is repeated for this long, and at least [`REPEATS_MIN`] times.
const REPEAT_FOR: Duration = Duration::from_secs(1);
const REPEATS_MIN: usize = 3;
/// Set by `--once`, for every workload of this process.
static RUNS_ONCE: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Options {
    /// The workloads to run [default: all but capacity and topics]
    #[arg(value_name = "NAME")]
    names: Vec<Workload>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Time each workload once, as the peers' scripts do, in place of a median of three or more
    #[arg(long)]
    once: bool,
    /// The blocks of param_server, of 8 MB each
    #[arg(long, value_name = "N", default_value = "500", value_parser = clap::value_parser!(u32).range(2..))]
    blocks: u32,
    /// The rows of numerics
    #[arg(long, value_name = "N", default_value = "2000000", value_parser = clap::value_parser!(u32).range(100_000..))]
    rows: u32,
    /// The workers of crowd
    #[arg(long, value_name = "N", default_value = "10000", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    simulated_workers: u32,
    #[command(flatten)]
    topics: topics::Options,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Workload {
    /// One task at a time
    RoundTrip,
    /// 10,000 tasks, by `map` and by `submit`
    Throughput,
    /// A tree of additions over 4,096 leaves
    Tree,
    /// Tasks in executors, beside the same tasks linked into the workers
    Executor,
    /// Calls to an actor, one at a time and in a burst
    Actor,
    /// Replies of 8 kB and of 200 MB from an actor
    ActorReply,
    /// Calls to a logged actor, beside calls to a plain one
    Logged,
    /// The return of a logged actor with 1 MB of state whose host is killed
    Recovery,
    /// 100,000 tasks with and without the scheduler's journal
    Journal,
    /// The return of a scheduler that is killed with 1,000,000 tasks
    Restart,
    /// 268 MB from one worker to the other
    Transfer,
    /// The same with TLS, beside the same without
    Tls,
    /// One value that tasks on 32 workers need
    Broadcast,
    /// The scheduler's state machine on a graph of blocks and a shuffle, with 10,000 simulated workers and with 10
    Crowd,
    /// 10,000,000 queued tasks, 100,000 actors, a task with 100,000 inputs and a value of 10 GB; it needs 12 GB
    Capacity,
    /// Training against a parameter server, on 4 GB
    ParamServer,
    /// 4 GB persisted and rechunked from rows to columns, on workers limited to 500 MB
    Spill,
    /// Parameter tables: steps of 1,000 keys with Adam, a dense pull, and the memory of ten million keys
    Tables,
    /// 100,000 and 1,000,000 tasks, and the scheduler's memory
    Scale,
    /// Processor time with nothing to do
    Idle,
    /// Both topic trainers, on KOS and on generated corpora. It takes some minutes
    Topics,
    /// 100,000 tasks with and without ten readers of the dashboard
    Viewers,
    /// Statistics, factorisations and models of 2,000,000 rows of 100 columns, and of a CSV file
    Numerics,
    /// Batches from a cached record file, in order and shuffled
    Feeder,
}

/// Figures by name, in the order in which they were measured.
#[derive(Default)]
struct Figures {
    values: Map<String, Value>,
    /// The figure that each is compared with.
    limits: Vec<(&'static str, &'static str)>,
}

impl Figures {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.values.insert(name.to_owned(), value.into());
    }

    fn set_against(&mut self, name: &'static str, value: f64, limit_name: &'static str, limit: f64) {
        self.set(name, value);
        self.set(limit_name, limit);
        self.set(&format!("{name}_ratio"), value / limit);
        self.limits.push((name, limit_name));
    }

    fn print(&self) -> Result<()> {
        let show = |name: &str| match &self.values[name] {
            Value::Number(number) => number.as_f64().map(three_digits).unwrap_or_default(),
            other => other.to_string(),
        };
        let own = self
            .values
            .keys()
            .filter(|name| self.limits.iter().all(|(_, limit)| limit != name) && !name.ends_with("_ratio"));
        let rows = own.map(|name| match self.limits.iter().find(|(figure, _)| figure == name) {
            Some((_, limit)) => {
                [name.clone(), show(name), format!("{limit} = {}", show(limit)), show(&format!("{name}_ratio"))]
            }
            None => [name.clone(), show(name), String::new(), String::new()],
        });
        output::table(["FIGURE", "CALLSHEET", "LIMIT", "RATIO"], rows)
    }
}

fn three_digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize)
}

pub fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        tracing::warn!("this is a debug build; build with --release for figures that mean something");
    }
    RUNS_ONCE.store(options.once, Ordering::Relaxed);
    let mut figures = Figures::default();
    let [start_s] = repeat(|| {
        let (seconds, (_bench, first)) = timed(|| {
            let bench = Bench::start()?;
            let first = bench.client.submit(tasks::inc, 0).wait()?;
            Ok((bench, first))
        })?;
        check(first == 1, "the first task").map(|()| [seconds])
    })?;
    figures.set("start_s", start_s);
    let usual: Vec<_> = Workload::value_variants()
        .iter()
        .copied()
        .filter(|name| !matches!(name, Workload::Capacity | Workload::Topics))
        .collect();
    for workload in if options.names.is_empty() { &usual } else { &options.names } {
        let measure: &dyn Fn(&mut Figures) -> Result<()> = match workload {
            Workload::RoundTrip => &tasks::round_trip,
            Workload::Throughput => &tasks::throughput,
            Workload::Tree => &tasks::tree,
            Workload::Executor => &tasks::executor,
            Workload::Actor => &actors::calls,
            Workload::ActorReply => &actors::replies,
            Workload::Logged => &faults::logged,
            Workload::Recovery => &faults::recovery,
            Workload::Journal => &faults::journal,
            Workload::Restart => &faults::restart,
            Workload::Transfer => &data::transfer,
            Workload::Tls => &data::tls,
            Workload::Broadcast => &data::broadcast,
            Workload::Crowd => &|figures| crowd::cost_per_task(figures, options.simulated_workers),
            Workload::Capacity => &capacity::all,
            Workload::ParamServer => &|figures| data::param_server(figures, options.blocks as usize),
            Workload::Spill => &spill::rechunk,
            Workload::Tables => &tables::tables,
            Workload::Scale => &footprint::scale,
            Workload::Idle => &footprint::idle,
            Workload::Topics => &|figures| topics::run(&options.topics, figures),
            Workload::Viewers => &viewers::viewers,
            Workload::Numerics => &|figures| numerics::numerics(figures, options.rows as usize),
            Workload::Feeder => &feeder::feeder,
        };
        measure(&mut figures)?;
    }
    if options.json { output::json(&figures.values) } else { figures.print() }
}

/// A fresh cluster, so that no workload inherits another's buffers or estimates.
struct Bench {
    client: Client,
    cluster: LocalCluster,
}

impl Bench {
    fn start() -> Result<Self> {
        let cluster = LocalCluster::builder().with_n_workers(2).with_threads_per_worker(1).start()?;
        Ok(Self { client: cluster.client()?, cluster })
    }

    fn warm() -> Result<Self> {
        let bench = Self::start()?;
        bench.client.wait(bench.client.map(tasks::inc, 0..200))?;
        Ok(bench)
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let began = Instant::now();
    work().map(|result| (began.elapsed().as_secs_f64(), result))
}

/// The median time of `count` steps, in microseconds.
fn median_us(count: u64, mut step: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let times = (0..count).map(|index| timed(|| step(index)).map(|(seconds, ())| seconds * 1e6));
    Ok(median(&mut times.collect::<Result<Vec<_>>>()?))
}

/// The median of each figure. A limit is measured in the same rounds as its figure, since machines drift.
fn repeat<const N: usize>(mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let (began, mut rounds) = (Instant::now(), vec![round()?]);
    while !RUNS_ONCE.load(Ordering::Relaxed) && (rounds.len() < REPEATS_MIN || began.elapsed() < REPEAT_FOR) {
        rounds.push(round()?);
    }
    Ok(std::array::from_fn(|figure| median(&mut rounds.iter().map(|round| round[figure]).collect::<Vec<_>>())))
}

fn need_memory(workload: &str, bytes: u64) -> Result<()> {
    if crate::machine::memory().available >= bytes {
        return Ok(());
    }
    let gigabytes = bytes as f64 / 1e9;
    Err(Error::other(format!(
        "{workload} needs {gigabytes:.1} GB of free memory; name the other workloads to leave it out"
    )))
}

fn check(is_right: bool, what: &str) -> Result<()> {
    if is_right { Ok(()) } else { Err(Error::other(format!("{what} gave a wrong result"))) }
}
