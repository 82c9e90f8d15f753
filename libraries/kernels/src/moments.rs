//! Counts, extremes, sums and spreads of columns.

use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};

use crate::prefetch;
use crate::rows::{Csr, Rows};
use crate::wide::{Wide, link_weight};

/// Rows are read twice, this many at a time, so that the second reading is from the cache.
const PANEL_ROWS: usize = 192;

/// What is kept of the values of one column.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnMoments {
    /// The values that are not missing.
    pub count: u64,
    /// Infinite, if there are none.
    pub minimum: f64,
    /// Negatively infinite, if there are none.
    pub maximum: f64,
    /// Their sum.
    pub sum: Wide,
    /// The sum of their squares.
    pub squares: f64,
    /// The sum of their squared distances from their mean.
    pub spread: f64,
}

impl ColumnMoments {
    /// Those of no values.
    pub fn empty() -> Self {
        Self {
            count: 0,
            minimum: f64::INFINITY,
            maximum: f64::NEG_INFINITY,
            sum: Wide::default(),
            squares: 0.0,
            spread: 0.0,
        }
    }

    /// NaN, if there are no values.
    #[inline(always)]
    pub fn mean(&self) -> Wide {
        self.sum / self.count as f64
    }

    /// Takes in those of other values.
    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        if self.count > 0 && other.count > 0 {
            let gap = (other.mean() - self.mean()).rounded();
            self.spread += gap * gap * link_weight(self.count as f64, other.count as f64);
        }
        self.count = self.count.saturating_add(other.count);
        self.minimum = self.minimum.min(other.minimum);
        self.maximum = self.maximum.max(other.maximum);
        self.sum = self.sum + other.sum;
        self.squares += other.squares;
        self.spread += other.spread;
    }
}

/// The moments of each column, with missing values skipped.
pub fn column_moments(rows: Rows<'_>) -> Vec<ColumnMoments> {
    struct Measure<'a>(Rows<'a>);
    impl WithSimd for Measure<'_> {
        type Output = Vec<ColumnMoments>;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
            match self.0 {
                Rows::Dense(_) => of_dense(simd, self.0),
                Rows::Sparse(csr) => of_sparse(csr, self.0.height() as u64),
            }
        }
    }
    Arch::new().dispatch(Measure(rows))
}

#[inline(always)]
fn of_dense<S: Simd>(simd: S, rows: Rows<'_>) -> Vec<ColumnMoments> {
    let (mut columns, mut panel) = (vec![ColumnMoments::empty(); rows.width()], Vec::new());
    for first in (0..rows.height()).step_by(PANEL_ROWS) {
        panel.clear();
        panel.extend((first..rows.height().min(first + PANEL_ROWS)).map(|index| rows.row(index).values));
        let mut ahead = panel[panel.len() - 1].as_ptr_range().end;
        for (own, start) in columns.chunks_mut(S::F64_LANES).zip((0..).step_by(S::F64_LANES)) {
            if own.len() == S::F64_LANES {
                add_strip::<S, true>(simd, &panel, start, own, ahead);
            } else {
                add_strip::<S, false>(simd, &panel, start, own, ahead);
            }
            ahead = ahead.wrapping_add(panel.len() * S::F64_LANES);
        }
    }
    columns
}

#[inline(always)]
fn load<S: Simd, const IS_WHOLE: bool>(simd: S, row: &[f64], start: usize) -> S::f64s {
    match IS_WHOLE {
        true => bytemuck::pod_read_unaligned(bytemuck::cast_slice(&row[start..start + S::F64_LANES])),
        false => simd.partial_load_f64s(&row[start..]),
    }
}

#[inline(always)]
fn lane<S: Simd>(vector: S::f64s, index: usize) -> f64 {
    bytemuck::cast_slice(&[vector])[index]
}

/// Takes in a panel's values of one vector of columns, and meanwhile fetches as many of the next panel from `ahead`.
#[inline(always)]
fn add_strip<S: Simd, const IS_WHOLE: bool>(
    simd: S,
    panel: &[&[f64]],
    start: usize,
    columns: &mut [ColumnMoments],
    mut ahead: *const f64,
) {
    let [zero, one] = [simd.splat_f64s(0.0), simd.splat_f64s(1.0)];
    let [mut count, mut sum, mut lost, mut squares, mut spread] = [zero; 5];
    let [mut minimum, mut maximum] = [simd.splat_f64s(f64::INFINITY), simd.splat_f64s(f64::NEG_INFINITY)];
    for row in panel {
        prefetch(ahead);
        ahead = ahead.wrapping_add(S::F64_LANES / 2);
        let value = load::<S, IS_WHOLE>(simd, row, start);
        let is_there = simd.equal_f64s(value, value);
        let present = simd.select_f64s(is_there, value, zero);
        // As in `Wide`, what each addition rounds away is kept.
        let next = simd.add_f64s(sum, present);
        let taken = simd.sub_f64s(next, sum);
        let error = simd.add_f64s(simd.sub_f64s(sum, simd.sub_f64s(next, taken)), simd.sub_f64s(present, taken));
        (sum, lost) = (next, simd.add_f64s(lost, error));
        count = simd.select_f64s(is_there, simd.add_f64s(count, one), count);
        squares = simd.mul_add_e_f64s(present, present, squares);
        minimum = simd.select_f64s(simd.less_than_f64s(value, minimum), value, minimum);
        maximum = simd.select_f64s(simd.less_than_f64s(maximum, value), value, maximum);
    }
    let total = |index| Wide::new(lane::<S>(sum, index), lane::<S>(lost, index));
    let mut means = [zero; 2];
    for index in 0..S::F64_LANES {
        let (mean, parts) = (total(index) / lane::<S>(count, index), bytemuck::cast_slice_mut(&mut means));
        (parts[index], parts[S::F64_LANES + index]) = (mean.rounded(), mean.remainder());
    }
    for row in panel {
        prefetch(ahead);
        ahead = ahead.wrapping_add(S::F64_LANES / 2);
        let value = load::<S, IS_WHOLE>(simd, row, start);
        let distance = simd.sub_f64s(simd.sub_f64s(value, means[0]), means[1]);
        let distance = simd.select_f64s(simd.equal_f64s(value, value), distance, zero);
        spread = simd.mul_add_e_f64s(distance, distance, spread);
    }
    for (index, column) in columns.iter_mut().enumerate() {
        column.merge(&ColumnMoments {
            count: lane::<S>(count, index) as u64,
            minimum: lane::<S>(minimum, index),
            maximum: lane::<S>(maximum, index),
            sum: total(index),
            squares: lane::<S>(squares, index),
            spread: lane::<S>(spread, index),
        });
    }
}

#[inline(always)]
fn of_sparse(csr: Csr<'_>, height: u64) -> Vec<ColumnMoments> {
    let mut columns = vec![ColumnMoments::empty(); csr.width];
    let mut zeros = vec![height; csr.width];
    let stored = || csr.indices.iter().map(|&index| index as usize).zip(csr.values.iter().copied());
    for (index, value) in stored() {
        zeros[index] -= 1;
        let column = &mut columns[index];
        if !value.is_nan() {
            column.count += 1;
            column.minimum = column.minimum.min(value);
            column.maximum = column.maximum.max(value);
            column.sum = column.sum + value.into();
            column.squares += value * value;
        }
    }
    let means: Vec<_> = columns.iter().map(ColumnMoments::mean).collect();
    for (index, value) in stored().filter(|(_, value)| !value.is_nan()) {
        columns[index].spread += ((value - means[index].rounded()) - means[index].remainder()).powi(2);
    }
    for (column, count) in columns.iter_mut().zip(zeros).filter(|(_, count)| *count > 0) {
        column.merge(&ColumnMoments { count, minimum: 0.0, maximum: 0.0, ..ColumnMoments::empty() });
    }
    columns
}
