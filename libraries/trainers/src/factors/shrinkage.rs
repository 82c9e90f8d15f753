//! The gradient of a batch of ratings, with penalties that are estimated along the way.
//!
//! This is variational Bayes with a normal prior for each column of each side. The table holds the posterior means. A
//! posterior variance follows from a key's number of ratings and a few running means, so it needs no storage.

use super::ratings::{Ratings, Vocabulary};
use crate::run::{Batch, Slots};

/// The weight of a batch in the running means.
const RENEWAL: f32 = 0.1;
/// Factors start near zero, where they would be taken for useless. So their prior variance is at first kept above this.
const EARLY_PRIOR: f32 = 0.15;
/// That floor has gone when this much of the run is done.
const EARLY_SHARE: f64 = 0.4;
const VARIANCE_MIN: f32 = 1e-6;

/// A batch with its distinct keys.
pub(super) struct Indexed {
    pub keys: Vec<u64>,
    /// The positions of its user and its item among the keys, and its value.
    ratings: Vec<([u32; 2], f32)>,
}

impl Indexed {
    pub fn new(batch: &Batch<Ratings>, slots: &mut Slots) -> Self {
        slots.clear();
        let ratings =
            batch.iter().map(|(piece, row)| (piece.keys[*row].map(|key| slots.insert(key)), piece.values[*row]));
        Self { ratings: ratings.collect(), keys: slots.keys().to_vec() }
    }
}

/// One trainer's estimates, for ratings of variance 1. Pairs are for users and for items, with a value for each column.
pub(super) struct Shrinkage {
    noise: f32,
    /// The expected square of a value, over the keys.
    priors: [Vec<f32>; 2],
    /// The same over the ratings, which says how much one rating tells of the other side.
    squares: [Vec<f32>; 2],
}

impl Shrinkage {
    pub fn new(width: usize) -> Self {
        let early = || [vec![EARLY_PRIOR; width], vec![EARLY_PRIOR; width]];
        Self { noise: 0.5, priors: early(), squares: early() }
    }

    /// The sum of the squared errors, and the gradient for each of `rows`.
    pub fn learn(&mut self, batch: &Indexed, rows: &[f32], vocabulary: &Vocabulary, progress: f64) -> (f64, Vec<f32>) {
        let width = self.priors[0].len();
        let floor = EARLY_PRIOR * (2.0 - 2.0 * progress / EARLY_SHARE).clamp(0.0, 1.0) as f32 + VARIANCE_MIN;
        let precisions: [Vec<f32>; 2] =
            self.priors.each_ref().map(|priors| priors.iter().map(|prior| prior.max(floor).recip()).collect());
        let evidence: [Vec<f32>; 2] = [1, 0].map(|other| {
            [&1.0].into_iter().chain(&self.squares[other][1..]).map(|square| square / self.noise).collect()
        });
        let mut variances = Vec::with_capacity(rows.len());
        for (side, count) in batch.keys.iter().map(|&key| vocabulary.describe(key)) {
            variances
                .extend(precisions[side].iter().zip(&evidence[side]).map(|(own, each)| (own + count * each).recip()));
        }

        let (mut gradient, mut uses) = (vec![0.0; rows.len()], vec![0.0; batch.keys.len()]);
        let (errors, doubt) = fit_ratings(batch, width, rows, &variances, &mut gradient, &mut uses);

        let (mut priors, mut squares) = ([vec![0.0; width], vec![0.0; width]], [vec![0.0; width], vec![0.0; width]]);
        let mut keys_seen = [0.0; 2];
        for (slot, (&key, uses)) in batch.keys.iter().zip(uses).enumerate() {
            let ((side, count), own) = (vocabulary.describe(key), slot * width..(slot + 1) * width);
            // A key's prior is spread over its ratings, so an epoch applies it once.
            let share = uses / count;
            keys_seen[side] += share;
            let (row, variance, gradient) = (&rows[own.clone()], &variances[own.clone()], &mut gradient[own]);
            let (precisions, priors, squares) =
                (&precisions[side][..width], &mut priors[side][..width], &mut squares[side][..width]);
            for column in 0..width {
                gradient[column] += share * self.noise * precisions[column] * row[column];
                let square = row[column] * row[column] + variance[column];
                priors[column] += share * square;
                squares[column] += uses * square;
            }
        }

        let count = batch.ratings.len() as f32;
        renew(std::slice::from_mut(&mut self.noise), &[(errors + doubt) as f32], count);
        for side in 0..2 {
            renew(&mut self.priors[side], &priors[side], keys_seen[side]);
            renew(&mut self.squares[side], &squares[side], count);
        }
        (errors, gradient)
    }
}

fn renew(means: &mut [f32], sums: &[f32], count: f32) {
    means
        .iter_mut()
        .zip(sums)
        .for_each(|(mean, sum)| *mean = (*mean + RENEWAL * (sum / count - *mean)).max(VARIANCE_MIN));
}

/// Adds the gradient of the expected squared errors. Returns the squared errors of the means, and what the variances
/// add to them.
fn fit_ratings(
    batch: &Indexed,
    width: usize,
    rows: &[f32],
    variances: &[f32],
    gradient: &mut [f32],
    uses: &mut [f32],
) -> (f64, f64) {
    let (mut errors, mut doubt, mut doubts) = (0.0, 0.0, vec![0.0f32; width - 1]);
    for &(slots, rating) in &batch.ratings {
        let [user, item] = slots.map(|slot| slot as usize * width);
        let factors = |start: usize| start + 1..start + width;
        let product: f32 = rows[factors(user)].iter().zip(&rows[factors(item)]).map(|(left, right)| left * right).sum();
        let error = rows[user] + rows[item] + product - rating;
        errors += f64::from(error * error);
        doubt += f64::from(variances[user] + variances[item]);
        for (own, other) in [(user, item), (item, user)] {
            gradient[own] += error;
            let mine = rows[factors(own)].iter().zip(&variances[factors(own)]);
            let theirs = rows[factors(other)].iter().zip(&variances[factors(other)]);
            let sums = gradient[factors(own)].iter_mut().zip(&mut doubts);
            for (((sum, doubt), (mean, variance)), (their_mean, their_variance)) in sums.zip(mine).zip(theirs) {
                *sum += error * their_mean + mean * their_variance;
                *doubt += (mean * mean + 0.5 * variance) * their_variance;
            }
        }
        slots.iter().for_each(|&slot| uses[slot as usize] += 1.0);
    }
    (errors, doubt + f64::from(doubts.iter().sum::<f32>()))
}
