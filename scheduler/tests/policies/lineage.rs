//! What can still run: nested tasks, and generators whose items are lost.

use callsheet_protocol::ErrorKind;
use callsheet_protocol::ids::{PeerId, Run, TaskId, TaskOrigin, actor_id};
use callsheet_protocol::messages::{
    FromWorker, Mark, MemoryNews, Offer, Part, Query, Submission, ToClient, ToScheduler,
};
use uuid::Uuid;

use crate::journals::{compacted, restarted};
use crate::rig::{MB, Rig, Source, product};

const FIRST: Mark = Mark { count: 1, checksum: 7, is_end: false };

fn has_ended(rig: &mut Rig, task: TaskId) -> bool {
    rig.send(PeerId::of(task), ToScheduler::FindEnded(actor_id(Uuid::nil()), vec![task]));
    rig.told.drain(..).any(|told| matches!(told, ToClient::TasksEnded(..)))
}

#[test]
fn a_task_has_not_ended_while_one_that_it_submitted_can_run() {
    let mut rig = Rig::default();
    let (client, _) = (rig.client(), rig.worker());
    let source @ Source(_, kind) = rig.kind(client);
    let parent = rig.submit(source, &[]);
    let (origin, (priority, inputs, parts, holds, body)) =
        (TaskOrigin::of_root(parent).child("f", 1), Default::default());
    let child = Submission { counter: 40, kind, priority, inputs, parts, holds, body, origin: Some(origin), key: None };
    rig.send(client, ToScheduler::Submit(child));
    rig.release(parent);
    assert!(!has_ended(&mut rig, parent));
    rig.release(client.task(40));
    assert!(has_ended(&mut rig, parent));
}

/// A generator that has been assigned, and its first item.
fn start_stream(rig: &mut Rig, client: PeerId) -> (TaskId, TaskId) {
    let (generators, items) = (
        rig.kind_with(client, |kind| kind.options.is_generator = true),
        rig.kind_with(client, |kind| kind.functions.clear()),
    );
    let generator = rig.submit(generators, &[]);
    let item = rig.submit_with_parts(items, 0, &[generator], vec![Part { index: 0, count: 1 }]);
    rig.dispatch();
    (generator, item)
}

fn offer(rig: &mut Rig, mark: Mark, stored_as: Option<Run>) {
    let (worker, run) = rig.runs[0];
    let offer = Offer { run, mark, item: (!mark.is_end).then(|| product(MB)), stored_as };
    rig.send(worker, ToScheduler::Query { request: stored_as.is_some().into(), query: Query::Yield(offer.into()) });
}

/// The name under which the generator has last been told to store its item.
fn name_given(rig: &mut Rig) -> Option<Run> {
    let name = |told| match told {
        ToClient::Answer { outcome: Ok(answer), .. } => rmp_serde::from_slice::<Option<Run>>(&answer.header).unwrap(),
        _ => None,
    };
    rig.told.drain(..).filter_map(name).last()
}

fn yield_first(rig: &mut Rig) -> Run {
    offer(rig, FIRST, None);
    let name = name_given(rig).unwrap();
    offer(rig, FIRST, Some(name));
    rig.send(rig.runs[0].0, ToScheduler::Worker(FromWorker::Stored(name)));
    name
}

#[test]
fn a_generator_that_waits_at_a_lost_item_stores_it_again() {
    let mut rig = Rig::default();
    let (client, worker) = (rig.client(), rig.worker());
    let (_, task) = start_stream(&mut rig, client);
    let name = yield_first(&mut rig);
    rig.send(worker, ToScheduler::Worker(FromWorker::Memory(MemoryNews::Damaged(name))));
    assert_eq!(name_given(&mut rig), Some(Run { task, attempt: 2 }));
}

/// Client 3 has the one item of a generator that has ended on worker 4.
#[test]
fn a_journal_of_version_2_keeps_how_an_item_is_made_again_and_what_it_was() {
    let file = include_bytes!("../../../tests/fixtures/scheduler-v2-stream.journal").to_vec();
    for file in [compacted(&file), file] {
        let mut rig = restarted(&file, &[PeerId(3)]);
        rig.remove(PeerId(4));
        rig.worker();
        rig.dispatch();
        offer(&mut rig, Mark { checksum: 8, ..FIRST }, None);
        let has_diverged = |told: &ToClient| matches!(told, ToClient::Settled { outcome: Err(error), .. } if error.kind() == ErrorKind::Diverged);
        assert!(rig.told.iter().any(has_diverged), "{:?}", rig.told);
    }
}
