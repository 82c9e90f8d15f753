//! Tasks that fail.

use std::collections::HashMap;

use callsheet::prelude::*;
use callsheet::{Error, ErrorKind, Result};

use crate::fixtures::*;
use crate::support::{Cluster, assert_fails};

#[derive(Debug)]
struct BadRow(std::num::ParseIntError);

impl std::fmt::Display for BadRow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("bad row")
    }
}

impl std::error::Error for BadRow {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

#[callsheet::task]
fn parse(text: &str) -> Result<u64, BadRow> {
    assert!(text != "boom", "it went {text}");
    text.parse().map_err(BadRow)
}

#[test]
fn an_error_or_panic_brings_its_cause_and_fails_only_dependents() {
    let cluster = Cluster::of(1);
    let parsed = cluster.map(parse, ["1", "x", "boom", "4"]);
    let next = cluster.map(inc, &parsed);
    for futures in [&parsed, &next] {
        assert_fails(futures[1].wait(), ErrorKind::Failed, &["`parse`", "worker-0", "bad row: invalid digit"]);
        assert_fails(futures[2].wait(), ErrorKind::Panicked, &["`parse`", "errors.rs", "it went boom"]);
        assert_fails(cluster.gather(futures), ErrorKind::Failed, &["bad row"]);
        assert_fails(cluster.wait(futures), ErrorKind::Failed, &["bad row"]);
    }
    assert_eq!(cluster.gather([&next[0], &next[3]]).unwrap(), [2, 5]);
    assert_fails(cluster.submit(inc, &parsed[1]).wait(), ErrorKind::Failed, &["bad row"]);
    drop((parsed, next));
    cluster.assert_empties();
}

#[callsheet::task]
fn third_time_lucky(gate: Handle<Gate>) -> Result<usize> {
    match Handle::repeatable(&gate).note("try").wait()? {
        1 => Err(Error::other("first try")),
        2 => panic!("second try"),
        tries => Ok(tries),
    }
}

#[test]
fn retries_cover_errors_and_panics() {
    let cluster = Cluster::of(2);
    let attempt = |retries| cluster.with_retries(retries).submit(third_time_lucky, Gate::spawn(&cluster).unwrap());
    assert_fails(attempt(0).wait(), ErrorKind::Failed, &["first try"]);
    assert_fails(attempt(1).wait(), ErrorKind::Panicked, &["second try"]);
    assert_eq!(cluster.gather([attempt(2), attempt(9)]).unwrap(), [3, 3]);
}

#[callsheet::task]
fn echo_paths(paths: HashMap<u8, std::path::PathBuf>) -> std::path::PathBuf {
    paths.into_values().next().unwrap_or_else(not_unicode)
}

fn not_unicode() -> std::path::PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff").into()
}

#[test]
fn a_value_that_cannot_be_serialised_fails_its_future() {
    let cluster = Cluster::of(1);
    for paths in [HashMap::from([(0, not_unicode())]), HashMap::new()] {
        assert_fails(cluster.submit(echo_paths, paths).wait(), ErrorKind::Invalid, &["cannot serialise", "PathBuf"]);
    }
}

#[test]
fn a_future_of_another_client_is_refused() {
    let cluster = Cluster::of(1);
    let other = cluster.processes.client().unwrap();
    assert_fails(other.submit(inc, cluster.submit(inc, 1)).wait(), ErrorKind::Invalid, &["another client"]);
}

#[test]
fn closing_a_client_fails_what_is_pending_and_says_so() {
    let cluster = Cluster::of(1);
    let gate = Gate::spawn(&cluster).unwrap();
    let (task, call) = (cluster.submit(occupy, &gate), gate.pass());
    cluster.close().unwrap();
    for future in [task, cluster.submit(inc, 1)] {
        assert_fails(future.wait(), ErrorKind::Connection, &["client was closed"]);
    }
    for future in [call, gate.open()] {
        assert_fails(future.wait(), ErrorKind::Connection, &["client was closed"]);
    }
}
