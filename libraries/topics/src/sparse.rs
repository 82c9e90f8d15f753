//! Counts by word and topic, without the zeros: a batch's contribution, a checkpoint or a whole model.

use callsheet_files::raw;
use serde::{Deserialize, Serialize};

/// A count is negligible if it is under this many tokens, and also under a tenth of its word's mean.
const NEGLIGIBLE: f32 = 0.01;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Ascending.
    #[serde(with = "raw")]
    words: Vec<u32>,
    /// Where each word's entries end.
    #[serde(with = "raw")]
    ends: Vec<u64>,
    #[serde(with = "raw")]
    topics: Vec<u16>,
    #[serde(with = "raw")]
    values: Vec<f32>,
}

impl Counts {
    /// Adds a word's row, less its negligible counts. The others grow to keep the row's sum.
    #[inline(always)]
    pub fn push_thinned(&mut self, word: u32, row: &[f32]) {
        let total = sum(row);
        let start = self.values.len();
        self.push_above(word, row, NEGLIGIBLE.min(0.1 * total / row.len() as f32));
        let kept = &mut self.values[start..];
        let growth = total / sum(kept);
        kept.iter_mut().for_each(|value| *value *= growth);
    }

    /// Adds a word's counts that exceed `cut`.
    #[inline(always)]
    pub fn push_above(&mut self, word: u32, row: &[f32], cut: f32) {
        for (group, values) in row.chunks(32).enumerate() {
            let mut kept = values.iter().enumerate().fold(0, |bits, (at, &value)| bits | u32::from(value > cut) << at);
            while kept != 0 {
                let at = kept.trailing_zeros() as usize;
                self.topics.push((group * 32 + at) as u16);
                self.values.push(values[at]);
                kept &= kept - 1;
            }
        }
        self.words.push(word);
        self.ends.push(self.values.len() as u64);
    }

    fn push(&mut self, word: u32, row: impl Iterator<Item = (usize, f32)>) {
        for (topic, count) in row {
            self.topics.push(topic as u16);
            self.values.push(count);
        }
        self.words.push(word);
        self.ends.push(self.values.len() as u64);
    }

    /// Adds rows of later words.
    pub fn append(&mut self, later: &Self) {
        let start = self.values.len() as u64;
        self.ends.extend(later.ends.iter().map(|end| start + end));
        self.words.extend(&later.words);
        self.topics.extend(&later.topics);
        self.values.extend(&later.values);
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// The topics and counts of the word at this place among [`Self::words`].
    pub fn row(&self, place: usize) -> impl Iterator<Item = (usize, f32)> {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before]);
        let span = start as usize..self.ends[place] as usize;
        self.topics[span.clone()].iter().map(|&topic| usize::from(topic)).zip(self.values[span].iter().copied())
    }

    pub fn of_word(&self, word: u32) -> impl Iterator<Item = (usize, f32)> {
        self.words.binary_search(&word).into_iter().flat_map(|place| self.row(place))
    }

    /// Every word, topic and count.
    pub fn entries(&self) -> impl Iterator<Item = (u32, usize, f32)> {
        let rows = self.words.iter().enumerate();
        rows.flat_map(|(place, &word)| self.row(place).map(move |(topic, count)| (word, topic, count)))
    }

    /// Adds each topic's tokens, times `sign`, to its total.
    pub fn add_to(&self, totals: &mut [f64], sign: f64) {
        for (&topic, &count) in self.topics.iter().zip(&self.values) {
            totals[usize::from(topic)] += sign * f64::from(count);
        }
    }

    /// Without the negligible counts.
    pub fn thinned(&self, topics: usize) -> Self {
        let (mut thinned, mut row) = (Self::default(), vec![0.0; topics]);
        for (place, &word) in self.words.iter().enumerate() {
            row.fill(0.0);
            self.row(place).for_each(|(topic, count)| row[topic] = count);
            thinned.push_thinned(word, &row);
        }
        thinned
    }

    /// With only each word's largest counts, as many as `most` says.
    pub fn largest(&self, most: impl Fn(u32) -> usize) -> Self {
        let (mut largest, mut row) = (Self::default(), Vec::new());
        for (place, &word) in self.words.iter().enumerate() {
            row.extend(self.row(place));
            if row.len() > most(word) {
                row.select_nth_unstable_by(most(word), |a, b| b.1.total_cmp(&a.1));
                row.truncate(most(word));
                row.sort_unstable_by_key(|&(topic, _)| topic);
            }
            largest.push(word, row.drain(..));
        }
        largest
    }

    /// With each word's counts scaled to add up to its tokens.
    pub fn scaled_to(mut self, tokens: &[u64]) -> Self {
        let mut start = 0;
        for (&word, &end) in self.words.iter().zip(&self.ends) {
            let row = &mut self.values[std::mem::replace(&mut start, end as usize)..end as usize];
            let total = sum(row);
            row.iter_mut().for_each(|count| *count = *count / total * tokens[word as usize] as f32);
        }
        self
    }

    /// These counts and the negatives of the other's for the same words, in pieces of about this many.
    pub fn less(&self, other: &Self, counts_max: usize) -> impl Iterator<Item = Self> {
        let mut rows = self.words.iter().enumerate();
        std::iter::from_fn(move || {
            let mut piece = Self::default();
            while piece.values.len() + 2 * piece.words.len() < counts_max
                && let Some((place, &word)) = rows.next()
            {
                piece.push(word, self.row(place).chain(other.of_word(word).map(|(topic, count)| (topic, -count))));
            }
            (!piece.words.is_empty()).then_some(piece)
        })
    }

    /// Whether counts that came from a file can be used with a model of this shape.
    pub fn fits(&self, topics: usize, words: usize) -> bool {
        self.words.len() == self.ends.len()
            && self.words.is_sorted_by(|a, b| a < b)
            && self.words.last().is_none_or(|&last| (last as usize) < words)
            && self.ends.is_sorted()
            && [self.topics.len(), self.values.len()] == [self.ends.last().map_or(0, |&end| end as usize); 2]
            && self.topics.iter().all(|&topic| usize::from(topic) < topics)
            && self.values.iter().all(|count| (0.0..=1e15).contains(count))
    }
}

#[inline(always)]
fn sum(values: &[f32]) -> f32 {
    let (vectors, rest) = values.as_chunks::<8>();
    let lanes = vectors.iter().fold([0.0; 8], |sums, vector| std::array::from_fn(|lane| sums[lane] + vector[lane]));
    lanes.iter().chain(rest).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_drops_what_is_negligible_and_keeps_the_sum() {
        let mut counts = Counts::default();
        counts.push_thinned(3, &[0.004, 2.996, 0.0, 1.0]);
        counts.push_thinned(5, &[0.0; 4]);
        counts.push_thinned(9, &[0.001; 4]);
        let topics = |word| counts.of_word(word).map(|(topic, _)| topic).collect::<Vec<_>>();
        assert_eq!([topics(3), topics(4), topics(5), topics(9)], [vec![1, 3], vec![], vec![], vec![0, 1, 2, 3]]);
        assert!((counts.of_word(3).map(|(_, count)| count).sum::<f32>() - 4.0).abs() < 1e-6);
        assert!(counts.fits(4, 10) && !counts.fits(3, 10) && !counts.fits(4, 9));
    }

    #[test]
    fn each_word_keeps_its_own_number_of_largest_counts() {
        let mut counts = Counts::default();
        (2..5).step_by(2).for_each(|word| counts.push_above(word, &[3.0, 1.0, 0.0, 5.0], 0.0));
        let kept: Vec<_> = counts.largest(|word| word as usize).entries().collect();
        assert_eq!(kept, [(2, 0, 3.0), (2, 3, 5.0), (4, 0, 3.0), (4, 1, 1.0), (4, 3, 5.0)]);
    }
}
