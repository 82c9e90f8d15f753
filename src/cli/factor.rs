//! `callsheet factor`: QR and SVD of a table's complete rows.

use std::path::PathBuf;

use ndarray::Axis;

use super::figures::{Figures, nested, numbered, row};
use super::job::{Job, write_matrix, write_table};
use crate::Result;
use crate::files::Dataset;
use crate::learn::{Qr, Svd};

#[derive(clap::Subcommand)]
pub enum Kind {
    /// X = QR, with R upper triangular and Q's columns orthonormal
    Qr {
        /// Write R, as CSV or .npy
        #[arg(long, value_name = "FILE", alias = "out")]
        out_r: Option<PathBuf>,
        /// Write Q, which takes a second pass
        #[arg(long, value_name = "FILE")]
        out_q: Option<PathBuf>,
        #[command(flatten)]
        job: Job,
    },
    /// X = U S V', without centring
    Svd {
        /// Write the singular values, as CSV or .npy
        #[arg(long, value_name = "FILE", alias = "out")]
        out_values: Option<PathBuf>,
        /// Write V, a vector in each column
        #[arg(long, value_name = "FILE")]
        out_v: Option<PathBuf>,
        /// Write U, which takes a second pass
        #[arg(long, value_name = "FILE")]
        out_u: Option<PathBuf>,
        #[command(flatten)]
        job: Job,
    },
}

pub fn run(kind: &Kind) -> Result<()> {
    match kind {
        Kind::Qr { out_r, out_q, job } => {
            job.check_outputs([out_r, out_q])?;
            let qr = factor(job, out_q, Qr::of, Qr::with_q)?;
            write_matrix(out_r, qr.columns(), qr.r())?;
            let mut figures = describe(&qr);
            figures.set_json("r", nested(qr.r()));
            figures.matrix("R", &numbered("", qr.r().nrows()), qr.columns(), qr.r());
            print(&figures, job, &[out_r, out_q])
        }
        Kind::Svd { out_values, out_v, out_u, job } => {
            job.check_outputs([out_values, out_v, out_u])?;
            let svd = factor(job, out_u, Svd::of, Svd::with_u)?;
            let values = svd.singular_values();
            write_matrix(out_values, &["singular_value"], values.insert_axis(Axis(1)))?;
            write_matrix(out_v, &numbered("v", values.len()), svd.v())?;
            let mut figures = describe(svd.qr());
            figures.set_json("singular_values", values.to_vec());
            figures.set_json("v", nested(svd.v()));
            let rows = numbered("", values.len()).into_iter().zip(values).map(|(name, &value)| row(&name, [value]));
            figures.table(&["", "SINGULAR VALUE"], rows);
            print(&figures, job, &[out_values, out_v, out_u])
        }
    }
}

/// A factor that is written to standard output has that to itself.
fn print(figures: &Figures, job: &Job, outputs: &[&Option<PathBuf>]) -> Result<()> {
    let is_taken = outputs.iter().copied().flatten().any(|path| path.as_os_str() == "-");
    if is_taken { Ok(()) } else { figures.print(job.json) }
}

/// Writes the tall factor, if a file is named for it.
fn factor<T>(
    job: &Job,
    out: &Option<PathBuf>,
    alone: fn(&Dataset) -> Result<T>,
    with_tall: fn(&Dataset) -> Result<(T, Dataset)>,
) -> Result<T> {
    let table = job.open(&job.reading.options())?;
    let Some(path) = out else { return alone(&table) };
    let (factors, tall) = with_tall(&table)?;
    write_table(path, &tall, true).map(|()| factors)
}

fn describe(qr: &Qr) -> Figures {
    let (mut figures, dependent) = (Figures::default(), qr.dependent_columns());
    figures.set_rows(qr.rows(), qr.dropped_rows());
    figures.set_json("columns", qr.columns());
    figures.set_rank(qr.columns().len() - dependent.len(), &dependent);
    figures
}
