//! Topic models: corpora from files or from Python's iterators, and the trainers.

use std::path::PathBuf;

use callsheet::files::{Envelope, Save};
use callsheet::learn::Model;
use callsheet::ndarray::ArrayView1;
use callsheet::topics::{Corpus, CorpusOptions, Document, Lda, StopWords, TopicModel, Vocabulary};
use callsheet::{Error, ErrorKind, Result};
use callsheet_topics::{CHECKPOINT_TAG, TAG, check_settings};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyString};

use crate::connection::Connection;
use crate::datasets::array;
use crate::errors::{blocking, is_interrupted};
use crate::fitted::{Fit, Fitted};

/// Read from the attributes of `callsheet.topics._corpus.Feed`. One of `path`, `texts` and `counts` is set.
#[derive(FromPyObject)]
struct Feed {
    path: Option<PathBuf>,
    texts: Option<Py<PyIterator>>,
    counts: Option<Py<PyIterator>>,
    words: Option<usize>,
    format: Option<String>,
    encoding: Option<String>,
    vocabulary: Option<Words>,
    stop_words: Option<Words>,
    min_documents: u64,
    max_words: usize,
}

#[derive(FromPyObject)]
enum Words {
    List(Vec<String>),
    /// A file or, for stop words, a language.
    Named(PathBuf),
}

/// Read from the attributes of `callsheet.topics.LDA`.
#[derive(FromPyObject)]
struct Settings {
    topics: usize,
    method: String,
    alpha: Option<f64>,
    eta: Option<f64>,
    seed: u64,
    passes: Option<u32>,
    batch_size: Option<usize>,
    synchronous: bool,
    weights: String,
    /// The model that `partial_fit` adds to.
    update: Option<Py<Fitted>>,
    checkpoint: Option<PathBuf>,
    checkpoint_every: Option<u64>,
    resume: bool,
    sweeps: Option<usize>,
    matching: String,
    compare_merges: bool,
    scratch: Option<PathBuf>,
}

impl Settings {
    fn update(&self) -> Result<Option<&TopicModel>> {
        self.update.as_ref().map(|fitted| fitted.get().get()).transpose()
    }

    fn to_lda(&self) -> Result<Lda> {
        let mut lda = Lda::new(self.topics)
            .with_method(self.method.parse()?)
            .with_seed(self.seed)
            .with_synchronous(self.synchronous)
            .with_weights(self.weights.parse()?)
            .with_resume(self.resume)
            .with_matching(self.matching.parse()?)
            .with_compare_merges(self.compare_merges);
        lda = self.update()?.cloned().into_iter().fold(lda, Lda::with_update);
        lda = self.alpha.into_iter().fold(lda, Lda::with_alpha);
        lda = self.eta.into_iter().fold(lda, Lda::with_eta);
        lda = self.passes.into_iter().fold(lda, Lda::with_passes);
        lda = self.batch_size.into_iter().fold(lda, Lda::with_batch_size);
        lda = self.checkpoint.iter().fold(lda, Lda::with_checkpoint);
        lda = self.checkpoint_every.into_iter().fold(lda, Lda::with_checkpoint_every);
        lda = self.sweeps.into_iter().fold(lda, Lda::with_sweeps);
        lda = self.scratch.iter().fold(lda, Lda::with_scratch);
        check_settings(&lda).map(|()| lda)
    }
}

impl Feed {
    fn open_for_training(mut self, update: Option<&TopicModel>) -> Result<Corpus> {
        let encoding = self.encoding.as_deref().map(str::parse).transpose()?;
        let stop_words = match self.stop_words.take() {
            None => StopWords::Detected,
            Some(Words::List(words)) => StopWords::List(words),
            Some(Words::Named(name)) => StopWords::named_encoded(name, encoding)?,
        };
        let options = CorpusOptions::new().with_min_documents(self.min_documents).with_max_words(self.max_words);
        let options = match self.vocabulary.take() {
            None => update.map_or(options.with_stop_words(stop_words), |model| CorpusOptions::like(model.vocabulary())),
            Some(Words::List(words)) => options.with_vocabulary(words.into_iter().collect()),
            Some(Words::Named(path)) => options.with_vocabulary(Vocabulary::read_encoded(path, encoding)?),
        };
        self.open(options)
    }

    fn open(self, mut options: CorpusOptions) -> Result<Corpus> {
        if let Some(format) = self.format {
            options = options.with_format(format.parse()?);
        }
        if let Some(encoding) = self.encoding {
            options = options.with_encoding(encoding.parse()?);
        }
        match (self.texts, self.counts) {
            (Some(texts), _) => Corpus::from_documents(documents(texts, texts_or_tokens), &options),
            (_, Some(counts)) => Corpus::from_counts(documents(counts, rows), self.words, &options),
            _ => Corpus::open(self.path.unwrap_or_default(), &options),
        }
    }
}

/// The documents of an iterator of chunks, each of which takes the GIL once.
fn documents<T: Send + 'static>(
    chunks: Py<PyIterator>,
    read: fn(&Bound<'_, PyAny>) -> PyResult<Vec<T>>,
) -> impl Iterator<Item = Result<T>> + Send {
    let next = move || Python::attach(|py| chunks.bind(py).clone().next().map(|chunk| read(&chunk?)));
    std::iter::from_fn(next).flat_map(|chunk| match chunk {
        Ok(documents) => documents.into_iter().map(Ok).collect(),
        Err(raised) => vec![Err(Error::new(ErrorKind::Invalid, raised.to_string()))],
    })
}

fn texts_or_tokens(chunk: &Bound<'_, PyAny>) -> PyResult<Vec<Document>> {
    let read = |document: Bound<'_, PyAny>| match document.is_instance_of::<PyString>() {
        true => document.extract().map(Document::Text),
        false => document.extract().map(Document::Tokens),
    };
    chunk.try_iter()?.map(|document| read(document?)).collect()
}

/// From each document's number of entries, and all their ids and counts.
fn rows(chunk: &Bound<'_, PyAny>) -> PyResult<Vec<Vec<(u32, u32)>>> {
    let (lengths, words, counts): (PyBuffer<u32>, PyBuffer<u32>, PyBuffer<u32>) = chunk.extract()?;
    let mut entries = words.to_vec(chunk.py())?.into_iter().zip(counts.to_vec(chunk.py())?);
    Ok(lengths.to_vec(chunk.py())?.into_iter().map(|length| entries.by_ref().take(length as usize).collect()).collect())
}

impl Fit for TopicModel {
    fn tag(&self) -> &'static str {
        TAG
    }

    fn envelope(&self) -> Result<Envelope> {
        Envelope::new(TAG, self)
    }

    fn describe(&self, attributes: &Bound<'_, PyDict>) -> PyResult<()> {
        attributes.set_item("topics", self.topics())?;
        attributes.set_item("alpha_", self.alpha())?;
        attributes.set_item("eta_", self.eta())?;
        attributes.set_item("n_features_in_", self.words())?;
        attributes.set_item("vocabulary_", self.vocabulary().map(Vocabulary::words))?;
        attributes.set_item("topic_tokens_", array(attributes.py(), ArrayView1::from(self.topic_tokens()))?)
    }

    fn model(&self) -> Option<&dyn Model> {
        None
    }
}

pub fn load(envelope: &Envelope) -> Option<Result<Fitted>> {
    let is_model = [TAG, CHECKPOINT_TAG].iter().any(|tag| callsheet_files::holds(envelope, tag));
    is_model.then(|| TopicModel::from_envelope(envelope).map(Fitted::new))
}

/// The functions of the topics library.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Topics;

#[pymethods]
impl Topics {
    /// The model, and the story of its run as JSON.
    #[staticmethod]
    fn fit(
        py: Python<'_>,
        link: &Connection,
        settings: Settings,
        corpus: Feed,
        test: Option<Feed>,
    ) -> PyResult<(Fitted, String)> {
        blocking(py, || {
            let (mut lda, mut corpus) = (settings.to_lda()?, corpus.open_for_training(settings.update()?)?);
            if let Some(test) = test {
                lda = lda.with_curve(true).with_test(&mut test.open(CorpusOptions::like(corpus.vocabulary()))?)?;
            }
            let go_on =
                |_: &_| if is_interrupted() { Err(Error::new(ErrorKind::Cancelled, "interrupted")) } else { Ok(()) };
            let fitted = lda.fit_with(&link.client(), &mut corpus, go_on)?;
            let notes = [&[corpus.description().to_owned()], &fitted.notes[..]].concat();
            let story = serde_json::json!({
                "tally": corpus.tally(), "notes": notes, "curve": fitted.curve, "seconds": fitted.seconds,
                "perplexity": fitted.perplexity,
            });
            Ok((Fitted::new(fitted.model), story.to_string()))
        })
    }

    #[staticmethod]
    fn transform<'py>(py: Python<'py>, fitted: &Fitted, corpus: Feed) -> PyResult<Bound<'py, PyAny>> {
        let mixtures = blocking(py, || {
            let model = fitted.get::<TopicModel>()?;
            model.predict(&mut corpus.open(CorpusOptions::like(model.vocabulary()))?)
        })?;
        array(py, mixtures.view())
    }

    #[staticmethod]
    fn predict_to(py: Python<'_>, fitted: &Fitted, corpus: Feed, path: PathBuf) -> PyResult<()> {
        blocking(py, || {
            let model = fitted.get::<TopicModel>()?;
            model.predict_to(&mut corpus.open(CorpusOptions::like(model.vocabulary()))?, path)
        })
    }

    #[staticmethod]
    fn perplexity(py: Python<'_>, fitted: &Fitted, corpus: Feed) -> PyResult<f64> {
        blocking(py, || {
            let model = fitted.get::<TopicModel>()?;
            model.perplexity(&mut corpus.open(CorpusOptions::like(model.vocabulary()))?)
        })
    }

    #[staticmethod]
    fn topic_words<'py>(py: Python<'py>, fitted: &Fitted) -> PyResult<Bound<'py, PyAny>> {
        array(py, blocking(py, || fitted.get::<TopicModel>()?.topic_words())?.view())
    }

    #[staticmethod]
    fn top_words(py: Python<'_>, fitted: &Fitted, count: usize) -> PyResult<Vec<Vec<(String, f64)>>> {
        blocking(py, || Ok(fitted.get::<TopicModel>()?.top_words(count)))
    }

    #[staticmethod]
    fn match_topics(py: Python<'_>, fitted: &Fitted, reference: &Fitted, matching: &str) -> PyResult<Vec<usize>> {
        blocking(py, || fitted.get::<TopicModel>()?.match_topics(reference.get()?, matching.parse()?))
    }
}
