//! Gives the dashboard something to show, and `benches/dashboard.mjs` something to measure.
//!
//! `dashboard_load transfers SECONDS` passes values of mixed sizes between the workers, with some actor calls.
//! `dashboard_load tasks COUNT` runs that many empty tasks, and prints how many ran per second.

use std::thread::sleep;
use std::time::{Duration, Instant};

use callsheet::prelude::*;
use callsheet::{Error, ErrorKind};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

struct Tally(usize);

#[callsheet::actor]
impl Tally {
    fn new() -> Self {
        Self(0)
    }

    fn add(&mut self, amount: usize) {
        self.0 += amount;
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

#[callsheet::main]
fn main() -> callsheet::Result<()> {
    let mut arguments = std::env::args().skip(1);
    match (arguments.next().as_deref(), arguments.next().and_then(|amount| amount.parse().ok())) {
        (Some("transfers"), Some(seconds)) => move_values(&Client::from_env()?, Duration::from_secs(seconds)),
        (Some("tasks"), Some(count)) => {
            let client = Client::from_env()?;
            let began = Instant::now();
            client.wait(client.map(nothing, 0..count))?;
            println!("{:.0}", count as f64 / began.elapsed().as_secs_f64());
            Ok(())
        }
        _ => Err(Error::new(ErrorKind::Invalid, "usage: dashboard_load transfers SECONDS | tasks COUNT")),
    }
}
