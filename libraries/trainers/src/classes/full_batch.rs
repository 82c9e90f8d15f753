//! Logistic regression by passes over all the rows, which the workers keep in scaled form.

use callsheet::{Error, Remote, Result, Task};
use callsheet_files::{Block, Csr, Dataset, Schema};
use callsheet_kernels::{Curvature, log_loss};
use callsheet_learn::{reduce, rows_of, share};
use ndarray::{Array1, Array2, ArrayView2, Axis};

use super::lbfgs::{Pass, Problem};
use super::survey::{Encoding, for_each_value};
use crate::Summary;

/// The most weights. The client holds about thirty times as many numbers, and each task sends back two for each weight.
const WEIGHTS_MAX: usize = 1 << 22;
/// The most numbers in the full curvature: 128 MiB.
const CURVATURE_VALUES_MAX: usize = 1 << 24;

impl Encoding {
    /// The columns that tell the rows something. No other gets a weight.
    fn useful_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.factors.len()).filter(|&column| self.factors[column] != 0.0)
    }

    /// Those columns and the intercept, by the outputs.
    fn weights_shape(&self) -> (usize, usize) {
        (self.useful_columns().count() + 1, self.outputs())
    }
}

pub(super) fn is_feasible(encoding: &Encoding) -> bool {
    let (inputs, outputs) = encoding.weights_shape();
    inputs * outputs <= WEIGHTS_MAX
}

/// The layer for the encoded columns. `data` is taken so that its blocks are freed once they are scaled.
pub(super) fn fit(
    data: Dataset,
    (encoding, shared): (&Encoding, &Remote<Encoding>),
    l2: f64,
    passes_max: usize,
) -> Result<(Array2<f64>, Summary)> {
    let (client, rows, blocks) = (data.client().clone(), encoding.census.rows(), data.block_count());
    let shape @ (inputs, outputs) = encoding.weights_shape();
    let values = rows as f64 + encoding.useful_columns().map(|column| f64::from(encoding.counts[column])).sum::<f64>();
    // Blocks are joined until a task has as many values to read as weights to send back.
    let joined = ((inputs * blocks) as f64 / values).ceil() as usize;
    let join = |first: usize| {
        let group: Vec<_> = (first..blocks.min(first + joined)).map(|index| data.block(index)).collect();
        client.submit(scale_rows, (group, shared))
    };
    let scaled = Dataset::from_calls(&client, Schema::default(), (0..blocks).step_by(joined).map(join));
    drop(data);

    let full_every = cost_of_curvature(shape, rows as f64, values, scaled.block_count());
    let curve = client.board().curve("Loss of logistic regression").with_x_label("iteration").with_y_label("log loss");
    let mut passes = 0;
    let measure = |weights: &Array2<f64>, curvature| {
        passes += 1;
        let weights = share(&client, weights.clone());
        let bind = |_, block| measure_log_loss.bind((block, &weights, curvature));
        reduce(&scaled, &format!("iteration {passes}"), bind, merge_log_losses)
    };
    let report = |losses: &[f64]| curve.point(losses.len() as f64, losses[losses.len() - 1] / rows as f64);
    let solution = Problem { shape, l2, passes_max, full_every }.solve(measure, report)?;

    let width = encoding.factors.len();
    let mut layer = Array2::zeros((width + 1, outputs));
    for (column, weights) in encoding.useful_columns().chain([width]).zip(solution.weights.rows()) {
        layer.row_mut(column).assign(&weights);
    }
    let summary = Summary {
        rows,
        dropped_rows: encoding.census.dropped,
        epochs: solution.losses.len() as u64,
        batch_size: rows,
        losses: solution.losses.iter().map(|loss| loss / rows as f64).collect(),
        converged: Some(solution.has_converged),
        ..Summary::default()
    };
    Ok((layer, summary))
}

/// Roughly how many passes take as long as measuring and factoring the curvature in full. Times are in nanoseconds.
fn cost_of_curvature((inputs, outputs): (usize, usize), rows: f64, values: f64, tasks: usize) -> usize {
    const ROUND_TRIP: f64 = 2e6;
    if inputs * inputs * outputs > CURVATURE_VALUES_MAX {
        return usize::MAX;
    }
    let (inputs, outputs, row_length) = (inputs as f64, outputs as f64, values / rows);
    let (per_value, per_pair) = if row_length > inputs - 0.5 { (1.0, 0.05) } else { (3.0, 0.5) };
    let pass = ROUND_TRIP + outputs * (per_value * values + 30.0 * rows);
    let full = outputs * (per_pair * row_length * values + inputs.powi(2) * (inputs / 15.0 + 4.0 * tasks as f64));
    (full / pass).round().max(1.0) as usize
}

/// The complete rows' useful columns, scaled, and then a one. The target is the number of the class.
#[callsheet::task(version = "1")]
fn scale_rows(blocks: Vec<&Block>, encoding: &Encoding) -> Result<Block> {
    let (mut places, mut intercept) = (vec![None; encoding.factors.len()], 0);
    for column in encoding.useful_columns() {
        places[column] = Some(intercept);
        intercept += 1;
    }
    let (mut offsets, mut columns, mut values, mut classes) = (vec![0], Vec::new(), Vec::new(), Vec::new());
    for block in blocks {
        let (labels, numbers) = (&block.labels()[0], encoding.class_numbers(&block.labels()[0]));
        for row in (0..block.rows()).filter(|&row| block.is_complete(row)) {
            for_each_value(block, row, |column, value| {
                if let Some(place) = places[column as usize] {
                    columns.push(place);
                    values.push(encoding.scaled(column, value));
                }
            });
            columns.push(intercept);
            values.push(1.0);
            offsets.push(values.len());
            classes.push(f64::from(numbers[labels.codes()[row] as usize]));
        }
    }
    let shape = (classes.len(), intercept as usize + 1);
    values.shrink_to_fit();
    let block = match values.len() == shape.0 * shape.1 {
        true => Block::new(Array2::from_shape_vec(shape, values).map_err(Error::other)?),
        false => Block::new(Csr::new(shape.1, offsets, columns, values)?),
    };
    block.with_targets(Array1::from(classes).insert_axis(Axis(1)))
}

#[callsheet::task(version = "1")]
fn measure_log_loss(block: &Block, weights: ArrayView2<f64>, wanted: Curvature) -> Pass {
    let classes = block.targets().to_slice().unwrap_or_default();
    let (loss, gradient, curvature) = log_loss(rows_of(block), classes, weights, wanted);
    Pass { loss, gradient, curvature }
}

#[callsheet::task(version = "1")]
fn merge_log_losses(passes: Vec<&Pass>) -> Pass {
    let mut merged = passes[0].clone();
    for pass in &passes[1..] {
        merged.loss += pass.loss;
        for (sums, more) in [(&mut merged.gradient, &pass.gradient), (&mut merged.curvature, &pass.curvature)] {
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        }
    }
    merged
}
