//! Peers that misbehave or die.

use callsheet_protocol::ids::{PeerId, Ref, Run, TaskId};
use callsheet_protocol::messages::{FromWorker, Product, ToClient, ToScheduler};
use callsheet_protocol::{Error, ErrorKind};

use crate::rig::{MB, Rig, millis, product};

#[test]
fn a_peer_that_breaks_the_protocol_is_disconnected_and_leaves_nothing() {
    // The client is peer 1, and has kind 1 and task 2.
    let task = TaskId::new(PeerId(1), 2);
    for (message, expected) in [
        (ToScheduler::Promise { counter: 9, kind: 7 }, "had not defined"),
        (ToScheduler::Promise { counter: 2, kind: 1 }, "two tasks with one id"),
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
    for run in [inline, Run { task: TaskId::new(client, 99), attempt: 1 }] {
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
