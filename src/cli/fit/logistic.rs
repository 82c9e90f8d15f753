//! `callsheet fit logistic`.

use super::training::{TrainingFlags, classifier_figures};
use super::{Common, target_or_last};
use crate::Result;
use crate::cli::figures::{nested, one_or_all};
use crate::cli::predict;
use crate::files::Envelope;
use crate::learn::{Model, Save};
use crate::trainers::{Classifier, Logistic};

pub const TAG: &str = "logistic/2";

#[derive(clap::Args)]
pub struct Options {
    /// The column of classes, which may be text [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// The penalty on the squared weights of the scaled columns
    #[arg(long, value_name = "L", default_value = "1", allow_negative_numbers = true)]
    l2: f64,
    /// The most iterations of L-BFGS, which is used unless a flag under Training, other than --seed, asks for steps
    /// [default: 1000]
    #[arg(long, value_name = "N")]
    iterations: Option<usize>,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    common: Common,
}

pub fn run(options: &Options) -> Result<()> {
    let reading = options.common.job.reading.options().with_label(target_or_last(options.target.as_ref()));
    let tables = options.common.open(&reading)?;
    let logistic = Logistic::new().with_l2(options.l2).with_training(options.training.training());
    let model = options.iterations.into_iter().fold(logistic, Logistic::with_iterations).fit(&tables.train)?;
    let mut figures = classifier_figures(&model);
    if options.common.job.json {
        let (weights, intercepts) = model.layers()[0];
        let is_binary = intercepts.len() == 1;
        figures.set_json("columns", model.columns());
        figures.set_json("intercept", one_or_all(intercepts.iter().copied()));
        figures
            .set_json("coefficients", if is_binary { weights.iter().copied().collect() } else { nested(weights.t()) });
    }
    options.common.finish(&model, &tables, figures)
}

pub fn predict(envelope: &Envelope, options: &predict::Options) -> Result<()> {
    options.apply(&Classifier::from_envelope(envelope)?)
}
