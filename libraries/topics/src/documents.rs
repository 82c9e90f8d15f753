//! Documents in memory, as bags of word ids.

use std::ops::Range;

use callsheet_files::raw;
use serde::{Deserialize, Serialize};

/// A word's id, and how often it occurs in a document.
pub type Entry = (u32, u32);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Documents {
    /// Where each document's entries end.
    #[serde(with = "raw")]
    ends: Vec<u64>,
    #[serde(with = "raw")]
    pub words: Vec<u32>,
    #[serde(with = "raw")]
    counts: Vec<u32>,
}

impl Documents {
    pub fn push(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for (word, count) in entries {
            self.words.push(word);
            self.counts.push(count);
        }
        self.ends.push(self.words.len() as u64);
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    fn span(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[index] as usize
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> impl ExactSizeIterator<Item = Entry> + Clone {
        let span = self.span(index);
        self.words[span.clone()].iter().copied().zip(self.counts[span].iter().copied())
    }

    pub fn iter(&self) -> impl Iterator<Item = impl ExactSizeIterator<Item = Entry> + Clone> {
        (0..self.len()).map(|index| self.get(index))
    }
}
