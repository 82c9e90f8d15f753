//! `callsheet report`.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::dashboard::complain;
use crate::dashboard_support::{Api, sum};
use crate::fixtures::*;
use crate::program::Site;
use crate::support::{Cluster, assert_says};

const HOSTILE: &str = "</script><!--<script>alert('report')</script>";

/// The report of a job of 103 runs with one transfer and one error, beside a newer job.
fn saved_as(name: &str) -> String {
    let (site, cluster) = (Site::new(), Cluster::of(2));
    let data = cluster.on("worker-0").submit(blob, MB);
    cluster.on("worker-1").submit(length, &data).wait().unwrap();
    cluster.wait(cluster.map(inc, 0..100)).unwrap();
    cluster.submit(complain, HOSTILE).wait().unwrap_err();
    let api = Api::of(&cluster);
    api.when("transfers", |page| page["transfers"][1].is_object());
    let (job, other) = (api.job(), cluster.processes.client().unwrap());
    other.submit(inc, 0).wait().unwrap();
    let command = site.run_on(cluster.processes.scheduler_file(), &["report", "--job", &job, "--out", name]);
    assert_says(command.succeeds(), &["Saved the job cluster-", name]);
    fs::read_to_string(site.path(name)).unwrap()
}

#[test]
fn a_page_holds_its_job_and_needs_nothing_else() {
    let page = saved_as("job.html");
    let (_, snapshot) = page.split_once(r#"id="snapshot">"#).unwrap();
    let snapshot: Value = serde_json::from_str(snapshot.split_once('<').unwrap().0).unwrap();
    assert_eq!(snapshot["errors"]["errors"][0]["message"], HOSTILE);
    assert_eq!(sum(&snapshot["spans"]["spans"], "tasks"), 103.0);
    assert_eq!(snapshot["diagnosis"]["links"][0]["from"], "worker-0");
    for link in [" src=\"", " href=\""].iter().flat_map(|attribute| page.split(attribute).skip(1)) {
        assert!(link.starts_with("data:") || link.starts_with('#'), "it links to {link:.40}");
    }
}

#[test]
fn a_trace_has_every_run_on_a_named_lane_without_overlaps() {
    let trace: Value = serde_json::from_str(&saved_as("job.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let of_phase = |phase: &'static str| events.iter().filter(move |event| event["ph"] == phase);
    let number = |value: &Value| value.as_u64().unwrap();
    let lanes = of_phase("M").filter(|event| event["name"] == "thread_name");
    let mut ends: BTreeMap<_, _> = lanes.map(|event| (number(&event["tid"]), 0)).collect();
    for slice in of_phase("X") {
        let end = ends.get_mut(&number(&slice["tid"])).unwrap();
        assert!(number(&slice["ts"]) >= *end, "{slice}");
        *end = number(&slice["ts"]) + number(&slice["dur"]);
    }
    assert_eq!(of_phase("X").filter_map(|slice| slice["args"]["tasks"].as_u64()).sum::<u64>(), 103);
    assert!(of_phase("b").any(|event| event["name"] == "block from worker-0"));
    assert!(of_phase("b").map(|event| &event["id2"]).eq(of_phase("e").map(|event| &event["id2"])));
}

#[test]
fn a_report_that_cannot_be_made_says_why() {
    let (site, cluster) = (Site::new(), Cluster::of(1));
    let report =
        |arguments: &[&str]| site.run_on(cluster.processes.scheduler_file(), &[&["report"], arguments].concat());
    report(&["--out", "job.html"]).fails(&["has run no job yet"]);
    cluster.submit(inc, 0).wait().unwrap();
    report(&["--out", "job.pdf"]).fails(&["must end in .html"]);
    report(&["--out", "job.json", "--job", "nobody"]).fails(&["no job has the id or name `nobody`"]);
    report(&["--out", "absent/job.json"]).fails(&["cannot write absent/job.json"]);
    assert_says(report(&["--out", "job.JSON"]).succeeds(), &["Saved"]);
}
