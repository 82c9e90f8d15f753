//! Trainers that fail, die or never come, and shards whose worker dies.

use std::time::Duration;

use callsheet::prelude::*;
use callsheet::tables::{Consistency, KeyValueTable, TableOptions};
use callsheet::{Error, ErrorKind, Result};
use rustix::process::Signal;

use super::{KEYS, all, counters};
use crate::support::{Cluster, assert_fails, signal, until};

fn in_step(trainers: usize) -> TableOptions {
    counters()
        .with_trainers(trainers)
        .with_consistency(Consistency::Synchronous)
        .with_patience(Duration::from_millis(100))
}

fn impatient(client: &Client, trainers: usize) -> KeyValueTable {
    KeyValueTable::create(client, 1, &in_step(trainers)).unwrap()
}

fn lenient(client: &Client, trainers: usize) -> KeyValueTable {
    KeyValueTable::create(client, 1, &in_step(trainers).with_skip_lost_trainers(true)).unwrap()
}

fn total(table: &KeyValueTable) -> f32 {
    table.get(&KEYS[..1]).unwrap().sum()
}

/// Pushes ten times, with a barrier after every second push, but fails when the table first shows four and seven.
#[callsheet::task]
fn stumble(table: KeyValueTable, resumes: bool) -> Result<u64> {
    let (began_at, table) = (total(&table), table.trainer(0)?);
    let first = if resumes { table.resume()? } else { 0 };
    for step in first..10 {
        table.add(&KEYS, &all(1.0))?;
        if total(&table) > began_at && [4.0, 7.0].contains(&total(&table)) {
            return Err(Error::other("stumbled"));
        }
        if step % 2 == 1 {
            table.barrier()?;
        }
    }
    Ok(first)
}

#[test]
fn the_pushes_of_a_retried_task_count_once() {
    let cluster = Cluster::of(2);
    for (resumes, first, repeats) in [(false, 0, 4 + 7), (true, 7, 0)] {
        let table = impatient(&cluster, 1);
        assert_eq!(cluster.with_retries(2).submit(stumble, (&table, resumes)).wait().unwrap(), first);
        assert_eq!(table.get(&KEYS).unwrap(), all(10.0));
        assert!(table.statistics().unwrap().iter().all(|shard| (shard.pushes, shard.repeats) == (10, repeats)));
    }
}

/// Takes one step, and ends without a word to the table.
#[callsheet::task]
fn vanish(table: KeyValueTable, index: usize, crashes: bool) -> Result<()> {
    let trainer = table.trainer(index)?;
    trainer.add(&KEYS, &all(1.0))?;
    if crashes {
        signal(std::process::id(), Signal::KILL);
    }
    std::mem::forget(trainer);
    Ok(())
}

#[callsheet::task]
fn persevere(table: KeyValueTable, index: usize, steps: u32) -> Result<()> {
    let trainer = table.trainer(index)?;
    for step in 0..steps {
        trainer.get(&KEYS)?;
        trainer.add_async(&KEYS, &all(1.0))?;
        if step % 50 == 4 {
            trainer.barrier()?;
        }
    }
    Ok(())
}

#[test]
fn nobody_hangs_on_a_trainer_that_crashes_is_forgotten_or_never_comes() {
    let cluster = Cluster::of(2);
    let table = lenient(&cluster, 4);
    let crashing = cluster.with_isolation(true).submit(vanish, (&table, 1, true));
    let forgetting = cluster.submit(vanish, (&table, 2, false));
    cluster.submit(persevere, (&table, 0, 6)).wait().unwrap();
    forgetting.wait().unwrap();
    crashing.wait().unwrap_err();
    table.trainer(0).and_then(|last| last.barrier()).unwrap();
    assert_eq!(table.get(&KEYS).unwrap(), all(8.0));
}

#[test]
fn a_slow_trainer_is_waited_for_while_a_missing_one_is_given_up() {
    let cluster = Cluster::of(1);
    let table = lenient(&cluster, 3);
    let (fast, slow) = (table.trainer(0).unwrap(), table.trainer(1).unwrap());
    fast.add(&KEYS, &all(1.0)).and_then(|()| slow.add(&KEYS, &all(1.0))).unwrap();
    assert_eq!(fast.get(&KEYS).unwrap(), all(2.0), "this takes six times the patience, in which `slow` does nothing");
    fast.add(&KEYS, &all(1.0)).unwrap();
    assert_eq!(table.get(&KEYS).unwrap(), all(2.0));
}

/// Lets the time pass in which a table gives up a trainer that never joins. On a thread, so that a task counts as busy.
fn outlast_the_patience(client: &Client) {
    let table = lenient(client, 2);
    std::thread::spawn(move || table.trainer(0)?.barrier()).join().unwrap().unwrap();
}

/// Is slow to join, and takes two steps. Its first attempt ends between them.
#[callsheet::task]
fn return_late(table: KeyValueTable, crashes: bool) -> Result<()> {
    outlast_the_patience(&Client::from_env()?);
    let trainer = table.trainer(1)?;
    let first = trainer.resume()?;
    trainer.add(&KEYS, &all(1.0))?;
    match first {
        0 if crashes => signal(std::process::id(), Signal::KILL),
        0 => return Err(Error::other("stumbled")),
        _ => {}
    }
    Ok(())
}

#[test]
fn a_trainer_whose_task_is_run_again_is_waited_for_beyond_the_patience() {
    let cluster = Cluster::of(2);
    for crashes in [false, true] {
        let table = impatient(&cluster, 2);
        let there = cluster.with_isolation(crashes).with_retries(1).submit(return_late, (&table, crashes));
        let here = table.trainer(0).unwrap();
        for step in [1.0, 2.0] {
            here.add(&KEYS, &all(1.0)).unwrap();
            assert_eq!(here.get(&KEYS).unwrap(), all(2.0 * step));
        }
        there.wait().unwrap();
    }
}

#[test]
fn a_lost_trainer_fails_those_that_wait_for_it_and_the_table_serves_another_run() {
    let cluster = Cluster::of(2);
    let table = impatient(&cluster, 2);
    let (lost, left_behind) = (cluster.submit(return_late, (&table, false)), cluster.submit(persevere, (&table, 0, 4)));
    let error = left_behind.wait().unwrap_err().to_string();
    assert!(
        ["trainer 1 is gone", "has failed", "skip_lost_trainers"].iter().all(|part| error.contains(part)),
        "{error}"
    );
    assert!(lost.wait().is_err() && total(&table) == 2.0);

    let [first, second] = [0, 1].map(|index| table.trainer(index).unwrap());
    let before = total(&table);
    first.add(&KEYS, &all(1.0)).and_then(|()| second.add(&KEYS, &all(1.0))).unwrap();
    assert_eq!((first.get(&KEYS).unwrap(), second.get(&KEYS).unwrap()), (all(before + 2.0), all(before + 2.0)));

    let alone = impatient(&cluster, 2).trainer(0).unwrap();
    assert_fails(alone.barrier(), ErrorKind::Failed, &["trainer 1 has not joined"]);
}

#[test]
fn a_trainer_whose_worker_is_killed_goes_on_elsewhere() {
    let cluster = Cluster::of(3);
    let options = counters().with_trainers(2).with_consistency(Consistency::Synchronous);
    let table = KeyValueTable::create(&cluster.on("worker-0"), 1, &options).unwrap();
    let here = table.trainer(0).unwrap();
    let there = cluster.with_workers(["worker-1", "worker-2"]).submit(persevere, (&table, 1, 4));
    here.add(&KEYS, &all(1.0)).unwrap();
    until("the other has taken a step", || total(&table) == 2.0);
    let victim = cluster.now().workers.into_iter().find(|worker| worker.assigned > 0).unwrap();
    signal(victim.pid, Signal::KILL);
    for step in 1..4 {
        assert_eq!(here.get(&KEYS).unwrap(), all(2.0 * step as f32));
        here.add(&KEYS, &all(1.0)).unwrap();
    }
    there.wait().unwrap();
    assert_eq!(table.get(&KEYS).unwrap(), all(8.0));
}

#[callsheet::task]
fn push_one(table: KeyValueTable, key: u64) -> Result<()> {
    table.add(&[key], &[[1.0]])
}

/// Pushes to each key, once itself and once through a nested task, and fails if it began with an empty table.
#[callsheet::task]
fn push_twice_and_fail(table: KeyValueTable) -> Result<()> {
    let (client, is_first) = (Client::current().unwrap(), total(&table) == 0.0);
    KEYS.iter().try_for_each(|&key| table.add(&[key], &[[1.0]]))?;
    client.wait(client.map(push_one, KEYS.map(|key| (&table, key))))?;
    if is_first { Err(Error::other("stumbled")) } else { Ok(()) }
}

#[test]
fn pushes_that_reach_one_shard_each_count_once_in_a_rerun_and_in_its_nested_tasks() {
    let cluster = Cluster::of(2);
    let table = KeyValueTable::create(&cluster, 1, &counters()).unwrap();
    cluster.with_retries(1).submit(push_twice_and_fail, &table).wait().unwrap();
    assert_eq!(table.get(&KEYS).unwrap(), all(2.0));
    let checkpointed = KeyValueTable::create(&cluster.with_durability(Durability::Checkpointed), 1, &counters());
    assert_fails(checkpointed, ErrorKind::Invalid, &["cannot be checkpointed", "logged"]);
}

#[callsheet::task]
fn push_under(table: KeyValueTable, name: u64, key: u64) -> Result<()> {
    table.once(name)?.add(&[key], &[[1.0]])
}

#[test]
fn pushes_under_one_key_count_once_whichever_shards_their_rows_are_on() {
    let cluster = Cluster::of(2);
    let table = KeyValueTable::create(&cluster, 1, &counters()).unwrap();
    cluster.wait(cluster.map(push_under, KEYS.map(|key| (&table, key % 2, key)))).unwrap();
    table.once(0).unwrap().set(&KEYS, &all(9.0)).unwrap();
    assert!(table.statistics().unwrap().iter().all(|shard| shard.pushes == 2));
    assert!(table.get(&KEYS).unwrap().iter().all(|&value| value <= 1.0));
    assert_fails(impatient(&cluster, 1).once(0), ErrorKind::Invalid, &["asynchronous"]);
}

#[test]
fn a_durable_table_counts_every_push_once_through_the_deaths_of_two_workers() {
    let cluster = Cluster::of(3);
    let options = counters().with_shards(3).with_trainers(3).with_consistency(Consistency::Synchronous);
    let table = KeyValueTable::create(&cluster.with_durability(Durability::Logged), 1, &options).unwrap();
    let here = table.trainer(0).unwrap();
    let there = cluster.map(persevere, [(&table, 1, 4), (&table, 2, 4)]);
    for step in 0..4 {
        assert_eq!(here.get(&KEYS).unwrap(), all(3.0 * step as f32));
        here.add_async(&KEYS, &all(1.0)).unwrap();
        if step % 2 == 1 {
            until("every actor has a backup", || {
                let status = cluster.now();
                status.workers.len() == 3 - step / 2 && status.actors.iter().all(|actor| actor.backup.is_some())
            });
            signal(cluster.worker(&format!("worker-{}", step / 2)).pid, Signal::KILL);
        }
    }
    cluster.wait(there).unwrap();
    assert_eq!(table.get(&KEYS).unwrap(), all(12.0));
}
