//! The settings that all trainers share, and what they say of a run.

use callsheet::Result;
use callsheet_tables::Consistency;
use serde::{Deserialize, Serialize};

use crate::invalid;

const EPOCHS_MAX: u64 = 1_000_000;

/// How a model is trained. What is not set is chosen from the model and the size of the data.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Training {
    pub(crate) epochs: Option<u64>,
    pub(crate) batch_size: Option<u64>,
    pub(crate) learning_rate: Option<f64>,
    pub(crate) trainers: Option<usize>,
    pub(crate) consistency: Option<Consistency>,
    pub(crate) durable: Option<bool>,
    pub(crate) seed: u64,
}

impl Training {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The passes over the rows. By default small data gets more of them.
    pub fn with_epochs(self, epochs: u64) -> Self {
        Self { epochs: Some(epochs), ..self }
    }

    /// The most rows in one step of one trainer.
    pub fn with_batch_size(self, rows: u64) -> Self {
        Self { batch_size: Some(rows), ..self }
    }

    /// Adam's learning rate at the start. It falls evenly to zero.
    pub fn with_learning_rate(self, rate: f64) -> Self {
        Self { learning_rate: Some(rate), ..self }
    }

    /// How many tasks train at once. The default is the cluster's threads, or fewer for small data.
    pub fn with_trainers(self, count: usize) -> Self {
        Self { trainers: Some(count), ..self }
    }

    /// The default is averaged for classifiers, whose runs can then be repeated exactly, and bounded for factors.
    pub fn with_consistency(self, consistency: Consistency) -> Self {
        Self { consistency: Some(consistency), ..self }
    }

    /// Whether the parameters survive the death of a worker, which they do by default. Without it steps are faster.
    pub fn with_durable(self, durable: bool) -> Self {
        Self { durable: Some(durable), ..self }
    }

    /// The seed of the first parameters and of the order of the rows. The default is 0.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether it has a setting that only training by steps has a use for. Every model takes a seed.
    pub(crate) fn asks_for_steps(&self) -> bool {
        Self { seed: 0, durable: self.durable.filter(|durable| !durable), ..*self } != Self::default()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.epochs.is_some_and(|epochs| !(1..=EPOCHS_MAX).contains(&epochs)) {
            return Err(invalid(format!("`epochs` must be from 1 to {EPOCHS_MAX}")));
        }
        if self.batch_size == Some(0) || self.trainers == Some(0) {
            return Err(invalid("`batch_size` and `trainers` must be at least 1"));
        }
        match self.learning_rate.filter(|&rate| !(rate > 0.0 && (rate as f32).is_finite())) {
            Some(rate) => Err(invalid(format!("`learning_rate` must be finite and above 0, but is {rate}"))),
            None => Ok(()),
        }
    }
}

/// How a model was trained. L-BFGS has an epoch for each iteration, and no learning rate, trainers or updates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The complete rows.
    pub rows: u64,
    /// The rows that were left out for a missing value.
    pub dropped_rows: u64,
    /// The passes over the rows.
    pub epochs: u64,
    /// The most rows in one step of one trainer.
    pub batch_size: u64,
    /// The learning rate at the start.
    pub learning_rate: f64,
    /// How many tasks trained.
    pub trainers: usize,
    /// The pushes that every shard has counted. A run fails unless that is one for each step of each trainer.
    pub updates: u64,
    /// The mean loss in each epoch, without the penalty. It is NaN where all trainers' records were lost with a worker.
    pub losses: Vec<f64>,
    /// Whether it is known to be within 0.1% of its optimum. It is `None` for a model that was to be trained by steps.
    #[serde(default)]
    pub converged: Option<bool>,
}

impl Summary {
    /// What to tell the user of a model that has not [converged](Self::converged).
    pub fn warning(&self) -> Option<String> {
        let cause = match self.converged {
            Some(false) if self.updates > 0 => {
                "it has too many weights for L-BFGS, and was trained by steps; more epochs bring it nearer".into()
            }
            Some(false) => format!("it has not converged in {} iterations; raise `l2`, or allow more", self.epochs),
            _ => return None,
        };
        Some(format!("the model may be over 0.1% from its optimum: {cause}"))
    }

    /// The mean loss in the last epoch.
    pub fn loss(&self) -> f64 {
        self.losses.last().copied().unwrap_or(f64::NAN)
    }
}
