//! The low-order moments of each column.

use callsheet::{Result, Task};
use callsheet_files::spelling::composed;
use callsheet_files::{Block, Dataset, Dialect};
use callsheet_kernels::{ColumnMoments, Rows, column_moments};
use serde::{Deserialize, Serialize};

use crate::covariance::{Covariance, Products};
use crate::reduce::{merging_task, reduce, rows_of};
use crate::{checks, invalid};

/// The statistics of a table's columns. Each column skips its own missing values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moments {
    #[serde(default)]
    dialect: Dialect,
    columns: Vec<String>,
    totals: Totals,
    covariance: Option<Covariance>,
}

/// The statistics of one column. One that needs more values than there are is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// The values that are there. A sparse column's zeros count.
    pub count: u64,
    /// The values that are not.
    pub missing: u64,
    /// The lowest.
    pub minimum: f64,
    /// The highest.
    pub maximum: f64,
    /// Σx.
    pub sum: f64,
    /// Σx².
    pub sum_of_squares: f64,
    /// Σ(x − mean)².
    pub centred_sum_of_squares: f64,
    /// Σx / n.
    pub mean: f64,
    /// Σx² / n.
    pub second_raw_moment: f64,
    /// Σ(x − mean)² / (n − 1).
    pub variance: f64,
    /// The square root of the variance.
    pub standard_deviation: f64,
    /// The standard deviation over the mean.
    pub variation: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    pub rows: u64,
    pub columns: Vec<ColumnMoments>,
}

impl Totals {
    pub fn of(rows: Rows<'_>) -> Self {
        Self { rows: rows.height() as u64, columns: column_moments(rows) }
    }

    fn merge(&mut self, other: &Self) {
        self.rows = self.rows.saturating_add(other.rows);
        self.columns.iter_mut().zip(&other.columns).for_each(|(own, other)| own.merge(other));
    }
}

impl Moments {
    /// Those of a table's columns, in one pass.
    pub fn of(data: &Dataset) -> Result<Self> {
        checks::has_columns(data)?;
        let totals = reduce(data, "moments", |_, block| moments.bind((block, false)), merge_moments)?;
        Ok(Self {
            dialect: data.schema().dialect.clone(),
            columns: data.schema().columns.clone(),
            totals,
            covariance: None,
        })
    }

    /// The same, and the [covariance](Self::covariance) from the same pass.
    pub fn with_covariance(data: &Dataset) -> Result<Self> {
        checks::fits_a_square(data, "a covariance")?;
        let (totals, products) = reduce(data, "covariance", |_, block| moments_and_products.bind(block), merge_both)?;
        let columns = data.schema().columns.clone();
        let dialect = data.schema().dialect.clone();
        Ok(Self { dialect, covariance: Some(Covariance::new(columns.clone(), products)), columns, totals })
    }

    pub(crate) fn with_targets(data: &Dataset) -> Result<Self> {
        let totals = reduce(data, "checking", |_, block| moments.bind((block, true)), merge_moments)?;
        let columns = [&data.schema().columns[..], &data.schema().targets].concat();
        Ok(Self { dialect: Dialect::default(), columns, totals, covariance: None })
    }

    /// The names of the columns.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// How their table was read.
    pub fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.totals.rows
    }

    /// The statistics of the column with this name.
    pub fn column(&self, name: &str) -> Option<ColumnStatistics> {
        self.iter().find(|(own, _)| composed(own) == composed(name)).map(|(_, statistics)| statistics)
    }

    /// Each column's name and statistics, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, ColumnStatistics)> {
        let statistics = self.totals.columns.iter().map(|column| ColumnStatistics::new(column, self.rows()));
        self.columns.iter().map(String::as_str).zip(statistics)
    }

    /// The covariance, if it was [asked for](Self::with_covariance).
    pub fn covariance(&self) -> Option<&Covariance> {
        self.covariance.as_ref()
    }

    /// Those of these rows and the other's together.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        checks::same_columns(&self.columns, &other.columns)?;
        let covariance = match (&self.covariance, &other.covariance) {
            (Some(own), Some(other)) => Some(own.merge(other)?),
            (None, None) => None,
            _ => return Err(invalid("only one of these statistics has a covariance; ask for it in both or neither")),
        };
        let mut totals = self.totals.clone();
        totals.merge(&other.totals);
        Ok(Self { dialect: self.dialect.merge(&other.dialect), columns: self.columns.clone(), totals, covariance })
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.totals.columns.len() == self.columns.len()
            && self.covariance.as_ref().is_none_or(|own| own.is_sound() && own.columns() == self.columns)
    }
}

impl ColumnStatistics {
    fn new(column: &ColumnMoments, rows: u64) -> Self {
        let given = |needed: u64, figure: f64| if column.count >= needed { figure } else { f64::NAN };
        let (count, mean) = (column.count as f64, column.mean().rounded());
        let variance = given(2, column.spread / (count - 1.0));
        Self {
            count: column.count,
            missing: rows.saturating_sub(column.count),
            minimum: given(1, column.minimum),
            maximum: given(1, column.maximum),
            sum: column.sum.rounded(),
            sum_of_squares: column.squares,
            centred_sum_of_squares: column.spread,
            mean,
            second_raw_moment: column.squares / count,
            variance,
            standard_deviation: variance.sqrt(),
            variation: variance.sqrt() / mean,
        }
    }
}

#[callsheet::task(version = "1")]
fn moments(block: &Block, includes_targets: bool) -> Totals {
    let mut totals = Totals::of(rows_of(block));
    if includes_targets {
        totals.columns.extend(column_moments(Rows::Dense(block.targets())));
    }
    totals
}

#[callsheet::task(version = "1")]
fn moments_and_products(block: &Block) -> (Totals, Products) {
    (Totals::of(rows_of(block)), Products::of(rows_of(block)))
}

merging_task!(merge_moments, Totals);
merging_task!(merge_both, (Totals, Products), merge_pair);

fn merge_pair(own: &mut (Totals, Products), other: &(Totals, Products)) {
    own.0.merge(&other.0);
    own.1.merge(&other.1);
}

/// The names of the [figures](figures_of) of a column.
pub const FIGURE_NAMES: [&str; 12] = [
    "count",
    "missing",
    "minimum",
    "maximum",
    "sum",
    "sum_of_squares",
    "centred_sum_of_squares",
    "mean",
    "second_raw_moment",
    "variance",
    "standard_deviation",
    "variation",
];

/// All the figures, as a row of a table.
pub fn figures_of(column: ColumnStatistics) -> [f64; 12] {
    [
        column.count as f64,
        column.missing as f64,
        column.minimum,
        column.maximum,
        column.sum,
        column.sum_of_squares,
        column.centred_sum_of_squares,
        column.mean,
        column.second_raw_moment,
        column.variance,
        column.standard_deviation,
        column.variation,
    ]
}
