//! A table without a cluster.

use std::fmt;

use callsheet::Result;
use ndarray::{Array2, AsArray, Ix2};

use crate::store::{Layout, Step, Store};
use crate::table::{checked_rows, matrix};
use crate::{TableOptions, invalid};

/// A key-value table in this process, for one trainer. It computes what a [`KeyValueTable`](crate::KeyValueTable) does.
///
/// ```
/// # use callsheet_tables::{Initial, LocalTable, Solver, TableOptions};
/// let options = TableOptions::new().with_solver(Solver::Sgd).with_learning_rate(0.5);
/// let mut table = LocalTable::new(2, &options.with_initial(Initial::Constant(1.0)))?;
/// table.add(&[7], &[[1.0, 4.0]])?;
/// assert_eq!(table.get(&[7, 8]), ndarray::array![[0.5, -1.0], [1.0, 1.0]]);
/// # Ok::<(), callsheet_client::Error>(())
/// ```
pub struct LocalTable {
    store: Store,
    step: Step,
}

impl LocalTable {
    /// An empty table whose rows have `row_length` values.
    pub fn new(row_length: usize, options: &TableOptions) -> Result<Self> {
        if options.trainers > 1 {
            return Err(invalid(format!("a local table has one trainer, not {}", options.trainers)));
        }
        let store = Store::new(Layout::new(row_length, &options.clone().with_trainers(1))?);
        let settings = options.solver_options.over(options.solver.defaults());
        Ok(Self { store, step: Step { settings, trainer: 0, quorum: 1 } })
    }

    /// A row for each key, in their order.
    pub fn get(&self, keys: &[u64]) -> Array2<f32> {
        matrix(self.store.get(keys), self.store.layout().row_length)
    }

    /// Hands the solver a row for each key.
    pub fn add<'a>(&mut self, keys: &[u64], gradients: impl AsArray<'a, f32, Ix2>) -> Result<()> {
        let gradients = checked_rows(keys, gradients.into(), self.store.layout().row_length)?;
        self.store.add(keys, &gradients, &self.step)
    }
}

impl fmt::Debug for LocalTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LocalTable({} rows of {})", self.store.len(), self.store.layout().row_length)
    }
}
