//! Locks and queues, over broken links and restarts.

use std::time::Duration;

use callsheet_protocol::ErrorKind;
use callsheet_protocol::coordination::{Ending, OpaqueValue, Operation, Request, Step};
use callsheet_protocol::ids::{PeerId, Ref, TaskId, TaskOrigin};
use callsheet_protocol::messages::{Query, ToClient, ToScheduler};

use crate::journals::{compacted, journal_of, restarted, with_journal};
use crate::rig::{MB, Rig, millis};

/// What a request has come to.
#[derive(Debug, PartialEq)]
enum Said {
    Wait,
    No,
    /// With the first byte of each value.
    Yes(Vec<u8>),
    Error(ErrorKind),
}

const DONE: Said = Said::Yes(Vec::new());

fn value(byte: u8) -> OpaqueValue {
    OpaqueValue { bytes: vec![byte].into(), holds: Vec::new() }
}

fn said(rig: &mut Rig, number: u64) -> Said {
    let is_it = |told: &ToClient| matches!(told, ToClient::Answer { request, .. } if *request == number);
    match rig.told.iter().position(is_it).map(|index| rig.told.remove(index)) {
        Some(ToClient::Answer { outcome: Ok(answer), .. }) => match rmp_serde::from_slice(&answer.header).unwrap() {
            None::<u64> => Said::No,
            Some(_) => Said::Yes(answer.buffers.iter().map(|value| value[0]).collect()),
        },
        Some(ToClient::Answer { outcome: Err(error), .. }) => Said::Error(error.kind()),
        _ => Said::Wait,
    }
}

/// `place` has the task that makes it, and its position.
fn ask_as(rig: &mut Rig, (peer, number): (PeerId, u64), operation: Operation, place: Option<(TaskId, u64)>) -> Said {
    let name = if matches!(operation, Operation::Acquire(_)) { "lock" } else { "queue" }.to_owned();
    let step = place.zip(operation.series());
    let step =
        step.map(|((task, position), series)| Step { task: TaskOrigin::of_root(task), series, position, misses: 0 });
    let query = Query::Coordinate(Box::new(Request { name, operation, waits: true, step }));
    rig.send(peer, ToScheduler::Query { request: number, query });
    said(rig, number)
}

fn ask(rig: &mut Rig, ticket: (PeerId, u64), operation: Operation) -> Said {
    ask_as(rig, ticket, operation, None)
}

fn end(rig: &mut Rig, (peer, number): (PeerId, u64), ending: Ending) {
    rig.send(peer, ToScheduler::EndClaim(number, ending));
}

#[test]
fn two_attempts_that_overlap_take_one_value_between_them() {
    let mut rig = Rig::default();
    let (a, b) = (rig.client(), rig.client());
    let place = Some((a.task(1), 0));
    for (number, byte) in [(1, 7), (2, 8)] {
        assert_eq!(ask(&mut rig, (a, number), Operation::Put(value(byte))), DONE);
    }
    assert_eq!(ask_as(&mut rig, (a, 3), Operation::Take(Some(1)), place), Said::Yes(vec![7]));
    assert_eq!(ask_as(&mut rig, (b, 4), Operation::Take(Some(1)), place), Said::Wait);
    end(&mut rig, (a, 3), Ending::Commit);
    assert_eq!(said(&mut rig, 4), Said::Yes(vec![7]));
    assert_eq!(ask(&mut rig, (b, 5), Operation::Take(Some(1))), Said::Yes(vec![8]));
}

#[test]
fn requests_that_are_made_again_after_a_restart_take_effect_once() {
    let mut rig = with_journal();
    let (a, b) = (rig.client(), rig.client());
    let requests = [
        ((a, 1), Operation::Acquire(1), DONE),
        ((b, 2), Operation::Acquire(1), Said::Wait),
        ((a, 3), Operation::Open(2), DONE),
        ((a, 4), Operation::Put(value(7)), DONE),
        ((b, 5), Operation::Take(Some(1)), Said::Yes(vec![7])),
        ((a, 6), Operation::Put(value(8)), DONE),
        ((a, 7), Operation::Put(value(9)), DONE),
        ((a, 8), Operation::Put(value(10)), Said::Wait),
    ];
    for (ticket, operation, expected) in &requests {
        assert_eq!(ask(&mut rig, *ticket, operation.clone()), *expected);
    }
    let file = journal_of(&mut rig);
    for file in [compacted(&file), file] {
        let mut rig = restarted(&file, &[b, a]);
        for (ticket, operation, expected) in requests.iter().rev() {
            assert_eq!(ask(&mut rig, *ticket, operation.clone()), *expected, "request {ticket:?}");
        }
        end(&mut rig, (b, 5), Ending::Undo);
        assert_eq!(ask(&mut rig, (b, 9), Operation::Take(None)), Said::Yes(vec![7, 8, 9]));
        assert_eq!((said(&mut rig, 8), said(&mut rig, 2)), (DONE, Said::Wait));
        rig.remove(a);
        assert_eq!(said(&mut rig, 2), DONE);
    }
}

#[test]
fn a_grant_waits_for_the_disk() {
    let mut rig = with_journal();
    let client = rig.client();
    journal_of(&mut rig);
    ask(&mut rig, (client, 1), Operation::Acquire(1));
    assert_eq!(rig.machine.write_records(|_, waits| Err(waits)), Err(true));
}

#[test]
fn a_lease_that_nothing_can_release_ends_after_a_while() {
    let mut rig = Rig::default();
    let client = rig.client();
    ask(&mut rig, (client, 1), Operation::Acquire(1));
    end(&mut rig, (client, 1), Ending::Orphan);
    ask(&mut rig, (client, 2), Operation::Acquire(1));
    ask(&mut rig, (client, 3), Operation::Acquire(1));
    rig.send(client, ToScheduler::StopWaiting(2));
    assert_eq!(said(&mut rig, 2), Said::No);
    for (seconds, expected) in [(29, Said::Wait), (30, DONE)] {
        rig.now = Duration::from_secs(seconds);
        rig.beat(1, &[client]);
        assert_eq!(said(&mut rig, 3), expected);
    }
}

#[test]
fn what_a_task_has_taken_is_kept_only_while_it_can_run_and_there_is_room() {
    for (size, expected) in [(MB, Said::Yes(vec![7])), (200 * MB, Said::Error(ErrorKind::Diverged))] {
        let mut rig = Rig::default();
        let (client, worker) = (rig.client(), rig.worker());
        let kind = rig.kind(client);
        let (held, taker) = (rig.submit(kind, &[]), rig.submit(kind, &[]));
        rig.dispatch();
        rig.finish(held, millis(1), size);
        ask(&mut rig, (client, 1), Operation::Put(OpaqueValue { holds: vec![Ref::Task(held)], ..value(7) }));
        rig.release(held);
        ask_as(&mut rig, (worker, 2), Operation::Take(Some(1)), Some((taker, 0)));
        end(&mut rig, (worker, 2), Ending::Commit);
        rig.beat(1, &[client, worker]);
        assert_eq!(ask_as(&mut rig, (worker, 3), Operation::Take(Some(1)), Some((taker, 0))), expected);
        assert_eq!(rig.machine.results_on(worker).len(), usize::from(size == MB));
        rig.finish(taker, millis(1), 8);
        rig.beat(1, &[client, worker]);
        assert!(rig.machine.results_on(worker).is_empty());
    }
}

#[test]
fn positions_outlast_their_values_and_the_room_for_values_is_bounded() {
    let mut rig = Rig::default();
    let client = rig.client();
    let kind = rig.kind(client);
    let (task, large) = (rig.submit(kind, &[]), OpaqueValue { bytes: vec![0; 100 << 20].into(), holds: Vec::new() });
    let put = |rig: &mut Rig, number, position| {
        ask_as(rig, (client, number), Operation::Put(large.clone()), Some((task, position)))
    };
    (0..10).for_each(|position| assert_eq!(put(&mut rig, position, position), DONE));
    assert_eq!((put(&mut rig, 10, 10), put(&mut rig, 11, 9)), (Said::Error(ErrorKind::Io), DONE));
    ask(&mut rig, (client, 12), Operation::Close);
    assert_eq!((put(&mut rig, 13, 9), put(&mut rig, 14, 10)), (DONE, DONE));
    assert_eq!(ask(&mut rig, (client, 15), Operation::Take(None)), Said::Yes(vec![0]));
}

#[test]
fn a_journal_of_version_2_opens() {
    let file = include_bytes!("../../../tests/fixtures/scheduler-v2.journal").to_vec();
    for file in [compacted(&file), file] {
        let (a, b) = (PeerId(1), PeerId(2));
        let mut rig = restarted(&file, &[a, b]);
        let (failed, putter, argument) = (a.task(3), a.task(4), a.task(41));
        rig.send(b, ToScheduler::Want(Ref::Task(failed)));
        let Some(ToClient::Settled { outcome: Err(error), .. }) = rig.told.pop() else { panic!("it has not failed") };
        assert!(error.message().contains("bad record"), "{error}");
        assert_eq!(ask(&mut rig, (b, 20), Operation::Acquire(1)), Said::Wait);
        assert_eq!(ask_as(&mut rig, (b, 21), Operation::Put(value(0)), Some((putter, 1))), Said::Yes(vec![8]));
        assert_eq!(ask_as(&mut rig, (b, 22), Operation::Take(None), Some((putter, 0))), Said::Yes(vec![7]));
        assert_eq!(ask(&mut rig, (b, 23), Operation::Take(None)), Said::Yes(vec![8, 9]));
        rig.send(b, ToScheduler::Want(Ref::Task(argument)));
        rig.remove(a);
        assert!(
            rig.told.iter().any(|told| matches!(told, ToClient::Settled { task, outcome: Ok(_) } if *task == argument))
        );
    }
}
