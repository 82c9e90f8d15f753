//! `callsheet demo`: the parameter-server job, with progress, checks and timings.

mod chaos;
pub(crate) mod job;
mod shuffle;

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use callsheet::prelude::*;
use callsheet::{Error, Result};
use indicatif::{ProgressBar, ProgressStyle};
use job::{BLOCK_ROWS, COLUMNS, ParameterServer, check_updates, submit_training};
use serde::Serialize;

use crate::cli::{ClusterChoice, output};
use crate::machine;

const DEFAULT_ROWS: usize = 500_000;
const ROW_BYTES: u64 = (COLUMNS * size_of::<f64>()) as u64;
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// Rows of 1,000 numbers each [default: 500000, or fewer to fit a quarter of free memory]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    rows: Option<u64>,
    /// Run once, even at a terminal
    #[arg(long)]
    once: bool,
    /// On a cluster of its own, kill the parameter server's host, the scheduler and another worker during training
    #[arg(long, conflicts_with = "scheduler_file")]
    chaos: bool,
    /// Print each round's figures as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(Serialize)]
struct Figures {
    blocks: usize,
    updates: usize,
    generate_s: f64,
    train_s: f64,
    fetch_us: f64,
    transferred_bytes: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kills: Vec<chaos::Kill>,
}

pub fn run(options: &Options) -> Result<()> {
    let say = |text: String| if options.json { Ok(writeln!(std::io::stderr(), "{text}")?) } else { output::line(text) };
    let arena = options.chaos.then(chaos::Arena::start).transpose()?;
    let client = match &arena {
        Some(arena) => arena.cluster.client()?,
        None => options.cluster.named().map_or_else(Client::from_env, Client::connect)?,
    };
    client.workers_joined(1).wait_timeout(Duration::from_secs(1)).or_else(|_| {
        say("Waiting for a worker; start one with `callsheet worker`.".into())?;
        client.workers_joined(1).wait()
    })?;
    let status = client.status().wait()?;
    let free = machine::memory().available;
    let fitting = ((free / 4 / ROW_BYTES) as usize / BLOCK_ROWS).max(1) * BLOCK_ROWS;
    let rows = options.rows.map_or(DEFAULT_ROWS.min(fitting), |rows| rows as usize);
    if options.rows.is_none() && rows < DEFAULT_ROWS {
        say(format!(
            "Using {rows} rows instead of {DEFAULT_ROWS}, to fit a quarter of free memory; --rows sets the size."
        ))?;
    }
    let (size, room) = (
        rows as u64 * ROW_BYTES,
        status.workers.iter().fold(0, |room, worker| worker.memory_limit.saturating_add(room)),
    );
    if size > room {
        let (size, room) = (output::bytes(size), output::bytes(room));
        return Err(Error::other(format!(
            "{rows} rows take {size}, but the workers' memory limits add up to {room}; lower --rows"
        )));
    }
    if let Some(link) = &status.dashboard {
        say(format!("Dashboard: {link}"))?;
    }
    let workers = match status.workers.len() {
        1 => "1 worker".to_owned(),
        count => format!("{count} workers"),
    };
    say(format!("{rows} x {COLUMNS} random numbers ({}) on {workers}", output::bytes(size)))?;
    client.name_job("callsheet demo");
    let repeats = !options.once && std::io::stdout().is_terminal();
    if repeats {
        say("Repeating until Ctrl-C.".into())?;
    }
    loop {
        let figures = round(&client, rows, options.chaos, &say)?;
        if options.json { output::json(&figures) } else { output::line(describe(&figures)) }?;
        if !repeats {
            return Ok(());
        }
        std::thread::sleep(PAUSE_BETWEEN_ROUNDS);
    }
}

fn round(client: &Client, rows: usize, has_chaos: bool, say: &dyn Fn(String) -> Result<()>) -> Result<Figures> {
    let (log, began) = (shuffle::Log::from_now(client)?, Instant::now());
    let x = client.random((rows, COLUMNS), (BLOCK_ROWS, COLUMNS)).submit();
    let blocks = x.futures();
    follow(client, "generating", &blocks)?;
    let generate_s = began.elapsed().as_secs_f64();

    let durability = if has_chaos { Durability::Logged } else { Durability::Plain };
    let server = ParameterServer::spawn(&client.with_durability(durability), COLUMNS, blocks.len())?;
    client.ready(&server).wait()?;
    let began = Instant::now();
    let (steps, kills) = match has_chaos {
        true => chaos::train(client, &blocks, &server, say)?,
        false => (submit_training(client, &blocks, 0, &server), Vec::new()),
    };
    follow(client, "training", &steps)?;
    let mut fetches = client.gather(steps)?;
    let train_s = began.elapsed().as_secs_f64();

    let updates = check_updates(&server)?;
    if !server.get_data().wait()?.iter().all(|parameter| parameter.is_finite() && *parameter != 0.0) {
        return Err(Error::other("the check failed: some parameters were not trained"));
    }
    let moved = &blocks[..blocks.len().min(shuffle::BLOCKS_MAX)];
    let transferred_bytes = shuffle::run(client, moved, log, &progress_bar("moving", moved.len()))?;
    Ok(Figures {
        blocks: blocks.len(),
        updates,
        generate_s,
        train_s,
        fetch_us: median(&mut fetches),
        transferred_bytes,
        kills,
    })
}

fn follow<T>(client: &Client, step: &'static str, futures: &[Remote<T>]) -> Result<()> {
    let progress = progress_bar(step, futures.len());
    progress.wrap_iter(client.as_completed(futures)).try_for_each(|(_, future)| client.wait([future]))
}

fn progress_bar(step: &'static str, blocks: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:>10} {bar:40} {pos}/{len} blocks").expect("the template is valid");
    ProgressBar::new(blocks as u64).with_style(style).with_message(step)
}

pub(crate) fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

fn describe(figures: &Figures) -> String {
    let Figures { blocks, updates, generate_s, train_s, fetch_us, transferred_bytes, .. } = *figures;
    format!(
        "generated {blocks} blocks in {generate_s:.2} s; trained in {train_s:.2} s ({updates} updates, each applied once; median fetch \
         {fetch_us:.0} µs); moved {} between workers; checks passed",
        output::bytes(transferred_bytes)
    )
}
