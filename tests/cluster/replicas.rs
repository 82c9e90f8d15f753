//! Values that are kept on several workers.

use callsheet::ErrorKind;
use rustix::process::Signal;

use crate::fixtures::*;
use crate::support::{Cluster, assert_fails, assert_says, eventually, signal, until};

fn holders(cluster: &Cluster) -> Vec<u32> {
    cluster.now().workers.into_iter().filter(|worker| worker.stored_bytes > 0).map(|worker| worker.pid).collect()
}

#[test]
fn a_lost_replica_is_made_again_until_the_last_goes() {
    let cluster = Cluster::of(3);
    let data = cluster.with_replicas(2).scatter(blob(MB));
    cluster.wait([&data]).unwrap();
    let first = holders(&cluster);
    assert_eq!(first.len(), 2, "it is ready only when its copies stand");
    signal(first[0], Signal::KILL);
    until("the third worker has a copy", || holders(&cluster).iter().any(|holder| !first.contains(holder)));
    signal(first[1], Signal::KILL);
    assert_eq!(data.wait().unwrap(), blob(MB));
    let name = format!("value {}", data.id().unwrap());
    assert_says(eventually("the status warns", || cluster.now().warnings.pop()), &[&name, "add a worker"]);
    signal(holders(&cluster)[0], Signal::KILL);
    until("no worker is left", || cluster.now().workers.is_empty());
    assert_fails(data.wait(), ErrorKind::Lost, &[&name, "replicas"]);
}

#[test]
fn results_have_replicas_too_and_all_are_freed() {
    let cluster = Cluster::of(2);
    let result = cluster.on("worker-0").with_replicas(5).submit(blob, MB);
    cluster.wait([&result]).unwrap();
    assert_eq!(holders(&cluster).len(), 2);
    drop(result);
    cluster.assert_empties();
}
