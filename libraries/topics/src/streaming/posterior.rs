//! What one batch adds to the posterior, given the counts that its words have so far.

use serde::{Deserialize, Serialize};

use super::start::first_topics;
use crate::Weights;
use crate::documents::Documents;
use crate::math::PRIOR_MIN;
use crate::math::lanes::{Eight, Lanes, vectorised};
use crate::math::mixture::{Bag, exp_digamma, weigh};
use crate::math::random::{Pool, Random};
use crate::math::rows::{ColumnSums, Rows, filled, flat, flat_mut, largest, padded};
use crate::sparse::Counts;

/// The words' weights are updated this often, and between updates each γ takes this many steps from where it was.
const ROUNDS: usize = 8;
const STEPS: usize = 2;
/// A document is settled when its topics' tokens change by less than this, on average.
const SETTLED: f32 = 0.01;
/// A word without counts starts with up to this many in each topic, so that the topics can grow apart.
const JITTER: f64 = 0.01;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prior {
    pub alpha: f64,
    pub eta: f64,
    pub weights: Weights,
    pub seed: u64,
    /// The size of the vocabulary.
    pub words: usize,
    /// Each topic's tokens so far.
    pub totals: Vec<f64>,
}

/// A batch whose words are numbered by their rows.
pub struct Batch<'a> {
    pub documents: &'a Documents,
    pub words: &'a [u32],
    /// The words' counts so far, without the prior.
    pub counts: &'a Rows,
}

/// The batch's tokens by word and topic.
pub fn contribution(batch: &Batch, prior: &Prior) -> Counts {
    let is_first = prior.totals.iter().sum::<f64>() < 0.5;
    fit(batch, prior, &if is_first { first_topics(batch, prior) } else { Counts::default() }, ROUNDS).0
}

/// The batch's tokens by word and topic, and its documents' γ. `guess` is a first idea of the former.
pub fn fit(batch: &Batch, prior: &Prior, guess: &Counts, rounds: usize) -> (Counts, Rows) {
    vectorised!(infer(batch, prior, guess, rounds))
}

#[inline(always)]
fn infer<L: Lanes>(batch: &Batch, prior: &Prior, guess: &Counts, rounds: usize) -> (Counts, Rows) {
    let topics = prior.totals.len();
    let eta = (prior.eta as f32).max(PRIOR_MIN);
    let (etas, mut own_totals) = (filled(eta, topics), vec![0.0; topics]);
    let mut words = starting_weights::<L>(batch, prior, guess, &etas);
    let mut credits = Rows::zeros(batch.words.len(), topics);
    let mut mixtures = Mixtures::new(batch.documents.len(), prior);
    guess.add_to(&mut own_totals, 1.0);
    for round in 1..=rounds {
        let sizes = prior.totals.iter().zip(&own_totals).map(|(old, own)| old.max(0.0) + own);
        let factors = topic_factors(sizes.map(|size| size + f64::from(eta) * prior.words as f64), prior.weights);
        mixtures.refine::<L>(batch.documents, &words, &factors, &mut credits);
        if round == rounds {
            break;
        }
        let mut sums = ColumnSums::new(topics);
        for word in 0..batch.words.len() {
            let (weights, credits) = (words.row_mut(word), credits.row_mut(word));
            let width = weights.len();
            let (credits, counts) = (&mut credits[..width], &batch.counts.row(word)[..width]);
            let (sums, etas) = (&mut sums.open()[..width], &etas[..width]);
            for at in 0..width {
                let own = L::load(&std::mem::take(&mut credits[at]).0) * L::load(&weights[at].0);
                sums[at].0 = (L::load(&sums[at].0) + own).numbers();
                weights[at].0 = (L::load(&counts[at].0) + L::load(&etas[at].0) + own).numbers();
            }
            to_weights::<L>(weights, prior);
        }
        own_totals = sums.finish();
    }
    let mut contribution = Counts::default();
    for (place, &word) in batch.words.iter().enumerate() {
        let own = credits.row_mut(place);
        for (credit, weight) in own.iter_mut().zip(words.row(place)) {
            credit.0 = (L::load(&credit.0) * L::load(&weight.0)).numbers();
        }
        contribution.push_thinned(word, &flat(own)[..topics]);
    }
    (contribution, mixtures.gammas)
}

#[inline(always)]
fn starting_weights<L: Lanes>(batch: &Batch, prior: &Prior, guess: &Counts, etas: &[Eight]) -> Rows {
    let topics = prior.totals.len();
    let mut random = Random::new(prior.seed, []);
    let jitter = Pool::new(topics, || JITTER * random.uniform());
    let mut words = Rows::zeros(batch.words.len(), topics);
    for place in 0..batch.words.len() {
        let (weights, counts) = (words.row_mut(place), batch.counts.row(place));
        let share = L::splat(if largest::<L>(counts) < JITTER as f32 { 1.0 } else { 0.0 });
        for (((weight, count), eta), jitter) in weights.iter_mut().zip(counts).zip(etas).zip(jitter.run(&mut random)) {
            weight.0 = (L::load(&count.0) + L::load(&eta.0) + share * L::load(jitter)).numbers();
        }
        flat_mut(weights)[topics..].fill(0.0);
        guess.of_word(batch.words[place]).for_each(|(topic, count)| flat_mut(weights)[topic] += count);
        to_weights::<L>(weights, prior);
    }
    words
}

/// Turns a word's row of λ into its weights.
#[inline(always)]
fn to_weights<L: Lanes>(row: &mut [Eight], prior: &Prior) {
    if prior.weights == Weights::Geometric {
        exp_digamma::<L>(row);
        flat_mut(row)[prior.totals.len()..].fill(0.0);
    }
}

/// What divides each topic's weights. It is applied to the documents' side, which has fewer rows.
fn topic_factors(sizes: impl ExactSizeIterator<Item = f64>, weights: Weights) -> Vec<Eight> {
    // exp ψ(S) is S − 1/2 for any topic with a few tokens.
    let offset = if weights == Weights::Geometric { 0.5 } else { 0.0 };
    padded(sizes.map(|size| (1.0 / (size - offset).max(size / 2.0)) as f32))
}

/// The documents' γ, kept from one round to the next.
struct Mixtures {
    gammas: Rows,
    alphas: Vec<Eight>,
    topics: usize,
}

impl Mixtures {
    fn new(documents: usize, prior: &Prior) -> Self {
        let topics = prior.totals.len();
        let mut gammas = Rows::zeros(documents, topics);
        (0..documents).for_each(|document| flat_mut(gammas.row_mut(document))[..topics].fill(1.0));
        Self { gammas, alphas: filled((prior.alpha as f32).max(PRIOR_MIN), topics), topics }
    }

    /// Improves each γ with the words' weights fixed, and credits the words with the result.
    #[inline(always)]
    fn refine<L: Lanes>(&mut self, documents: &Documents, words: &Rows, factors: &[Eight], credits: &mut Rows) {
        let (mut bag, mut weights, mut tokens) = (Bag::default(), self.alphas.clone(), self.alphas.clone());
        for document in 0..documents.len() {
            bag.fill(documents.get(document));
            documents.get(document).for_each(|(word, _)| credits.prefetch(word as usize));
            documents.get((document + 1) % documents.len()).for_each(|(word, _)| words.prefetch(word as usize));
            let gamma = self.gammas.row_mut(document);
            let mut is_settled = false;
            for step in 0.. {
                weights.copy_from_slice(gamma);
                exp_digamma::<L>(&mut weights);
                weigh::<L>(&mut weights, factors);
                if is_settled || step == STEPS {
                    break;
                }
                bag.divide::<L>(words, &weights, &mut tokens);
                let mut change = L::splat(0.0);
                for ((gamma, tokens), alpha) in gamma.iter_mut().zip(&tokens).zip(&self.alphas) {
                    let new = L::load(&alpha.0) + L::load(&tokens.0);
                    change = change + (new - L::load(&gamma.0)).abs();
                    gamma.0 = new.numbers();
                }
                is_settled = change.sum() < SETTLED * self.topics.min(100) as f32;
            }
            bag.credit::<L>(words, &weights, credits);
        }
    }
}
