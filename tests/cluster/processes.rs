//! How a cluster's processes start and end, and what they leave open.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use callsheet::ErrorKind;
use callsheet::prelude::*;
use callsheet::telemetry::Status;

use crate::fixtures::*;
use crate::program::{Process, Site, is_running};
use crate::support::{Cluster, ENTRY_POINT, assert_fails, assert_says, builder, eventually, until};

/// Set for a copy of this program in which a test plays a user's program.
const ROLE: &str = "CALLSHEET_TEST_AS_PROGRAM";

fn pids(status: &Status) -> Vec<u32> {
    status.workers.iter().map(|worker| worker.pid).chain([status.scheduler_pid]).collect()
}

#[test]
fn a_dropped_cluster_leaves_nothing() {
    let cluster = Cluster::of(2);
    let (pids, file) = (pids(&cluster.now()), cluster.processes.scheduler_file().to_owned());
    drop(cluster);
    assert!(!pids.into_iter().any(is_running) && !file.exists());
}

#[test]
fn no_process_outlives_a_killed_parent() {
    if std::env::var_os(ROLE).is_some() {
        let cluster = Cluster::of(2);
        let gate = Gate::spawn(&cluster).unwrap();
        let busy = cluster.submit(occupy, &gate);
        gate.notes(1).wait().unwrap();
        eprintln!("{:?}", pids(&cluster.now()));
        panic!("it should have been killed before {:?}", busy.wait());
    }
    let site = Site::new();
    let arguments = ["--exact", "processes::no_process_outlives_a_killed_parent", "--nocapture"];
    let parent = Process::start(site.this_program(&arguments).env(ROLE, "1"));
    let pids: Vec<u32> = eventually("its cluster is busy", || serde_json::from_str(&parent.log()).ok());
    assert!(pids.len() == 3 && pids.iter().copied().all(is_running));
    drop(parent);
    until("its children have ended", || !pids.iter().copied().any(is_running));
    assert_eq!(site.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn no_worker_outlives_its_killed_supervisor() {
    let (site, cluster) = (Site::new(), Cluster::of(0));
    let supervisor = site.run_on(cluster.processes.scheduler_file(), &["worker", "--nworkers=2"]);
    cluster.workers_joined(2).wait().unwrap();
    let workers = cluster.now().workers;
    drop(supervisor);
    until("they have ended", || !workers.iter().any(|worker| is_running(worker.pid)));
}

#[test]
fn a_child_without_the_entry_point_refuses_to_multiply() {
    if std::env::var_os("CALLSHEET_LAUNCH").is_some() {
        assert_fails(builder().start(), ErrorKind::Invalid, &["#[callsheet::main]"]);
        assert_fails(Client::local(), ErrorKind::Invalid, &["#[callsheet::main]"]);
        std::process::exit(42);
    }
    let arguments = ["--exact", "processes::a_child_without_the_entry_point_refuses_to_multiply", "--quiet"];
    let started = builder().with_command(std::env::current_exe().unwrap(), arguments).start();
    assert_fails(started, ErrorKind::Connection, &["exit status: 42", "#[callsheet::main]"]);
}

/// Whether the environment is as it began, and whether a copy of this program comes back from its entry point.
#[callsheet::task]
fn start_a_program() -> callsheet::Result<(bool, bool)> {
    let inherited = fs::read("/proc/self/environ")?.iter().filter(|byte| **byte == 0).count();
    let copy = Command::new(std::env::current_exe()?).args(ENTRY_POINT).stdin(Stdio::inherit()).output()?;
    Ok((std::env::vars_os().count() == inherited, String::from_utf8_lossy(&copy.stdout).contains("1 passed")))
}

#[test]
fn a_launch_leaves_the_environment_alone_and_does_not_reach_the_programs_of_tasks() {
    let cluster = Cluster::of(1);
    for is_isolated in [false, true] {
        assert_eq!(cluster.with_isolation(is_isolated).submit(start_a_program, ()).wait().unwrap(), (true, true));
    }
}

const CHATTER_LINES: usize = 2000;

#[callsheet::task]
fn chatter() {
    (0..CHATTER_LINES).for_each(|line| println!("chatter {line:100}"));
}

#[test]
fn a_client_whose_output_is_not_read_goes_on_and_loses_no_line() {
    if let Some(file) = std::env::var_os(ROLE) {
        let client = Client::connect(file).unwrap();
        client.with_isolation(true).submit(chatter, ()).wait().unwrap();
        client.actor::<Gate>("gate").unwrap().note(client.submit(inc, 1).wait().unwrap().to_string()).wait().unwrap();
        std::process::exit(0);
    }
    let (site, cluster) = (Site::new(), Cluster::of(1));
    let gate = Gate::spawn_named(&cluster, "gate").unwrap();
    let mut command =
        site.this_program(&["--exact", "processes::a_client_whose_output_is_not_read_goes_on_and_loses_no_line"]);
    let program = command.env(ROLE, cluster.processes.scheduler_file()).stdout(Stdio::piped()).spawn().unwrap();
    let notes = gate.notes(1).wait();
    let output = String::from_utf8(program.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(notes.unwrap(), ["2"]);
    assert_eq!(output.matches("] chatter ").count(), CHATTER_LINES);
}

/// The hosts that a process listens on, as the kernel prints them.
fn listening_hosts(pid: u32) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let own: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let tables =
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default());
    let rows = tables.iter().flat_map(|table| table.lines()).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listening = rows.filter(|row| row[3] == "0A" && own.contains(&format!("socket:[{}]", row[9]).into()));
    listening.map(|row| row[1].split_once(':').unwrap().0.to_owned()).collect()
}

#[test]
fn a_default_start_listens_only_on_loopback() {
    let site = Site::new();
    let (_command, worker) = (site.run(&["scheduler"]), site.run(&["worker"]));
    worker.logs(&["joined the cluster"]);
    let loopback = format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]));
    for (pid, ports) in [(site.client().status().wait().unwrap().scheduler_pid, 2), (worker.pid(), 1)] {
        // The kernel's table may skip or repeat a row while other sockets come and go.
        let hosts = eventually("its ports are listed", || Some(listening_hosts(pid)).filter(|it| it.len() >= ports));
        assert!(hosts.iter().all(|host| *host == loopback), "{hosts:?}");
    }
}

#[test]
fn without_its_token_the_dashboard_serves_only_its_health() {
    let cluster = Cluster::of(0);
    let link = cluster.now().dashboard.unwrap();
    let address = link.split('/').nth(2).unwrap();
    for (path, code) in [("/health", " 200 "), ("/", " 401 "), ("/?token=0", " 401 "), ("/api/status", " 401 ")] {
        let (mut socket, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
        socket.read_to_string(&mut reply).unwrap();
        assert_says(reply.lines().next().unwrap(), &[code]);
    }
}
