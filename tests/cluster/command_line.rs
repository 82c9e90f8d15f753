//! The `callsheet` program.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::program::{Process, Site};
use crate::support::{Cluster, assert_says, eventually, signal};

#[test]
fn daemons_start_in_either_order_and_end_together() {
    let site = Site::new();
    let early = site.run(&["worker", "--name", "early", "--nthreads", "3", "--memory-limit", "4GB"]);
    early.logs(&["waiting for the scheduler"]);
    let scheduler = site.scheduler();
    let late = site.run(&["worker", "--name", "late", "--nworkers", "2", "--resources", "GPU=1.5"]);
    site.client().workers_joined(3).wait().unwrap();
    assert_eq!(site.default_file().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let status = site.run(&["status", "--json"]).json();
    let worker = |name: &str| status["workers"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!([&worker("early")["threads"], &worker("early")["memory_limit"]], [3, 4_000_000_000_u64]);
    assert_eq!([&worker("late-0")["resources"], &worker("late-1")["resources"]], [&json!({"GPU": 1.5}); 2]);
    assert_eq!((&status["tasks"]["queued"], &status["actors"]), (&json!(0), &json!([])));
    let (address, token) = status["dashboard"].as_str().unwrap().split_once("?token=").unwrap();
    assert_says(scheduler.output(), &[address, "`callsheet status` prints the link"]);
    assert!(!scheduler.output().contains(token), "the token went to a file");
    assert_says(site.run(&["status"]).succeeds(), &["Dashboard: http://127.0.0.1:", "late-1", "GPU=1.5", "4.0 GB"]);

    signal(scheduler.pid(), Signal::TERM);
    for daemon in [scheduler, early, late] {
        daemon.succeeds();
    }
    assert!(!site.default_file().exists());
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_default_file() {
    let (site, flagged, named) = (Site::new(), Cluster::of(0), Cluster::of(0));
    let default = site.scheduler_with(&["--no-restart"], |_| ());
    let mut status = site.callsheet(&["status", "--json"]);
    assert_eq!(Process::start(&mut status).json()["scheduler_pid"], default.pid());
    status.env("CALLSHEET_SCHEDULER_FILE", named.processes.scheduler_file());
    assert_eq!(Process::start(&mut status).json()["scheduler_pid"], named.now().scheduler_pid);
    status.arg("--scheduler-file").arg(flagged.processes.scheduler_file());
    assert_eq!(Process::start(&mut status).json()["scheduler_pid"], flagged.now().scheduler_pid);
}

#[test]
fn transfers_are_logged_at_both_ends_and_can_be_followed() {
    let (site, cluster) = (Site::new(), Cluster::of(2));
    let file = cluster.processes.scheduler_file();
    assert_says(site.run_on(file, &["transfers"]).succeeds(), &["No transfers yet"]);
    let follower = site.run_on(file, &["transfers", "--follow", "--json"]);
    let (from, to) = (cluster.on("worker-0"), cluster.on("worker-1"));
    let moved = to.submit(length, from.submit(blob, MB));
    to.submit(note_after, (Gate::spawn(&from).unwrap(), "hello", moved)).wait().unwrap();
    for (worker, direction, peer) in [("worker-0", "outgoing", "worker-1"), ("worker-1", "incoming", "worker-0")] {
        for kind in ["block", "call"] {
            let record = eventually("the transfer is printed", || {
                let output = follower.output();
                let mut records = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
                records.find(|it| {
                    [&it["worker"], &it["direction"], &it["peer"], &it["kind"]] == [worker, direction, peer, kind]
                })
            });
            let number = |field: &str| record[field].as_f64().unwrap();
            assert!(number("start") > 1e9 && number("start") <= number("stop") && number("bandwidth") > 0.0);
            assert_eq!(record["total"] == MB, kind == "block", "{record}");
        }
    }
    assert_says(site.run_on(file, &["transfers"]).succeeds(), &["worker-1 <- worker-0", "1.0 MB /"]);
}

#[test]
fn explain_follows_a_wait_to_its_cause() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    let file = cluster.processes.scheduler_file();
    let waiting = cluster.submit(inc, cluster.on("absent").submit(inc, 1));
    cluster.now();
    let id = waiting.id().unwrap().to_string();
    assert_says(site.run_on(file, &["explain", &id]).succeeds(), &["waiting for 1 of its 1", "`absent`", "--name"]);
    assert_eq!(site.run_on(file, &["explain", &id, "--json"]).json()["state"], "waiting");
    site.run_on(file, &["explain", "99-99"]).fails(&["99-99"]);
    site.run_on(file, &["explain", "nonsense"]).fails(&["nonsense"]);
}

const DEMO: [&str; 5] = ["demo", "--once", "--json", "--rows", "1100"];

#[track_caller]
fn check_demo(figures: &Value) {
    assert_eq!([&figures["blocks"], &figures["updates"]], [2, 2]);
    for field in ["generate_s", "train_s", "fetch_us", "transferred_bytes"] {
        assert!(figures[field].as_f64().unwrap() > 0.0, "{field} in {figures}");
    }
}

#[test]
fn the_demo_starts_a_cluster_of_its_own_and_leaves_no_file() {
    let site = Site::new();
    check_demo(&site.run(&DEMO).json());
    assert_eq!(site.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn the_demo_uses_a_given_cluster() {
    let site = Site::new();
    let _daemons = [site.scheduler(), site.run(&["worker", "--nworkers", "2", "--nthreads", "1"])];
    let client = site.client();
    client.workers_joined(2).wait().unwrap();
    check_demo(&site.run_on(&site.default_file(), &DEMO).json());
    assert!(client.status().wait().unwrap().workers.iter().all(|worker| worker.executed > 0));
}

#[test]
fn bench_prints_the_figure_that_it_is_asked_for() {
    let site = Site::new();
    let figures = site.run(&["bench", "round_trip", "--json"]).json();
    assert!(figures["round_trip_us"].as_f64().unwrap() > 0.0, "{figures}");
    let crowd = site.run(&["bench", "crowd", "--once", "--simulated-workers", "50", "--json"]).json();
    assert!((0.5..1.0).contains(&crowd["simulated_share_of_local_inputs"].as_f64().unwrap()), "{crowd}");
    site.run(&["bench", "nonsense"]).fails(&["nonsense", "round_trip"]);
}
