//! What all models do: predict, and say how well.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use callsheet::{Call, Client, Result, Task};
use callsheet_files::{Block, Dataset, Dialect, Labels, ReadOptions, Schema, spelling};
use callsheet_kernels::{Rows, affine};
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, concatenate, s};

use crate::moments::{Totals, merge_moments};
use crate::reduce::{reduce, rows_of, share};
use crate::{checks, invalid};

/// A fitted model. An incomplete row's prediction is missing.
///
/// Your own models may implement it, to be scored in the same way.
pub trait Model {
    /// The columns that it takes, in order.
    fn columns(&self) -> &[String];

    /// How its table was read.
    fn dialect(&self) -> &Dialect {
        static PLAIN: LazyLock<Dialect> = LazyLock::new(Dialect::default);
        &PLAIN
    }

    /// How to read a file to predict for: its columns, as its own table was read, and with every row in its place.
    fn read_options(&self) -> ReadOptions {
        ReadOptions::new().with_columns(self.columns()).with_dialect(self.dialect()).with_keep_empty_rows(true)
    }

    /// Sends its parameters to the cluster, and says how a block of predictions is made.
    fn predictor(&self, client: &Client) -> Result<Predictor>;

    /// A lazy table with a row for each of `data`. A classifier's first label is the class.
    fn predict(&self, data: &Dataset) -> Result<Dataset> {
        let Predictor { schema, bind } = predictor_for(self, data)?;
        Ok(data.transform(schema, move |_, block| bind(block)))
    }

    /// Compares a classifier's predictions with the first labels of `data`.
    fn accuracy(&self, data: &Dataset) -> Result<Accuracy> {
        let Predictor { schema, bind } = predictor_for(self, data)?;
        if schema.labels.is_empty() || data.schema().labels.is_empty() {
            return Err(invalid("accuracy needs a classifier, and a table with labels"));
        }
        let hits = |_, block: Call<Block>| compare_labels.bind((bind(block.clone()), block));
        let Totals { rows, columns } = scored(data, reduce(data, "testing", hits, merge_moments)?)?;
        let (count, correct) = (columns[0].count, columns[0].sum.rounded());
        Ok(Accuracy {
            rows: count,
            dropped_rows: rows - count,
            correct: correct as u64,
            unseen_rows: columns[1].sum.rounded() as u64,
            accuracy: correct / count as f64,
        })
    }

    /// Compares predicted numbers with the targets of `data`, and gives the errors for each.
    fn errors(&self, data: &Dataset) -> Result<Vec<Errors>> {
        let Predictor { schema, bind } = predictor_for(self, data)?;
        let (predicted, given) = (schema.columns.len(), data.schema().targets.len());
        if predicted != given || given == 0 {
            return Err(invalid(format!("the model predicts {predicted} targets, but the table has {given}")));
        }
        let misses = |_, block: Call<Block>| compare_targets.bind((bind(block.clone()), block));
        let Totals { rows, columns } = scored(data, reduce(data, "testing", misses, merge_moments)?)?;
        let errors = columns.iter().zip(&columns[given..]).map(|(residual, target)| Errors {
            rows: residual.count,
            dropped_rows: rows - residual.count,
            rmse: (residual.squares / residual.count as f64).sqrt(),
            r_squared: 1.0 - residual.squares / target.spread,
        });
        Ok(errors.collect())
    }
}

/// Turns blocks of rows into blocks of predictions.
#[derive(Clone)]
pub struct Predictor {
    schema: Schema,
    bind: Arc<dyn Fn(Call<Block>) -> Call<Block> + Send + Sync>,
}

impl Predictor {
    /// `bind` describes the task that predicts for a block, and `schema` what that gives.
    pub fn new(schema: Schema, bind: impl Fn(Call<Block>) -> Call<Block> + Send + Sync + 'static) -> Self {
        Self { schema, bind: Arc::new(bind) }
    }

    /// One that multiplies each row by `weights`, and adds `bias`.
    pub(crate) fn affine(client: &Client, schema: Schema, weights: ArrayView2<f64>, bias: ArrayView1<f64>) -> Self {
        let parameters = share(client, with_bias(weights, bias));
        Self::new(schema, move |block| predict_affine.bind((block, &parameters)))
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Predictor").field("schema", &self.schema).finish_non_exhaustive()
    }
}

/// How often a classifier is right.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Accuracy {
    /// The complete rows.
    pub rows: u64,
    /// The others.
    pub dropped_rows: u64,
    /// The rows whose label was predicted.
    pub correct: u64,
    /// Their share of the complete rows.
    pub accuracy: f64,
    /// The complete rows whose class the model does not have, and so cannot predict.
    pub unseen_rows: u64,
}

/// How far the predictions of one target are off.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Errors {
    /// The complete rows.
    pub rows: u64,
    /// The others.
    pub dropped_rows: u64,
    /// The root of the mean squared error.
    pub rmse: f64,
    /// The share of the target's variance that is explained.
    pub r_squared: f64,
}

fn predictor_for(model: &(impl Model + ?Sized), data: &Dataset) -> Result<Predictor> {
    checks::same_columns(model.columns(), &data.schema().columns)?;
    model.predictor(data.client())
}

fn scored(data: &Dataset, totals: Totals) -> Result<Totals> {
    if totals.columns[0].count == 0 { Err(checks::diagnose(data)) } else { Ok(totals) }
}

pub fn with_bias(weights: ArrayView2<f64>, bias: ArrayView1<f64>) -> Array2<f64> {
    let both = concatenate![Axis(0), weights, bias.insert_axis(Axis(0))];
    both.as_standard_layout().into_owned()
}

/// `parameters` comes from [`with_bias`].
pub fn apply_affine(block: &Block, parameters: ArrayView2<f64>) -> Array2<f64> {
    affine(rows_of(block), parameters.slice(s![..-1, ..]), parameters.slice(s![-1, ..]))
}

#[callsheet::task(version = "1")]
fn predict_affine(block: &Block, parameters: ArrayView2<f64>) -> Block {
    Block::new(apply_affine(block, parameters))
}

/// The totals of the hits, and of the rows whose class is not among the model's.
#[callsheet::task(version = "2")]
fn compare_labels(predicted: &Block, given: &Block) -> Totals {
    let (predicted, given) = (&predicted.labels()[0], &given.labels()[0]);
    let [classes, labels] =
        [predicted, given].map(|own| Vec::from_iter(own.names().iter().map(|name| spelling::class(name))));
    let known: HashSet<_> = classes.iter().collect();
    let score = |(&class, &label): (&u32, &u32)| {
        if class == Labels::MISSING || label == Labels::MISSING {
            return [f64::NAN; 2];
        }
        let label = &labels[label as usize];
        let is_hit = classes[class as usize] == *label;
        [is_hit, !is_hit && !known.contains(label)].map(f64::from)
    };
    let scores: Vec<[f64; 2]> = predicted.codes().iter().zip(given.codes()).map(score).collect();
    Totals::of(Rows::Dense(ArrayView2::from(&scores[..])))
}

/// The totals of each residual, and then of each target in the same rows.
#[callsheet::task(version = "1")]
fn compare_targets(predicted: &Block, given: &Block) -> Totals {
    let mut both = Array2::zeros((given.rows(), 2 * given.targets().ncols()));
    let (mut residuals, mut targets) = both.view_mut().split_at(Axis(1), given.targets().ncols());
    residuals.assign(&(&given.targets() - &predicted.to_dense()));
    targets.assign(&given.targets());
    both.rows_mut().into_iter().filter(|row| row.iter().any(|x| x.is_nan())).for_each(|mut row| row.fill(f64::NAN));
    Totals::of(Rows::Dense(both.view()))
}

/// A sentence on the unseen rows, if there are any.
pub fn unseen_classes(accuracy: &Accuracy) -> Option<String> {
    let Accuracy { unseen_rows, rows, .. } = accuracy;
    (*unseen_rows > 0).then(|| format!("{unseen_rows} of {rows} test rows have a class that training never saw"))
}
