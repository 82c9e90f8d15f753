//! What daemons log, and how one job, task, actor or link is followed.

use callsheet::prelude::*;
use serde_json::Value;
use tracing::level_filters::LevelFilter;

use crate::fixtures::{Gate, inc};
use crate::program::{Process, Site};

#[callsheet::task]
fn greet() -> bool {
    tracing::debug!("hello from inside");
    LevelFilter::current() >= LevelFilter::DEBUG
}

fn scheduler(site: &Site, filter: &str, format: &str) -> Process {
    site.scheduler_with(&[], |command| _ = command.env("CALLSHEET_LOG", filter).env("CALLSHEET_LOG_FORMAT", format))
}

fn worker(site: &Site, filter: &str) -> Process {
    Process::start(site.linked(&["worker", "--nthreads=1", "--name=w"]).env("CALLSHEET_LOG", filter))
}

#[track_caller]
fn assert_follows_only(daemon: &Process, span: &str) {
    let log = daemon.log();
    assert!(log.lines().filter(|line| line.contains("DEBUG")).all(|line| line.contains(span)), "{log}");
}

#[test]
fn no_span_is_made_unless_it_is_asked_for() {
    let site = Site::new();
    let (_scheduler, worker) = (site.scheduler(), worker(&site, "info"));
    assert!(!site.client().submit(greet, ()).wait().unwrap());
    worker.logs(&["INFO", "joined the cluster"]);
}

#[test]
fn a_task_is_followed_from_the_scheduler_into_its_own_code() {
    let site = Site::new();
    let scheduler = scheduler(&site, "[task{function=greet}]=debug", "text");
    let client = site.client();
    let tasks = [client.submit(greet, ()), client.submit(greet, ())];
    let (other, id) = (client.submit(inc, 1), tasks[1].id().unwrap());
    let worker = worker(&site, &format!("[task{{id={id}}}]=debug"));
    assert_eq!((client.gather(&tasks).unwrap(), other.wait().unwrap()), (vec![true; 2], 2));
    let span = format!("task{{id={id} function=greet}}");
    for event in ["is queued", "is processing worker=\"w\"", "has run worker=\"w\" attempt=1"] {
        scheduler.logs(&[&span, event]);
    }
    scheduler.logs(&["INFO", "a worker has joined"]);
    worker.logs(&[&span, "is starting attempt=1"]);
    worker.logs(&[&span, "hello from inside"]);
    assert_follows_only(&scheduler, "function=greet");
    assert_follows_only(&worker, &span);
}

#[test]
fn a_job_is_followed_by_the_id_that_json_logs_give_it() {
    let site = Site::new();
    let scheduler = scheduler(&site, "debug", "json");
    let (followed, other) = (site.client(), site.client());
    let (task, other_task) = (followed.submit(greet, ()), other.submit(inc, 1));
    scheduler.logs(&["\"greet\"", "is queued"]);
    let log = scheduler.log();
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines: Vec<Value> = whole.map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["spans"][1]["id"] == task.id().unwrap().to_string()).unwrap();
    assert_eq!([&line["level"], &line["spans"][0]["name"], &line["spans"][1]["name"]], ["DEBUG", "job", "task"]);
    assert!(line["timestamp"].is_string() && line["message"].is_string(), "{line}");

    let job = format!("job{{id={}}}", line["spans"][0]["id"].as_str().unwrap());
    let worker = worker(&site, &format!("[{job}]=debug"));
    assert_eq!((task.wait().unwrap(), other_task.wait().unwrap()), (true, 2));
    worker.logs(&[&job, "function=greet", "hello from inside"]);
    assert_follows_only(&worker, &job);
}

#[test]
fn an_actor_is_followed_with_its_calls() {
    let (site, filter) = (Site::new(), "[actor{type_name=Gate}]=trace");
    let (scheduler, worker) = (scheduler(&site, filter, ""), worker(&site, filter));
    let client = site.client();
    let gate = Gate::spawn_named(&client, "north").unwrap();
    gate.note("").wait().unwrap();
    client.kill(&gate);
    let span = format!("actor{{id={} type_name=Gate}}", Handle::id(&gate));
    scheduler.logs(&[&span, "is spawned name=\"north\""]);
    worker.logs(&[&span, "is starting"]);
    worker.logs(&[&span, "has answered method=\"note\""]);
    scheduler.logs(&[&span, "has ended"]);
    assert_follows_only(&scheduler, &span);
}

#[test]
fn a_link_is_followed_by_the_number_of_its_peer() {
    let site = Site::new();
    let scheduler = scheduler(&site, "[link]=debug", "");
    let (client, other) = (site.client(), site.client());
    let [value, other_value] = [&client, &other].map(|client| client.scatter(vec![7_u8; 1 << 20]));
    let peer = format!("peer={}", value.id().unwrap().to_string().split('-').next().unwrap());
    let (worker, span) = (worker(&site, &format!("[link{{{peer}}}]=debug")), format!("link{{{peer} from=127.0.0.1:"));
    client.wait([&value]).and(other.wait([&other_value])).unwrap();
    client.close().unwrap();
    scheduler.logs(&[&span, "is open"]);
    worker.logs(&[&span, "brings a value"]);
    scheduler.logs(&[&span, "is closed"]);
    assert_follows_only(&worker, &span);
}

#[test]
fn a_misspelled_level_or_format_is_named_and_ignored() {
    let site = Site::new();
    let scheduler = scheduler(&site, "verbose", "yaml");
    scheduler.logs(&["CALLSHEET_LOG is ignored", "debug"]);
    scheduler.logs(&["CALLSHEET_LOG_FORMAT is ignored", "json"]);
}
