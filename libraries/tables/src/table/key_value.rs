//! Tables with a row for every key.

use std::path::Path;

use callsheet::{Client, Result};
use ndarray::{Array2, AsArray, Ix2};

use super::{Pending, Table, checked_rows, matrix};
use crate::TableOptions;
use crate::store::{KEY_WORDS, key_of};

/// Marks a [`KeyValueTable`].
#[derive(Clone, Copy, Debug)]
pub struct Keyed;

/// A table with a row of `f32` for every 64-bit key. A row takes memory from when it is first written.
///
/// [`Table`] has the methods that it shares with an array table.
pub type KeyValueTable = Table<Keyed>;

impl KeyValueTable {
    /// Starts an empty table whose rows have `row_length` values.
    pub fn create(client: &Client, row_length: usize, options: &TableOptions) -> Result<Self> {
        Self::spawn(client, row_length, None, options)
    }

    /// Starts a table from a file that [`save`](Table::save) wrote, with a shard for each worker.
    pub fn load(client: &Client, path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(client, path, |saved| saved)
    }

    /// The same, with options that `change` makes from the saved ones: `|saved| saved.with_shards(8)`.
    pub fn load_with(
        client: &Client,
        path: impl AsRef<Path>,
        change: impl FnOnce(TableOptions) -> TableOptions,
    ) -> Result<Self> {
        Self::restore(client, path.as_ref(), false, change)
    }

    /// The number of values in a row.
    pub fn row_length(&self) -> usize {
        self.shared.layout.row_length
    }

    /// A row for each key, in their order.
    pub fn get(&self, keys: &[u64]) -> Result<Array2<f32>> {
        self.get_async(keys)?.wait()
    }

    /// Asks for the rows, and does not wait.
    pub fn get_async(&self, keys: &[u64]) -> Result<Pending<Array2<f32>>> {
        let row_length = self.row_length();
        self.read(keys, move |rows| matrix(rows, row_length))
    }

    /// Hands the solver a row for each key. A key that comes twice takes two steps.
    ///
    /// A wrong shape or a value that is not finite refuses the whole push.
    pub fn add<'a>(&self, keys: &[u64], gradients: impl AsArray<'a, f32, Ix2>) -> Result<()> {
        self.add_async(keys, gradients)?.wait()
    }

    /// Sends the push, and does not wait. This caller's later requests come after it.
    pub fn add_async<'a>(&self, keys: &[u64], gradients: impl AsArray<'a, f32, Ix2>) -> Result<Pending<()>> {
        self.push(keys, &checked_rows(keys, gradients.into(), self.row_length())?)
    }

    /// Replaces rows at once, and gives their solver a fresh start.
    pub fn set<'a>(&self, keys: &[u64], rows: impl AsArray<'a, f32, Ix2>) -> Result<()> {
        self.replace(keys, &checked_rows(keys, rows.into(), self.row_length())?)
    }

    /// The keys that have been written, in ascending order, and their rows.
    pub fn rows(&self) -> Result<(Vec<u64>, Array2<f32>)> {
        let (words, mut records) = (KEY_WORDS + self.row_length(), Vec::new());
        self.for_each_page(words, |page| {
            records.extend_from_slice(page);
            Ok(())
        })?;
        let mut sorted: Vec<(u64, &[u32])> =
            records.chunks_exact(words).map(|record| (key_of(record), &record[KEY_WORDS..])).collect();
        sorted.sort_unstable_by_key(|&(key, _)| key);
        let mut rows = Vec::with_capacity(sorted.len() * self.row_length());
        sorted.iter().for_each(|(_, row)| rows.extend_from_slice(bytemuck::cast_slice(row)));
        Ok((sorted.iter().map(|&(key, _)| key).collect(), matrix(rows, self.row_length())))
    }
}
