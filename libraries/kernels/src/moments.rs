//! Counts, extremes, sums and spreads of columns.

use serde::{Deserialize, Serialize};

use crate::rows::{Csr, Rows};
use crate::vectorised;
use crate::wide::{Wide, link_weight, two_sum};

/// Rows are read twice, this many at a time, so that the second reading is from the cache.
const PANEL_ROWS: usize = 128;
/// The rows whose values pass through a column's totals while those are in registers.
const ROWS_AT_ONCE: usize = 4;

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
    vectorised(
        #[inline(always)]
        || match rows {
            Rows::Dense(_) => of_dense(rows),
            Rows::Sparse(csr) => of_sparse(csr, rows.height() as u64),
        },
    )
}

/// Four columns' totals over a panel.
#[derive(Clone, Copy)]
struct Totals {
    count: [f64; 4],
    minimum: [f64; 4],
    maximum: [f64; 4],
    sum: [f64; 4],
    lost: [f64; 4],
    mean: [f64; 4],
    mean_remainder: [f64; 4],
    squares: [f64; 4],
    spread: [f64; 4],
}

impl Totals {
    const EMPTY: Self = Self {
        count: [0.0; 4],
        minimum: [f64::INFINITY; 4],
        maximum: [f64::NEG_INFINITY; 4],
        sum: [0.0; 4],
        lost: [0.0; 4],
        mean: [0.0; 4],
        mean_remainder: [0.0; 4],
        squares: [0.0; 4],
        spread: [0.0; 4],
    };

    #[inline(always)]
    fn add(&mut self, values: [f64; 4]) {
        for (lane, value) in values.into_iter().enumerate() {
            let (weight, present) = if value.is_nan() { (0.0, 0.0) } else { (1.0, value) };
            let (sum, lost) = two_sum(self.sum[lane], present);
            self.count[lane] += weight;
            self.sum[lane] = sum;
            self.lost[lane] += lost;
            self.squares[lane] += present * present;
            self.minimum[lane] = if value < self.minimum[lane] { value } else { self.minimum[lane] };
            self.maximum[lane] = if value > self.maximum[lane] { value } else { self.maximum[lane] };
        }
    }

    #[inline(always)]
    fn find_means(&mut self) {
        for lane in 0..4 {
            let mean = self.of(lane).mean();
            (self.mean[lane], self.mean_remainder[lane]) = (mean.rounded(), mean.remainder());
        }
    }

    #[inline(always)]
    fn add_spread(&mut self, values: [f64; 4]) {
        for (lane, value) in values.into_iter().enumerate() {
            let distance = (value - self.mean[lane]) - self.mean_remainder[lane];
            self.spread[lane] += if value.is_nan() { 0.0 } else { distance * distance };
        }
    }

    #[inline(always)]
    fn of(&self, lane: usize) -> ColumnMoments {
        ColumnMoments {
            count: self.count[lane] as u64,
            minimum: self.minimum[lane],
            maximum: self.maximum[lane],
            sum: Wide::new(self.sum[lane], self.lost[lane]),
            squares: self.squares[lane],
            spread: self.spread[lane],
        }
    }
}

#[inline(always)]
fn of_dense(rows: Rows<'_>) -> Vec<ColumnMoments> {
    let mut columns = vec![ColumnMoments::empty(); rows.width()];
    let mut totals = vec![Totals::EMPTY; rows.width().div_ceil(4)];
    let (missing, mut panel) = (vec![f64::NAN; rows.width()], Vec::new());
    for first in (0..rows.height()).step_by(PANEL_ROWS) {
        panel.clear();
        panel.extend((first..rows.height().min(first + PANEL_ROWS)).map(|index| rows.row(index).values));
        panel.resize(panel.len().next_multiple_of(ROWS_AT_ONCE), &missing[..]);
        totals.fill(Totals::EMPTY);
        sweep(&panel, &mut totals, Totals::add);
        for totals in &mut totals {
            totals.find_means();
        }
        sweep(&panel, &mut totals, Totals::add_spread);
        for (index, column) in columns.iter_mut().enumerate() {
            column.merge(&totals[index / 4].of(index % 4));
        }
    }
    columns
}

#[inline(always)]
fn sweep(panel: &[&[f64]], totals: &mut [Totals], add: impl Fn(&mut Totals, [f64; 4])) {
    for group in panel.as_chunks::<ROWS_AT_ONCE>().0 {
        let whole = group[0].len() / 4;
        let [a, b, c, d] = group.map(|row| &row.as_chunks::<4>().0[..whole]);
        for (index, totals) in totals[..whole].iter_mut().enumerate() {
            for values in [a[index], b[index], c[index], d[index]] {
                add(totals, values);
            }
        }
        if let Some(last) = totals.get_mut(whole) {
            for row in group {
                let at = |lane: usize| row.get(4 * whole + lane).copied().unwrap_or(f64::NAN);
                add(last, [at(0), at(1), at(2), at(3)]);
            }
        }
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
