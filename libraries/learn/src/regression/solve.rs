//! From the triangle of columns and targets to coefficients and their errors.

use callsheet_kernels::{
    Independent, Scatter, Wide, independent_columns, invert_upper, multiply, norm, solve_upper, triangle_of,
};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::Response;

pub struct Problem<'a> {
    pub scatter: &'a Scatter,
    pub has_intercept: bool,
    width: usize,
    /// The R of the columns and then the targets, which are centred if there is an intercept.
    triangle: Array2<f64>,
    independent: Independent,
}

/// The solution for one penalty.
pub struct Solver<'a> {
    problem: &'a Problem<'a>,
    pub alpha: f64,
    /// The columns that have a coefficient.
    pub used: Vec<usize>,
    /// Their coefficients, in a column for each target.
    coefficients: Array2<f64>,
    /// The G for which their covariance is σ²GGᵀ. Without a penalty it is R⁻¹.
    pub sensitivity: Array2<f64>,
    parameters: f64,
}

fn length(vector: ArrayView1<'_, f64>) -> f64 {
    norm(&vector.to_vec())
}

impl<'a> Problem<'a> {
    pub fn new(scatter: &'a Scatter, width: usize, has_intercept: bool) -> Self {
        let triangle = triangle_of(&[scatter.root(has_intercept).view()]);
        let independent = independent_columns(triangle.view(), &scatter.lengths(false)[..width]);
        Self { scatter, has_intercept, width, triangle, independent }
    }

    pub fn dependent(&self) -> impl Iterator<Item = usize> {
        (0..self.width).filter(|index| self.independent.kept.binary_search(index).is_err())
    }

    pub fn solver(&self, alpha: f64) -> Solver<'_> {
        let solve = |matrix: ArrayView2<'_, f64>, count: usize| {
            let (upper, right) = matrix.slice(s![..count, ..]).split_at(Axis(1), count);
            (solve_upper(upper, right), invert_upper(upper))
        };
        if alpha == 0.0 {
            let used = self.independent.kept.clone();
            let (coefficients, sensitivity) = solve(self.independent.matrix.view(), used.len());
            return Solver { problem: self, alpha, parameters: used.len() as f64, used, coefficients, sensitivity };
        }
        let mut penalty = Array2::zeros((self.width, self.triangle.ncols()));
        penalty.diag_mut().fill(alpha.sqrt());
        let (coefficients, inverse) = solve(triangle_of(&[self.triangle.view(), penalty.view()]).view(), self.width);
        let shrinking = multiply(self.triangle.slice(s![..self.width, ..self.width]), inverse.view());
        let (sensitivity, parameters) = (multiply(inverse.view(), shrinking.t()), shrinking.pow2().sum());
        Solver { problem: self, alpha, used: (0..self.width).collect(), coefficients, sensitivity, parameters }
    }
}

impl Solver<'_> {
    pub fn respond(&self, index: usize, target: &str) -> Response {
        let Problem { scatter, triangle, width, independent, has_intercept } = self.problem;
        let own = self.coefficients.column(index);
        let residual = if self.alpha == 0.0 {
            length(independent.matrix.slice(s![own.len().., own.len() + index]))
        } else {
            length((triangle.slice(s![.., ..*width]).dot(&own) - triangle.column(width + index)).view())
        };
        let explained = |left: Wide, (&column, &slope): (&usize, &f64)| left - scatter.wide_mean(column) * slope;
        let offset = self.used.iter().zip(own).fold(scatter.wide_mean(width + index), explained).rounded();
        let intercept = if *has_intercept { offset } else { 0.0 };
        self.describe(index, target, intercept, own, residual)
    }

    /// `residual` is the length of the vector of residuals.
    pub fn describe(
        &self,
        index: usize,
        target: &str,
        intercept: f64,
        own: ArrayView1<f64>,
        residual: f64,
    ) -> Response {
        let Problem { scatter, triangle, width, has_intercept, .. } = self.problem;
        let (rows, total) = (scatter.count() as f64, length(triangle.column(width + index)));
        let freedom = (rows - self.parameters - f64::from(*has_intercept)).max(0.0);
        let noise = if freedom > 0.0 { residual / freedom.sqrt() } else { f64::NAN };
        let (mut coefficients, mut standard_errors) = (vec![0.0; *width], vec![f64::NAN; *width]);
        for (position, &column) in self.used.iter().enumerate() {
            coefficients[column] = own[position] + 0.0;
            standard_errors[column] = noise * length(self.sensitivity.row(position));
        }
        let means: Array1<f64> = self.used.iter().map(|&column| scatter.wide_mean(column).rounded()).collect();
        let leverage = length(means.dot(&self.sensitivity).view()).hypot(rows.sqrt().recip());
        let explained = (total - residual) * (total + residual);
        Response {
            target: target.to_owned(),
            alpha: self.alpha,
            intercept,
            coefficients,
            intercept_standard_error: if *has_intercept { noise * leverage } else { f64::NAN },
            standard_errors,
            r_squared: 1.0 - (residual / total).powi(2),
            rmse: residual / rows.sqrt(),
            residual_standard_deviation: noise,
            residual_sum_of_squares: residual * residual,
            regression_sum_of_squares: explained,
            total_sum_of_squares: total * total,
            residual_degrees_of_freedom: freedom,
            f_statistic: explained / self.parameters / (noise * noise),
        }
    }

    pub fn covariance(&self, noise: f64) -> Array2<f64> {
        let scaled = &self.sensitivity * noise;
        let mut covariance = Array2::from_elem([self.problem.width; 2], f64::NAN);
        for ((row, column), &value) in multiply(scaled.view(), scaled.t()).indexed_iter() {
            covariance[[self.used[row], self.used[column]]] = value;
        }
        covariance
    }
}
