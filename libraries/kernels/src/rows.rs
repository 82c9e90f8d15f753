//! One view of dense and sparse rows.

use ndarray::{ArrayView2, Axis};

use crate::vectorised;

/// Compressed sparse rows. Within a row, the indices rise strictly.
#[derive(Clone, Copy)]
pub struct Csr<'a> {
    /// Where each row starts, and where the last one ends.
    pub offsets: &'a [usize],
    /// The column of each value.
    pub indices: &'a [u32],
    /// The values that are stored. The others are zero.
    pub values: &'a [f64],
    /// The number of columns.
    pub width: usize,
}

/// Rows of numbers, in which NaN is a missing value.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// Each row must be contiguous.
    Dense(ArrayView2<'a, f64>),
    /// See [`Csr`].
    Sparse(Csr<'a>),
}

/// The stored values of one row.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// `None` if every column is stored.
    pub(crate) indices: Option<&'a [u32]>,
    pub(crate) values: &'a [f64],
}

impl<'a> Rows<'a> {
    /// The number of rows.
    #[inline(always)]
    pub fn height(&self) -> usize {
        match self {
            Self::Dense(array) => array.nrows(),
            Self::Sparse(csr) => csr.offsets.len().saturating_sub(1),
        }
    }

    /// The number of columns.
    #[inline(always)]
    pub fn width(&self) -> usize {
        match self {
            Self::Dense(array) => array.ncols(),
            Self::Sparse(csr) => csr.width,
        }
    }

    /// One row.
    #[inline(always)]
    pub fn row(&self, index: usize) -> Row<'a> {
        match *self {
            Self::Dense(array) if array.is_empty() => Row { indices: None, values: &[] },
            Self::Dense(array) => {
                let values = array.index_axis_move(Axis(0), index).to_slice().expect("dense rows are contiguous");
                Row { indices: None, values }
            }
            Self::Sparse(csr) => {
                let span = csr.offsets[index]..csr.offsets[index + 1];
                Row { indices: Some(&csr.indices[span.clone()]), values: &csr.values[span] }
            }
        }
    }

    /// The number of rows in which no value is missing.
    pub fn complete_count(&self) -> usize {
        vectorised(
            #[inline(always)]
            || (0..self.height()).filter(|&index| self.row(index).is_complete()).count(),
        )
    }

    /// The column of the first value that is below `lowest`, or infinite.
    pub fn column_outside(&self, lowest: f64) -> Option<usize> {
        let is_outside = |value: &f64| (*value < lowest) | (*value > f64::MAX);
        let has_one = |row: &Row<'_>| row.values.iter().fold(false, |found, value| found | is_outside(value));
        let row = (0..self.height()).map(|index| self.row(index)).find(has_one)?;
        let at = row.values.iter().position(is_outside)?;
        Some(row.indices.map_or(at, |indices| indices[at] as usize))
    }
}

impl Row<'_> {
    /// Whether no value is missing.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        !self.values.iter().fold(false, |found, value| found | value.is_nan())
    }

    /// Calls `visit` with the column and value of each stored value.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, f64)) {
        match self.indices {
            None => self.values.iter().enumerate().for_each(|(column, &value)| visit(column, value)),
            Some(indices) => indices.iter().zip(self.values).for_each(|(&at, &value)| visit(at as usize, value)),
        }
    }

    #[inline(always)]
    pub(crate) fn add_to(&self, sums: &mut [f64]) {
        match self.indices {
            None => add_scaled(sums, 1.0, self.values),
            Some(_) => self.for_each(|column, value| sums[column] += value),
        }
    }
}

/// Whether a row is complete in each of the parts, which stand side by side.
#[inline(always)]
pub(crate) fn is_complete(parts: &[Rows<'_>], index: usize) -> bool {
    for part in parts {
        if !part.row(index).is_complete() {
            return false;
        }
    }
    true
}

/// Visits the stored values of a row of parts that stand side by side.
#[inline(always)]
pub(crate) fn for_each_across(parts: &[Rows<'_>], index: usize, mut visit: impl FnMut(usize, f64)) {
    let mut first = 0;
    for part in parts {
        part.row(index).for_each(|column, value| visit(first + column, value));
        first += part.width();
    }
}

#[inline(always)]
pub(crate) fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += factor * source;
    }
}

/// Sums a term of each pair, in eight strands that the compiler can keep in vectors.
#[inline(always)]
pub(crate) fn sum_pairs(left: &[f64], right: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut strands = [0.0; 8];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..8 {
            strands[lane] += term(left[lane], right[lane]);
        }
    }
    let mut rest = 0.0;
    for (&left, &right) in left_rest.iter().zip(right_rest) {
        rest += term(left, right);
    }
    // Left to see this last step, the compiler fits the loop above to it, and uses vectors of two.
    let [a, b, c, d, e, f, g, h] = std::hint::black_box(strands);
    (((a + e) + (c + g)) + ((b + f) + (d + h))) + rest
}

#[inline(always)]
pub(crate) fn dot(left: &[f64], right: &[f64]) -> f64 {
    sum_pairs(left, right, |left, right| left * right)
}
