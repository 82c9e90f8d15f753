//! Drives the real scheduler, journal, worker, mailbox, backup store and pending calls over a fake network, with model clients.
//! The executor pool has a smaller world of its own, in `executors`.
//!
//! A seed picks the cluster, the work and the faults, and always gives the same run. `CALLSHEET_SEEDS=0..50000` sets
//! the seeds that the test runs; with a single one, such as `CALLSHEET_SEEDS=17`, every delivery is printed.
#![cfg(test)]

mod calls;
mod client;
mod diaries;
mod executors;
mod faults;
mod formats;
mod fuzz;
mod groups;
mod hosting;
mod membership;
mod network;
mod recipes;
mod scheduler;
mod session;
mod streams;
mod verdict;
mod worker;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use world::World;

const SAMPLE: Range<u64> = 0..100;
const POOL_SAMPLE: Range<u64> = 0..200;
const FAILURES_MAX: usize = 10;

fn seeds(sample: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("CALLSHEET_SEEDS") else { return sample };
    let number = |text: &str| text.parse::<u64>().expect("CALLSHEET_SEEDS looks like `17` or `0..1000`");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// `run` is given a seed, and whether to print what happens.
fn check_seeds(sample: Range<u64>, run: fn(u64, bool) -> u64) {
    let seeds = seeds(sample);
    let traces = seeds.clone().count() == 1;
    let fails =
        |&seed: &u64| catch_unwind(|| run(seed, traces)).inspect_err(|_| eprintln!("that was seed {seed}")).is_err();
    let failed: Vec<_> = seeds.filter(fails).take(FAILURES_MAX).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with CALLSHEET_SEEDS={}", failed[0]);
}

#[test]
fn every_seed_gives_the_serial_results_and_leaves_nothing_behind() {
    check_seeds(SAMPLE, |seed, traces| World::new(seed, traces).run());
}

#[test]
fn every_seed_has_the_executor_pool_account_for_all_its_work() {
    check_seeds(POOL_SAMPLE, executors::run);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..5 {
        assert_eq!(World::new(seed, false).run(), World::new(seed, false).run(), "seed {seed}");
        assert_eq!(executors::run(seed, false), executors::run(seed, false), "seed {seed}");
    }
}
