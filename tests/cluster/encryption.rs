//! TLS, on loopback.

use std::fs;

use callsheet::prelude::*;
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_transport::tls::Identity;

use crate::faults::{Diary, assert_each_in_order, scribble};
use crate::fixtures::*;
use crate::program::{Process, Site};
use crate::support::{Cluster, builder};

#[callsheet::task]
fn reversed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.reverse();
    bytes
}

#[test]
fn values_of_every_size_and_streams_of_calls_pass_whole() {
    let cluster = Cluster::from(callsheet::internal::with_flags(builder(), vec!["--tls".into()], Vec::new()));
    for size in [0, 1, 4090, 16_384, 16_385, 262_144, 9 * MB + 1] {
        let bytes: Vec<_> = (0..size).map(|index| (index % 251) as u8).collect();
        let there = cluster.on("worker-0").with_isolation(true).submit(reversed, cluster.scatter(bytes.clone()));
        assert!(cluster.on("worker-1").submit(reversed, &there).wait().unwrap() == bytes, "{size} bytes");
    }
    let diary = Diary::spawn(&cluster.with_durability(Durability::Logged)).unwrap();
    cluster.wait(cluster.map(scribble, (0..4).map(|author| (&diary, author, 2000)))).unwrap();
    assert_each_in_order(&diary, 4, 2000);
    assert!(cluster.gather(cluster.map(inc, 0..20_000)).unwrap().into_iter().eq(1..=20_000));
}

#[test]
fn a_users_own_certificate_is_pinned_and_any_other_is_refused() {
    let site = Site::new();
    let pems = ["own.pem", "other.pem"].map(|name| {
        let pem = Identity::generate_pem(vec!["localhost".into()]).unwrap();
        fs::write(site.path(name), &pem).unwrap();
        Identity::from_pem(pem.as_bytes(), pem.as_bytes()).unwrap().fingerprint()
    });
    site.run(&["scheduler", "--tls-cert=own.pem", "--tls-key=other.pem"]).fails(&["own.pem", "does not fit"]);
    site.run(&["scheduler", "--tls-cert=absent.pem", "--tls-key=own.pem"]).fails(&["cannot read absent.pem"]);
    let _scheduler = site.scheduler_with(&["--tls-cert=own.pem", "--tls-key=own.pem"], |_| ());
    let mut file = ConnectionFile::read(&site.default_file()).unwrap();
    assert_eq!(file.certificate_sha256, Some(pems[0]));
    site.run(&["status"]).succeeds();
    for (tls, words) in [(true, "wrong certificate"), (false, "takes only TLS")] {
        (file.tls, file.certificate_sha256) = (tls, Some(pems[1]));
        file.write(&site.path("altered.json")).unwrap();
        ["status", "worker"]
            .iter()
            .for_each(|command| site.run_on(&site.path("altered.json"), &[command]).fails(&[words]));
    }
}

#[test]
fn the_token_alone_joins_a_cluster_that_was_started_with_it() {
    let (site, elsewhere, token) = (Site::new(), Site::new(), "5a".repeat(32));
    let scheduler = site.scheduler_with(&["--tls"], |command| _ = command.env("CALLSHEET_TOKEN", &token));
    let address = format!("tls://{}", ConnectionFile::read(&site.default_file()).unwrap().addresses[0]);
    let join = |token: &str| Process::start(elsewhere.callsheet(&["worker", &address]).env("CALLSHEET_TOKEN", token));
    join(&"a5".repeat(32)).fails(&["wrong secret"]);
    let worker = join(&token);
    worker.logs(&["joined the cluster"]);
    assert!(!(scheduler.log() + &scheduler.output() + &worker.log()).contains(&token));
}

#[test]
fn bad_network_flags_say_what_is_expected() {
    let site = Site::new();
    let _scheduler = site.scheduler();
    for (flag, hint) in [
        ("--port=9100:9000", "FIRST:LAST"),
        ("--interface=none0", "there are: "),
        ("--advertise=0.0.0.0", "others can reach"),
        ("--advertise=127.0.0.1:9000", "pass --port too"),
        ("--host=0.0.0.0", "would not be encrypted"),
    ] {
        site.run(&["worker", flag]).fails(&[hint]);
    }
}
