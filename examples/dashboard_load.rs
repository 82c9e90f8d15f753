//! Gives the dashboard something to show, and `benches/dashboard.mjs` something to measure.
//!
//! | Arguments | Load |
//! |---|---|
//! | `training BLOCKS` | Loads, mixes and trains on blocks, with a parameter server that keeps up. The default. |
//! | `bottleneck BLOCKS` | The same, with a server that does not. |
//! | `trouble TEXT` | Tasks that print, fail and wait for a resource, all with that text, until the job is cancelled. |
//! | `transfers SECONDS` | Passes values of mixed sizes between the workers, with some actor calls. |
//! | `board TEXT` | Trains in rounds, and shows curves and tables with that text, until the job is cancelled. |
//! | `stages NAME` | A job of that name, in spans, which keeps a thread and an actor busy until it is cancelled. |
//! | `durable` | Starts a logged actor, which stays. |
//! | `tasks COUNT` | Runs that many empty tasks, and prints how many ran per second. |

use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use callsheet::board::{Board, Cell};
use callsheet::prelude::*;
use callsheet::{Error, ErrorKind};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const BLOCK_LENGTH: usize = 2_000_000;
const USAGE: &str = "usage: dashboard_load training BLOCKS | bottleneck BLOCKS | trouble TEXT | transfers SECONDS \
                     | board TEXT | stages NAME | durable | tasks COUNT";

#[derive(serde::Serialize, serde::Deserialize)]
struct Tally(usize);

#[callsheet::actor]
impl Tally {
    fn new() -> Self {
        Self(0)
    }

    fn add(&mut self, amount: usize) {
        self.0 += amount;
    }

    fn ponder(&self, seconds: u64) {
        sleep(Duration::from_secs(seconds));
    }
}

#[callsheet::task]
fn produce(length: usize) -> Array1<f64> {
    Array1::zeros(length)
}

#[callsheet::task]
fn consume(values: Array1<f64>, tally: Handle<Tally>) {
    tally.add(values.len());
}

#[callsheet::task]
fn nothing(_index: u64) {}

struct ParameterServer {
    weights: Array1<f64>,
    effort_ms: u64,
}

#[callsheet::actor]
impl ParameterServer {
    fn new(effort_ms: u64) -> Self {
        Self { weights: Array1::zeros(1_000), effort_ms }
    }

    fn weights(&self) -> Array1<f64> {
        self.weights.clone()
    }

    fn update(&mut self, step: f64) {
        work_for(self.effort_ms);
        self.weights += step;
    }
}

/// Sleeps, so that a small machine can play a large cluster.
fn work_for(about_ms: u64) {
    let spread =
        SmallRng::seed_from_u64(UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos().into()).random::<f64>();
    sleep(Duration::from_millis(about_ms).mul_f64(0.5 + spread));
}

/// Not zeros, which would take no memory until written to.
fn filled_block() -> Array1<f64> {
    Array1::from([1.0].repeat(BLOCK_LENGTH))
}

#[callsheet::task]
fn load(_index: usize) -> Array1<f64> {
    work_for(200);
    filled_block()
}

#[callsheet::task]
fn mix(left: ArrayView1<f64>, right: ArrayView1<f64>) -> Array1<f64> {
    work_for(120);
    if left[0] < right[0] { left.to_owned() } else { right.to_owned() }
}

#[callsheet::task]
fn train(block: ArrayView1<f64>, server: Handle<ParameterServer>) -> callsheet::Result<f64> {
    let step = server.weights().wait()?[0] - block[0];
    work_for(250);
    server.update(step).wait()?;
    Ok(step)
}

#[callsheet::task]
fn score(steps: Vec<&f64>) -> f64 {
    work_for(300);
    steps.into_iter().sum()
}

#[callsheet::task]
fn parse(text: String, row: u32) -> callsheet::Result<usize> {
    println!("reading {text}");
    Err(Error::other(format!("row {row} holds {text}")))
}

fn run_training(client: &Client, blocks: usize, effort_ms: u64) -> callsheet::Result<()> {
    let server = ParameterServer::spawn(client, effort_ms)?;
    let loaded = client.map(load, 0..blocks);
    let mixed = client.map(mix, loaded.iter().zip(loaded.iter().cycle().skip(3)));
    let steps = client.map(train, mixed.iter().map(|block| (block, &server)));
    let scores: Vec<_> = steps.chunks(8).map(|steps| client.submit(score, steps.to_vec())).collect();
    drop((loaded, mixed, steps));
    client.wait(&scores)
}

fn make_trouble(client: &Client, text: &str) -> callsheet::Result<()> {
    let tally = Tally::spawn_named(client, text)?;
    let values = client.submit(produce, BLOCK_LENGTH);
    client.submit(consume, (&values, &tally)).wait()?;
    let _failures = client.with_isolation(true).with_retries(1).map(parse, (1..=3).map(|row| (text.to_owned(), row)));
    let stuck = client.with_resource(text, 1.0).submit(produce, 1_usize);
    client.submit(consume, (&stuck, &tally)).wait()
}

#[inline(never)]
fn count_primes(below: u64) -> usize {
    (2..below).filter(|number| (2..*number).all(|divisor| number % divisor != 0)).count()
}

#[callsheet::task]
fn search(_block: ArrayView1<f64>) {
    println!("\x1b[1;31msearching\x1b[0m");
    while !callsheet::is_cancelled() {
        std::hint::black_box(count_primes(std::hint::black_box(500)));
        // A test's machine has other things to do.
        sleep(Duration::from_millis(4));
    }
}

fn run_stages(client: &Client, name: &str) -> callsheet::Result<()> {
    client.name_job(name);
    let loading = client.with_span("prepare");
    let blocks: Vec<_> = (0..9).map(|part| loading.with_span(&format!("part {part}")).submit(load, part)).collect();
    client.wait(&blocks)?;
    let tally = Tally::spawn(client)?;
    let _pondering = [3_600, 0, 0].map(|seconds| tally.ponder(seconds));
    client.with_span("work").with_isolation(true).submit(search, &blocks[0]).wait()
}

fn move_values(client: &Client, duration: Duration) -> callsheet::Result<()> {
    let workers: Vec<_> = client.status().wait()?.workers.iter().map(|one| client.with_workers([&one.name])).collect();
    if workers.len() < 2 {
        return Err(Error::new(ErrorKind::Invalid, "transfers need two workers; start another"));
    }
    let tally = Tally::spawn(client)?;
    let mut random = SmallRng::seed_from_u64(1);
    let began = Instant::now();
    while began.elapsed() < duration {
        let wave: Vec<_> = (0..random.random_range(1..=workers.len()))
            .map(|_| {
                // Early workers send more, so that the links differ.
                let from = random.random_range(0..workers.len()).min(random.random_range(0..workers.len()));
                let to = (from + random.random_range(1..workers.len())) % workers.len();
                let values = workers[from].submit(produce, 1_usize << random.random_range(17..23));
                workers[to].submit(consume, (&values, &tally))
            })
            .collect();
        client.wait(&wave)?;
        sleep(Duration::from_millis(random.random_range(0..40)));
    }
    Ok(())
}

struct Shard {
    index: u64,
    rows: u64,
}

#[callsheet::actor]
impl Shard {
    fn new(index: u64) -> Self {
        Self { index, rows: 0 }
    }

    /// The third shard gets five times its share.
    fn grow(&mut self) {
        let added = if self.index == 2 { 5_000 } else { 1_000 };
        self.rows += added;
        let cells = [
            ("Rows", Cell::count(self.rows)),
            ("Memory", Cell::bytes(self.rows * 200)),
            ("Traffic", Cell::bytes_per_second(4e7 + 3e6 * self.index as f64)),
            ("Staleness", Cell::number(1.0 + self.index as f64 / 8.0)),
        ];
        Board::current().table("Shards").set(format!("shard {}", self.index), cells);
    }
}

#[callsheet::task]
fn descend(block: ArrayView1<f64>, trainer: u32, round: u32) {
    let loss = Board::current().curve("Loss").with_x_label("step").with_log_y(true).line(format!("trainer {trainer}"));
    let mut random = SmallRng::seed_from_u64((2 * round + trainer).into());
    for step in (100 * round..100 * (round + 1)).map(f64::from) {
        loss.point(
            step,
            block[0] * f64::from(1 + trainer) * (0.9 + random.random::<f64>() / 5.0) / (1.0 + step / 50.0),
        );
    }
}

fn fill_board(client: &Client, text: &str) -> callsheet::Result<()> {
    let workers: Vec<_> = client.status().wait()?.workers.iter().map(|one| client.with_workers([&one.name])).collect();
    let shards = (0..4).map(|index| Shard::spawn(client, index)).collect::<callsheet::Result<Vec<_>>>()?;
    let (board, began) = (client.board(), Instant::now());
    let perplexity = board.curve("Perplexity").with_x_label("training seconds").with_y_label("held out").line(text);
    board.table("Topics").set("topic 10", [("Top words", Cell::text(text)), ("Weight", Cell::share(0.25))]);
    board.table("Topics").set("topic 9", [("Top words", Cell::text("sea whale ship")), ("Weight", Cell::share(0.75))]);
    for round in 0.. {
        let timed = board.round(format!("round {round}"));
        let sides = workers.iter().zip(workers.iter().rev()).zip(0..2);
        client.wait(
            sides.map(|((from, to), trainer)| to.submit(descend, (from.submit(load, 0_usize), trainer, round))),
        )?;
        client.wait(shards.iter().map(|shard| shard.grow()))?;
        timed.end();
        let held_out = if round == 3 { f64::NAN } else { 1_500.0 + 2_000.0 / f64::from(round + 1) };
        perplexity.point(began.elapsed().as_secs_f64(), held_out);
        work_for(150);
    }
    Ok(())
}

#[callsheet::main]
fn main() -> callsheet::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let amount = arguments.get(1).and_then(|amount| amount.parse::<usize>().ok());
    let client = Client::from_env()?;
    match (arguments.first().map(String::as_str), amount) {
        (None, _) => run_training(&client, 2, 0),
        (Some("training"), Some(blocks)) => run_training(&client, blocks, 8),
        (Some("bottleneck"), Some(blocks)) => run_training(&client, blocks, 400),
        (Some("trouble"), _) if arguments.len() == 2 => make_trouble(&client, &arguments[1]),
        (Some("board"), _) if arguments.len() == 2 => fill_board(&client, &arguments[1]),
        (Some("stages"), _) if arguments.len() == 2 => run_stages(&client, &arguments[1]),
        (Some("durable"), None) => Tally::spawn_named(&client.with_durability(Durability::Logged), "tally").map(drop),
        (Some("transfers"), Some(seconds)) => move_values(&client, Duration::from_secs(seconds as u64)),
        (Some("tasks"), Some(count)) => {
            let began = Instant::now();
            client.wait(client.map(nothing, 0..count as u64))?;
            println!("{:.0}", count as f64 / began.elapsed().as_secs_f64());
            Ok(())
        }
        _ => Err(Error::new(ErrorKind::Invalid, USAGE)),
    }
}
