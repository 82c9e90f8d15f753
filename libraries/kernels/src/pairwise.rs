//! Cross-products where values are missing: each pair of columns has the rows in which both are there.

use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

use crate::algebra::multiply;
use crate::panel::{PANEL_ROWS, Panel};
use crate::rows::{Rows, is_complete};
use crate::wide::link_weight;

/// One column, in the rows that it shares with another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Share {
    count: f64,
    mean: f64,
    spread: f64,
    /// The centred product with the other column.
    product: f64,
}

/// See the module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairwise(Array2<Share>);

impl Pairwise {
    /// Those of the rows that are not complete, if there are any.
    pub fn of_incomplete(rows: Rows<'_>) -> Option<Self> {
        let incomplete: Vec<_> = (0..rows.height()).filter(|&index| !is_complete(&[rows], index)).collect();
        let mut panel = Panel::new(incomplete.len(), rows.width());
        let of_chunk = |chosen| {
            panel.load(&[rows], chosen);
            Self::of_rows(panel.view().to_owned())
        };
        incomplete.chunks(PANEL_ROWS).map(of_chunk).reduce(|mut all, next| {
            all.merge(&next);
            all
        })
    }

    fn of_rows(mut values: Array2<f64>) -> Self {
        let present = values.mapv(|value| f64::from(!value.is_nan()));
        let mut origins = Vec::new();
        for mut column in values.columns_mut() {
            // The median is one of the values, so a constant column becomes exactly zero.
            let mut known: Vec<_> = column.iter().copied().filter(|value| !value.is_nan()).collect();
            let middle = known.len() / 2;
            let origin = if known.is_empty() { 0.0 } else { *known.select_nth_unstable_by(middle, f64::total_cmp).1 };
            column.mapv_inplace(|value| if value.is_nan() { 0.0 } else { value - origin });
            origins.push(origin);
        }
        let over_shared = |terms: &Array2<f64>| multiply(terms.t(), present.view());
        let (counts, sums, squares) = (over_shared(&present), over_shared(&values), over_shared(&values.pow2()));
        let products = multiply(values.t(), values.view());
        Self(Array2::from_shape_fn(counts.dim(), |at @ (own, other)| {
            let (count, offset) = (counts[at], sums[at] / counts[at]);
            if count == 0.0 {
                return Share::default();
            }
            let spread = squares[at] - offset * sums[at];
            let is_constant = spread <= 4.0 * count * f64::EPSILON * squares[at];
            let (spread, product) =
                if is_constant { (0.0, 0.0) } else { (spread, products[at] - offset * sums[[other, own]]) };
            Share { count, mean: origins[own] + offset, spread, product }
        }))
    }

    pub(crate) fn of_complete(count: u64, means: &Array1<f64>, upper: &Array2<f64>) -> Self {
        Self(Array2::from_shape_fn(upper.dim(), |(own, other)| Share {
            count: count as f64,
            mean: if count > 0 { means[own] } else { 0.0 },
            spread: upper[[own, own]],
            product: upper[[own.min(other), own.max(other)]],
        }))
    }

    /// Takes in those of other rows.
    pub fn merge(&mut self, other: &Self) {
        let gaps = Array2::from_shape_fn(self.0.dim(), |at| other.0[at].mean - self.0[at].mean);
        ndarray::azip!((own in &mut self.0, new in &other.0, &gap in &gaps, &partner_gap in gaps.t()) {
            if own.count == 0.0 {
                *own = *new;
            } else if new.count > 0.0 {
                let weight = link_weight(own.count, new.count);
                own.count += new.count;
                own.mean += gap * (new.count / own.count);
                own.spread += new.spread + weight * gap * gap;
                own.product += new.product + weight * gap * partner_gap;
            }
        });
    }

    /// Whether it is for so many columns.
    pub fn has_width(&self, width: usize) -> bool {
        self.0.dim() == (width, width)
    }

    /// The number of rows that each pair shares.
    pub fn counts(&self) -> Array2<u64> {
        self.0.mapv(|share| share.count as u64)
    }

    /// Each column's mean, or NaN.
    pub fn means(&self) -> Array1<f64> {
        self.0.diag().mapv(|share| if share.count > 0.0 { share.mean } else { f64::NAN })
    }

    /// The sample covariances. A pair with fewer than two rows has NaN.
    pub fn covariance(&self) -> Array2<f64> {
        self.symmetric(|own, _, _| own.product / (own.count - 1.0))
    }

    /// Pearson's correlations. A pair in which a column is constant has NaN.
    pub fn correlation(&self) -> Array2<f64> {
        self.symmetric(|own, other, is_diagonal| {
            let scale = own.spread.sqrt() * other.spread.sqrt();
            match scale > 0.0 {
                true if is_diagonal => 1.0,
                true => (own.product / scale).clamp(-1.0, 1.0),
                false => f64::NAN,
            }
        })
    }

    fn symmetric(&self, figure: fn(Share, Share, bool) -> f64) -> Array2<f64> {
        Array2::from_shape_fn(self.0.dim(), |(row, column)| {
            let (low, high) = (row.min(column), row.max(column));
            let own = self.0[[low, high]];
            if own.count < 2.0 { f64::NAN } else { figure(own, self.0[[high, low]], low == high) }
        })
    }
}
