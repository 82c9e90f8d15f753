//! Statistics and models of a matrix that the workers hold, and of a CSV file.
//!
//! As in `benches/peers/numerics.py`, everything runs on a tenth of the rows first, to warm up.

use callsheet::Result;
use callsheet::files::{Block, Dataset, ReadOptions, Schema, TableWriter};
use callsheet::learn::{Covariance, KMeans, Method, Moments, Qr, Regression, Start, Svd};
use callsheet::prelude::*;
use tempfile::NamedTempFile;

use super::footprint::memory_rise;
use super::{Bench, Figures, check, need_memory, repeat, timed};

const COLUMNS: usize = 100;
const BLOCK_ROWS: usize = 20_000;
const CLUSTERS: usize = 32;
const ITERATIONS: usize = 10;
/// The matrix, its Q, and room to work.
const MEMORY_PER_ROW: u64 = 2500;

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

fn least_squares_s(data: &Dataset, method: Method) -> Result<f64> {
    seconds(
        "least squares",
        || Regression::linear().with_method(method).fit(data),
        |model| {
            model.responses()[0].coefficients.iter().zip(0..).all(|(found, at)| (found - f64::from(at)).abs() < 1e-8)
        },
    )
}

pub fn numerics(figures: &mut Figures, rows: usize) -> Result<()> {
    need_memory("numerics", MEMORY_PER_ROW * rows as u64)?;
    let bench = Bench::warm()?;
    in_memory(&mut Figures::default(), &bench.client, rows / 10)?;
    in_memory(figures, &bench.client, rows)?;
    let csv_rows = rows * 3 / 20;
    from_a_file(&mut Figures::default(), &bench.client, &csv(&bench.client, csv_rows / 10)?, csv_rows / 10)?;
    let file = csv(&bench.client, csv_rows)?;
    from_a_file(figures, &bench.client, &file, csv_rows)?;
    drop(bench);
    memory_for_a_file(figures, &file)
}

fn in_memory(figures: &mut Figures, client: &Client, count: usize) -> Result<()> {
    let (data, rows) = (&table(client, count)?, count as f64);
    let is_near = |value: f64, expected: f64| (value / expected - 1.0).abs() < 30.0 / rows.sqrt();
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

    let tenth_s = least_squares_s(&table(client, count / 10)?, Method::Qr)?;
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

fn csv(client: &Client, rows: usize) -> Result<NamedTempFile> {
    let file = tempfile::Builder::new().suffix(".csv").tempfile()?;
    let names: Vec<_> = (0..COLUMNS).map(|column| format!("column_{column}")).collect();
    let mut writer = TableWriter::create(file.path(), &names)?;
    for block in table(client, rows)?.blocks() {
        writer.write(block?.to_dense().view())?;
    }
    writer.finish().map(|()| file)
}

fn read(client: &Client, file: &NamedTempFile) -> Result<Dataset> {
    Dataset::read(client, file.path(), &ReadOptions::new())
}

/// The rank of a linear fit of the last column to the others.
fn fit(client: &Client, file: &NamedTempFile) -> Result<usize> {
    let data = Dataset::read(client, file.path(), &ReadOptions::new().with_target("column_99"))?;
    Ok(Regression::linear().fit(&data)?.rank())
}

fn from_a_file(figures: &mut Figures, client: &Client, file: &NamedTempFile, rows: usize) -> Result<()> {
    let is_whole = |moments: &Moments| moments.rows() == rows as u64;
    let has_all = |data: &Dataset| Moments::of(data).is_ok_and(|moments| is_whole(&moments));
    figures.set("csv_s", seconds("reading", || read(client, file)?.persist(), has_all)?);
    figures.set("csv_stats_s", seconds("statistics of a file", || Moments::of(&read(client, file)?), is_whole)?);
    figures.set("csv_fit_linear_s", seconds("a fit to a file", || fit(client, file), |&rank| rank == COLUMNS)?);
    Ok(())
}

/// On a new cluster, which has no freed buffers to use again.
fn memory_for_a_file(figures: &mut Figures, file: &NamedTempFile) -> Result<()> {
    let Bench { client, .. } = &Bench::warm()?;
    let (bytes, rank) = memory_rise(|| Moments::of(&read(client, file)?).and_then(|_| fit(client, file)))?;
    figures.set_against("csv_memory_mb", bytes / 1e6, "csv_file_mb", file.path().metadata()?.len() as f64 / 1e6);
    check(rank == COLUMNS, "a fit to a file")
}
