//! `callsheet worker`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use bytesize::ByteSize;
use callsheet_protocol::messages::RESOURCE_UNIT;
use clap::value_parser;

use super::ClusterChoice;
use crate::launch::LaunchCommand;
use crate::machine::{cores, memory, threads_for_each_of};
use crate::{Error, ErrorKind, Result};

const NAME_CHARACTERS_MAX: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// Tasks that each worker runs at once [default: the cores, shared among --nworkers]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    nthreads: Option<u32>,
    /// Worker processes to start
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    nworkers: u32,
    /// The worker's name; several get -0, -1 and so on added
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Results that each worker should hold at most, such as 4GB; 0 for no limit [default: its threads' share of the
    /// machine's memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, overrides_with = "memory_limit")]
    memory_limit: Option<u64>,
    /// What each worker offers, such as GPU=1 or "GPU=2,LICENCE=1"
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = parse_resources)]
    resources: Vec<BTreeMap<String, u64>>,
    /// Seconds to wait for a scheduler that has not started yet
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    death_timeout: u64,
    #[command(flatten)]
    cluster: ClusterChoice,
}

fn parse_name(text: &str) -> Result<String, String> {
    let is_fine = (1..=NAME_CHARACTERS_MAX).contains(&text.chars().count()) && !text.contains(char::is_control);
    is_fine.then(|| text.to_owned()).ok_or(format!("expected 1 to {NAME_CHARACTERS_MAX} printable characters"))
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    match text.trim().parse::<ByteSize>() {
        Ok(ByteSize(0)) if text.trim() == "0" => Ok(u64::MAX),
        Ok(ByteSize(bytes @ 1..)) => Ok(bytes),
        _ => Err("expected a size such as 4GB, 512MiB or 1000000"),
    }
}

fn parse_resources(text: &str) -> Result<BTreeMap<String, u64>, &'static str> {
    let parse = |pair: &str| {
        let (name, amount) = pair.split_once('=').filter(|(name, _)| !name.is_empty())?;
        let amount = amount.parse::<f64>().ok().filter(|amount| (0.0..=1e15).contains(amount))?;
        Some((name.to_owned(), (amount * RESOURCE_UNIT).round() as u64))
    };
    let pairs = text.split([',', ' ']).filter(|pair| !pair.is_empty());
    pairs.map(parse).collect::<Option<_>>().ok_or("expected NAME=AMOUNT with an amount from 0 to 1e15, such as GPU=1")
}

pub fn run(options: &Options) -> Result<()> {
    let threads = options.nthreads.unwrap_or_else(|| threads_for_each_of(options.nworkers));
    let all_threads = cores().max(threads * options.nworkers);
    let resources: BTreeMap<_, _> =
        options.resources.iter().flatten().map(|(name, amount)| (name.clone(), *amount)).collect();
    let worker = callsheet_worker::Options {
        scheduler_file: options.cluster.path()?,
        patience: Duration::from_secs(options.death_timeout),
        name: options.name.clone(),
        threads,
        memory_limit: options
            .memory_limit
            .unwrap_or_else(|| memory().total / u64::from(all_threads) * u64::from(threads)),
        resources: resources.into_iter().collect(),
    };
    if options.nworkers == 1 { callsheet_worker::run(&worker) } else { supervise(options.nworkers, &worker) }
}

/// Runs several workers as children, until all have ended.
fn supervise(count: u32, worker: &callsheet_worker::Options) -> Result<()> {
    let command = LaunchCommand::this_program()?;
    let start = |index| {
        let mut words = vec![
            "worker".to_owned(),
            format!("--nthreads={}", worker.threads),
            format!("--memory-limit={}", worker.memory_limit),
            format!("--death-timeout={}", worker.patience.as_secs()),
        ];
        words.extend(worker.name.iter().map(|name| format!("--name={name}-{index}")));
        words.extend(
            worker
                .resources
                .iter()
                .map(|(name, amount)| format!("--resources={name}={}", *amount as f64 / RESOURCE_UNIT)),
        );
        let file = ["--scheduler-file".into(), worker.scheduler_file.clone().into()];
        command.start(&words.into_iter().map(OsString::from).chain(file).collect::<Vec<_>>())
    };
    let mut children = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    tracing::info!(count, threads = worker.threads, "started the workers");
    let mut failures = 0;
    for child in &mut children {
        // Waiting would close the pipe that keeps the child alive.
        let _lifeline = child.0.stdin.take();
        failures += u32::from(!child.0.wait()?.success());
    }
    match failures {
        0 => Ok(()),
        _ => Err(Error::new(ErrorKind::Failed, format!("{failures} of {count} workers failed or were killed"))),
    }
}
