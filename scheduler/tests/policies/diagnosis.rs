//! Nothing waits for ever in silence.

use callsheet_protocol::ids::{PeerId, Ref, TaskId};
use callsheet_protocol::messages::{FromWorker, Kind, Query, ToClient, ToScheduler};
use callsheet_protocol::status::Explanation;
use callsheet_protocol::views::Inspection;

use crate::rig::{Rig, gpu, millis};

fn warnings(rig: &Rig) -> Vec<&str> {
    rig.told.iter().filter_map(|told| if let ToClient::Warning(text) = told { Some(&**text) } else { None }).collect()
}

fn explain(rig: &mut Rig, task: TaskId) -> String {
    rig.send(PeerId::of(task), ToScheduler::Query { request: 0, query: Query::Inspect(Inspection::Explain(task)) });
    let Some(ToClient::Answer { outcome: Ok(answer), .. }) = rig.told.pop() else { panic!("no answer") };
    rmp_serde::from_slice::<Explanation>(&answer.header).unwrap().to_string()
}

#[test]
fn work_that_no_worker_can_take_is_warned_of_once_after_a_grace() {
    type Change = fn(&mut Kind);
    let cases: [(u32, Change, &str); 3] = [
        (0, |_| (), "the cluster has no workers"),
        (1, |kind| kind.options.resources = gpu(), "`--resources GPU=1`"),
        (1, |kind| kind.options.workers = vec!["absent".to_owned()], "may only run on `absent`"),
    ];
    for (workers, change, expected) in cases {
        let mut rig = Rig::default();
        let client = rig.client();
        (0..workers).for_each(|_| _ = rig.worker());
        let kind = rig.kind_with(client, change);
        rig.submit(kind, &[]);
        rig.pass(millis(1_500));
        assert_eq!(warnings(&rig), [""; 0]);
        rig.pass(millis(10_000));
        assert!(matches!(warnings(&rig)[..], [only] if only.contains(expected)), "{:?}", warnings(&rig));
    }
}

#[test]
fn a_task_that_waits_for_one_that_needs_its_resources_is_warned_of() {
    let mut rig = Rig::default();
    let (client, worker) = (rig.client(), rig.worker_with(|spec| spec.resources = gpu()));
    let kind = rig.kind_with(client, |kind| kind.options.resources = gpu());
    let [waiter, on] = [(); 2].map(|()| Ref::Task(rig.submit(kind, &[])));
    rig.pass(millis(5_000));
    assert_eq!(warnings(&rig), [""; 0]);
    rig.send(worker, ToScheduler::Worker(FromWorker::Lent(1)));
    rig.send(worker, ToScheduler::WaitBegan { token: 1, waiter, on });
    rig.pass(millis(5_000));
    assert!(matches!(warnings(&rig)[..], [only] if only.contains("waiting tasks hold")), "{:?}", warnings(&rig));
}

#[test]
fn an_explanation_goes_down_to_the_root_cause() {
    let mut rig = Rig::default();
    let (client, _) = (rig.client(), rig.worker());
    let (plain, needy) = (rig.kind(client), rig.kind_with(client, |kind| kind.options.resources = gpu()));
    let [running, queued, stuck] = [plain, plain, needy].map(|kind| rig.submit(kind, &[]));
    let dependent = rig.submit(plain, &[stuck, running]);
    rig.dispatch();
    for (task, expected) in [
        (running, "is running or lined up on worker-2"),
        (queued, "waiting for a free slot on any worker"),
        (dependent, "is waiting for 2 of its 2 inputs\ntask `f` (1-5) cannot start: it needs GPU=1"),
    ] {
        let explanation = explain(&mut rig, task);
        assert!(explanation.contains(expected), "{explanation}");
    }
}

#[test]
fn only_a_wait_that_closes_a_circle_fails() {
    // Tasks 0 to 2 are running, and task 3 has task 0 as its input.
    for (waits, failing) in [
        (&[(0, 1), (1, 2)][..], None),
        (&[(0, 0)], Some(0)),
        (&[(0, 1), (1, 2), (2, 0)], Some(2)),
        (&[(1, 3), (0, 1)], Some(1)),
    ] {
        let mut rig = Rig::default();
        let (client, worker) = (rig.client(), rig.worker_with(|spec| spec.threads = 3));
        let kind = rig.kind(client);
        let mut tasks: Vec<_> = (0..3).map(|_| rig.submit(kind, &[])).collect();
        tasks.push(rig.submit(kind, &tasks[..1]));
        rig.dispatch();
        for (token, &(waiter, on)) in (0..).zip(waits) {
            rig.send(
                worker,
                ToScheduler::WaitBegan { token, waiter: Ref::Task(tasks[waiter]), on: Ref::Task(tasks[on]) },
            );
        }
        let failed = rig
            .told
            .iter()
            .find_map(|told| if let ToClient::Deadlock { token, .. } = told { Some(*token) } else { None });
        assert_eq!(failed, failing, "waits {waits:?}");
    }
}
