//! `callsheet fit network`.

pub use super::logistic::predict;
use super::training::{TrainingFlags, classifier_figures};
use super::{Common, target_or_last};
use crate::Result;
use crate::trainers::{Activation, Network};

pub const TAG: &str = "network/2";

#[derive(clap::Args)]
pub struct Options {
    /// The column of classes, which may be text [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// The units of each hidden layer
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "128,64")]
    hidden: Vec<usize>,
    /// relu or tanh
    #[arg(long, value_name = "NAME", default_value = "relu")]
    activation: Activation,
    /// The penalty on the squared weights
    #[arg(long, value_name = "L", default_value = "1", allow_negative_numbers = true)]
    l2: f64,
    #[command(flatten)]
    training: TrainingFlags,
    #[command(flatten)]
    common: Common,
}

pub fn run(options: &Options) -> Result<()> {
    let Options { target, hidden, activation, l2, training, common } = options;
    let tables = common.open(&common.job.reading.options().with_label(target_or_last(target.as_ref())))?;
    let network = Network::new().with_hidden(hidden.iter().copied()).with_activation(*activation).with_l2(*l2);
    let model = network.with_training(training.training()).fit(&tables.train)?;
    let mut figures = classifier_figures(&model);
    figures.set("hidden", &hidden[..]);
    figures.set("activation", activation.name());
    common.finish(&model, &tables, figures)
}
