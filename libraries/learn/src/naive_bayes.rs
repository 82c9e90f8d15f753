//! Multinomial naive Bayes.

use std::collections::BTreeMap;

use callsheet::{Client, Result, Task};
use callsheet_files::{Block, Dataset, Dialect, Labels, Schema, spelling};
use callsheet_kernels::sum_groups;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use crate::checks::{self, PARAMETERS_MAX};
use crate::model::{apply_affine, with_bias};
use crate::reduce::{reduce, rows_of, share};
use crate::{Model, Predictor, invalid};

const CLASSES_MAX: usize = 10_000;

/// How likely each class is before a row is seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Prior {
    /// As common as it is among the rows.
    #[default]
    Frequency,
    /// All alike.
    Uniform,
    /// In proportion to these, in the order of [`NaiveBayesModel::classes`].
    Given(Vec<f64>),
}

/// The settings of a classifier of counts, such as those of words. The class is a table's first label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct NaiveBayes {
    /// One for all columns, or one for each.
    alphas: Vec<f64>,
    prior: Prior,
}

/// A fitted classifier. It predicts the class as a label, and a column of probabilities for each class.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NaiveBayesModel {
    #[serde(default)]
    dialect: Dialect,
    columns: Vec<String>,
    label: String,
    settings: NaiveBayes,
    counts: Counts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Counts {
    classes: BTreeMap<String, Class>,
    dropped: u64,
    /// The first column that is not fit to be a count.
    unfit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Class {
    rows: u64,
    #[serde(with = "callsheet_files::raw")]
    totals: Vec<f64>,
}

impl Default for NaiveBayes {
    fn default() -> Self {
        Self { alphas: vec![1.0], prior: Prior::default() }
    }
}

impl NaiveBayes {
    /// Adds 1 to every count, and takes the prior from the rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is added to each class's total of each column.
    pub fn with_alpha(self, alpha: f64) -> Self {
        self.with_alphas([alpha])
    }

    /// The same, with a number for each column.
    pub fn with_alphas(self, alphas: impl IntoIterator<Item = f64>) -> Self {
        Self { alphas: alphas.into_iter().collect(), ..self }
    }

    /// Chooses the prior.
    pub fn with_prior(self, prior: Prior) -> Self {
        Self { prior, ..self }
    }

    /// Counts the complete rows in one pass.
    pub fn fit(&self, data: &Dataset) -> Result<NaiveBayesModel> {
        let Schema { columns, labels, dialect, .. } = data.schema();
        self.check_alphas(checks::has_columns(data)?)?;
        let label = labels.first().ok_or_else(|| invalid("a classifier needs labels; name a column for them"))?;
        let counts = reduce(data, "counting", |_, block| count_classes.bind(block), merge_classes)?;
        if let Some(name) = counts.unfit.and_then(|index| columns.get(index)) {
            let remedy = "naive Bayes takes counts, so leave it out or shift it";
            return Err(invalid(format!("the column `{name}` has a negative or infinite value; {remedy}")));
        }
        if counts.classes.is_empty() {
            return Err(checks::diagnose(data));
        }
        self.check_prior(counts.classes.len())?;
        Ok(NaiveBayesModel {
            dialect: dialect.clone(),
            columns: columns.clone(),
            label: label.clone(),
            settings: self.clone(),
            counts,
        })
    }

    fn check_alphas(&self, width: usize) -> Result<()> {
        let is_fit = [1, width].contains(&self.alphas.len()) && self.alphas.iter().all(|&x| x > 0.0 && x.is_finite());
        if is_fit { Ok(()) } else { Err(invalid("alpha must be above 0: one number, or one for each column")) }
    }

    fn check_prior(&self, classes: usize) -> Result<()> {
        let Prior::Given(shares) = &self.prior else { return Ok(()) };
        if shares.len() == classes && shares.iter().all(|&x| x >= 0.0) && shares.iter().sum::<f64>().is_normal() {
            return Ok(());
        }
        Err(invalid(format!("the prior needs a share of 0 or more for each of the {classes} classes")))
    }
}

impl NaiveBayesModel {
    /// Classes that are numbers come first, by their value.
    fn sorted(&self) -> Vec<(&str, &Class)> {
        let mut classes: Vec<_> = self.counts.classes.iter().map(|(name, class)| (name.as_str(), class)).collect();
        let value = |name: &str| name.parse::<f64>().ok().filter(|value| value.is_finite()).unwrap_or(f64::INFINITY);
        classes.sort_by(|(left, _), (right, _)| value(left).total_cmp(&value(right)));
        classes
    }

    /// What it was fitted with.
    pub fn settings(&self) -> &NaiveBayes {
        &self.settings
    }

    /// The name of the column of labels.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The labels: numbers in rising order, and then text in that of its bytes.
    pub fn classes(&self) -> Vec<&str> {
        self.sorted().into_iter().map(|(name, _)| name).collect()
    }

    /// The rows of each class.
    pub fn class_counts(&self) -> Vec<u64> {
        self.sorted().into_iter().map(|(_, class)| class.rows).collect()
    }

    /// The number of complete rows.
    pub fn rows(&self) -> u64 {
        self.counts.classes.values().fold(0, |rows, class| class.rows.saturating_add(rows))
    }

    /// The number of rows that were left out for a missing value.
    pub fn dropped_rows(&self) -> u64 {
        self.counts.dropped
    }

    /// A row for each class, with its total of each column.
    pub fn feature_counts(&self) -> Array2<f64> {
        let classes = self.sorted();
        Array2::from_shape_fn((classes.len(), self.columns.len()), |(class, column)| classes[class].1.totals[column])
    }

    /// The logarithm of each class's prior.
    pub fn log_priors(&self) -> Array1<f64> {
        let shares: Array1<f64> = match &self.settings.prior {
            Prior::Frequency => self.class_counts().into_iter().map(|rows| rows as f64).collect(),
            Prior::Uniform => Array1::ones(self.counts.classes.len()),
            Prior::Given(shares) => shares.clone().into(),
        };
        (&shares / shares.sum()).ln()
    }

    /// A row for each class, with the logarithm of each column's probability in it.
    pub fn log_probabilities(&self) -> Array2<f64> {
        let smoothed = self.feature_counts() + ArrayView1::from(&self.settings.alphas);
        smoothed.ln() - smoothed.sum_axis(Axis(1)).ln().insert_axis(Axis(1))
    }

    /// The model of these rows and the other's together, with this one's settings. Either may have new classes.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        checks::same_columns(&self.columns, &other.columns)?;
        checks::same_targets(&[&self.label], &[&other.label])?;
        let own: BTreeMap<_, _> = self.counts.classes.keys().map(|name| (spelling::class(name), name)).collect();
        let respelled = |(name, class): (&String, &Class)| {
            let known = own.get(&spelling::class(name)).filter(|_| !self.counts.classes.contains_key(name));
            Counts { classes: [(known.map_or(name, |own| own).clone(), class.clone())].into(), ..Counts::default() }
        };
        let mut others: Vec<Counts> = other.counts.classes.iter().map(respelled).collect();
        others.push(Counts { dropped: other.counts.dropped, ..Counts::default() });
        let counts = merge_classes([&self.counts].into_iter().chain(&others).collect())?;
        let dialect = self.dialect.merge(&other.dialect);
        self.settings.check_prior(counts.classes.len())?;
        Ok(Self {
            dialect,
            columns: self.columns.clone(),
            label: self.label.clone(),
            settings: self.settings.clone(),
            counts,
        })
    }

    pub(crate) fn is_sound(&self) -> bool {
        let (classes, width) = (&self.counts.classes, self.columns.len());
        !classes.is_empty()
            && classes.values().all(|class| class.totals.len() == width)
            && self.settings.check_alphas(width).and(self.settings.check_prior(classes.len())).is_ok()
    }
}

impl Model for NaiveBayesModel {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    fn predictor(&self, client: &Client) -> Result<Predictor> {
        let parameters = share(client, with_bias(self.log_probabilities().t(), self.log_priors().view()));
        let classes: Vec<_> = self.classes().into_iter().map(str::to_owned).collect();
        let mut schema = Schema::new(classes.iter().map(|class| format!("probability_{class}")));
        schema.labels.push(self.label.clone());
        Ok(Predictor::new(schema, move |block| classify.bind((block, &parameters, &classes))))
    }
}

fn check_classes(classes: usize, width: usize) -> Result<()> {
    let limit = CLASSES_MAX.min(PARAMETERS_MAX / width.max(1));
    if classes <= limit {
        return Ok(());
    }
    Err(invalid(format!("there are over {limit} classes, the most for {width} columns; is the target the right one?")))
}

#[callsheet::task(version = "1")]
fn count_classes(block: &Block) -> Result<Counts> {
    let (rows, labels) = (rows_of(block), &block.labels()[0]);
    check_classes(labels.names().len(), block.columns())?;
    let groups: Vec<_> =
        labels.codes().iter().map(|&code| (code != Labels::MISSING).then_some(code as usize)).collect();
    let found = sum_groups(rows, &groups, labels.names().len());
    let present = labels.names().iter().zip(&found.counts).zip(found.sums.rows()).filter(|((_, rows), _)| **rows > 0);
    Ok(Counts {
        classes: present
            .map(|((name, &rows), totals)| (name.clone(), Class { rows, totals: totals.to_vec() }))
            .collect(),
        dropped: block.rows() as u64 - found.counts.iter().sum::<u64>(),
        unfit: rows.column_outside(0.0),
    })
}

#[callsheet::task(version = "1")]
fn merge_classes(partials: Vec<&Counts>) -> Result<Counts> {
    let mut merged = Counts::default();
    for partial in partials {
        merged.dropped = merged.dropped.saturating_add(partial.dropped);
        merged.unfit = merged.unfit.or(partial.unfit);
        for (name, class) in &partial.classes {
            let width = class.totals.len();
            let own = merged.classes.entry(name.clone()).or_insert_with(|| Class { rows: 0, totals: vec![0.0; width] });
            own.rows = own.rows.saturating_add(class.rows);
            own.totals.iter_mut().zip(&class.totals).for_each(|(own, more)| *own += more);
            check_classes(merged.classes.len(), width)?;
        }
    }
    Ok(merged)
}

#[callsheet::task(version = "1")]
fn classify(block: &Block, parameters: ArrayView2<f64>, classes: Vec<String>) -> Result<Block> {
    let mut scores = apply_affine(block, parameters);
    let decide = |mut row: ndarray::ArrayViewMut1<f64>| {
        let best = (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best });
        let highest = row[best];
        row.mapv_inplace(|score| (score - highest).exp());
        row /= row.sum();
        if highest.is_finite() { best as u32 } else { Labels::MISSING }
    };
    let codes = scores.rows_mut().into_iter().map(decide).collect();
    Block::new(scores).with_labels(Labels::new(classes, codes)?)
}
