//! A QR factorisation that keeps its Q.

use ndarray::{Array2, ArrayView2, s};

use crate::householder::{fold, reflect_onto, unfold};
use crate::panel::{Panel, spans};
use crate::rows::{Rows, add_scaled, dot, is_complete};
use crate::triangular::norm;
use crate::vectorised;

/// The factors of the complete rows of a block. R has as many rows as there are of those, or of columns if fewer.
///
/// The first triangle is made of real rows. Starting from zeros would give the same R, but a Q whose columns are not
/// orthogonal where the block's are dependent.
pub struct ThinQr {
    r: Array2<f64>,
    height: usize,
    complete: Vec<usize>,
    /// The first rows, a column in each row, with the reflections' vectors past the diagonal.
    head: Array2<f64>,
    head_weights: Vec<f64>,
    panels: Vec<(Panel, Vec<f64>)>,
}

impl ThinQr {
    /// Factors a block. The same block always gives the same factors, whatever their signs.
    pub fn new(rows: Rows<'_>) -> Self {
        Self::factor(rows, true)
    }

    /// The same R without the memory for Q, and the number of complete rows.
    pub fn r_of(rows: Rows<'_>) -> (Array2<f64>, usize) {
        let Self { r, complete, .. } = Self::factor(rows, false);
        (r, complete.len())
    }

    fn factor(rows: Rows<'_>, keeps_q: bool) -> Self {
        let (height, width) = (rows.height(), rows.width());
        let mut complete = Vec::with_capacity(height);
        let mut next = 0;
        while next < height && complete.len() < width {
            complete.extend(is_complete(&[rows], next).then_some(next));
            next += 1;
        }
        let mut head = Array2::zeros((width, complete.len()));
        for (row, &index) in complete.iter().enumerate() {
            rows.row(index).for_each(|column, value| head[[column, row]] = value);
        }
        let head_weights = factor_head(&mut head);
        let upper = |(row, column)| if row <= column { head[[column, row]] } else { 0.0 };
        let mut r = Array2::from_shape_fn((complete.len(), width), upper);
        let (mut panels, mut spare) = (Vec::new(), None);
        for span in spans(next..height) {
            let mut panel = spare.take().unwrap_or_else(|| Panel::new(span.len(), width));
            complete.extend(panel.load_complete(&[rows], span));
            let weights = fold(r.as_slice_mut().expect("it was made in row order"), &mut panel);
            if keeps_q { panels.push((panel, weights)) } else { spare = Some(panel) }
        }
        Self { r, height, complete, head, head_weights, panels }
    }

    /// Q times a matrix that has as many rows as R. The rows that were not complete are NaN.
    pub fn q_times(&self, factor: ArrayView2<'_, f64>) -> Array2<f64> {
        assert_eq!(factor.nrows(), self.r.nrows());
        let width = factor.ncols();
        let is_triangular =
            factor.is_square() && factor.indexed_iter().all(|((row, column), &value)| row <= column || value == 0.0);
        let mut top = factor.as_standard_layout().into_owned();
        let mut product = Array2::zeros((self.height, width));
        if self.complete.len() < self.height {
            product.fill(f64::NAN);
        }
        let (mut bottom, mut end) = (Panel::new(self.height, width), self.complete.len());
        for (vectors, weights) in self.panels.iter().rev() {
            bottom.clear(vectors.height);
            unfold(vectors, weights, top.as_slice_mut().expect("it is in row order"), &mut bottom, is_triangular);
            let places = &self.complete[end - vectors.height..end];
            bottom.store(places, product.as_slice_mut().expect("it was made in row order"));
            end -= vectors.height;
        }
        let mut columns = top.t().as_standard_layout().into_owned();
        self.unfold_head(&mut columns);
        for (row, &index) in self.complete[..end].iter().enumerate() {
            product.row_mut(index).assign(&columns.column(row));
        }
        product
    }

    fn unfold_head(&self, columns: &mut Array2<f64>) {
        let length = columns.ncols();
        let columns = columns.as_slice_mut().expect("it is in row order");
        for (index, &weight) in self.head_weights.iter().enumerate().rev() {
            let vector = self.head.slice(s![index, index + 1..]).to_slice().expect("rows are contiguous");
            reflect(vector, weight, columns, length);
        }
    }
}

fn factor_head(columns: &mut Array2<f64>) -> Vec<f64> {
    let length = columns.ncols();
    let columns = columns.as_slice_mut().expect("it was made in row order");
    let step = |index: usize| {
        let (own, later) = columns[index * length..].split_at_mut(length);
        let (head, vector) = own[index..].split_first_mut().expect("the diagonal is within the column");
        let weight = reflect_onto(head, norm(vector), vector);
        reflect(vector, weight, later, length);
        weight
    };
    (0..length).map(step).collect()
}

/// Reflects the ends of columns of this length, in a vector that has an implicit 1 in front.
fn reflect(vector: &[f64], weight: f64, columns: &mut [f64], length: usize) {
    vectorised(
        #[inline(always)]
        || {
            for column in columns.chunks_exact_mut(length) {
                let (head, tail) = column[length - vector.len() - 1..].split_at_mut(1);
                let amount = weight * (head[0] + dot(vector, tail));
                head[0] -= amount;
                add_scaled(tail, -amount, vector);
            }
        },
    );
}
