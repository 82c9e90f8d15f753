//! One chain's topics, and the Langevin step that a batch gives them.
//!
//! The topics are kept on the scale of counts, `T_kw ≈ η + n_kw`, so that one step size suits every topic and corpus:
//! `T ← |T + ρ · (η + (N/B) · m − T − spring · (T − G)) + √(2 · ρ · temperature · T) · ξ|`.

use std::path::Path;

use callsheet::Result;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use super::proposals::Proposals;
use super::sampler::{Sampler, Topics};
use super::schedule::Schedule;
use crate::bits::WordSet;
use crate::math::PRIOR_MIN;
use crate::math::lanes::{Eight, Lanes, vectorised};
use crate::math::random::{Pool, Random};
use crate::math::rows::{ColumnSums, Rows, filled, flat_mut, padded};
use crate::sparse::Counts;

/// How hard a chain is pulled to the global topics, beside a pull of 1 to its own documents.
const SPRING: f64 = 0.1;
/// The share of each word's tokens that is spread at random over the first topics.
const SCATTERED: f32 = 0.2;
/// The last sweeps of a step are averaged, up to this many.
const KEPT_MAX: usize = 25;

/// What all chains of a run have in common.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub topics: usize,
    pub alpha: f32,
    pub eta: f32,
    pub seed: u64,
    /// The whole corpus's.
    pub tokens: u64,
    pub sweeps: usize,
    pub schedule: Schedule,
}

/// Documents as lists of tokens.
#[derive(Default)]
pub struct Batch {
    pub lengths: Vec<u32>,
    pub words: Vec<u32>,
    /// Each token's topic when the batch was last sampled. It is empty before that.
    pub assignments: Vec<u16>,
}

pub struct State {
    pub setup: Setup,
    pub step: u32,
    /// `T`.
    pub own: Matrix,
    /// `G`, the mean of all chains at the last round.
    pub global: Matrix,
    pub round_step: u32,
    /// `Z`: the sum of each topic of `T`.
    pub totals: Vec<f64>,
    /// The words whose rows have changed since the last round, other than by decay.
    pub touched: WordSet,
    pub words: usize,
    random: Random,
    noise: Pool,
    threads: usize,
    weights: Rows,
    proposals: Proposals,
}

impl State {
    /// Every chain makes the same start, from the counts of a sample and the tokens of each word in the corpus.
    pub fn new(
        setup: Setup,
        frequencies: &[f32],
        first: &Counts,
        chain: u64,
        threads: usize,
        folder: Option<&Path>,
    ) -> Result<Self> {
        let Setup { topics, eta, seed, .. } = setup;
        let matrix = || Matrix::new(frequencies.len(), topics, eta, folder);
        let (mut own, mut global) = (matrix()?, matrix()?);
        let mut random = Random::new(seed, []);
        let gammas = Pool::new(topics, || random.exponential());
        let (mut row, mut totals) = (filled(0.0, topics), ColumnSums::new(topics));
        for (word, frequency) in (0..).zip(frequencies) {
            let (mean, draws) = (SCATTERED * frequency / topics as f32, gammas.run(&mut random).as_flattened());
            let counts = &mut flat_mut(&mut row)[..topics];
            counts.iter_mut().zip(draws).for_each(|(count, draw)| *count = eta + mean * draw);
            let sampled: f32 = first.of_word(word).map(|(_, count)| count).sum();
            first.of_word(word).for_each(|(topic, count)| counts[topic] += frequency * count / (sampled + 1.0));
            flat_mut(totals.open()).iter_mut().zip(counts).for_each(|(total, count)| *total += *count);
            if *frequency > 0.0 {
                own.write(word, 0.0, &row)?;
                global.write(word, 0.0, &row)?;
            }
        }
        let mut random = Random::new(seed, [chain]);
        Ok(Self {
            setup,
            step: 0,
            own,
            global,
            round_step: 0,
            totals: totals.finish(),
            touched: WordSet::default(),
            words: frequencies.len(),
            noise: Pool::new(topics, || random.normal()),
            random,
            threads,
            weights: Rows::zeros(0, topics),
            proposals: Proposals::default(),
        })
    }

    /// The moment for which the matrices are read and written.
    pub fn now(&self) -> f64 {
        self.setup.schedule.log_left(self.step)
    }

    /// Takes a step, and leaves the batch with new assignments and its words renumbered.
    pub fn advance(&mut self, batch: &mut Batch) -> Result<()> {
        let words = WordSet::renumber(&mut batch.words);
        let occurrences = Occurrences::new(&batch.words, words.len());
        let scales = vectorised!(self.load(&words, &occurrences))?;
        let samples = self.sample(batch);
        vectorised!(self.update(&words, &scales, &occurrences, &samples))?;
        self.touched.extend(words);
        self.step += 1;
        Ok(())
    }

    /// Reads the words' rows as weights for the sampler, and returns the factor by which each was scaled.
    #[inline(always)]
    fn load<L: Lanes>(&mut self, words: &[u32], occurrences: &Occurrences) -> Result<Vec<f32>> {
        let (now, shares) = (self.now(), padded(self.totals.iter().map(|total| (1.0 / total) as f32)));
        let (etas, mut spare) = (filled(self.setup.eta, self.setup.topics), shares.clone());
        let mut scales = Vec::with_capacity(words.len());
        self.weights.reuse(words.len());
        self.proposals.clear();
        for (place, &word) in words.iter().enumerate() {
            let (counts, left) = self.own.view(word, now, &mut spare)?;
            let (weights, mut sum) = (self.weights.row_mut(place), L::splat(0.0));
            for (((weight, count), eta), share) in weights.iter_mut().zip(counts).zip(&etas).zip(&shares) {
                let count = L::splat(left) * L::load(&count.0) + L::splat(1.0 - left) * L::load(&eta.0);
                let chance = count * L::load(&share.0);
                (weight.0, sum) = (chance.numbers(), sum + chance);
            }
            // A table may cost in proportion to the draws that it will serve.
            let entries_max = 16 + 2 * occurrences.of(place).len();
            scales.push(self.proposals.push::<L>(weights, sum.sum(), self.setup.topics, entries_max));
        }
        Ok(scales)
    }

    /// The topics of all tokens after each of the sweeps that count.
    fn sample(&mut self, batch: &mut Batch) -> Samples {
        let (is_new, tokens) = (batch.assignments.is_empty(), batch.words.len());
        let sweeps = if is_new { 2 * self.setup.sweeps } else { self.setup.sweeps };
        let kept = (self.setup.sweeps - 1).clamp(1, KEPT_MAX);
        let mut samples = Samples { topics: vec![0; tokens * kept], kept };
        batch.assignments.resize(tokens, 0);
        let (count, alpha, seed) = (self.setup.topics, self.setup.alpha, self.random.bits());
        let topics = Topics { weights: &self.weights, proposals: &self.proposals, count, alpha };
        let sample = |Share { first, lengths, words, assignments, samples }: Share| {
            let (mut sampler, mut start) = (Sampler::new(&topics), 0);
            for (document, &length) in (first as u64..).zip(lengths) {
                let span = start..start + length as usize;
                let mut random = Random::new(seed, [document]);
                sampler.begin(&words[span.clone()], (!is_new).then(|| &assignments[span.clone()]), &mut random);
                for left in (0..sweeps).rev() {
                    sampler.sweep(&mut random);
                    if left < kept {
                        let places = samples[start * kept + left..].iter_mut().step_by(kept);
                        places.zip(sampler.assignments()).for_each(|(place, &topic)| *place = topic);
                    }
                }
                start = span.end;
                assignments[span].copy_from_slice(sampler.assignments());
            }
        };
        let Batch { lengths, words, assignments } = batch;
        let mut rest = Share { first: 0, lengths, words, assignments, samples: &mut samples.topics };
        std::thread::scope(|scope| {
            for others in (1..self.threads).rev() {
                let share = rest.split_off(rest.lengths.len() / (others + 1), kept);
                scope.spawn(|| sample(share));
            }
            sample(rest);
        });
        samples
    }

    #[inline(always)]
    fn update<L: Lanes>(
        &mut self,
        words: &[u32],
        scales: &[f32],
        occurrences: &Occurrences,
        samples: &Samples,
    ) -> Result<()> {
        let Setup { topics, eta, schedule, tokens, .. } = self.setup;
        let size = schedule.size(self.step);
        let (then, next) = (schedule.log_left(self.round_step), schedule.log_left(self.step + 1));
        let per_sample = (size * tokens as f64 / samples.topics.len() as f64) as f32;
        let variance = L::splat((2.0 * size * schedule.temperature(self.step)) as f32);
        let pull = (size * SPRING) as f32;
        let (keep, totals) = (L::splat(1.0 - size as f32), padded(self.totals.iter().map(|&total| total as f32)));
        let (mut row, mut spare, mut changes) = (totals.clone(), totals.clone(), ColumnSums::new(topics));
        let (mut gains, inflow) = (filled(0.0, topics), L::splat(size as f32 * eta));
        for (place, (&word, scale)) in words.iter().zip(scales).enumerate() {
            for &token in occurrences.of(place) {
                for &topic in &samples.topics[token as usize * samples.kept..][..samples.kept] {
                    flat_mut(&mut gains)[usize::from(topic)] += per_sample;
                }
            }
            let (global, left) = self.global.view(word, then, &mut spare)?;
            let (unscale, decayed) = (L::splat(1.0 / scale), L::splat((1.0 - left) * eta));
            let width = row.len();
            let (weights, noise) = (&self.weights.row(place)[..width], &self.noise.run(&mut self.random)[..width]);
            let (global, totals, gains) = (&global[..width], &totals[..width], &mut gains[..width]);
            let changes = &mut changes.open()[..width];
            for at in 0..width {
                let old = L::load(&weights[at].0) * unscale * L::load(&totals[at].0);
                let absent = keep * old + inflow;
                let spring = L::splat(pull) * (L::splat(left) * L::load(&global[at].0) + decayed - old);
                let push = L::load(&std::mem::take(&mut gains[at]).0) + (variance * old).sqrt() * L::load(&noise[at]);
                let new = (absent + spring + push).abs().max(L::splat(PRIOR_MIN));
                changes[at].0 = (L::load(&changes[at].0) + (new - absent)).numbers();
                row[at] = Eight(new.numbers());
            }
            self.own.write(word, next, &row)?;
        }
        let prior = f64::from(eta) * self.words as f64;
        for (total, change) in self.totals.iter_mut().zip(changes.finish()) {
            *total = (*total + size * (prior - *total) + change).max(prior / 2.0);
        }
        Ok(())
    }
}

/// For each token in turn, its topic in each kept sweep.
struct Samples {
    topics: Vec<u16>,
    kept: usize,
}

/// The documents of a batch that one thread samples.
struct Share<'a> {
    first: usize,
    lengths: &'a [u32],
    words: &'a [u32],
    assignments: &'a mut [u16],
    samples: &'a mut [u16],
}

impl Share<'_> {
    fn split_off(&mut self, documents: usize, kept: usize) -> Self {
        const WITHIN: &str = "a share is cut within its documents";
        let lengths = self.lengths.split_off(..documents).expect(WITHIN);
        let tokens: usize = lengths.iter().map(|&length| length as usize).sum();
        self.first += documents;
        Self {
            first: self.first - documents,
            lengths,
            words: self.words.split_off(..tokens).expect(WITHIN),
            assignments: self.assignments.split_off_mut(..tokens).expect(WITHIN),
            samples: self.samples.split_off_mut(..tokens * kept).expect(WITHIN),
        }
    }
}

/// The tokens of each word of a batch.
struct Occurrences {
    starts: Vec<u32>,
    tokens: Vec<u32>,
}

impl Occurrences {
    fn new(words: &[u32], distinct: usize) -> Self {
        let (mut starts, mut tokens) = (vec![0; distinct + 1], vec![0; words.len()]);
        words.iter().for_each(|&word| starts[word as usize] += 1);
        (1..=distinct).for_each(|word| starts[word] += starts[word - 1]);
        for (token, &word) in (0..).zip(words) {
            starts[word as usize] -= 1;
            tokens[starts[word as usize] as usize] = token;
        }
        Self { starts, tokens }
    }

    #[inline(always)]
    fn of(&self, word: usize) -> &[u32] {
        &self.tokens[self.starts[word] as usize..self.starts[word + 1] as usize]
    }
}
