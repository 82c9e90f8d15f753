//! A trained classifier.

use std::str::FromStr;

use callsheet::{Client, Error, Result, Task};
use callsheet_files::{Block, Dialect, Envelope, Labels, Schema, raw};
use callsheet_kernels::{Rows, affine};
use callsheet_learn::{Model, Predictor, Save, rows_of};
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, concatenate, s};
use serde::{Deserialize, Serialize};

use super::softmax;
use super::survey::Encoding;
use crate::{Summary, invalid, unsound};

const LOGISTIC_TAG: &str = "logistic/2";
const NETWORK_TAG: &str = "network/2";

/// What a hidden unit does to its sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Activation {
    /// Zero in place of a negative sum.
    #[default]
    Relu,
    /// The hyperbolic tangent.
    Tanh,
}

impl Activation {
    /// Its name in Python and in flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::Relu => "relu",
            Self::Tanh => "tanh",
        }
    }

    /// NaN stays NaN, so that an incomplete row gets no class.
    pub(super) fn apply(self, sums: &mut Array2<f64>) {
        match self {
            Self::Relu => sums.mapv_inplace(|sum| if sum < 0.0 { 0.0 } else { sum }),
            Self::Tanh => sums.mapv_inplace(f64::tanh),
        }
    }

    pub(super) fn scale_by_slope(self, errors: &mut Array2<f64>, outputs: &Array2<f64>) {
        match self {
            Self::Relu => {
                errors.zip_mut_with(outputs, |error, &output| *error = if output > 0.0 { *error } else { 0.0 })
            }
            Self::Tanh => errors.zip_mut_with(outputs, |error, output| *error *= 1.0 - output * output),
        }
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || invalid(format!("there is no activation {name:?}; use relu or tanh"));
        [Self::Relu, Self::Tanh].into_iter().find(|activation| activation.name() == name).ok_or_else(unknown)
    }
}

/// A trained [logistic regression](crate::Logistic) or [network](crate::Network). It predicts the class as a label,
/// and a column of probabilities for each class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Classifier {
    #[serde(default)]
    dialect: Dialect,
    columns: Vec<String>,
    label: String,
    function: Function,
    summary: Summary,
}

/// All that a prediction needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Function {
    classes: Vec<String>,
    layers: Vec<Layer>,
    activation: Activation,
}

/// A row for each input, and then the bias.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Layer(#[serde(with = "raw::matrix")] Array2<f64>);

impl Layer {
    fn parts(&self) -> (ArrayView2<'_, f64>, ArrayView1<'_, f64>) {
        (self.0.slice(s![..-1, ..]), self.0.slice(s![-1, ..]))
    }

    fn apply(&self, rows: Rows<'_>) -> Array2<f64> {
        affine(rows, self.parts().0, self.parts().1)
    }
}

impl Classifier {
    pub(super) fn new(
        schema: &Schema,
        encoding: Encoding,
        mut layers: Vec<Array2<f64>>,
        activation: Activation,
        summary: Summary,
    ) -> Self {
        encoding.fold_into(&mut layers[0]);
        let function =
            Function { classes: encoding.classes, layers: layers.into_iter().map(Layer).collect(), activation };
        Self {
            dialect: schema.dialect.clone(),
            columns: schema.columns.clone(),
            label: schema.labels[0].clone(),
            function,
            summary,
        }
    }

    /// The name of the column of labels.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The labels: numbers in rising order, and then text in that of its bytes.
    pub fn classes(&self) -> &[String] {
        &self.function.classes
    }

    /// Each layer's weights, with a row for each input, and its biases. A logistic regression has one layer.
    ///
    /// The first takes the table's own values. The last gives a score for each class or, of two, for the second.
    pub fn layers(&self) -> Vec<(ArrayView2<'_, f64>, ArrayView1<'_, f64>)> {
        self.function.layers.iter().map(Layer::parts).collect()
    }

    /// What lies between the layers.
    pub fn activation(&self) -> Activation {
        self.function.activation
    }

    /// How it was trained.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    fn tag(&self) -> &'static str {
        if self.function.layers.len() == 1 { LOGISTIC_TAG } else { NETWORK_TAG }
    }

    fn is_sound(&self) -> bool {
        let Function { classes, layers, .. } = &self.function;
        let fits = |inputs: usize, Layer(layer): &Layer| (layer.nrows() == inputs + 1).then_some(layer.ncols());
        let outputs = if classes.len() == 2 { 1 } else { classes.len() };
        classes.len() >= 2 && !layers.is_empty() && layers.iter().try_fold(self.columns.len(), fits) == Some(outputs)
    }
}

impl Save for Classifier {
    fn to_envelope(&self) -> Result<Envelope> {
        Envelope::new(self.tag(), self)
    }

    fn from_envelope(envelope: &Envelope) -> Result<Self> {
        let tag = if envelope.tag().starts_with("network/") { NETWORK_TAG } else { LOGISTIC_TAG };
        Some(callsheet_files::value_up_to::<Self>(envelope, tag)?).filter(Self::is_sound).ok_or_else(|| unsound(tag))
    }
}

impl Model for Classifier {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    fn predictor(&self, client: &Client) -> Result<Predictor> {
        let function = client.submit(share_classifier, &self.function);
        let mut schema = Schema::new(self.classes().iter().map(|class| format!("probability_{class}")));
        schema.labels.push(self.label.clone());
        Ok(Predictor::new(schema, move |block| classify.bind((block, &function))))
    }
}

/// Unlike a scattered value, a task's result outlives its worker.
#[callsheet::task(version = "1")]
fn share_classifier(function: Function) -> Function {
    function
}

#[callsheet::task(version = "1")]
fn classify(block: &Block, function: &Function) -> Result<Block> {
    let mut scores = function.layers[0].apply(rows_of(block));
    for layer in &function.layers[1..] {
        function.activation.apply(&mut scores);
        scores = layer.apply(Rows::Dense(scores.view()));
    }
    if scores.ncols() == 1 {
        scores = concatenate![Axis(1), Array2::zeros(scores.dim()), scores].as_standard_layout().into_owned();
    }
    let decide = |row: &mut [f64]| {
        let best = (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best });
        if softmax(row).is_finite() { best as u32 } else { Labels::MISSING }
    };
    let codes = scores.rows_mut().into_iter().map(|row| decide(row.into_slice().unwrap_or_default())).collect();
    Block::new(scores).with_labels(Labels::new(function.classes.clone(), codes)?)
}
