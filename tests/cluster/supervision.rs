//! A scheduler that is started again by default, from a temporary journal.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use callsheet::ErrorKind;
use callsheet::prelude::*;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::fixtures::{Gate, inc, occupy, total};
use crate::program::{Site, is_running};
use crate::support::{Cluster, assert_fails, builder, signal, until};

fn journal_folders(site: &Site) -> Vec<PathBuf> {
    let paths = site.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().contains("callsheet-journal-")).collect()
}

fn scheduler_pid(client: &Client) -> u32 {
    client.status().wait().unwrap().scheduler_pid
}

fn fill_disk_of(pid: u32) {
    let none = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Pid::from_raw(pid as i32), Resource::Fsize, none).unwrap();
}

#[test]
fn a_local_cluster_goes_on_when_its_scheduler_is_killed_and_tells_its_clients_when_it_ends() {
    let cluster = Cluster::of(2);
    let gate = Gate::spawn(&cluster).unwrap();
    let running = cluster.submit(occupy, &gate);
    gate.notes(1).wait().unwrap();
    for _ in 0..2 {
        let sum = cluster.submit(total, cluster.map(inc, 0..1000));
        signal(scheduler_pid(&cluster), Signal::KILL);
        assert_eq!(cluster.processes.client().unwrap().submit(inc, 1).wait().unwrap(), 2);
        assert_eq!(sum.wait().unwrap(), 500_500);
    }
    gate.open().wait().unwrap();
    assert_eq!((running.wait().unwrap(), gate.notes(0).wait().unwrap().len()), (0, 1));
    let client = cluster.client.clone();
    drop(cluster);
    assert_fails(client.submit(inc, 1).wait(), ErrorKind::Connection, &["stopped"]);
}

#[test]
fn the_command_restarts_its_scheduler_and_leaves_nothing_however_it_is_ended() {
    for ending in [Signal::TERM, Signal::INT, Signal::KILL] {
        let site = Site::new();
        let command = site.scheduler_with(&["--tls"], |_| ());
        let (worker, client) = (site.linked_worker(&site.default_file(), "--name=w"), site.client());
        let first = client.submit(inc, 1);
        signal(scheduler_pid(&client), Signal::KILL);
        assert_eq!(client.submit(inc, &first).wait().unwrap(), 3);
        assert_eq!(journal_folders(&site)[0].metadata().unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(command.output().lines().count(), 1);

        let second = scheduler_pid(&client);
        signal(command.pid(), ending);
        worker.succeeds();
        if ending != Signal::KILL {
            command.succeeds();
        }
        until("the scheduler has ended", || !is_running(second));
        assert!(journal_folders(&site).is_empty() && !site.default_file().exists());
        assert_fails(client.submit(inc, 1).wait(), ErrorKind::Connection, &["stopped"]);
    }
}

#[test]
fn a_folder_that_nobody_was_left_to_delete_goes_at_the_next_start() {
    let site = Site::new();
    let (command, client) = (site.scheduler(), site.client());
    let (abandoned, pid) = (journal_folders(&site).remove(0), scheduler_pid(&client));
    signal(command.pid(), Signal::STOP);
    signal(pid, Signal::KILL);
    drop(command);
    assert_fails(client.status().wait(), ErrorKind::Connection, &["nothing is left to start it"]);
    assert!(abandoned.exists());
    let _next = site.scheduler();
    assert!(!abandoned.exists());
}

#[test]
fn without_its_temporary_journal_a_scheduler_goes_on_and_the_next_says_that_the_work_is_lost() {
    for is_deleted in [false, true] {
        let site = Site::new();
        let _command = site.scheduler();
        let (_worker, client) = (site.linked_worker(&site.default_file(), "--name=w"), site.client());
        let pid = scheduler_pid(&client);
        if is_deleted {
            fs::remove_dir_all(&journal_folders(&site)[0]).unwrap()
        } else {
            fill_disk_of(pid)
        }
        let first = client.submit(inc, 1);
        assert_eq!(first.wait().unwrap(), 2);
        let incidents = client.status().wait().unwrap().incidents;
        assert!(is_deleted || incidents.iter().any(|incident| incident.text.contains("without a journal")));
        signal(pid, Signal::KILL);
        assert_fails(client.submit(inc, &first).wait(), ErrorKind::Connection, &["could not be restored"]);
        assert_eq!(site.client().submit(inc, 2).wait().unwrap(), 3);
    }
}

#[test]
fn a_temporary_folder_that_cannot_be_made_is_a_warning() {
    let site = Site::new();
    let command = site.scheduler_with(&[], |command| _ = command.env("TMPDIR", "/proc/none"));
    command.logs(&["would end every job", "/proc/none", "TMPDIR"]);
    site.client().status().wait().unwrap();
}

#[test]
fn a_local_cluster_restarts_a_scheduler_that_a_full_state_folder_has_stopped() {
    let state = tempfile::tempdir().unwrap();
    let cluster = Cluster::from(builder().with_n_workers(1).with_state_dir(&state));
    let first = scheduler_pid(&cluster);
    fill_disk_of(first);
    assert_eq!(cluster.submit(inc, 1).wait().unwrap(), 2);
    assert_ne!(scheduler_pid(&cluster), first);
}
