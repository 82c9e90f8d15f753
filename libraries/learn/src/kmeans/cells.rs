//! Clusters a summary of a table in this process: its rows in small cells, each known by its count and its sum.

use callsheet_kernels::{GroupSums, Rows, nearest, sum_groups};
use callsheet_splitmix as splitmix;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::draws::random_key;

const TRIES_MAX: usize = 8;
/// A large summary gets fewer tries, of about this many multiplications in all.
const WORK_MAX: usize = 1 << 32;
const ITERATIONS_MAX: usize = 20;
/// A cost must be below this share of another to beat it, so that the rounding of sums over blocks decides nothing.
const CLEARLY: f64 = 1.0 - 1e-9;

struct Cells {
    counts: Array1<f64>,
    sums: Array2<f64>,
    means: Array2<f64>,
}

/// The best of several tries of greedy k-means++ and Lloyd's algorithm.
pub fn best_centres(groups: &GroupSums, clusters: usize, seed: u64) -> Array2<f64> {
    let filled: Vec<_> = (0..groups.counts.len()).filter(|&cell| groups.counts[cell] > 0).collect();
    let counts: Array1<f64> = filled.iter().map(|&cell| groups.counts[cell] as f64).collect();
    let sums = groups.sums.select(Axis(0), &filled).as_standard_layout().into_owned();
    let cells = Cells { means: &sums / &counts.view().insert_axis(Axis(1)), counts, sums };
    let tries = (WORK_MAX / (ITERATIONS_MAX * clusters * cells.sums.len())).clamp(1, TRIES_MAX);
    cheapest((0..tries as u64).map(|index| cells.improve(cells.seed(clusters, splitmix::nth(seed, index)))))
}

fn cheapest<T>(choices: impl Iterator<Item = (f64, T)>) -> T {
    choices.reduce(|best, next| if next.0 < CLEARLY * best.0 { next } else { best }).expect("there is a choice").1
}

impl Cells {
    fn nearest(&self, centres: ArrayView2<'_, f64>) -> (Vec<f64>, Vec<f64>) {
        nearest(Rows::Dense(self.means.view()), centres)
    }

    fn cost(&self, distances: &[f64]) -> f64 {
        self.counts.iter().zip(distances).map(|(count, distance)| count * distance).sum()
    }

    /// Each centre is the best of a few cells, which are drawn in proportion to their cost so far.
    fn seed(&self, clusters: usize, seed: u64) -> Array2<f64> {
        let (mut chosen, mut distances) = (Vec::new(), Vec::new());
        for round in 0..clusters.min(self.counts.len()) {
            let weight = |cell: usize| self.counts[cell] * distances.get(cell).unwrap_or(&1.0);
            let key = |cell: usize| (random_key(splitmix::nth(seed, round as u64), cell as u64, weight(cell)), cell);
            let mut keys: Vec<_> = (0..self.counts.len()).map(key).collect();
            let trials = if round == 0 { 1 } else { keys.len().min(2 + (clusters as f64).ln() as usize) };
            keys.select_nth_unstable_by(trials - 1, |left, right| left.0.total_cmp(&right.0));
            let (next, lowered) = cheapest(keys[..trials].iter().map(|&(_, cell)| {
                let (_, mut lowered) = self.nearest(self.means.slice(s![cell..=cell, ..]));
                lowered.iter_mut().zip(&distances).for_each(|(new, &old)| *new = new.min(old));
                (self.cost(&lowered), (cell, lowered))
            }));
            chosen.push(next);
            distances = lowered;
        }
        self.means.select(Axis(0), &chosen)
    }

    /// The moved centres, after their cost.
    fn improve(&self, mut centres: Array2<f64>) -> (f64, Array2<f64>) {
        let (mut labels, mut distances) = self.nearest(centres.view());
        for _ in 0..ITERATIONS_MAX {
            let groups: Vec<_> = labels.iter().map(|&label| Some(label as usize)).collect();
            let sums = sum_groups(Rows::Dense(self.sums.view()), &groups, centres.nrows()).sums;
            let mut counts = vec![0.0; centres.nrows()];
            labels.iter().zip(&self.counts).for_each(|(&label, count)| counts[label as usize] += count);
            for (centre, count) in counts.into_iter().enumerate().filter(|&(_, count)| count > 0.0) {
                centres.row_mut(centre).assign(&(&sums.row(centre) / count));
            }
            let before = labels;
            (labels, distances) = self.nearest(centres.view());
            if labels == before {
                break;
            }
        }
        (self.cost(&distances), centres)
    }
}
