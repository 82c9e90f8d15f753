//! `callsheet fit kmeans`.

use std::path::PathBuf;

use ndarray::{Array1, Axis, concatenate};

use super::Common;
use crate::Result;
use crate::cli::figures::{Figures, nested};
use crate::cli::job::note;
pub use crate::cli::predict::with_saved as predict;
use crate::files::Column;
use crate::learn::{KMeans, KMeansModel, Model, Save, Start};

pub const TAG: &str = "kmeans/2";

#[derive(clap::Args)]
pub struct Options {
    /// The number of clusters
    #[arg(short = 'k', long, value_name = "K", default_value = "8", alias = "k")]
    clusters: usize,
    /// Where the centres start
    #[arg(long, value_enum, default_value = "plus-plus", alias = "init")]
    start: StartName,
    /// Start from the centres of a saved model
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["clusters", "start"])]
    start_from: Option<PathBuf>,
    /// Decides a random start
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Run from this many random starts, and keep the best
    #[arg(long, value_name = "N", default_value = "1")]
    runs: usize,
    /// The most iterations of a run
    #[arg(long, value_name = "N", default_value = "300")]
    iterations: usize,
    /// Stop when the centres' squared moves add up to this share of the columns' mean variance
    #[arg(long, value_name = "SHARE", default_value = "1e-4")]
    tolerance: f64,
    /// A column to leave out, such as one of known classes
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StartName {
    /// The first rows
    First,
    /// Rows drawn evenly
    Random,
    /// Greedy k-means++ on a summary of the table, which takes a few passes
    #[value(aliases = ["k-means++", "kmeans++", "parallel", "k-means||", "kmeans||"])]
    PlusPlus,
}

pub fn run(options: &Options) -> Result<()> {
    let earlier = options.start_from.as_ref().map(KMeansModel::load).transpose()?;
    let mut reading = options.common.job.options_for(earlier.as_ref());
    reading.exclude.extend(options.target.iter().map(Column::from));
    let tables = options.common.open(&reading)?;
    let (clusters, start) = match (earlier, options.start) {
        (Some(earlier), _) => (earlier.sizes().len(), Start::Given(earlier.centres().to_owned())),
        (None, StartName::First) => (options.clusters, Start::First),
        (None, StartName::Random) => (options.clusters, Start::Random),
        (None, StartName::PlusPlus) => (options.clusters, Start::PlusPlus),
    };
    if matches!(start, Start::First | Start::Given(_)) && (options.runs > 1 || options.seed != 0) {
        note("this start is not random, so --runs and --seed change nothing; --start plus-plus is a random one");
    }
    let settings = KMeans::new(clusters).with_start(start).with_seed(options.seed).with_runs(options.runs);
    let model = settings.with_iterations(options.iterations).with_tolerance(options.tolerance).fit(&tables.train)?;

    let mut figures = describe(&model);
    if let Some(test) = &tables.test {
        figures.set("test_inertia", model.inertia_of(test)?);
    }
    options.common.finish(&model, &tables, figures)
}

fn describe(model: &KMeansModel) -> Figures {
    let mut figures = Figures::default();
    figures.set_json("columns", model.columns());
    figures.set_rows(model.rows(), model.dropped_rows());
    figures.set("inertia", model.inertia());
    figures.set("iterations", model.iterations());
    figures.set("converged", model.has_converged());
    figures.set_json("sizes", model.sizes());
    figures.set_json("centres", nested(model.centres()));
    if let empty @ 1.. = model.sizes().iter().filter(|&&size| size == 0).count() {
        note(format!("{empty} of the clusters have no rows; the table may have too few distinct ones"));
    }
    let sizes: Array1<f64> = model.sizes().iter().map(|&size| size as f64).collect();
    let names: Vec<_> = (0..sizes.len()).map(|cluster| cluster.to_string()).collect();
    let shown = concatenate![Axis(1), sizes.insert_axis(Axis(1)), model.centres()];
    figures.matrix("CLUSTER", &names, &[&["ROWS".to_owned()], model.columns()].concat(), shown.view());
    figures
}
