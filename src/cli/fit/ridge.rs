//! `callsheet fit ridge`.

use super::linear;
pub use super::linear::{TAG, predict};
use crate::Result;
use crate::learn::Regression;

#[derive(clap::Args)]
pub struct Options {
    /// The weight of the squared coefficients: one, or one for each target
    #[arg(long, value_name = "A", value_delimiter = ',', default_value = "1", alias = "lambda")]
    #[arg(allow_negative_numbers = true, conflicts_with = "update")]
    alpha: Vec<f64>,
    #[command(flatten)]
    linear: linear::Options,
}

pub fn run(options: &Options) -> Result<()> {
    options.linear.fit(Regression::ridge_for_each(options.alpha.iter().copied()))
}
