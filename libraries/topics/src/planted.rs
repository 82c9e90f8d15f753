//! Corpora generated from known topics, for checking and timing trainers.

use callsheet::Result;
use ndarray::{Array2, ArrayView1};

use crate::TopicModel;
use crate::documents::Entry;
use crate::math::random::Random;

/// Topics with Zipf's law, and documents of any number drawn from them.
///
/// Each word belongs to one topic. A document mixes up to three topics, and a tenth of its tokens come from the
/// vocabulary at large.
#[derive(Clone, Debug)]
pub struct Planted {
    topics: usize,
    words: usize,
    seed: u64,
}

/// The share of tokens that belong to no topic in particular.
const COMMON: f64 = 0.1;

impl Planted {
    /// There is at least one topic, and at least one word for each.
    pub fn new(topics: usize, words: usize, seed: u64) -> Self {
        Self { topics: topics.max(1), words: words.max(topics).max(1), seed }
    }

    /// How many words a topic has: those whose id leaves its number when divided by the number of topics.
    fn words_of(&self, topic: usize) -> usize {
        (self.words - topic).div_ceil(self.topics)
    }

    /// The topics, as a row of probabilities each.
    fn topic_words(&self) -> Array2<f64> {
        let chance = |rank: usize, ranks: usize| (1.0 / (rank + 1) as f64).ln_1p() / (ranks as f64).ln_1p();
        Array2::from_shape_fn((self.topics, self.words), |(topic, word)| {
            let own = if word % self.topics == topic { chance(word / self.topics, self.words_of(topic)) } else { 0.0 };
            (1.0 - COMMON) * own + COMMON * chance(word, self.words)
        })
    }

    /// The probability that a planted topic has in common with the model's closest, for the one that has least.
    pub fn worst_overlap(&self, model: &TopicModel) -> Result<f64> {
        let found = model.topic_words()?;
        let best = |planted: ArrayView1<f64>| {
            let overlap = |found: ArrayView1<f64>| planted.iter().zip(found).map(|(a, b)| a.min(*b)).sum();
            found.outer_iter().map(overlap).fold(0.0, f64::max)
        };
        Ok(self.topic_words().outer_iter().map(best).fold(1.0, f64::min))
    }

    /// The document with this number, as word ids and counts. It has from half to three halves of `length` tokens.
    pub fn document(&self, number: u64, length: usize) -> Vec<Entry> {
        let mut random = Random::new(self.seed, [number]);
        let topics: [usize; 3] = std::array::from_fn(|_| random.below(self.topics));
        let cuts = [random.uniform(), random.uniform()];
        let rank = |random: &mut Random, ranks: usize| {
            (((ranks + 1) as f64).powf(random.uniform()) as usize).clamp(1, ranks) - 1
        };
        let token = |random: &mut Random| {
            if random.uniform() < COMMON {
                return rank(random, self.words) as u32;
            }
            let spot = random.uniform();
            let topic = topics[cuts.iter().filter(|&&cut| cut < spot).count()];
            (rank(random, self.words_of(topic)) * self.topics + topic) as u32
        };
        let mut tokens: Vec<u32> =
            (0..length.div_ceil(2) + random.below(length + 1)).map(|_| token(&mut random)).collect();
        tokens.sort_unstable();
        tokens.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u32)).collect()
    }
}
