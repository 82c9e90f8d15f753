//! Who waits for whom.

use callsheet::ndarray::array;
use callsheet::prelude::*;
use callsheet::tables::{ArrayTable, Consistency, KeyValueTable, Pending, Solver};

use super::{KEYS, all, counters};
use crate::support::Cluster;

fn table_of(cluster: &Cluster, trainers: usize, consistency: Consistency) -> KeyValueTable {
    KeyValueTable::create(cluster, 1, &counters().with_trainers(trainers).with_consistency(consistency)).unwrap()
}

/// Shards take this process's calls in order, so they have seen the read by the time they give their figures.
#[track_caller]
fn held_read(trainer: &KeyValueTable) -> Pending<Array2<f32>> {
    let read = trainer.get_async(&KEYS).unwrap();
    trainer.statistics().unwrap();
    assert!(!read.is_done());
    read
}

/// Reads, then pushes to a single key, and so past one of the shards. Returns the totals that it has read.
#[callsheet::task]
fn train(table: KeyValueTable, index: usize, epochs: usize, steps: usize) -> callsheet::Result<Vec<f32>> {
    let (table, mut totals) = (table.trainer(index)?, Vec::new());
    for _ in 0..epochs {
        for step in 0..steps {
            totals.push(table.get(&KEYS)?.sum());
            table.add_async(&[KEYS[(index + step) % KEYS.len()]], &[[1.0]])?;
        }
        if epochs > 1 {
            table.barrier()?;
        }
    }
    Ok(totals)
}

#[test]
fn synchronous_trainers_read_the_same_whoever_finishes_early_and_however_few_the_slots() {
    let cluster = Cluster::of(2);
    let table = table_of(&cluster, 3, Consistency::Synchronous);
    for before in [0.0, 12.0] {
        let totals = cluster.gather(cluster.map(train, [(&table, 0, 1, 6), (&table, 1, 1, 2), (&table, 2, 1, 4)]));
        let expected = [0.0, 3.0, 6.0, 8.0, 10.0, 11.0].map(|total| total + before);
        assert_eq!(totals.unwrap(), [&expected[..], &expected[..2], &expected[..4]]);
    }
    assert_eq!(table.get(&KEYS).unwrap().sum(), 24.0);
}

#[test]
fn the_barrier_evens_out_epochs_of_unequal_length() {
    let cluster = Cluster::of(2);
    for consistency in [Consistency::Asynchronous, Consistency::Bounded(1), Consistency::Synchronous] {
        let table = table_of(&cluster, 2, consistency);
        let totals = cluster.gather(cluster.map(train, [(&table, 0, 3, 1), (&table, 1, 3, 4)])).unwrap();
        for epoch in 0..3 {
            for first in [totals[0][epoch], totals[1][4 * epoch]] {
                assert_eq!((first / 5.0) as usize, epoch, "{consistency:?}: {totals:?}");
            }
        }
        if consistency == Consistency::Synchronous {
            assert_eq!(totals[1], [0, 2, 3, 4, 5, 7, 8, 9, 10, 12, 13, 14].map(|total| total as f32));
        }
    }
}

#[test]
fn a_bounded_trainer_runs_exactly_that_far_ahead() {
    let cluster = Cluster::of(1);
    let table = table_of(&cluster, 2, Consistency::Bounded(2));
    let (fast, slow) = (table.trainer(0).unwrap(), table.trainer(1).unwrap());
    for step in 0..3 {
        assert_eq!(fast.get(&KEYS).unwrap(), all(step as f32));
        fast.add(&KEYS, &all(1.0)).unwrap();
    }
    let read = held_read(&fast);
    slow.add(&[], &Array2::zeros((0, 1))).unwrap();
    assert_eq!(read.wait().unwrap(), all(3.0));
    fast.add(&KEYS, &all(1.0)).unwrap();
    let read = held_read(&fast);
    drop(slow);
    assert_eq!(read.wait().unwrap(), all(4.0));
}

#[test]
fn an_averaged_step_weighs_each_push() {
    let cluster = Cluster::of(1);
    let options = counters()
        .with_solver(Solver::Sgd)
        .with_learning_rate(1.0)
        .with_trainers(2)
        .with_consistency(Consistency::Averaged);
    let table = KeyValueTable::create(&cluster, 1, &options).unwrap();
    let (small, large) = (table.trainer(0).unwrap(), table.trainer(1).unwrap());
    small.with_weight(10.0).unwrap().add(&[1, 2], &[[4.0], [4.0]]).unwrap();
    let read = held_read(&small);
    assert_eq!(large.get(&KEYS).unwrap(), all(0.0));
    large.with_weight(30.0).unwrap().add(&[2, 3], &[[8.0], [8.0]]).unwrap();
    assert_eq!(read.wait().unwrap().column(0), array![0.0, -1.0, -7.0, -6.0, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn the_averaging_solver_does_not_wait_for_a_trainer_that_has_left() {
    let cluster = Cluster::of(1);
    let table = ArrayTable::create(&cluster, 1, &counters().with_solver(Solver::Average).with_trainers(3)).unwrap();
    let [first, second, third] = [0, 1, 2].map(|index| table.trainer(index).unwrap());
    drop(third);
    first.add(&[1.0]).and_then(|()| second.add(&[2.0])).unwrap();
    assert_eq!(table.get().unwrap(), array![1.5]);
}
