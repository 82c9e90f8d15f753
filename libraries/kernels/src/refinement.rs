//! The residuals of a linear fit in twice the precision, from which its last digits are recovered.

use ndarray::{Array2, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::rows::{Rows, is_complete};
use crate::vectorised;
use crate::wide::Wide;

/// Sums over the complete rows. Each response has a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Residuals {
    /// The products of the residuals with each column, with a column of ones, and last with themselves.
    pub products: Array2<Wide>,
}

impl Residuals {
    /// `coefficients` has a row for each response.
    pub fn of<'a>(
        features: Rows<'a>,
        responses: ArrayView2<'a, f64>,
        coefficients: ArrayView2<'_, f64>,
        intercepts: ArrayView1<'_, f64>,
    ) -> Self {
        let width = features.width();
        let mut products = Array2::from_elem((responses.ncols(), width + 2), Wide::default());
        let parts = [features, Rows::Dense(responses)];
        for index in (0..features.height()).filter(|&index| is_complete(&parts, index)) {
            for (response, mut sums) in products.rows_mut().into_iter().enumerate() {
                let (row, slopes) = (features.row(index), coefficients.row(response));
                let mut residual = Wide::from(responses[[index, response]]) - intercepts[response].into();
                vectorised(
                    #[inline(always)]
                    || {
                        row.for_each(|column, value| residual = residual - Wide::from(value) * slopes[column]);
                        row.for_each(|column, value| sums[column] = sums[column] + residual * value);
                    },
                );
                sums[width] = sums[width] + residual;
                sums[width + 1] = sums[width + 1] + residual * residual.rounded();
            }
        }
        Self { products }
    }

    /// Takes in those of other rows.
    pub fn merge(&mut self, other: &Self) {
        self.products.zip_mut_with(&other.products, |own, &other| *own = *own + other);
    }
}
