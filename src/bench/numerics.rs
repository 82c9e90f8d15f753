//! Statistics and models of a matrix of 1.6 GB that the workers hold, and of a CSV file.

use callsheet::files::{Block, Dataset, ReadOptions, Schema, TableWriter};
use callsheet::learn::{Covariance, KMeans, Method, Moments, Qr, Regression, Start, Svd};
use callsheet::prelude::*;
use callsheet::{Error, Result};

use super::footprint::peak_bytes;
use super::{Bench, Figures, check, repeat, timed};

const ROWS: usize = 2_000_000;
const COLUMNS: usize = 100;
const BLOCK_ROWS: usize = 20_000;
const CLUSTERS: usize = 32;
const ITERATIONS: usize = 10;
const CSV_ROWS: usize = 300_000;
/// The matrix, its Q, and room to work.
const MEMORY_MIN: u64 = 5_000_000_000;

/// The target is each value times the position of its column, summed.
#[callsheet::task]
fn with_target(values: Array2<f64>) -> Result<Block> {
    let targets = values.dot(&Array1::range(0.0, COLUMNS as f64, 1.0)).insert_axis(Axis(1));
    Block::new(values).with_targets(targets)
}

fn table(client: &Client, rows: usize) -> Result<Dataset> {
    let mut schema = Schema::numbered(COLUMNS);
    schema.targets.push("y".into());
    let values = client.random_seeded::<f64>((rows, COLUMNS), (BLOCK_ROWS, COLUMNS), 0);
    let blocks = values.map_blocks(with_target, ()).futures();
    Dataset::from_calls(client, schema, blocks).persist()
}

/// The median time of `work`, whose every result must be right.
fn seconds<T>(what: &str, work: impl Fn() -> Result<T>, is_right: impl Fn(&T) -> bool) -> Result<f64> {
    let [seconds] = repeat(|| {
        let (seconds, result) = timed(&work)?;
        check(is_right(&result), what).map(|()| [seconds])
    })?;
    Ok(seconds)
}

fn is_near(value: f64, expected: f64) -> bool {
    (value / expected - 1.0).abs() < 0.02
}

fn least_squares_s(data: &Dataset, method: Method) -> Result<f64> {
    seconds(
        "least squares",
        || Regression::linear().with_method(method).fit(data),
        |model| {
            model.responses()[0].coefficients.iter().zip(0..).all(|(found, at)| (found - f64::from(at)).abs() < 1e-8)
        },
    )
}

pub fn numerics(figures: &mut Figures) -> Result<()> {
    if crate::machine::memory().available < MEMORY_MIN {
        return Err(Error::other("numerics needs 5 GB of free memory; name the other workloads to leave it out"));
    }
    in_memory(figures, &Bench::warm()?.client)?;
    from_a_file(figures)
}

fn in_memory(figures: &mut Figures, client: &Client) -> Result<()> {
    let (data, rows) = (&table(client, ROWS)?, ROWS as f64);
    let is_uniform = |moments: &Moments| moments.iter().all(|(_, own)| is_near(own.variance, 1.0 / 12.0));
    figures.set("moments_s", seconds("moments", || Moments::of(data), is_uniform)?);
    let covariance = || Ok(Covariance::of(data)?.covariance());
    figures.set("covariance_s", seconds("covariance", covariance, |found| is_near(found.sum(), 100.0 / 12.0))?);

    let is_r = |qr: &Qr| is_near(qr.r()[[0, 0]], (rows / 3.0).sqrt());
    let is_svd = |svd: &Svd| is_near(svd.singular_values()[COLUMNS - 1], (rows / 12.0).sqrt());
    figures.set("qr_s", seconds("QR", || Qr::of(data), is_r)?);
    figures.set("svd_s", seconds("SVD", || Svd::of(data), is_svd)?);
    let is_orthonormal = |tall: &Dataset| {
        Moments::of(tall).is_ok_and(|found| found.iter().all(|(_, own)| (own.sum_of_squares - 1.0).abs() < 1e-12))
    };
    figures.set("qr_with_q_s", seconds("Q", || Qr::with_q(data)?.1.persist(), is_orthonormal)?);
    figures.set("svd_with_u_s", seconds("U", || Svd::with_u(data)?.1.persist(), is_orthonormal)?);

    let tenth_s = least_squares_s(&table(client, ROWS / 10)?, Method::Qr)?;
    figures.set_against("least_squares_s", least_squares_s(data, Method::Qr)?, "tenth_of_the_rows_s", tenth_s);
    figures.set("normal_equations_s", least_squares_s(data, Method::NormalEquations)?);
    let kmeans =
        || KMeans::new(CLUSTERS).with_start(Start::First).with_iterations(ITERATIONS).with_tolerance(0.0).fit(data);
    let has_improved = |model: &callsheet::learn::KMeansModel| {
        model.iterations() == ITERATIONS && (0.9..1.0).contains(&(model.inertia() / (rows * 100.0 / 12.0)))
    };
    figures.set("kmeans_s", seconds("k-means", kmeans, has_improved)?);
    Ok(())
}

fn from_a_file(figures: &mut Figures) -> Result<()> {
    let file = tempfile::Builder::new().suffix(".csv").tempfile()?;
    let names: Vec<_> = (0..COLUMNS).map(|column| format!("column_{column}")).collect();
    let mut writer = TableWriter::create(file.path(), &names)?;
    for block in table(&Bench::warm()?.client, CSV_ROWS)?.blocks() {
        writer.write(block?.to_dense().view())?;
    }
    writer.finish()?;

    let Bench { client, .. } = &Bench::warm()?;
    let idle_bytes = peak_bytes(client)?;
    let read = |options: ReadOptions| Dataset::read(client, file.path(), &options);
    let is_whole = |moments: &Moments| moments.rows() == CSV_ROWS as u64;
    let stats_s = seconds("statistics of a file", || Moments::of(&read(ReadOptions::new())?), is_whole)?;
    let fit = || Regression::linear().fit(&read(ReadOptions::new().with_target("column_99"))?);
    let fit_s = seconds("a fit to a file", fit, |model| model.rank() == COLUMNS)?;
    let growth = peak_bytes(client)?.saturating_sub(idle_bytes) as f64;
    let has_all = |data: &Dataset| Moments::of(data).is_ok_and(|moments| is_whole(&moments));
    figures.set("csv_s", seconds("reading", || read(ReadOptions::new())?.persist(), has_all)?);
    figures.set("csv_stats_s", stats_s);
    figures.set("csv_fit_linear_s", fit_s);
    figures.set_against("csv_memory_mb", growth / 1e6, "csv_file_mb", file.path().metadata()?.len() as f64 / 1e6);
    Ok(())
}
