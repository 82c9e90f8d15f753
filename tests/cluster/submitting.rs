//! Programs that run on the cluster: `submit`, `jobs`, `logs` and `cancel`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::program::{Process, Site, is_running};
use crate::support::{assert_says, eventually, signal, until};

/// A cluster at the site's default file, with workers of one thread.
fn cluster<const N: usize>(site: &Site, names: [&str; N]) -> (Process, [Process; N]) {
    let daemons = (site.scheduler(), names.map(|name| site.run(&["worker", "--nthreads=1", "--name", name])));
    site.client().workers_joined(N as u32).wait().unwrap();
    daemons
}

fn write_script(site: &Site, name: &str, lines: &str) {
    fs::write(site.path(name), format!("#!/bin/sh\n{lines}\n")).unwrap();
    fs::set_permissions(site.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// The process id that the job has printed.
fn printed_pid(site: &Site, job: &str) -> u32 {
    eventually("the job prints", || site.run(&["logs", job]).succeeds().trim().parse().ok())
}

fn states(site: &Site) -> Vec<Value> {
    site.run(&["jobs", "--json"]).json().as_array().unwrap().iter().map(|job| job["state"].clone()).collect()
}

#[test]
fn a_job_has_its_files_and_the_cluster_and_gives_back_its_status() {
    let site = Site::new();
    let _daemons = cluster(&site, ["only"]);
    assert_says(site.run(&["jobs"]).succeeds(), &["No jobs"]);
    fs::create_dir_all(site.path("data/.git")).unwrap();
    fs::write(site.path("data/words"), "sent\n").unwrap();
    let demo = r#""$PROGRAM" demo --once --json --rows 1100 2>/dev/null >figures"#;
    write_script(&site, "run", &format!("{demo}; ls -A data; cat data/words; echo \"$1\" >&2; exit 7"));
    let program = format!("--env=PROGRAM={}", env!("CARGO_BIN_EXE_callsheet"));
    let (output, log) = site.run(&["submit", "--file=data", &program, "--", "./run", "$a b"]).exits_with(7);
    assert_eq!(output, "words\nsent\n$a b\n");
    assert!(site.client().status().wait().unwrap().workers[0].executed > 0);

    let kept = site.path("callsheet/jobs").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_says(log, &["Job 1 failed (7)", kept.to_str().unwrap()]);
    assert_eq!(kept.read_dir().unwrap().map(|file| file.unwrap().file_name()).collect::<Vec<_>>(), ["figures"]);
    assert_eq!(site.run(&["logs", "run"]).succeeds(), output);
    assert_says(site.run(&["jobs"]).succeeds(), &["failed (7)", "only", "./run $a b"]);
    assert_says(site.run(&["jobs", "--clear"]).succeeds(), &["No jobs"]);
    until("no actor is left", || site.client().status().wait().unwrap().actors.is_empty());
}

#[test]
fn a_job_outlives_its_submitter() {
    let site = Site::new();
    let _daemons = cluster(&site, ["only"]);
    let gate = site.path("gate");
    let script = r#"echo before; until [ -e "$0" ]; do sleep 0.01; done; echo after"#;
    let submitter = site.run(&["submit", "--", "sh", "-c", script, gate.to_str().unwrap()]);
    until("it has printed", || submitter.output() == "before\n");
    drop(submitter);
    assert_eq!(states(&site), ["running"]);
    let follower = site.run(&["logs", "--follow", "1"]);
    fs::write(gate, "").unwrap();
    assert_eq!(follower.succeeds(), "before\nafter\n");
    assert_eq!(site.path("callsheet/jobs").read_dir().unwrap().count(), 0);
}

#[test]
fn cancel_ends_the_program_and_what_it_has_started() {
    let site = Site::new();
    let _daemons = cluster(&site, ["only"]);
    let script = "(trap '' TERM; exec sleep 600) & echo $!; wait";
    assert_eq!(site.run(&["submit", "--detach", "--name=nap", "--", "sh", "-c", script]).succeeds(), "1\n");
    let (sleeper, follower) = (printed_pid(&site, "nap"), site.run(&["logs", "-f", "nap"]));
    site.run(&["cancel", "nap"]).succeeds();
    follower.exits_with(130);
    assert_eq!(states(&site), ["cancelled"]);
    until("its child has ended", || !is_running(sleeper));
}

#[test]
fn a_job_is_lost_with_its_worker_and_its_output_is_not() {
    for fault in [Signal::KILL, Signal::TERM] {
        let site = Site::new();
        let (_scheduler, [first]) = cluster(&site, ["first"]);
        site.run(&["submit", "-d", "--", "sh", "-c", "sleep 600 & echo $!; wait"]).succeeds();
        let (driver, _heir) = (printed_pid(&site, "1"), site.run(&["worker", "--nthreads=1"]));
        site.client().workers_joined(2).wait().unwrap();
        let follower = site.run(&["logs", "--follow", "1"]);
        signal(first.pid(), fault);
        let (output, log) = follower.exits_with(1);
        assert_eq!(output, format!("{driver}\n"));
        assert_says(log, &["Job 1 lost", "has left"]);
        until("what its program has started has ended", || !is_running(driver));
    }
}

#[test]
fn a_job_that_cannot_run_says_why() {
    let site = Site::new();
    let _daemons = cluster(&site, ["only"]);
    site.run(&["logs", "9"]).fails(&["no job `9`"]);
    site.run(&["submit", "--", "./absent"]).fails(&["cannot send ./absent"]);
    site.run(&["submit", "--worker=absent", "--", "true"]).fails(&["no worker is named `absent`"]);
    fs::create_dir(site.path("ring")).unwrap();
    std::os::unix::fs::symlink(".", site.path("ring/again")).unwrap();
    site.run(&["submit", "--file=ring", "--", "true"]).fails(&["ring/again", "link"]);
    fs::File::create(site.path("huge")).unwrap().set_len(2 << 30).unwrap();
    site.run(&["submit", "--file=huge", "--", "true"]).fails(&["huge", "1 GiB"]);
    assert_says(site.run(&["submit", "--", "absent"]).exits_with(127).1, &["cannot start absent", "on the worker"]);
    assert_says(site.run(&["submit", "--", "sh", "-c", "kill -KILL $$"]).exits_with(137).1, &["SIGKILL"]);
}
