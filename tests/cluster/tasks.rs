//! Tasks and futures.

use std::time::Duration;

use callsheet::prelude::*;
use callsheet::{ErrorKind, Parts, Result};
use futures_util::StreamExt;

use crate::fixtures::*;
use crate::support::{Cluster, assert_fails};

#[test]
fn results_come_back_in_order_and_are_then_forgotten() {
    let cluster = Cluster::of(2);
    assert_eq!(cluster.gather(cluster.map(inc, 0..1000)).unwrap(), (1..=1000).collect::<Vec<_>>());
    assert!(cluster.gather(cluster.map(inc, 0..0)).unwrap().is_empty());
    cluster.assert_empties();
}

#[test]
fn futures_and_calls_stand_in_for_values() {
    let cluster = Cluster::of(2);
    let chain = (0..200).fold(cluster.scatter(0), |last, _| cluster.submit(inc, last));
    assert_eq!(cluster.submit(total, vec![chain.clone(), chain.clone()]).wait().unwrap(), 400);
    assert_eq!(cluster.submit(total, Vec::<Remote<u64>>::new()).wait().unwrap(), 0);
    assert_eq!(cluster.submit_call(&inc.bind(inc.bind(&chain))).wait().unwrap(), 202);
    assert_eq!(cluster.gather([&chain, &chain]).unwrap(), [200, 200]);
}

#[callsheet::task]
fn multiples(size: usize) -> Parts<Vec<u64>> {
    (1..=3).map(|factor| vec![factor; size]).collect()
}

#[callsheet::task]
fn scaled_sum(factor: u64, first: &[u64], second: Vec<u64>) -> u64 {
    factor * (first.iter().sum::<u64>() + 10 * second.iter().sum::<u64>())
}

#[test]
fn each_part_of_a_result_is_an_argument_or_a_future() {
    let cluster = Cluster::of(2);
    for size in [2, 300_000] {
        let parts = cluster.submit(multiples, size);
        let arguments = (cluster.submit(inc, 1), parts.part(0, 3), parts.part(2, 3));
        assert_eq!(cluster.submit(scaled_sum, arguments).wait().unwrap(), 62 * size as u64);
        let expected = [1, 2, 3].map(|factor| vec![factor; size]);
        assert!(cluster.gather(cluster.split(&parts, 3)).unwrap() == expected);
        assert!(cluster.submit_call(&multiples.bind(size).part(1, 3)).wait().unwrap() == expected[1]);
        for error in [parts.wait().unwrap_err(), cluster.submit_call(&parts.part(3, 4)).wait().unwrap_err()] {
            assert!(error.to_string().contains("with `part` or `split`"), "{error}");
        }
    }
    cluster.assert_empties();
}

#[test]
fn everything_can_be_awaited() {
    let cluster = Cluster::of(2);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        assert_eq!(cluster.submit(inc, 1).await.unwrap(), 2);
        assert_eq!(cluster.submit(blob, MB).await.unwrap().len(), MB);
        let futures = cluster.map(inc, 0..50);
        cluster.wait_async(&futures).await.unwrap();
        assert!(futures.iter().all(Remote::is_done));
        assert_eq!(cluster.gather_async(&futures).await.unwrap(), (1..=50).collect::<Vec<_>>());
        assert_eq!(cluster.as_completed(cluster.map(inc, 0..50)).into_stream().count().await, 50);
        let client = cluster.clone();
        let spawned = tokio::spawn(async move { client.gather_async(client.map(inc, [7])).await });
        assert_eq!(spawned.await.unwrap().unwrap(), [8]);
        assert_eq!(Gate::spawn(&cluster).unwrap().note("first").await.unwrap(), 1);
    });
}

#[test]
fn threads_share_a_client() {
    let cluster = Cluster::of(2);
    let gate = Gate::spawn(&cluster).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for x in 0..100 {
                    assert_eq!(cluster.submit(inc, x).wait().unwrap(), x + 1);
                    gate.note("").wait().unwrap();
                }
            });
        }
    });
    assert_eq!(gate.note("").wait().unwrap(), 801);
}

#[test]
fn as_completed_follows_the_order_of_finishing_and_takes_more() {
    let cluster = Cluster::of(2);
    let gate = Gate::spawn(&cluster).unwrap();
    let slow = cluster.on("worker-0").submit(occupy, &gate);
    let mut completed = cluster.as_completed([slow, cluster.on("worker-1").submit(inc, 1)]);
    assert_eq!(completed.next().unwrap().0, 1);
    completed.push(cluster.on("worker-1").submit(inc, 2));
    assert_eq!(completed.next().unwrap().1.wait().unwrap(), 3);
    gate.open();
    assert_eq!(completed.map(|(position, _)| position).collect::<Vec<_>>(), [0]);
}

#[test]
fn a_wait_that_times_out_can_be_repeated() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    let held = cluster.submit(occupy, &gate);
    assert_fails(held.wait_timeout(Duration::ZERO), ErrorKind::TimedOut, &["goes on"]);
    gate.open();
    assert_eq!(held.wait_timeout(Duration::MAX).unwrap(), 0);
}

#[test]
fn a_long_wait_that_times_out_gives_the_root_cause() {
    let cluster = Cluster::of(1);
    let dependent = cluster.submit(inc, cluster.with_resource("LICENCE", 1.0).submit(inc, 0));
    // A scheduler that is slow to answer is not waited for.
    let error = crate::support::eventually("the error has the reason", || {
        dependent.wait_timeout(Duration::from_secs(1)).err().filter(|error| error.message().contains("cannot start"))
    });
    assert_fails::<u64>(Err(error), ErrorKind::TimedOut, &["goes on", "1 of its 1 inputs", "it needs LICENCE=1"]);
}

#[test]
fn cancelling_fails_dependents_and_frees_the_slot() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    let running = cluster.submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    let (dependent, queued) = (cluster.submit(inc, &running), cluster.submit(inc, 1));
    cluster.cancel([&queued, &running]);
    for future in [running, dependent, queued] {
        assert_fails(future.wait(), ErrorKind::Cancelled, &["cancelled"]);
    }
    let finished = cluster.submit(inc, 1);
    cluster.wait([&finished]).unwrap();
    finished.cancel();
    assert_eq!(cluster.submit(inc, finished).wait().unwrap(), 3);
}

#[callsheet::task]
fn fibonacci(n: u64) -> Result<u64> {
    let client = Client::from_env()?;
    if n < 2 { Ok(n) } else { Ok(client.gather(client.map(fibonacci, [n - 1, n - 2]))?.iter().sum()) }
}

#[test]
fn tasks_wait_for_their_own_tasks_even_with_one_slot() {
    for workers in [1, 2] {
        let cluster = Cluster::of(workers);
        assert_eq!(cluster.submit(fibonacci, 10).wait().unwrap(), 55);
        cluster.assert_empties();
    }
}

#[callsheet::task]
fn delegate(sizes: Vec<usize>) -> Result<Vec<Remote<Vec<u8>>>> {
    Ok(Client::from_env()?.map(blob, sizes))
}

#[callsheet::task]
fn open_all(futures: Vec<Remote<Vec<u8>>>) -> Result<usize> {
    futures.into_iter().map(|future| Ok(future.take()?.len())).sum()
}

#[test]
fn futures_travel_inside_results_and_arguments() {
    let cluster = Cluster::of(2);
    let outer = cluster.submit(delegate, vec![1, MB]);
    assert_eq!(cluster.submit(open_all, &outer).wait().unwrap(), MB + 1);
    let inner = outer.take().unwrap();
    assert_eq!(inner[1].wait().unwrap().len(), MB);
    assert_eq!(cluster.submit(open_all, inner).wait().unwrap(), MB + 1);
    cluster.assert_empties();
}

/// Its decoding can be held at a gate.
#[derive(serde::Serialize, serde::Deserialize)]
struct SlowToRead(#[serde(deserialize_with = "hold_first_reader")] Handle<Gate>);

fn hold_first_reader<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Handle<Gate>, D::Error> {
    let gate: Handle<Gate> = serde::Deserialize::deserialize(from)?;
    if Handle::repeatable(&gate).note("reading").wait().unwrap() == 1 {
        gate.pass().wait().unwrap();
    }
    Ok(gate)
}

#[callsheet::task]
fn slow_to_read(gate: Handle<Gate>) -> SlowToRead {
    SlowToRead(gate)
}

#[callsheet::task]
fn consume(future: Option<Remote<SlowToRead>>) -> Result<bool> {
    Ok(future.map(Remote::take).transpose()?.is_some())
}

#[test]
fn a_task_that_takes_a_future_leaves_it_whole_for_its_neighbour() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    let shared = Some(cluster.submit(slow_to_read, &gate));
    let first = cluster.submit(consume, &shared);
    gate.notes(1).wait().unwrap();
    assert!(cluster.submit(consume, &shared).wait().unwrap());
    gate.open();
    assert!(first.wait().unwrap());
}
