//! The last steps, on triangles as wide as the data.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};

use crate::algebra::divide_by_upper;
use crate::householder::fold;
use crate::panel::{Panel, spans};
use crate::rows::{Rows, add_scaled, dot};
use crate::vectorised;

/// A column depends on others if they reproduce it to this share of the terms involved. That is a little above what
/// writing numbers with fifteen digits leaves.
const DEPENDENT_BELOW: f64 = 2e-14;
/// The same for a squared length that comes from cross-products, which have lost half the digits.
const PIVOT_MIN: f64 = 1e-13;

/// Whether a sum of squares has lost nothing to overflow or underflow.
#[inline(always)]
pub(crate) fn is_safe_square(square: f64) -> bool {
    (1e-280..1e300).contains(&square)
}

/// The Euclidean length, at any scale.
pub fn norm(values: &[f64]) -> f64 {
    let square = dot(values, values);
    if is_safe_square(square) || square.is_nan() {
        return square.sqrt();
    }
    let largest = values.iter().fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    values.iter().map(|value| (value / largest).powi(2)).sum::<f64>().sqrt() * largest
}

/// Folds rows into a square triangle in row order.
pub(crate) fn fold_rows(triangle: &mut Array2<f64>, rows: ArrayView2<'_, f64>) {
    let (rows, mut panel) = (rows.as_standard_layout(), Panel::new(rows.nrows(), rows.ncols()));
    for span in spans(0..rows.nrows()) {
        panel.load(&[Rows::Dense(rows.view())], &span.collect::<Vec<_>>());
        fold(triangle.as_slice_mut().expect("triangles are in row order"), &mut panel);
    }
}

/// The square R of these matrices stacked, with no negative number on its diagonal.
pub fn triangle_of(stack: &[ArrayView2<'_, f64>]) -> Array2<f64> {
    let is_triangle = |first: &ArrayView2<'_, f64>| {
        first.is_square() && first.indexed_iter().all(|((row, column), &value)| row <= column || value == 0.0)
    };
    let (mut triangle, rest) = match stack {
        [first, rest @ ..] if is_triangle(first) => (first.as_standard_layout().into_owned(), rest),
        _ => (Array2::zeros([stack[0].ncols(); 2]), stack),
    };
    rest.iter().for_each(|rows| fold_rows(&mut triangle, rows.view()));
    for (index, mut row) in triangle.rows_mut().into_iter().enumerate() {
        if row[index] < 0.0 {
            row.mapv_inplace(|value| 0.0 - value);
        }
    }
    triangle
}

/// The R with `RᵀR = products`, of which the upper triangle is read. A dependent column leaves a row of zeros.
pub fn cholesky(products: ArrayView2<'_, f64>) -> Array2<f64> {
    let width = products.ncols();
    let mut triangle = Array2::from_shape_fn((width, width), |at| if at.0 <= at.1 { products[at] } else { 0.0 });
    let values = triangle.as_slice_mut().expect("it was made in row order");
    for index in 0..width {
        let (earlier, later) = values.split_at_mut(index * width);
        let own = &mut later[index..width];
        vectorised(
            #[inline(always)]
            || {
                for row in earlier.chunks_exact(width) {
                    add_scaled(own, -row[index], &row[index..]);
                }
            },
        );
        let pivot = own[0];
        let scale = if pivot > PIVOT_MIN * products[[index, index]] { pivot.sqrt().recip() } else { 0.0 };
        own.iter_mut().for_each(|value| *value *= scale);
    }
    triangle
}

/// Replaces `values` by `(RᵀR)⁻¹ · values`, for an R from [`cholesky`]. A dependent column gets zero.
pub fn solve_cholesky(triangle: &Array2<f64>, values: &mut [f64]) {
    let rows = triangle.as_slice().expect("it is in row order").chunks_exact(values.len()).enumerate();
    let divided = |value: f64, pivot: f64| if pivot > 0.0 { value / pivot } else { 0.0 };
    for (index, row) in rows.clone() {
        let (solved, later) = values.split_at_mut(index + 1);
        solved[index] = divided(solved[index], row[index]);
        add_scaled(later, -solved[index], &row[index + 1..]);
    }
    for (index, row) in rows.rev() {
        values[index] = divided(values[index] - dot(&row[index + 1..], &values[index + 1..]), row[index]);
    }
}

/// `upper⁻¹ · right`.
pub fn solve_upper(upper: ArrayView2<'_, f64>, right: ArrayView2<'_, f64>) -> Array2<f64> {
    // The solver divides one column by another's diagonal, which can overflow. Powers of two round nothing.
    let scales = upper.diag().mapv(|pivot| if pivot.is_normal() { pivot.abs().log2().floor().exp2() } else { 1.0 });
    let mut solution = right.as_standard_layout().into_owned();
    divide_by_upper((&upper / &scales).view(), solution.view_mut());
    solution / scales.insert_axis(Axis(1))
}

/// The inverse of an upper triangle.
pub fn invert_upper(upper: ArrayView2<'_, f64>) -> Array2<f64> {
    solve_upper(upper, Array2::eye(upper.ncols()).view())
}

/// A triangle without its dependent columns.
pub struct Independent {
    /// The candidates that are kept, in order.
    pub kept: Vec<usize>,
    /// All rows, of the kept candidates and then the other columns. The kept ones form a triangle.
    pub matrix: Array2<f64>,
}

/// Goes through the first columns of a square triangle, one for each of `lengths`, and keeps each that those kept so
/// far cannot reproduce. `lengths` are those of the data's columns before centring, which set the size of their
/// rounding errors; so rescaling a column changes nothing.
pub fn independent_columns(triangle: ArrayView2<'_, f64>, lengths: &[f64]) -> Independent {
    let mut matrix = triangle.as_standard_layout().into_owned();
    let (mut kept, mut columns): (Vec<usize>, Vec<Vec<f64>>) = (Vec::new(), Vec::new());
    for (candidate, &length) in lengths.iter().enumerate() {
        let rank = kept.len();
        // Each column is taken at length 1, so that no coefficient between two of them overflows.
        let unit = |part: ArrayView1<'_, f64>| (&part / length.max(f64::MIN_POSITIVE)).to_vec();
        let (mut mix, mut terms) = (unit(matrix.slice(s![..rank, candidate])), 1.0);
        for (index, column) in columns.iter().enumerate().rev() {
            let coefficient = mix[index] / column[index];
            add_scaled(&mut mix[..index], -coefficient, column);
            terms += coefficient.abs();
        }
        if norm(&unit(matrix.slice(s![rank..=candidate, candidate]))) > DEPENDENT_BELOW * terms {
            (rank + 1..=candidate).for_each(|row| rotate_into(&mut matrix, rank, row, candidate));
            columns.push(unit(matrix.slice(s![..=rank, candidate])));
            kept.push(candidate);
        }
    }
    let chosen: Vec<_> = kept.iter().copied().chain(lengths.len()..matrix.ncols()).collect();
    Independent { matrix: matrix.select(Axis(1), &chosen), kept }
}

/// Rotates two rows so that the lower one has a zero in this column, before which neither matters.
fn rotate_into(matrix: &mut Array2<f64>, upper: usize, lower: usize, column: usize) {
    let (mut upper, mut lower) = matrix.multi_slice_mut((s![upper, column..], s![lower, column..]));
    if lower[0] != 0.0 {
        let length = upper[0].hypot(lower[0]);
        let (cosine, sine) = (upper[0] / length, lower[0] / length);
        ndarray::azip!((a in &mut upper, b in &mut lower) (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a));
        lower[0] = 0.0;
    }
}
