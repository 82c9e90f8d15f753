//! Tables that are one dense vector. It is kept as rows of equal length, whose keys count from zero.

use std::borrow::Cow;
use std::path::Path;

use callsheet::{Client, Handle, Result};
use ndarray::{Array1, ArrayView1, AsArray};

use super::requests::find_non_finite;
use super::{Pending, Table};
use crate::{TableOptions, invalid};

/// Saved tables depend on it.
const ROW_LENGTH_MAX: usize = 1024;
const LENGTH_MAX: usize = 1 << 34;

/// Marks an [`ArrayTable`].
#[derive(Clone, Copy, Debug)]
pub struct Dense;

/// A table that is one vector of `f32`, read and pushed to as a whole.
///
/// [`Table`] has the methods that it shares with a key-value table.
pub type ArrayTable = Table<Dense>;

impl ArrayTable {
    /// Starts a table of `length` values. It has no more than one shard for each 1,024 of them.
    pub fn create(client: &Client, length: usize, options: &TableOptions) -> Result<Self> {
        if !(1..=LENGTH_MAX).contains(&length) {
            return Err(invalid(format!("an array table has from 1 to {LENGTH_MAX} values, not {length}")));
        }
        let table = Self::spawn(client, length.div_ceil(length.div_ceil(ROW_LENGTH_MAX)), Some(length), options)?;
        let (_, parts) = table.shared.split(&table.keys());
        let made = table.shared.shards.iter().zip(parts).map(|(shard, keys)| Handle::repeatable(shard).make(keys));
        Pending::writing(made.collect()).wait()?;
        table.published(client)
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
        Self::restore(client, path.as_ref(), true, change)?.published(client)
    }

    /// The living table that was last given this [name](TableOptions::with_name), by any client of the cluster.
    pub fn find(client: &Client, name: &str) -> Result<Self> {
        Self::look_up(client, name, true)
    }

    /// The number of values.
    pub fn length(&self) -> usize {
        self.shared.length.unwrap_or(0)
    }

    /// All values.
    pub fn get(&self) -> Result<Array1<f32>> {
        self.get_async()?.wait()
    }

    /// Asks for the values, and does not wait.
    pub fn get_async(&self) -> Result<Pending<Array1<f32>>> {
        let length = self.length();
        self.read(&self.keys(), move |mut values| {
            values.truncate(length);
            Array1::from(values)
        })
    }

    /// Hands the solver a gradient. A wrong length or a value that is not finite refuses the whole push.
    pub fn add<'a>(&self, gradient: impl AsArray<'a, f32>) -> Result<()> {
        self.add_async(gradient)?.wait()
    }

    /// Sends the push, and does not wait. This caller's later requests come after it.
    pub fn add_async<'a>(&self, gradient: impl AsArray<'a, f32>) -> Result<Pending<()>> {
        self.push(&self.keys(), &self.checked(gradient.into())?)
    }

    /// Replaces the values at once, and gives the solver a fresh start.
    pub fn set<'a>(&self, values: impl AsArray<'a, f32>) -> Result<()> {
        self.replace(&self.keys(), &self.checked(values.into())?)
    }

    fn keys(&self) -> Vec<u64> {
        (0..self.length().div_ceil(self.shared.layout.row_length) as u64).collect()
    }

    fn checked<'a>(&self, values: ArrayView1<'a, f32>) -> Result<Cow<'a, [f32]>> {
        if values.len() != self.length() {
            return Err(invalid(format!("the push has {} values, but the table has {}", values.len(), self.length())));
        }
        let values = values.to_slice().map_or_else(|| values.to_vec().into(), Cow::Borrowed);
        let Some(at) = find_non_finite(&values) else { return Ok(values) };
        Err(invalid(format!("value {at} is {}, so the whole push was refused", values[at])))
    }
}
