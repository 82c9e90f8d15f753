//! `callsheet fit naive-bayes`.

use std::path::PathBuf;

use super::{Common, target_or_last};
use crate::Result;
use crate::cli::figures::{Figures, row};
pub use crate::cli::predict::with_saved as predict;
use crate::learn::{Model, NaiveBayes, NaiveBayesModel, Prior, Save};

pub const TAG: &str = "naive-bayes/2";

#[derive(clap::Args)]
pub struct Options {
    /// The column of classes, which may be text [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// What is added to each class's total of each column
    #[arg(long, value_name = "A", default_value = "1", allow_negative_numbers = true)]
    alpha: f64,
    /// How likely each class is beforehand
    #[arg(long, value_enum, default_value = "frequency")]
    prior: PriorName,
    /// Count the rows of a saved model too, and keep its settings
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["alpha", "prior"])]
    update: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PriorName {
    /// As common as it is among the rows
    Frequency,
    /// All alike
    Uniform,
}

pub fn run(options: &Options) -> Result<()> {
    let earlier = options.update.as_ref().map(NaiveBayesModel::load).transpose()?;
    let target = options.target.clone().or_else(|| Some(earlier.as_ref()?.label().to_owned()));
    let reading = options.common.job.options_for(earlier.as_ref());
    let tables = options.common.open(&reading.with_label(target_or_last(target.as_ref())))?;
    let prior = if let PriorName::Uniform = options.prior { Prior::Uniform } else { Prior::Frequency };
    let own = NaiveBayes::new().with_alpha(options.alpha).with_prior(prior).fit(&tables.train)?;
    let model = if let Some(earlier) = earlier { earlier.merge(&own)? } else { own };

    let (classes, counts, priors) = (model.classes(), model.class_counts(), model.log_priors().exp());
    let mut figures = Figures::default();
    figures.set("target", model.label());
    figures.set_json("columns", model.columns());
    figures.set_rows(model.rows(), model.dropped_rows());
    figures.set_json("classes", &classes[..]);
    figures.set_json("class_counts", &counts[..]);
    figures.set_json("priors", priors.to_vec());
    let rows = classes.iter().enumerate().map(|(at, class)| row(class, [counts[at] as f64, priors[at]]));
    figures.table(&["CLASS", "ROWS", "PRIOR"], rows);
    options.common.finish(&model, &tables, figures)
}
