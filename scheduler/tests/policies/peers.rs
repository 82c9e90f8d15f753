//! Peers that misbehave or die.

use callsheet_protocol::ids::{PeerId, Ref, Run};
use callsheet_protocol::messages::{Durability, FromWorker, Product, ToClient, ToScheduler, WorkerSpec};
use callsheet_protocol::{Error, ErrorKind};

use crate::rig::{MB, Rig, millis, product};

#[test]
fn a_peer_that_breaks_the_protocol_is_disconnected_and_leaves_nothing() {
    // The client is peer 1, and has kind 1 and task 2.
    let task = PeerId(1).task(2);
    for (message, expected) in [
        (ToScheduler::Promise { counter: 9, kind: 7, key: None }, "had not defined"),
        (ToScheduler::Promise { counter: 2, kind: 1, key: None }, "two tasks with one id"),
        (ToScheduler::Worker(FromWorker::Lent(1)), "only workers may send"),
        (ToScheduler::Fulfil { task, outcome: Ok(product(u64::MAX)) }, "impossible size"),
    ] {
        let mut rig = Rig::default();
        let client = rig.client();
        let kind = rig.kind(client);
        rig.submit(kind, &[]);
        rig.send(client, message);
        rig.submit(kind, &[]);
        rig.remove(client);
        assert!(matches!(&rig.disconnected[..], [(_, reason)] if reason.contains(expected)), "{:?}", rig.disconnected);
        assert!(rig.machine.is_empty(), "{expected}");
    }
}

#[test]
fn reports_of_what_a_worker_cannot_have_change_nothing() {
    let mut rig = Rig::default();
    let (client, worker) = (rig.client(), rig.worker());
    let kind = rig.kind(client);
    rig.submit(kind, &[]);
    rig.dispatch();
    let (_, inline) = rig.runs[0];
    rig.finish(inline.task, millis(1), 8);
    let before = rig.machine.status();
    for run in [inline, Run { task: client.task(99), attempt: 1 }] {
        rig.send(worker, ToScheduler::Worker(FromWorker::Stored(run)));
        rig.send(worker, ToScheduler::Worker(FromWorker::Returned { run, unreachable: None }));
    }
    assert_eq!(rig.machine.status(), before);
}

#[test]
fn a_recomputed_task_has_all_its_retries_again() {
    let mut rig = Rig::default();
    let client = rig.client();
    let kind = rig.kind_with(client, |kind| kind.options.retries = 1);
    let task = rig.submit(kind, &[]);
    for _ in 0..3 {
        let worker = rig.worker();
        rig.answer(task, millis(1), Err(Error::new(ErrorKind::Failed, "a fluke")));
        rig.finish(task, millis(1), MB);
        rig.remove(worker);
    }
    assert_eq!(rig.machine.status().tasks.failed, 0);
}

#[test]
fn a_future_inside_a_lost_result_can_still_be_claimed_by_its_reader() {
    let mut rig = Rig::default();
    let (client, worker) = (rig.client(), rig.worker());
    let kind = rig.kind(client);
    let outer = rig.submit(kind, &[]);
    rig.dispatch();
    let nested = rig.kind(worker);
    let inner = rig.submit(nested, &[]);
    rig.answer(outer, millis(1), Ok(Product { holds: vec![Ref::Task(inner)], ..product(MB) }));
    rig.finish(inner, millis(1), 8);
    rig.remove(worker);
    rig.told.clear();
    rig.send(client, ToScheduler::Want(Ref::Task(inner)));
    assert!(matches!(rig.told[..], [ToClient::Settled { outcome: Ok(_), .. }]), "{:?}", rig.told);
    rig.remove(client);
    assert!(rig.machine.is_empty());
}

#[test]
fn a_task_whose_small_inputs_would_break_its_workers_link_fails_instead() {
    for (size, fails) in [(8, false), (4096, true)] {
        let mut rig = Rig::default();
        let (client, _) = (rig.client(), rig.worker());
        let kind = rig.kind(client);
        let input = rig.submit(kind, &[]);
        rig.dispatch();
        rig.finish(input, millis(1), size);
        let task = rig.submit(kind, &vec![input; (1 << 18) + 1]);
        rig.dispatch();
        let says_why = |told: &ToClient| match told {
            ToClient::Settled { outcome: Err(error), .. } => error.message().contains("over 1 GiB together"),
            _ => false,
        };
        assert_eq!((rig.told.iter().any(says_why), rig.worker_of(task).is_none()), (fails, fails), "{size} bytes");
    }
}

#[test]
fn when_all_workers_fall_silent_they_are_waited_for_but_not_for_ever() {
    let mut rig = Rig::default();
    let (early, late) = (rig.worker(), rig.worker());
    rig.beat(100, &[]);
    assert_eq!(rig.told.last(), Some(&ToClient::Outage(true)));
    rig.beat(10, &[early]);
    rig.beat(1, &[early, late]);
    assert_eq!((rig.disconnected.len(), rig.told.last()), (0, Some(&ToClient::Outage(false))));
    rig.beat(299, &[]);
    assert_eq!(rig.disconnected.len(), 0);
    rig.beat(1, &[]);
    assert_eq!(rig.disconnected.len(), 2);
}

#[test]
fn a_worker_that_stays_silent_after_an_outage_is_given_up_a_timeout_later() {
    let mut rig = Rig::default();
    let (early, dead) = (rig.worker(), rig.worker());
    rig.beat(50, &[]);
    rig.beat(11, &[early]);
    assert_eq!(rig.disconnected, [(dead, String::new())]);
}

#[test]
fn an_actor_whose_backup_is_on_another_machines_disk_waits_for_a_worker_there() {
    let mut rig = Rig::default();
    let at = |last: u8| move |spec: &mut WorkerSpec| spec.address = ([10, 0, 0, last], 1).into();
    let (client, first) = (rig.client(), rig.worker_with(at(1)));
    let kind = rig.kind_with(client, |kind| kind.options.durability = Durability::Logged);
    let actor = rig.spawn(kind);
    let started = |epoch, outcome| ToScheduler::Worker(FromWorker::ActorStarted { actor, epoch, outcome });
    rig.send(first, started(1, Ok(Default::default())));
    rig.send(first, ToScheduler::BackedUp { actor, term: 1, outcome: Ok(()) });
    rig.remove(first);
    let stranger = rig.worker_with(at(2));
    rig.send(stranger, started(2, Err(Error::other("there is no backup"))));
    rig.pass(millis(1000));
    assert_eq!(rig.machine.status().actors[0].worker, None);
    let neighbour = rig.worker_with(at(1));
    rig.send(neighbour, started(3, Ok(Default::default())));
    assert_eq!(rig.machine.status().actors[0].state, "alive");
}
