//! A trainer's loop: the learning rate, the loss curve, and the watch for divergence.

use callsheet::board::Board;
use callsheet::{Data, Result};
use callsheet_tables::{Consistency, SolverOptions, Table};
use serde::{Deserialize, Serialize};

use super::{Batch, Feed, Plan};

const CURVE_POINTS: u64 = 250;
/// A run has diverged once this many batches in a row are this much worse than guessing. One may just hold an outlier.
const BAD_BATCHES_MAX: u32 = 10;
const BAD_LOSS_RATIO: f64 = 50.0;

/// The sum of the rows' losses and their number, for each epoch.
#[derive(Serialize, Deserialize)]
pub(crate) struct Losses(Vec<(f64, f64)>);

impl Losses {
    pub(super) fn means(trainers: &[Self]) -> Vec<f64> {
        let add = |(sum, rows), (more, further)| (sum + more, rows + further);
        let totals =
            (0..trainers[0].0.len()).map(|epoch| trainers.iter().map(|own| own.0[epoch]).fold((0.0, 0.0), add));
        totals.map(|(sum, rows)| sum / rows).collect()
    }
}

pub(crate) struct Step<'a> {
    plan: &'a Plan,
    number: u64,
    rows: usize,
}

impl Step<'_> {
    /// How much of the run is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.number as f64 / self.plan.steps() as f64
    }

    pub fn options(&self) -> SolverOptions {
        SolverOptions::new().with_learning_rate((self.plan.learning_rate * (1.0 - self.progress())) as f32)
    }

    /// The handle for this step's push.
    pub fn tuned<Kind: Clone>(&self, table: &Table<Kind>) -> Result<Table<Kind>> {
        let table = table.with_solver_options(self.options())?;
        if self.plan.consistency == Consistency::Averaged { table.with_weight(self.rows as f32) } else { Ok(table) }
    }

    /// Says that the run has diverged before the table would refuse the push.
    pub fn check(&self, loss: f64, gradient: &[f32]) -> Result<()> {
        if gradient.iter().fold(loss.is_finite(), |is_finite, value| is_finite & value.is_finite()) {
            return Ok(());
        }
        Err(self.plan.diverged(self.number / self.plan.steps_per_epoch, loss / self.rows as f64))
    }
}

/// Calls `learn` for each step from `first`, with its batch and the next, which is empty at the end. It must push once,
/// and return the sum of its rows' losses.
pub(crate) fn take_steps<P: Data>(
    feed: &Feed<P>,
    first: u64,
    mut learn: impl FnMut(&Step<'_>, &Batch<P>, &Batch<P>) -> Result<f64>,
) -> Result<Losses> {
    let plan = &feed.plan;
    let curve = Board::current()
        .curve(format_args!("Loss of {}", plan.name))
        .with_x_label("epoch")
        .with_y_label(&plan.loss_name);
    let line = curve.line(format_args!("trainer {}", feed.trainer));
    let (mut epochs, mut recent, mut bad_batches) = (vec![(0.0, 0.0); plan.epochs as usize], (0.0, 0.0), 0);
    let mut take = |number, batch: &Batch<P>, next: &Batch<P>| {
        let (epoch, rows) = (number / plan.steps_per_epoch, batch.len() as f64);
        let loss = learn(&Step { plan, number, rows: batch.len() }, batch, next)?;
        for totals in [&mut epochs[epoch as usize], &mut recent] {
            *totals = (totals.0 + loss, totals.1 + rows);
        }
        bad_batches = if loss / rows > BAD_LOSS_RATIO * plan.baseline { bad_batches + 1 } else { 0 };
        let is_last = number + 1 == plan.steps() || bad_batches == BAD_BATCHES_MAX;
        if is_last || number % plan.steps().div_ceil(CURVE_POINTS).min(CURVE_POINTS) == 0 {
            line.point((number + 1) as f64 / plan.steps_per_epoch as f64, recent.0 / recent.1);
            recent = (0.0, 0.0);
        }
        if bad_batches == BAD_BATCHES_MAX { Err(plan.diverged(epoch, loss / rows)) } else { Ok(()) }
    };
    let mut waiting: Option<(u64, Vec<_>)> = None;
    feed.for_each_batch(first, |number, next| {
        waiting.take().map_or(Ok(()), |(number, batch)| take(number, &batch, &next))?;
        waiting = Some((number, next));
        Ok(())
    })?;
    waiting.map_or(Ok(()), |(number, batch)| take(number, &batch, &[]))?;
    Ok(Losses(epochs))
}
