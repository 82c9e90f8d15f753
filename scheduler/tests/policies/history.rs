//! What the scheduler remembers for viewers: bounded logs, exact counts, and answers that come in slices.

use std::time::Duration;

use callsheet_protocol::ids::TaskId;
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::views::{
    Cancelled, Counts, Errors, Found, Inspection, JobDetail, Jobs, Page, Progress, Search, Span, Stage, TaskDetail,
    Totals,
};
use callsheet_protocol::{Error, ErrorKind};

use crate::rig::{MB, Rig, Source, job_of, millis};

fn one_worker() -> (Rig, Source) {
    let mut rig = Rig::default();
    let (_, client) = (rig.worker(), rig.client());
    let source = rig.kind(client);
    (rig, source)
}

fn counts(rig: &mut Rig, source: Source) -> Counts {
    rig.inspect::<JobDetail>(Inspection::Job(job_of(source.0).to_string())).unwrap().job.tasks
}

/// All that a search finds, and how many answers it took.
fn search(rig: &mut Rig, mut search: Search) -> (Vec<TaskId>, usize) {
    let (mut ids, mut answers) = (Vec::new(), 0);
    loop {
        let found: Found = rig.inspect(Inspection::Tasks(Box::new(search.clone()))).unwrap();
        ids.extend(found.tasks.iter().map(|task| task.id));
        (search.after, answers) = (found.next, answers + 1);
        if search.after.is_none() {
            return (ids, answers);
        }
    }
}

#[test]
fn counts_stay_exact_when_the_logs_roll_over() {
    let (mut rig, source) = one_worker();
    let tasks: Vec<_> = (0..50_010).map(|_| rig.submit(source, &[])).collect();
    let (found, answers) = search(&mut rig, Search { text: Some("absent".to_owned()), limit: 9, ..Search::default() });
    assert!(found.is_empty() && answers > 5, "it took {answers} answers");
    rig.play(|_| Timing { duration: millis(10), ..Timing::default() });
    tasks.iter().for_each(|&task| rig.release(task));

    assert_eq!(counts(&mut rig, source), Counts::of([0, 0, 0, 50_010, 0, 0]));
    assert_eq!(rig.inspect::<Page<Span>>(Inspection::Spans { cursor: 0 }).unwrap().missed, 10);
    let (found, _) = search(&mut rig, Search { limit: 1_000, ..Search::default() });
    assert!(found.iter().eq(tasks[10..].iter().rev()));
    assert_eq!(rig.inspect::<TaskDetail>(Inspection::Task(tasks[9])).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn short_runs_merge_into_spans_and_none_is_lost() {
    let (mut rig, source) = one_worker();
    let tasks: Vec<_> = (0..2_001).map(|_| rig.submit(source, &[])).collect();
    let microseconds = |task| if task == tasks[1_000] { 50_000 } else { 70 };
    rig.play(|task| Timing { duration: Duration::from_micros(microseconds(task)), ..Timing::default() });
    let spans = rig.inspect::<Page<Span>>(Inspection::Spans { cursor: 0 }).unwrap().records;
    assert_eq!(spans.iter().map(|span| span.tasks).collect::<Vec<_>>(), [1_000, 1, 1_000]);
    assert_eq!(spans[1].task, tasks[1_000]);
}

#[test]
fn time_left_is_learned_from_finished_runs() {
    let (mut rig, source) = one_worker();
    let tasks: Vec<_> = (0..5).map(|_| rig.submit(source, &[])).collect();
    rig.dispatch();
    let time_left = |rig: &mut Rig| rig.inspect::<Progress>(Inspection::Progress(None)).unwrap().groups[0].time_left;
    assert_eq!(time_left(&mut rig), None);
    rig.finish(tasks[0], millis(2_000), 8);
    assert_eq!(time_left(&mut rig), Some(8.0));
    rig.worker();
    assert_eq!(time_left(&mut rig), Some(4.0));
}

#[test]
fn a_task_s_history_has_every_attempt_and_loss() {
    let (mut rig, Source(client, _)) = one_worker();
    let source = rig.kind_with(client, |kind| kind.options.retries = 1);
    let task = rig.submit(source, &[]);
    rig.dispatch();
    let first = rig.worker_of(task).unwrap();
    rig.answer(task, millis(1), Err(Error::other("flaky")));
    rig.finish(task, millis(1), MB);
    rig.remove(first);
    let detail: TaskDetail = rig.inspect(Inspection::Task(task)).unwrap();
    let events: Vec<_> = detail.history.iter().map(|moment| &*moment.event).collect();
    assert_eq!(events, ["submitted", "ready", "started", "failed", "ready", "started", "finished", "lost", "ready"]);
    assert_eq!(detail.attempts.iter().map(|it| it.error.as_deref()).collect::<Vec<_>>(), [Some("flaky"), None]);
    assert!(detail.task.state == Stage::Queued && detail.reasons[0].contains("no workers"), "{detail:?}");
}

#[test]
fn errors_are_grouped_by_cause_with_their_dependents() {
    let (mut rig, source) = one_worker();
    for message in ["row 1 is bad", "the disk is full", "row 20 is bad"] {
        let task = rig.submit(source, &[]);
        let early = rig.submit(source, &[task]);
        rig.pass(millis(50));
        rig.answer(task, millis(1), Err(Error::other(message)));
        rig.submit(source, &[early]);
    }
    let Errors { errors } = rig.inspect(Inspection::Errors(None)).unwrap();
    let causes: Vec<_> = errors.iter().map(|it| (&*it.cause, &*it.message, it.count, it.dependents)).collect();
    assert_eq!(causes, [("row # is bad", "row 20 is bad", 2, 4), ("the disk is full", "the disk is full", 1, 2)]);
    assert_eq!(search(&mut rig, Search { stage: Some(Stage::Failed), limit: 2, ..Search::default() }).0.len(), 9);
}

#[test]
fn cancelling_a_job_spares_the_others() {
    let (mut rig, source) = one_worker();
    let other = rig.client();
    let other = rig.kind(other);
    rig.spawn(source);
    (0..10_000).for_each(|_| _ = (rig.submit(source, &[]), rig.submit(other, &[])));
    let cancelled = rig.inspect(Inspection::CancelJob(job_of(source.0)));
    assert_eq!(cancelled, Ok(Cancelled { tasks: 10_000, actors: 1, ..Cancelled::default() }));
    assert_eq!((counts(&mut rig, source).unfinished(), counts(&mut rig, other).unfinished()), (0, 10_000));
    assert_eq!(rig.inspect::<Errors>(Inspection::Errors(None)).unwrap().errors, []);
}

#[test]
fn the_last_hundred_ended_jobs_are_kept() {
    let (mut rig, _) = one_worker();
    for _ in 0..105 {
        let client = rig.client();
        let source = rig.kind(client);
        rig.teach(source, millis(1), 8);
        rig.remove(client);
        rig.pass(millis(50));
    }
    let Jobs { jobs } = rig.inspect(Inspection::Jobs).unwrap();
    assert_eq!((jobs.len(), &*jobs[0].name, &*jobs[99].name), (100, "client-107", "client-8"));
    assert_eq!(rig.inspect::<Totals>(Inspection::Totals).unwrap().tasks.done, 105);
}

#[test]
fn an_idle_scheduler_needs_no_tick_even_when_watched() {
    let (mut rig, source) = one_worker();
    let task = rig.submit(source, &[]);
    rig.pass(millis(2_000));
    assert!(rig.machine.needs_tick());
    rig.finish(task, millis(2_000), MB);
    rig.pass(millis(1_000));
    assert_eq!(counts(&mut rig, source).done, 1);
    assert!(!rig.machine.needs_tick());
}
