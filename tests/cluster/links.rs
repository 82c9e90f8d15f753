//! Broken links, and frozen processes.

use std::time::Duration;

use callsheet::prelude::*;
use callsheet::{ErrorKind, Result};
use rustix::process::Signal;

use crate::faults::{Diary, Tunnel, assert_each_in_order, cut_links_to};
use crate::fixtures::{Gate, MB, blob, inc, length, occupy};
use crate::support::{Cluster, assert_fails, builder, eventually, signal, until};

/// Long enough that a healthy worker on a busy machine is not given up.
pub const TIMEOUT: Duration = Duration::from_secs(3);

#[callsheet::task]
fn scribble_and_cut(diary: Handle<Diary>, author: u32, count: u32, address: String) -> Result<usize> {
    let mut cut = 0;
    for number in 0..count {
        let reply = diary.write(author, number);
        if number == 0 {
            reply.wait()?;
        } else if number == count / 2 {
            cut = cut_links_to(address.clone())?;
        }
    }
    Ok(cut)
}

#[test]
fn four_callers_keep_their_order_across_cut_links() {
    for durability in [Durability::Plain, Durability::Logged] {
        let cluster = Cluster::from(builder().with_n_workers(2).with_threads_per_worker(2));
        let diary = Diary::spawn(&cluster.with_durability(durability)).unwrap();
        let status = cluster.diary();
        let host = cluster.worker(&status.worker.unwrap());
        let tasks = cluster.map(scribble_and_cut, (0..3).map(|author| (&diary, author, 10_000, host.address.as_str())));
        assert!(scribble_and_cut(diary.clone(), 3, 10_000, host.address.clone()).unwrap() > 0);
        if let Some(backup) = status.backup {
            assert!(cluster.on(&host.name).submit(cut_links_to, cluster.worker(&backup).address).wait().unwrap() > 0);
        }
        assert!(cluster.gather(tasks).unwrap().iter().sum::<usize>() > 0);
        assert_each_in_order(&diary, 4, 10_000);
    }
}

#[test]
fn a_parked_call_takes_its_item_once_across_a_cut_link() {
    let cluster = Cluster::of(1);
    let diary = Diary::spawn(&cluster).unwrap();
    let parked = diary.tear_out();
    diary.length().wait().unwrap();
    assert_eq!(cut_links_to(cluster.worker("worker-0").address).unwrap(), 1);
    cluster.wait([diary.write(0, 7), diary.write(0, 8)]).unwrap();
    assert_eq!((parked.wait().unwrap(), diary.read().wait().unwrap()), ((0, 7), vec![(0, 8)]));
}

#[test]
fn a_frozen_worker_is_given_up_and_comes_back_harmless_as_a_new_one() {
    let cluster = Cluster::from(builder().with_n_workers(3).with_worker_timeout(TIMEOUT));
    let diary = Diary::spawn(&cluster.with_durability(Durability::Logged)).unwrap();
    diary.write(0, 0).wait().unwrap();
    let frozen = cluster.worker(&cluster.diary().worker.unwrap());
    let data = cluster.on(&frozen.name).with_other_workers(true).submit(blob, MB);
    cluster.wait([&data]).unwrap();
    signal(frozen.pid, Signal::STOP);
    let replies: Vec<_> = (1..100).map(|number| diary.write(0, number)).collect();
    let tasks = cluster.map(length, [&data; 6]);
    assert_eq!(data.wait().unwrap().len(), MB);
    assert_eq!(cluster.gather(tasks).unwrap(), [MB as u64; 6]);
    cluster.wait(replies).unwrap();
    cluster.await_incident(&[&frozen.name, "given up", "--worker-timeout"]);

    signal(frozen.pid, Signal::CONT);
    let reborn =
        eventually("it is back", || cluster.now().workers.into_iter().find(|worker| worker.name == frozen.name));
    assert_eq!((reborn.pid, reborn.stored_bytes), (frozen.pid, 0));
    assert_eq!(cluster.on(&frozen.name).submit(inc, 1).wait().unwrap(), 2);
    assert_each_in_order(&diary, 1, 100);
}

#[test]
fn silent_workers_that_have_every_copy_of_something_are_waited_for() {
    // With a third worker, the outage is not total.
    for workers in [2, 3] {
        let cluster = Cluster::from(builder().with_n_workers(workers).with_worker_timeout(TIMEOUT));
        let diary = Diary::spawn(&cluster.with_durability(Durability::Logged)).unwrap();
        diary.write(0, 0).wait().unwrap();
        let status = cluster.diary();
        let names = [status.worker, status.backup].map(Option::unwrap);
        let data = cluster.with_workers(&names).with_replicas(2).scatter(vec![1u8; MB]);
        cluster.wait([&data]).unwrap();
        let pids = names.each_ref().map(|name| cluster.worker(name).pid);
        pids.iter().for_each(|pid| signal(*pid, Signal::STOP));
        let written = diary.write(0, 1);
        names.iter().for_each(|name| cluster.await_incident(&[name, "is waited for"]));
        pids.iter().for_each(|pid| signal(*pid, Signal::CONT));
        assert_eq!((written.wait().unwrap(), data.wait().unwrap().len()), (2, MB));
        assert_eq!(cluster.recoveries(&diary).count, 0);
    }
}

#[callsheet::task]
fn freeze_once(gate: Handle<Gate>) -> Result<usize> {
    let attempt = Handle::repeatable(&gate).note(String::new()).wait()?;
    if attempt == 1 {
        signal(std::process::id(), Signal::STOP);
        // The signal may reach another thread first.
        loop {
            std::thread::park();
        }
    }
    Ok(attempt)
}

#[test]
fn a_frozen_executor_is_killed_and_a_frozen_scheduler_blames_nobody() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_worker_timeout(TIMEOUT));
    let gate = Gate::spawn(&cluster).unwrap();
    let other = Cluster::from(builder().with_n_workers(1).with_worker_timeout(TIMEOUT / 2));
    let (diary, scheduler) = (Diary::spawn(&other).unwrap(), other.now().scheduler_pid);
    diary.write(0, 0).wait().unwrap();
    signal(scheduler, Signal::STOP);
    // This takes twice the other cluster's timeout.
    assert_eq!(cluster.with_isolation(true).submit(freeze_once, &gate).wait().unwrap(), 2);
    assert_eq!(diary.write(0, 1).wait().unwrap(), 2);
    signal(scheduler, Signal::CONT);
    assert_eq!(other.submit(inc, 1).wait().unwrap(), 2);
    assert_eq!((diary.length().wait().unwrap(), other.now().incidents), (2, Vec::new()));
}

#[test]
fn a_clients_futures_resolve_after_its_link_is_mended() {
    let cluster = Cluster::of(2);
    let tunnel = Tunnel::to(cluster.processes.scheduler_file());
    let client = Client::connect(&tunnel.file).unwrap();
    let gate = Gate::spawn_named(&client, "gate").unwrap();
    let running = client.submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    tunnel.cut();
    let (later, scattered, status) = (client.map(inc, 0..1000), client.scatter(vec![1u8; MB]), client.status());
    let size = client.submit(length, &scattered);
    gate.open().wait().unwrap();
    until("the task has finished unseen", || cluster.now().tasks.done == 1);
    tunnel.mend();
    assert_eq!((running.wait().unwrap(), size.wait().unwrap()), (0, MB as u64));
    assert!(client.gather(later).unwrap().into_iter().eq(1..=1000));
    assert_eq!((status.wait().unwrap().workers.len(), gate.notes(0).wait().unwrap().len()), (2, 1));
}

#[test]
fn a_client_that_is_cut_off_for_too_long_has_its_work_released_and_is_told() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_client_timeout(TIMEOUT));
    let tunnel = Tunnel::to(cluster.processes.scheduler_file());
    let client = Client::connect(&tunnel.file).unwrap();
    let data = client.submit(blob, MB);
    client.wait([&data]).unwrap();
    tunnel.cut();
    assert_eq!(cluster.now().tasks.done, 1);
    cluster.assert_empties();
    tunnel.mend();
    assert_fails(client.submit(inc, 1).wait(), ErrorKind::Connection, &["scheduler"]);
    cluster.await_incident(&["client-", "--client-timeout"]);
}
