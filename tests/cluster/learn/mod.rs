//! Statistics and models: against reference data, against each other however the rows are cut, and as commands.

mod algorithms;
mod commands;
mod predicting;
mod properties;
mod reference;
mod saving;

use callsheet::files::{Block, Csr, Dataset, Labels};
use callsheet::ndarray::{ArrayView, Dimension, s};
use callsheet::prelude::*;
use rand::prelude::*;

/// Rows in this process, to be cut into blocks in several ways.
#[derive(Clone, Debug)]
struct Sample {
    x: Array2<f64>,
    y: Array2<f64>,
    labels: Vec<String>,
}

impl Sample {
    /// Counts and zeros, two noisy linear targets, and three classes.
    fn random(rows: usize, columns: usize, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let x = Array2::from_shape_fn((rows, columns), |_| random.random_range(-4.0..9.0_f64).max(0.0));
        let slopes = Array2::from_shape_fn((columns, 2), |_| random.random_range(-2.0..2.0));
        let y = x.dot(&slopes).mapv(|value| value + 3.0 + random.random::<f64>());
        Self { x, y, labels: (0..rows).map(|_| ["10", "9", "cat"].choose(&mut random).unwrap().to_string()).collect() }
    }

    fn of(x: Array2<f64>, y: Array1<f64>) -> Self {
        Self { labels: y.iter().map(f64::to_string).collect(), y: y.insert_axis(Axis(1)), x }
    }

    /// A block between each two edges.
    fn cut(&self, client: &Client, edges: &[usize], is_sparse: bool) -> Dataset {
        let block = |pair: &[usize]| {
            let (span, x) = (pair[0]..pair[1], self.x.slice(s![pair[0]..pair[1], ..]));
            let block = if is_sparse { Block::new(Csr::from_dense(x)) } else { Block::new(x.to_owned()) };
            let labels: Labels = self.labels[span.clone()].iter().map(Some).collect();
            block.with_targets(self.y.slice(s![span, ..]).to_owned()).unwrap().with_labels(labels).unwrap()
        };
        Dataset::from_blocks(client, edges.windows(2).map(block)).unwrap()
    }

    fn in_blocks(&self, client: &Client, height: usize) -> Dataset {
        self.cut(client, &(0..self.x.nrows()).step_by(height).chain([self.x.nrows()]).collect::<Vec<_>>(), false)
    }
}

fn fetched(table: &Dataset) -> Array2<f64> {
    let mut all = Array2::zeros((0, table.schema().columns.len()));
    table.blocks().for_each(|block| all.append(Axis(0), block.unwrap().to_dense().view()).unwrap());
    all
}

fn flat(array: ArrayView<'_, f64, impl Dimension>) -> Vec<f64> {
    array.iter().copied().collect()
}

/// The tolerance is a share of the largest expected number. NaN matches only NaN.
#[track_caller]
fn assert_near<'a, 'b>(
    found: impl IntoIterator<Item = &'a f64>,
    expected: impl IntoIterator<Item = &'b f64>,
    tolerance: f64,
) {
    let (found, expected) = (Vec::from_iter(found), Vec::from_iter(expected));
    let reach = tolerance * expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    let agrees = |(a, b): (&&f64, &&f64)| a == b || (*a - *b).abs() <= reach || (a.is_nan() && b.is_nan());
    assert!(found.len() == expected.len() && found.iter().zip(&expected).all(agrees), "{found:?}\n{expected:?}");
}
