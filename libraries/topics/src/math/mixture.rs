//! The inner loop of inference: how a document's tokens divide among the topics, given weights for both.

use super::lanes::{Eight, Lanes};
use super::rows::{self, Rows};

/// Smaller weights, as shares of the largest, are raised to this. No sum is then zero and no product subnormal.
const WEIGHT_MIN: f32 = 1e-18;

/// One document's distinct words, in fours: their rows and how often each occurs.
#[derive(Default)]
pub struct Bag(Vec<([u32; 4], [f32; 8])>);

impl Bag {
    #[inline(always)]
    pub fn fill(&mut self, entries: impl Iterator<Item = (u32, u32)>) {
        self.0.clear();
        for (place, (row, count)) in entries.enumerate() {
            if place % 4 == 0 {
                self.0.push(([row; 4], [0.0; 8]));
            }
            let (rows, counts) = &mut self.0[place / 4];
            (rows[place % 4], counts[place % 4]) = (row, count as f32);
        }
    }

    /// Sets `tokens` to each topic's share of the tokens: `t_k · Σ_w n_w · E_wk / z_w`, where `z_w = Σ_k t_k · E_wk`.
    #[inline(always)]
    pub fn divide<L: Lanes>(&self, words: &Rows, weights: &[Eight], tokens: &mut [Eight]) {
        let tokens = &mut tokens[..weights.len()];
        tokens.fill(Eight::default());
        for (rows, counts) in &self.0 {
            let [a, b, c, d] = four_rows(words, rows, weights.len());
            let ratios = ratios::<L>([a, b, c, d], counts, weights);
            let by = [L::splat(ratios[0]), L::splat(ratios[1]), L::splat(ratios[2]), L::splat(ratios[3])];
            for at in 0..weights.len() {
                let first = by[0] * L::load(&a[at].0) + by[1] * L::load(&b[at].0);
                let second = by[2] * L::load(&c[at].0) + by[3] * L::load(&d[at].0);
                tokens[at].0 = (L::load(&tokens[at].0) + (first + second)).numbers();
            }
        }
        for (share, weight) in tokens.iter_mut().zip(weights) {
            share.0 = (L::load(&share.0) * L::load(&weight.0)).numbers();
        }
    }

    /// Adds `n_w · t_k / z_w` to each word's row of `sums`. Times `E_wk`, that is the word's tokens in the topic.
    #[inline(always)]
    pub fn credit<L: Lanes>(&self, words: &Rows, weights: &[Eight], sums: &mut Rows) {
        for (rows, counts) in &self.0 {
            let ratios = ratios::<L>(four_rows(words, rows, weights.len()), counts, weights);
            for (&row, ratio) in rows.iter().zip(ratios) {
                for (sum, weight) in sums.row_mut(row as usize).iter_mut().zip(weights) {
                    sum.0 = (L::load(&sum.0) + L::splat(ratio) * L::load(&weight.0)).numbers();
                }
            }
        }
    }
}

#[inline(always)]
fn four_rows<'a>(words: &'a Rows, rows: &[u32; 4], width: usize) -> [&'a [Eight]; 4] {
    let row = |place: usize| &words.row(rows[place] as usize)[..width];
    [row(0), row(1), row(2), row(3)]
}

#[inline(always)]
fn ratios<L: Lanes>([a, b, c, d]: [&[Eight]; 4], counts: &[f32; 8], weights: &[Eight]) -> [f32; 8] {
    let mut sums = [L::splat(0.0); 4];
    for at in 0..weights.len() {
        let weight = L::load(&weights[at].0);
        sums[0] = sums[0] + weight * L::load(&a[at].0);
        sums[1] = sums[1] + weight * L::load(&b[at].0);
        sums[2] = sums[2] + weight * L::load(&c[at].0);
        sums[3] = sums[3] + weight * L::load(&d[at].0);
    }
    (L::load(counts) / L::sums(sums)).numbers()
}

/// Multiplies by `factors`, then scales the row so that its largest is 1. The scale cancels wherever weights are used.
#[inline(always)]
pub fn weigh<L: Lanes>(row: &mut [Eight], factors: &[Eight]) {
    for (value, factor) in row.iter_mut().zip(factors) {
        value.0 = (L::load(&value.0) * L::load(&factor.0)).numbers();
    }
    let scale = L::splat(1.0 / rows::largest::<L>(row));
    for value in row {
        value.0 = (L::load(&value.0) * scale).max(L::splat(WEIGHT_MIN)).numbers();
    }
}

/// Replaces each `x` by `exp ψ(x)`, times a factor common to the row that keeps the largest from vanishing.
#[inline(always)]
pub fn exp_digamma<L: Lanes>(row: &mut [Eight]) {
    let (one, common) = (L::splat(1.0), L::splat(1.0 / rows::largest::<L>(row)));
    for value in row {
        // ψ(x) = ψ(x + 2) − 1/x − 1/(x + 1), and exp ψ(y + 1/2) ≈ y + 1/(24y) − 37/(5760y³).
        let x = L::load(&value.0).max(L::splat(super::PRIOR_MIN));
        let y = x + L::splat(1.5);
        let inverse = one / y;
        let shifted = y + inverse * (L::splat(1.0 / 24.0) - L::splat(37.0 / 5760.0) * inverse * inverse);
        value.0 = (shifted * exp((common - one / x) - one / (x + one))).numbers();
    }
}

/// For arguments up to zero. Those under −27 count as −27.
#[inline(always)]
fn exp<L: Lanes>(x: L) -> L {
    // Adding this rounds to a whole number, and leaves that plus the exponent's bias in the lowest bits.
    let rounder = L::splat(12_582_912.0 + 127.0);
    let power = x.max(L::splat(-27.0)) * L::splat(std::f32::consts::LOG2_E);
    let whole = power + rounder;
    let rest = (power - (whole - rounder)) * L::splat(std::f32::consts::LN_2);
    let mut series = L::splat(1.0 / 120.0);
    for coefficient in [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series * rest + L::splat(coefficient);
    }
    series * whole.bits_to_exponent()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::lanes::vectorised;
    use crate::math::rows::{flat, padded};

    #[test]
    fn exp_digamma_has_the_known_ratios() {
        // ψ(1) = −γ, ψ(1/2) = ψ(1) − 2 ln 2, ψ(1/4) = ψ(1) − π/2 − 3 ln 2, and ψ(4) = ψ(1) + 11/6.
        let ln_2 = 2_f32.ln();
        let differences = [0.0, -2.0 * ln_2, -std::f32::consts::FRAC_PI_2 - 3.0 * ln_2, 11.0 / 6.0];
        let mut row = padded([1.0, 0.5, 0.25, 4.0]);
        vectorised!(exp_digamma(&mut row));
        for (value, difference) in flat(&row).iter().zip(differences) {
            assert!(((value / row[0].0[0]).ln() - difference).abs() < 2e-4, "{value} for {difference}");
        }
    }

    #[test]
    fn tiny_arguments_leave_a_usable_row() {
        let mut row = padded([1e-9, 2e-9, 0.0]);
        vectorised!(exp_digamma(&mut row));
        assert!(row[0].0[1] > 0.1 && row[0].0.iter().all(|value| value.is_normal()), "{row:?}");
    }
}
