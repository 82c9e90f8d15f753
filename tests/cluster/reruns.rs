//! A task that runs again repeats no update, and a replay that goes another way is noticed.

use std::collections::HashMap;

use callsheet::prelude::*;
use callsheet::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::faults::{Diary, assert_each_in_order};
use crate::fixtures::{Gate, MB, length};
use crate::support::{Cluster, assert_fails, assert_says};

fn is_first_attempt(gate: &Handle<Gate>) -> Result<bool> {
    Ok(Handle::repeatable(gate).note("").wait()? == 1)
}

/// Writes twice, and then fails or crashes, the first time.
#[callsheet::task]
fn write_and_stumble(diary: Handle<Diary>, gate: Handle<Gate>, crashes: bool) -> Result<(usize, usize)> {
    let (seen, first) = (diary.length().wait()?, diary.write(0, 0).wait()?);
    diary.write(0, 1).wait()?;
    match is_first_attempt(&gate)? {
        true if crashes => std::process::abort(),
        true => Err(Error::other("stumbled")),
        false => diary.write(0, 2).wait().map(|_| (seen, first)),
    }
}

#[test]
fn after_a_crash_or_an_error_updates_get_their_first_replies_and_reads_run_again() {
    let cluster = Cluster::of(1);
    for (client, crashes) in [(cluster.with_isolation(true), true), (cluster.with_retries(1), false)] {
        let (diary, gate) = (Diary::spawn(&cluster).unwrap(), Gate::spawn(&cluster).unwrap());
        assert_eq!(client.submit(write_and_stumble, (&diary, &gate, crashes)).wait().unwrap(), (2, 1));
        assert_each_in_order(&diary, 1, 3);
        assert_eq!(Handle::progress(&diary).wait().unwrap().repeats, 2);
    }
}

#[callsheet::task]
fn write_and_keep(diary: Handle<Diary>, author: u32, bytes: usize) -> Vec<u8> {
    diary.write(author, 0);
    vec![0; bytes]
}

#[test]
fn a_lost_result_is_computed_again_without_its_update_though_the_actor_has_moved() {
    let cluster = Cluster::of(3);
    let diary = Diary::spawn(&cluster.with_durability(Durability::Logged)).unwrap();
    let results = cluster.map(write_and_keep, (0..30).map(|author| (&diary, author, 10_000)));
    cluster.wait(&results).unwrap();
    // So many others end that the actor forgets them.
    let others = cluster.map(write_and_keep, (0..20_000).map(|_| (&diary, 99, 0)));
    cluster.wait(others).unwrap();
    cluster.kill_worker(&cluster.diary().worker.unwrap());
    cluster.wait(cluster.map(length, &results)).unwrap();
    assert_each_in_order(&diary, 30, 1);
    assert_eq!(diary.length().wait().unwrap(), 20_030);
}

#[callsheet::task]
fn delegate(diary: Handle<Diary>, gate: Handle<Gate>) -> Result<()> {
    let client = Client::current().unwrap();
    client.wait(client.map(write_and_keep, (0..3).map(|author| (&diary, author, 0))))?;
    if is_first_attempt(&gate)? { Err(Error::other("stumbled")) } else { Ok(()) }
}

#[test]
fn nested_tasks_that_are_submitted_again_repeat_no_update() {
    let cluster = Cluster::of(2);
    for is_isolated in [false, true] {
        let (diary, gate) = (Diary::spawn(&cluster).unwrap(), Gate::spawn(&cluster).unwrap());
        cluster.with_retries(1).with_isolation(is_isolated).submit(delegate, (&diary, &gate)).wait().unwrap();
        assert_each_in_order(&diary, 3, 1);
    }
}

#[callsheet::task]
fn change_course(diary: Handle<Diary>, gate: Handle<Gate>) -> Result<()> {
    if is_first_attempt(&gate)? {
        diary.write(0, 0).wait()?;
        return Err(Error::other("stumbled"));
    }
    diary.tear_out();
    Ok(())
}

#[test]
fn a_rerun_that_calls_another_method_fails_even_if_it_does_not_wait() {
    let cluster = Cluster::of(1);
    for is_isolated in [false, true] {
        let (diary, gate) = (Diary::spawn(&cluster).unwrap(), Gate::spawn(&cluster).unwrap());
        let task = cluster.with_retries(1).with_isolation(is_isolated).submit(change_course, (&diary, &gate));
        assert_fails(task.wait(), ErrorKind::Diverged, &["was then `write` and is now `tear_out`", "`once`"]);
        assert_each_in_order(&diary, 1, 1);
    }
}

#[derive(Serialize, Deserialize)]
struct Dispenser(u64);

#[callsheet::actor]
impl Dispenser {
    fn new() -> Self {
        Self(0)
    }

    fn ticket(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    fn block(&mut self) -> Array1<u64> {
        Array1::from_elem(2 * MB, self.ticket())
    }

    fn squares(&mut self) -> HashMap<u64, u64> {
        (0..self.ticket() + 50).map(|number| (number, number * number)).collect()
    }

    fn add_process_id(&mut self) -> Array1<u64> {
        self.0 += u64::from(std::process::id());
        Array1::from_elem(10_000, self.0)
    }
}

#[callsheet::task]
fn hoard(dispenser: Handle<Dispenser>, gate: Handle<Gate>, reads_blocks: bool) -> Result<u64> {
    let ticket = dispenser.ticket().wait()?;
    for _ in 0..9 {
        let block = dispenser.block();
        reads_blocks.then(|| block.take()).transpose()?;
    }
    dispenser.ticket().wait()?;
    if is_first_attempt(&gate)? { Err(Error::other("stumbled")) } else { Ok(ticket) }
}

#[test]
fn replies_beyond_the_budget_are_dropped_which_fails_only_a_rerun_that_reads_them() {
    let cluster = Cluster::of(1);
    for reads_blocks in [false, true] {
        let (dispenser, gate) = (Dispenser::spawn(&cluster).unwrap(), Gate::spawn(&cluster).unwrap());
        match cluster.with_retries(1).submit(hoard, (&dispenser, &gate, reads_blocks)).wait() {
            failed if reads_blocks => assert_fails(failed, ErrorKind::NotFound, &["`block`", "128 MiB", "read-only"]),
            ticket => assert_eq!(ticket.unwrap(), 1),
        }
        assert_eq!(dispenser.ticket().wait().unwrap(), 12);
    }
}

#[test]
fn a_replay_may_order_a_map_anew_but_one_with_other_values_fails_and_keeps_the_backup() {
    let (cluster, folder) = (Cluster::of(3), TempDir::new().unwrap());
    let client = cluster.with_backup_folder(folder.path());
    let dispenser = Dispenser::spawn_named(&client.with_durability(Durability::Logged), "tickets").unwrap();
    let kill_host = || cluster.kill_worker(cluster.now().actors[0].worker.as_ref().unwrap());
    cluster.checkpoint(&dispenser).wait().unwrap();
    dispenser.squares().wait().unwrap();
    kill_host();
    assert_eq!(dispenser.ticket().wait().unwrap(), 2);

    dispenser.add_process_id().wait().unwrap();
    kill_host();
    let error = dispenser.ticket().wait().unwrap_err();
    assert_says(error, &["`Dispenser::add_process_id` gave another reply", "restore `tickets` as checkpointed"]);
    let restored = client.with_durability(Durability::Checkpointed).restore::<Dispenser>("tickets").unwrap();
    assert!(restored.ticket().wait().unwrap() > 3);
}
