//! Workers and schedulers that die.

use callsheet::prelude::*;
use callsheet::{ErrorKind, Result};
use rustix::process::Signal;

use crate::fixtures::*;
use crate::support::{Cluster, assert_fails, builder, signal, until};

fn kill_worker(cluster: &Cluster, name: &str) {
    signal(cluster.worker(name).pid, Signal::KILL);
    until("the worker has left", || cluster.now().workers.iter().all(|worker| worker.name != name));
}

#[test]
fn a_dead_workers_task_runs_elsewhere() {
    let cluster = Cluster::of(3);
    let gate = Gate::spawn(&cluster.on("worker-2")).unwrap();
    let held = cluster.with_workers(["worker-0", "worker-1"]).submit(occupy, &gate);
    let dependent = cluster.submit(inc, held);
    kill_worker(&cluster, &gate.notes(1).wait().unwrap()[0]);
    let runs = gate.notes(2).wait().unwrap();
    assert_ne!(runs[0], runs[1]);
    gate.open();
    assert_eq!(dependent.wait().unwrap(), 1);
}

#[callsheet::task]
fn extend(data: &[u8]) -> Vec<u8> {
    [data, &[8]].concat()
}

#[test]
fn a_dead_workers_results_are_recomputed_from_their_lineage() {
    let cluster = Cluster::of(2);
    let results = cluster.map(extend, cluster.map(extend, cluster.map(blob, [MB; 20])));
    cluster.wait(&results).unwrap();
    let fullest = cluster.now().workers.into_iter().max_by_key(|worker| worker.stored_bytes).unwrap();
    signal(fullest.pid, Signal::KILL);
    let lengths = cluster.map(length, &results);
    assert!(cluster.gather(results).unwrap().iter().all(|data| data[MB - 1..] == [7, 8, 8]));
    assert_eq!(cluster.gather(lengths).unwrap(), [MB as u64 + 2; 20]);
    cluster.assert_empties();
}

#[test]
fn scattered_data_is_lost_with_its_worker() {
    let cluster = Cluster::of(2);
    let data = cluster.on("worker-0").scatter(vec![0; MB]);
    cluster.wait([&data]).unwrap();
    kill_worker(&cluster, "worker-0");
    assert_fails(data.wait(), ErrorKind::Lost, &["scatter it again"]);
    assert_fails(cluster.submit(length, data).wait(), ErrorKind::Lost, &["scatter it again"]);
}

#[test]
fn calls_to_a_dead_workers_actor_fail_with_the_reason() {
    let cluster = Cluster::of(2);
    let gate = Gate::spawn(&cluster.on("worker-0")).unwrap();
    let (parked, caller) = (gate.pass(), cluster.on("worker-1").submit(occupy, &gate));
    gate.notes(1).wait().unwrap();
    kill_worker(&cluster, "worker-0");
    assert_fails(parked.wait(), ErrorKind::ActorDied, &["died", "may or may not have run"]);
    assert_fails(caller.wait(), ErrorKind::ActorDied, &["died"]);
    assert_fails(gate.open().wait(), ErrorKind::ActorDied, &["`Gate`", "died with its worker, worker-0"]);
}

#[callsheet::task]
fn crash() -> u64 {
    // Unlike an abort, this leaves no core file.
    signal(std::process::id(), Signal::KILL);
    unreachable!()
}

#[test]
fn a_task_that_kills_its_workers_is_given_up() {
    let cluster = Cluster::of(5);
    let fatal = cluster.submit(crash, ());
    assert_fails(cluster.submit(inc, fatal).wait(), ErrorKind::Lost, &["`crash`", "died"]);
    assert_eq!(cluster.submit(inc, 1).wait().unwrap(), 2);
}

#[test]
fn without_the_scheduler_futures_fail_and_workers_end() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_restart_scheduler(false));
    let (gate, status) = (Gate::spawn(&cluster).unwrap(), cluster.now());
    let held = cluster.submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    signal(status.scheduler_pid, Signal::KILL);
    assert_fails(held.wait(), ErrorKind::Connection, &["lost the scheduler"]);
    until("the worker has ended", || !crate::program::is_running(status.workers[0].pid));
}

#[callsheet::task]
fn hand_over(bytes: usize) -> Result<Option<Remote<Vec<u8>>>> {
    Ok(Some(Client::from_env()?.submit(blob, bytes)))
}

#[test]
fn a_future_outlives_the_worker_that_made_it() {
    let cluster = Cluster::of(2);
    let inner = cluster.on("worker-0").submit(hand_over, MB).take().unwrap().unwrap();
    cluster.wait([&inner]).unwrap();
    kill_worker(&cluster, "worker-0");
    assert_eq!(inner.take().unwrap().len(), MB);
    cluster.assert_empties();
}

#[callsheet::task]
fn branch(depth: u32, gate: Handle<Gate>) -> Result<Vec<u8>> {
    if depth == 0 {
        gate.note("leaf");
        return Ok(blob(MB / 8));
    }
    let client = Client::from_env()?;
    let halves = client.gather(client.map(branch, [(depth - 1, &gate); 2]))?;
    Ok([&halves[0][..MB / 16], &halves[1][MB / 16..]].concat())
}

#[test]
fn nested_tasks_finish_although_workers_die_among_them() {
    let cluster = Cluster::of(4);
    let gate = Gate::spawn(&cluster.on("worker-0")).unwrap();
    let trees = cluster.map(length, cluster.map(branch, [(5, &gate); 8]));
    for (leaves, victim) in [(30, "worker-1"), (120, "worker-2")] {
        gate.notes(leaves).wait().unwrap();
        kill_worker(&cluster, victim);
    }
    assert_eq!(cluster.gather(trees).unwrap(), [MB as u64 / 8; 8]);
    assert_eq!(gate.notes(0).wait().unwrap().len(), 8 << 5);
    drop(gate);
    cluster.assert_empties();
}

/// More than travels inside a task.
const LARGE: usize = 17 << 20;

fn kill_holder(cluster: &Cluster) {
    let fullest = cluster.now().workers.into_iter().max_by_key(|worker| worker.stored_bytes).unwrap();
    kill_worker(cluster, &fullest.name);
}

#[test]
fn a_large_argument_is_sent_again_for_each_recomputation() {
    let cluster = Cluster::of(3);
    let result = cluster.submit(extend, vec![5; LARGE]);
    for _ in 0..2 {
        cluster.wait([&result]).unwrap();
        until("only the result is stored", || {
            cluster.now().workers.iter().map(|worker| worker.stored_bytes).sum::<u64>() / LARGE as u64 == 1
        });
        kill_holder(&cluster);
    }
    assert_eq!(result.take().unwrap()[LARGE - 1..], [5, 8]);
    cluster.assert_empties();
}

#[callsheet::task]
fn delegate_large() -> Remote<Vec<u8>> {
    Client::current().unwrap().submit(extend, vec![5; LARGE])
}

#[test]
fn a_large_argument_outlives_the_worker_whose_task_submitted_it() {
    let cluster = Cluster::of(1);
    let result = cluster.submit(delegate_large, ()).wait().unwrap();
    kill_worker(&cluster, "worker-0");
    cluster.processes.scale(1).unwrap();
    assert_eq!(result.take().unwrap()[LARGE - 1..], [5, 8]);
    cluster.assert_empties();
}
