//! How long tasks, results and actors are kept.

use callsheet::Result;
use callsheet::prelude::*;
use serde::{Deserialize, Serialize};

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

/// Passes on futures and handles, and keeps one.
#[derive(Serialize, Deserialize)]
struct Relay(Option<Handle<Gate>>);

#[callsheet::actor]
impl Relay {
    fn new() -> Self {
        Self(None)
    }

    fn swap(&mut self, gate: Option<Handle<Gate>>) -> Option<Handle<Gate>> {
        std::mem::replace(&mut self.0, gate)
    }

    fn start(&mut self, bytes: usize) -> Remote<Vec<u8>> {
        Client::current().unwrap().submit(blob, bytes)
    }
}

#[callsheet::task]
fn new_gate() -> Result<Option<Handle<Gate>>> {
    Gate::spawn(&Client::current().unwrap()).map(Some)
}

#[callsheet::task]
fn use_gate(gate: Option<Handle<Gate>>) -> Result<usize> {
    gate.unwrap().note("here").wait()
}

#[callsheet::task]
fn length_from(relay: Handle<Relay>) -> Result<usize> {
    Ok(relay.start(MB).wait()?.wait()?.len())
}

#[test]
fn what_goes_through_a_call_lives_exactly_as_long_as_somebody_has_it() {
    let cluster = Cluster::of(2);
    for is_isolated in [false, true] {
        let [first, second] = [(); 2].map(|()| Relay::spawn(&cluster.with_isolation(is_isolated)).unwrap());
        for round in 0..60 {
            match round % 2 {
                0 => drop(first.swap(Some(Gate::spawn(&cluster).unwrap()))),
                _ => drop(first.swap(cluster.submit(new_gate, ()))),
            }
            second.swap(first.swap(None)).wait().unwrap();
            let notes = match round % 3 {
                0 => cluster.submit(use_gate, second.swap(None)),
                _ => second.swap(None).wait().unwrap().unwrap().note("here"),
            };
            assert_eq!(notes.wait().unwrap(), 1);
        }
        assert_eq!(first.start(MB).wait().unwrap().wait().unwrap().len(), MB);
        assert_eq!(cluster.submit(length_from, &first).wait().unwrap(), MB);
        until("only the relays are left", || {
            let status = cluster.now();
            status.actors.len() == 2 && status.workers.iter().all(|worker| worker.stored_bytes == 0)
        });
    }
    cluster.assert_empties();
}

#[callsheet::task]
fn take_then_fail_once(relay: Handle<Relay>, attempts: Handle<Gate>) -> Result<usize> {
    let gate = relay.swap(None).wait()?.unwrap();
    if Handle::repeatable(&attempts).note("").wait()? == 1 {
        drop(gate);
        attempts.pass().wait()?;
        return Err(callsheet::Error::other("the first attempt fails"));
    }
    gate.note("here").wait()
}

#[test]
fn a_reply_that_is_kept_for_a_rerun_keeps_its_handle_when_the_actor_moves() {
    let cluster = Cluster::of(2);
    let (stays, prefers) = (cluster.on("worker-1"), cluster.with_workers(["worker-0"]).with_other_workers(true));
    let (relay, attempts) = (Relay::spawn(&prefers).unwrap(), Gate::spawn(&stays).unwrap());
    relay.swap(Some(Gate::spawn(&stays).unwrap())).wait().unwrap();
    let task = stays.with_retries(1).submit(take_then_fail_once, (&relay, &attempts));
    attempts.notes(1).wait().unwrap();
    cluster.retire(["worker-0"]).wait().unwrap();
    attempts.open();
    assert_eq!(task.wait().unwrap(), 1);
}
