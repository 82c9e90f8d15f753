//! Trained topics, and what can be done with them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::path::Path;

use callsheet::Result;
use callsheet_files::{Envelope, Save, TableWriter, holds};
use ndarray::{Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use crate::bits::WordSet;
use crate::checkpoint::{self, Checkpoint};
use crate::corpus::WORDS_MAX;
use crate::documents::Documents;
use crate::inference::{Frozen, Mixer, Scorer};
use crate::lda::check_model;
use crate::sparse::Counts;
use crate::{Corpus, Matching, Vocabulary, invalid, matching};

/// Dense results are made in blocks of about this many numbers.
const BLOCK_NUMBERS: usize = 1 << 22;

/// Topics: for each word, its tokens in each topic. Only the counts that matter are kept, so most models are small.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored")]
pub struct TopicModel {
    topics: usize,
    words: usize,
    alpha: f64,
    eta: f64,
    counts: Counts,
    vocabulary: Option<Vocabulary>,
    #[serde(skip)]
    totals: Vec<f64>,
}

/// A model before it has been checked.
#[derive(Deserialize)]
pub(crate) struct Stored {
    pub topics: usize,
    pub words: usize,
    pub alpha: f64,
    pub eta: f64,
    pub counts: Counts,
    pub vocabulary: Option<Vocabulary>,
}

impl TryFrom<Stored> for TopicModel {
    type Error = callsheet::Error;

    fn try_from(Stored { topics, words, alpha, eta, counts, vocabulary }: Stored) -> Result<Self> {
        check_model(topics, alpha, eta)?;
        let is_named = vocabulary.as_ref().is_none_or(|names| names.words().len() == words);
        if !((1..=WORDS_MAX).contains(&words) && is_named && counts.fits(topics, words)) {
            return Err(invalid(format!("its counts are not those of {topics} topics of {words} words")));
        }
        let mut totals = vec![0.0; topics];
        counts.add_to(&mut totals, 1.0);
        Ok(Self { topics, words, alpha, eta, counts, vocabulary, totals })
    }
}

/// The tag of a saved model's [`Envelope`].
pub const TAG: &str = "topic-model/1";

impl TopicModel {
    /// A model from tokens by topic and word, such as another library's. `eta` is added to each.
    pub fn from_counts(counts: ArrayView2<f64>, alpha: f64, eta: f64) -> Result<Self> {
        if !counts.iter().all(|count| (0.0..1e15).contains(count)) {
            return Err(invalid("counts must be from 0 to 1e15"));
        }
        let ((topics, words), mut sparse) = (counts.dim(), Counts::default());
        for (word, column) in (0..).zip(counts.axis_iter(Axis(1))) {
            sparse.push_above(word, &column.iter().map(|&count| count as f32).collect::<Vec<_>>(), 0.0);
        }
        Stored { topics, words, alpha, eta, counts: sparse, vocabulary: None }.try_into()
    }

    /// The number of topics.
    pub fn topics(&self) -> usize {
        self.topics
    }

    /// The size of the vocabulary.
    pub fn words(&self) -> usize {
        self.words
    }

    /// The prior of each topic in a document.
    pub fn alpha(&self) -> f64 {
        self.alpha
    }

    /// The prior of each word in a topic.
    pub fn eta(&self) -> f64 {
        self.eta
    }

    /// The words, if they are known by more than their ids.
    pub fn vocabulary(&self) -> Option<&Vocabulary> {
        self.vocabulary.as_ref()
    }

    /// How many of the training tokens each topic has.
    pub fn topic_tokens(&self) -> &[f64] {
        &self.totals
    }

    pub(crate) fn frozen(&self) -> Frozen<'_> {
        Frozen { counts: &self.counts, totals: &self.totals, words: self.words, alpha: self.alpha, eta: self.eta }
    }

    /// For each topic, up to this many of its likeliest words, with their probabilities. A word without a name is
    /// given as its id, counted from 0.
    pub fn top_words(&self, count: usize) -> Vec<Vec<(String, f64)>> {
        top_words(self.frozen(), self.vocabulary(), count)
    }

    /// The probability of each word in each topic, as topics x words.
    pub fn topic_words(&self) -> Result<Array2<f64>> {
        self.dense(0..self.topics)
    }

    /// Writes [`Self::topic_words`] to a `.npy` or CSV file, without holding all of it in memory.
    pub fn write_topic_words(&self, path: impl AsRef<Path>) -> Result<()> {
        let names: Vec<String> = (0..self.words as u32).map(|word| name(self.vocabulary(), word)).collect();
        let (mut writer, rows) = (TableWriter::create(path, &names)?, (4 * BLOCK_NUMBERS).div_ceil(self.words));
        for first in (0..self.topics).step_by(rows) {
            writer.write(self.dense(first..self.topics.min(first + rows))?.view())?;
        }
        writer.finish()
    }

    fn dense(&self, topics: std::ops::Range<usize>) -> Result<Array2<f64>> {
        let (frozen, mut dense) = (self.frozen(), zeros(topics.len(), self.words)?);
        dense
            .outer_iter_mut()
            .zip(topics.clone())
            .for_each(|(mut row, topic)| row.fill(frozen.probability(topic, 0.0)));
        for (word, topic, count) in self.counts.entries().filter(|(_, topic, _)| topics.contains(topic)) {
            dense[[topic - topics.start, word as usize]] = frozen.probability(topic, count);
        }
        Ok(dense)
    }

    /// Held-out perplexity: a fifth of each document's tokens is predicted from the rest. Lower is better.
    pub fn perplexity(&self, corpus: &mut Corpus) -> Result<f64> {
        let mut scorer = Scorer::new(self.frozen());
        self.for_each_block(corpus, |documents| {
            scorer.add(documents);
            Ok(())
        })?;
        let too_small =
            || invalid(format!("{}: it has too few of the model's words for a score", corpus.description()));
        scorer.perplexity().ok_or_else(too_small)
    }

    /// Each document's share of each topic, as documents x topics. An empty document has equal shares.
    pub fn predict(&self, corpus: &mut Corpus) -> Result<Array2<f64>> {
        let mut all = Array2::zeros((0, self.topics));
        self.predict_blocks(corpus, |block| all.append(Axis(0), block).map_err(callsheet::Error::other))?;
        Ok(all)
    }

    /// Like [`Self::predict`], but hands over a few rows at a time, so that the corpus can be of any size.
    pub fn predict_blocks(
        &self,
        corpus: &mut Corpus,
        mut take: impl FnMut(ArrayView2<f64>) -> Result<()>,
    ) -> Result<()> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        self.for_each_block(corpus, |documents| {
            let (mut mixtures, each) = (zeros(documents.len(), self.topics)?, documents.len().div_ceil(threads));
            std::thread::scope(|scope| {
                for (share, mut rows) in mixtures.axis_chunks_iter_mut(Axis(0), each).enumerate() {
                    scope.spawn(move || {
                        let mut mixer = Mixer::new(self.frozen());
                        for (index, mut row) in (share * each..).zip(rows.outer_iter_mut()) {
                            let mixture = mixer.mixture(&documents.get(index).collect::<Vec<_>>());
                            let sum: f64 = mixture.iter().copied().map(f64::from).sum();
                            row.iter_mut().zip(mixture).for_each(|(cell, &share)| *cell = f64::from(share) / sum);
                        }
                    });
                }
            });
            take(mixtures.view())
        })
    }

    /// Writes the mixtures to a `.npy` or CSV file, or to standard output for `-`.
    pub fn predict_to(&self, corpus: &mut Corpus, path: impl AsRef<Path>) -> Result<()> {
        let mut writer = TableWriter::create(path, &topic_names(self))?;
        self.predict_blocks(corpus, |block| writer.write(block))?;
        writer.finish()
    }

    fn for_each_block(&self, corpus: &mut Corpus, mut take: impl FnMut(&Documents) -> Result<()>) -> Result<()> {
        corpus.know_only(self.words);
        loop {
            match corpus.next_documents((BLOCK_NUMBERS / self.topics).min(4096))? {
                documents if documents.is_empty() => return Ok(()),
                documents => take(&documents)?,
            }
        }
    }

    /// For each of this model's topics, the number of the same topic in another model of the same words.
    pub fn match_topics(&self, reference: &Self, matching: Matching) -> Result<Vec<usize>> {
        if (self.topics, self.words) != (reference.topics, reference.words) {
            return Err(invalid(format!("{self:?} cannot be matched with {reference:?}; they need the same shape")));
        }
        if self.topics > matching::TOPICS_MAX {
            return Err(invalid(format!("at most {} topics can be matched", matching::TOPICS_MAX)));
        }
        Ok(matching.pair(&self.signatures(), &reference.signatures()))
    }

    fn signatures(&self) -> Vec<WordSet> {
        let mut signatures = vec![WordSet::default(); self.topics];
        for (word, topic, count) in self.counts.entries() {
            if f64::from(count) > self.totals[topic] / self.words as f64 {
                signatures[topic].insert(word);
            }
        }
        signatures
    }
}

impl Save for TopicModel {
    fn to_envelope(&self) -> Result<Envelope> {
        Envelope::new(TAG, self)
    }

    /// A checkpoint opens too, as the topics that its run had reached.
    fn from_envelope(envelope: &Envelope) -> Result<Self> {
        if holds(envelope, checkpoint::TAG) { Checkpoint::open(envelope)?.into_model() } else { envelope.value(TAG) }
    }
}

impl fmt::Debug for TopicModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TopicModel({} topics, {} words)", self.topics, self.words)
    }
}

fn zeros(rows: usize, columns: usize) -> Result<Array2<f64>> {
    let refused = |()| invalid(format!("there is no memory for {rows} x {columns} numbers; write them to a file"));
    Array2::from_shape_vec((rows, columns), bytemuck::try_zeroed_vec(rows * columns).map_err(refused)?)
        .map_err(callsheet::Error::other)
}

fn name(vocabulary: Option<&Vocabulary>, word: u32) -> String {
    vocabulary.and_then(|names| names.words().get(word as usize)).cloned().unwrap_or_else(|| word.to_string())
}

pub(crate) fn top_words(topics: Frozen, vocabulary: Option<&Vocabulary>, count: usize) -> Vec<Vec<(String, f64)>> {
    // The bits of positive floats are in the same order as their values. Each heap has its worst word on top.
    let mut best = vec![BinaryHeap::new(); topics.totals.len()];
    for (word, topic, tokens) in topics.counts.entries() {
        let (heap, entry) = (&mut best[topic], (Reverse(tokens.to_bits()), word));
        if heap.len() < count {
            heap.push(entry);
        } else if let Some(mut worst) = heap.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
    }
    let describe = |(topic, heap): (usize, BinaryHeap<(Reverse<u32>, u32)>)| {
        let entry = |(Reverse(bits), word)| (name(vocabulary, word), topics.probability(topic, f32::from_bits(bits)));
        heap.into_sorted_vec().into_iter().map(entry).collect()
    };
    best.into_iter().enumerate().map(describe).collect()
}

/// The names of the mixtures' columns: `topic_0` and so on.
pub fn topic_names(model: &TopicModel) -> Vec<String> {
    (0..model.topics).map(|topic| format!("topic_{topic}")).collect()
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;
    use crate::CorpusOptions;

    #[test]
    fn a_shuffled_copy_is_matched_back_exactly() {
        let mut random = crate::math::random::Random::new(1, []);
        let counts = Array2::from_shape_simple_fn((40, 700), || random.exponential().powi(4));
        let order: Vec<usize> = (0..40).map(|topic| (topic * 17 + 5) % 40).collect();
        let [model, copy] = [counts.view(), counts.select(Axis(0), &order).view()]
            .map(|counts| TopicModel::from_counts(counts, 0.1, 0.01).unwrap());
        for matching in [Matching::Greedy, Matching::Optimal] {
            assert_eq!(copy.match_topics(&model, matching).unwrap(), order);
        }
    }

    #[test]
    fn words_and_mixtures_follow_the_counts() {
        let model = TopicModel::from_counts(array![[2.0, 5.0, 0.0], [0.0, 0.0, 1.0]].view(), 0.5, 1.0).unwrap();
        assert_eq!(model.topic_words().unwrap(), array![[0.3, 0.6, 0.1], [0.25, 0.25, 0.5]]);
        assert_eq!(model.top_words(2)[0], [("1".into(), 0.6), ("0".into(), 0.3)]);
        let sharp = TopicModel::from_counts(array![[9.0, 0.0], [0.0, 9.0]].view(), 0.5, 1e-9).unwrap();
        let documents = [Ok(vec![(0, 3), (1, 1), (7, 2)]), Ok(vec![])];
        let mut corpus = Corpus::from_counts(documents, None, &CorpusOptions::new()).unwrap();
        assert!((sharp.predict(&mut corpus).unwrap() - array![[0.7, 0.3], [0.5, 0.5]]).abs().sum() < 1e-5);
        assert_eq!((corpus.tally().unknown_words, corpus.tally().empty_documents), (2, 1));
    }
}
