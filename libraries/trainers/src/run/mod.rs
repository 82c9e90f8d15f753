//! What every run does: survey the rows, deal them to the trainers, start those, and watch them.

mod feed;
mod moments;
mod slots;
mod steps;
mod survey;

use std::time::Duration;

use callsheet::{Call, Client, Data, Durability, Error, ErrorKind, Remote, Result};
use callsheet_files::{Block, Dataset};
use callsheet_learn::report_progress;
use callsheet_tables::{Consistency, Table, TableOptions};
pub(crate) use feed::{Batch, Feed, Share};
pub(crate) use moments::Moments;
use serde::{Deserialize, Serialize};
pub(crate) use slots::Slots;
pub(crate) use steps::{Losses, take_steps};
pub(crate) use survey::{Census, survey};

use crate::{Summary, Training};

const REPORT_EVERY: Duration = Duration::from_millis(200);
/// More trainers than this are seldom faster, since they share the shards.
const DEFAULT_TRAINERS_MAX: u64 = 32;
/// A run whose last epoch is this much worse than a model that has learned nothing has diverged.
const FINAL_LOSS_RATIO_MAX: f64 = 2.0;

/// What a kind of model does unless it is told otherwise.
pub(crate) struct Defaults {
    pub name: &'static str,
    pub loss_name: &'static str,
    pub learning_rate: f64,
    pub consistency: Consistency,
    /// A trainer's batch is never smaller or larger, and between these the data gives `steps_per_epoch`.
    pub batch_size: (u64, u64),
    pub steps_per_epoch: u64,
    pub epochs_min: u64,
    pub steps_min: u64,
}

/// A run with every choice made.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub name: String,
    pub loss_name: String,
    pub rows: u64,
    pub trainers: usize,
    pub epochs: u64,
    pub steps_per_epoch: u64,
    pub learning_rate: f64,
    pub consistency: Consistency,
    pub seed: u64,
    /// The loss of a model that has learned nothing.
    pub baseline: f64,
}

pub(crate) struct Run<'a> {
    pub plan: Plan,
    /// The client for tables.
    pub host: Client,
    data: &'a Dataset,
    census: &'a Census,
}

impl<'a> Run<'a> {
    pub fn new(
        data: &'a Dataset,
        census: &'a Census,
        training: &Training,
        defaults: &Defaults,
        baseline: f64,
    ) -> Result<Self> {
        let (rows, (least, most)) = (census.rows(), defaults.batch_size);
        let threads: u64 = data.client().status().take()?.workers.iter().map(|worker| u64::from(worker.threads)).sum();
        let busy =
            threads.min(rows / least / defaults.steps_per_epoch).clamp(threads.clamp(1, 2), DEFAULT_TRAINERS_MAX);
        let trainers = training.trainers.map_or(busy, |count| count as u64).min(rows);
        let own_rows = rows / trainers;
        let batch_size = training.batch_size.unwrap_or((own_rows / defaults.steps_per_epoch).clamp(least, most));
        let steps_per_epoch = rows.div_ceil(trainers).div_ceil(batch_size).min(own_rows);
        let plan = Plan {
            name: defaults.name.to_owned(),
            loss_name: defaults.loss_name.to_owned(),
            rows,
            trainers: trainers as usize,
            epochs: training.epochs.unwrap_or(defaults.steps_min.div_ceil(steps_per_epoch).max(defaults.epochs_min)),
            steps_per_epoch,
            learning_rate: training.learning_rate.unwrap_or(defaults.learning_rate),
            consistency: training.consistency.unwrap_or(defaults.consistency),
            seed: training.seed,
            baseline,
        };
        let durability = if training.durable == Some(false) { Durability::Plain } else { Durability::Logged };
        Ok(Self { plan, host: data.client().with_durability(durability), data, census })
    }

    /// Options for a table of this many parameters. A small one is fastest on a single shard.
    pub fn table_options(&self, parameters: usize) -> TableOptions {
        const SHARDED_PARAMETERS_MIN: usize = 1 << 14;
        let Plan { name, trainers, consistency, seed, .. } = &self.plan;
        let options = TableOptions::new()
            .with_name(name)
            .with_trainers(*trainers)
            .with_consistency(*consistency)
            .with_seed(*seed);
        if parameters < SHARDED_PARAMETERS_MIN { options.with_shards(1) } else { options }
    }

    /// `prepare` makes a trainer's share of a block ready, and `train` describes a trainer's task.
    pub fn train<P: Data, Kind: Clone>(
        &self,
        table: &Table<Kind>,
        row_bytes: u64,
        prepare: impl Fn(Call<Block>, Share) -> Call<P>,
        train: impl Fn(Feed<P>) -> Call<Losses>,
    ) -> Result<Summary> {
        let (client, plan) = (self.data.client(), &self.plan);
        let feeds = Feed::deal(self.data, self.census, plan, row_bytes, prepare)?;
        let trainers: Vec<_> = feeds.into_iter().map(|feed| client.submit_call(&train(feed))).collect();
        let updates = plan.steps() * plan.trainers as u64;
        let watched = watch(&trainers, table, updates);
        report_progress("training", updates as usize, updates as usize);
        watched?;
        if let Some(shard) = table.statistics()?.iter().find(|shard| shard.pushes != updates) {
            return Err(Error::other(format!("a shard has counted {} of {updates} updates", shard.pushes)));
        }
        let summary = Summary {
            rows: plan.rows,
            dropped_rows: self.census.dropped,
            epochs: plan.epochs,
            batch_size: plan.rows.div_ceil(plan.trainers as u64).div_ceil(plan.steps_per_epoch),
            learning_rate: plan.learning_rate,
            trainers: plan.trainers,
            updates,
            losses: Losses::means(&client.gather(&trainers)?),
            converged: None,
        };
        if summary.loss() > FINAL_LOSS_RATIO_MAX * plan.baseline {
            return Err(plan.diverged(plan.epochs - 1, summary.loss()));
        }
        Ok(summary)
    }
}

/// Waits for all trainers, or for the first to fail.
fn watch<Kind: Clone>(trainers: &[Remote<Losses>], table: &Table<Kind>, updates: u64) -> Result<()> {
    loop {
        let (done, running): (Vec<_>, Vec<_>) = trainers.iter().partition(|trainer| trainer.is_done());
        done.into_iter().try_for_each(|trainer| trainer.wait().map(drop))?;
        let Some(first) = running.first() else { return Ok(()) };
        match first.wait_timeout(REPORT_EVERY) {
            Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error),
            Err(_) => report_progress("training", table.statistics()?[0].pushes as usize, updates as usize),
            Ok(_) => {}
        }
    }
}

impl Plan {
    pub fn steps(&self) -> u64 {
        self.epochs * self.steps_per_epoch
    }

    /// The last step can ruin parameters that no trainer reads again.
    pub fn check_finite<'a>(&self, parameters: impl IntoIterator<Item = &'a f32>) -> Result<()> {
        let is_finite = parameters.into_iter().all(|value| value.is_finite());
        if is_finite { Ok(()) } else { Err(self.diverged(self.epochs - 1, f64::NAN)) }
    }

    fn diverged(&self, epoch: u64, loss: f64) -> Error {
        let Self { loss_name, baseline, learning_rate, .. } = self;
        Error::other(format!(
            "training diverged in epoch {}: the {loss_name} is {loss:.3e}, where guessing gives {baseline:.3e}; \
             lower the learning rate from {learning_rate}",
            epoch + 1
        ))
    }
}
