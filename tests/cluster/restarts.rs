//! A scheduler that dies and is started again on its journal.

use std::fs;

use callsheet::prelude::*;
use callsheet::{ErrorKind, Result};
use callsheet_protocol::messages::Query;
use callsheet_runtime::Scope;
use rustix::process::Signal;

use crate::dashboard_support::{Api, column};
use crate::faults::{Diary, assert_each_in_order, scribble};
use crate::fixtures::{Gate, MB, inc, length, occupy, total};
use crate::program::{Process, Site, is_running};
use crate::support::{assert_fails, assert_says, eventually, signal, until};

/// A cluster of daemons that are started by hand.
struct Daemons {
    client: Client,
    workers: Vec<Process>,
    scheduler: Option<Process>,
    site: Site,
}

fn start_scheduler(site: &Site) -> Process {
    let scheduler = site.run(&["scheduler", "--dashboard-address", ":0", "--state-dir", "state"]);
    eventually("the scheduler listens", || scheduler.output().contains("Dashboard: ").then_some(()));
    scheduler
}

impl Daemons {
    fn start(workers: u32) -> Self {
        let site = Site::new();
        let (scheduler, client) = (Some(start_scheduler(&site)), site.client());
        let started =
            (0..workers).map(|index| site.linked_worker(&site.default_file(), &format!("--name=w{index}"))).collect();
        client.workers_joined(workers).wait().unwrap();
        Self { client, workers: started, scheduler, site }
    }

    fn restart(&mut self) -> &Process {
        self.scheduler = None;
        self.scheduler.insert(start_scheduler(&self.site))
    }
}

#[callsheet::task]
fn noted_blob(diary: Handle<Diary>, number: u32) -> Result<Vec<u8>> {
    diary.write(1, number).wait().map(|_| vec![0; MB])
}

#[test]
fn a_job_goes_on_across_a_restart_and_nothing_runs_twice() {
    let mut daemons = Daemons::start(2);
    let client = daemons.client.clone();
    let link = daemons.scheduler.as_ref().unwrap().output();
    let (diary, gate) =
        (Diary::spawn_named(&client, "diary").unwrap(), Gate::spawn(&client.with_isolation(true)).unwrap());
    let blobs: Vec<_> = (0..4)
        .map(|number| client.submit(noted_blob, (&diary, number)))
        .inspect(|blob| client.wait([blob]).unwrap())
        .collect();
    let scattered = client.scatter(vec![1u8; 2 * MB]);
    client.wait([&scattered]).unwrap();
    let running = [client.submit(occupy, &gate), client.with_isolation(true).submit(occupy, &gate)];
    let after = client.submit(total, running.to_vec());
    client.submit(scribble, (&diary, 2, 4)).detach();
    gate.notes(2).wait().unwrap();
    client.status().wait().unwrap();

    daemons.scheduler = None;
    client.wait((0..4).map(|number| diary.write(0, number)).collect::<Vec<_>>()).unwrap();
    gate.open().wait().unwrap();
    let sizes = client.map(length, blobs.iter().chain([&scattered]));
    assert_eq!(daemons.restart().output(), link);

    assert_eq!((after.wait().unwrap(), client.submit(total, sizes).wait().unwrap()), (0, 6 * MB as u64));
    diary.reach(12).wait().unwrap();
    assert_each_in_order(&daemons.site.client().actor("diary").unwrap(), 3, 4);
    assert_eq!(gate.notes(0).wait().unwrap().len(), 2);
    assert_says(&client.status().wait().unwrap().incidents[0].text, &["started again"]);
    drop((blobs, scattered, running, after, gate));
    client.kill(&diary);
    until("nothing is left", || client.status().wait().unwrap().tasks == Default::default());
}

#[test]
fn restarts_amid_a_stream_of_tasks_and_the_death_of_a_host_change_no_result() {
    let mut daemons = Daemons::start(3);
    let client = daemons.client.clone();
    let diary = Diary::spawn(&client.with_durability(Durability::Logged)).unwrap();
    let (mut sums, mut replies) = (Vec::new(), vec![diary.write(0, 0)]);
    replies[0].wait().unwrap();
    let host = client.status().wait().unwrap().actors[0].worker.clone().unwrap();
    for round in 1..4 {
        sums.push(client.submit(total, client.map(inc, 0..2000)));
        replies.push(diary.write(0, round));
        daemons.scheduler = None;
        if round == 2 {
            daemons.workers.remove(host[1..].parse().unwrap());
        }
        daemons.restart();
    }
    assert_eq!(client.gather(sums).unwrap(), [2_001_000; 3]);
    assert_eq!(client.gather(replies).unwrap(), [1, 2, 3, 4]);
    assert_each_in_order(&diary, 1, 4);
}

#[test]
fn named_actors_and_the_list_of_jobs_outlast_a_stop_of_the_whole_cluster_in_any_order() {
    for is_scheduler_first in [true, false] {
        let mut daemons = Daemons::start(2);
        let diary = Diary::spawn_named(&daemons.client.with_durability(Durability::Logged), "diary").unwrap();
        daemons.client.wait((0..20).map(|number| diary.write(0, number)).collect::<Vec<_>>()).unwrap();
        daemons.site.run(&["submit", "--", "echo", "yesterday"]).succeeds();
        if !is_scheduler_first {
            daemons.workers.iter().for_each(|worker| signal(worker.pid(), Signal::TERM));
            // Waiting for one would close its pipe, which ends it at once.
            until("the workers have retired", || daemons.workers.iter().all(|worker| !is_running(worker.pid())));
        }
        let scheduler = daemons.scheduler.take().unwrap();
        signal(scheduler.pid(), Signal::TERM);
        scheduler.succeeds();
        daemons.workers = vec![daemons.site.linked_worker(&daemons.site.default_file(), "--name=w0")];
        daemons.restart();
        assert_each_in_order(&daemons.site.client().actor("diary").unwrap(), 1, 20);
        assert_eq!(daemons.site.run(&["logs", "1"]).succeeds(), "yesterday\n");
    }
}

#[test]
fn a_journal_that_has_lost_its_end_starts_from_the_rest_and_says_so() {
    let cut = |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() - 7);
    let zeroed = |bytes: &mut Vec<u8>| bytes.iter_mut().rev().take(100).for_each(|byte| *byte = 0);
    let altered = |bytes: &mut Vec<u8>| *bytes.iter_mut().nth_back(200).unwrap() ^= 1;
    let mut daemons = Daemons::start(1);
    let (client, journal) = (daemons.client.clone(), daemons.site.path("state/journal"));
    for (damage, what) in
        [(cut as fn(&mut Vec<u8>), "unfinished write"), (zeroed, "were dropped"), (altered, "journal.damaged")]
    {
        let futures: Vec<_> =
            (0..50).map(|number| client.submit(inc, number)).inspect(|future| drop(future.wait())).collect();
        daemons.scheduler = None;
        let mut bytes = fs::read(&journal).unwrap();
        damage(&mut bytes);
        fs::write(&journal, bytes).unwrap();
        daemons.restart().logs(&["state/journal", what]);
        assert_eq!(client.submit(total, futures).wait().unwrap(), 1275);
    }
}

#[test]
fn the_journal_stays_small_while_much_passes_through_it() {
    let mut daemons = Daemons::start(1);
    let (client, journal) = (daemons.client.clone(), daemons.site.path("state/journal"));
    let kept = client.submit(inc, 41);
    let argument = vec![3u8; MB];
    (0..60).for_each(|_| assert_eq!(client.submit(length, &argument).wait().unwrap(), MB as u64));
    until("it is compacted", || fs::metadata(&journal).unwrap().len() < 20 * MB as u64);
    daemons.restart();
    assert_eq!(client.submit(inc, &kept).wait().unwrap(), 43);
}

#[test]
fn a_state_folder_serves_one_scheduler_and_ends_with_a_shutdown() {
    let mut daemons = Daemons::start(1);
    let pid = daemons.scheduler.as_ref().unwrap().pid();
    let rival = daemons.site.run(&["scheduler", "--state-dir", "state", "--scheduler-file", "other.json"]);
    rival.fails(&["in use by another scheduler", &pid.to_string(), "--state-dir"]);
    let kept = daemons.client.submit(inc, 1);
    signal(pid, Signal::TERM);
    daemons.scheduler.take().unwrap().succeeds();
    daemons.restart();
    assert_eq!(kept.wait().unwrap(), 2);

    Scope::of(&daemons.client).query(Query::Shutdown).take::<()>(None).unwrap();
    daemons.scheduler.take().unwrap().succeeds();
    daemons.workers.remove(0).succeeds();
    assert_fails(daemons.client.submit(inc, 1).wait(), ErrorKind::Connection, &["stopped"]);
    fs::write(daemons.site.path("state/journal"), "somebody else's file, of some length").unwrap();
    daemons.site.run(&["scheduler", "--state-dir", "state"]).fails(&[
        "state/journal",
        "does not begin as",
        "move it away",
    ]);
}

#[test]
fn a_journal_that_cannot_grow_stops_the_scheduler_and_loses_nothing() {
    let mut daemons = Daemons::start(1);
    let client = daemons.client.clone();
    let mut futures = client.map(inc, 0..100);
    client.wait(&futures).unwrap();
    let scheduler = daemons.scheduler.take().unwrap();
    let room = Some(fs::metadata(daemons.site.path("state/journal")).unwrap().len() + 500);
    let pid = rustix::process::Pid::from_raw(scheduler.pid() as i32);
    rustix::process::prlimit(
        pid,
        rustix::process::Resource::Fsize,
        rustix::process::Rlimit { current: room, maximum: room },
    )
    .unwrap();
    futures.extend(client.map(inc, 100..1000));
    scheduler.fails(&["cannot write to", "state/journal", "nothing acknowledged is lost"]);
    daemons.restart();
    assert_eq!(client.submit(total, futures).wait().unwrap(), 500_500);
}

#[test]
fn the_chaos_demo_kills_three_processes_and_applies_each_update_once() {
    let figures = Site::new().run(&["demo", "--chaos", "--json", "--rows", "9000"]).json();
    let mut victims: Vec<_> =
        figures["kills"].as_array().unwrap().iter().map(|kill| kill["victim"].as_str().unwrap()).collect();
    victims.sort_unstable();
    assert_eq!((victims, figures["updates"].as_u64()), (vec!["host", "scheduler", "worker"], Some(9)));
}

#[test]
fn a_job_that_has_ended_is_shown_by_the_next_scheduler() {
    let mut daemons = Daemons::start(1);
    let client = daemons.site.client();
    client.name_job("nightly");
    client.board().table("Rows").set("all", [("Count", callsheet::board::Cell::count(7_u64))]);
    client.wait(client.map(inc, 0..5_u64)).unwrap();
    drop(client);
    let saved = || fs::read_dir(daemons.site.path("state/history")).into_iter().flatten().flatten();
    until("the job is saved", || saved().any(|file| file.path().extension().is_some()));
    daemons.restart();
    let api = Api::at(&daemons.client.status().wait().unwrap().dashboard.unwrap());
    assert_eq!(api.get("jobs/nightly")["job"]["tasks"]["done"], 5);
    assert_eq!(api.get("board?job=nightly")["tables"][0]["rows"][0]["cells"][0]["value"], 7.0);
    assert_eq!(api.request("GET", "/api/v1/jobs/nightly/report").0, 200);
}

#[test]
fn version_1_of_a_jobs_history_opens_and_a_damaged_file_is_passed_over() {
    let (site, saved) =
        (Site::new(), fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-v1.job")).unwrap());
    fs::create_dir_all(site.path("state/history")).unwrap();
    fs::write(site.path("state/history/whole.job"), &saved).unwrap();
    fs::write(site.path("state/history/cut.job"), &saved[..saved.len() / 2]).unwrap();
    let scheduler = start_scheduler(&site);
    scheduler.logs(&["passed over", "cut.job"]);
    let api = Api::at(&site.client().status().wait().unwrap().dashboard.unwrap());
    let job = api.get("jobs/fixture");
    assert_eq!(column(&job["groups"], "name"), serde_json::json!(["load/bytes", "len"]));
    assert!(job["job"]["transferred_bytes"].as_u64().unwrap() >= 1_000_000);
    assert_eq!(api.get("board?job=fixture")["curves"][0]["lines"][0]["points"], serde_json::json!([[1.0, 0.5]]));
    assert_eq!(api.get("jobs/fixture/diagnosis")["critical_path"]["tasks"], 2);
    assert_says(api.request("GET", "/api/v1/jobs/fixture/report").1, &["load/bytes", r#""peer_is_worker":true"#]);
}
