//! The settings of a run, and the way in to both trainers.

use std::path::PathBuf;
use std::sync::Arc;

use callsheet::telemetry::WorkerStatus;
use callsheet::{Client, Result};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::documents::Documents;
use crate::model::Stored;
use crate::progress::{Progress, Reporter};
use crate::{Corpus, Matching, TopicModel, Vocabulary, invalid, langevin, matching, streaming};

/// Topic numbers are 16 bits wide.
const TOPICS_MAX: usize = 65_535;
const PRIOR_MAX: f64 = 1e6;
const SWEEPS_MAX: usize = 1000;
const CHECKPOINT_EVERY: u64 = 100_000;

/// How the topics are learned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Streaming variational Bayes: one pass over a stream of any length, with the model in a table.
    #[default]
    Streaming,
    /// A stochastic-gradient Langevin chain on each worker. It makes several passes, and can page its model.
    Langevin,
}

crate::names!(Method, "method", Streaming "streaming", Langevin "langevin");

/// What a word weighs in a topic while the streaming method divides a document's tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Weights {
    /// The posterior's mean.
    #[default]
    Mean,
    /// Its geometric mean, `exp ψ(λ)`, as published. With a small `eta` a word hardly leaves its first topic.
    Geometric,
}

crate::names!(Weights, "weights", Mean "mean", Geometric "geometric");

/// Latent Dirichlet allocation, ready to be fitted.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lda {
    pub(crate) topics: usize,
    pub(crate) method: Method,
    alpha: Option<f64>,
    eta: Option<f64>,
    pub(crate) seed: u64,
    pub(crate) passes: Option<u32>,
    pub(crate) batch: Option<usize>,
    pub(crate) test: Option<Arc<Documents>>,
    pub(crate) wants_curve: bool,
    pub(crate) is_synchronous: bool,
    pub(crate) weights: Weights,
    pub(crate) update: Option<Arc<TopicModel>>,
    pub(crate) checkpoint: Option<PathBuf>,
    checkpoint_every: Option<u64>,
    pub(crate) resumes: bool,
    pub(crate) sweeps: Option<usize>,
    pub(crate) matching: Matching,
    pub(crate) compares_merges: bool,
    pub(crate) scratch: Option<PathBuf>,
}

/// The outcome of [`Lda::fit`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// The topics.
    pub model: TopicModel,
    /// The time that it took, without that of scoring.
    pub seconds: f64,
    /// The test documents' perplexity, if there are any.
    pub perplexity: Option<f64>,
    /// The moments at which the topics were scored.
    pub curve: Vec<Progress>,
    /// What the trainer chose, and what it lived through.
    pub notes: Vec<String>,
}

impl Lda {
    /// This many topics, by the streaming method.
    pub fn new(topics: usize) -> Self {
        Self {
            topics,
            method: Method::default(),
            alpha: None,
            eta: None,
            seed: 0,
            passes: None,
            batch: None,
            test: None,
            wants_curve: false,
            is_synchronous: false,
            weights: Weights::default(),
            update: None,
            checkpoint: None,
            checkpoint_every: None,
            resumes: false,
            sweeps: None,
            matching: Matching::default(),
            compares_merges: false,
            scratch: None,
        }
    }

    /// Chooses the trainer.
    pub fn with_method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// The prior of each topic in a document. The default is 1 / topics.
    pub fn with_alpha(self, alpha: f64) -> Self {
        Self { alpha: Some(alpha), ..self }
    }

    /// The prior of each word in a topic. The default is 1 / topics.
    pub fn with_eta(self, eta: f64) -> Self {
        Self { eta: Some(eta), ..self }
    }

    /// The seed. With the same workers it fixes the result, unless batches are merged as they arrive.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Goes over the corpus this often. Streaming makes one pass by default, and Langevin from 3 to about 30.
    pub fn with_passes(self, passes: u32) -> Self {
        Self { passes: Some(passes), ..self }
    }

    /// The documents in one task or step, unless memory allows fewer. By default it suits the corpus.
    pub fn with_batch_size(self, documents: usize) -> Self {
        Self { batch: Some(documents), ..self }
    }

    /// Reads documents into memory, on which the topics are scored as they form.
    pub fn with_test(self, corpus: &mut Corpus) -> Result<Self> {
        let mut test = Documents::default();
        while let Some(entries) = corpus.next_document()? {
            test.push(entries.iter().copied());
        }
        if test.words.is_empty() {
            return Err(invalid(format!("{}: it has no known word to test on", corpus.description())));
        }
        Ok(Self { test: Some(Arc::new(test)), ..self })
    }

    /// Scores often enough for a smooth curve, although the training waits meanwhile.
    pub fn with_curve(self, wanted: bool) -> Self {
        Self { wants_curve: wanted, ..self }
    }

    /// Streaming: all tasks of a round read the same topics, and are merged in order before the next.
    pub fn with_synchronous(self, synchronous: bool) -> Self {
        Self { is_synchronous: synchronous, ..self }
    }

    /// Streaming: what a word weighs in a topic.
    pub fn with_weights(self, weights: Weights) -> Self {
        Self { weights, ..self }
    }

    /// Streaming: adds the corpus to this model, whose own documents are not needed. Its priors become the defaults.
    ///
    /// Read the corpus with [`CorpusOptions::like`](crate::CorpusOptions::like), or with a vocabulary that starts with
    /// the model's and adds words.
    pub fn with_update(self, model: TopicModel) -> Self {
        Self { update: Some(Arc::new(model)), ..self }
    }

    /// Keeps the topics and the run's position in this file, from time to time and at the end.
    pub fn with_checkpoint(self, path: impl Into<PathBuf>) -> Self {
        Self { checkpoint: Some(path.into()), ..self }
    }

    /// The documents between checkpoints. The default is 100,000. Langevin's wait for the end of a round.
    pub fn with_checkpoint_every(self, documents: u64) -> Self {
        Self { checkpoint_every: Some(documents), ..self }
    }

    /// Goes on from the checkpoint. The same corpus is given from its start, and work that was done is skipped.
    pub fn with_resume(self, resume: bool) -> Self {
        Self { resumes: resume, ..self }
    }

    /// Langevin: the sampler's sweeps over a batch in each step. The default is 6.
    pub fn with_sweeps(self, sweeps: usize) -> Self {
        Self { sweeps: Some(sweeps), ..self }
    }

    /// Langevin: renumbers each chain's topics after the global ones before they are averaged.
    pub fn with_matching(self, matching: Matching) -> Self {
        Self { matching, ..self }
    }

    /// Langevin: scores a plain and a matched merge side by side at every round.
    pub fn with_compare_merges(self, compare: bool) -> Self {
        Self { compares_merges: compare, ..self }
    }

    /// Langevin: the folder, on each machine, for what does not fit in memory. The default is the temporary folder.
    pub fn with_scratch(self, folder: impl Into<PathBuf>) -> Self {
        Self { scratch: Some(folder.into()), ..self }
    }

    /// Learns the topics of a corpus.
    pub fn fit(&self, client: &Client, corpus: &mut Corpus) -> Result<Fitted> {
        self.fit_with(client, corpus, |_| Ok(()))
    }

    /// The same, calling `observe` after each batch or round. An error from it ends the run.
    pub fn fit_with(
        &self,
        client: &Client,
        corpus: &mut Corpus,
        mut observe: impl FnMut(&Progress) -> Result<()>,
    ) -> Result<Fitted> {
        self.train(client, corpus, &mut observe)
    }

    fn train(
        &self,
        client: &Client,
        corpus: &mut Corpus,
        observe: &mut dyn FnMut(&Progress) -> Result<()>,
    ) -> Result<Fitted> {
        check_settings(self)?;
        corpus.keep_to_vocabulary();
        if let Some(model) = &self.update {
            keep_to_model(corpus, model)?;
        }
        let saved = Checkpoint::to_resume(self)?;
        // A folder that cannot be written should not come to light after an hour.
        if let Some(path) = &self.checkpoint {
            callsheet_files::AtomicFile::create(path)?;
        }
        let vocabulary = self.vocabulary(corpus).cloned();
        let mut reporter = Reporter::new(self, client, vocabulary.clone(), observe);
        let counts = match self.method {
            Method::Streaming => streaming::train(self, client, corpus, saved, &mut reporter)?,
            Method::Langevin => langevin::train(self, client, corpus, saved, &mut reporter)?,
        };
        let (topics, words) = (self.topics, self.words(corpus));
        reporter.finish(Stored { topics, words, alpha: self.alpha(), eta: self.eta(), counts, vocabulary }.try_into()?)
    }

    pub(crate) fn alpha(&self) -> f64 {
        self.alpha.or(self.update.as_deref().map(TopicModel::alpha)).unwrap_or(1.0 / self.topics as f64)
    }

    pub(crate) fn eta(&self) -> f64 {
        self.eta.or(self.update.as_deref().map(TopicModel::eta)).unwrap_or(1.0 / self.topics as f64)
    }

    fn vocabulary<'a>(&'a self, corpus: &'a Corpus) -> Option<&'a Vocabulary> {
        corpus.vocabulary().or(self.update.as_deref().and_then(TopicModel::vocabulary))
    }

    /// The size of the model's vocabulary, as far as the corpus has been read.
    pub(crate) fn words(&self, corpus: &Corpus) -> usize {
        let unnamed = corpus.words().max(self.update.as_deref().map_or(0, TopicModel::words));
        self.vocabulary(corpus).map_or(unnamed, |vocabulary| vocabulary.words().len())
    }

    /// From the documents that had been learned at the last checkpoint, and those that have been now.
    pub(crate) fn is_checkpoint_due(&self, last: u64, now: u64) -> bool {
        let every = self.checkpoint_every.unwrap_or(CHECKPOINT_EVERY);
        self.checkpoint.is_some() && now / every > last / every
    }
}

/// Makes sure that an id is the same word in the corpus as in the model.
fn keep_to_model(corpus: &mut Corpus, model: &TopicModel) -> Result<()> {
    let problem = match (corpus.vocabulary(), model.vocabulary()) {
        (Some(new), Some(old)) if !new.words().starts_with(old.words()) => {
            "its vocabulary does not start with the model's words; read it by the model's, or add words only at its end"
        }
        (Some(_), None) => "it has a vocabulary, and the model knows only ids; give ids and counts alone",
        (None, Some(old)) => {
            corpus.know_only(old.words().len());
            return Ok(());
        }
        _ => return Ok(()),
    };
    Err(invalid(format!("{}: {problem}", corpus.description())))
}

pub(crate) fn check_model(topics: usize, alpha: f64, eta: f64) -> Result<()> {
    if !(1..=TOPICS_MAX).contains(&topics) {
        return Err(invalid(format!("there must be from 1 to {TOPICS_MAX} topics, not {topics}")));
    }
    match [("alpha", alpha), ("eta", eta)].into_iter().find(|&(_, prior)| !(prior > 0.0 && prior <= PRIOR_MAX)) {
        Some((name, prior)) => Err(invalid(format!("{name} must be above 0 and at most {PRIOR_MAX}, not {prior}"))),
        None => Ok(()),
    }
}

/// The workers, of which there is at least one, each with a memory limit above zero.
pub(crate) fn workers(client: &Client) -> Result<Vec<WorkerStatus>> {
    let mut workers = client.status().wait()?.workers;
    workers.retain(|worker| worker.state != "retiring");
    if workers.is_empty() {
        return Err(invalid("the cluster has no workers; start one with `callsheet worker`"));
    }
    // Far above any machine's, and still safe to add up.
    workers.iter_mut().filter(|worker| worker.memory_limit == 0).for_each(|worker| worker.memory_limit = 1 << 48);
    workers.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(workers)
}

/// Refuses settings that cannot work, as fitting would.
pub fn check_settings(lda: &Lda) -> Result<()> {
    check_model(lda.topics, lda.alpha(), lda.eta())?;
    let keeps = lda.checkpoint.is_some();
    let matches = lda.matching != Matching::None || lda.compares_merges;
    let model_topics = lda.update.as_deref().map_or(lda.topics, TopicModel::topics);
    let faults = [
        (model_topics != lda.topics, format!("the model to update has {model_topics} topics; ask for as many")),
        (lda.passes == Some(0), "passes must be 1 or more".into()),
        (lda.batch == Some(0), "a batch must have 1 document or more".into()),
        (lda.checkpoint_every == Some(0), "checkpoints must be 1 document or more apart".into()),
        (lda.sweeps.is_some_and(|n| !(1..=SWEEPS_MAX).contains(&n)), format!("sweeps must be from 1 to {SWEEPS_MAX}")),
        (
            matches && lda.topics > matching::TOPICS_MAX,
            format!("at most {} topics can be matched", matching::TOPICS_MAX),
        ),
    ];
    let own_settings = [
        (Method::Streaming, "synchronous", lda.is_synchronous),
        (Method::Streaming, "weights", lda.weights != Weights::default()),
        (Method::Streaming, "update", lda.update.is_some()),
        (Method::Langevin, "sweeps", lda.sweeps.is_some()),
        (Method::Langevin, "matching", lda.matching != Matching::None),
        (Method::Langevin, "compare_merges", lda.compares_merges),
        (Method::Langevin, "scratch", lda.scratch.is_some()),
    ];
    let misplaced = own_settings.map(|(method, name, is_set)| {
        (is_set && method != lda.method, format!("`{name}` is for the {method} method; choose that, or leave it out"))
    });
    let lacks_file = (lda.resumes || lda.checkpoint_every.is_some()) && !keeps;
    let all = faults.into_iter().chain(misplaced).chain([(lacks_file, "no checkpoint is named; give its file".into())]);
    all.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, problem): (_, String)| Err(invalid(problem)))
}
