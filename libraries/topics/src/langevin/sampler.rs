//! Metropolis-Hastings sweeps over one document's tokens, with the topics fixed.
//!
//! The target is `p(k) ∝ (n_dk + α) · φ_kw`, with the token itself left out of `n_dk`. At each visit a token meets a
//! proposal from its word and then one from its document.

use std::hint::select_unpredictable;

use super::proposals::{Bucket, Proposals, draw};
use crate::math::lanes::prefetch;
use crate::math::random::Random;
use crate::math::rows::Rows;

/// A batch's topics, by the rows of its words.
pub struct Topics<'a> {
    pub weights: &'a Rows,
    pub proposals: &'a Proposals,
    pub count: usize,
    pub alpha: f32,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    weights: &'a [f32],
    table: &'a [Bucket],
    offer: Offer,
}

/// All of a visit that does not depend on the visits before it. Working these out first lets the memory that the visits
/// will read be asked for all at once.
#[derive(Clone, Copy, Default)]
struct Offer {
    topic: u16,
    /// What the topic is drawn with.
    bits: u32,
    /// The place among the assignments from which the document's proposal is copied.
    source: u32,
    /// The uniform numbers of the two acceptance tests.
    tests: [f32; 2],
}

pub struct Sampler<'a> {
    topics: &'a Topics<'a>,
    tokens: Vec<Token<'a>>,
    /// Each topic in turn, so that a uniform proposal can be copied too, and then the tokens' topics.
    assignments: Vec<u16>,
    /// `n_dk`. It is all zeros between documents.
    counts: Vec<f32>,
}

impl<'a> Sampler<'a> {
    pub fn new(topics: &'a Topics<'a>) -> Self {
        let assignments = (0..topics.count).map(|topic| topic as u16).collect();
        Self { topics, tokens: Vec::new(), assignments, counts: vec![0.0; topics.count] }
    }

    /// Takes up a document. Without assignments from an earlier pass, its tokens start where their words propose.
    #[inline(always)]
    pub fn begin(&mut self, words: &[u32], earlier: Option<&[u16]>, random: &mut Random) {
        let (Topics { proposals, count, .. }, (weights, stride)) = (self.topics, self.topics.weights.flat());
        self.assignments.drain(count..).for_each(|topic| self.counts[usize::from(topic)] = 0.0);
        self.tokens.clear();
        self.tokens.extend(words.iter().map(|&word| {
            let (weights, table) = (&weights[word as usize * stride..][..*count], proposals.table(word as usize));
            prefetch(&table[0]);
            Token { weights, table, offer: Offer::default() }
        }));
        match earlier {
            Some(earlier) => self.assignments.extend(earlier),
            None => self.assignments.extend(self.tokens.iter().map(|token| {
                let bits = random.bits();
                draw(token.table, bits as u32, scaled(bits >> 32, 32, *count) as u16)
            })),
        }
        for (token, &topic) in self.tokens.iter().zip(&self.assignments[*count..]) {
            prefetch(&token.weights[usize::from(topic)]);
            self.counts[usize::from(topic)] += 1.0;
        }
    }

    pub fn assignments(&self) -> &[u16] {
        &self.assignments[self.topics.count..]
    }

    #[inline(always)]
    pub fn sweep(&mut self, random: &mut Random) {
        self.make_offers(random);
        let (alpha, first) = (self.topics.alpha, self.topics.count);
        let (assignments, counts) = (&mut self.assignments[..], &mut self.counts[..]);
        for (place, token) in (first..).zip(&self.tokens) {
            let (old, offer) = (usize::from(assignments[place]), token.offer);
            let offered = usize::from(offer.topic);
            let (old_weight, offered_weight) = (token.weights[old], token.weights[offered]);
            counts[old] -= 1.0;
            // The word proposes in proportion to max(weight, 1), which leaves min(weight, 1) in the ratio.
            let accepts = offer.tests[0] * at_most_one(old_weight) * (counts[old] + alpha)
                < at_most_one(offered_weight) * (counts[offered] + alpha);
            let (topic, weight) =
                select_unpredictable(accepts, (offered, offered_weight.to_bits()), (old, old_weight.to_bits()));
            // The document proposes in proportion to n_dk + α, which leaves the weights alone in the ratio.
            let copied = usize::from(assignments[offer.source as usize]);
            let copied_weight = token.weights[copied].to_bits();
            let accepts = weight < (f32::from_bits(copied_weight) / offer.tests[1]).to_bits();
            let topic = select_unpredictable(accepts, copied, topic);
            assignments[place] = topic as u16;
            counts[topic] += 1.0;
        }
    }

    #[inline(always)]
    fn make_offers(&mut self, random: &mut Random) {
        let (topics, others) = (self.topics.count, self.tokens.len().saturating_sub(1));
        let from_others = others as f32 / (others as f32 + topics as f32 * self.topics.alpha);
        let (from_others, mut own_random) = ((from_others * 65_536.0) as u32, random.clone());
        for (place, token) in self.tokens.iter_mut().enumerate() {
            let (a, b) = (own_random.bits(), own_random.bits());
            prefetch(&token.table[scaled(a & 0xffff_ffff, 32, token.table.len())]);
            let other = scaled(b & 0xffff_ffff, 32, others);
            let source = select_unpredictable(
                u32::from((b >> 32) as u16) < from_others,
                topics + other + usize::from(other >= place),
                scaled(b & 0xffff_ffff, 32, topics),
            );
            prefetch(&token.weights[usize::from(self.assignments[source])]);
            let tests = [(a >> 32) as u16, (b >> 48) as u16].map(|bits| (f32::from(bits) + 0.5) / 65_536.0);
            let topic = scaled(a >> 32, 32, topics) as u16;
            token.offer = Offer { topic, bits: a as u32, source: source as u32, tests };
        }
        for Token { weights, table, offer } in &mut self.tokens {
            offer.topic = draw(table, offer.bits, offer.topic);
            prefetch(&weights[usize::from(offer.topic)]);
        }
        *random = own_random;
    }
}

/// A number below `bound`, from this many random bits.
#[inline(always)]
fn scaled(bits: u64, width: u32, bound: usize) -> usize {
    ((bits * bound as u64) >> width) as usize
}

#[inline(always)]
fn at_most_one(weight: f32) -> f32 {
    if weight < 1.0 { weight } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::lanes::Plain;
    use crate::math::rows::flat_mut;

    /// The chance of every assignment of three tokens to four topics, against its exact value.
    #[test]
    fn sweeps_leave_the_exact_posterior() {
        let (phi, words, alpha) = ([[0.6, 0.01, 0.3, 0.02], [0.005, 0.5, 0.1, 0.2]], [0, 1, 1], 0.3_f32);
        for entries_max in [1, 4] {
            let (mut weights, mut proposals) = (Rows::zeros(2, 4), Proposals::default());
            proposals.clear();
            for (word, row) in phi.iter().enumerate() {
                flat_mut(weights.row_mut(word))[..4].copy_from_slice(row);
                proposals.push::<Plain>(weights.row_mut(word), row.iter().sum(), 4, entries_max);
            }
            let topics = Topics { weights: &weights, proposals: &proposals, count: 4, alpha };
            let (mut sampler, mut random, mut seen) = (Sampler::new(&topics), Random::new(1, []), [0.0_f32; 64]);
            sampler.begin(&words, None, &mut random);
            for _ in 0..400_000 {
                sampler.sweep(&mut random);
                seen[sampler.assignments().iter().fold(0, |state, &topic| state * 4 + usize::from(topic))] += 1.0;
            }
            let exact: [f32; 64] = std::array::from_fn(|state| {
                let topics = [state / 16, state / 4 % 4, state % 4];
                let before = |at: usize| topics[..at].iter().filter(|&&topic| topic == topics[at]).count() as f32;
                (0..3).map(|at| phi[words[at] as usize][topics[at]] * (before(at) + alpha)).product()
            });
            let total: f32 = exact.iter().sum();
            let distance: f32 = seen.iter().zip(exact).map(|(seen, exact)| (seen / 4e5 - exact / total).abs()).sum();
            assert!(distance < 0.02, "{distance} with tables of {entries_max}");
        }
    }
}
