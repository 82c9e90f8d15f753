//! Bad links, files and flags: each is refused with its reason, and nothing else is disturbed.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use callsheet::ErrorKind;
use callsheet::prelude::*;
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::credentials::{Privacy, Secret};
use callsheet_transport::handshake::{self, HandshakeError};

use crate::fixtures::*;
use crate::program::{Process, Site};
use crate::support::{Cluster, PATIENCE, assert_fails};

/// Sends the bytes, and checks that the daemon hangs up and logs why.
#[track_caller]
fn assert_hangs_up(daemon: &Process, mut link: TcpStream, bytes: &[u8], reason: &str) {
    let from = link.local_addr().unwrap().to_string();
    link.set_read_timeout(Some(PATIENCE)).unwrap();
    link.write_all(bytes).unwrap();
    let ended = link.read_to_end(&mut Vec::new());
    assert!(ended.map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |_| true));
    daemon.logs(&[&from, reason]);
}

#[test]
fn a_bad_link_is_closed_with_a_logged_reason_and_work_goes_on() {
    let site = Site::new();
    let (scheduler, worker) = (site.scheduler(), site.linked_worker(&site.default_file(), "--name=only"));
    let (client, file) = (site.client(), ConnectionFile::read(&site.default_file()).unwrap());
    let gate = Gate::spawn(&client).unwrap();
    let (data, held) = (client.submit(blob, MB), client.submit(occupy, &gate));
    gate.notes(1).wait().unwrap();
    let worker_address: SocketAddr = client.status().wait().unwrap().workers[0].address.parse().unwrap();

    let other_secret = Secret::generate().unwrap();
    for (daemon, address) in [(&scheduler, file.addresses[0]), (&worker, worker_address)] {
        let stranger = || TcpStream::connect(address).unwrap();
        let connect = |secret| handshake::connect(address, secret, Privacy::Plain, PATIENCE);
        let member = || connect(&file.secret).unwrap().socket;
        let _silent = stranger();
        assert!(matches!(connect(&other_secret), Err(HandshakeError::WrongSecret)));
        daemon.logs(&["wrong secret"]);
        assert_hangs_up(daemon, stranger(), b"GET / HTTP/1.1\r\n\r\n", "does not speak callsheet's protocol");
        assert_hangs_up(daemon, stranger(), &[&b"callsheet\xe7\x03"[..], &[0; 32]].concat(), "version 999");
        assert_hangs_up(daemon, member(), &[0xff, 0xff, 0xff, 0xff, 0, 0], "oversized");
        assert_hangs_up(daemon, member(), &[&[0, 0, 0, 0, 1, 0, 1][..], &[0xff; 8]].concat(), "oversized");
        assert_hangs_up(daemon, member(), &[3, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff], "malformed");
    }
    gate.open();
    assert_eq!((held.wait().unwrap(), data.wait().unwrap().len()), (0, MB));
}

#[test]
fn a_task_that_no_worker_has_fails_with_the_remedy() {
    let site = Site::new();
    let _daemons = [site.scheduler(), site.run(&["worker", "--nthreads", "1"])];
    let client = site.client();
    let (task, call) = (client.submit(inc, 1), Gate::spawn(&client).unwrap().open());
    assert_fails(task.wait(), ErrorKind::NotFound, &["fixtures::inc", "--callsheet worker"]);
    assert_fails(call.wait(), ErrorKind::NotFound, &["fixtures::Gate", "--callsheet worker"]);
    // The libraries' tasks are in every worker.
    assert_eq!(client.random((4, 4), (2, 2)).persist().unwrap().futures().len(), 4);
}

#[test]
fn a_port_in_use_is_named_with_its_flag() {
    let (site, taken) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    for flag in ["--port", "--dashboard-address"] {
        site.run(&["scheduler", flag, &port]).fails(&[&port, "already in use", flag]);
    }
    assert!(!site.default_file().exists());
}

#[test]
fn a_missing_or_stale_file_is_named_and_a_new_scheduler_replaces_it() {
    let site = Site::new();
    site.run(&["status"]).fails(&["no connection file", "callsheet scheduler"]);
    drop(site.scheduler_with(&["--no-restart"], |_| ()));
    for command in [&["status"][..], &["transfers"], &["demo", "--rows=1"], &["worker", "--death-timeout=0"]] {
        site.run(command).fails(&["scheduler.json", "stale"]);
    }
    let _scheduler = site.scheduler();
    site.run(&["status"]).succeeds();
}

#[test]
fn a_connection_file_that_cannot_be_written_is_named() {
    let (_, log) = Site::new().run(&["scheduler", "--scheduler-file=/proc/no/file.json"]).exits_with(1);
    assert!(log.contains("/proc/no/file.json") && !log.contains("panicked"), "{log}");
}

#[test]
fn a_file_with_the_wrong_secret_is_refused() {
    let (site, cluster) = (Site::new(), Cluster::of(0));
    let mut file = ConnectionFile::read(cluster.processes.scheduler_file()).unwrap();
    file.secret = Secret::generate().unwrap();
    file.write(&site.default_file()).unwrap();
    for command in ["status", "worker"] {
        site.run(&[command]).fails(&["wrong secret", "use the one that the running scheduler wrote"]);
    }
}

#[test]
fn a_scheduler_overwrites_neither_a_live_file_nor_a_foreign_one() {
    let site = Site::new();
    let _first = site.scheduler();
    fs::write(site.path("notes.txt"), "precious").unwrap();
    for (file, reason) in [(site.default_file(), "running at"), (site.path("notes.txt"), "not a connection file")] {
        let before = fs::read(&file).unwrap();
        site.run_on(&file, &["scheduler", "--dashboard-address=:0"]).fails(&[reason, "--scheduler-file"]);
        assert_eq!(fs::read(&file).unwrap(), before);
    }
}

#[test]
fn bad_worker_flags_say_what_is_expected() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    for (flag, hint) in [
        ("--nthreads=0", "1..=1024"),
        ("--memory-limit=lots", "such as 4GB"),
        ("--spill-limit=-1", "such as 4GB"),
        ("--resources=GPU", "such as GPU=1"),
        ("--resources=GPU=NaN", "such as GPU=1"),
        ("--name=", "printable"),
        ("--name=worker-0", "another --name"),
    ] {
        site.run_on(cluster.processes.scheduler_file(), &["worker", flag]).fails(&[hint]);
    }
    assert_eq!(cluster.submit(inc, 1).wait().unwrap(), 2);
}
