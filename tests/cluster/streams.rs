//! Generators, whose items are read while they run.

use std::time::Duration;

use callsheet::prelude::*;
use callsheet::{Error, ErrorKind, Generator, Result};
use futures_util::StreamExt;
use rustix::process::Signal;

use crate::fixtures::*;
use crate::support::{Cluster, assert_fails, signal, until};

/// Each item has its number in every byte.
#[callsheet::task]
fn blocks(count: u8, size: usize) -> Result<Generator<Vec<u8>>> {
    Generator::run(|out| (0..count).try_for_each(|number| out.send(vec![number; size])))
}

#[callsheet::task]
fn gated(gate: Handle<Gate>) -> Result<Generator<u64>> {
    Generator::run(|out| {
        out.send(1)?;
        gate.pass().wait()?;
        out.send(2)?;
        Err(Error::other("the source has dried up"))
    })
}

#[test]
fn items_of_any_size_come_in_order_and_are_then_forgotten() {
    let cluster = Cluster::of(2);
    for (size, is_isolated) in [(0, false), (MB, false), (100_000, true), (2 * MB, true)] {
        let client = cluster.with_isolation(is_isolated).with_prefetch(3);
        let items: Vec<_> = client.stream(blocks, (20, size)).collect::<Result<_>>().unwrap();
        assert_eq!(cluster.gather(cluster.map(length, &items)).unwrap(), [size as u64; 20]);
        assert!(cluster.gather(items).unwrap().into_iter().eq((0..20).map(|number| vec![number; size])));
    }
    let stream = cluster.stream(blocks, (40, 1)).into_stream();
    assert_eq!(tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(stream.count()), 40);
    assert!(cluster.stream(blocks, (200, MB)).next().is_some());
    assert_fails(cluster.submit(blocks, (1, 1)).wait(), ErrorKind::Invalid, &["started with `stream`"]);
    cluster.assert_empties();
}

#[test]
fn an_item_is_read_while_its_generator_runs_and_an_error_comes_last() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    let mut stream = cluster.stream(gated, &gate);
    assert_eq!(stream.next().unwrap().unwrap().wait().unwrap(), 1);
    assert_fails(stream.next_timeout(Duration::ZERO).unwrap(), ErrorKind::TimedOut, &[]);
    gate.open();
    assert_eq!(stream.next().unwrap().unwrap().wait().unwrap(), 2);
    assert!(stream.next().unwrap().unwrap_err().to_string().contains("dried up"));
    assert!(stream.next().is_none());
}

#[test]
fn lost_items_are_made_again_after_their_stream_has_gone() {
    let cluster = Cluster::of(2);
    let items: Vec<_> = cluster.stream(blocks, (6, MB)).step_by(2).collect::<Result<_>>().unwrap();
    let holder = cluster.now().workers.into_iter().max_by_key(|worker| worker.stored_bytes).unwrap();
    signal(holder.pid, Signal::KILL);
    until("it has left", || cluster.now().workers.iter().all(|worker| worker.pid != holder.pid));
    assert!(cluster.gather(items).unwrap() == [0, 2, 4].map(|number| vec![number; MB]));
    cluster.assert_empties();
}
