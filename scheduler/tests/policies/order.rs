//! Which ready task goes first.

use std::collections::BTreeSet;

use callsheet_protocol::ids::PeerId;

use crate::rig::{MB, Rig, millis};

const BLOCK: u64 = 8 * MB;

#[test]
fn a_reduction_of_a_thousand_blocks_stores_only_a_few_for_each_slot() {
    // Where partial results are as large as blocks, each open path up the tree keeps one for each of its ten levels.
    for (arrays, partial, per_slot, partials) in [(1, 8, 2, 0), (2, 8, 5, 0), (1, BLOCK, 2, 10), (2, BLOCK, 4, 20)] {
        for slots in [1, 2, 4, 16] {
            let mut rig = Rig::default();
            let client = rig.client();
            let (load, zip, sum) = (rig.kind(client), rig.kind(client), rig.kind(client));
            let arrays: Vec<Vec<_>> = (0..arrays).map(|_| (0..1000).map(|_| rig.submit(load, &[])).collect()).collect();
            let blocks: BTreeSet<_> = arrays.iter().flatten().copied().collect();
            let mut level: Vec<_> =
                (0..1000).map(|at| rig.submit(zip, &Vec::from_iter(arrays.iter().map(|array| array[at])))).collect();
            blocks.iter().for_each(|&block| rig.release(block));
            while level.len() > 1 {
                let next = level.chunks(2).map(|pair| rig.submit(sum, pair)).collect();
                std::mem::replace(&mut level, next).into_iter().for_each(|task| rig.release(task));
            }
            (0..slots).for_each(|_| _ = rig.worker());
            let mut peak = 0;
            while let Some(&(_, run)) = rig.runs.front() {
                rig.finish(run.task, millis(3), if blocks.contains(&run.task) { BLOCK } else { partial });
                peak = peak.max(rig.machine.status().workers.iter().map(|worker| worker.stored_bytes / BLOCK).sum());
            }
            let (case, tasks) = ((arrays.len(), partial, slots), rig.machine.status().tasks);
            assert_eq!(tasks.waiting + tasks.queued, 0, "{case:?}");
            assert!(peak <= per_slot * slots + partials, "{case:?} stored {peak} blocks");
        }
    }
}

#[test]
fn loads_that_are_pulled_forward_do_not_overtake_ready_readers() {
    let mut rig = Rig::default();
    let client = rig.client();
    let (load, mix, train) = (rig.kind(client), rig.kind(client), rig.kind(client));
    let blocks: Vec<_> = (0..400).map(|_| rig.submit(load, &[])).collect();
    let mixed: Vec<_> = (0..400).map(|at| rig.submit(mix, &[blocks[at], blocks[(at + 3) % 400]])).collect();
    mixed.iter().for_each(|&block| _ = rig.submit(train, &[block]));
    let large: BTreeSet<_> = blocks.into_iter().chain(mixed).collect();
    large.iter().for_each(|&block| rig.release(block));
    (0..4).for_each(|_| _ = rig.worker_with(|spec| spec.threads = 3));
    let mut peak = 0;
    while let Some(&(_, run)) = rig.runs.front() {
        rig.finish(run.task, millis(100), if large.contains(&run.task) { BLOCK } else { 8 });
        peak = peak.max(rig.machine.status().workers.iter().map(|worker| worker.stored_bytes / BLOCK).sum());
    }
    assert!(peak <= 4 * 12, "twelve slots stored {peak} blocks");
}

#[test]
fn a_higher_priority_goes_first_and_equals_go_in_order() {
    for (priorities, expected) in [([0, 0, 0], [0, 1, 2]), ([0, 5, 1], [1, 2, 0]), ([-1, 0, 0], [1, 2, 0])] {
        let mut rig = Rig::default();
        let (client, _) = (rig.client(), rig.worker());
        let tasks = priorities.map(|priority| {
            let kind = rig.kind(client);
            rig.submit_at(kind, priority, &[])
        });
        rig.dispatch();
        for index in expected {
            assert_eq!(rig.runs[0].1.task, tasks[index], "priorities {priorities:?}");
            rig.finish(tasks[index], millis(100), 8);
        }
    }
}

#[test]
fn a_newcomer_gets_half_of_the_time_whatever_the_length_or_priority_of_the_others_tasks() {
    for (durations, priority) in [([20, 20], 0), ([20, 100], 0), ([100, 20], 0), ([20, 20], 9)] {
        let mut rig = Rig::default();
        let (clients, _) = ([rig.client(), rig.client()], rig.worker());
        let mut served = [0_u64; 2];
        for (client, priority) in clients.into_iter().zip([priority, 0]) {
            let kind = rig.kind(client);
            (0..300).for_each(|_| _ = rig.submit_at(kind, priority, &[]));
            rig.dispatch();
            served = [0; 2];
            for _ in 0..100 {
                let task = rig.runs[0].1.task;
                let owner = usize::from(PeerId::of(task) == clients[1]);
                served[owner] += durations[owner];
                rig.finish(task, millis(durations[owner]), 8);
            }
        }
        assert!(served[0].abs_diff(served[1]) <= 200, "{durations:?} at priority {priority} got {served:?} ms");
    }
}
