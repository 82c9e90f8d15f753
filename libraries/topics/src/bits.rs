//! A set of words, at a bit each.

use callsheet_files::raw;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WordSet(#[serde(with = "raw")] Vec<u64>);

impl WordSet {
    /// Says whether the word is new.
    #[inline(always)]
    pub fn insert(&mut self, word: u32) -> bool {
        let place = word as usize / 64;
        if place >= self.0.len() {
            self.0.resize(place + 1, 0);
        }
        let before = self.0[place];
        self.0[place] |= 1 << (word % 64);
        self.0[place] != before
    }

    pub fn contains(&self, word: u32) -> bool {
        self.0.get(word as usize / 64).is_some_and(|bits| bits >> (word % 64) & 1 == 1)
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    /// How many words are in both.
    #[inline(always)]
    pub fn shared_with(&self, other: &Self) -> u32 {
        self.0.iter().zip(&other.0).map(|(own, other)| (own & other).count_ones()).sum()
    }

    /// In ascending order.
    pub fn to_vec(&self) -> Vec<u32> {
        let mut words = Vec::new();
        for (place, mut bits) in self.0.iter().copied().enumerate() {
            while bits != 0 {
                words.push(place as u32 * 64 + bits.trailing_zeros());
                bits &= bits - 1;
            }
        }
        words
    }

    /// Replaces each of the words by its place among the distinct ones, and returns those in ascending order.
    #[inline(always)]
    pub fn renumber(words: &mut [u32]) -> Vec<u32> {
        let set: Self = words.iter().copied().collect();
        let count = |count: &mut u32, bits: &u64| Some(std::mem::replace(count, *count + bits.count_ones()));
        let before: Vec<u32> = set.0.iter().scan(0, count).collect();
        for word in words {
            let place = *word as usize / 64;
            *word = before[place] + (set.0[place] & ((1 << (*word % 64)) - 1)).count_ones();
        }
        set.to_vec()
    }
}

impl Extend<u32> for WordSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, words: I) {
        words.into_iter().for_each(|word| _ = self.insert(word));
    }
}

impl FromIterator<u32> for WordSet {
    fn from_iter<I: IntoIterator<Item = u32>>(words: I) -> Self {
        let mut set = Self::default();
        set.extend(words);
        set
    }
}
