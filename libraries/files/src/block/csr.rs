//! Compressed sparse rows.

use callsheet::{Error, Result};
use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::{invalid, raw};

/// A sparse matrix, stored by rows. Within a row the column indices rise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Csr {
    columns: usize,
    #[serde(with = "raw")]
    offsets: Vec<usize>,
    #[serde(with = "raw")]
    indices: Vec<u32>,
    #[serde(with = "raw")]
    values: Vec<f64>,
}

#[derive(Deserialize)]
struct Unchecked {
    columns: usize,
    #[serde(with = "raw")]
    offsets: Vec<usize>,
    #[serde(with = "raw")]
    indices: Vec<u32>,
    #[serde(with = "raw")]
    values: Vec<f64>,
}

impl TryFrom<Unchecked> for Csr {
    type Error = Error;

    fn try_from(parts: Unchecked) -> Result<Self> {
        Self::new(parts.columns, parts.offsets, parts.indices, parts.values)
    }
}

impl Csr {
    /// Takes what SciPy calls `indptr`, `indices` and `data`. Rows are sorted, and repeated entries summed.
    pub fn new(columns: usize, offsets: Vec<usize>, indices: Vec<u32>, values: Vec<f64>) -> Result<Self> {
        let spans_all = offsets.first() == Some(&0) && offsets.last() == Some(&values.len());
        if !spans_all || !offsets.is_sorted() || indices.len() != values.len() {
            return Err(invalid(format!(
                "a sparse matrix of {} values needs as many indices, and row offsets that rise from 0 to that number",
                values.len()
            )));
        }
        if let Some(index) = indices.iter().max().filter(|&&index| index as usize >= columns) {
            return Err(invalid(format!(
                "a sparse matrix of {columns} columns has an entry in column {index}, from 0"
            )));
        }
        let matrix = Self { columns, offsets, indices, values };
        let rises = (0..matrix.rows()).all(|row| matrix.row(row).0.is_sorted_by(|a, b| a < b));
        Ok(if rises { matrix } else { matrix.sorted() })
    }

    fn empty(columns: usize) -> Self {
        Self { columns, offsets: vec![0], indices: Vec::new(), values: Vec::new() }
    }

    fn push_row(&mut self, entries: impl IntoIterator<Item = (u32, f64)>) {
        for (index, value) in entries {
            self.indices.push(index);
            self.values.push(value);
        }
        self.offsets.push(self.values.len());
    }

    fn entries(&self, row: usize) -> impl Iterator<Item = (u32, f64)> {
        let (indices, values) = self.row(row);
        indices.iter().copied().zip(values.iter().copied())
    }

    fn sorted(&self) -> Self {
        let mut sorted = Self::empty(self.columns);
        for row in 0..self.rows() {
            let mut entries: Vec<_> = self.entries(row).collect();
            entries.sort_by_key(|entry| entry.0);
            let sum = |same: &[(u32, f64)]| (same[0].0, same.iter().map(|entry| entry.1).sum());
            sorted.push_row(entries.chunk_by(|a, b| a.0 == b.0).map(sum));
        }
        sorted
    }

    /// Keeps the values that are not zero.
    pub fn from_dense(dense: ArrayView2<f64>) -> Self {
        let mut sparse = Self::empty(dense.ncols());
        for row in dense.rows() {
            sparse.push_row((0..).zip(row.iter().copied()).filter(|&(_, value)| value != 0.0));
        }
        sparse
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// How many columns it has.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The column indices and the values of one row.
    #[inline]
    pub fn row(&self, row: usize) -> (&[u32], &[f64]) {
        let span = self.offsets[row]..self.offsets[row + 1];
        (&self.indices[span.clone()], &self.values[span])
    }

    /// Where each row starts among the entries, and where the last one ends.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// The column of each entry, from 0.
    pub fn indices(&self) -> &[u32] {
        &self.indices
    }

    /// The value of each entry.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The same matrix with its zeros written out.
    pub fn to_dense(&self) -> Array2<f64> {
        let mut dense = Array2::zeros((self.rows(), self.columns));
        for row in 0..self.rows() {
            self.entries(row).for_each(|(column, value)| dense[[row, column as usize]] = value);
        }
        dense
    }

    pub(crate) fn select_rows(&self, rows: &[usize]) -> Self {
        let mut selected = Self::empty(self.columns);
        rows.iter().for_each(|&row| selected.push_row(self.entries(row)));
        selected
    }
}
