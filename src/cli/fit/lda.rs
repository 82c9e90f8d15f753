//! `callsheet fit lda`, and `callsheet predict` for its models.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use callsheet_files::AtomicFile;
use indicatif::ProgressBar;
use serde_json::json;

use crate::cli::figures::Figures;
use crate::cli::job::{self, check_output, check_spares, invalid, note};
use crate::cli::{ClusterChoice, output, predict};
use crate::files::{Compression, Encoding, Envelope, Save, TableWriter};
use crate::topics::{
    Corpus, CorpusOptions, Fitted, Format, Lda, Matching, Method, Progress, StopWords, TopicModel, Vocabulary, Weights,
};
use crate::{Error, Result};

pub const TAG: &str = callsheet_topics::TAG;
pub const CHECKPOINT_TAG: &str = callsheet_topics::CHECKPOINT_TAG;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// LDA-C, UCI docword, Matrix Market or text, plain or gzipped; a folder of text files; or - for standard input
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The number of topics
    #[arg(long, value_name = "K", required_unless_present = "update")]
    topics: Option<usize>,
    /// streaming or langevin
    #[arg(long, default_value = "streaming")]
    method: Method,
    /// The prior of each topic in a document [default: 1/K]
    #[arg(long, value_name = "A")]
    alpha: Option<f64>,
    /// The prior of each word in a topic [default: 1/K]
    #[arg(long, value_name = "E")]
    eta: Option<f64>,
    /// The seed of the first topics, and of the chains
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// How often to go over the corpus [default: 1 for streaming, 3 to 30 for langevin]
    #[arg(long, value_name = "N")]
    passes: Option<u32>,
    /// The documents in one task or step [default: suited to the corpus]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// Score the topics on another corpus
    #[arg(long, value_name = "FILE")]
    test: Option<PathBuf>,
    /// Save the model, for `callsheet predict`
    #[arg(long, value_name = "MODEL")]
    out: Option<PathBuf>,
    /// Compress the saved model
    #[arg(long, requires = "out")]
    compress: bool,
    /// Write the probability of each word in each topic, as .npy or CSV
    #[arg(long, value_name = "FILE.npy")]
    out_topics: Option<PathBuf>,
    /// Write the perplexity against the training seconds as it goes, as CSV
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// How many words to show of each topic
    #[arg(long, value_name = "N", default_value = "10")]
    top_words: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterChoice,

    /// ldac, docword, matrix-market or text [default: detected]
    #[arg(long, help_heading = "Reading")]
    format: Option<Format>,
    /// That of all the files, such as windows-1252 [default: as a byte-order mark says, or else utf-8]
    #[arg(long, help_heading = "Reading")]
    encoding: Option<Encoding>,
    /// The words, one on each line, in the order of their ids. Of a text, only these are kept
    #[arg(long, value_name = "FILE", help_heading = "Reading")]
    vocabulary: Option<PathBuf>,
    /// Words to leave out of a text: a file, a language such as de, or none [default: English and the text's own]
    #[arg(long, value_name = "WHICH", conflicts_with = "vocabulary", help_heading = "Reading")]
    stop_words: Option<String>,
    /// Leave out of a text the words that occur in fewer documents
    #[arg(long, value_name = "N", default_value = "2", conflicts_with = "vocabulary", help_heading = "Reading")]
    min_documents: u64,
    /// Keep at most this many of a text's words
    #[arg(long, value_name = "N", default_value = "100000", conflicts_with = "vocabulary", help_heading = "Reading")]
    max_words: usize,

    /// Merge batches in rounds, and not as they arrive, so that a run can be repeated exactly
    #[arg(long, help_heading = "Streaming")]
    synchronous: bool,
    /// What a word weighs in a topic: its posterior's mean, or the geometric one as published
    #[arg(long, default_value = "mean", help_heading = "Streaming")]
    weights: Weights,
    /// Add the documents to this model, which gives the topics, the priors and the words. --out may be the same file
    #[arg(long, value_name = "MODEL", requires = "out", help_heading = "Streaming")]
    #[arg(conflicts_with_all = ["stop_words", "min_documents", "max_words"])]
    update: Option<PathBuf>,

    /// Keep the topics and the run's position here. It opens as a model [default: MODEL.checkpoint, with an --out]
    #[arg(long, value_name = "FILE", help_heading = "Checkpoints")]
    checkpoint: Option<PathBuf>,
    /// The documents between checkpoints [default: 100000]
    #[arg(long, value_name = "N", help_heading = "Checkpoints")]
    checkpoint_every: Option<u64>,
    /// Go on from the checkpoint, given the same corpus
    #[arg(long, help_heading = "Checkpoints")]
    resume: bool,

    /// The sampler's sweeps over a batch in each step [default: 6]
    #[arg(long, value_name = "N", help_heading = "Langevin")]
    sweeps: Option<usize>,
    /// How a chain's topics are paired with the global ones before a merge: none, greedy or optimal
    #[arg(long, default_value = "none", help_heading = "Langevin")]
    matching: Matching,
    /// Score a plain and a matched merge side by side at every round
    #[arg(long, help_heading = "Langevin")]
    compare_merges: bool,
    /// Where what does not fit in memory is paged, on each machine [default: the temporary folder]
    #[arg(long, value_name = "FOLDER", help_heading = "Langevin")]
    scratch: Option<PathBuf>,
}

impl Options {
    fn checkpoint(&self) -> Option<PathBuf> {
        let is_file = |out: &&PathBuf| out.metadata().map_or(true, |existing| existing.is_file());
        let out = self.out.as_ref().filter(is_file);
        self.checkpoint.clone().or_else(|| out.map(|out| out.with_added_extension("checkpoint")))
    }

    fn settings(&self, update: Option<TopicModel>) -> Lda {
        let mut lda = Lda::new(self.topics.or(update.as_ref().map(TopicModel::topics)).unwrap_or_default())
            .with_method(self.method)
            .with_seed(self.seed)
            .with_curve(self.log.is_some())
            .with_synchronous(self.synchronous)
            .with_weights(self.weights)
            .with_resume(self.resume)
            .with_matching(self.matching)
            .with_compare_merges(self.compare_merges);
        lda = update.into_iter().fold(lda, Lda::with_update);
        lda = self.alpha.into_iter().fold(lda, Lda::with_alpha);
        lda = self.eta.into_iter().fold(lda, Lda::with_eta);
        lda = self.passes.into_iter().fold(lda, Lda::with_passes);
        lda = self.batch_size.into_iter().fold(lda, Lda::with_batch_size);
        lda = self.checkpoint().into_iter().fold(lda, Lda::with_checkpoint);
        lda = self.checkpoint_every.into_iter().fold(lda, Lda::with_checkpoint_every);
        lda = self.sweeps.into_iter().fold(lda, Lda::with_sweeps);
        self.scratch.clone().into_iter().fold(lda, Lda::with_scratch)
    }

    fn reading(&self, like_model: Option<CorpusOptions>) -> Result<CorpusOptions> {
        let stop_words = self
            .stop_words
            .as_ref()
            .map_or(Ok(StopWords::Detected), |name| StopWords::named_encoded(name, self.encoding))?;
        let mut options =
            like_model.filter(|_| self.vocabulary.is_none()).unwrap_or_default().with_stop_words(stop_words);
        options = options.with_min_documents(self.min_documents).with_max_words(self.max_words);
        options = self.format.into_iter().fold(options, CorpusOptions::with_format);
        let vocabulary =
            self.vocabulary.as_ref().map(|path| Vocabulary::read_encoded(path, self.encoding)).transpose()?;
        Ok(encoded(vocabulary.into_iter().fold(options, CorpusOptions::with_vocabulary), self.encoding))
    }

    /// Refuses, before any work is done, an output that cannot be written or would replace another file of the run.
    fn check_outputs(&self) -> Result<()> {
        let outputs = [self.out.clone(), self.out_topics.clone(), self.log.clone(), self.checkpoint()];
        let outputs: Vec<_> = outputs.into_iter().flatten().collect();
        for (place, output) in outputs.iter().enumerate() {
            check_output(output, &self.file, self.json)?;
            let others = [self.test.clone(), self.vocabulary.clone(), self.stop_words.clone().map(PathBuf::from)];
            others.iter().flatten().try_for_each(|input| check_spares(output, input))?;
            if self.out.as_ref() != Some(output) {
                self.update.iter().try_for_each(|model| check_spares(output, model))?;
            }
            if output.is_dir() {
                return Err(invalid(format!("{} is a folder; name a file", output.display())));
            }
            if outputs[..place].contains(output) {
                return Err(invalid(format!("{} is named for two outputs; give each its own", output.display())));
            }
        }
        if self.file == Path::new("-") && [&self.test, &self.vocabulary].contains(&&Some(self.file.clone())) {
            return Err(invalid("standard input can be read only once; name a file"));
        }
        let mut matrix = self.out_topics.iter().filter(|path| *path != Path::new("-") && !path.exists());
        matrix.try_for_each(|path| TableWriter::create(path, &[""]).map(drop))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let update = options.update.as_ref().map(TopicModel::load).transpose()?;
    let like_model = update.as_ref().map(|model| CorpusOptions::like(model.vocabulary()));
    let mut lda = options.settings(update);
    callsheet_topics::check_settings(&lda)?;
    options.check_outputs()?;
    let mut corpus = Corpus::open(&options.file, &options.reading(like_model)?)?;
    note(corpus.description());
    if let Some(path) = &options.test {
        lda = lda.with_test(&mut Corpus::open(
            path,
            &encoded(CorpusOptions::like(corpus.vocabulary()), options.encoding),
        )?)?;
    } else if options.log.is_some() || options.compare_merges {
        note("without --test, perplexities are those of the first 200 training documents");
    }
    let mut log = options.log.as_deref().map(|path| Log::create(path, options.compare_merges)).transpose()?;
    let client = job::connect(&options.cluster)?;
    let (spinner, mut score) = (ProgressBar::new_spinner(), String::new());
    let fitted = lda.fit_with(&client, &mut corpus, |progress| {
        if let Some(perplexity) = progress.perplexity {
            score = format!(", perplexity {perplexity:.0}");
            log.iter_mut().try_for_each(|log| log.write(progress, perplexity))?;
        }
        let of_all = progress.documents_in_all.map(|all| format!(" of {all}")).unwrap_or_default();
        spinner.set_message(format!("{}{of_all} documents{score}", progress.documents));
        Ok(())
    });
    spinner.finish_and_clear();
    let fitted = fitted?;
    fitted.notes.iter().for_each(note);
    note_skipped(&corpus, "skipped");
    let compression = if options.compress { Compression::Deflate } else { Compression::None };
    if let Some(path) = &options.out {
        fitted.model.save(path, compression)?;
    }
    log.map(Log::finish).transpose()?;
    if let Some(path) = &options.out_topics {
        fitted.model.write_topic_words(path)?;
    }
    if options.out_topics.as_deref() == Some(Path::new("-")) {
        return Ok(());
    }
    print(options, &fitted, &corpus)
}

fn encoded(options: CorpusOptions, encoding: Option<Encoding>) -> CorpusOptions {
    encoding.into_iter().fold(options, CorpusOptions::with_encoding)
}

fn note_skipped(corpus: &Corpus, fate_of_empty: &str) {
    let tally = corpus.tally();
    if tally.empty_documents > 0 {
        note(format!("{} of {} documents have no known word: {fate_of_empty}", tally.empty_documents, tally.documents));
    }
    if tally.unknown_words > 0 {
        let all = tally.tokens + tally.unknown_words;
        note(format!("{} of {all} tokens are not in the vocabulary: skipped", tally.unknown_words));
    }
}

fn print(options: &Options, fitted: &Fitted, corpus: &Corpus) -> Result<()> {
    let (model, tally) = (&fitted.model, corpus.tally());
    let all: f64 = model.topic_tokens().iter().sum();
    let shares: Vec<f64> = model.topic_tokens().iter().map(|tokens| tokens / all).collect();
    let only_words = |best: Vec<(String, f64)>| best.into_iter().map(|(word, _)| word).collect::<Vec<_>>();
    let top_words: Vec<_> = model.top_words(options.top_words).into_iter().map(only_words).collect();
    if !options.json {
        let row =
            |topic: usize| [topic.to_string(), format!("{:4.1}%", 100.0 * shares[topic]), top_words[topic].join(" ")];
        output::table(["TOPIC", "SHARE", "WORDS"], (0..model.topics()).map(row))?;
        output::line("")?;
    }
    let mut figures = Figures::default();
    figures.set("method", options.method.to_string());
    figures.set("topics", model.topics());
    figures.set("words", model.words());
    figures.set("alpha", model.alpha());
    figures.set("eta", model.eta());
    figures.set("documents", tally.documents - tally.empty_documents);
    figures.set("tokens", tally.tokens);
    figures.set_json("empty_documents", tally.empty_documents);
    figures.set_json("unknown_words", tally.unknown_words);
    figures.set("seconds", (fitted.seconds * 1e3).round() / 1e3);
    if let Some(perplexity) = fitted.perplexity {
        figures.set("perplexity", perplexity);
    }
    figures.set_json("topic_tokens", model.topic_tokens());
    figures.set_json("top_words", top_words);
    if options.compare_merges {
        let merges: Vec<_> = fitted.curve.iter().filter_map(|point| point.merges).collect();
        let rows = (1..).zip(&merges).map(|(round, of): (u32, _)| {
            vec![round.to_string(), format!("{:.1}", of.plain), format!("{:.1}", of.matched), of.renumbered.to_string()]
        });
        figures.table(&["ROUND", "PLAIN", "MATCHED", "RENUMBERED"], rows);
        figures.set_json("merges", json!(merges));
    }
    figures.print(options.json)
}

/// Written a line at a time, so that it can be followed, and outlives a run that is stopped.
struct Log<'a> {
    sink: Sink,
    path: &'a Path,
    has_merges: bool,
}

enum Sink {
    File(File),
    /// Nothing can be appended to one, so it appears at the end.
    Object(AtomicFile),
}

impl<'a> Log<'a> {
    fn create(path: &'a Path, has_merges: bool) -> Result<Self> {
        let sink = if callsheet_storage::is_url(path) {
            Sink::Object(AtomicFile::create(path)?)
        } else {
            let file = File::create(if path == Path::new("-") { Path::new("/dev/stdout") } else { path });
            Sink::File(file.map_err(|error| cannot_write(path, error))?)
        };
        let mut log = Self { sink, path, has_merges };
        log.line(format!("seconds,perplexity,documents{}", if has_merges { ",plain,matched,renumbered" } else { "" }))?;
        Ok(log)
    }

    fn write(&mut self, progress: &Progress, perplexity: f64) -> Result<()> {
        let merges = match progress.merges {
            Some(of) => format!(",{:.3},{:.3},{}", of.plain, of.matched, of.renumbered),
            None if self.has_merges => ",,,".into(),
            None => String::new(),
        };
        self.line(format!("{:.4},{perplexity:.3},{}{merges}", progress.seconds, progress.documents))
    }

    fn line(&mut self, text: String) -> Result<()> {
        match &mut self.sink {
            Sink::File(file) => {
                file.write_all((text + "\n").as_bytes()).map_err(|error| cannot_write(self.path, error))
            }
            Sink::Object(object) => Ok(writeln!(object, "{text}")?),
        }
    }

    fn finish(self) -> Result<()> {
        if let Sink::Object(object) = self.sink { object.commit() } else { Ok(()) }
    }
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::from(error).context(format!("cannot write {}", path.display()))
}

/// It needs no cluster: the documents stream through this process's threads.
pub fn predict(envelope: &Envelope, options: &predict::Options) -> Result<()> {
    let model = TopicModel::from_envelope(envelope).map_err(|error| error.context(options.model.display()))?;
    let reading = encoded(CorpusOptions::like(model.vocabulary()), options.job.reading.options().encoding);
    let mut corpus = Corpus::open(&options.job.file, &reading)?;
    predict::unless_closed(if options.job.json {
        print_mixtures(&model, &mut corpus)
    } else {
        model.predict_to(&mut corpus, options.out.as_deref().unwrap_or(Path::new("-")))
    })?;
    note_skipped(&corpus, "they have equal shares");
    Ok(())
}

fn print_mixtures(model: &TopicModel, corpus: &mut Corpus) -> Result<()> {
    let (mut output, mut before) = (BufWriter::new(io::stdout().lock()), "");
    write!(output, r#"{{"columns":{},"predictions":["#, json!(callsheet_topics::topic_names(model)))?;
    model.predict_blocks(corpus, |block| {
        let mut write = |row: Vec<f64>| write!(output, "{}{}", std::mem::replace(&mut before, ","), json!(row));
        Ok(block.outer_iter().try_for_each(|row| write(row.to_vec()))?)
    })?;
    let tally = corpus.tally();
    let (rows, empty, unknown) = (tally.documents, tally.empty_documents, tally.unknown_words);
    writeln!(output, r#"],"rows":{rows},"empty_documents":{empty},"unknown_words":{unknown}}}"#)?;
    Ok(output.flush()?)
}
