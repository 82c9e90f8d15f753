//! Covariance and correlation.

use callsheet::{Result, Task};
use callsheet_files::{Block, Dataset};
use callsheet_kernels::{Form, Pairwise, Rows, Scatter};
use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

use crate::checks;
use crate::reduce::{merging_task, reduce, rows_of};

/// How a table's columns vary together. Each pair uses the rows in which both have a value, as in pandas.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Covariance {
    columns: Vec<String>,
    products: Products,
}

/// Complete rows are kept apart, since they need an eighth of the work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Products {
    complete: Scatter,
    incomplete: Option<Pairwise>,
}

impl Products {
    pub fn of(rows: Rows<'_>) -> Self {
        let complete = Scatter::of(&[rows], Form::Products);
        Self { incomplete: if complete.dropped() > 0 { Pairwise::of_incomplete(rows) } else { None }, complete }
    }

    pub fn merge(&mut self, other: &Self) {
        self.complete.merge(&other.complete);
        match (&mut self.incomplete, &other.incomplete) {
            (Some(own), Some(other)) => own.merge(other),
            (None, other) => self.incomplete.clone_from(other),
            (Some(_), None) => {}
        }
    }
}

impl Covariance {
    /// That of a table's columns, in one pass.
    pub fn of(data: &Dataset) -> Result<Self> {
        checks::fits_a_square(data, "a covariance")?;
        let products = reduce(data, "covariance", |_, block| cross_products.bind(block), merge_cross_products)?;
        Ok(Self::new(data.schema().columns.clone(), products))
    }

    pub(crate) fn new(columns: Vec<String>, products: Products) -> Self {
        Self { columns, products }
    }

    fn pairs(&self) -> Pairwise {
        let mut pairs = self.products.complete.pairwise();
        if let Some(incomplete) = &self.products.incomplete {
            pairs.merge(incomplete);
        }
        pairs
    }

    /// The names of the columns.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The number of rows, complete or not.
    pub fn rows(&self) -> u64 {
        self.products.complete.count().saturating_add(self.products.complete.dropped())
    }

    /// The number of rows that each pair of columns shares.
    pub fn counts(&self) -> Array2<u64> {
        self.pairs().counts()
    }

    /// Each column's mean.
    pub fn means(&self) -> Array1<f64> {
        self.pairs().means()
    }

    /// The sample covariances, over n − 1. A pair with fewer than two rows has NaN.
    pub fn covariance(&self) -> Array2<f64> {
        self.pairs().covariance()
    }

    /// Pearson's correlations. A pair in which a column is constant has NaN.
    pub fn correlation(&self) -> Array2<f64> {
        self.pairs().correlation()
    }

    /// That of these rows and the other's together.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        checks::same_columns(&self.columns, &other.columns)?;
        let mut merged = self.clone();
        merged.products.merge(&other.products);
        Ok(merged)
    }

    pub(crate) fn is_sound(&self) -> bool {
        let (Products { complete, incomplete }, width) = (&self.products, self.columns.len());
        complete.is_sound(width)
            && complete.form() == Form::Products
            && incomplete.as_ref().is_none_or(|pairs| pairs.has_width(width))
    }
}

#[callsheet::task(version = "1")]
fn cross_products(block: &Block) -> Products {
    Products::of(rows_of(block))
}

merging_task!(merge_cross_products, Products);
