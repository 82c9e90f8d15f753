//! Both topic trainers: their quality on KOS and on planted topics, and their scaling on a generated corpus.

use std::fmt::Write as _;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use callsheet::prelude::*;
use callsheet::topics::{Corpus, CorpusOptions, Fitted, Lda, Matching, Method, TopicModel, Weights};
use callsheet::{LocalClusterBuilder, Result};
use callsheet_os::usage::Resident;
use callsheet_topics::Planted;
use clap::ValueEnum;

use super::footprint::memory_bytes;
use super::{Bench, Figures, check, repeat};

const WORDS: usize = 100_000;
const DOCUMENT_TOKENS: usize = 50;
const TEST_DOCUMENTS: u64 = 1000;

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Topics")]
#[group(id = "topics")]
pub struct Options {
    /// The parts to run [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    parts: Vec<Part>,
    /// The size of the generated corpus
    #[arg(long, value_name = "N", default_value = "1000000", value_parser = clap::value_parser!(u64).range(1000..))]
    documents: u64,
    /// Langevin's passes over it, when it is timed in memory
    #[arg(long, value_name = "N", default_value = "2")]
    passes: u32,
    /// UCI's docword.kos.txt.gz [default: in the corpus folder of $CALLSHEET_DATA]
    #[arg(long, value_name = "FILE")]
    kos: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Held-out perplexity and time on KOS, with 50 topics
    Kos,
    /// Recovery of 20 planted topics, and of a shuffled model's order
    Planted,
    /// Streaming with one worker and two, and its memory
    Streaming,
    /// Langevin with one worker and two, and with 100 topics and 1,000
    Langevin,
    /// Langevin with a model of four times the workers' memory limit
    Paged,
}

pub fn run(options: &Options, figures: &mut Figures) -> Result<()> {
    let generated = Generated { documents: options.documents, folder: tempfile::tempdir()? };
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        match part {
            Part::Kos => kos(options, figures),
            Part::Planted => planted(figures),
            Part::Streaming => streaming(&generated, figures),
            Part::Langevin => langevin(&generated, options.passes, figures),
            Part::Paged => paged(&generated, figures),
        }?;
    }
    Ok(())
}

fn corpus_of(documents: Vec<Vec<(u32, u32)>>, words: usize) -> Result<Corpus> {
    Corpus::from_counts(documents.into_iter().map(Ok), Some(words), &CorpusOptions::new())
}

/// Every tenth document is held out.
fn kos(options: &Options, figures: &mut Figures) -> Result<()> {
    let usual = std::env::var_os("CALLSHEET_DATA").map(|data| Path::new(&data).join("corpus/docword.kos.txt.gz"));
    let Some(path) = options.kos.clone().or(usual) else {
        tracing::warn!("KOS is left out: neither --kos nor CALLSHEET_DATA says where it is");
        return Ok(());
    };
    let (mut whole, mut train, mut test) = (Corpus::open(path, &CorpusOptions::new())?, Vec::new(), Vec::new());
    for (index, document) in whole.by_ref().enumerate() {
        if index % 10 == 9 { &mut test } else { &mut train }.push(document?);
    }
    let lda = Lda::new(50).with_alpha(0.1).with_eta(0.01).with_test(&mut corpus_of(test, whole.words())?)?;
    let Bench { client, .. } = &Bench::warm()?;
    for (name, lda) in [
        ("streaming", lda.clone().with_batch_size(256)),
        ("streaming_5_passes", lda.clone().with_batch_size(256).with_passes(5)),
        ("streaming_geometric", lda.clone().with_batch_size(256).with_weights(Weights::Geometric)),
        ("langevin", lda.clone().with_method(Method::Langevin)),
        ("langevin_10_passes", lda.with_method(Method::Langevin).with_passes(10)),
    ] {
        let mut seeds = 0..;
        let [perplexity, seconds] = repeat(|| {
            let seeded = lda.clone().with_seed(seeds.next().unwrap_or_default());
            let fitted = seeded.fit(client, &mut corpus_of(train.clone(), whole.words())?)?;
            Ok([fitted.perplexity.unwrap_or(f64::NAN), fitted.seconds])
        })?;
        figures.set(&format!("kos_{name}_perplexity"), perplexity);
        figures.set(&format!("kos_{name}_s"), seconds);
    }
    Ok(())
}

fn planted(figures: &mut Figures) -> Result<()> {
    let (topics, words) = (20, 5000);
    let (planted, Bench { client, .. }) = (Planted::new(topics, words, 1), &Bench::warm()?);
    for method in [Method::Streaming, Method::Langevin] {
        let mut corpus = corpus_of((0..10_000).map(|number| planted.document(number, 80)).collect(), words)?;
        let model = Lda::new(topics).with_method(method).fit(client, &mut corpus)?.model;
        figures.set(&format!("planted_{method}_worst_overlap"), planted.worst_overlap(&model)?);
        let order: Vec<usize> = (0..topics).map(|topic| (7 * topic + 3) % topics).collect();
        let copy = TopicModel::from_counts(model.topic_words()?.select(Axis(0), &order).view(), 1.0, 1.0)?;
        for matching in [Matching::Greedy, Matching::Optimal] {
            figures.set(
                &format!("planted_{method}_{matching}_match_is_exact"),
                copy.match_topics(&model, matching)? == order,
            );
        }
    }
    Ok(())
}

/// Documents from 100 topics, in LDA-C files that are written at first use.
struct Generated {
    documents: u64,
    folder: tempfile::TempDir,
}

struct Measured {
    fitted: Fitted,
    tokens: u64,
    /// The highest of any worker, and the sum of each process's highest, this one's included.
    worker_bytes: u64,
    all_bytes: u64,
}

impl Generated {
    fn file(&self, numbers: std::ops::Range<u64>) -> Result<Corpus> {
        let path = self.folder.path().join(format!("{}-{}.ldac", numbers.start, numbers.end));
        if !path.exists() {
            let (planted, mut file) = (Planted::new(100, WORDS, 1), BufWriter::new(std::fs::File::create(&path)?));
            for number in numbers {
                let entries = planted.document(number, DOCUMENT_TOKENS);
                let mut line = entries.len().to_string();
                entries.iter().for_each(|(word, count)| _ = write!(line, " {word}:{count}"));
                writeln!(file, "{line}")?;
            }
            file.flush()?;
        }
        Corpus::open(path, &CorpusOptions::new().with_vocabulary((0..WORDS).map(|word| word.to_string()).collect()))
    }

    /// Fits the first documents, on a fresh cluster. The time includes reading them.
    fn fit(&self, lda: Lda, documents: u64, cluster: LocalClusterBuilder) -> Result<Measured> {
        let lda = lda.with_test(&mut self.file(self.documents..self.documents + TEST_DOCUMENTS)?)?;
        let (mut corpus, cluster, mut own_bytes) =
            (self.file(0..documents)?, cluster.with_threads_per_worker(1).start()?, 0);
        let client = cluster.client()?;
        let fitted = lda.fit_with(&client, &mut corpus, |_| {
            own_bytes = own_bytes.max(memory_bytes(std::process::id(), Resident::Now)?);
            Ok(())
        })?;
        let (tokens, learned) = (corpus.tally().tokens, fitted.model.topic_tokens().iter().sum::<f64>());
        check((learned / tokens as f64 - 1.0).abs() < 0.01, "the count of tokens")?;
        let status = client.status().wait()?;
        let peaks =
            status.workers.iter().map(|worker| memory_bytes(worker.pid, Resident::Peak)).collect::<Result<Vec<_>>>()?;
        let all_bytes = peaks.iter().sum::<u64>() + own_bytes + memory_bytes(status.scheduler_pid, Resident::Peak)?;
        Ok(Measured { fitted, tokens, worker_bytes: peaks.into_iter().max().unwrap_or_default(), all_bytes })
    }

    /// Sets the figures of 100 topics on one worker and on two, and returns the second run.
    fn scale(&self, method: Method, passes: u32, figures: &mut Figures) -> Result<Measured> {
        let lda = Lda::new(100).with_method(method).with_passes(passes);
        let one = self.fit(lda.clone(), self.documents, LocalCluster::builder().with_n_workers(1))?;
        let two = self.fit(lda, self.documents, LocalCluster::builder())?;
        one.set(&format!("{method}_1_worker"), figures);
        two.set(&format!("{method}_2_workers"), figures);
        figures.set(&format!("{method}_speedup"), one.fitted.seconds / two.fitted.seconds);
        Ok(two)
    }
}

impl Measured {
    fn set(&self, name: &str, figures: &mut Figures) {
        figures.set(&format!("{name}_s"), self.fitted.seconds);
        figures.set(&format!("{name}_perplexity"), self.fitted.perplexity);
    }

    fn token_ns(&self) -> f64 {
        self.fitted.seconds * 1e9 / self.tokens as f64
    }
}

fn streaming(corpus: &Generated, figures: &mut Figures) -> Result<()> {
    // First, or this process would still hold the memory of the longer runs.
    let quarter = corpus.fit(Lda::new(100), corpus.documents / 4, LocalCluster::builder())?;
    let whole = corpus.scale(Method::Streaming, 1, figures)?;
    figures.set_against("streaming_bytes", whole.all_bytes as f64, "quarter_corpus_bytes", quarter.all_bytes as f64);
    Ok(())
}

fn langevin(corpus: &Generated, passes: u32, figures: &mut Figures) -> Result<()> {
    let few = corpus.scale(Method::Langevin, passes, figures)?;
    let lda = Lda::new(1000).with_method(Method::Langevin).with_passes(passes);
    let many = corpus.fit(lda, corpus.documents, LocalCluster::builder())?;
    many.set("langevin_1000_topics", figures);
    figures.set_against("langevin_1000_topics_token_ns", many.token_ns(), "100_topics_token_ns", few.token_ns());
    Ok(())
}

fn paged(corpus: &Generated, figures: &mut Figures) -> Result<()> {
    let model_bytes = (1000 * WORDS * size_of::<f32>()) as u64;
    let cluster = LocalCluster::builder().with_memory_limit(model_bytes / 4);
    let run = corpus.fit(Lda::new(1000).with_method(Method::Langevin).with_passes(1), corpus.documents, cluster)?;
    run.set("paged", figures);
    figures.set("paged_model_bytes", model_bytes);
    figures.set_against("paged_worker_bytes", run.worker_bytes as f64, "memory_limit", model_bytes as f64 / 4.0);
    Ok(())
}
