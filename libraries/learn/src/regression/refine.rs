//! One step of iterative refinement, which recovers the digits that nearly dependent columns cost.

use callsheet::{Result, Task};
use callsheet_files::{Block, Dataset};
use callsheet_kernels::{Residuals, Wide};
use ndarray::{Array1, ArrayView2, s};

use super::LinearModel;
use super::solve::Problem;
use crate::model::with_bias;
use crate::reduce::{merging_task, reduce, rows_of, share};

/// Up to this many products of a value and a coefficient, a second pass takes a few milliseconds.
const PRODUCTS_MAX: f64 = 1e6;

pub fn if_small(model: &mut LinearModel, problem: &Problem<'_>, data: &Dataset) -> Result<()> {
    let (rows, width) = (model.rows() as f64, model.columns.len());
    if (rows + model.dropped_rows() as f64) * (width * model.responses.len()) as f64 > PRODUCTS_MAX {
        return Ok(());
    }
    let (coefficients, intercepts) = model.parameters();
    let parameters = share(data.client(), with_bias(coefficients.t(), intercepts.view()));
    let found = reduce(data, "refining", |_, block| residuals.bind((block, &parameters)), merge_residuals)?;
    let solver = problem.solver(0.0);
    let means = || solver.used.iter().map(|&column| problem.scatter.wide_mean(column));
    for (index, (response, sums)) in model.responses.iter_mut().zip(found.products.rows()).enumerate() {
        let offset = if problem.has_intercept { sums[width] } else { Wide::default() };
        let centred = |(&column, mean): (&usize, Wide)| (sums[column] - mean * offset.rounded()).rounded();
        let gradient: Array1<f64> = solver.used.iter().zip(means()).map(centred).collect();
        let projection = gradient.dot(&solver.sensitivity);
        let step = solver.sensitivity.dot(&projection);
        let moved = means().zip(&step).fold(offset / rows, |left, (mean, &change)| left - mean * change).rounded();
        let intercept = if problem.has_intercept { response.intercept + moved } else { 0.0 };
        let own = coefficients.row(index).select(ndarray::Axis(0), &solver.used) + step;
        let before = sums[width + 1].rounded();
        let square = before - projection.dot(&projection) - offset.rounded().powi(2) / rows;
        // Squares of extreme values are out of range, where the factorisation was not.
        if before.is_normal() && square.is_finite() && intercept.is_finite() && own.iter().all(|x| x.is_finite()) {
            *response = solver.describe(index, &response.target, intercept, own.view(), square.max(0.0).sqrt());
        }
    }
    Ok(())
}

#[callsheet::task(version = "1")]
fn residuals(block: &Block, parameters: ArrayView2<f64>) -> Residuals {
    Residuals::of(rows_of(block), block.targets(), parameters.slice(s![..-1, ..]).t(), parameters.slice(s![-1, ..]))
}

merging_task!(merge_residuals, Residuals);
