//! `callsheet fit pca`.

use std::path::PathBuf;

use super::{Common, set_test_rows};
use crate::Result;
use crate::cli::figures::{Figures, nested, numbered, row};
pub use crate::cli::predict::with_saved as predict;
use crate::files::Column;
use crate::learn::{Model, Moments, Pca, PcaModel, Save};

pub const TAG: &str = "pca/2";

#[derive(clap::Args)]
pub struct Options {
    /// The number of components to keep [default: all]
    #[arg(short = 'k', long, value_name = "K")]
    components: Option<usize>,
    /// Divide each column by its standard deviation
    #[arg(long, alias = "standardize")]
    standardise: bool,
    /// A column to leave out, such as one of known classes
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// Count the rows of a saved model too, and keep its settings
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["components", "standardise"])]
    update: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub fn run(options: &Options) -> Result<()> {
    let earlier = options.update.as_ref().map(PcaModel::load).transpose()?;
    let mut reading = options.common.job.options_for(earlier.as_ref());
    reading.exclude.extend(options.target.iter().map(Column::from));
    let tables = options.common.open(&reading)?;
    let settings = options.components.into_iter().fold(Pca::new(), Pca::with_components);
    let own = settings.with_standardise(options.standardise).fit(&tables.train)?;
    let model = if let Some(earlier) = earlier { earlier.merge(&own)? } else { own };

    let mut figures = describe(&model);
    if let Some(test) = &tables.test {
        let along = Moments::of(&model.predict(test)?)?;
        let variances: Vec<_> = along.iter().map(|(_, own)| own.variance).collect();
        along.iter().take(1).for_each(|(_, own)| set_test_rows(&mut figures, own.count, own.missing));
        figures.set("test_explained_variance", variances);
    }
    options.common.finish(&model, &tables, figures)
}

fn describe(model: &PcaModel) -> Figures {
    let (variances, shares) = (model.explained_variance(), model.explained_variance_ratio());
    let mut figures = Figures::default();
    figures.set_json("columns", model.columns());
    figures.set_rows(model.rows(), model.dropped_rows());
    figures.set_json("explained_variance", variances.to_vec());
    figures.set_json("explained_variance_ratio", shares.to_vec());
    figures.set_json("singular_values", model.singular_values().to_vec());
    figures.set_json("means", model.means().to_vec());
    figures.set_json("components", nested(model.components()));
    let (names, mut so_far) = (numbered("pc", variances.len()), 0.0);
    let rows = names.iter().enumerate().map(|(at, name)| {
        so_far += shares[at];
        row(name, [variances[at], shares[at], so_far])
    });
    figures.table(&["COMPONENT", "VARIANCE", "SHARE", "SO FAR"], rows);
    let leading = names.len().min(6);
    figures.matrix(
        "LOADINGS",
        model.columns(),
        &names[..leading],
        model.components().t().slice(ndarray::s![.., ..leading]),
    );
    figures
}
