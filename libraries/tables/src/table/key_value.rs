//! Tables with a row for every key.

use std::path::Path;

use callsheet::{Client, Remote, Result};
use ndarray::{Array2, AsArray, Ix2};
use rustc_hash::FxHashMap;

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
        Self::spawn(client, row_length, None, options)?.published(client)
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
        Self::restore(client, path.as_ref(), false, change)?.published(client)
    }

    /// The living table that was last given this [name](TableOptions::with_name), by any client of the cluster.
    pub fn find(client: &Client, name: &str) -> Result<Self> {
        Self::look_up(client, name, false)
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

    /// Hands the solver a row for each key. A key that comes twice takes two steps, unless they are
    /// [summed](Self::with_summed_repeats).
    ///
    /// A wrong shape or a value that is not finite refuses the whole push.
    pub fn add<'a>(&self, keys: &[u64], gradients: impl AsArray<'a, f32, Ix2>) -> Result<()> {
        self.add_async(keys, gradients)?.wait()
    }

    /// Sends the push, and does not wait. This caller's later requests come after it.
    pub fn add_async<'a>(&self, keys: &[u64], gradients: impl AsArray<'a, f32, Ix2>) -> Result<Pending<()>> {
        let values = checked_rows(keys, gradients.into(), self.row_length())?;
        if !self.sums_repeats {
            return self.push(keys, &values);
        }
        let (keys, sums) = summed(keys, &values, self.row_length());
        self.push(&keys, &checked_rows(&keys, matrix(sums, self.row_length()).view(), self.row_length())?)
    }

    /// A handle whose pushes take one step for a key that comes several times, on the sum of its rows.
    #[must_use]
    pub fn with_summed_repeats(&self) -> Self {
        Self { sums_repeats: true, ..self.clone() }
    }

    /// Replaces rows at once, and gives their solver a fresh start.
    pub fn set<'a>(&self, keys: &[u64], rows: impl AsArray<'a, f32, Ix2>) -> Result<()> {
        self.replace(keys, &checked_rows(keys, rows.into(), self.row_length())?)
    }

    /// Forgets rows and their solver's state, so that they read as if never written. Says how many there were.
    pub fn delete(&self, keys: &[u64]) -> Result<u64> {
        let parts = self.shared.shards.iter().zip(self.shared.split(keys).1);
        let counts: Vec<_> = parts.map(|(shard, keys)| shard.delete(keys)).collect();
        counts.into_iter().map(Remote::take).sum()
    }

    /// Deletes the rows that have not been written since the last call, and says how many. The first deletes none.
    pub fn evict(&self) -> Result<u64> {
        Ok(self.ask_all(|shard| shard.evict())?.into_iter().sum())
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

/// Each key once, in the order first seen, and the sums of their rows.
fn summed(keys: &[u64], values: &[f32], row_length: usize) -> (Vec<u64>, Vec<f32>) {
    let (mut distinct, mut sums) = (Vec::new(), Vec::with_capacity(values.len()));
    let mut starts = FxHashMap::with_capacity_and_hasher(keys.len(), Default::default());
    for (&key, row) in keys.iter().zip(values.chunks_exact(row_length)) {
        let start = *starts.entry(key).or_insert(sums.len());
        if start == sums.len() {
            distinct.push(key);
            sums.extend_from_slice(row);
        } else {
            sums[start..].iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
    }
    (distinct, sums)
}
