//! Tasks and futures.

use crate::support::{Cluster, eventually};

#[callsheet::task]
fn inc(x: u64) -> u64 {
    x + 1
}

#[test]
fn results_come_back_in_order_and_are_then_forgotten() {
    let cluster = Cluster::of(2);
    assert_eq!(cluster.gather(cluster.map(inc, 0..1000)).unwrap(), (1..=1000).collect::<Vec<_>>());
    let observer = cluster.processes.client().unwrap();
    eventually("no task is left", || (observer.status().wait().unwrap().tasks == Default::default()).then_some(()));
}
