//! `callsheet stats`: the moments of each column, and their covariance or correlation.

use std::path::{Path, PathBuf};

use ndarray::Array2;
use serde_json::{Map, Value};

use super::figures::{Figures, nested, row};
use super::job::{Job, write_matrix};
use crate::files::{Compression, TableWriter};
use crate::learn::{Moments, Save};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Options {
    /// Also give the covariance of each pair of columns, over the rows in which both have a value
    #[arg(long)]
    covariance: bool,
    /// The same for their correlation
    #[arg(long, conflicts_with = "covariance")]
    correlation: bool,
    /// Write the statistics, or the matrix if one is asked for, as CSV or .npy
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Save the partial result, for a later --update
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compress what is saved
    #[arg(long, requires = "save")]
    compress: bool,
    /// Count the rows of a saved result too
    #[arg(long, value_name = "FILE")]
    update: Option<PathBuf>,
    #[command(flatten)]
    job: Job,
}

pub fn run(options: &Options) -> Result<()> {
    options.job.check_outputs([&options.out, &options.save])?;
    let earlier = options.update.as_ref().map(Moments::load).transpose()?;
    let like = |earlier: &Moments| options.job.options_like(earlier.columns(), earlier.dialect());
    let table = options.job.open(&earlier.as_ref().map_or_else(|| options.job.reading.options(), like))?;
    let wants_pairs = options.covariance || options.correlation;
    let keeps_pairs = wants_pairs || earlier.as_ref().is_some_and(|earlier| earlier.covariance().is_some());
    let own = if keeps_pairs { Moments::with_covariance(&table)? } else { Moments::of(&table)? };
    let moments = if let Some(earlier) = earlier { earlier.merge(&own)? } else { own };
    if let Some(path) = &options.save {
        moments.save(path, if options.compress { Compression::Deflate } else { Compression::None })?;
    }

    let mut figures = Figures::default();
    figures.set("rows", moments.rows());
    if options.job.json {
        figures.set_json("columns", by_name(&moments)?);
    }
    let rows = moments.iter().map(|(name, own)| {
        row(name, [own.count as f64, own.missing as f64, own.mean, own.standard_deviation, own.minimum, own.maximum])
    });
    figures.table(&["COLUMN", "COUNT", "MISSING", "MEAN", "STD DEV", "MINIMUM", "MAXIMUM"], rows);
    if let Some(pairs) = moments.covariance().filter(|_| wants_pairs) {
        let (key, matrix) =
            if options.covariance { ("covariance", pairs.covariance()) } else { ("correlation", pairs.correlation()) };
        write_matrix(&options.out, moments.columns(), matrix.view())?;
        figures.set_json(key, nested(matrix.view()));
        figures.matrix(&key.to_uppercase(), moments.columns(), moments.columns(), matrix.view());
    } else if let Some(path) = &options.out {
        write_statistics(path, &moments)?;
    }
    if options.out.as_deref() == Some(Path::new("-")) { Ok(()) } else { figures.print(options.job.json) }
}

fn by_name(moments: &Moments) -> Result<Map<String, Value>> {
    moments.iter().map(|(name, own)| Ok((name.to_owned(), serde_json::to_value(own).map_err(Error::other)?))).collect()
}

/// A row for each column. A `.npy` file cannot hold their names.
fn write_statistics(path: &Path, moments: &Moments) -> Result<()> {
    let has_names = !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let labels = Vec::from_iter(has_names.then(|| moments.columns().iter().map(Some).collect()));
    let mut header = Vec::from_iter(has_names.then_some("column"));
    header.extend(callsheet_learn::FIGURE_NAMES);
    let rows: Vec<_> = moments.iter().map(|(_, own)| callsheet_learn::figures_of(own)).collect();
    let mut writer = TableWriter::create(path, &header)?;
    writer.write_labelled(&labels, Array2::from(rows).view())?;
    writer.finish()
}
