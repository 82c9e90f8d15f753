//! The configuration file, its variables, and shell completions.

use std::fs;

use crate::program::{Process, Site};
use crate::support::{Cluster, assert_says};

const DRY_RUN: [&str; 3] = ["up", "slurm", "--dry-run"];

fn site_with(settings: &str) -> Site {
    let site = Site::new();
    fs::create_dir(site.path("callsheet")).unwrap();
    fs::write(site.path("callsheet/config.toml"), settings).unwrap();
    site
}

#[test]
fn a_flag_beats_its_variable_which_beats_the_file() {
    let site = site_with("version = 1\n[up.slurm]\ncores = 4\nqueue = 'long'\nprologue = ['first', 'second']\n");
    let mut command = site.callsheet(&DRY_RUN);
    assert_says(Process::start(&mut command).succeeds(), &["--cpus-per-task=4", "=long", "\nfirst\nsecond\n"]);
    command.env("CALLSHEET_UP_SLURM_CORES", "5");
    assert_says(Process::start(&mut command).succeeds(), &["--cpus-per-task=5", "=long"]);
    let script = Process::start(command.args(["--cores=6", "--prologue=third"])).succeeds();
    assert_says(&script, &["--cpus-per-task=6", "=long", "\nthird\n"]);
    assert!(!script.contains("first"));
}

#[test]
fn the_file_names_a_cluster_for_all_commands_unless_something_else_does() {
    let (configured, named) = (Cluster::of(0), Cluster::of(0));
    let site =
        site_with(&format!("scheduler-file = {:?}\n[status]\njson = true", configured.processes.scheduler_file()));
    let mut status = site.callsheet(&["status"]);
    assert_eq!(Process::start(&mut status).json()["scheduler_pid"], configured.now().scheduler_pid);
    status.env("CALLSHEET_SCHEDULER_FILE", named.processes.scheduler_file());
    assert_eq!(Process::start(&mut status).json()["scheduler_pid"], named.now().scheduler_pid);
    assert_says(Process::start(status.env("CALLSHEET_STATUS_JSON", "false")).succeeds(), &["No workers"]);
    site.run(&["worker", "tcp://nonsense"]).fails(&["is not an address"]);
}

#[test]
fn a_bad_setting_is_named_with_its_file() {
    for (settings, phrase) in [
        ("[up.slurm]\ncores = 0", "--cores was set by"),
        ("[worker]\nthreads = 2", "`worker.threads` is not a setting; there are"),
        ("[wroker]", "[worker]"),
        ("[up.slurm]\njson = 'yes'", "true or false"),
        ("[worker]\nname = {}", "must be a text"),
        ("\ncores 4", "line 2"),
        ("version = 2", "upgrade callsheet"),
    ] {
        site_with(settings).run(&DRY_RUN).fails(&[phrase, "config.toml"]);
    }
    let site = Site::new();
    Process::start(site.callsheet(&DRY_RUN).env("CALLSHEET_CONFIG", "absent.toml")).fails(&["absent.toml"]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let site = Site::new();
    fs::write(site.path("script"), site.run(&["completions", "bash"]).succeeds()).unwrap();
    let complete = |words: &str| {
        let ask =
            r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _callsheet callsheet "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}""#;
        let line = format!(r#". "$0"; COMP_WORDS=(callsheet {words}); {ask}; echo "${{COMPREPLY[@]}}""#);
        Process::start(std::process::Command::new("bash").args(["-c", &line]).arg(site.path("script"))).succeeds()
    };
    assert_eq!(["su", "up slurm --wall", "slurm-k"].map(complete), ["submit\n", "--walltime\n", "\n"]);
}
