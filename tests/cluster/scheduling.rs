//! Where tasks run, and in which order.

use crate::fixtures::*;
use crate::program::Site;
use crate::support::{Cluster, assert_says, builder, eventually, until};

#[test]
fn higher_priorities_start_first() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    let held = cluster.submit(occupy, &gate);
    let submit =
        |priority: i32| cluster.with_priority(priority).submit(note_after, (&gate, priority.to_string(), &held));
    let futures = [0, i32::MIN, 5, -1, i32::MAX].map(submit);
    cluster.now();
    gate.open();
    assert_eq!(cluster.gather(futures).unwrap(), [4, 6, 3, 5, 2]);
}

#[test]
fn tasks_and_actors_keep_to_the_named_workers() {
    let cluster = Cluster::of(3);
    let two = cluster.with_workers(["worker-1", "worker-2", "absent"]);
    assert!(!two.gather(two.map(whereabouts, [(); 100])).unwrap().contains(&"worker-0".to_owned()));
    let gate = Gate::spawn(&cluster.on("worker-2")).unwrap();
    cluster.ready(&gate).wait().unwrap();
    assert_eq!(cluster.now().actors[0].worker.as_deref(), Some("worker-2"));
}

#[test]
fn a_resource_limits_how_many_run_at_once() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_threads_per_worker(4).with_resource("GPU", 1.0));
    let gate = Gate::spawn(&cluster).unwrap();
    let held = cluster.with_resource("GPU", 0.5).map(occupy, [&gate; 4]);
    gate.notes(2).wait().unwrap();
    assert_eq!(cluster.submit(note_after, (&gate, "needs none", 0)).wait().unwrap(), 3);
    assert_eq!(cluster.now().tasks.queued, 2);
    gate.open();
    cluster.wait(held).unwrap();
}

#[test]
fn an_actor_holds_its_resource_while_it_lives() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_resource("GPU", 1.0));
    let gpu = cluster.with_resource("GPU", 1.0);
    let gate = Gate::spawn(&gpu).unwrap();
    let waiting = gpu.submit(inc, 1);
    assert_says(cluster.explain(waiting.id().unwrap()).wait().unwrap(), &["actors", "hold the resources"]);
    drop(gate);
    assert_eq!(waiting.wait().unwrap(), 2);
}

#[test]
fn a_missing_resource_is_named_and_a_worker_with_it_unblocks_the_task() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    let stuck = cluster.with_resource("GPU", 2.0).submit(inc, 1);
    let dependent = cluster.submit(inc, &stuck);
    assert_says(eventually("it warns", || cluster.now().warnings.pop()), &["`inc`", "--resources GPU=2"]);
    assert_says(cluster.explain(dependent.id().unwrap()).wait().unwrap(), &["waiting for 1", "GPU=2"]);
    let _worker = site.linked_worker(cluster.processes.scheduler_file(), "--resources=GPU=2");
    assert_eq!(dependent.wait().unwrap(), 3);
    until("the warning is withdrawn", || cluster.now().warnings.is_empty());
}

#[callsheet::task]
fn reader(_data: &[u8]) -> String {
    whereabouts()
}

#[test]
fn a_task_goes_to_its_large_input() {
    let cluster = Cluster::of(2);
    for holder in ["worker-0", "worker-1", "worker-1", "worker-0"] {
        let data = cluster.on(holder).submit(blob, 32 * MB);
        assert_eq!(cluster.submit(reader, data).wait().unwrap(), holder);
    }
}

#[test]
fn an_idle_worker_takes_what_waits_behind_a_long_task() {
    let cluster = Cluster::of(2);
    let gate = Gate::spawn(&cluster).unwrap();
    let data = cluster.on("worker-0").submit(blob, MB);
    cluster.wait([&data]).unwrap();
    let _held = cluster.on("worker-0").submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    assert_eq!(cluster.gather(cluster.map(reader, [&data; 20])).unwrap(), ["worker-1"; 20]);
}

#[test]
fn a_worker_that_joins_during_a_job_takes_it_over() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    let gate = Gate::spawn(&cluster).unwrap();
    let _held = cluster.submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    let futures = cluster.map(whereabouts, [(); 50]);
    let _worker = site.linked_worker(cluster.processes.scheduler_file(), "--name=late");
    assert_eq!(cluster.gather(futures).unwrap(), ["late"; 50]);
}

#[test]
fn a_small_job_does_not_wait_for_a_large_one() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn_named(&cluster, "gate").unwrap();
    let _held = cluster.submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    let _large = cluster.with_priority(9).map(note_after, (0..2000).map(|_| (&gate, "", 0)));
    cluster.now();
    let guest = cluster.processes.client().unwrap();
    let found = guest.actor::<Gate>("gate").unwrap();
    let small = guest.map(note_after, [(&found, "", 0); 10]);
    guest.status().wait().unwrap();
    gate.open();
    let places = guest.gather(small).unwrap();
    assert!(places.iter().all(|&place| place < 1000), "{places:?}");
}

#[test]
fn a_large_submission_shows_in_the_status_and_others_are_served_meanwhile() {
    let (site, cluster) = (Site::new(), Cluster::of(2));
    let guest = cluster.processes.client().unwrap();
    let items = (0..20_000).inspect(|&item| {
        if item == 15_000 {
            cluster.now();
            let status = site.run_on(cluster.processes.scheduler_file(), &["status"]).succeeds();
            assert_says(status, &["Taking in 15000 of 20000 tasks"]);
            assert_eq!(guest.submit(inc, 1).wait().unwrap(), 2);
        }
    });
    assert_eq!(cluster.submit(total, cluster.map(inc, items)).wait().unwrap(), 200_010_000);
    assert!(cluster.now().intake.is_empty());
}

#[test]
fn a_reduction_of_twenty_times_the_memory_limit_streams() {
    let cluster = Cluster::from(builder().with_n_workers(2).with_memory_limit(16 * MB as u64));
    let gate = Gate::spawn(&cluster).unwrap();
    let _held = ["worker-0", "worker-1"].map(|worker| cluster.on(worker).submit(occupy, &gate));
    gate.notes(2).wait().unwrap();
    let sum = cluster.submit(total, cluster.map(length, cluster.map(blob, [4 * MB; 160])));
    cluster.now();
    gate.open();
    assert_eq!(sum.wait().unwrap(), 640 * MB as u64);
    for worker in cluster.now().workers {
        assert!(worker.peak_stored_bytes <= 16 * MB as u64, "{worker:?}");
    }
}
