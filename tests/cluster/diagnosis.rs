//! Faults on real clusters. They are made so gross that a loaded machine cannot hide them; the rules' edges are tested
//! on scripted time, in the scheduler's crate.

use std::time::Duration;

use callsheet::Result;
use callsheet::prelude::*;
use serde_json::{Value, json};

use crate::dashboard_support::{Api, column};
use crate::fixtures::*;
use crate::network::{is_in_own_network, shell};
use crate::support::{Cluster, assert_says, builder, until};

/// Stands for computing, and takes as long however busy the machine is.
#[callsheet::task]
fn work(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

struct SlowServer;

#[callsheet::actor]
impl SlowServer {
    fn new() -> Self {
        Self
    }

    fn update(&mut self) {
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[callsheet::task]
fn train(server: Handle<SlowServer>) -> Result<()> {
    server.update().wait()
}

/// The diagnosis, and its finding of this kind.
pub fn named(cluster: &Cluster, kind: &str) -> (Value, Value) {
    let api = Api::of(cluster);
    let find = |answer: &Value| answer["findings"].as_array().unwrap().iter().find(|it| it["kind"] == kind).cloned();
    let diagnosis = api.when(&format!("jobs/{}/diagnosis", api.job()), |answer| find(answer).is_some());
    let finding = find(&diagnosis).unwrap();
    (diagnosis, finding)
}

#[test]
fn a_healthy_job_gets_no_finding() {
    let cluster = Cluster::of(2);
    cluster.wait(cluster.map(work, [250; 8])).unwrap();
    let api = Api::of(&cluster);
    let diagnosis = api.get(&format!("jobs/{}/diagnosis", api.job()));
    assert_eq!((&diagnosis["findings"], &diagnosis["job"]["tasks"]["done"]), (&json!([]), &json!(8)));
}

#[test]
fn a_hot_actor_is_named() {
    let cluster = Cluster::from(builder().with_n_workers(2).with_threads_per_worker(2));
    let server = SlowServer::spawn(&cluster).unwrap();
    cluster.wait(cluster.map(train, [&server; 24])).unwrap();
    let (_, finding) = named(&cluster, "hot_actor");
    assert_eq!(finding["actor"], Handle::id(&server).to_string());
    assert_says(finding, &["`SlowServer`", "`update`"]);
}

#[test]
fn a_straggler_is_named_while_it_runs() {
    let cluster = Cluster::of(2);
    cluster.wait(cluster.map(work, [10; 8])).unwrap();
    let endless = cluster.submit(work, 3_600_000);
    assert_eq!(named(&cluster, "straggler").1["task"], json!(endless.id()));
}

#[test]
fn tasks_that_are_too_small_are_named() {
    let cluster = Cluster::of(1);
    let api = Api::of(&cluster);
    // One at a time, so that each pause is a round trip.
    until("they are named", || {
        (0..500).for_each(|number| assert_eq!(cluster.submit(inc, number).wait(), Ok(number + 1)));
        column(&api.get(&format!("jobs/{}/diagnosis", api.job()))["findings"], "kind") == json!(["small_tasks"])
    });
}

#[test]
fn a_resource_that_nobody_has_is_named() {
    let cluster = Cluster::of(1);
    let _stuck = cluster.with_resource("GPU", 1.0).submit(inc, 0);
    assert_says(named(&cluster, "missing_resource").1, &["`inc`", "--resources GPU=1"]);
}

/// Limits what is sent from this port on the loopback interface to 4 MB/s.
fn throttle(port: &str) -> String {
    format!(
        "tc qdisc add dev lo root handle 1: htb && tc class add dev lo parent 1: classid 1:1 htb rate 32mbit quantum 65536 \
         && tc filter add dev lo parent 1: protocol ip u32 match ip sport {port} 0xffff flowid 1:1"
    )
}

#[test]
fn a_throttled_link_is_named_with_its_bytes_and_rate() {
    if !is_in_own_network(&throttle("1")) {
        return;
    }
    let cluster = Cluster::of(3);
    let address = cluster.worker("worker-0").address;
    shell(&throttle(address.rsplit(':').next().unwrap()));
    for sender in ["worker-0", "worker-1"] {
        let data = cluster.on(sender).submit(blob, 8 * MB);
        cluster.on("worker-2").submit(length, &data).wait().unwrap();
    }
    let (diagnosis, finding) = named(&cluster, "slow_link");
    assert_eq!(json!([finding["peer"], finding["worker"]]), json!(["worker-0", "worker-2"]));
    let (link, slots) = (&diagnosis["links"][0], &diagnosis["slot_time"]);
    assert!(link["bytes"].as_u64() >= Some(8 * MB as u64) && link["bandwidth"].as_f64() < Some(5e6), "{link}");
    assert!(slots["transfer"].as_f64() > slots["compute"].as_f64(), "{slots}");
    let logged = Api::of(&cluster).when("transfers?worker=worker-2", |page| page["transfers"][1].is_object());
    assert_eq!(column(&logged["transfers"], "peer"), json!(["worker-0", "worker-1"]));
}
