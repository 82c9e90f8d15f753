//! Gives each trainer its rows, shuffled anew in each epoch.
//!
//! Rows are dealt out in turn, so a file that is sorted by class gives all trainers the same mix.

use std::rc::Rc;

use callsheet::{Call, Data, Remote, Result};
use callsheet_files::{Block, Dataset};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Census, Plan};

/// A trainer holds and shuffles about this much of its rows at a time.
const WINDOW_BYTES: u64 = 256 << 20;

/// Rows, each as a piece and a position in it.
pub(crate) type Batch<P> = [(Rc<P>, usize)];

/// Every `stride`-th complete row of a block, from `first`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Share {
    first: usize,
    stride: usize,
}

impl Share {
    pub fn rows(self, block: &Block) -> impl Iterator<Item = usize> {
        (0..block.rows()).filter(|&row| block.is_complete(row)).skip(self.first).step_by(self.stride)
    }
}

/// One trainer's part of a run.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Feed<P> {
    pub plan: Plan,
    pub trainer: usize,
    /// Each with its rows.
    pieces: Vec<(Remote<P>, usize)>,
    window_rows: usize,
}

impl<P: Data> Feed<P> {
    pub(super) fn deal(
        data: &Dataset,
        census: &Census,
        plan: &Plan,
        row_bytes: u64,
        prepare: impl Fn(Call<Block>, Share) -> Call<P>,
    ) -> Result<Vec<Self>> {
        let (stride, window_rows) = (plan.trainers, (WINDOW_BYTES / (row_bytes + 8)) as usize);
        let empty = |trainer| Self { plan: plan.clone(), trainer, pieces: Vec::new(), window_rows };
        let (mut feeds, mut before): (Vec<_>, _) = ((0..stride).map(empty).collect(), 0);
        for (index, rows) in census.block_rows.iter().map(|&rows| rows as usize).enumerate() {
            for first in 0..stride.min(rows) {
                let piece = data.client().submit_call(&prepare(data.block(index), Share { first, stride }));
                feeds[(before + first) % stride].pieces.push((piece, (rows - first).div_ceil(stride)));
            }
            before += rows;
        }
        data.client().wait(feeds.iter().flat_map(|feed| &feed.pieces).map(|(piece, _)| piece))?;
        Ok(feeds)
    }

    /// Calls `take` with the number and the rows of each step from `first`. Each epoch has every row once.
    pub fn for_each_batch(
        &self,
        first: u64,
        mut take: impl FnMut(u64, Vec<(Rc<P>, usize)>) -> Result<()>,
    ) -> Result<()> {
        let Plan { epochs, steps_per_epoch, seed, .. } = self.plan;
        let own_rows: u128 = self.pieces.iter().map(|&(_, rows)| rows as u128).sum();
        let rows_before = |step: u64| (u128::from(step) * own_rows / u128::from(steps_per_epoch)) as usize;
        let (mut held, mut batch) = (FxHashMap::default(), Vec::new());
        for epoch in first / steps_per_epoch..epochs {
            let mut random = SmallRng::seed_from_u64(seed ^ (epoch << 20 | self.trainer as u64).rotate_left(24));
            let mut step = epoch * steps_per_epoch;
            for window in self.windows(&mut random) {
                held.retain(|index, _| window.contains(index));
                let mut fetch = |&index: &usize| match held.get(&index) {
                    Some(piece) => Ok(Rc::clone(piece)),
                    None => {
                        self.pieces[index].0.wait().map(|piece| held.entry(index).or_insert(Rc::new(piece)).clone())
                    }
                };
                let pieces = window.iter().map(&mut fetch).collect::<Result<Vec<_>>>()?;
                let rows_of = |(at, &index): (u32, &usize)| (0..self.pieces[index].1 as u32).map(move |row| (at, row));
                let mut order: Vec<_> = (0..).zip(&window).flat_map(rows_of).collect();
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

    /// The pieces in a random order, in groups that fit a window.
    fn windows(&self, random: &mut SmallRng) -> Vec<Vec<usize>> {
        let mut order: Vec<usize> = (0..self.pieces.len()).collect();
        order.shuffle(random);
        let count = self.pieces.iter().map(|&(_, rows)| rows).sum::<usize>().div_ceil(self.window_rows.max(1));
        order.chunks(order.len().div_ceil(count.max(1)).max(1)).map(<[usize]>::to_vec).collect()
    }
}
