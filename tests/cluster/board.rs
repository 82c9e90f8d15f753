//! Curves, tables and rounds, from the code that writes them to those who read them.

use callsheet::ErrorKind;
use callsheet::board::{Board, Cell, Contents};
use callsheet::prelude::*;
use rustix::process::Signal;
use serde_json::json;

use crate::dashboard_support::{Api, column};
use crate::support::{Cluster, assert_fails, eventually, signal};

#[callsheet::task]
fn plot(line: String, x: u32) {
    Board::current().curve("Loss").line(line).point(x.into(), f64::from(x) / 2.0);
}

struct Shard;

#[callsheet::actor]
impl Shard {
    fn new() -> Self {
        Self
    }

    fn show(&self, key: String, rows: u64) {
        Board::current().table("Shards").set(&key, [("rows", Cell::count(rows))]);
        Board::current().table("Kept").with_lasting(true).set(key, [("rows", Cell::count(rows))]);
    }
}

#[track_caller]
fn board_when(client: &Client, passes: impl Fn(&Contents) -> bool) -> Contents {
    eventually("the board is as expected", || Some(client.board().read().wait().unwrap()).filter(&passes))
}

fn keys(seen: &Contents, table: &str) -> Vec<String> {
    seen.table(table).into_iter().flat_map(|table| &table.rows).map(|row| row.key.clone()).collect()
}

#[test]
fn tasks_draw_on_their_own_jobs_curve_wherever_they_run() {
    let cluster = Cluster::of(2);
    let other = cluster.processes.client().unwrap();
    other.submit(plot, ("other", 1)).wait().unwrap();
    cluster.board().curve("Loss").with_x_label("epoch").with_log_y(true).point(0.0, 9.0);
    for (line, isolated) in [("linked", false), ("isolated", true)] {
        cluster.wait(cluster.with_isolation(isolated).map(plot, (0..50).rev().map(|x| (line, x)))).unwrap();
    }
    let seen = board_when(&cluster, |seen| seen.curves[0].lines.iter().map(|line| line.written).sum::<u64>() == 101);
    let curve = seen.curve("Loss").unwrap();
    assert_eq!((curve.x_label.as_deref(), curve.log_y, curve.lines.len()), (Some("epoch"), true, 3));
    let expected: Vec<_> = (0..50).map(|x| (f64::from(x), f64::from(x) / 2.0)).collect();
    assert_eq!([&curve.line("linked").unwrap().points, &curve.line("isolated").unwrap().points], [&expected; 2]);
    assert_eq!(other.board().read().wait().unwrap().curves[0].lines[0].points, [(1.0, 0.5)]);
}

#[test]
fn an_actors_rows_are_replaced_by_key_and_go_with_it_unless_they_are_lasting() {
    let cluster = Cluster::of(1);
    let [linked, isolated] = [false, true].map(|isolated| Shard::spawn(&cluster.with_isolation(isolated)).unwrap());
    cluster.board().table("Shards").set("mine", [("note", Cell::text("the client's"))]);
    for rows in [1, 2] {
        cluster.wait([linked.show("a", rows), isolated.show("b", rows)]).unwrap();
        let shows = |seen: &Contents, key| seen.tables[0].cell(key, "rows") == Some(&Cell::count(rows));
        board_when(&cluster, |seen| shows(seen, "a") && shows(seen, "b"));
    }
    cluster.kill(&linked);
    assert_eq!(keys(&cluster.board().read().wait().unwrap(), "Shards"), ["b", "mine"]);
    isolated.show("last", 3);
    drop(isolated);
    board_when(&cluster, |seen| keys(seen, "Shards") == ["mine"] && keys(seen, "Kept") == ["a", "b", "last"]);
    cluster.board().table("Shards").remove("mine");
    assert_eq!(cluster.board().read().wait().unwrap().table("Shards"), None);
}

#[test]
fn writes_go_on_while_the_scheduler_is_stopped_and_each_is_kept_or_counted() {
    let cluster = Cluster::of(0);
    let (board, scheduler) = (cluster.board(), cluster.now().scheduler_pid);
    let (curve, table) = (board.curve("Loss"), board.table("Words"));
    signal(scheduler, Signal::STOP);
    let round = board.round("all");
    (0..100_000).for_each(|x| curve.point(x.into(), (x % 10).into()));
    // 40 MB, which is more than the link and its socket hold.
    (0..20_000).for_each(|key| table.set(key, [("text", Cell::text("x".repeat(2_000)))]));
    round.end();
    signal(scheduler, Signal::CONT);
    let seen = board_when(&cluster, |seen| seen.rounds[0].stop.is_some());
    assert_eq!(seen.tables[0].rows.len() as u64 + seen.dropped.rows, 20_000);
    let line = &seen.curves[0].lines[0];
    assert_eq!((line.written, line.points[0], line.points.last()), (100_000, (0.0, 0.0), Some(&(99_999.0, 9.0))));
    assert!(line.points.len() <= 2_002);
}

#[test]
fn outside_a_task_writes_go_nowhere_and_reading_says_why() {
    let board = Board::current();
    board.curve("Loss").point(0.0, 0.0);
    board.round("one").end();
    assert_fails(board.read().wait(), ErrorKind::Invalid, &["client.board()"]);
}

#[test]
fn the_api_gives_a_board_whose_client_has_left_with_numbers_that_are_not_finite() {
    let cluster = Cluster::of(0);
    let api = Api::of(&cluster);
    assert!(api.get("board")["job"].is_null());
    let client = cluster.processes.client().unwrap();
    let (curve, table) = (client.board().curve("é".repeat(200)), client.board().table("T"));
    for (x, y) in [(0.0, f64::NAN), (1.0, f64::NEG_INFINITY), (f64::NAN, 1.0), (2.0, 0.5)] {
        curve.point(x, y);
    }
    table.set("a", [("size", Cell::bytes(8)), ("rate", Cell::per_second(f64::INFINITY))]);
    table.set("b", [("size", Cell::text("NaN"))]);
    client.board().round("first").end();
    client.close().unwrap();

    let board = api.when("board", |board| board["rounds"][0]["stop"].is_number());
    assert_eq!(board["curves"][0]["name"], "é".repeat(128) + "…");
    assert_eq!(board["curves"][0]["lines"][0]["points"], json!([[0.0, "NaN"], [1.0, "-Infinity"], [2.0, 0.5]]));
    let numbers = json!([{ "value": 8.0, "unit": "bytes" }, { "value": "Infinity", "unit": "per_second" }]);
    assert_eq!(column(&board["tables"][0]["rows"], "cells"), json!([numbers, ["NaN", null]]));
    assert_eq!(board["dropped"]["points"], 1);
    let (job, revision) = (api.job(), board["revision"].as_str().unwrap());
    assert_eq!(api.get(&format!("board?job={job}&unless={revision}")), json!({ "revision": revision }));
    assert_eq!(column(&api.get(&format!("rounds?job={job}"))["rounds"], "name"), json!(["first"]));
    assert_eq!(api.request("GET", "/api/v1/board?job=nobody").0, 404);
}
