//! k-means by Lloyd's algorithm.

mod cells;
mod draws;
mod starts;

use callsheet::{Client, Result, Task};
use callsheet_files::{Block, Dataset, Dialect, Schema};
use callsheet_kernels::{Assignment, assign, nearest};
use draws::{Points, Rule};
use ndarray::{Array1, Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};
pub use starts::Start;

use crate::checks::{self, PARAMETERS_MAX};
use crate::reduce::{merging_task, reduce, rows_of, share};
use crate::{Model, Predictor, invalid};

/// The settings of a clustering.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct KMeans {
    clusters: usize,
    start: Start,
    seed: u64,
    runs: usize,
    iterations_max: usize,
    tolerance: f64,
}

/// Centres that fit a table's complete rows. It predicts each row's `cluster`, from 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KMeansModel {
    #[serde(default)]
    dialect: Dialect,
    columns: Vec<String>,
    #[serde(with = "callsheet_files::raw::matrix")]
    centres: Array2<f64>,
    sizes: Vec<u64>,
    dropped: u64,
    inertia: f64,
    iterations: usize,
    has_converged: bool,
}

impl KMeans {
    /// Starts by k-means++, and stops after 300 iterations or at a tolerance of 1e-4.
    pub fn new(clusters: usize) -> Self {
        Self { clusters, start: Start::default(), seed: 0, runs: 1, iterations_max: 300, tolerance: 1e-4 }
    }

    /// Chooses the first centres.
    pub fn with_start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Decides the rows that a random start draws, whatever the blocks and workers. The default is 0.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs from this many random starts, and keeps the best. A start that is not random runs once.
    pub fn with_runs(self, runs: usize) -> Self {
        Self { runs, ..self }
    }

    /// The most iterations of a run.
    pub fn with_iterations(self, iterations_max: usize) -> Self {
        Self { iterations_max, ..self }
    }

    /// Stops when the centres' squared moves add up to no more than this share of the columns' mean variance.
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Clusters the complete rows. The workers keep the blocks meanwhile.
    pub fn fit(&self, data: &Dataset) -> Result<KMeansModel> {
        let (width, clusters) = (checks::has_columns(data)?, self.clusters);
        if !(1..=PARAMETERS_MAX / width).contains(&clusters) {
            let most = PARAMETERS_MAX / width;
            return Err(invalid(format!("for {width} columns there can be 1 to {most} clusters, not {clusters}")));
        }
        if self.runs == 0 || !(0.0..).contains(&self.tolerance) {
            return Err(invalid("k-means needs at least one run, and a tolerance of 0 or more"));
        }
        let points = Points::keep(data)?;
        if points.complete < clusters as u64 {
            let rows = points.complete;
            return Err(invalid(format!("there are {rows} complete rows, too few for {clusters} clusters")));
        }
        let run = |run: usize| self.iterate(&points, self.start.centres(&points, clusters, [self.seed, run as u64])?);
        (1..if self.start.is_random() { self.runs } else { 1 }).try_fold(run(0)?, |best, index| {
            run(index).map(|next| if next.inertia < best.inertia { next } else { best })
        })
    }

    fn iterate(&self, points: &Points, mut centres: Array2<f64>) -> Result<KMeansModel> {
        let (mut iterations, mut has_converged) = (0, false);
        let last = loop {
            let step = assignment(&points.data, &format!("iteration {}", iterations + 1), &centres)?;
            if has_converged || iterations == self.iterations_max {
                break step;
            }
            iterations += 1;
            let moved = moved_centres(points, &centres, &step)?;
            let moves = (&moved - &centres).pow2().sum_axis(Axis(1));
            has_converged = moves.sum() <= self.tolerance * mean_variance(&step, &moved, &moves);
            if moved == centres {
                break step;
            }
            centres = moved;
        };
        Ok(KMeansModel {
            dialect: points.data.schema().dialect.clone(),
            columns: points.data.schema().columns.clone(),
            centres,
            sizes: last.groups.counts,
            dropped: points.dropped,
            inertia: last.inertia,
            iterations,
            has_converged,
        })
    }
}

fn assignment(data: &Dataset, step: &str, centres: &Array2<f64>) -> Result<Assignment> {
    let centres = share(data.client(), centres.clone());
    let found = reduce(data, step, |_, block| assign_rows.bind((block, &centres)), merge_assignments)?;
    if found.inertia.is_finite() { Ok(found) } else { Err(checks::diagnose(data)) }
}

/// Each cluster's mean. One without rows takes a row that fits worst, unless all fit exactly.
fn moved_centres(points: &Points, centres: &Array2<f64>, step: &Assignment) -> Result<Array2<f64>> {
    let mut moved = centres.clone();
    let (filled, empty): (Vec<_>, Vec<_>) = (0..centres.nrows()).partition(|&index| step.groups.counts[index] > 0);
    for index in filled {
        moved.row_mut(index).assign(&(&step.groups.sums.row(index) / step.groups.counts[index] as f64));
    }
    if !empty.is_empty() {
        let distances = points.distances(centres.clone(), None);
        let worst = points.draw(Rule::Farthest, empty.len(), Some(&distances))?.rows;
        empty.into_iter().zip(worst.rows()).for_each(|(index, row)| moved.row_mut(index).assign(&row));
    }
    Ok(moved)
}

/// The spread within the moved clusters and that between them add up to the table's.
fn mean_variance(step: &Assignment, moved: &Array2<f64>, moves: &Array1<f64>) -> f64 {
    let counts: Array1<f64> = step.groups.counts.iter().map(|&count| count as f64).collect();
    let mean = step.groups.sums.sum_axis(Axis(0)) / counts.sum();
    let between = (moved - &mean).pow2().sum_axis(Axis(1)).dot(&counts);
    (step.inertia - moves.dot(&counts) + between).max(0.0) / (counts.sum() * moved.ncols() as f64)
}

impl KMeansModel {
    /// A row for each cluster.
    pub fn centres(&self) -> ArrayView2<'_, f64> {
        self.centres.view()
    }

    /// The rows nearest to each centre.
    pub fn sizes(&self) -> &[u64] {
        &self.sizes
    }

    /// The sum of the rows' squared distances to their centres.
    pub fn inertia(&self) -> f64 {
        self.inertia
    }

    /// The same for the complete rows of another table.
    pub fn inertia_of(&self, data: &Dataset) -> Result<f64> {
        checks::same_columns(&self.columns, &data.schema().columns)?;
        Ok(assignment(data, "testing", &self.centres)?.inertia)
    }

    /// How many iterations it took.
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// Whether it reached the tolerance, and not only the last iteration.
    pub fn has_converged(&self) -> bool {
        self.has_converged
    }

    /// The number of complete rows.
    pub fn rows(&self) -> u64 {
        self.sizes.iter().fold(0, |rows, size| size.saturating_add(rows))
    }

    /// The number of rows that were left out for a missing value.
    pub fn dropped_rows(&self) -> u64 {
        self.dropped
    }

    pub(crate) fn is_sound(&self) -> bool {
        !self.centres.is_empty() && self.centres.dim() == (self.sizes.len(), self.columns.len())
    }
}

impl Model for KMeansModel {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    fn predictor(&self, client: &Client) -> Result<Predictor> {
        let centres = share(client, self.centres.clone());
        Ok(Predictor::new(Schema::new(["cluster"]), move |block| label_rows.bind((block, &centres))))
    }
}

#[callsheet::task(version = "1")]
fn assign_rows(block: &Block, centres: ArrayView2<f64>) -> Assignment {
    assign(rows_of(block), centres)
}

merging_task!(merge_assignments, Assignment);

#[callsheet::task(version = "1")]
fn label_rows(block: &Block, centres: ArrayView2<f64>) -> Block {
    let (labels, _) = nearest(rows_of(block), centres);
    Block::new(Array1::from(labels).insert_axis(Axis(1)))
}
