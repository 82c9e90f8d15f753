//! Parameter tables.

mod consistency;
mod failures;
mod requests;
mod solvers;
mod storage;

use callsheet::prelude::*;
use callsheet::tables::{Initial, Solver, TableOptions};

/// Rows that start at zero and add up what is pushed, on two shards.
fn counters() -> TableOptions {
    TableOptions::new().with_solver(Solver::Add).with_initial(Initial::Constant(0.0)).with_shards(2)
}

/// Enough keys to reach every shard.
const KEYS: [u64; 8] = [0, 1, 2, 3, 4, 5, 6, u64::MAX];

/// A row of one value for each of [`KEYS`].
fn all(value: f32) -> Array2<f32> {
    Array2::from_elem((KEYS.len(), 1), value)
}

/// Values between -1 and 1 that differ with each `salt`.
fn varied(shape: (usize, usize), salt: usize) -> Array2<f32> {
    Array2::from_shape_fn(shape, |(row, column)| ((row * 31 + column * 7 + salt * 101) as f32).sin())
}
