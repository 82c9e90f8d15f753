//! The JSON API and the metrics.

use std::fs::{self, File};
use std::process::Command;

use callsheet::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use crate::dashboard_support::{Api, column, say_skipped, sum};
use crate::fixtures::*;
use crate::program::Site;
use crate::support::{Cluster, assert_fails, assert_says, eventually};

#[callsheet::task]
pub fn complain(text: String) -> Result<u64> {
    Err(Error::other(text))
}

#[callsheet::task]
fn speak(text: String) -> Result<()> {
    use std::io::Write;
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

#[test]
fn a_job_stays_viewable_after_its_client_has_left() {
    let cluster = Cluster::of(2);
    let (api, client) = (Api::of(&cluster), cluster.processes.client().unwrap());
    let parts = client.map(inc, 0..30);
    let last = client.submit(total, &parts);
    assert_eq!(last.wait().unwrap(), 465);
    let id = last.id().unwrap();
    drop((parts, last, client));
    cluster.assert_empties();

    let job = api.job();
    let detail = api.when(&format!("jobs/{job}"), |answer| answer["job"]["state"] == "ended");
    assert_eq!(api.get(&format!("jobs/{}", detail["job"]["name"].as_str().unwrap())), detail);
    assert_eq!(column(&column(&detail["groups"], "tasks"), "done"), json!([30, 1]));
    assert_eq!(detail["dependencies"], json!([{ "from": "inc", "to": "total", "edges": 30 }]));
    assert_eq!(api.get("progress")["groups"], detail["groups"]);
    assert_eq!(sum(&api.get(&format!("spans?job={job}"))["spans"], "tasks"), 31.0);

    let task = api.get(&format!("tasks/{id}"));
    assert_eq!(column(&task["history"], "event"), json!(["submitted", "ready", "started", "finished"]));
    assert_eq!((&task["input_count"], &task["inputs"][29]["name"]), (&json!(30), &json!("inc")));
    for (query, count) in [("search=TOT", 1), ("name=in", 0), ("state=done", 31), ("state=queued", 0), ("worker=x", 0)]
    {
        assert_eq!(api.get(&format!("tasks?{query}"))["tasks"].as_array().unwrap().len(), count, "{query}");
    }
    let first = api.get(&format!("tasks?job={job}&limit=20"));
    let rest = api.get(&format!("tasks?job={job}&after={}", first["next"].as_str().unwrap()));
    assert_eq!((rest["tasks"].as_array().unwrap().len(), &rest["next"]), (11, &Value::Null));
}

#[test]
fn a_worker_shows_what_it_runs_holds_and_prints() {
    let cluster = Cluster::of(1);
    let (api, gate) = (Api::of(&cluster), Gate::spawn(&cluster).unwrap());
    let spoken = cluster.with_isolation(true).submit(speak, "<b>hello</b>");
    let blobs = cluster.map(blob, [MB, 3 * MB, 2 * MB]);
    spoken.wait().unwrap();
    cluster.wait(&blobs).unwrap();
    let busy = cluster.submit(occupy, &gate);
    let behind = cluster.submit(inc, &busy);

    let worker =
        api.when("workers/worker-0", |it| it["running"][0]["name"] == "occupy" && it["worker"]["memory_bytes"] != 0);
    assert_eq!(column(&worker["largest"], "task"), json!([1, 2, 0].map(|index| blobs[index].id())));
    assert_eq!(column(&api.get("running?worker=worker-0")["tasks"], "task"), json!([busy.id()]));
    api.when("usage", |page| page["samples"].as_array().unwrap().iter().any(|it| it["stored_bytes"] != 0));
    let printed = api.when(&format!("tasks/{}", spoken.id().unwrap()), |task| task["output"][0].is_object());
    assert_eq!(printed["output"][0]["text"], "<b>hello</b>");
    api.when("workers/worker-0", |it| it["log"].as_array().unwrap().contains(&printed["output"][0]));
    assert_says(&api.get(&format!("tasks/{}", behind.id().unwrap()))["reasons"], &["waiting for 1 of", "`occupy`"]);
    assert_eq!(api.request("GET", &format!("/api/v1/tasks/{}/stack", busy.id().unwrap())).0, 409);
}

#[test]
fn an_actor_shows_its_calls_and_callers_and_stays_listed_after_its_end() {
    let cluster = Cluster::of(1);
    let (api, gate) = (Api::of(&cluster), Gate::spawn(&cluster).unwrap());
    cluster.wait(cluster.map(note_after, (0..20).map(|index| (&gate, "a note", index)))).unwrap();
    let parked = gate.pass();
    let listed = api.when("actors", |it| it["actors"][0]["calls"] == 20 && it["actors"][0]["parked"] == 1);
    let actor = &listed["actors"][0];
    assert_eq!(json!([actor["type"], actor["state"], actor["worker"]]), json!(["Gate", "alive", "worker-0"]));
    assert_eq!(actor["callers"][0], json!({ "name": "worker-0", "calls": 20 }));
    let note = actor["methods"].as_array().unwrap().iter().find(|method| method["name"] == "note").unwrap();
    assert!(note["running"]["p99"].as_f64() >= note["running"]["p50"].as_f64() && note["waiting"]["total"] != 0.0);

    cluster.kill(&gate);
    assert_fails(parked.wait(), ErrorKind::ActorDied, &["killed"]);
    drop(gate);
    assert_says(&api.when("actors", |it| it["actors"][0]["state"] == "dead")["actors"][0], &["killed", "worker-0"]);
}

#[test]
fn a_job_s_errors_are_grouped_and_it_can_be_cancelled() {
    let cluster = Cluster::of(1);
    let (api, gate) = (Api::of(&cluster), Gate::spawn(&cluster).unwrap());
    let failed = cluster.map(complain, (0..7).map(|row| format!("row {row} is bad")));
    failed.iter().for_each(|task| assert_fails(task.wait(), ErrorKind::Failed, &["is bad"]));
    let job = api.job();
    let errors = &api.get(&format!("errors?job={job}"))["errors"];
    assert_eq!((column(errors, "cause"), column(errors, "count")), (json!(["row # is bad"]), json!([7])));
    assert_says(&api.get(&format!("tasks/{}", failed[3].id().unwrap()))["error"], &["row 3 is bad"]);

    let stuck = cluster.map(occupy, [&gate; 3]);
    gate.notes(1).wait().unwrap();
    until_known(&api, &job, 10);
    let cancel = format!("/api/v1/jobs/{job}/cancel");
    assert_eq!(api.request("GET", &cancel).0, 404);
    assert_eq!(
        api.request("POST", &cancel),
        (200, r#"{"tasks":3,"actors":1,"spared_tasks":0,"spared_actors":0}"#.to_owned())
    );
    assert_fails(cluster.wait(&stuck), ErrorKind::Cancelled, &["job was cancelled"]);
    assert_eq!(cluster.submit(inc, 1).wait().unwrap(), 2);
}

fn until_known(api: &Api, job: &str, tasks: u64) {
    api.when(&format!("jobs/{job}"), |answer| answer["job"]["tasks"]["total"] == tasks);
}

#[test]
fn updates_carry_every_topic_and_each_span_once() {
    let cluster = Cluster::of(2);
    let api = Api::of(&cluster);
    let mut update = api.get("updates");
    for topic in ["summary", "transfers", "spans", "usage", "running", "progress", "workers", "actors", "jobs"] {
        assert!(update[topic].is_object(), "{topic} is missing from {update}");
    }
    let mut seen = 0.0;
    for round in 1..=3 {
        cluster.wait(cluster.map(inc, 0..500)).unwrap();
        eventually("the round's spans have come", || {
            update = api.get(&format!("updates?after={}", update["position"].as_str().unwrap()));
            seen += update.get("spans").map_or(0.0, |page| sum(&page["spans"], "tasks"));
            (seen >= f64::from(500 * round)).then_some(())
        });
        assert_eq!(seen, f64::from(500 * round));
    }
}

#[test]
fn a_refusal_says_why() {
    let cluster = Cluster::of(0);
    let api = Api::of(&cluster);
    for (route, status, reason) in [
        ("tasks?state=lost", 400, "there are: waiting, queued"),
        ("tasks?limit=0", 400, "from 1 to 1000"),
        ("tasks?after=7", 400, "the `next` of an answer"),
        ("tasks/seven", 400, "ids look like `3-17`"),
        ("tasks/9-9", 404, "no task has the id 9-9"),
        ("actors/seven/stack", 400, "UUID"),
        ("usage?job=x", 400, "there are: cursor, limit, worker"),
        ("spans?cursor=99", 400, "the log ends at 0"),
        ("jobs?job=x", 400, "there are none"),
        ("jobs/nobody/diagnosis", 404, "no job has the id or name `nobody`"),
        ("events?job=nobody", 404, "no job has"),
        ("updates?topics=news", 400, "`news` is not a topic"),
        ("workers/a%2Fb%20c", 404, "no worker is named `a/b c`"),
    ] {
        let (got, body) = api.request("GET", &format!("/api/v1/{route}"));
        assert_eq!(got, status, "{route}: {body}");
        assert_says(body, &[reason]);
    }
}

#[test]
fn metrics_keep_users_text_inside_labels_and_pass_promtool() {
    let cluster = Cluster::of(1);
    let (api, gate) = (Api::of(&cluster), Gate::spawn_named(&cluster, "a\"} 1\nb\\ é").unwrap());
    cluster.wait(cluster.map(note_after, (0..5).map(|index| (&gate, "a note", index)))).unwrap();
    api.when("actors", |answer| answer["actors"][0]["calls"] == 5);
    let (_, metrics) = api.request("GET", "/metrics");
    let expected = [r#"name="a\"} 1\nb\\ é",method="note"} 5"#, "callsheet_tasks_finished_total{state=\"done\"} 5\n"];
    assert_says(&metrics, &expected);
    assert!(metrics.lines().all(|line| line.starts_with("callsheet_") || line.starts_with("# ")), "{metrics}");

    let site = Site::new();
    fs::write(site.path("metrics"), &metrics).unwrap();
    match Command::new("promtool").args(["check", "metrics"]).stdin(File::open(site.path("metrics")).unwrap()).output()
    {
        Ok(checked) => assert!(checked.status.success(), "{}\n{metrics}", String::from_utf8_lossy(&checked.stderr)),
        Err(error) => say_skipped(&format!("the check of the metrics, which needs promtool ({error})")),
    }
}
