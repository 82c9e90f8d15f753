//! The fit of one target, and how good it is.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// From here on Student's quantile is the normal one and a term in 1/n, to ten digits.
const NEARLY_NORMAL_FROM: f64 = 1e5;

/// The fit of one target. Without an intercept, the sums of squares and R² are taken around zero, not the mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Response {
    /// The target's name.
    pub target: String,
    /// The penalty, which is 0 for least squares.
    pub alpha: f64,
    /// It is 0 if none was fitted.
    pub intercept: f64,
    /// One for each column.
    pub coefficients: Vec<f64>,
    /// It is NaN if no intercept was fitted.
    pub intercept_standard_error: f64,
    /// One for each column; NaN for one that least squares left out. For ridge they ignore the bias.
    pub standard_errors: Vec<f64>,
    /// The share of the total sum of squares that is explained.
    pub r_squared: f64,
    /// The root of the mean squared residual.
    pub rmse: f64,
    /// The same over the residual degrees of freedom: the estimate of the noise.
    pub residual_standard_deviation: f64,
    /// Σ(y − ŷ)².
    pub residual_sum_of_squares: f64,
    /// The total less the residual.
    pub regression_sum_of_squares: f64,
    /// Σ(y − mean)².
    pub total_sum_of_squares: f64,
    /// The rows, less the rank or, for ridge, the effective number of parameters.
    pub residual_degrees_of_freedom: f64,
    /// Tests all coefficients against zero.
    pub f_statistic: f64,
}

impl Response {
    /// Each coefficient over its standard error.
    pub fn t_statistics(&self) -> Vec<f64> {
        self.coefficients.iter().zip(&self.standard_errors).map(|(estimate, error)| estimate / error).collect()
    }

    /// The bounds of each coefficient at a level such as 0.95, by Student's t.
    pub fn confidence_intervals(&self, level: f64) -> Vec<[f64; 2]> {
        let reach = self.quantile(level);
        let bounds = |(estimate, error): (&f64, &f64)| [estimate - reach * error, estimate + reach * error];
        self.coefficients.iter().zip(&self.standard_errors).map(bounds).collect()
    }

    /// The same for the intercept.
    pub fn intercept_confidence_interval(&self, level: f64) -> [f64; 2] {
        [-1.0, 1.0].map(|side| self.intercept + side * self.quantile(level) * self.intercept_standard_error)
    }

    fn quantile(&self, level: f64) -> f64 {
        let (share, freedom) = (0.5 + level / 2.0, self.residual_degrees_of_freedom);
        if !(0.0..1.0).contains(&level) || freedom < 1.0 {
            return f64::NAN;
        }
        if freedom >= NEARLY_NORMAL_FROM {
            let normal = Normal::standard().inverse_cdf(share);
            return normal + (normal.powi(3) + normal) / (4.0 * freedom);
        }
        StudentsT::new(0.0, 1.0, freedom).map_or(f64::NAN, |distribution| distribution.inverse_cdf(share))
    }
}
