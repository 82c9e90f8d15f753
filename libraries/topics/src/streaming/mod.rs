//! Streaming variational Bayes (SDA-Bayes): the posterior so far is the prior of each batch.
//!
//! The counts live in a key-value table, a row to a word. This driver reads the stream, keeps each topic's total, and
//! knows which documents have been merged.

mod budget;
pub mod merged;
pub mod posterior;
pub mod start;
mod tasks;

use std::sync::{Arc, LazyLock, PoisonError, RwLock, mpsc};
use std::thread::{Scope, ScopedJoinHandle};

use callsheet::{Client, Durability, Error, Result};
use callsheet_tables::{Initial, KeyValueTable, Solver, TableOptions};

use self::budget::Budget;
use self::merged::{Contribution, Merged, Place};
use self::posterior::Prior;
use self::tasks::Topics;
use crate::bits::WordSet;
use crate::checkpoint::{Checkpoint, Fingerprint};
use crate::documents::Documents;
use crate::lda::workers;
use crate::progress::Reporter;
use crate::sparse::Counts;
use crate::{Corpus, Lda, invalid};

/// A batch on its way through the cluster.
#[derive(Clone)]
struct Job {
    place: Place,
    documents: Arc<Documents>,
    /// What it added in the last pass.
    earlier: Arc<Counts>,
    pass: u32,
}

type Outcome = (Job, Result<Counts>);

struct Run<'a, 'b, 'scope, 'env> {
    lda: &'env Lda,
    topics: &'env Topics,
    scope: &'scope Scope<'scope, 'env>,
    /// Held for reading by each merge, and for writing while a checkpoint copies the table.
    gate: &'env RwLock<()>,
    reporter: &'a mut Reporter<'b>,
    budget: Budget,
    merged: Merged,
    totals: Vec<f64>,
    /// The size of the vocabulary so far, and the words that the table may have.
    words: usize,
    stored: WordSet,
    outcomes: (mpsc::Sender<Outcome>, mpsc::Receiver<Outcome>),
    in_flight: usize,
    /// The merged documents at the last checkpoint, and the thread that may still be writing it.
    checkpointed: u64,
    writer: Option<ScopedJoinHandle<'scope, Result<()>>>,
}

pub fn train(
    lda: &Lda,
    client: &Client,
    corpus: &mut Corpus,
    saved: Option<Checkpoint>,
    reporter: &mut Reporter,
) -> Result<Counts> {
    let workers = workers(client)?;
    let budget = Budget::new(lda, &workers);
    budget.check_model(corpus.declared_words().unwrap_or_default())?;
    // An update's checkpoint has the model's counts in it.
    let first = saved.as_ref().map(|saved| &saved.counts).or(lda.update.as_ref().map(|model| model.frozen().counts));
    budget.check_model(first.map_or(0, |counts| counts.words().len()))?;
    let options = TableOptions::new().with_name("topics").with_solver(Solver::Add).with_initial(Initial::Constant(0.0));
    let keeper = client.with_durability(Durability::Logged);
    let topics = Topics { client: client.clone(), table: KeyValueTable::create(&keeper, lda.topics, &options)? };
    let (mut totals, mut stored) = (vec![0.0; lda.topics], WordSet::default());
    if let Some(counts) = first {
        topics.merge(counts, &Counts::default())?;
        counts.add_to(&mut totals, 1.0);
        stored.extend(counts.words().iter().copied());
    }
    let merged = saved.and_then(|saved| saved.merged);
    reporter.notes.extend(merged.as_ref().map(|merged| format!("resumed after {} documents", merged.documents)));
    let merged = merged.unwrap_or_default();
    let gate = RwLock::new(());
    std::thread::scope(|scope| {
        let mut run = Run {
            lda,
            topics: &topics,
            scope,
            gate: &gate,
            reporter,
            budget,
            checkpointed: merged.documents,
            merged,
            totals,
            words: 0,
            stored,
            outcomes: mpsc::channel(),
            in_flight: 0,
            writer: None,
        };
        let batches = run.first_pass(corpus)?;
        for pass in 2..=lda.passes.unwrap_or(1) {
            run.later_pass(pass, &batches)?;
        }
        run.finish(corpus)
    })
}

impl Run<'_, '_, '_, '_> {
    /// Reads the stream, and returns its batches if there is to be another pass.
    fn first_pass(&mut self, corpus: &mut Corpus) -> Result<Vec<Job>> {
        let (resumed, passes) = (self.merged.clone(), self.lda.passes.unwrap_or(1));
        let (mut kept, mut kept_entries) = (Vec::new(), 0);
        let (mut position, mut fingerprint) = (0, Fingerprint::default());
        loop {
            let (start, mut documents, mut words, mut distinct) =
                (position, Documents::default(), WordSet::default(), 0);
            let (was_merged, known_end) = (resumed.has(start), resumed.contributions.get(&start).map(|old| old.end));
            while let Some(entries) = corpus.next_document()? {
                position += 1;
                fingerprint.add(entries);
                self.reporter.see(entries);
                if position == resumed.furthest.0 && fingerprint != resumed.furthest.1 {
                    return Err(other_stream(corpus, position));
                }
                if !entries.is_empty() {
                    distinct += entries.iter().filter(|&&(word, _)| words.insert(word)).count();
                    documents.push(entries.iter().copied());
                }
                let is_full = || self.budget.is_full(start, documents.len(), documents.words.len(), distinct);
                if known_end.map_or_else(|| resumed.has(position) != was_merged || is_full(), |end| position == end) {
                    break;
                }
            }
            if position == start {
                break;
            }
            self.words = self.lda.words(corpus);
            self.stored.add_all(&words);
            self.budget.check_model(self.stored.shared_with(&self.stored) as usize)?;
            let place = Place { documents: start..position, fingerprint };
            let job = Job { place, documents: Arc::new(documents), earlier: Arc::default(), pass: 1 };
            if passes > 1 {
                kept_entries += job.documents.words.len();
                check_kept(kept_entries)?;
                kept.push(job.clone());
            }
            if !was_merged {
                self.dispatch(job)?;
            }
        }
        if position < resumed.furthest.0 {
            return Err(other_stream(corpus, resumed.furthest.0));
        }
        self.reporter.now.documents_in_all = Some(position * u64::from(passes));
        Ok(kept)
    }

    fn later_pass(&mut self, pass: u32, batches: &[Job]) -> Result<()> {
        self.wait_until_in_flight(0)?;
        for job in batches {
            if let Some(last) =
                self.merged.contributions.get(&job.place.documents.start).filter(|last| last.passes < pass)
            {
                self.dispatch(Job { earlier: Arc::clone(&last.counts), pass, ..job.clone() })?;
            }
        }
        Ok(())
    }

    /// Waits for a slot, and only then reads the totals and starts the batch.
    fn dispatch(&mut self, job: Job) -> Result<()> {
        // The first batch goes alone: tasks that shared no topics would number them differently.
        let slots = if self.totals.iter().all(|&total| total == 0.0) { 1 } else { self.budget.slots };
        if !self.lda.is_synchronous {
            self.wait_until_in_flight(slots - 1)?;
        } else if self.in_flight >= slots {
            self.wait_until_in_flight(0)?;
        }
        if self.in_flight == 0 || !self.lda.is_synchronous {
            self.checkpoint_if_due()?;
            self.report_if_due()?;
        }
        let (lda, topics, gate, outcomes) = (self.lda, self.topics, self.gate, self.outcomes.0.clone());
        let seed = lda.seed ^ job.place.documents.start.rotate_left(32);
        let (alpha, eta, totals) = (lda.alpha(), lda.eta(), self.totals.clone());
        let prior = Prior { alpha, eta, weights: lda.weights, seed, words: self.words, totals };
        std::thread::Builder::new().spawn_scoped(self.scope, move || {
            let mut outcome = topics.learn(&job.documents, &prior, &job.earlier);
            let _merging = gate.read().unwrap_or_else(PoisonError::into_inner);
            if !lda.is_synchronous {
                outcome = outcome.and_then(|counts| topics.merge(&counts, &job.earlier).map(|()| counts));
            }
            // Nobody listens after another batch has failed.
            let _ = outcomes.send((job, outcome));
        })?;
        self.in_flight += 1;
        Ok(())
    }

    fn wait_until_in_flight(&mut self, count: usize) -> Result<()> {
        let mut finished = Vec::new();
        while self.in_flight - finished.len() > count {
            finished.push(self.outcomes.1.recv().map_err(Error::other)?);
        }
        finished.extend(self.outcomes.1.try_iter());
        self.in_flight -= finished.len();
        finished.sort_by_key(|(job, _)| job.place.documents.start);
        for (job, counts) in finished {
            let counts = counts?;
            if self.lda.is_synchronous {
                self.topics.merge(&counts, &job.earlier)?;
            }
            counts.add_to(&mut self.totals, 1.0);
            job.earlier.add_to(&mut self.totals, -1.0);
            self.merged.record(&job.place);
            if self.lda.passes.unwrap_or(1) > 1 {
                let kept = Contribution { end: job.place.documents.end, passes: job.pass, counts: Arc::new(counts) };
                self.merged.contributions.insert(job.place.documents.start, kept);
            }
        }
        self.reporter.now.documents = self.merged.documents;
        self.reporter.tell()
    }

    fn report_if_due(&mut self) -> Result<()> {
        if self.reporter.is_due() {
            self.wait_until_in_flight(0)?;
            self.reporter.report(&self.totals, self.words, |words| self.topics.read(words))?;
        }
        Ok(())
    }

    /// Merges wait while the table is copied. Learning goes on, and the file is written in the background.
    fn checkpoint_if_due(&mut self) -> Result<()> {
        if !self.lda.is_checkpoint_due(self.checkpointed, self.merged.documents) {
            return Ok(());
        }
        self.wait_for_writer()?;
        let no_merges = self.gate.write().unwrap_or_else(PoisonError::into_inner);
        self.wait_until_in_flight(self.in_flight)?;
        let counts = self.topics.read(&self.stored.to_vec())?;
        drop(no_merges);
        self.start_writer(counts);
        Ok(())
    }

    fn start_writer(&mut self, counts: Counts) {
        let lda = self.lda;
        let mut checkpoint = Checkpoint::new(lda, self.words, self.reporter.vocabulary.clone(), counts);
        (checkpoint.merged, self.checkpointed) = (Some(self.merged.clone()), self.merged.documents);
        self.writer = lda.checkpoint.as_ref().map(|path| self.scope.spawn(move || checkpoint.save(path)));
    }

    fn wait_for_writer(&mut self) -> Result<()> {
        self.writer
            .take()
            .map_or(Ok(()), |writer| writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    fn finish(mut self, corpus: &Corpus) -> Result<Counts> {
        self.wait_until_in_flight(0)?;
        if corpus.tally().tokens == 0 {
            return Err(corpus.lacks_words());
        }
        let counts = self.topics.read(&self.stored.to_vec())?;
        if self.lda.checkpoint.is_some() {
            self.wait_for_writer()?;
            self.start_writer(counts.clone());
        }
        let thinned = counts.thinned(self.lda.topics);
        self.wait_for_writer().map(|()| thinned)
    }
}

fn other_stream(corpus: &Corpus, documents: u64) -> Error {
    invalid(format!(
        "{}: it does not start with the checkpoint's {documents} documents; resume with the same stream from its \
         start, and with the same vocabulary",
        corpus.description()
    ))
}

/// For more passes the client keeps each entry and what it has added, which comes to about 40 bytes.
fn check_kept(entries: usize) -> Result<()> {
    static MEMORY: LazyLock<u64> = LazyLock::new(|| {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        system.cgroup_limits().map_or_else(|| system.total_memory(), |group| group.total_memory)
    });
    let (needed, allowed) = (40 * entries as u64, *MEMORY / 2);
    if needed <= allowed {
        return Ok(());
    }
    let remedy = "make one pass, or use the langevin method";
    Err(invalid(format!(
        "for several passes the corpus must fit in {}, and it does not; {remedy}",
        crate::size(allowed)
    )))
}
