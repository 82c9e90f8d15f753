//! Consecutive rows of a table, in memory.

mod csr;
mod labels;

use std::borrow::Cow;

use callsheet::{Error, Result};
pub use csr::Csr;
pub use labels::Labels;
pub(crate) use labels::LabelsBuilder;
use ndarray::{Array2, ArrayView2, Axis, CowArray, Ix2};
use serde::{Deserialize, Serialize};

use crate::{invalid, raw};

/// The numbers of a [`Block`]. A missing one is NaN.
///
/// It will not gain variants: code that computes on a block has to handle each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Values {
    /// Every value. In a block they lie in row order.
    Dense(#[serde(with = "raw::matrix")] Array2<f64>),
    /// Those that are not zero.
    Sparse(Csr),
}

impl From<Array2<f64>> for Values {
    fn from(dense: Array2<f64>) -> Self {
        Self::Dense(dense)
    }
}

impl From<Csr> for Values {
    fn from(sparse: Csr) -> Self {
        Self::Sparse(sparse)
    }
}

/// Consecutive rows of a table, maybe none: their values, and the targets and labels that were asked for.
///
/// A task that takes a `&Block` reads it where it is stored. Between processes its numbers go as raw memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Block {
    values: Values,
    #[serde(with = "raw::matrix")]
    targets: Array2<f64>,
    labels: Vec<Labels>,
}

#[derive(Deserialize)]
struct Unchecked {
    values: Values,
    #[serde(with = "raw::matrix")]
    targets: Array2<f64>,
    labels: Vec<Labels>,
}

impl TryFrom<Unchecked> for Block {
    type Error = Error;

    fn try_from(parts: Unchecked) -> Result<Self> {
        parts.labels.into_iter().try_fold(Self::new(parts.values).with_targets(parts.targets)?, Self::with_labels)
    }
}

fn in_row_order(matrix: Array2<f64>) -> Array2<f64> {
    if matrix.is_standard_layout() { matrix } else { matrix.as_standard_layout().into_owned() }
}

impl Block {
    /// A block of an `Array2<f64>` or a [`Csr`], without targets or labels.
    pub fn new(values: impl Into<Values>) -> Self {
        let (rows, values) = match values.into() {
            Values::Dense(dense) => (dense.nrows(), Values::Dense(in_row_order(dense))),
            Values::Sparse(sparse) => (sparse.rows(), Values::Sparse(sparse)),
        };
        Self { values, targets: Array2::zeros((rows, 0)), labels: Vec::new() }
    }

    /// Sets the numeric targets: a row for each row, and a column for each target.
    pub fn with_targets(self, targets: Array2<f64>) -> Result<Self> {
        self.check_length(targets.nrows(), "targets")?;
        Ok(Self { targets: in_row_order(targets), ..self })
    }

    /// Adds a column of labels.
    pub fn with_labels(mut self, labels: Labels) -> Result<Self> {
        self.check_length(labels.len(), "labels")?;
        self.labels.push(labels);
        Ok(self)
    }

    fn check_length(&self, length: usize, what: &str) -> Result<()> {
        if length == self.rows() {
            return Ok(());
        }
        Err(invalid(format!("there are {} rows but {length} {what}; give one for each row", self.rows())))
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.targets.nrows()
    }

    /// How many columns its values have.
    pub fn columns(&self) -> usize {
        match &self.values {
            Values::Dense(dense) => dense.ncols(),
            Values::Sparse(sparse) => sparse.columns(),
        }
    }

    /// The columns that [`Schema::columns`](crate::Schema::columns) names.
    pub fn values(&self) -> &Values {
        &self.values
    }

    /// The columns that [`Schema::targets`](crate::Schema::targets) names, in row order.
    pub fn targets(&self) -> ArrayView2<'_, f64> {
        self.targets.view()
    }

    /// The columns that [`Schema::labels`](crate::Schema::labels) names.
    pub fn labels(&self) -> &[Labels] {
        &self.labels
    }

    /// Its values, targets and labels.
    pub fn into_parts(self) -> (Values, Array2<f64>, Vec<Labels>) {
        (self.values, self.targets, self.labels)
    }

    /// The values with their zeros written out. Dense ones are not copied.
    pub fn to_dense(&self) -> CowArray<'_, f64, Ix2> {
        match &self.values {
            Values::Dense(dense) => dense.view().into(),
            Values::Sparse(sparse) => sparse.to_dense().into(),
        }
    }

    /// A copy of these rows, in this order.
    ///
    /// # Panics
    /// If it has no such row.
    pub fn select_rows(&self, rows: &[usize]) -> Self {
        let select = |matrix: &Array2<f64>| in_row_order(matrix.select(Axis(0), rows));
        let values = match &self.values {
            Values::Dense(dense) => Values::Dense(select(dense)),
            Values::Sparse(sparse) => Values::Sparse(sparse.select_rows(rows)),
        };
        let labels = self.labels.iter().map(|labels| labels.select_rows(rows)).collect();
        Self { values, targets: select(&self.targets), labels }
    }

    /// Whether the row has all its values, targets and labels. An infinite number is not missing.
    pub fn is_complete(&self, row: usize) -> bool {
        let values = match &self.values {
            Values::Dense(dense) => dense.row(row).to_slice().unwrap_or_default(),
            Values::Sparse(sparse) => sparse.row(row).1,
        };
        !has_missing(values)
            && !has_missing(self.targets.row(row).to_slice().unwrap_or_default())
            && self.labels.iter().all(|labels| labels.get(row).is_some())
    }

    /// The [complete](Self::is_complete) rows. Nothing is copied if all are.
    pub fn complete_rows(&self) -> Cow<'_, Self> {
        let rows: Vec<usize> = (0..self.rows()).filter(|&row| self.is_complete(row)).collect();
        if rows.len() == self.rows() { Cow::Borrowed(self) } else { Cow::Owned(self.select_rows(&rows)) }
    }
}

/// It does not stop at the first, so that it compiles to vector instructions.
fn has_missing(values: &[f64]) -> bool {
    values.iter().fold(false, |found, value| found | value.is_nan())
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn rows_that_lack_a_value_a_target_or_a_label_are_incomplete() {
        let dense = array![[1.0, 0.0], [f64::NAN, 2.0], [0.0, 3.0], [4.0, 0.0], [0.0, f64::INFINITY]];
        for values in [Values::from(Csr::from_dense(dense.view())), Values::from(dense)] {
            let labels = [Some("a"), Some("b"), Some("c"), None, Some("d")].into_iter().collect();
            let block = Block::new(values).with_targets(array![[1.0], [2.0], [f64::NAN], [4.0], [5.0]]).unwrap();
            let kept = block.with_labels(labels).unwrap().complete_rows().into_owned();
            assert_eq!(kept.to_dense(), array![[1.0, 0.0], [0.0, f64::INFINITY]]);
            assert_eq!(kept.targets(), array![[1.0], [5.0]]);
            assert_eq!(kept.labels()[0].names(), ["a", "d"]);
            assert_eq!(rmp_serde::from_slice::<Block>(&rmp_serde::to_vec_named(&kept).unwrap()).unwrap(), kept);
        }
    }

    #[test]
    fn sparse_rows_are_checked_sorted_and_summed() {
        let sparse = Csr::new(3, vec![0, 3, 3], vec![2, 0, 2], vec![1.0, 2.0, 4.0]).unwrap();
        assert_eq!(sparse.row(0), (&[0, 2][..], &[2.0, 5.0][..]));
        assert_eq!(sparse.rows(), 2);
        assert!(Csr::new(2, vec![0, 1], vec![2], vec![1.0]).is_err());
        assert!(Csr::new(2, vec![0, 2, 1], vec![0], vec![1.0]).is_err());
        assert!(Csr::new(2, vec![], vec![], vec![]).is_err());
    }
}
