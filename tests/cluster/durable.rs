//! Actors that outlive their hosts, and calls that count once.

use std::time::Duration;

use callsheet::prelude::*;
use callsheet::{ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::faults::{Diary, assert_each_in_order};
use crate::fixtures::Gate;
use crate::support::{Cluster, assert_fails, assert_says, builder, until};

const NEVER: Duration = Duration::from_secs(3600);

fn logged(client: &Client) -> Client {
    client.with_durability(Durability::Logged)
}

#[test]
fn a_logged_actor_loses_and_repeats_nothing_however_often_its_host_or_backup_is_killed() {
    for is_isolated in [false, true] {
        let cluster = Cluster::from(builder().with_n_workers(3).with_restart_workers(true));
        let diary = Diary::spawn(&logged(&cluster).with_isolation(is_isolated)).unwrap();
        let mut replies = Vec::new();
        for round in 0..4 {
            cluster.workers_joined(3).wait().unwrap();
            let status = cluster.diary();
            let victim = if round == 1 { status.backup } else { status.worker }.unwrap();
            for number in round * 500..(round + 1) * 500 {
                replies.push((diary.write(0, number), diary.length()));
            }
            cluster.kill_worker(&victim);
        }
        for (count, (written, read)) in (1..).zip(replies) {
            assert_eq!((written.wait().unwrap(), read.wait().unwrap()), (count, count));
        }
        assert_each_in_order(&diary, 1, 2000);
        assert_eq!((cluster.recoveries(&diary).count, cluster.recoveries(&diary).rolled_back_to), (3, None));
        cluster.await_incident(&["`Diary`", "is back, on worker-"]);
    }
}

#[test]
fn a_parked_call_and_a_key_survive_the_host() {
    let cluster = Cluster::of(3);
    let diary = Diary::spawn(&logged(&cluster)).unwrap();
    let parked = diary.reach(2);
    assert_eq!(diary.once("first").write(0, 0).wait().unwrap(), 1);
    cluster.kill_worker(&cluster.diary().worker.unwrap());
    assert_eq!(diary.once("first").write(0, 99).wait().unwrap(), 1);
    assert_eq!(diary.once("second").write(0, 1).wait().unwrap(), 2);
    parked.wait().unwrap();
    assert_each_in_order(&diary, 1, 2);
}

#[test]
fn a_checkpointed_actor_answers_from_its_checkpoint_and_reports_the_rollback() {
    let cluster = Cluster::of(2);
    let client = cluster.with_durability(Durability::Checkpointed).with_checkpoint_interval(NEVER);
    let diary = Diary::spawn(&client).unwrap();
    drop(diary.write(0, 0));
    cluster.checkpoint(&diary).wait().unwrap();
    assert_eq!(diary.write(0, 1).wait().unwrap(), 2);
    assert_eq!(cluster.recoveries(&diary).rolled_back_to, None);
    cluster.kill_worker(&cluster.diary().worker.unwrap());
    assert_eq!(diary.read().wait().unwrap(), [(0, 0)]);
    assert!(cluster.recoveries(&diary).rolled_back_to.is_some());
    cluster.await_incident(&["rolled back to its checkpoint"]);
}

#[test]
fn checkpoints_are_taken_unasked_after_a_change() {
    let cluster = Cluster::of(2);
    let diary =
        Diary::spawn(&cluster.with_durability(Durability::Checkpointed).with_checkpoint_interval(Duration::ZERO))
            .unwrap();
    let host = cluster.diary().worker.unwrap();
    let snapshots = || {
        let transfers = cluster.transfers(0).wait().unwrap().transfers;
        transfers
            .iter()
            .filter(|transfer| transfer.kind == callsheet::telemetry::TransferKind::Snapshot && transfer.worker != host)
            .count()
    };
    diary.write(0, 0).wait().unwrap();
    until("a second snapshot has arrived", || snapshots() >= 2);
    cluster.kill_worker(&host);
    assert_each_in_order(&diary, 1, 1);
}

#[test]
fn the_calls_of_a_plain_actor_that_dies_succeed_or_say_that_their_outcome_is_unknown() {
    let cluster = Cluster::of(1);
    let diary = Diary::spawn(&cluster).unwrap();
    assert_fails(cluster.checkpoint(&diary).wait(), ErrorKind::Invalid, &["plain actor"]);
    let mut replies: Vec<_> = (0..500).map(|number| diary.write(0, number)).collect();
    drop(diary.abort());
    replies.extend((500..1000).map(|number| diary.write(0, number)));
    assert_fails(replies[500].wait(), ErrorKind::ActorDied, &["state is lost"]);
    for (count, reply) in (1..=500).zip(replies) {
        match reply.wait() {
            Ok(counted) => assert_eq!(counted, count),
            Err(error) => assert_says(error, &["outcome is unknown"]),
        }
    }
}

/// It pushes, and then its process dies, the first time.
#[callsheet::task]
fn push_and_crash(diary: Handle<Diary>, gate: Handle<Gate>) -> Result<usize> {
    let count = diary.once("the push").write(0, 0).wait()?;
    if Handle::repeatable(&gate).note(String::new()).wait()? == 1 {
        std::process::abort();
    }
    Ok(count)
}

#[test]
fn a_task_that_runs_again_pushes_once_and_keys_belong_to_their_job() {
    let cluster = Cluster::of(1);
    let (diary, gate) = (Diary::spawn_named(&cluster, "diary").unwrap(), Gate::spawn(&cluster).unwrap());
    assert_eq!(cluster.with_isolation(true).submit(push_and_crash, (&diary, &gate)).wait().unwrap(), 1);
    assert_eq!((gate.notes(0).wait().unwrap().len(), diary.length().wait().unwrap()), (2, 1));
    let other = cluster.processes.client().unwrap();
    assert_eq!(other.actor::<Diary>("diary").unwrap().once("the push").write(1, 0).wait().unwrap(), 2);
    assert_fails(diary.once("k".repeat(2000)).length().wait(), ErrorKind::Invalid, &["at most 1024 bytes"]);
}

#[test]
fn a_lone_worker_backs_up_to_disk_until_another_joins() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_restart_workers(true));
    let diary = Diary::spawn(&logged(&cluster)).unwrap();
    cluster.wait((0..100).map(|number| diary.write(0, number)).collect::<Vec<_>>()).unwrap();
    assert_eq!(cluster.diary().backup.unwrap(), "disk");
    cluster.kill_worker("worker-0");
    assert_each_in_order(&diary, 1, 100);
    let folder =
        std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("callsheet/actors/{}", Handle::id(&diary)));
    assert!(folder.exists());
    cluster.processes.scale(2).unwrap();
    until("the backup has moved", || cluster.diary().backup.unwrap() == "worker-1" && !folder.exists());
}

#[derive(Serialize, Deserialize)]
struct Other;

#[callsheet::actor]
impl Other {
    fn new() -> Self {
        Self
    }
}

#[test]
fn a_named_actor_is_restored_from_disk_into_a_new_cluster() {
    let folder = TempDir::new().unwrap();
    let (first, second) = (Cluster::of(2), Cluster::of(1));
    let diary = Diary::spawn_named(&logged(&first).with_backup_folder(&folder), "a/b ü").unwrap();
    first.wait((0..50).map(|number| diary.write(0, number)).collect::<Vec<_>>()).unwrap();
    let client = second.with_backup_folder(&folder);
    assert_fails(client.restore::<Diary>("a/b ü"), ErrorKind::Invalid, &["still in use"]);
    first.kill_worker("worker-1");
    first.kill_worker("worker-0");
    assert_fails(client.restore::<Diary>("a_b ü"), ErrorKind::NotFound, &["no backup of an actor named"]);
    assert_fails(client.restore::<Other>("a/b ü"), ErrorKind::Invalid, &["is of a `Diary`"]);

    let files =
        || std::fs::read_dir(&folder).unwrap().flat_map(|actor| std::fs::read_dir(actor.unwrap().path()).unwrap());
    let file =
        files().map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() == "backup").max().unwrap();
    let sound = std::fs::read(&file).unwrap();
    std::fs::write(&file, [&sound[..50], b"?!", &sound[52..]].concat()).unwrap();
    assert_fails(client.restore::<Diary>("a/b ü"), ErrorKind::Invalid, &[file.to_str().unwrap(), "damaged"]);
    std::fs::write(&file, sound).unwrap();

    let restored = client.restore::<Diary>("a/b ü").unwrap();
    assert_eq!(restored.write(0, 50).wait().unwrap(), 51);
    assert_each_in_order(&second.actor("a/b ü").unwrap(), 1, 51);
    second.kill(&restored);
    until("its files are gone", || std::fs::read_dir(&folder).unwrap().count() == 0);
}

#[test]
fn what_cannot_be_durable_says_why() {
    let cluster = Cluster::of(1);
    assert_fails(Gate::spawn(&logged(&cluster)), ErrorKind::Invalid, &["Gate", "cannot be logged", "derive(Serialize"]);
    let diary = Diary::spawn(&logged(&cluster).with_backup_folder("/proc/no such folder")).unwrap();
    assert_fails(diary.write(0, 0).wait(), ErrorKind::ActorDied, &["cannot be backed up", "/proc/no such folder"]);
}

#[test]
fn a_call_that_always_crashes_its_actor_does_not_go_round_for_ever() {
    let cluster = Cluster::of(2);
    let diary = Diary::spawn(&cluster.with_durability(Durability::Checkpointed).with_isolation(true)).unwrap();
    assert_fails(diary.abort().wait(), ErrorKind::Crashed, &["died each time", "outcome is unknown"]);
    assert_eq!(diary.write(0, 0).wait().unwrap(), 1);
}

#[test]
fn a_logged_actor_goes_on_without_its_fatal_calls_even_if_they_kill_whole_workers() {
    for is_isolated in [true, false] {
        let cluster = Cluster::from(builder().with_n_workers(2).with_restart_workers(true));
        let diary = Diary::spawn(&logged(&cluster).with_isolation(is_isolated)).unwrap();
        diary.write(0, 0).wait().unwrap();
        let (first, between, second) = (diary.abort(), diary.write(0, 1), diary.abort());
        for fatal in [first, second] {
            assert_fails(fatal.wait(), ErrorKind::ActorDied, &["died each time", "goes on without"]);
        }
        assert_eq!((between.wait().unwrap(), diary.write(0, 2).wait().unwrap()), (2, 3));
        assert_each_in_order(&diary, 1, 3);
    }
}

#[test]
fn losing_host_and_backup_together_is_an_error_and_no_hang() {
    let cluster = Cluster::of(3);
    let diary = Diary::spawn(&logged(&cluster)).unwrap();
    diary.write(0, 0).wait().unwrap();
    let status = cluster.diary();
    let [host, backup] = [status.worker, status.backup].map(Option::unwrap);
    crate::support::signal(cluster.worker(&backup).pid, rustix::process::Signal::STOP);
    cluster.kill_worker(&host);
    cluster.kill_worker(&backup);
    assert_fails(diary.length().wait(), ErrorKind::ActorDied, &["its backup died", &backup]);
    cluster.await_incident(&["`Diary`", "is lost"]);
}
