//! A network of dense layers, whose weights lie one layer after another in an array table.

use callsheet::{Result, Task};
use callsheet_files::Dataset;
use callsheet_kernels::{Rows, affine, multiply};
use callsheet_tables::{ArrayTable, Consistency};
use ndarray::{Array2, Axis, s};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use super::examples::{Examples, encode_examples};
use super::survey::Encoding;
use super::{Activation, Classifier, score_to_gradient};
use crate::run::{Defaults, Feed, Losses, Run, take_steps};
use crate::{Training, check_penalty, check_size, invalid};

const HIDDEN_LAYERS_MAX: usize = 64;

const DEFAULTS: Defaults = Defaults {
    name: "network",
    loss_name: "log loss",
    learning_rate: 0.01,
    consistency: Consistency::Averaged,
    batch_size: (64, 512),
    steps_per_epoch: 100,
    epochs_min: 10,
    steps_min: 600,
};

/// The settings of a classifier with dense hidden layers. The class is a table's first label.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Network {
    hidden: Vec<usize>,
    activation: Activation,
    l2: f64,
    training: Training,
}

impl Default for Network {
    fn default() -> Self {
        Self { hidden: vec![128, 64], activation: Activation::default(), l2: 1.0, training: Training::new() }
    }
}

#[derive(Serialize, Deserialize)]
struct Architecture {
    /// Of the input, of each hidden layer and of the output.
    widths: Vec<usize>,
    activation: Activation,
    /// For one row.
    penalty: f64,
}

impl Network {
    /// Hidden layers of 128 and 64 rectified units.
    pub fn new() -> Self {
        Self::default()
    }

    /// The units of each hidden layer.
    pub fn with_hidden(self, units: impl IntoIterator<Item = usize>) -> Self {
        Self { hidden: units.into_iter().collect(), ..self }
    }

    /// What hidden units do to their sums.
    pub fn with_activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Half of this, times the squared weights, is added to the sum of the rows' losses. The default is 1.
    pub fn with_l2(self, l2: f64) -> Self {
        Self { l2, ..self }
    }

    /// How it is trained.
    pub fn with_training(self, training: Training) -> Self {
        Self { training, ..self }
    }

    /// Trains on the complete rows.
    pub fn fit(&self, data: &Dataset) -> Result<Classifier> {
        self.training.check().and(check_penalty(self.l2))?;
        if !(1..=HIDDEN_LAYERS_MAX).contains(&self.hidden.len()) || self.hidden.contains(&0) {
            return Err(invalid(format!(
                "a network has from 1 to {HIDDEN_LAYERS_MAX} hidden layers, of 1 unit or more"
            )));
        }
        let data = &data.submit();
        let (encoding, shared) = Encoding::of(data)?;
        let run = Run::new(data, &encoding.census, &self.training, &DEFAULTS, encoding.baseline())?;
        let net = Architecture {
            widths: [&[encoding.counts.len()], &self.hidden[..], &[encoding.outputs()]].concat(),
            activation: self.activation,
            penalty: self.l2 / run.plan.rows as f64,
        };
        let count = net.shapes().fold(0usize, |count, (rows, units)| count.saturating_add(rows.saturating_mul(units)));
        check_size(count, "use fewer columns or hidden units")?;
        let table = ArrayTable::create(&run.host, count, &run.table_options(count))?;
        table.set(&net.first_weights(run.plan.seed))?;
        let summary = run.train(
            &table,
            encoding.row_bytes(),
            |block, share| encode_examples.bind((block, share, &shared)),
            |feed| train_network.bind((feed, &table, &net)),
        )?;
        let (weights, _) = table.get()?.into_raw_vec_and_offset();
        run.plan.check_finite(&weights)?;
        Ok(Classifier::new(data.schema(), encoding, net.layers(&weights), self.activation, summary))
    }
}

impl Architecture {
    /// A layer has a row for each input, and then its bias.
    fn shapes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.widths.windows(2).map(|pair| (pair[0].saturating_add(1), pair[1]))
    }

    /// Scaled so that a layer keeps the variance of its input.
    fn first_weights(&self, seed: u64) -> Vec<f32> {
        let (mut random, mut weights) = (SmallRng::seed_from_u64(seed), Vec::new());
        let gain = if self.activation == Activation::Relu { 6.0 } else { 3.0 };
        for (rows, units) in self.shapes() {
            let bound = (gain / rows as f32).sqrt();
            weights.extend((0..(rows - 1) * units).map(|_| random.random_range(-bound..bound)));
            weights.resize(weights.len() + units, 0.0);
        }
        weights
    }

    fn layers(&self, mut weights: &[f32]) -> Vec<Array2<f64>> {
        let layer = |(rows, units)| {
            let own = weights.split_off(..rows * units).unwrap_or_default().iter().map(|&weight| f64::from(weight));
            Array2::from_shape_vec((rows, units), own.collect()).expect("the table has the network's length")
        };
        self.shapes().map(layer).collect()
    }

    /// The sum of the rows' losses, and the gradient of their mean with its penalty.
    fn backpropagate(&self, weights: &[f32], input: Array2<f64>, classes: &[usize]) -> (f64, Vec<f32>) {
        let (layers, mut inputs, mut signal) = (self.layers(weights), Vec::new(), input);
        for layer in &layers {
            if !inputs.is_empty() {
                self.activation.apply(&mut signal);
            }
            let output = affine(Rows::Dense(signal.view()), layer.slice(s![..-1, ..]), layer.slice(s![-1, ..]));
            inputs.push(std::mem::replace(&mut signal, output));
        }
        let rows = signal.rows_mut().into_iter().zip(classes);
        let loss = rows.map(|(scores, &class)| score_to_gradient(scores.into_slice().unwrap_or_default(), class)).sum();
        signal /= classes.len() as f64;
        let mut gradient = vec![0.0; weights.len()];
        let mut unfilled = &mut gradient[..];
        for (depth, (layer, input)) in layers.iter().zip(&inputs).enumerate().rev() {
            let weights = layer.slice(s![..-1, ..]);
            let mut of_weights = multiply(input.t(), signal.view());
            of_weights.scaled_add(self.penalty, &weights);
            let own = unfilled.split_off_mut(unfilled.len() - layer.len()..).unwrap_or_default();
            let (own, own_bias) = own.split_at_mut(weights.len());
            own.iter_mut().zip(&of_weights).for_each(|(slot, &value)| *slot = value as f32);
            own_bias.iter_mut().zip(signal.sum_axis(Axis(0))).for_each(|(slot, value)| *slot = value as f32);
            if depth > 0 {
                signal = multiply(signal.view(), weights.t());
                self.activation.scale_by_slope(&mut signal, input);
            }
        }
        (loss, gradient)
    }
}

#[callsheet::task(version = "1")]
fn train_network(feed: Feed<Examples>, table: ArrayTable, net: Architecture) -> Result<Losses> {
    let table = table.trainer(feed.trainer)?;
    let losses = take_steps(&feed, table.resume()?, |step, batch, _| {
        let (weights, mut input) = (table.get_async()?, Array2::zeros((batch.len(), net.widths[0])));
        for (mut dense, (piece, row)) in input.rows_mut().into_iter().zip(batch) {
            let (columns, values) = piece.row(*row);
            columns.iter().zip(values).for_each(|(&column, &value)| dense[column as usize] = value.into());
        }
        let classes: Vec<usize> = batch.iter().map(|(piece, row)| piece.class(*row)).collect();
        let (loss, gradient) = net.backpropagate(&weights.wait()?.into_raw_vec_and_offset().0, input, &classes);
        step.check(loss, &gradient)?;
        step.tuned(&table)?.add_async(&gradient).map(|_| loss)
    })?;
    table.leave().map(|()| losses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_is_the_slope_of_the_loss() {
        for (activation, outputs) in [(Activation::Relu, 3), (Activation::Tanh, 1)] {
            let net = Architecture { widths: vec![3, 5, 4, outputs], activation, penalty: 0.0 };
            let input = Array2::from_shape_fn((4, 3), |(row, column)| ((row * 5 + column + 1) as f64).sin());
            let at = |weights: &[f32]| net.backpropagate(weights, input.clone(), &[0, 1, 1, 0]);
            let weights: Vec<f32> = net.first_weights(1).iter().map(|weight| weight + 0.1).collect();
            for (index, &slope) in at(&weights).1.iter().enumerate() {
                let [below, above] = [-1e-4, 1e-4].map(|nudge| {
                    let mut nudged = weights.clone();
                    nudged[index] += nudge;
                    at(&nudged).0 / 4.0
                });
                assert!(((above - below) / 2e-4 - f64::from(slope)).abs() < 2e-3, "{activation:?}, weight {index}");
            }
        }
    }
}
