//! Gives each trainer its rows, shuffled anew in each epoch.
//!
//! Each block is dealt out among the trainers and their windows, so all get the same mix even of a sorted file.

use std::rc::Rc;

use callsheet::{Call, Data, Remote, Result};
use callsheet_files::{Block, Dataset};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use super::{Census, Plan};

/// A trainer holds and shuffles about this much of its rows at a time.
const WINDOW_BYTES: u64 = 256 << 20;
/// Each share is a task, so a block is cut into no more than about this many. A window then draws on many blocks anyway.
const SHARES_MAX: usize = 64;

/// Rows, each as a piece and a position in it.
pub(crate) type Batch<P> = [(Rc<P>, usize)];

/// One of every `stride` complete rows of a block.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Share {
    first: usize,
    stride: usize,
    /// How many of the block's rows are complete. If all are, no share has to read the others' rows.
    complete: usize,
    /// The same for all shares of a block, and for no two blocks.
    seed: u64,
}

impl Share {
    pub fn rows(self, block: &Block) -> impl Iterator<Item = usize> {
        let is_whole = self.complete == block.rows();
        let complete: Option<Vec<_>> =
            (!is_whole).then(|| (0..block.rows()).filter(|&row| block.is_complete(row)).collect());
        self.positions().map(move |position| complete.as_ref().map_or(position, |complete| complete[position]))
    }

    /// Each `stride` rows are turned by a random amount, the same for all shares, in case the classes come in a cycle.
    fn positions(self) -> impl Iterator<Item = usize> {
        let Self { first, stride, complete: rows, seed } = self;
        let mut random = SmallRng::seed_from_u64(seed);
        (first..rows).step_by(stride).map(move |position| {
            let start = position - first;
            start + (first + random.random_range(0..stride)) % stride.min(rows - start)
        })
    }
}

/// A share of a block, and where it goes.
struct Portion {
    block: usize,
    share: Share,
    rows: usize,
    trainer: usize,
    window: usize,
}

/// While a trainer's `windows` are few, each gets rows of every block, and otherwise of evenly spaced ones.
fn portions(block_rows: &[u64], trainers: usize, windows: usize) -> Vec<Portion> {
    let cuts = windows.min(SHARES_MAX.div_ceil(trainers));
    let (stride, mut portions, mut before) = (trainers * cuts, Vec::new(), 0);
    for (block, rows) in block_rows.iter().map(|&rows| rows as usize).enumerate() {
        portions.extend((0..stride.min(rows)).map(|first| {
            let (turn, share) =
                ((before + first) % stride, Share { first, stride, complete: rows, seed: block as u64 });
            let window = (turn / trainers * windows / cuts + block) % windows;
            Portion { block, share, rows: (rows - first).div_ceil(stride), trainer: turn % trainers, window }
        }));
        before += rows;
    }
    portions
}

/// One trainer's part of a run.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Feed<P> {
    pub plan: Plan,
    pub trainer: usize,
    /// The pieces of each window, with their rows.
    windows: Vec<Vec<(Remote<P>, usize)>>,
}

impl<P: Data> Feed<P> {
    pub(super) fn deal(
        data: &Dataset,
        census: &Census,
        plan: &Plan,
        row_bytes: u64,
        prepare: impl Fn(Call<Block>, Share) -> Call<P>,
    ) -> Result<Vec<Self>> {
        let count = (plan.rows.div_ceil(plan.trainers as u64) * (row_bytes + 8)).div_ceil(WINDOW_BYTES) as usize;
        let empty = |trainer| Self { plan: plan.clone(), trainer, windows: vec![Vec::new(); count] };
        let mut feeds: Vec<_> = (0..plan.trainers).map(empty).collect();
        for Portion { block, share, rows, trainer, window } in portions(&census.block_rows, plan.trainers, count) {
            let piece = data.client().submit_call(&prepare(data.block(block), share));
            feeds[trainer].windows[window].push((piece, rows));
        }
        data.client().wait(feeds.iter().flat_map(|feed| feed.windows.iter().flatten()).map(|(piece, _)| piece))?;
        Ok(feeds)
    }

    /// Calls `take` with the number and the rows of each step from `first`. Each epoch has every row once.
    pub fn for_each_batch(
        &self,
        first: u64,
        mut take: impl FnMut(u64, Vec<(Rc<P>, usize)>) -> Result<()>,
    ) -> Result<()> {
        let Plan { epochs, steps_per_epoch, seed, .. } = self.plan;
        let own_rows: u128 = self.windows.iter().flatten().map(|&(_, rows)| rows as u128).sum();
        let rows_before = |step: u64| (u128::from(step) * own_rows / u128::from(steps_per_epoch)) as usize;
        let (mut pieces, mut batch) = (Vec::new(), Vec::new());
        for epoch in first / steps_per_epoch..epochs {
            let mut random = SmallRng::seed_from_u64(seed ^ (epoch << 20 | self.trainer as u64).rotate_left(24));
            let mut step = epoch * steps_per_epoch;
            for window in &self.windows {
                if pieces.is_empty() || self.windows.len() > 1 {
                    pieces.clear();
                    window.iter().try_for_each(|(piece, _)| piece.wait().map(|piece| pieces.push(Rc::new(piece))))?;
                }
                let rows_of = |(at, &(_, rows)): (u32, &(_, usize))| (0..rows as u32).map(move |row| (at, row));
                let mut order: Vec<_> = (0..).zip(window).flat_map(rows_of).collect();
                order.shuffle(&mut random);
                let mut size = rows_before(step + 1) - rows_before(step);
                for (at, row) in order {
                    batch.push((Rc::clone(&pieces[at as usize]), row as usize));
                    if batch.len() == size {
                        if step >= first {
                            take(step, std::mem::replace(&mut batch, Vec::with_capacity(size + 1)))?;
                        }
                        batch.clear();
                        step += 1;
                        size = rows_before(step + 1) - rows_before(step);
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_window_has_the_classes_in_their_proportions_whether_they_are_sorted_or_come_in_a_cycle() {
        for (blocks, trainers, windows) in [(8, 2, 4), (30, 3, 5), (400, 16, 10)] {
            let (height, rows) = (1003, 1003 * blocks);
            let (mut counts, mut uses) = (vec![[[0.0; 4]; 2]; trainers * windows], vec![0; rows]);
            for portion in portions(&vec![height as u64; blocks], trainers, windows) {
                assert_eq!(portion.share.positions().count(), portion.rows);
                for row in portion.share.positions().map(|row| portion.block * height + row) {
                    let [sorted, cyclic] = &mut counts[portion.trainer * windows + portion.window];
                    sorted[4 * row / rows] += 1.0;
                    cyclic[row % 4] += 1.0;
                    uses[row] += 1;
                }
            }
            assert!(uses.iter().all(|&uses| uses == 1));
            let even = (rows / (4 * trainers * windows)) as f64;
            for count in counts.as_flattened().as_flattened() {
                assert!((count / even - 1.0).abs() < 0.2, "{count} rows in place of {even}, with {trainers} trainers");
            }
        }
    }
}
