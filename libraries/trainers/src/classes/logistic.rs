//! Logistic regression: its settings, and its training by steps against a table with a row for each input.

use callsheet::{Error, Remote, Result, Task};
use callsheet_files::Dataset;
use callsheet_tables::{Consistency, Initial, KeyValueTable};
use ndarray::{Array2, ArrayView2};

use super::examples::{Examples, encode_examples};
use super::survey::Encoding;
use super::{Activation, Classifier, full_batch, score_to_gradient};
use crate::run::{Defaults, Feed, Losses, Run, Slots, take_steps};
use crate::{Summary, Training, check_penalty, check_size, invalid};

const ITERATIONS: usize = 1000;

const DEFAULTS: Defaults = Defaults {
    name: "logistic regression",
    loss_name: "log loss",
    learning_rate: 0.07,
    consistency: Consistency::Averaged,
    batch_size: (128, 4096),
    steps_per_epoch: 50,
    epochs_min: 5,
    steps_min: 250,
};

/// The settings of a logistic regression, for two classes or more. The class is a table's first label.
///
/// It is fitted by L-BFGS, to within 0.1% of its optimum unless [`Summary::converged`] says otherwise. It is trained by
/// steps if its [`Training`] has any setting but the seed, or if it has over 2²² weights. A step moves only those of the
/// columns that its rows store.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Logistic {
    l2: f64,
    iterations: Option<usize>,
    training: Training,
}

impl Default for Logistic {
    fn default() -> Self {
        Self { l2: 1.0, iterations: None, training: Training::new() }
    }
}

impl Logistic {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Half of this, times the squared weights of the scaled columns, is added to the sum of the rows' losses. The
    /// default is 1.
    pub fn with_l2(self, l2: f64) -> Self {
        Self { l2, ..self }
    }

    /// The most iterations of L-BFGS, each of which is a pass over the rows. The default is 1,000.
    pub fn with_iterations(self, iterations: usize) -> Self {
        Self { iterations: Some(iterations), ..self }
    }

    /// How it is trained by steps.
    pub fn with_training(self, training: Training) -> Self {
        Self { training, ..self }
    }

    /// Trains on the complete rows.
    pub fn fit(&self, data: &Dataset) -> Result<Classifier> {
        self.training.check().and(check_penalty(self.l2))?;
        let asks_for_steps = self.training.asks_for_steps();
        match self.iterations {
            Some(0) => return Err(invalid("L-BFGS needs at least one iteration")),
            Some(_) if asks_for_steps => {
                return Err(invalid("iterations are those of L-BFGS; limit training by steps with `epochs`"));
            }
            _ => {}
        }
        let (schema, data) = (data.schema(), data.submit());
        let (encoding, shared) = Encoding::of(&data)?;
        check_size((encoding.counts.len() + 1).saturating_mul(encoding.outputs()), "use fewer columns")?;
        let (layer, summary) = if !asks_for_steps && full_batch::is_feasible(&encoding) {
            full_batch::fit(data, (&encoding, &shared), self.l2, self.iterations.unwrap_or(ITERATIONS))?
        } else {
            let (layer, summary) = self.fit_by_steps(&data, &encoding, &shared)?;
            (layer, Summary { converged: (!asks_for_steps).then_some(false), ..summary })
        };
        Ok(Classifier::new(schema, encoding, vec![layer], Activation::Relu, summary))
    }

    fn fit_by_steps(
        &self,
        data: &Dataset,
        encoding: &Encoding,
        shared: &Remote<Encoding>,
    ) -> Result<(Array2<f64>, Summary)> {
        let run = Run::new(data, &encoding.census, &self.training, &DEFAULTS, encoding.baseline())?;
        let (inputs, outputs) = (encoding.counts.len() + 1, encoding.outputs());
        let options = run.table_options(inputs * outputs).with_initial(Initial::Constant(0.0));
        let table = KeyValueTable::create(&run.host, outputs, &options)?;
        let summary = run.train(
            &table,
            encoding.row_bytes(),
            |block, share| encode_examples.bind((block, share, shared)),
            |feed| train_logistic.bind((feed, &table, shared, self.l2)),
        )?;
        let (keys, rows) = table.rows()?;
        run.plan.check_finite(&rows)?;
        let mut layer = Array2::zeros((inputs, outputs));
        keys.iter().zip(rows.rows()).for_each(|(&key, row)| layer.row_mut(key as usize).assign(&row.mapv(f64::from)));
        Ok((layer, summary))
    }
}

#[callsheet::task(version = "1")]
fn train_logistic(feed: Feed<Examples>, table: KeyValueTable, encoding: &Encoding, l2: f64) -> Result<Losses> {
    let table = table.trainer(feed.trainer)?;
    let (width, outputs) = (encoding.counts.len(), table.row_length());
    let (mut slots, mut places, mut scores) = (Slots::new(width + 1), Vec::new(), vec![0.0; outputs]);
    let losses = take_steps(&feed, table.resume()?, |step, batch, _| {
        slots.clear();
        places.clear();
        slots.insert(width as u32);
        batch
            .iter()
            .for_each(|(piece, row)| places.extend(piece.row(*row).0.iter().map(|&column| slots.insert(column))));
        let (weights, _) = table.get(slots.keys())?.into_raw_vec_and_offset();
        let (mut gradient, mut uses) = (vec![0.0f32; weights.len()], vec![0.0f32; slots.keys().len()]);
        let (mut loss, mut rest) = (0.0, &places[..]);
        for (piece, row) in batch {
            let values = piece.row(*row).1;
            let own = rest.split_off(..values.len()).unwrap_or_default();
            let terms = || own.iter().zip(values).map(|(&slot, &value)| (slot as usize * outputs, value));
            for (output, score) in scores.iter_mut().enumerate() {
                *score = terms().fold(weights[output], |sum, (at, value)| sum + weights[at + output] * value).into();
            }
            loss += score_to_gradient(&mut scores, piece.class(*row));
            for (output, error) in scores.iter().map(|&error| error as f32).enumerate() {
                gradient[output] += error;
                terms().for_each(|(at, value)| gradient[at + output] += error * value);
            }
            own.iter().for_each(|&slot| uses[slot as usize] += 1.0);
        }
        // A column's penalty is spread over the rows that store it, so an epoch applies it once.
        let rows = gradient.chunks_exact_mut(outputs).zip(weights.chunks_exact(outputs));
        for ((gradient, weights), (&key, uses)) in rows.zip(slots.keys().iter().zip(uses)) {
            let penalty = encoding.counts.get(key as usize).map_or(0.0, |count| l2 as f32 * uses / count);
            gradient.iter_mut().zip(weights).for_each(|(sum, w)| *sum = (*sum + penalty * w) / batch.len() as f32);
        }
        step.check(loss, &gradient)?;
        let gradient = ArrayView2::from_shape((slots.keys().len(), outputs), &gradient).map_err(Error::other)?;
        step.tuned(&table)?.add_async(slots.keys(), gradient).map(|_| loss)
    })?;
    table.leave().map(|()| losses)
}
