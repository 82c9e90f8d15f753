//! Finds the classes, and the scale of each column, so that one learning rate suits any table.

use std::collections::BTreeSet;

use callsheet::{Remote, Result, Task};
use callsheet_files::{Block, Dataset, Labels, Values, raw};
use ndarray::Array2;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::invalid;
use crate::run::{Census, Moments, survey};

const CLASSES_MAX: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
struct Partial {
    census: Census,
    classes: BTreeSet<String>,
    #[serde(with = "raw")]
    columns: Vec<u32>,
    /// Of the values that each of those columns stores.
    #[serde(with = "raw")]
    moments: Vec<Moments>,
}

/// How a table becomes a classifier's input: a value is `(value - centre) * factor`.
#[derive(Serialize, Deserialize)]
pub(super) struct Encoding {
    pub census: Census,
    /// Numbers in rising order, and then text.
    pub classes: Vec<String>,
    /// The rows that store a value in each column.
    #[serde(with = "raw")]
    pub counts: Vec<f32>,
    #[serde(with = "raw")]
    pub centres: Vec<f64>,
    /// Zero for a column that tells the rows nothing.
    #[serde(with = "raw")]
    pub factors: Vec<f64>,
}

/// Calls `take` with the column and value of all that a row stores.
pub(super) fn for_each_value(block: &Block, row: usize, mut take: impl FnMut(u32, f64)) {
    match block.values() {
        Values::Dense(dense) => (0..).zip(dense.row(row)).for_each(|(column, &value)| take(column, value)),
        Values::Sparse(sparse) => {
            let (columns, values) = sparse.row(row);
            columns.iter().zip(values).for_each(|(&column, &value)| take(column, value));
        }
    }
}

impl Partial {
    fn new(census: Census, classes: BTreeSet<String>, moments: FxHashMap<u32, Moments>) -> Result<Self> {
        if classes.len() > CLASSES_MAX {
            return Err(invalid(format!("there are over {CLASSES_MAX} classes; is the target the right column?")));
        }
        let (columns, moments) = moments.into_iter().unzip();
        Ok(Self { census, classes, columns, moments })
    }
}

#[callsheet::task(version = "1")]
fn survey_classes(block: &Block) -> Result<Partial> {
    let (complete, mut moments) = (block.complete_rows(), FxHashMap::<u32, Moments>::default());
    let labels = &complete.labels()[0];
    let mut is_used = vec![false; labels.names().len()];
    for (row, &code) in labels.codes().iter().enumerate() {
        is_used[code as usize] = true;
        for_each_value(&complete, row, |column, value| moments.entry(column).or_default().merge(Moments::of(value)));
    }
    let classes = labels.names().iter().zip(is_used).filter(|(_, is_used)| *is_used).map(|(name, _)| name.clone());
    Partial::new(Census::of(block, &complete), classes.collect(), moments)
}

#[callsheet::task(version = "1")]
fn merge_class_surveys(partials: Vec<&Partial>) -> Result<Partial> {
    let (mut census, mut classes, mut moments) =
        (Census::default(), BTreeSet::new(), FxHashMap::<u32, Moments>::default());
    for partial in partials {
        census.append(&partial.census);
        classes.extend(partial.classes.iter().cloned());
        for (&column, &more) in partial.columns.iter().zip(&partial.moments) {
            moments.entry(column).or_default().merge(more);
        }
    }
    Partial::new(census, classes, moments)
}

/// A column that every row stores is standardised. Any other is only scaled, so that its zeros stay zeros.
#[callsheet::task(version = "1")]
fn choose_encoding(survey: &Partial, width: usize) -> Encoding {
    let mut classes: Vec<String> = survey.classes.iter().cloned().collect();
    let value = |name: &str| name.parse::<f64>().ok().filter(|value| value.is_finite()).unwrap_or(f64::INFINITY);
    classes.sort_by(|left, right| value(left).total_cmp(&value(right)));
    let (mut counts, mut centres, mut factors) = (vec![0.0; width], vec![0.0; width], vec![0.0; width]);
    let rows = survey.census.rows() as f64;
    for (&column, moments @ &Moments { count, mean, .. }) in survey.columns.iter().zip(&survey.moments) {
        let (column, centre) = (column as usize, if count == rows { mean } else { 0.0 });
        let spread = moments.deviation().hypot(mean - centre);
        let factor = if spread.is_normal() { spread.recip() } else { 0.0 * spread };
        (counts[column], centres[column], factors[column]) = (count as f32, centre, factor);
    }
    Encoding { census: survey.census.clone(), classes, counts, centres, factors }
}

impl Encoding {
    /// The encoding, here and on the cluster.
    pub fn of(data: &Dataset) -> Result<(Self, Remote<Self>)> {
        let schema = data.schema();
        if schema.labels.is_empty() || schema.columns.is_empty() {
            return Err(invalid("a classifier needs a column of labels, and at least one of numbers"));
        }
        let survey = survey(data, |block| survey_classes.bind(block), merge_class_surveys)?;
        let shared = data.client().submit(choose_encoding, (survey, schema.columns.len()));
        let own = shared.wait()?;
        if let Some(name) = own.factors.iter().position(|factor| factor.is_nan()).map(|at| &schema.columns[at]) {
            return Err(invalid(format!(
                "the column `{name}` has an infinite or huge value; leave it out, or scale it"
            )));
        }
        if let [only] = &own.classes[..] {
            return Err(invalid(format!(
                "every row has the class `{only}`; is `{}` the right target?",
                schema.labels[0]
            )));
        }
        own.census.check().map(|()| (own, shared))
    }

    #[inline]
    pub fn scaled(&self, column: u32, value: f64) -> f64 {
        (value - self.centres[column as usize]) * self.factors[column as usize]
    }

    /// The class of each of the labels' names. One that only incomplete rows have is no class, and gets 0.
    pub fn class_numbers(&self, labels: &Labels) -> Vec<u32> {
        let numbers: FxHashMap<&String, u32> = self.classes.iter().zip(0..).collect();
        labels.names().iter().map(|name| numbers.get(name).copied().unwrap_or(0)).collect()
    }

    /// The scores that a model gives a row.
    pub fn outputs(&self) -> usize {
        if self.classes.len() == 2 { 1 } else { self.classes.len() }
    }

    /// The log loss of guessing.
    pub fn baseline(&self) -> f64 {
        (self.classes.len() as f64).ln()
    }

    pub fn row_bytes(&self) -> u64 {
        12 + 8 * self.counts.iter().map(|&count| count as u64).sum::<u64>() / self.census.rows().max(1)
    }

    /// Makes a layer, whose last row is its bias, take the table's own values in place of encoded ones.
    pub fn fold_into(&self, layer: &mut Array2<f64>) {
        let (mut weights, mut bias) = layer.view_mut().split_at(ndarray::Axis(0), self.factors.len());
        for ((mut row, &centre), &factor) in weights.rows_mut().into_iter().zip(&self.centres).zip(&self.factors) {
            row *= factor;
            bias.scaled_add(-centre, &row);
        }
    }
}
