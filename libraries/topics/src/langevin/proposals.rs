//! Alias tables that propose a topic for a word in constant time.
//!
//! A word's weights are scaled so that few exceed 1, and its table draws topic `k` in proportion to `max(weight, 1)`:
//! the excesses have an entry each, and one more entry stands for all topics alike. So a table is small and quick to
//! build however many topics there are. The sampler's acceptance test makes up for the difference.

use std::hint::select_unpredictable;

use crate::math::lanes::{Eight, Lanes};
use crate::math::rows::flat;

/// Stands for a topic drawn uniformly.
const ANY: u16 = u16::MAX;

#[derive(Clone, Copy)]
pub struct Bucket {
    /// The first topic is drawn if 32 random bits are below this.
    threshold: u32,
    topics: [u16; 2],
}

#[derive(Default)]
pub struct Proposals {
    buckets: Vec<Bucket>,
    /// Where each word's buckets start, and at last where they end.
    starts: Vec<u32>,
    masses: Vec<(u16, f32)>,
}

impl Proposals {
    pub fn clear(&mut self) {
        self.buckets.clear();
        self.starts.clear();
        self.starts.push(0);
    }

    /// Scales the next word's weights, whose sum is given, and builds its table of at most `entries_max` topics.
    /// Returns the scale.
    #[inline(always)]
    pub fn push<L: Lanes>(&mut self, weights: &mut [Eight], sum: f32, topics: usize, entries_max: usize) -> f32 {
        let mut level = sum / (2.0 * topics as f32);
        while topics > entries_max && count_above::<L>(weights, level) > entries_max {
            level *= 2.0;
        }
        let scale = 1.0 / level;
        self.masses.clear();
        self.masses.push((ANY, topics as f32));
        for (group, vectors) in weights.chunks_mut(8).enumerate() {
            let mut heavy = 0_u64;
            for (at, vector) in vectors.iter_mut().enumerate() {
                let scaled = L::load(&vector.0) * L::splat(scale);
                vector.0 = scaled.numbers();
                heavy |= u64::from(scaled.above(L::splat(1.0))) << (8 * at);
            }
            while heavy != 0 {
                let at = heavy.trailing_zeros() as usize;
                self.masses.push(((group * 64 + at) as u16, flat(vectors)[at] - 1.0));
                heavy &= heavy - 1;
            }
        }
        self.pair_up();
        scale
    }

    /// Vose's method, in place: the light masses are moved to the front, and each is topped up from a heavy one.
    fn pair_up(&mut self) {
        let masses = &mut self.masses[..];
        let scale = masses.len() as f32 / masses.iter().map(|(_, mass)| mass).sum::<f32>();
        let mut donor = 0;
        for at in 0..masses.len() {
            masses[at].1 *= scale;
            let is_light = masses[at].1 < 1.0;
            masses.swap(at, donor);
            donor += usize::from(is_light);
        }
        for at in 0..masses.len() {
            let (topic, mass) = masses[at];
            let mut other = topic;
            if at < donor && donor < masses.len() {
                other = masses[donor].0;
                masses[donor].1 -= 1.0 - mass;
                donor += usize::from(masses[donor].1 < 1.0);
            }
            self.buckets.push(Bucket { threshold: (mass * u32::MAX as f32) as u32, topics: [topic, other] });
        }
        self.starts.push(self.buckets.len() as u32);
    }

    #[inline(always)]
    pub fn table(&self, word: usize) -> &[Bucket] {
        &self.buckets[self.starts[word] as usize..self.starts[word + 1] as usize]
    }
}

/// A topic, from 32 random bits and a topic that was drawn uniformly.
#[inline(always)]
pub fn draw(table: &[Bucket], bits: u32, any: u16) -> u16 {
    let spot = u64::from(bits) * table.len() as u64;
    let bucket = &table[(spot >> 32) as usize];
    let topic = bucket.topics[usize::from(spot as u32 >= bucket.threshold)];
    select_unpredictable(topic == ANY, any, topic)
}

#[inline(always)]
fn count_above<L: Lanes>(weights: &[Eight], level: f32) -> usize {
    let mut count = 0;
    for vector in weights {
        count += L::load(&vector.0).above(L::splat(level)).count_ones();
    }
    count as usize
}
