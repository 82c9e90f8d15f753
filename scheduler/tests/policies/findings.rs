//! A job for each fault, on scripted time. Each must be named, and nothing else.

use std::time::Duration;

use callsheet_protocol::ids::{ActorId, PeerId, Run, TaskId};
use callsheet_protocol::measurements::{ActorReport, MethodReport, Report, Timing, Waits};
use callsheet_protocol::messages::{FromWorker, ToScheduler};
use callsheet_protocol::transfers::{Direction, LoggedTransfer};
use callsheet_protocol::views::{Diagnosis, Fault, Inspection, SlotTime};

use crate::rig::{MB, Rig, Source, function, gpu, job_of, millis};

/// Four workers of one thread, and a client.
struct Scene {
    rig: Rig,
    workers: [PeerId; 4],
    source: Source,
    calls: u32,
}

fn lasting(duration: Duration) -> Timing {
    Timing { duration, ..Timing::default() }
}

impl Scene {
    fn new() -> Self {
        let mut rig = Rig::default();
        let (workers, client) = ([(); 4].map(|()| rig.worker()), rig.client());
        Self { source: rig.kind(client), rig, workers, calls: 0 }
    }

    fn submit(&mut self, count: usize) -> Vec<TaskId> {
        (0..count).map(|_| self.rig.submit(self.source, &[])).collect()
    }

    fn report(&mut self, worker: usize, report: Report) {
        self.rig.send(self.workers[worker], ToScheduler::Worker(FromWorker::Report(Box::new(report))));
    }

    fn fetch(&mut self, (from, to): (usize, usize), task: TaskId, bytes: u64, seconds: f64) {
        let results = [(Run { task, attempt: 1 }, bytes)];
        let transfer = LoggedTransfer::of_blocks(Direction::Incoming, self.workers[from], &results, 0.0);
        self.report(to, Report { transfers: vec![LoggedTransfer { stop: seconds, ..transfer }], ..Report::default() });
    }

    /// Tasks of 100 ms that wait 75 ms for an actor, which reports that each call ran for `running`.
    fn call_an_actor(&mut self, running: Duration) {
        let actor = self.rig.spawn(self.source);
        let waits = Waits { on_actors: millis(75), actor: Some(actor), ..Waits::default() };
        for _ in 0..25 {
            self.submit(4);
            self.rig.play(|_| Timing { waits, ..lasting(millis(100)) });
            self.report_calls(actor, 4, running * 2, running);
        }
    }

    fn report_calls(&mut self, actor: ActorId, calls: u32, waiting: Duration, running: Duration) {
        let mut method = MethodReport { name: "update".to_owned(), ..MethodReport::default() };
        for _ in 0..calls {
            method.waiting.record(waiting);
            method.running.record(running);
        }
        self.calls += calls;
        let (calls, busy, methods) = (self.calls.into(), running * calls, vec![method]);
        let report = ActorReport { actor, queued: 3, parked: 0, calls, busy, current: None, methods, callers: vec![] };
        self.report(0, Report { actors: vec![report], ..Report::default() });
    }

    #[track_caller]
    fn finds(&mut self, faults: &[Fault]) -> Diagnosis {
        let diagnosis: Diagnosis = self.rig.inspect(Inspection::Diagnosis(job_of(self.source.0))).unwrap();
        assert_eq!(diagnosis.findings.iter().map(|it| it.kind).collect::<Vec<_>>(), faults, "{diagnosis:#?}");
        diagnosis
    }
}

#[track_caller]
fn assert_split(slots: SlotTime, expected: [f64; 5]) {
    let split = [slots.compute, slots.transfer, slots.actor_wait, slots.other_jobs, slots.idle];
    assert_eq!(split.map(|seconds| (seconds * 1e3).round() / 1e3), expected);
    assert!((split.iter().sum::<f64>() - slots.total).abs() < 1e-9);
}

#[test]
fn a_healthy_job_gets_no_finding() {
    let mut scene = Scene::new();
    let leaves = scene.submit(200);
    let sums: Vec<_> = leaves.chunks(10).map(|parts| scene.rig.submit(scene.source, parts)).collect();
    scene.rig.submit(scene.source, &sums);
    let mut durations = [60, 100, 140, 90, 250].into_iter().cycle();
    scene.rig.play(|_| Timing { fetching: millis(2), ..lasting(millis(durations.next().unwrap())) });
    scene.fetch((0, 1), leaves[0], 200 * MB, 0.2);
    scene.fetch((2, 3), leaves[1], 2 * MB, 0.1);
    let Diagnosis { slot_time, critical_path, .. } = scene.finds(&[]);
    assert!(slot_time.compute > 0.9 * slot_time.total, "{slot_time:?}");
    assert_eq!(critical_path.tasks, 3);
}

#[test]
fn the_critical_path_is_the_longest_chain_and_outlives_its_job() {
    let mut scene = Scene::new();
    let [short, long] = scene.submit(2)[..] else { unreachable!() };
    let last = scene.rig.submit(scene.source, &[short, long]);
    scene.rig.play(|task| lasting(millis(if task == long { 2_000 } else { 500 })));
    scene.rig.pass(millis(60_000));
    scene.rig.remove(scene.source.0);
    let Diagnosis { job, elapsed, slot_time, critical_path, .. } = scene.finds(&[]);
    assert_eq!((&*job.state, elapsed, critical_path.duration), ("ended", 2.5, 2.5));
    assert_eq!(critical_path.steps.iter().map(|step| step.task).collect::<Vec<_>>(), [long, last]);
    assert_split(slot_time, [3.0, 0.0, 0.0, 0.0, 7.0]);
}

#[test]
fn slots_that_another_job_used_were_not_idle() {
    let mut scene = Scene::new();
    let own = scene.submit(1)[0];
    let other = scene.rig.client();
    let other = scene.rig.kind(other);
    scene.rig.submit(other, &[]);
    scene.rig.play(|task| lasting(millis(if task == own { 1_000 } else { 600 })));
    assert_split(scene.finds(&[]).slot_time, [1.0, 0.0, 0.0, 0.6, 2.4]);
}

#[test]
fn a_long_task_is_no_straggler_while_another_job_has_the_other_threads() {
    let mut scene = Scene::new();
    let long = scene.submit(8)[0];
    let other = scene.rig.client();
    let other = scene.rig.kind(other);
    (0..100).for_each(|_| _ = scene.rig.submit(other, &[]));
    scene.rig.play(|task| lasting(millis(if task == long { 3_000 } else { 100 })));
    scene.finds(&[]);
}

#[test]
fn wall_time_is_split_along_the_critical_path() {
    let mut scene = Scene::new();
    let first = scene.submit(1)[0];
    let waits = Waits { decoding: millis(100), ..Waits::default() };
    scene.rig.play(|_| Timing { waits, ..lasting(millis(1_100)) });
    scene.rig.pass(millis(2_000));
    scene.rig.submit(scene.source, &[first]);
    scene.rig.play(|_| Timing { fetching: millis(400), ..lasting(millis(500)) });
    let Diagnosis { wall_time: time, summary, .. } = scene.finds(&[]);
    let parts = [time.total, time.compute, time.decoding, time.moving, time.client];
    assert_eq!(parts.map(|seconds| (seconds * 1e3).round()), [4_000.0, 1_500.0, 100.0, 400.0, 2_000.0]);
    assert!(summary.starts_with("Of the 4.0 s on its critical path, 50% went to waiting for the client"), "{summary}");
}

#[test]
fn a_hot_actor_is_named() {
    let mut scene = Scene::new();
    scene.call_an_actor(millis(24));
    let Diagnosis { findings, slot_time, .. } = scene.finds(&[Fault::HotActor]);
    assert_split(slot_time, [2.5, 0.0, 7.5, 0.0, 0.0]);
    assert_eq!(
        findings[0].detail,
        "It was busy 96% of the time, mostly in `update`. A call waited 48.0 ms and ran for 24.0 ms, on average. \
         Tasks waited 7.5 s for it, 75% of the slot time."
    );
}

#[test]
fn a_saturated_actor_is_named_before_any_task_has_finished() {
    for (waiting, expected) in [(900, &[Fault::HotActor][..]), (1, &[])] {
        let mut scene = Scene::new();
        let actor = scene.rig.spawn(scene.source);
        scene.submit(4);
        for _ in 0..10 {
            scene.rig.pass(millis(300));
            scene.report_calls(actor, 1, millis(waiting), millis(290));
        }
        scene.finds(expected);
    }
}

#[test]
fn an_actor_that_is_merely_far_away_is_not_hot() {
    let mut scene = Scene::new();
    scene.call_an_actor(millis(1));
    scene.finds(&[]);
}

#[test]
fn a_link_is_slow_beside_the_others_or_by_any_standard() {
    for (bytes, others, expected) in
        [(100 * MB, 2, &[Fault::SlowLink][..]), (100 * MB, 0, &[]), (MB * 9, 0, &[Fault::SlowLink])]
    {
        let mut scene = Scene::new();
        let tasks = scene.submit(4);
        scene
            .rig
            .play(|task| Timing { fetching: millis(if task == tasks[0] { 1_000 } else { 0 }), ..lasting(millis(500)) });
        scene.fetch((0, 1), tasks[0], bytes, 1.0);
        (0..others).for_each(|other| scene.fetch((2, other), tasks[1], 100 * MB, 0.1));
        let Diagnosis { findings, links, .. } = scene.finds(expected);
        assert_eq!((&*links[0].from, &*links[0].to, links[0].bandwidth), ("worker-1", "worker-2", bytes as f64));
        assert!(findings.iter().all(|finding| finding.title == "The link from worker-1 to worker-2 is slow"));
    }
}

#[test]
fn a_long_task_is_a_straggler_only_if_others_stood_idle() {
    for (count, expected) in [(40, &[Fault::Straggler][..]), (400, &[])] {
        let mut scene = Scene::new();
        let slow = scene.submit(count)[0];
        scene.rig.play(|task| lasting(millis(if task == slow { 5_000 } else { 100 })));
        assert!(scene.finds(expected).findings.iter().all(|finding| finding.task == Some(slow)));
    }
}

#[test]
fn a_straggler_is_named_while_it_runs() {
    let mut scene = Scene::new();
    scene.submit(8);
    scene.rig.play(|_| lasting(millis(100)));
    let slow = scene.submit(1)[0];
    scene.rig.dispatch();
    let (worker, run) = scene.rig.runs[0];
    let running = vec![(run, 0, scene.rig.now.as_secs_f64())];
    scene.report(worker.0 as usize - 1, Report { running, ..Report::default() });
    scene.finds(&[]);
    scene.rig.pass(millis(3_000));
    assert!(scene.finds(&[Fault::Straggler]).findings[0].detail.starts_with(&format!("Task {slow} has run for 3.0 s")));
}

#[test]
fn tasks_are_too_small_if_the_pauses_between_them_are_longer() {
    let named = &[Fault::SmallTasks][..];
    for (microseconds, pause, expected) in [(20, 200e-6, named), (20, 20e-3, named), (2_000, 200e-6, &[])] {
        let mut scene = Scene::new();
        scene.submit(5_000);
        scene.rig.play(|_| Timing { start: pause, ..lasting(Duration::from_micros(microseconds)) });
        scene.finds(expected);
    }
}

#[test]
fn small_tasks_are_not_blamed_for_waiting_for_their_inputs() {
    let mut scene = Scene::new();
    let [slow, small] = ["slow", "small"].map(|name| {
        scene.rig.worker_with(|spec| spec.functions = vec![function(name)]);
        scene.rig.kind_with(scene.source.0, |kind| kind.functions = vec![function(name)])
    });
    let mut chain = Vec::new();
    for _ in 0..2_000 {
        chain.push(scene.rig.submit(slow, &chain[chain.len().saturating_sub(1)..]));
        scene.rig.submit(small, &chain[chain.len() - 1..]);
    }
    scene.rig.play(|task| lasting(if chain.contains(&task) { millis(20) } else { Duration::from_micros(20) }));
    scene.finds(&[]);
}

#[test]
fn a_resource_that_nobody_has_is_named_with_its_remedy() {
    let mut scene = Scene::new();
    scene.source = scene.rig.kind_with(scene.source.0, |kind| kind.options.resources = gpu());
    scene.submit(3);
    scene.rig.pass(millis(1_000));
    scene.finds(&[]);
    scene.rig.pass(millis(2_000));
    let finding = scene.finds(&[Fault::MissingResource]).findings.remove(0);
    assert_eq!(
        (&*finding.advice, finding.figures[0].value),
        ("To let it run, start one with `--resources GPU=1`.", 3.0)
    );

    scene.rig.worker_with(|spec| spec.resources = gpu());
    scene.rig.play(|_| lasting(millis(20_000)));
    scene.finds(&[]);
}
