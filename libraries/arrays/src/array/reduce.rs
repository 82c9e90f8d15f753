//! Sums, means, minima and maxima.
//!
//! Each block is reduced in the task that makes it, and the partial results meet in a tree. The tree's shape depends
//! on the grid alone, so rounding is the same on any cluster.

use callsheet::{Remote, Task};
use ndarray::{Array2, Axis};

use crate::graph::{Along, Lazy, Reads};
use crate::grid::{Pair, Shape};
use crate::kernels::reduce::Fold;
use crate::{BlockArray, Element, invalid, tasks};

/// More would save tasks, but partial results, which can be as large as blocks, would wait longer for their siblings.
const FAN_IN: usize = 8;

#[derive(Clone, Copy)]
enum Statistic {
    Of(Fold),
    Mean,
}

impl<T: Element> BlockArray<T> {
    /// Sums along an axis, which stays with length 1: `Axis(0)` gives one row. Sums are kept in `f64` until the end.
    pub fn sum_axis(&self, axis: Axis) -> Self {
        self.along(axis, Statistic::Of(Fold::Sum))
    }

    /// Like [`Self::sum_axis`], for means. The mean of no elements is NaN.
    pub fn mean_axis(&self, axis: Axis) -> Self {
        self.along(axis, Statistic::Mean)
    }

    /// Like [`Self::sum_axis`], for minima. A NaN makes its minimum NaN, and an axis of length 0 is an error.
    pub fn min_axis(&self, axis: Axis) -> Self {
        self.along(axis, Statistic::Of(Fold::Min))
    }

    /// Like [`Self::min_axis`], for maxima.
    pub fn max_axis(&self, axis: Axis) -> Self {
        self.along(axis, Statistic::Of(Fold::Max))
    }

    /// Starts to add up all elements. Sums are kept in `f64` until the end.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn sum(&self) -> Remote<T> {
        self.overall(Statistic::Of(Fold::Sum))
    }

    /// Like [`Self::sum`], for the mean. That of an empty array is NaN.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn mean(&self) -> Remote<T> {
        self.overall(Statistic::Mean)
    }

    /// Starts to find the least element. Any NaN makes it NaN, and an empty array is an error.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn min(&self) -> Remote<T> {
        self.overall(Statistic::Of(Fold::Min))
    }

    /// Like [`Self::min`], for the greatest element.
    #[must_use = "tasks are cancelled when their futures are dropped"]
    pub fn max(&self) -> Remote<T> {
        self.overall(Statistic::Of(Fold::Max))
    }

    fn along(&self, Axis(axis): Axis, statistic: Statistic) -> Self {
        if axis < 2 {
            return self.reduce([axis == 0, axis == 1], statistic);
        }
        Self::new(&self.client, || {
            self.grid()?;
            Err(invalid(format!("a block array has no axis {axis}; use `Axis(0)` or `Axis(1)`")))
        })
    }

    fn overall(&self, statistic: Statistic) -> Remote<T> {
        let total = self.reduce([true, true], statistic).blocks.map(|_, block| (T::TASKS.finish_total)(block));
        total.submit(&self.client).remove(0)
    }

    fn reduce(&self, axes: Pair<bool>, statistic: Statistic) -> Self {
        Self::new(&self.client, || {
            let grid = self.grid()?;
            let terms: usize = (0..2).filter(|&axis| axes[axis]).map(|axis| grid.shape()[axis]).product();
            let (fold, divisor) = match statistic {
                Statistic::Of(fold) => (fold, 1.0),
                Statistic::Mean => (Fold::Sum, terms as f64),
            };
            if terms == 0 && fold != Fold::Sum {
                let shape = Shape(grid.shape());
                return Err(invalid(format!(
                    "an array of shape {shape} has no minimum or maximum along its empty axis; check `shape` first"
                )));
            }
            let mut partials = self.blocks.map(move |_, block| (T::TASKS.reduce)(fold, axes, block));
            // Along rows first, which is the order in which blocks are made.
            for axis in [1, 0] {
                while axes[axis] && partials.counts()[axis] > 1 {
                    partials = combine(&partials, axis, fold);
                }
            }
            Ok((grid.reduced(axes), partials.map(move |_, folded| (T::TASKS.finish_axis)(folded, divisor))))
        })
    }
}

/// One level of the tree.
fn combine(partials: &Lazy<Array2<f64>>, axis: usize, fold: Fold) -> Lazy<Array2<f64>> {
    let (mut counts, mut reads) = (partials.counts(), [Along::Same, Along::Same]);
    reads[axis] = Along::joining((0..counts[axis]).map(|block| block / FAN_IN));
    counts[axis] = counts[axis].div_ceil(FAN_IN);
    Lazy::new(counts, vec![partials.read(Reads::Straight(reads))], move |_, operands| {
        tasks::combine.bind((fold, operands.all::<Array2<f64>>()))
    })
}
