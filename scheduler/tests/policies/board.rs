//! What a board keeps, and what it drops.

use std::time::Duration;

use callsheet_protocol::board::{Cell, Contents, Entry, JobBoard, Post, Revised, Trace};
use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::ToScheduler;
use callsheet_protocol::views::Inspection;

use crate::rig::{Rig, job_of};

/// Posts to the board of `owner`'s job, when the sender's clock says 10.
fn post(rig: &mut Rig, sender: PeerId, owner: PeerId, entries: impl IntoIterator<Item = Entry>) -> Contents {
    let (job, entries) = (job_of(owner), entries.into_iter().collect());
    rig.send(sender, ToScheduler::Post(Box::new(Post { job, clock: 10.0, entries, dropped: Default::default() })));
    rig.inspect(Inspection::Contents(job)).unwrap()
}

fn points(curve: impl ToString, line: impl ToString, count: u32) -> Entry {
    let mut trace = Trace::new((0.0, 0.0));
    (1..count).for_each(|x| trace.push((x.into(), (x % 7).into())));
    Entry::Points {
        curve: curve.to_string().into(),
        axes: Default::default(),
        line: line.to_string().into(),
        trace,
        is_rerun: false,
    }
}

fn row(table: impl ToString, key: impl ToString, owner: Option<ActorId>, cells: Vec<(String, Cell)>) -> Entry {
    Entry::Row { table: table.to_string().into(), key: key.to_string().into(), owner, cells: Some(cells) }
}

fn round(number: u64, start: f64, stop: Option<f64>) -> Entry {
    Entry::Round { number, name: number.to_string(), start, stop }
}

#[test]
fn lines_share_the_points_of_a_board_and_those_past_a_limit_are_counted() {
    let mut rig = Rig::default();
    let client = rig.client();
    let seen = post(&mut rig, client, client, (0..101).map(|curve| points(curve, "", 2_000)));
    assert_eq!((seen.curves.len(), seen.dropped.points), (100, 2_000));
    let seen = post(&mut rig, client, client, (0..902).map(|line| points(0, line, 100)));
    let lines: Vec<_> = seen.curves.iter().flat_map(|curve| &curve.lines).collect();
    assert_eq!((lines.len(), seen.dropped.points), (1_000, 2_200));
    for line in lines {
        assert!((32..=66).contains(&line.points.len()), "{} points", line.points.len());
        assert_eq!((line.points[0].0, line.points.last().unwrap().0), (0.0, line.written as f64 - 1.0));
    }
}

#[test]
fn tables_and_columns_past_a_limit_are_counted() {
    let mut rig = Rig::default();
    let client = rig.client();
    let cells = |from: u64| (from..from + 40).map(|column| (column.to_string(), Cell::count(column))).collect();
    let wide = [row(0, "a", None, cells(0)), row(0, "b", None, cells(30))];
    let seen =
        post(&mut rig, client, client, wide.into_iter().chain((1..103).map(|table| row(table, "", None, vec![]))));
    assert_eq!((seen.tables.len(), seen.dropped.rows), (100, 3));
    let table = &seen.tables[0];
    assert_eq!((table.columns.len(), seen.dropped.cells), (64, 6));
    assert_eq!([table.cell("a", "63"), table.cell("b", "63")], [None, Some(&Cell::count(63))]);
}

#[test]
fn a_full_board_still_replaces_rows_and_gets_room_back_from_an_actor_that_ends() {
    let mut rig = Rig::default();
    let client = rig.client();
    let kind = rig.kind(client);
    let actor = rig.spawn(kind);
    let text = |letter: &str| vec![("text".to_owned(), Cell::text(letter.repeat(2_000)))];
    let seen = post(&mut rig, client, client, (0..3_000).map(|key| row("t", key, Some(actor), text("a"))));
    let kept = seen.tables[0].rows.len() as u64;
    assert!((1_900..2_100).contains(&kept) && seen.dropped.rows == 3_000 - kept, "{kept}, {:?}", seen.dropped);
    let seen = post(&mut rig, client, client, [row("t", 0, None, text("b"))]);
    assert_eq!(seen.tables[0].cell("0", "text"), Some(&text("b")[0].1));

    rig.send(client, ToScheduler::Kill(actor));
    let seen =
        post(&mut rig, client, client, [row("t", "new", None, text("c")), row("t", "late", Some(actor), vec![])]);
    assert_eq!(seen.tables[0].rows.iter().map(|row| &row.key).collect::<Vec<_>>(), ["0", "new"]);
    assert_eq!(seen.dropped.rows, 3_000 - kept);
}

#[test]
fn rounds_are_on_the_schedulers_clock_roll_over_and_end_with_their_process() {
    let mut rig = Rig::default();
    let (client, worker) = (rig.client(), rig.worker());
    rig.now = Duration::from_secs(1_000);
    post(&mut rig, worker, client, [round(0, 4.0, None)]);
    let seen = post(&mut rig, client, client, (0..2_500).map(|number| round(number, 8.0, Some(9.5))));
    assert_eq!((seen.rounds.len(), seen.dropped.rounds), (2_000, 501));
    let times = |seen: &Contents, at: usize| (seen.rounds[at].start, seen.rounds[at].stop);
    assert_eq!([times(&seen, 0), times(&seen, 1)], [(994.0, None), (998.0, Some(999.5))]);
    assert_eq!(seen.rounds[1].name, "501");

    rig.now = Duration::from_secs(1_003);
    rig.remove(worker);
    assert_eq!(times(&post(&mut rig, client, client, []), 0), (994.0, Some(1_003.0)));
}

#[test]
fn a_board_outlasts_its_job_and_is_not_sent_again_unchanged() {
    let mut rig = Rig::default();
    let (viewer, client) = (rig.client(), rig.client());
    let ask =
        |rig: &mut Rig, unless| rig.inspect::<Revised<JobBoard>>(Inspection::Board { job: None, unless }).unwrap();
    assert_eq!(ask(&mut rig, None).value, Some(JobBoard::default()));
    post(&mut rig, client, client, [points("a", "", 1)]);
    rig.remove(client);
    let first = ask(&mut rig, None);
    assert_eq!(first.value.map(|board| (board.job.unwrap().0, board.contents.curves.len())), Some((job_of(client), 1)));
    assert_eq!(ask(&mut rig, Some(first.revision)).value, None);
    post(&mut rig, viewer, client, [points("late", "", 1)]);
    assert_eq!(ask(&mut rig, Some(first.revision)).value.unwrap().contents.curves.len(), 2);
}
