//! How long tasks, results and actors are kept.

use callsheet::Result;
use callsheet::prelude::*;

use crate::fixtures::*;
use crate::support::{Cluster, until};

#[test]
fn a_result_and_its_copies_are_freed_with_the_last_future() {
    let cluster = Cluster::of(2);
    let stored = || cluster.now().workers.iter().map(|worker| worker.stored_bytes).sum::<u64>();
    let data = cluster.on("worker-0").submit(blob, MB);
    let measured = cluster.on("worker-1").submit(length, &data);
    measured.wait().unwrap();
    assert_eq!(stored(), 2 * MB as u64);
    drop(data);
    until("both copies are freed", || stored() == 0);
    assert_eq!(measured.wait().unwrap(), MB as u64);
}

#[test]
fn a_dropped_future_cancels_its_task_and_a_detached_one_does_not() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    let held = cluster.submit(occupy, &gate);
    drop(cluster.with_priority(1).submit(note_after, (&gate, "dropped", &held)));
    cluster.submit(note_after, (&gate, "detached", held)).detach();
    cluster.now();
    gate.open();
    assert_eq!(gate.notes(2).wait().unwrap(), ["worker-0", "detached"]);
    drop(gate);
    cluster.assert_empties();
}

#[test]
fn all_that_a_client_had_goes_with_it() {
    let cluster = Cluster::of(2);
    let guest = cluster.processes.client().unwrap();
    let gate = Gate::spawn(&guest).unwrap();
    let kept = [guest.submit(blob, MB), guest.scatter(vec![0; MB])];
    guest.wait(&kept).unwrap();
    let _running = guest.map(occupy, [&gate; 10]);
    gate.notes(2).wait().unwrap();
    guest.close().unwrap();
    cluster.assert_empties();
}

#[test]
fn an_abandoned_query_does_not_keep_its_client_connected() {
    let cluster = Cluster::of(0);
    let descriptors = format!("/proc/{}/fd", cluster.now().scheduler_pid);
    let count_open = || std::fs::read_dir(&descriptors).unwrap().count();
    let before = count_open();
    for _ in 0..10 {
        drop(cluster.processes.client().unwrap().workers_joined(1));
    }
    until("the guests have hung up", || count_open() <= before);
}

#[callsheet::task]
fn note_length(gate: Handle<Gate>, data: &[u8], _after: ()) -> Result<usize> {
    gate.note(data.len().to_string()).wait()
}

#[test]
fn a_detached_task_outlives_its_client_whatever_its_arguments() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn_named(&cluster, "gate").unwrap();
    for (count, size) in (1..).zip([1, 40 * MB]) {
        let guest = cluster.processes.client().unwrap();
        let found = guest.actor::<Gate>("gate").unwrap();
        guest.submit(note_length, (&found, vec![0; size], found.open())).detach();
        guest.close().unwrap();
        assert_eq!(gate.notes(count).wait().unwrap()[count - 1], size.to_string());
    }

    let (guest, latch) = (cluster.processes.client().unwrap(), Gate::spawn_named(&cluster, "latch").unwrap());
    let [found, late] = ["gate", "latch"].map(|name| guest.actor::<Gate>(name).unwrap());
    guest.submit(note_length, (found, vec![0; 5], late.pass())).detach();
    late.note("leaving");
    std::thread::scope(|scope| {
        scope.spawn(|| guest.close().unwrap());
        latch.notes(1).wait().unwrap();
        latch.open();
    });
    assert_eq!(gate.notes(3).wait().unwrap()[2], "5");
}
