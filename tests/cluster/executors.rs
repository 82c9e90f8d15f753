//! Isolated tasks and actors, which run in child processes of the workers.

use std::time::Duration;

use callsheet::prelude::*;
use callsheet::{ErrorKind, Result};
use rustix::process::Signal;

use crate::fixtures::{Gate, MB, blob, inc, length, occupy, total};
use crate::program::is_running;
use crate::support::{Cluster, assert_fails, builder, signal, until};

#[callsheet::task]
fn process_id() -> u32 {
    std::process::id()
}

#[callsheet::task]
fn abort_at(x: u64, fatal: u64) -> u64 {
    if x == fatal {
        eprintln!("giving up on {x}");
        std::process::abort();
    }
    x
}

#[callsheet::task]
fn spin(gate: Handle<Gate>) -> Result<()> {
    Handle::repeatable(&gate).note(std::process::id().to_string()).wait()?;
    loop {
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[callsheet::task]
fn hoard() {
    let mut kept = Vec::new();
    loop {
        kept.push(std::hint::black_box(vec![1u8; MB]));
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[callsheet::task]
fn ramp(count: usize) -> Array1<f64> {
    Array1::range(0.0, count as f64, 1.0)
}

/// The last element, and the mapping that it lies in.
#[callsheet::task]
fn inspect(values: ArrayView1<f64>) -> Result<(f64, String)> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let mapping = maps.lines().find(|line| line.starts_with(&format!("{:x}-", values.as_ptr().addr())));
    Ok((values[values.len() - 1], mapping.unwrap_or_default().to_owned()))
}

#[callsheet::task]
fn overwrite(mut values: Array1<f64>) -> Array1<f64> {
    values.fill(-1.0);
    values
}

#[callsheet::task]
fn delegate(count: u64) -> Result<Remote<u64>> {
    let client = Client::from_env()?.with_isolation(true);
    let parts = client.gather(client.map(inc, 0..count))?;
    Ok(client.submit(total, parts))
}

#[callsheet::task]
fn note_and_leave(gate: Handle<Gate>, text: String) {
    gate.note(text);
}

#[callsheet::task]
fn descend(depth: u64) -> Result<u64> {
    let client = Client::from_env()?.with_isolation(true);
    if depth == 0 { Ok(0) } else { Ok(client.submit(descend, depth - 1).wait()? + 1) }
}

#[callsheet::task]
fn descend_to_crash(gate: Handle<Gate>, depth: u64) -> Result<()> {
    Handle::repeatable(&gate).note(depth.to_string()).wait()?;
    if depth == 0 {
        std::process::abort();
    }
    Client::from_env()?.with_isolation(depth % 2 == 1).submit(descend_to_crash, (gate, depth - 1)).wait()
}

#[callsheet::task]
fn pid_with(x: u64) -> (u32, u64) {
    (std::process::id(), x)
}

struct Fragile;

#[callsheet::actor]
impl Fragile {
    fn new() -> Self {
        Self
    }

    fn pid(&self) -> u32 {
        std::process::id()
    }

    fn crash(&self) {
        std::process::abort();
    }

    fn hang(&self) {
        loop {
            std::thread::park();
        }
    }
}

#[test]
fn an_executor_is_another_process_and_is_reused() {
    let cluster = Cluster::of(1);
    let isolated = cluster.with_isolation(true);
    let pids = isolated.gather(isolated.map(process_id, [(); 500])).unwrap();
    assert!(pids.iter().all(|pid| *pid == pids[0]));
    assert_ne!(pids[0], cluster.worker("worker-0").pid);
    signal(pids[0], Signal::KILL);
    assert_eq!(isolated.submit(inc, 1).wait().unwrap(), 2);
}

#[test]
fn a_crash_fails_only_its_task_and_dependents() {
    let cluster = Cluster::of(2);
    let isolated = cluster.with_isolation(true);
    let stored = isolated.submit(blob, 2 * MB);
    cluster.wait([&stored]).unwrap();
    let futures = isolated.map(abort_at, (0..1000).map(|x| (x, 700)));
    let dependent = isolated.submit(inc, &futures[700]);
    for (x, future) in (0..).zip(&futures).filter(|(x, _)| *x != 700) {
        assert_eq!(future.wait().unwrap(), x);
    }
    let words = ["`abort_at`", "worker-", "SIGABRT", "peak memory", "giving up on 700"];
    assert_fails(dependent.wait(), ErrorKind::Crashed, &words);
    assert_eq!(cluster.submit(length, &stored).wait().unwrap(), 2 * MB as u64);
    assert_eq!(cluster.now().workers.len(), 2);
}

#[test]
fn a_crash_is_not_charged_to_the_tasks_that_wait_for_it() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    assert_fails(cluster.submit(descend_to_crash, (&gate, 2)).wait(), ErrorKind::Crashed, &["SIGABRT"]);
    assert_eq!(gate.notes(0).wait().unwrap(), ["2", "1", "0", "0", "0", "0"]);
}

#[test]
fn cancelling_kills_a_task_that_never_checks() {
    let cluster = Cluster::of(1);
    let (isolated, gate) = (cluster.with_isolation(true), Gate::spawn(&cluster).unwrap());
    let endless = isolated.submit(spin, &gate);
    let neighbours = isolated.map(inc, 0..10);
    let pid: u32 = gate.notes(1).wait().unwrap()[0].parse().unwrap();
    endless.cancel();
    assert_eq!(cluster.gather(neighbours).unwrap(), (1..=10).collect::<Vec<_>>());
    assert!(!is_running(pid));
}

#[test]
fn limits_of_time_and_memory_kill_the_attempt() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_memory_limit(50 * MB as u64));
    let gate = Gate::spawn(&cluster).unwrap();
    let limited = cluster.with_time_limit(Duration::from_millis(100));
    assert_fails(limited.submit(spin, &gate).wait(), ErrorKind::TimedOut, &["time limit of 100ms"]);
    assert_fails(cluster.with_isolation(true).submit(hoard, ()).wait(), ErrorKind::Crashed, &["--memory-limit"]);
    let actor = Fragile::spawn(&limited).unwrap();
    assert_fails(actor.hang().wait(), ErrorKind::ActorDied, &["time limit of 100ms"]);
}

#[test]
fn large_inputs_are_mapped_and_cannot_be_changed_for_others() {
    let cluster = Cluster::of(2);
    let [near, far] = ["worker-0", "worker-1"].map(|name| cluster.on(name).with_isolation(true));
    for maker in [&near, &cluster.on("worker-0")] {
        let values = maker.submit(ramp, MB);
        assert_eq!(near.submit(overwrite, &values).wait().unwrap()[7], -1.0);
        for reader in [&near, &far] {
            let (last, mapping) = reader.submit(inspect, &values).wait().unwrap();
            assert_eq!(last, (MB - 1) as f64);
            assert!(mapping.contains("memfd:callsheet-value"), "{mapping}");
        }
        assert_eq!(cluster.on("worker-0").submit(inspect, &values).wait().unwrap().0, (MB - 1) as f64);
    }
}

#[test]
fn isolated_tasks_submit_wait_and_call() {
    let cluster = Cluster::of(1);
    let isolated = cluster.with_isolation(true);
    assert_eq!(isolated.submit(delegate, 10).wait().unwrap().wait().unwrap(), 55);
    let gate = Gate::spawn(&isolated).unwrap();
    cluster.wait(isolated.map(note_and_leave, (0..50).map(|i| (&gate, i.to_string())))).unwrap();
    assert_eq!(gate.notes(0).wait().unwrap().len(), 50);
    let waiting = isolated.submit(occupy, &gate);
    gate.open();
    waiting.wait().unwrap();
}

#[test]
fn an_isolated_actor_dies_alone_and_ends_with_its_handle() {
    let cluster = Cluster::of(1);
    let [crashing, dropped] = [(); 2].map(|()| Fragile::spawn(&cluster.with_isolation(true)).unwrap());
    let pid = dropped.pid().wait().unwrap();
    assert_fails(crashing.crash().wait(), ErrorKind::ActorDied, &["`Fragile`", "worker-0", "SIGABRT"]);
    assert_eq!(dropped.pid().wait().unwrap(), pid);
    drop(dropped);
    until("the actor's process has ended", || !is_running(pid));
}

#[test]
fn an_executor_ends_with_its_worker() {
    let cluster = Cluster::of(2);
    let gate = Gate::spawn(&cluster.on("worker-1")).unwrap();
    let _endless = cluster.on("worker-0").with_isolation(true).submit(spin, &gate);
    let pid: u32 = gate.notes(1).wait().unwrap()[0].parse().unwrap();
    signal(cluster.worker("worker-0").pid, Signal::KILL);
    until("the executor has ended", || !is_running(pid));
}

#[test]
fn a_recursion_goes_deeper_than_the_slots_that_are_lent_at_once() {
    let cluster = Cluster::of(1);
    assert_eq!(cluster.with_isolation(true).submit(descend, 12).wait().unwrap(), 12);
}

#[test]
fn batches_survive_kills_and_cancels_at_any_point() {
    let cluster = Cluster::of(2);
    let isolated = cluster.with_isolation(true);
    for round in 0..12 {
        let futures = isolated.map(pid_with, 0..1500);
        let (pid, _) = futures[round * 97].wait().unwrap();
        signal(pid, Signal::KILL);
        cluster.cancel(futures.iter().skip(round).step_by(7));
        for (x, future) in (0..).zip(&futures) {
            match future.wait() {
                Ok((_, value)) => assert_eq!(value, x),
                Err(error) => assert_eq!((error.kind(), x % 7), (ErrorKind::Cancelled, round as u64 % 7), "{error}"),
            }
        }
        until("the workers have answered every run", || {
            cluster.now().workers.iter().all(|worker| worker.assigned == 0)
        });
        until("the killed executor has gone", || !is_running(pid));
    }
    cluster.assert_empties();
}
