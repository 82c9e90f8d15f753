//! Overlaps a trainer's requests with its own work.

use callsheet::Result;
use ndarray::{Array2, AsArray, Ix2};

use crate::{KeyValueTable, Pending, SolverOptions, in_turn};

/// A key-value table that fetches the next batch's rows, and sends the last batch's gradients, while a trainer computes.
///
/// Rows that were fetched ahead lack the pushes made since, the caller's own latest one included. So they can be a step
/// staler than the table's [`Consistency`](crate::Consistency) allows, and no run with them is repeated exactly.
#[derive(Debug)]
pub struct Embedding {
    table: KeyValueTable,
    ahead: Option<(Vec<u64>, Pending<Array2<f32>>)>,
    pushed: Option<Pending<()>>,
    /// The turn of the rows that were last returned.
    is_odd_turn: bool,
}

impl Embedding {
    /// Wraps a table, or a [trainer](crate::Table::trainer) of one.
    pub fn new(table: KeyValueTable) -> Self {
        Self { table, ahead: None, pushed: None, is_odd_turn: false }
    }

    /// The handle that it uses.
    pub fn table(&self) -> &KeyValueTable {
        &self.table
    }

    /// Returns the rows of `keys`, and begins to fetch those of `next_keys`, which may be empty.
    ///
    /// Keys other than those announced are fetched now.
    pub fn get(&mut self, keys: &[u64], next_keys: &[u64]) -> Result<Array2<f32>> {
        self.is_odd_turn = !self.is_odd_turn;
        let rows = match self.ahead.take() {
            Some((announced, rows)) if announced == keys => rows,
            _ => in_turn(&self.table, self.is_odd_turn).get_async(keys)?,
        };
        if !next_keys.is_empty() {
            self.ahead = Some((next_keys.to_vec(), in_turn(&self.table, !self.is_odd_turn).get_async(next_keys)?));
        }
        rows.wait()
    }

    /// Sends a push without waiting for it. It waits for the one before, and reports that one's failure.
    pub fn add<'a>(&mut self, keys: &[u64], gradients: impl AsArray<'a, f32, Ix2>) -> Result<()> {
        self.add_with(SolverOptions::new(), keys, gradients)
    }

    /// The same, with options for this push.
    pub fn add_with<'a>(
        &mut self,
        options: SolverOptions,
        keys: &[u64],
        gradients: impl AsArray<'a, f32, Ix2>,
    ) -> Result<()> {
        self.pushed.take().map_or(Ok(()), Pending::wait)?;
        self.pushed =
            Some(in_turn(&self.table.with_solver_options(options)?, self.is_odd_turn).add_async(keys, gradients)?);
        Ok(())
    }

    /// Waits for the last push, and forgets what was fetched ahead, so that the next `get` sees every push.
    pub fn flush(&mut self) -> Result<()> {
        self.ahead = None;
        self.pushed.take().map_or(Ok(()), Pending::wait)
    }
}
