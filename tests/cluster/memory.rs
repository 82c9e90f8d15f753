//! Workers that hold more than their memory, on disks that are slow, full or damaged, and executors that leak.

use std::fs;

use callsheet::ndarray::s;
use callsheet::prelude::*;
use callsheet::{ErrorKind, LocalClusterBuilder, Result};
use rustix::process::Signal;

use crate::dashboard_support::Api;
use crate::diagnosis::named;
use crate::fixtures::*;
use crate::spill_folder::SpillFolder;
use crate::support::{Cluster, assert_fails, assert_says, builder, eventually, signal, until};

const LIMIT: u64 = 48 * MB as u64;
const BLOCK: usize = 2 * MB;

fn limited(folder: &SpillFolder) -> LocalClusterBuilder {
    builder().with_n_workers(1).with_memory_limit(LIMIT).with_local_directory(folder.path())
}

#[callsheet::task]
fn block(fill: u8) -> Vec<u8> {
    vec![fill; BLOCK]
}

/// The byte that fills it.
#[callsheet::task]
fn filling(data: &[u8]) -> Option<u8> {
    data.first().copied().filter(|first| data == vec![*first; BLOCK])
}

#[callsheet::task]
fn count_blocks(blocks: Vec<&Vec<u8>>) -> usize {
    blocks.len()
}

/// As tasks see them, and as the client does.
#[track_caller]
fn assert_intact(client: &Client, blocks: &[Remote<Vec<u8>>]) {
    let fillings: Vec<_> = (0..blocks.len() as u8).map(Some).collect();
    assert_eq!(client.gather(client.map(filling, blocks)).unwrap(), fillings);
    assert_eq!(client.gather(blocks).unwrap().iter().map(|data| filling(data)).collect::<Vec<_>>(), fillings);
}

fn persist(cluster: &Cluster, count: u8) -> Vec<Remote<Vec<u8>>> {
    let blocks = cluster.on("worker-0").map(block, 0..count);
    cluster.wait(&blocks).unwrap();
    until("some have spilled", || cluster.worker("worker-0").spilled_bytes > 0);
    blocks
}

#[test]
fn results_beyond_the_limit_spill_and_come_back_for_tasks_executors_workers_and_clients() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder).with_n_workers(2).with_threads_per_worker(2));
    let blocks = persist(&cluster, 40);
    assert_intact(&cluster.on("worker-1"), &blocks);
    assert_intact(&cluster.on("worker-0").with_isolation(true), &blocks);
    Api::of(&cluster).when("workers/worker-0", |answer| answer["worker"]["spilled_bytes"].as_u64() > Some(LIMIT / 2));
    let too_large = cluster.submit(count_blocks, &blocks).wait();
    assert_fails(too_large, ErrorKind::Invalid, &["its inputs take 83.9 MB", "--memory-limit"]);
    let pids = ["worker-0", "worker-1"].map(|name| cluster.worker(name).pid);
    assert!(!folder.files_of(pids[0]).is_empty());
    drop(blocks);
    cluster.assert_empties();
    until("the spill files are gone", || pids.iter().all(|pid| folder.files_of(*pid).is_empty()));
}

#[test]
fn a_rechunk_does_not_read_a_spilled_block_again_for_each_of_its_32_pieces() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder));
    let rows = cluster.random((3200, 3200), (100, 3200)).persist().unwrap();
    let columns = rows.rechunk((3200, 100)).persist().unwrap();
    let worker = eventually("the reads are reported", || {
        Some(cluster.worker("worker-0")).filter(|worker| worker.spill_read_bytes > LIMIT)
    });
    // Blocks and pieces once each would be twice the array. A block that is spilled amid its pieces is read again.
    assert!(worker.spill_read_bytes < 8 * 3200 * 3200 * 8, "{worker:?}");
    let corners =
        |array: BlockArray<f64>| cluster.gather([&array.futures()[0]]).unwrap()[0].slice(s![..100, ..100]).to_owned();
    assert_eq!(corners(columns), corners(rows));
}

#[test]
fn a_killed_worker_leaves_no_spill_file() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder));
    let (_blocks, pid) = (persist(&cluster, 20), cluster.worker("worker-0").pid);
    assert!(!folder.files_of(pid).is_empty());
    signal(pid, Signal::KILL);
    until("its files are closed", || folder.files_of(pid).is_empty());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_worker_pauses_and_still_answers_while_a_spill_write_is_stalled() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder));
    let (gate, small) = (Gate::spawn(&cluster).unwrap(), cluster.submit(blob, 10_000));
    cluster.wait([&small]).unwrap();
    folder.set_stalled(true);
    let blocks = cluster.map(block, 0..40);
    // Only the worker's periodic report can say so, and that is its heartbeat.
    until("it reports a pause", || folder.has_stalled_a_write() && cluster.worker("worker-0").paused);
    assert_eq!(small.wait().unwrap().len(), 10_000);
    assert_eq!(filling(&blocks[0].wait().unwrap()), Some(0));
    assert!(!gate.is_open().wait().unwrap());
    let worker = cluster.worker("worker-0");
    assert!(worker.stored_bytes < LIMIT && worker.spill_written_bytes == 0, "{worker:?}");
    assert_says(Api::of(&cluster).request("GET", "/metrics").1, &[r#"callsheet_worker_paused{worker="worker-0"} 1"#]);
    let warning = eventually("the status warns", || cluster.now().warnings.pop());
    assert_says(warning, &["worker-0", "slow write", folder.path().to_str().unwrap()]);
    folder.set_stalled(false);
    assert_intact(&cluster, &blocks);
    until("it has resumed", || !cluster.worker("worker-0").paused);
}

#[test]
fn scattering_waits_for_a_stalled_disk() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder));
    folder.set_stalled(true);
    let blocks: Vec<_> = (0..40).map(|fill| cluster.scatter(block(fill))).collect();
    until("it reports a pause", || folder.has_stalled_a_write() && cluster.worker("worker-0").paused);
    assert!(cluster.worker("worker-0").stored_bytes < LIMIT);
    folder.set_stalled(false);
    assert_intact(&cluster, &blocks);
}

/// Makes blocks until one is refused.
fn fill_up(cluster: &Cluster) -> (Vec<Remote<Vec<u8>>>, Result<()>) {
    let mut blocks = Vec::new();
    loop {
        let next = cluster.submit(block, u8::try_from(blocks.len()).unwrap());
        match cluster.wait([&next]) {
            Ok(()) => blocks.push(next),
            refusal => return (blocks, refusal),
        }
    }
}

#[test]
fn a_reached_quota_loses_nothing_and_names_worker_directory_and_setting() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder).with_spill_limit(20_000_000));
    let phrases = ["worker-0", folder.path().to_str().unwrap(), "--spill-limit of 20.0 MB"];
    let (blocks, refusal) = fill_up(&cluster);
    assert_fails(refusal, ErrorKind::Io, &phrases);
    assert_fails(cluster.scatter(vec![0u8; 4 * BLOCK]).wait().map(drop), ErrorKind::Io, &phrases);
    assert_says(eventually("the status warns", || cluster.now().warnings.pop()), &phrases);
    assert_intact(&cluster, &blocks);
    drop(blocks);
    cluster.assert_empties();
    until("the warning has gone", || cluster.now().warnings.is_empty());
    assert_intact(&cluster, &fill_up(&cluster).0);
    until("the freed space is used again", || cluster.worker("worker-0").spill_written_bytes > 30_000_000);
}

#[test]
fn a_full_disk_loses_nothing_and_is_used_again_once_it_has_room() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder));
    let spilled = persist(&cluster, 20);
    folder.set_full(true);
    let (in_memory, refusal) = fill_up(&cluster);
    let phrases = ["worker-0", folder.path().to_str().unwrap(), "No space left", "--local-directory"];
    assert_fails(refusal, ErrorKind::Io, &phrases);
    until("the status warns", || !cluster.now().warnings.is_empty());
    [spilled, in_memory].iter().for_each(|blocks| assert_intact(&cluster, blocks));
    folder.set_full(false);
    until("the warning has gone", || cluster.now().warnings.is_empty());
    persist(&cluster, 30);
}

#[test]
fn a_damaged_result_is_computed_again_and_a_damaged_scattered_value_is_named() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder));
    let scattered = cluster.scatter(block(0));
    cluster.wait([&scattered]).unwrap();
    let (blocks, pid) = (persist(&cluster, 30), cluster.worker("worker-0").pid);
    folder.damage(pid, MB);
    assert_eq!(filling(&blocks[1].wait().unwrap()), Some(1));
    assert_eq!(cluster.worker("worker-0").executed, 31);
    assert_intact(&cluster, &blocks);
    assert_fails(scattered.wait(), ErrorKind::Lost, &[&format!("value {}", scattered.id().unwrap())]);
}

#[callsheet::task]
fn nest(_own: &[u8], depth: u8) -> Result<u8> {
    let client = Client::current().unwrap();
    if depth == 0 { Ok(0) } else { Ok(client.submit(nest, (client.submit(block, depth), depth - 1)).wait()? + 1) }
}

#[test]
fn tasks_that_wait_for_each_other_finish_on_a_worker_without_room() {
    let folder = SpillFolder::new();
    let cluster = Cluster::from(limited(&folder).with_memory_limit(3 * BLOCK as u64));
    assert_eq!(cluster.submit(nest, (cluster.submit(block, 0), 5)).wait().unwrap(), 5);
}

#[callsheet::task]
fn leaky(index: u64) -> u64 {
    std::mem::forget(std::hint::black_box(vec![1u8; 50_000_000]));
    index
}

#[test]
fn an_executor_that_leaks_is_replaced_before_any_task_dies() {
    let cluster = Cluster::from(builder().with_n_workers(1).with_memory_limit(250_000_000));
    let (kept, isolated) = (cluster.scatter(block(3)), cluster.with_isolation(true));
    assert_eq!(cluster.gather(isolated.map(leaky, 0..12)).unwrap(), (0..12).collect::<Vec<_>>());
    assert_eq!(cluster.worker("worker-0").executed, 12);
    assert_eq!(isolated.submit(filling, kept).wait().unwrap(), Some(3));
    assert_says(&named(&cluster, "leak").1["title"], &["`leaky` leaks memory"]);
}
