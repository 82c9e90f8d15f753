//! The calls to faer.

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2};

use crate::rows::{Rows, add_scaled};
use crate::vectorised;

fn matrix(array: ArrayView2<'_, f64>) -> MatRef<'_, f64> {
    let ((rows, columns), strides) = (array.dim(), array.strides());
    // SAFETY: the view borrows every element that this shape and these strides reach, for the same lifetime.
    unsafe { MatRef::from_raw_parts(array.as_ptr(), rows, columns, strides[0], strides[1]) }
}

fn matrix_mut(mut array: ArrayViewMut2<'_, f64>) -> MatMut<'_, f64> {
    let ((rows, columns), [down, across]) = (array.dim(), [array.strides()[0], array.strides()[1]]);
    // SAFETY: as above, and a mutable view's elements are distinct and borrowed by nobody else.
    unsafe { MatMut::from_raw_parts_mut(array.as_mut_ptr(), rows, columns, down, across) }
}

fn array(matrix: MatRef<'_, f64>) -> Array2<f64> {
    Array2::from_shape_fn((matrix.nrows(), matrix.ncols()), |index| matrix[index])
}

/// The matrix product, in row order, on this thread. The views may have any strides.
pub fn multiply(left: ArrayView2<'_, f64>, right: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut product = Array2::zeros((left.nrows(), right.ncols()));
    let (left, right) = (matrix(left), matrix(right));
    faer::linalg::matmul::matmul(matrix_mut(product.view_mut()), Accum::Replace, left, right, 1.0, Par::Seq);
    product
}

/// Adds the products of the columns of `rows` with each other to the upper triangle of `sums`.
pub(crate) fn add_products(sums: ArrayViewMut2<'_, f64>, rows: ArrayView2<'_, f64>) {
    let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    let (sums, rows) = (matrix_mut(sums).transpose_mut(), matrix(rows));
    triangular::matmul(sums, lower, Accum::Add, rows.transpose(), whole, rows, whole, 1.0, Par::Seq);
}

/// `rows · weights + bias`. A row with a missing value gives a row of NaN.
pub fn affine(rows: Rows<'_>, weights: ArrayView2<'_, f64>, bias: ArrayView1<'_, f64>) -> Array2<f64> {
    let mut product = match rows {
        Rows::Dense(array) => multiply(array, weights),
        Rows::Sparse(_) => {
            let mut product = Array2::zeros((rows.height(), weights.ncols()));
            let weights = weights.as_standard_layout();
            let weights = Rows::Dense(weights.view());
            for (index, mut sums) in product.rows_mut().into_iter().enumerate() {
                let sums = sums.as_slice_mut().expect("rows are contiguous");
                vectorised(
                    #[inline(always)]
                    || rows.row(index).for_each(|column, value| add_scaled(sums, value, weights.row(column).values)),
                );
            }
            product
        }
    };
    product += &bias;
    product
}

/// A thin singular value decomposition.
pub struct Decomposition {
    /// The left vectors, as columns.
    pub u: Array2<f64>,
    /// The values, largest first.
    pub values: Array1<f64>,
    /// The right vectors, as rows. The largest element of each is positive.
    pub vt: Array2<f64>,
}

/// Decomposes a matrix. It gives `None` if that is not finite, or if the iteration does not settle.
pub fn svd(input: ArrayView2<'_, f64>) -> Option<Decomposition> {
    if !input.iter().all(|value| value.is_finite()) {
        return None;
    }
    let largest = input.fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    // A power of two rounds nothing, and keeps squares in range.
    let scale = largest.log2().floor().exp2();
    let found = matrix((&input / scale).view()).thin_svd().ok()?;
    let (mut u, mut vt) = (array(found.U()), array(found.V().transpose()));
    for (mut left, mut right) in u.columns_mut().into_iter().zip(vt.rows_mut()) {
        // Of elements that differ only by rounding, the first decides.
        let peak = right.fold(0.0, |peak: f64, value| peak.max(value.abs())) * (1.0 - 1e-9);
        if right.iter().find(|value| value.abs() >= peak).is_some_and(|&value| value < 0.0) {
            left.mapv_inplace(|value| 0.0 - value);
            right.mapv_inplace(|value| 0.0 - value);
        }
    }
    Some(Decomposition { u, values: found.S().column_vector().iter().map(|value| value * scale).collect(), vt })
}

/// Replaces `right` by `upper⁻¹ · right`.
pub(crate) fn divide_by_upper(upper: ArrayView2<'_, f64>, right: ArrayViewMut2<'_, f64>) {
    faer::linalg::triangular_solve::solve_upper_triangular_in_place(matrix(upper), matrix_mut(right), Par::Seq);
}
