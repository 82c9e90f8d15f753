//! New documents' mixtures with the topics frozen, and the one scorer.

use crate::documents::{Documents, Entry};
use crate::math::PRIOR_MIN;
use crate::math::lanes::{Eight, Lanes, vectorised};
use crate::math::mixture::{Bag, weigh};
use crate::math::random::NumpyDefault;
use crate::math::rows::{Rows, filled, flat, flat_mut, padded};
use crate::sparse::Counts;

const HIDDEN_SHARE: f64 = 0.2;
const ITERATIONS: usize = 100;
/// A mixture is settled when its shares change by less than this in all, which moves no score's fifth digit.
const SETTLED: f32 = 1e-5;

/// Topics, of which only the words in use need be present.
#[derive(Clone, Copy)]
pub struct Frozen<'a> {
    pub counts: &'a Counts,
    /// Each topic's tokens over all words.
    pub totals: &'a [f64],
    pub words: usize,
    pub alpha: f64,
    pub eta: f64,
}

impl Frozen<'_> {
    pub fn probability(&self, topic: usize, count: f32) -> f64 {
        (f64::from(count) + self.eta) / (self.totals[topic] + self.eta * self.words as f64)
    }
}

/// Fits mixtures, one document after another.
pub struct Mixer<'a> {
    topics: Frozen<'a>,
    alphas: Vec<Eight>,
    factors: Vec<Eight>,
    rows: Rows,
    bag: Bag,
    mixture: Vec<Eight>,
}

impl<'a> Mixer<'a> {
    pub fn new(topics: Frozen<'a>) -> Self {
        let (count, prior) = (topics.totals.len(), topics.eta.max(PRIOR_MIN.into()) * topics.words as f64);
        let alphas = filled((topics.alpha as f32).max(PRIOR_MIN), count);
        let factors = padded(topics.totals.iter().map(|total| (1.0 / (total + prior)) as f32));
        Self { topics, mixture: alphas.clone(), alphas, factors, rows: Rows::zeros(0, count), bag: Bag::default() }
    }

    /// The share of each topic in a document. An empty one has equal shares.
    pub fn mixture(&mut self, entries: &[Entry]) -> &[f32] {
        vectorised!(self.fit(entries));
        &flat(&self.mixture)[..self.topics.totals.len()]
    }

    #[inline(always)]
    fn fit<L: Lanes>(&mut self, entries: &[Entry]) {
        let (count, eta) = (self.topics.totals.len(), (self.topics.eta as f32).max(PRIOR_MIN));
        self.rows.reuse(entries.len());
        for (place, &(word, _)) in entries.iter().enumerate() {
            let row = &mut flat_mut(self.rows.row_mut(place))[..count];
            row.fill(eta);
            self.topics.counts.of_word(word).for_each(|(topic, tokens)| row[topic] += tokens);
        }
        self.bag.fill((0..).zip(entries.iter().map(|&(_, repeats)| repeats)));
        let length: f32 = entries.iter().map(|&(_, repeats)| repeats as f32).sum();
        let scale = L::splat(1.0 / (length + self.alphas[0].0[0] * count as f32));
        flat_mut(&mut self.mixture)[..count].fill(1.0 / count as f32);
        let (mut weights, mut tokens) = (self.alphas.clone(), self.alphas.clone());
        for _ in 0..ITERATIONS {
            weights.copy_from_slice(&self.mixture);
            weigh::<L>(&mut weights, &self.factors);
            self.bag.divide::<L>(&self.rows, &weights, &mut tokens);
            let mut change = L::splat(0.0);
            for ((share, tokens), alpha) in self.mixture.iter_mut().zip(&tokens).zip(&self.alphas) {
                let new = (L::load(&alpha.0) + L::load(&tokens.0)) * scale;
                change = change + (new - L::load(&share.0)).abs();
                share.0 = new.numbers();
            }
            if change.sum() < SETTLED {
                break;
            }
        }
    }
}

/// Hides a fifth of each document's tokens, fits its mixture to the rest, and sums up how well that predicts them.
pub struct Scorer<'a> {
    mixer: Mixer<'a>,
    random: NumpyDefault,
    log_likelihood: f64,
    hidden: u64,
}

impl<'a> Scorer<'a> {
    pub fn new(topics: Frozen<'a>) -> Self {
        Self { mixer: Mixer::new(topics), random: NumpyDefault::new(), log_likelihood: 0.0, hidden: 0 }
    }

    /// Words past the topics' vocabulary are left out.
    pub fn add(&mut self, documents: &Documents) {
        let topics = self.mixer.topics;
        let (mut seen, mut hidden) = (Vec::new(), Vec::new());
        for document in documents.iter() {
            seen.clear();
            for (word, repeats) in document.filter(|&(word, _)| (word as usize) < topics.words) {
                let hides = (0..repeats).filter(|_| self.random.uniform() < HIDDEN_SHARE).count() as u32;
                seen.extend((hides < repeats).then(|| (word, repeats - hides)));
                hidden.extend((hides > 0).then_some((word, hides)));
            }
            let mixture = self.mixer.mixture(&seen);
            let chance = |(topic, count): (usize, f32)| f64::from(mixture[topic]) * topics.probability(topic, count);
            let unseen: f64 = (0..mixture.len()).map(|topic| chance((topic, 0.0))).sum();
            for (word, repeats) in hidden.drain(..) {
                let gains = topics.counts.of_word(word).map(|entry| chance(entry) - chance((entry.0, 0.0)));
                self.log_likelihood += f64::from(repeats) * (unseen + gains.sum::<f64>()).max(f64::MIN_POSITIVE).ln();
                self.hidden += u64::from(repeats);
            }
        }
    }

    /// `None` if no token was hidden.
    pub fn perplexity(&self) -> Option<f64> {
        (self.hidden > 0).then(|| (-self.log_likelihood / self.hidden as f64).exp())
    }
}
