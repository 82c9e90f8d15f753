//! The words of a record: its key, its row, the solver's state for each value, and a word for the row if it keeps one.

use callsheet::Result;
use serde::{Deserialize, Serialize};

use crate::{Initial, Solver, TableOptions, invalid};

pub(crate) const KEY_WORDS: usize = 2;
/// A record must fit in one page of a saved table.
const RECORD_WORDS_MAX: usize = 1 << 26;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub row_length: usize,
    pub solver: Solver,
    /// How many trainers have state of their own in a record.
    pub own_states: usize,
    pub initial: Initial,
    pub seed: u64,
    pub padding: Option<u64>,
}

impl Layout {
    pub fn new(row_length: usize, options: &TableOptions) -> Result<Self> {
        options.check()?;
        let &TableOptions { solver, initial, seed, padding, trainers, .. } = options;
        let own_states = if solver.has_state_per_trainer() { trainers } else { 0 };
        let layout = Self { row_length, solver, own_states, initial, seed, padding };
        if row_length == 0 {
            return Err(invalid("a row must have at least one value"));
        }
        if row_length > RECORD_WORDS_MAX || layout.stride() > RECORD_WORDS_MAX {
            return Err(invalid(format!(
                "a row of {row_length} values and its solver's state exceed {} MiB; use an array table, or more keys",
                RECORD_WORDS_MAX >> 18
            )));
        }
        Ok(layout)
    }

    /// The words in a record.
    pub fn stride(&self) -> usize {
        let (states, counts) = match self.solver {
            Solver::Add | Solver::Sgd => (0, 0),
            Solver::Momentum | Solver::AdaGrad => (1, 0),
            Solver::RowwiseAdaGrad => (0, 1),
            Solver::Adam | Solver::AdamW => (2, 1),
            Solver::Average => (1, 1),
            Solver::DcAsgd => (self.own_states, 0),
            Solver::DcAsgdA => (2 * self.own_states, 0),
        };
        KEY_WORDS + (1 + states) * self.row_length + counts
    }

    /// Gives the solver a fresh start from the row that is in `body`, a record less its key.
    #[inline]
    pub fn reset_state(&self, body: &mut [f32]) {
        let (row, state) = body.split_at_mut(self.row_length);
        let (copies, rest) = state.split_at_mut(self.own_states * self.row_length);
        copies.chunks_exact_mut(self.row_length).for_each(|copy| copy.copy_from_slice(row));
        rest.fill(0.0);
    }
}

#[inline]
pub(crate) fn key_of(record: &[u32]) -> u64 {
    u64::from(record[0]) | (u64::from(record[1]) << 32)
}
