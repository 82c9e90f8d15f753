//! Clusters that span several hosts.

use callsheet::Result;
use callsheet::prelude::*;
use callsheet::telemetry::{Status, Transfer};
use callsheet_protocol::transfers::wall_clock;
use rustix::process::Signal;

use crate::faults::{Diary, assert_each_in_order};
use crate::fixtures::*;
use crate::network::{Capture, Host, hosts, is_in_own_network, shell};
use crate::program::{Process, Site};
use crate::support::{assert_says, eventually, signal, until};

const NEEDS: &str = "ip link add one type veth && ip link add two type bridge && nft list ruleset && tc qdisc show";
const SLOW_LINK: &str = "tc qdisc add dev eth0 root tbf rate 200mbit burst 256kb latency 100ms";
const SECRET_TEXT: &str = "the salaries of the board";

fn scheduler_on(host: &Host, site: &Site, flags: &[&str]) -> Process {
    site.scheduler_with(flags, |command| _ = host.take(command))
}

fn worker_on(host: &Host, site: &Site, name: &str, flags: &[&str]) -> Process {
    host.start(site.linked(&[&["worker", "--nthreads=1", "--name", name], flags].concat()))
}

fn status(client: &Client) -> Status {
    client.status().wait().unwrap()
}

#[callsheet::task]
fn echo(text: String) -> String {
    text
}

#[callsheet::task]
fn note_block(data: &[u8], diary: Handle<Diary>, index: u32) -> Result<usize> {
    diary.once(index).write(index, 0).wait().map(|_| data.len())
}

#[test]
fn the_main_job_runs_on_four_hosts_with_a_slow_link_and_a_wrong_clock() {
    if !is_in_own_network(&format!("{NEEDS} && faketime -m -f +60s true")) {
        return;
    }
    let ([head, slow, early, other], site) = (hosts(), Site::new());
    slow.shell(SLOW_LINK);
    let _scheduler = scheduler_on(&head, &site, &["--interface=eth0"]);
    let mut skewed = site.linked(&["worker", "--nthreads=1", "--name=early"]);
    let library = shell("faketime -m -f +60s printenv LD_PRELOAD");
    skewed.env("LD_PRELOAD", library.trim()).env("FAKETIME", "+60s").env("DONT_FAKE_MONOTONIC", "1");
    let _workers = [worker_on(&slow, &site, "slow", &[]), early.start(skewed), worker_on(&other, &site, "other", &[])];
    let (client, began) = (site.client(), wall_clock());
    client.workers_joined(3).wait().unwrap();
    let figures = site.run(&["demo", "--once", "--json", "--rows=6000"]).json();
    assert_eq!((&figures["blocks"], &figures["updates"]), (&6.into(), &6.into()));
    let is_earlys = |transfer: &Transfer| transfer.worker == "early" && transfer.peer_is_worker;
    let transfers = eventually("its transfers are in", || {
        Some(client.transfers(0).wait().unwrap().transfers).filter(|transfers| transfers.iter().any(is_earlys))
    });
    let moment = began - 1.0..wall_clock() + 1.0;
    assert!(transfers.iter().all(|it| moment.contains(&it.start) && moment.contains(&it.stop)), "{transfers:?}");
}

#[test]
fn a_capture_shows_plain_text_only_when_tls_is_switched_off() {
    if !is_in_own_network(NEEDS) {
        return;
    }
    let [head, one, two] = hosts();
    for (flag, is_readable) in [("--port=0", false), ("--no-tls", true)] {
        let (site, capture) = (Site::new(), Capture::start(SECRET_TEXT));
        let _scheduler = scheduler_on(&head, &site, &["--host=0.0.0.0", flag]);
        let _workers = [worker_on(&one, &site, "one", &[]), worker_on(&two, &site, "two", &[])];
        let (client, text) = (site.client(), SECRET_TEXT.repeat(4000));
        let gate = Gate::spawn(&client.with_isolation(true).with_workers(["two"])).unwrap();
        let stored = client.with_workers(["one"]).submit(echo, client.scatter(text.clone()));
        gate.note(client.with_workers(["two"]).submit(echo, &stored));
        assert_eq!(gate.notes(1).wait().unwrap(), [text]);
        assert_eq!(client.submit(echo, SECRET_TEXT.to_owned()).wait().unwrap(), SECRET_TEXT);
        until("the capture has seen it", || capture.bytes() > 200_000 && (capture.sightings() > 0) == is_readable);
    }
}

#[test]
fn each_update_counts_once_across_kills_a_partition_and_lost_packets() {
    if !is_in_own_network(NEEDS) {
        return;
    }
    const BLOCKS: u32 = 90;
    let (all, site) = (hosts::<4>(), Site::new());
    let flags = ["--host=10.9.0.1", "--state-dir=state", "--worker-timeout=3"];
    let mut scheduler = scheduler_on(&all[0], &site, &flags);
    let start = |index: usize| worker_on(&all[index], &site, &index.to_string(), &[]);
    let mut workers = [1, 2, 3].map(start);
    all[1].shell(SLOW_LINK);
    all[2].drop_packets(Some("numgen random mod 100 < 1"));
    let client = site.client();
    client.workers_joined(3).wait().unwrap();
    let diary = Diary::spawn(&client.with_durability(Durability::Logged)).unwrap();
    let host = || {
        eventually("all are there, and the actor has a backup", || {
            let Status { workers, actors, .. } = status(&client);
            let is_whole = workers.iter().filter(|worker| worker.state == "running").count() == 3;
            let is_safe = is_whole && actors[0].backup.as_ref().is_some_and(|place| place != "disk");
            actors[0].worker.as_ref().filter(|_| is_safe).map(|name| name.parse::<usize>().unwrap())
        })
    };
    let (blocks, mut steps) = (client.map(blob, (0..BLOCKS).map(|_| MB / 4)), Vec::new());
    for fault in 0..3 {
        let (victim, first) = (host(), steps.len());
        let part = blocks[first..].iter().zip(first as u32..).take(BLOCKS as usize / 3);
        steps.extend(client.map(note_block, part.map(|(block, index)| (block, &diary, index))));
        client.wait([&steps[first]]).unwrap();
        if fault == 1 {
            drop(scheduler);
            scheduler = scheduler_on(&all[0], &site, &flags);
            continue;
        }
        let before = client.recoveries(&diary).count;
        if fault == 0 {
            signal(workers[victim - 1].pid(), Signal::KILL)
        } else {
            all[victim].drop_packets(Some("iif eth0"))
        }
        until("the actor is back", || client.recoveries(&diary).count > before);
        if fault == 0 { workers[victim - 1] = start(victim) } else { all[victim].drop_packets(None) }
    }
    assert_eq!(client.gather(steps).unwrap(), [MB / 4; BLOCKS as usize]);
    assert_each_in_order(&diary, BLOCKS, 1);
    host();
}

#[test]
fn a_client_that_reaches_only_the_scheduler_gathers_and_calls() {
    if !is_in_own_network(NEEDS) {
        return;
    }
    let ([head, hidden], site) = (hosts(), Site::new());
    hidden.drop_packets(Some("ip saddr 10.9.0.254"));
    let _daemons = [scheduler_on(&head, &site, &["--host=10.9.0.1"]), worker_on(&hidden, &site, "hidden", &[])];
    let client = site.client();
    assert_eq!(client.submit(blob, 20 * MB).wait().unwrap().len(), 20 * MB);
    assert_eq!(client.submit(length, client.scatter(vec![1u8; 20 * MB])).wait().unwrap(), 20 * MB as u64);
    for client in [client.clone(), client.with_isolation(true)] {
        let diary = Diary::spawn(&client).unwrap();
        (0..1000).for_each(|number| drop(diary.write(0, number)));
        assert_each_in_order(&diary, 1, 1000);
    }
}

#[test]
fn addresses_may_be_several_translated_or_ipv6_and_an_unreachable_worker_is_told() {
    if !is_in_own_network(NEEDS) {
        return;
    }
    let ([head, walled, translated, modern], site) = (hosts(), Site::new());
    let _scheduler = scheduler_on(&head, &site, &["--host=::", "--advertise=10.9.0.77", "--port=8786"]);
    walled.drop_packets(Some("tcp dport 9000"));
    walled
        .start(site.callsheet(&["worker", "--port=9000"]))
        .fails(&["cannot reach the worker at 10.9.0.2:9000", "--advertise"]);
    translated.shell(
        "ip address add 10.9.0.33/24 dev eth0; nft 'table ip nat { chain in { type nat hook prerouting priority -100; \
         ip daddr 10.9.0.33 tcp dport 7000 dnat to 10.9.0.3:9000; ip daddr 10.9.0.33 tcp dport 7001 dnat to 10.9.0.3:9001; }; }'",
    );
    let behind = worker_on(&translated, &site, "behind", &["--port=9000:9001", "--advertise=10.9.0.33:7000"]);
    behind.logs(&["passed over", "10.9.0.77:8786"]);
    let _modern = worker_on(&modern, &site, "modern", &["tls://[fd09::1]:8786"]);
    let client = site.client();
    let data = client.with_workers(["behind"]).submit(blob, MB);
    assert_eq!(client.with_workers(["modern"]).submit(length, &data).wait().unwrap(), MB as u64);
    assert_says(format!("{:?}", status(&client).workers), &["10.9.0.33:7000", "[fd09::4]:"]);
    let apart = client.with_workers(["behind"]).with_isolation(true);
    let (first, second) = (Diary::spawn(&apart).unwrap(), || Diary::spawn(&apart).unwrap());
    assert_eq!(first.write(0, 0).wait().unwrap(), 1);
    assert_says(second().length().wait().unwrap_err(), &["every port", "widen --port"]);
}

#[test]
fn off_loopback_the_dashboard_has_https_unless_it_is_behind_a_proxy() {
    if !is_in_own_network(&format!("{NEEDS} && curl --version")) {
        return;
    }
    let [head] = hosts();
    for (flag, scheme) in [("--port=0", "https"), ("--dashboard-plain", "http")] {
        let site = Site::new();
        let scheduler = scheduler_on(&head, &site, &["--host=10.9.0.1", flag]);
        let link = status(&site.client()).dashboard.unwrap();
        assert!(link.starts_with(&format!("{scheme}://10.9.0.1:")), "{link}");
        let answer =
            shell(&format!("curl --noproxy '*' --insecure --silent --include --location --cookie none '{link}'"));
        assert_says(&answer, &["HttpOnly", "<h1>Overview</h1>"]);
        assert_eq!(answer.contains("; Secure"), scheme == "https");
        assert!(
            !(scheduler.log() + &scheduler.output()).contains(link.rsplit('=').next().unwrap()),
            "the token is in the log"
        );
    }
}
