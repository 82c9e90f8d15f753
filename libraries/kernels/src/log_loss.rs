//! The log loss of a linear classifier, with its first and second derivatives.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use serde::{Deserialize, Serialize};

use crate::algebra::{add_products, multiply};
use crate::rows::{Row, Rows, add_scaled};
use crate::vectorised;

/// Dense rows are taken about this many numbers at a time, so that they are still in the cache for the gradient.
const CHUNK_VALUES: usize = 1 << 15;
const CHUNK_ROWS_MIN: usize = 64;
/// A row that is classed with certainty still counts for this much, so that no column is without curvature.
const BEND_MIN: f64 = 1e-16;

/// Which second derivatives are wanted. Those between the weights of two outputs never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Curvature {
    /// None.
    None,
    /// One for each weight, laid out as those are.
    Diagonal,
    /// For each output, a square of the inputs, of which the upper triangle is filled.
    Full,
}

/// The sum of the rows' losses, its gradient and its curvature. `weights` has a row for each input, and a column for
/// each output. `classes` are whole numbers.
pub fn log_loss(
    rows: Rows<'_>,
    classes: &[f64],
    weights: ArrayView2<'_, f64>,
    curvature: Curvature,
) -> (f64, Vec<f64>, Vec<f64>) {
    let (inputs, outputs) = weights.dim();
    let size = match curvature {
        Curvature::None => 0,
        Curvature::Diagonal => weights.len(),
        Curvature::Full => weights.len() * inputs,
    };
    let mut sums = Sums { curvature, loss: 0.0, gradient: vec![0.0; weights.len()], bends: vec![0.0; size] };
    match rows {
        Rows::Dense(array) => {
            let height = (CHUNK_VALUES / inputs.max(outputs)).max(CHUNK_ROWS_MIN);
            for (chunk, classes) in array.axis_chunks_iter(Axis(0), height).zip(classes.chunks(height)) {
                sums.add_dense(chunk, classes, weights);
            }
        }
        Rows::Sparse(_) => {
            let (weights, mut scores) = (weights.to_slice().expect("they are in row order"), vec![0.0; outputs]);
            vectorised(
                #[inline(always)]
                || {
                    for (index, &class) in classes.iter().enumerate() {
                        // With a length that the compiler knows, the loops over the outputs vanish.
                        match outputs {
                            1 => sums.add_sparse(rows.row(index), class as usize, weights, &mut [0.0]),
                            _ => sums.add_sparse(rows.row(index), class as usize, weights, &mut scores),
                        }
                    }
                },
            );
        }
    }
    (sums.loss, sums.gradient, sums.bends)
}

struct Sums {
    curvature: Curvature,
    loss: f64,
    gradient: Vec<f64>,
    bends: Vec<f64>,
}

/// `p·(1 − p)`, from the gradient of a score, which is `p` or `p − 1`.
#[inline(always)]
fn bend(error: f64) -> f64 {
    (error.abs() * (1.0 - error.abs())).max(BEND_MIN)
}

impl Sums {
    fn add_dense(&mut self, rows: ArrayView2<'_, f64>, classes: &[f64], weights: ArrayView2<'_, f64>) {
        let ((inputs, outputs), mut errors) = (weights.dim(), multiply(rows, weights));
        for (scores, &class) in errors.as_slice_mut().expect("it is in row order").chunks_mut(outputs).zip(classes) {
            self.loss += score_to_gradient(scores, class as usize);
        }
        let add =
            |sums: &mut [f64], more: ndarray::Array2<f64>| add_scaled(sums, 1.0, &more.into_raw_vec_and_offset().0);
        add(&mut self.gradient, multiply(rows.t(), errors.view()));
        match self.curvature {
            Curvature::None => {}
            Curvature::Diagonal => add(&mut self.bends, multiply(rows.pow2().t(), errors.mapv(bend).view())),
            Curvature::Full => {
                for (square, errors) in self.bends.chunks_mut(inputs * inputs).zip(errors.columns()) {
                    let scaled = &rows * &errors.mapv(|error| bend(error).sqrt()).insert_axis(Axis(1));
                    let square = ArrayViewMut2::from_shape((inputs, inputs), square).expect("it was cut so");
                    add_products(square, scaled.view());
                }
            }
        }
    }

    #[inline(always)]
    fn add_sparse(&mut self, row: Row<'_>, class: usize, weights: &[f64], scores: &mut [f64]) {
        let (outputs, columns) = (scores.len(), row.indices.unwrap_or_default());
        let terms = || columns.iter().zip(row.values).map(|(&column, &value)| (column as usize, value));
        scores.fill(0.0);
        for (column, value) in terms() {
            add_scaled(scores, value, &weights[column * outputs..][..outputs]);
        }
        self.loss += score_to_gradient(scores, class);
        for (column, value) in terms() {
            add_scaled(&mut self.gradient[column * outputs..][..outputs], value, scores);
        }
        scores.iter_mut().for_each(|error| *error = bend(*error));
        match self.curvature {
            Curvature::None => {}
            Curvature::Diagonal => {
                for (column, value) in terms() {
                    add_scaled(&mut self.bends[column * outputs..][..outputs], value * value, scores);
                }
            }
            Curvature::Full => {
                let inputs = weights.len() / outputs;
                for (square, bend) in self.bends.chunks_mut(inputs * inputs).zip(scores) {
                    for (position, (column, value)) in terms().enumerate() {
                        let (sums, factor) = (&mut square[column * inputs..], *bend * value);
                        for (&other, value) in columns[position..].iter().zip(&row.values[position..]) {
                            sums[other as usize] += factor * value;
                        }
                    }
                }
            }
        }
    }
}

/// Turns a row's scores into the gradient of its log loss, and returns that loss.
///
/// A single score is that of the second of two classes, against zero for the first.
#[inline]
pub fn score_to_gradient(scores: &mut [f64], class: usize) -> f64 {
    if let [score] = scores {
        let margin = if class == 1 { *score } else { -*score };
        let small = (-margin.abs()).exp();
        let miss = if margin > 0.0 { small } else { 1.0 } / (1.0 + small);
        *score = if class == 1 { -miss } else { miss };
        return small.ln_1p() - if margin > 0.0 { 0.0 } else { margin };
    }
    let own = scores[class];
    let log_total = softmax(scores);
    scores[class] -= 1.0;
    log_total - own
}

/// Turns scores into probabilities, and returns the logarithm of the sum of their exponentials.
#[inline]
pub fn softmax(scores: &mut [f64]) -> f64 {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= total);
    highest + total.ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_score_is_two_with_the_first_at_zero() {
        for (score, class) in [(0.3, 0), (0.3, 1), (-900.0, 1), (900.0, 1), (900.0, 0)] {
            let (mut one, mut two) = ([score], [0.0, score]);
            let (loss, expected) = (score_to_gradient(&mut one, class), score_to_gradient(&mut two, class));
            assert!((loss - expected).abs() < 1e-12 && (one[0] - two[1]).abs() < 1e-12, "{score}, {class}");
        }
    }
}
