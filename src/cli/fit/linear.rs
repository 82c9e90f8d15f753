//! `callsheet fit linear`, and all of `ridge` but its penalty.

use std::path::PathBuf;

use serde_json::Value;

use super::{Common, target_or_last};
use crate::Result;
use crate::cli::figures::{Figures, one_or_all, row};
use crate::cli::job::note;
pub use crate::cli::predict::with_saved as predict;
use crate::files::Column;
use crate::learn::{LinearModel, Method, Model, Regression, Response, Save};

pub const TAG: &str = "linear/2";
const CONFIDENCE: f64 = 0.95;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The column to predict, or several [default: the last]
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    target: Vec<String>,
    /// Fit through the origin
    #[arg(long)]
    no_intercept: bool,
    /// How the rows are summarised
    #[arg(long, value_enum, default_value = "qr")]
    method: MethodName,
    /// Count the rows of a saved model too, and keep its settings
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["no_intercept", "method"])]
    update: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodName {
    /// Accurate even if columns are nearly dependent
    Qr,
    /// Faster, most of all for sparse tables
    #[value(alias = "normal")]
    NormalEquations,
}

pub fn run(options: &Options) -> Result<()> {
    options.fit(Regression::linear())
}

impl Options {
    pub fn fit(&self, regression: Regression) -> Result<()> {
        let earlier = self.update.as_ref().map(LinearModel::load).transpose()?;
        let mut reading = self.common.job.options_for(earlier.as_ref());
        reading.targets = match (&self.target[..], &earlier) {
            ([], Some(earlier)) => earlier.targets().iter().map(Column::from).collect(),
            ([], None) => vec![target_or_last(None)],
            (names, _) => names.iter().map(Column::from).collect(),
        };
        let tables = self.common.open(&reading)?;
        let method = if let MethodName::Qr = self.method { Method::Qr } else { Method::NormalEquations };
        let model = match earlier {
            Some(earlier) => earlier.merge(&earlier.settings().fit(&tables.train)?)?,
            None => regression.with_intercept(!self.no_intercept).with_method(method).fit(&tables.train)?,
        };
        self.common.finish(&model, &tables, describe(&model))
    }
}

/// With several targets, each figure of a response becomes a list.
fn describe(model: &LinearModel) -> Figures {
    let (mut figures, responses) = (Figures::default(), model.responses());
    let each = |figure: fn(&Response) -> Value| one_or_all(responses.iter().map(figure));
    figures.set("target", each(|own| own.target.as_str().into()));
    figures.set_json("columns", model.columns());
    figures.set_json("intercept", each(|own| own.intercept.into()));
    figures.set_json("coefficients", each(|own| own.coefficients.clone().into()));
    figures.set_json("intercept_standard_error", each(|own| own.intercept_standard_error.into()));
    figures.set_json("standard_errors", each(|own| own.standard_errors.clone().into()));
    figures.set_json("t_statistics", each(|own| own.t_statistics().into()));
    figures.set_json("confidence_intervals", each(|own| own.confidence_intervals(CONFIDENCE).into()));
    figures.set_rows(model.rows(), model.dropped_rows());
    figures.set_rank(model.rank(), model.dependent_columns());
    if responses.iter().any(|own| own.alpha > 0.0) {
        figures.set("alpha", each(|own| own.alpha.into()));
    } else if !model.dependent_columns().is_empty() {
        let (names, why) = (model.dependent_columns().join(", "), "are constant or depend on those before them");
        note(format!("these columns {why}, and get a coefficient of 0: {names}"));
    }
    figures.set("r_squared", each(|own| own.r_squared.into()));
    figures.set("rmse", each(|own| own.rmse.into()));
    figures.set("residual_standard_deviation", each(|own| own.residual_standard_deviation.into()));
    figures.set("f_statistic", each(|own| own.f_statistic.into()));
    figures.set_json("residual_sum_of_squares", each(|own| own.residual_sum_of_squares.into()));
    figures.set_json("regression_sum_of_squares", each(|own| own.regression_sum_of_squares.into()));
    figures.set_json("total_sum_of_squares", each(|own| own.total_sum_of_squares.into()));
    figures.set_json("residual_degrees_of_freedom", each(|own| own.residual_degrees_of_freedom.into()));
    for own in responses {
        let term = |name: &str, estimate: f64, error: f64, [low, high]: [f64; 2]| {
            row(name, [estimate, error, (estimate / error * 100.0).round() / 100.0, low, high])
        };
        let bounds = own.intercept_confidence_interval(CONFIDENCE);
        let intercept = term("(intercept)", own.intercept, own.intercept_standard_error, bounds);
        let columns = model.columns().iter().zip(own.confidence_intervals(CONFIDENCE)).enumerate();
        let columns =
            columns.map(|(at, (name, bounds))| term(name, own.coefficients[at], own.standard_errors[at], bounds));
        let header = [&own.target, "COEFFICIENT", "STD ERROR", "T", "95% FROM", "TO"];
        figures.table(&header, model.has_intercept().then_some(intercept).into_iter().chain(columns));
    }
    figures
}
