//! Keeps a run's clock, scores the topics as they form, and shows both to the caller and on the dashboard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callsheet::board::{Board, Cell};
use callsheet::{Client, Result};
use serde::Serialize;

use crate::bits::WordSet;
use crate::documents::{Documents, Entry};
use crate::inference::{Frozen, Scorer};
use crate::model::top_words;
use crate::sparse::Counts;
use crate::{Fitted, Lda, TopicModel, Vocabulary};

/// Without test documents, this many of the first training documents are scored.
const SAMPLE_DOCUMENTS: usize = 200;
/// The dashboard lists this many of the largest topics, with the best of this many of the commonest words.
const SHOWN_TOPICS: usize = 200;
const SHOWN_WORDS: usize = 5000;
/// Unless a curve is wanted, training runs this many times as long as scoring, and for a second at least.
const TRAINING_PER_SCORING: f64 = 30.0;

/// A moment of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// The time so far, without that of scoring.
    pub seconds: f64,
    /// Documents learned from, counted again in each pass.
    pub documents: u64,
    /// What that will come to, if it is known.
    #[serde(skip)]
    pub documents_in_all: Option<u64>,
    /// If the topics were just scored: on the test documents or, without those, on the first 200 of the corpus.
    pub perplexity: Option<f64>,
    /// If merges are compared, how this round's did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merges: Option<Merges>,
}

/// The perplexities of one round's chains, averaged as they are and after matching their topics.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Merges {
    /// Averaged as they are.
    pub plain: f64,
    /// Averaged after matching.
    pub matched: f64,
    /// The topics, over all chains, to which matching gave another number.
    pub renumbered: usize,
}

pub struct Reporter<'a> {
    lda: &'a Lda,
    pub board: Board,
    pub vocabulary: Option<Vocabulary>,
    observe: &'a mut dyn FnMut(&Progress) -> Result<()>,
    scored: Arc<Documents>,
    /// Each word's tokens so far.
    pub frequencies: Vec<u64>,
    began: Instant,
    paused: Duration,
    /// How long scoring has taken since the last point of the curve, and took for that.
    costs: [f64; 2],
    shown: Vec<usize>,
    pub now: Progress,
    curve: Vec<Progress>,
    pub notes: Vec<String>,
}

impl<'a> Reporter<'a> {
    pub fn new(
        lda: &'a Lda,
        client: &Client,
        vocabulary: Option<Vocabulary>,
        observe: &'a mut dyn FnMut(&Progress) -> Result<()>,
    ) -> Self {
        Self {
            lda,
            board: client.board(),
            vocabulary,
            observe,
            scored: lda.test.clone().unwrap_or_default(),
            frequencies: Vec::new(),
            began: Instant::now(),
            paused: Duration::ZERO,
            costs: [0.0; 2],
            shown: Vec::new(),
            now: Progress::default(),
            curve: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Takes note of a document when it is first read.
    pub fn see(&mut self, entries: &[Entry]) {
        let Some(&(last, _)) = entries.last() else { return };
        self.frequencies.resize(self.frequencies.len().max(last as usize + 1), 0);
        entries.iter().for_each(|&(word, count)| self.frequencies[word as usize] += u64::from(count));
        if self.lda.test.is_none() && self.scored.len() < SAMPLE_DOCUMENTS {
            Arc::make_mut(&mut self.scored).push(entries.iter().copied());
        }
    }

    fn seconds(&self) -> f64 {
        (self.began.elapsed() - self.paused).as_secs_f64()
    }

    pub fn is_due(&self) -> bool {
        let last = self.curve.last().map_or(0.0, |last| last.seconds);
        let gap = match self.lda.wants_curve {
            true => (0.15 * last).min((5.0 * self.costs[1]).max(1.0)),
            false => (TRAINING_PER_SCORING * self.costs[1]).max(1.0),
        };
        self.now.documents > self.curve.last().map_or(0, |last| last.documents) && self.seconds() >= last + gap
    }

    /// Stops the clock for `work`. No training may go on meanwhile.
    pub fn off_the_clock<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        let outcome = work(self);
        self.paused += began.elapsed();
        self.costs[0] += began.elapsed().as_secs_f64();
        outcome
    }

    /// The words that scoring and showing need, below `words`, in ascending order.
    pub fn wanted_words(&self, words: usize) -> Vec<u32> {
        let mut common: Vec<u32> =
            (0..).zip(&self.frequencies).filter(|(_, n)| **n > 0).map(|(word, _)| word).collect();
        if common.len() > SHOWN_WORDS {
            common.select_nth_unstable_by_key(SHOWN_WORDS, |&word| u64::MAX - self.frequencies[word as usize]);
        }
        let wanted = common.iter().take(SHOWN_WORDS).chain(&self.scored.words).filter(|&&word| (word as usize) < words);
        wanted.copied().collect::<WordSet>().to_vec()
    }

    fn frozen<'b>(&self, counts: &'b Counts, totals: &'b [f64], words: usize) -> Frozen<'b> {
        Frozen { counts, totals, words, alpha: self.lda.alpha(), eta: self.lda.eta() }
    }

    /// The perplexity of topics that have at least the [wanted words](Self::wanted_words).
    pub fn score(&self, counts: &Counts, totals: &[f64], words: usize) -> Option<f64> {
        let mut scorer = Scorer::new(self.frozen(counts, totals, words));
        scorer.add(&self.scored);
        scorer.perplexity()
    }

    /// Adds a point to the curve, from the counts that `fetch` gives for some words. No training may go on meanwhile.
    pub fn report(&mut self, totals: &[f64], words: usize, fetch: impl FnOnce(&[u32]) -> Result<Counts>) -> Result<()> {
        self.off_the_clock(|this| {
            let counts = fetch(&this.wanted_words(words))?;
            this.now.perplexity = this.score(&counts, totals, words);
            this.show_topics(this.frozen(&counts, totals, words));
            Ok(())
        })?;
        self.add_point()
    }

    fn add_point(&mut self) -> Result<()> {
        self.now.seconds = self.seconds();
        self.costs = [0.0, self.costs[0]];
        let curve =
            self.board.curve("Topic model perplexity").with_x_label("training seconds").with_y_label("perplexity");
        let line = if self.lda.test.is_some() { "held out" } else { "first training documents" };
        let merges =
            self.now.merges.into_iter().flat_map(|of| [("plain merge", of.plain), ("matched merge", of.matched)]);
        for (line, perplexity) in self.now.perplexity.map(|perplexity| (line, perplexity)).into_iter().chain(merges) {
            curve.line(format!("{}, {line}", self.lda.method)).point(self.now.seconds, perplexity);
        }
        self.curve.push(self.now.clone());
        let told = (self.observe)(&self.now);
        (self.now.perplexity, self.now.merges) = (None, None);
        told
    }

    fn show_topics(&mut self, topics: Frozen) {
        let (table, all) = (self.board.table("Topics").with_lasting(true), topics.totals.iter().sum::<f64>());
        let mut largest: Vec<usize> = (0..topics.totals.len()).collect();
        largest.sort_by(|&a, &b| topics.totals[b].total_cmp(&topics.totals[a]));
        largest.truncate(SHOWN_TOPICS);
        largest.sort_unstable();
        self.shown.iter().filter(|topic| !largest.contains(topic)).for_each(|topic| table.remove(topic));
        let best = top_words(topics, self.vocabulary.as_ref(), 10);
        for &topic in &largest {
            let words: Vec<&str> = best[topic].iter().map(|(word, _)| word.as_str()).collect();
            table.set(
                topic,
                [("share", Cell::share(topics.totals[topic] / all)), ("words", Cell::text(words.join(" ")))],
            );
        }
        self.shown = largest;
    }

    /// Tells the caller how far the run has come.
    pub fn tell(&mut self) -> Result<()> {
        self.now.seconds = self.seconds();
        (self.observe)(&Progress { merges: None, ..self.now.clone() })
    }

    pub fn finish(mut self, model: TopicModel) -> Result<Fitted> {
        self.off_the_clock(|this| {
            let topics = model.frozen();
            this.now.perplexity = this.score(topics.counts, topics.totals, topics.words);
            this.show_topics(topics);
            Ok(())
        })?;
        let perplexity = self.now.perplexity.filter(|_| self.lda.test.is_some());
        if self.lda.test.is_some() && perplexity.is_none() {
            self.notes.push("the test documents have too few of the model's words for a score".into());
        }
        self.add_point()?;
        Ok(Fitted { model, seconds: self.now.seconds, perplexity, curve: self.curve, notes: self.notes })
    }
}
