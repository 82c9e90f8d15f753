//! Tasks that are not free to run anywhere, and failed ones that are run again.

use callsheet_protocol::coordination::{Operation, Request};
use callsheet_protocol::ids::{PeerId, TaskId};
use callsheet_protocol::messages::{FromWorker, Product, Query, ToClient, ToScheduler};
use callsheet_protocol::{Error, ErrorKind};

use crate::journals::{compacted, restarted};
use crate::rig::{MB, Rig, Source, millis};

/// Gives the task and its holder.
fn confine(rig: &mut Rig, source: Source) -> (TaskId, PeerId) {
    let task = rig.submit(source, &[]);
    rig.dispatch();
    let (worker, run) = rig.runs[0];
    rig.send(worker, ToScheduler::Worker(FromWorker::Confined(run)));
    rig.answer(task, millis(1), Ok(Product { size: 10, inline: None, holds: Vec::new() }));
    (task, worker)
}

fn coordinate(rig: &mut Rig, client: PeerId, request: u64, operation: Operation) {
    let query = Query::Coordinate(Box::new(Request { name: "topic".to_owned(), operation, waits: false, step: None }));
    rig.send(client, ToScheduler::Query { request, query });
}

#[test]
fn readers_of_a_confined_result_wait_for_its_holder_while_another_worker_is_idle() {
    let mut rig = Rig::default();
    let (client, _, _) = (rig.client(), rig.worker(), rig.worker());
    let source = rig.kind(client);
    rig.teach(source, millis(1000), MB);
    let (task, holder) = confine(&mut rig, source);
    (0..6).for_each(|_| _ = rig.submit(source, &[task]));
    rig.dispatch();
    for _ in 0..6 {
        rig.pass(millis(1000));
        assert!(rig.runs.iter().all(|(worker, _)| *worker == holder));
        rig.finish(rig.runs[0].1.task, millis(1000), 8);
    }
}

#[test]
fn a_task_that_asks_to_be_rescheduled_goes_round_the_workers_and_uses_no_retry() {
    let mut rig = Rig::default();
    let (client, workers) = (rig.client(), [rig.worker(), rig.worker(), rig.worker()]);
    let source = rig.kind(client);
    let task = rig.submit(source, &[]);
    let mut visited = workers.map(|_| {
        rig.pass(millis(1000));
        let worker = rig.worker_of(task).unwrap();
        rig.answer(task, millis(1), Err(Error::new(ErrorKind::Reschedule, "not here")));
        worker
    });
    visited.sort();
    assert_eq!(visited, workers);
}

/// Client 1 has a confined result on worker 2, a failed task with a dependent, and an event. Peer 3 is the companion.
#[test]
fn a_journal_of_version_2_keeps_confinement_failed_lineage_events_and_the_companion() {
    let file = include_bytes!("../../../tests/fixtures/scheduler-v2-python.journal").to_vec();
    for file in [compacted(&file), file] {
        let client = PeerId(1);
        let mut rig = restarted(&file, &[client]);
        coordinate(&mut rig, client, 2, Operation::Follow(Some(0)));
        let Some(ToClient::Answer { outcome: Ok(events), .. }) = rig.told.pop() else { panic!("no answer") };
        assert_eq!(*events.buffers[0], [7]);
        rig.send(client, ToScheduler::Query { request: 3, query: Query::CallCompanion(vec![1].into()) });
        assert!(rig.companion_starts.is_empty());

        (rig.peers, rig.counter) = (3, 10);
        rig.worker_with(|spec| spec.name = Some("other".to_owned()));
        let elsewhere = rig.kind_with(client, |kind| kind.options.workers = vec!["other".to_owned()]);
        rig.submit(elsewhere, &[client.task(2)]);
        rig.dispatch();
        let Some(ToClient::Settled { outcome: Err(error), .. }) = rig.told.pop() else { panic!("it has not failed") };
        assert!(error.message().contains("cannot be pickled"), "{error}");

        rig.send(client, ToScheduler::Query { request: 4, query: Query::Retry(vec![client.task(4)]) });
        rig.dispatch();
        for task in [client.task(3), client.task(4)] {
            rig.finish(task, millis(1), 8);
        }
    }
}
