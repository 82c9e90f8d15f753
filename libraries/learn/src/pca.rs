//! Principal components, from the singular values of the centred table.

use callsheet::{Client, Result};
use callsheet_files::{Dataset, Dialect, Schema};
use callsheet_kernels::{Form, Scatter};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, s};
use serde::{Deserialize, Serialize};

use crate::factor::decompose;
use crate::reduce::scatter_of;
use crate::{Model, Predictor, checks, invalid};

/// The settings of a principal component analysis.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Pca {
    components: Option<usize>,
    is_standardised: bool,
}

/// The principal components of a table's complete rows. It predicts each row's coordinates along them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PcaModel {
    #[serde(default)]
    dialect: Dialect,
    columns: Vec<String>,
    settings: Pca,
    scatter: Scatter,
    scales: Array1<f64>,
    components: Array2<f64>,
    /// Those of all components, kept or not.
    singular_values: Array1<f64>,
}

impl Pca {
    /// Keeps all components, and scales nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps only this many.
    pub fn with_components(self, count: usize) -> Self {
        Self { components: Some(count), ..self }
    }

    /// Divides each column by its standard deviation, so that the components are those of the correlations.
    pub fn with_standardise(self, is_standardised: bool) -> Self {
        Self { is_standardised, ..self }
    }

    /// Finds the components in one pass.
    pub fn fit(&self, data: &Dataset) -> Result<PcaModel> {
        checks::fits_a_square(data, "a principal component analysis")?;
        self.count_among(data.schema().columns.len())?;
        self.solve(data.schema().columns.clone(), scatter_of(data, Form::Root, false)?, data.schema().dialect.clone())
    }

    fn count_among(&self, available: usize) -> Result<usize> {
        match self.components.unwrap_or(available) {
            count if (1..=available).contains(&count) => Ok(count),
            count => Err(invalid(format!("cannot find {count} components; this table has from 1 to {available}"))),
        }
    }

    fn solve(&self, columns: Vec<String>, scatter: Scatter, dialect: Dialect) -> Result<PcaModel> {
        let available = columns.len().min(scatter.count() as usize);
        let count = self.count_among(available)?;
        let deviation = |length: f64| length / (scatter.count() as f64 - 1.0).sqrt();
        let scale = |length| if self.is_standardised && length > 0.0 { deviation(length) } else { 1.0 };
        let scales: Array1<f64> = scatter.lengths(true).into_iter().map(scale).collect();
        let found = decompose((scatter.root(true) / &scales).view())?;
        let (components, singular_values) =
            (found.vt.slice_move(s![..count, ..]), found.values.slice_move(s![..available]));
        Ok(PcaModel { dialect, columns, settings: self.clone(), scatter, scales, components, singular_values })
    }
}

impl PcaModel {
    /// What it was fitted with.
    pub fn settings(&self) -> &Pca {
        &self.settings
    }

    /// The number of complete rows.
    pub fn rows(&self) -> u64 {
        self.scatter.count()
    }

    /// The number of rows that were left out for a missing value.
    pub fn dropped_rows(&self) -> u64 {
        self.scatter.dropped()
    }

    /// Each column's mean.
    pub fn means(&self) -> Array1<f64> {
        self.scatter.means()
    }

    /// What each column is divided by: 1, unless it is standardised and varies.
    pub fn scales(&self) -> ArrayView1<'_, f64> {
        self.scales.view()
    }

    /// A row of length 1 for each component. Its largest element is positive.
    pub fn components(&self) -> ArrayView2<'_, f64> {
        self.components.view()
    }

    /// Those of the centred table, for the components that are kept.
    pub fn singular_values(&self) -> ArrayView1<'_, f64> {
        self.singular_values.slice(s![..self.components.nrows()])
    }

    /// The sample variance along each component.
    pub fn explained_variance(&self) -> Array1<f64> {
        self.singular_values().pow2() / (self.rows() as f64 - 1.0)
    }

    /// Each component's share of the whole variance.
    pub fn explained_variance_ratio(&self) -> Array1<f64> {
        self.singular_values().pow2() / self.singular_values.pow2().sum()
    }

    /// The model of these rows and the other's together, with this one's settings.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        checks::same_columns(&self.columns, &other.columns)?;
        let mut scatter = self.scatter.clone();
        scatter.merge(&other.scatter);
        self.settings.solve(self.columns.clone(), scatter, self.dialect.merge(&other.dialect))
    }

    pub(crate) fn is_sound(&self) -> bool {
        let width = self.columns.len();
        self.scatter.is_sound(width)
            && self.scatter.form() == Form::Root
            && [self.scales.len(), self.components.ncols()] == [width; 2]
            && self.components.nrows() <= self.singular_values.len()
    }
}

impl Model for PcaModel {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    fn predictor(&self, client: &Client) -> Result<Predictor> {
        let weights = &self.components / &self.scales;
        let schema = Schema::new((1..=weights.nrows()).map(|number| format!("pc{number}")));
        Ok(Predictor::affine(client, schema, weights.t(), (-weights.dot(&self.means())).view()))
    }
}
