//! Workers that leave in good order, and local clusters that change size.

use callsheet::ErrorKind;
use callsheet::prelude::*;
use rustix::process::Signal;

use crate::faults::{Diary, assert_each_in_order};
use crate::fixtures::{Gate, MB, inc, length, occupy};
use crate::links::TIMEOUT;
use crate::program::{Site, is_running};
use crate::support::{Cluster, assert_fails, assert_says, builder, eventually, signal, until};

#[test]
fn on_sigterm_a_worker_finishes_its_task_and_hands_over_data_and_actors() {
    for (durability, is_isolated) in [
        (Durability::Plain, false),
        (Durability::Plain, true),
        (Durability::Checkpointed, false),
        (Durability::Logged, true),
    ] {
        let cluster = Cluster::of(2);
        let leaving = cluster.on("worker-0").with_other_workers(true);
        let diary = Diary::spawn(&cluster.with_durability(durability).with_isolation(is_isolated)).unwrap();
        let worker = cluster.worker(&cluster.diary().worker.unwrap());
        let (leaving, staying) =
            if worker.name == "worker-0" { (leaving, "worker-1") } else { (cluster.on("worker-1"), "worker-0") };
        let gate = Gate::spawn(&cluster.on(staying)).unwrap();
        let (data, running, parked) =
            (leaving.scatter(vec![1u8; MB]), leaving.submit(occupy, &gate), diary.reach(2000));
        cluster.wait([&data]).unwrap();
        gate.notes(1).wait().unwrap();
        let mut replies: Vec<_> = (0..1000).map(|number| diary.write(0, number)).collect();
        signal(worker.pid, Signal::TERM);
        until("it is retiring", || cluster.worker(&worker.name).state == "retiring");
        replies.extend((1000..2000).map(|number| diary.write(0, number)));
        gate.open().wait().unwrap();
        until("it has left", || !is_running(worker.pid));
        assert!(cluster.gather(replies).unwrap().into_iter().eq(1..=2000));
        parked.wait().unwrap();
        assert_each_in_order(&diary, 1, 2000);
        assert_eq!((cluster.submit(length, &data).wait().unwrap(), running.wait().unwrap()), (MB as u64, 0));
        assert_eq!((gate.notes(0).wait().unwrap().len(), cluster.recoveries(&diary).count), (1, 0));
    }
}

#[test]
fn retire_says_what_could_not_be_handed_over_and_keeps_the_last_worker_with_data() {
    let (cluster, site) = (Cluster::of(3), Site::new());
    let retire = |name| site.run_on(cluster.processes.scheduler_file(), &["retire", name]);
    let data = cluster.on("worker-0").scatter(vec![1u8; MB]);
    cluster.wait([&data]).unwrap();
    retire("nobody").fails(&["no worker is named `nobody`"]);
    assert_says(retire("worker-0").succeeds(), &["Retired worker-0"]);
    let gate = Gate::spawn(&cluster).unwrap();
    gate.is_open().wait().unwrap();
    let host = cluster.now().actors[0].worker.clone().unwrap();
    retire(&host).fails(&["has retired with 1 actor"]);
    assert_fails(gate.is_open().wait(), ErrorKind::ActorDied, &["could not be handed over", "derive(Serialize"]);
    retire(&cluster.now().workers[0].name).fails(&["no worker would be left"]);
    assert_eq!(cluster.submit(length, &data).wait().unwrap(), MB as u64);
}

#[test]
fn a_cluster_adapts_to_its_backlog_and_keeps_its_results() {
    let cluster = Cluster::of(0);
    assert_fails(cluster.processes.adapt(3, 2), ErrorKind::Invalid, &["minimum of 3"]);
    cluster.processes.adapt(0, 3).unwrap();
    let (gate, data) = (Gate::spawn(&cluster).unwrap(), cluster.scatter(vec![1u8; MB]));
    let tasks = cluster.map(occupy, [&gate; 8]);
    gate.notes(3).wait().unwrap();
    assert_eq!(cluster.now().workers.len(), 3);
    gate.open().wait().unwrap();
    cluster.wait(tasks).unwrap();
    until("it has shrunk", || cluster.now().workers.len() == 1);
    assert_eq!((cluster.submit(length, &data).wait().unwrap(), gate.is_open().wait().unwrap()), (MB as u64, true));
}

#[test]
fn nworkers_starts_a_killed_worker_again_and_passes_sigterm_on() {
    let site = Site::new();
    let (_scheduler, client) = (site.scheduler(), site.client());
    let supervisor = site.run(&["worker", "--nworkers=2", "--nthreads=1", "--name=w"]);
    client.workers_joined(2).wait().unwrap();
    let pid =
        || client.status().wait().unwrap().workers.iter().find(|worker| worker.name == "w-1").map(|worker| worker.pid);
    let first = pid().unwrap();
    signal(first, Signal::KILL);
    eventually("it is back", || pid().filter(|pid| *pid != first));
    signal(supervisor.pid(), Signal::TERM);
    supervisor.succeeds();
}

#[test]
fn a_rechunk_is_right_though_workers_are_killed_frozen_and_retired() {
    let cluster = Cluster::from(builder().with_n_workers(4).with_worker_timeout(TIMEOUT));
    let x = cluster.random((2000, 2000), (100, 2000));
    let expected = x.to_local().unwrap();
    let columns = x.persist().unwrap().rechunk((2000, 100)).submit();
    let (futures, workers) = (columns.futures(), cluster.now().workers);
    for (worker, fault) in workers.iter().zip([Signal::TERM, Signal::STOP, Signal::KILL]) {
        signal(worker.pid, fault);
        cluster.with_workers([&workers[3].name]).submit(inc, 0).wait().unwrap();
    }
    assert_eq!(columns.to_local().unwrap(), expected);
    until("one worker is left", || cluster.now().workers.len() == 1);
    drop((x, columns, futures));
    cluster.assert_empties();
}

#[test]
fn the_demo_does_not_wait_for_a_worker_that_is_leaving() {
    let site = Site::new();
    let _scheduler = site.scheduler();
    let (client, file) = (site.client(), site.default_file());
    let workers = ["--name=leaving", "--name=staying"].map(|name| site.linked_worker(&file, name));
    let gate = Gate::spawn(&client.with_workers(["staying"])).unwrap();
    let _running = client.with_workers(["leaving"]).submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    signal(workers[0].pid(), Signal::TERM);
    until("it is retiring", || client.status().wait().unwrap().workers.iter().any(|worker| worker.state == "retiring"));
    assert_says(site.run(&["demo", "--once", "--rows", "2000"]).succeeds(), &["checks passed"]);
}
