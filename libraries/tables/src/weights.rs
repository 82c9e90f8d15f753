//! A saved table's values, without a cluster.

use std::fmt;
use std::path::Path;

use callsheet::Result;
use ndarray::{Array1, Array2};

use crate::file::{Header, Reader};
use crate::store::{Layout, Store};
use crate::table::matrix;
use crate::{Solver, invalid};

/// The values of a table that [`export`](crate::Table::export) or [`save`](crate::Table::save) wrote, in this process.
///
/// It only reads, so threads can share one.
pub struct Weights {
    store: Store,
    length: Option<usize>,
}

impl Weights {
    /// Reads the whole file, and keeps all but the solver's state.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || -> Result<Self> {
            let (mut reader, Header { row_length, length, options }) = Reader::open(path)?;
            let saved = Layout::new(row_length, &options)?;
            let layout = Layout { solver: Solver::Add, own_states: 0, ..saved };
            let mut store = Store::new(layout);
            while let Some(page) = reader.read_page(saved.stride())? {
                page.chunks_exact(saved.stride()).try_for_each(|record| store.import(&record[..layout.stride()]))?;
            }
            Ok(Self { store, length })
        };
        read().map_err(|error| error.context(format!("cannot load weights from {}", callsheet_files::shown(path))))
    }

    /// A key-value table's row for each key. One that was never written has the first value that the table gave it.
    pub fn get(&self, keys: &[u64]) -> Result<Array2<f32>> {
        match self.length {
            None => Ok(matrix(self.store.get(keys), self.store.layout().row_length)),
            Some(_) => Err(invalid("these are the weights of an array table, which has no keys; call `values`")),
        }
    }

    /// An array table's values.
    pub fn values(&self) -> Result<Array1<f32>> {
        let keyed = || invalid("these are the weights of a key-value table; call `get` with keys");
        let length = self.length.ok_or_else(keyed)?;
        let mut values = self.store.get(&(0..self.store.len() as u64).collect::<Vec<_>>());
        values.truncate(length);
        Ok(values.into())
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({} rows of {})", self.store.len(), self.store.layout().row_length)
    }
}
