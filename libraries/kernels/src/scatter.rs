//! The mean of complete rows and their scatter around it: what covariances, regressions and factorisations need.

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate};
use serde::{Deserialize, Serialize};

use crate::algebra::add_products;
use crate::householder::fold;
use crate::panel::{Panel, spans};
use crate::products::add_panel_products;
use crate::rows::Rows;
use crate::triangular::{cholesky, norm, triangle_of};
use crate::wide::{Wide, link_weight};
use crate::{Pairwise, sparse_products};

/// How the centred cross-products C are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// The upper triangle of C itself. It is faster, but has the square of the data's condition number.
    Products,
    /// A matrix F with `FᵀF = C`: a triangle, or fewer rows while the data has fewer rows than columns.
    Root,
}

/// See the module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scatter {
    pub(crate) form: Form,
    pub(crate) count: u64,
    pub(crate) dropped: u64,
    pub(crate) sums: Vec<Wide>,
    pub(crate) matrix: Array2<f64>,
}

impl Scatter {
    /// That of the complete rows of parts that stand side by side. There must be a part.
    pub fn of(parts: &[Rows<'_>], form: Form) -> Self {
        let (height, width) = (parts[0].height(), parts.iter().map(Rows::width).sum());
        if form == Form::Products && sparse_products::is_worthwhile(parts) {
            return sparse_products::scatter(parts);
        }
        let is_short = form == Form::Root && height < width;
        let mut matrix = Array2::zeros((if is_short { 0 } else { width }, width));
        let (mut count, mut sums, mut panel) = (0, vec![Wide::default(); width], Panel::new(height, width));
        for span in spans(0..height) {
            let complete = panel.load_complete(parts, span).len() as u64;
            if complete == 0 {
                continue;
            }
            panel.centre(count, &mut sums);
            count += complete;
            match form {
                Form::Products => add_panel_products(&mut matrix, &panel),
                Form::Root if is_short => matrix.append(Axis(0), panel.view()).expect("the widths are the same"),
                Form::Root => drop(fold(matrix.as_slice_mut().expect("it was made in row order"), &mut panel)),
            }
        }
        Self { form, count, dropped: height as u64 - count, sums, matrix }
    }

    /// Takes in that of other rows, of the same width and form.
    pub fn merge(&mut self, other: &Self) {
        assert!(self.form == other.form && self.width() == other.width());
        self.dropped = self.dropped.saturating_add(other.dropped);
        if other.count == 0 {
            return;
        }
        if self.count == 0 {
            *self = Self { dropped: self.dropped, ..other.clone() };
            return;
        }
        let weight = link_weight(self.count as f64, other.count as f64).sqrt();
        let gap = |(_, column)| weight * (other.wide_mean(column) - self.wide_mean(column)).rounded();
        let link = Array2::from_shape_fn((1, self.width()), gap);
        if self.form == Form::Products {
            self.matrix += &other.matrix;
            add_products(self.matrix.view_mut(), link.view());
        } else {
            self.matrix = shortened(&[self.matrix.view(), stacked(&[other.matrix.view(), link.view()]).view()]);
        }
        self.count = self.count.saturating_add(other.count);
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, &other)| *sum = *sum + other);
    }

    /// Whether all its parts are for so many columns, as those from a file may not be.
    pub fn is_sound(&self, width: usize) -> bool {
        let (rows, columns) = self.matrix.dim();
        let is_short = self.form == Form::Root && rows < width;
        width > 0 && [columns, self.width()] == [width; 2] && (rows == width || is_short)
    }

    /// Its form.
    pub fn form(&self) -> Form {
        self.form
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.sums.len()
    }

    /// The number of complete rows.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The number of other rows.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// A column's mean.
    pub fn wide_mean(&self, column: usize) -> Wide {
        self.sums[column] / self.count as f64
    }

    /// Each column's mean.
    pub fn means(&self) -> Array1<f64> {
        Array1::from_shape_fn(self.width(), |column| self.wide_mean(column).rounded())
    }

    /// The length of each column, centred or as it is.
    pub fn lengths(&self, is_centred: bool) -> Vec<f64> {
        let length = |column: usize| {
            let centred = match self.form {
                Form::Products => self.matrix[[column, column]].sqrt(),
                Form::Root => norm(&self.matrix.column(column).to_vec()),
            };
            let offset = (self.count as f64).sqrt() * self.wide_mean(column).rounded();
            if is_centred { centred } else { centred.hypot(offset) }
        };
        (0..self.width()).map(length).collect()
    }

    /// A matrix with the cross-products of the rows, centred or as they are, and no more rows than columns.
    pub fn root(&self, is_centred: bool) -> Array2<f64> {
        let scale = (self.count as f64).sqrt();
        let offset = Array2::from_shape_fn((usize::from(!is_centred), self.width()), |(_, column)| {
            (self.wide_mean(column) * scale).rounded()
        });
        match self.form {
            Form::Products => {
                let mut products = self.matrix.clone();
                add_products(products.view_mut(), offset.view());
                cholesky(products.view())
            }
            Form::Root => shortened(&[self.matrix.view(), offset.view()]),
        }
    }

    /// The same cross-products, kept for each pair of columns. It needs [`Form::Products`].
    pub fn pairwise(&self) -> Pairwise {
        assert_eq!(self.form, Form::Products);
        Pairwise::of_complete(self.count, &self.means(), &self.matrix)
    }
}

fn stacked(stack: &[ArrayView2<'_, f64>]) -> Array2<f64> {
    concatenate(Axis(0), stack).expect("the widths are the same")
}

fn shortened(stack: &[ArrayView2<'_, f64>]) -> Array2<f64> {
    let height: usize = stack.iter().map(|rows| rows.nrows()).sum();
    if height < stack[0].ncols() { stacked(stack) } else { triangle_of(stack) }
}
