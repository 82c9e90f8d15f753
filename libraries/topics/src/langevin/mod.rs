//! Distributed Langevin dynamics (EPSGLD): a chain on each worker, and rounds that average them ever more rarely.
//!
//! Every chain has a copy of the global topics, so the run goes on for as long as one of them lives.

mod chain;
mod matrix;
mod plan;
mod proposals;
mod round;
mod sampler;
mod schedule;
mod shard;
mod spool;
mod step;

use std::collections::VecDeque;
use std::time::Duration;

use callsheet::telemetry::WorkerStatus;
use callsheet::{Client, ErrorKind, Handle, Result};
use serde::{Deserialize, Serialize};

use self::chain::{Chain, Standing};
use self::plan::Plan;
use self::spool::Spool;
use crate::bits::WordSet;
use crate::checkpoint::{Checkpoint, Fingerprint};
use crate::lda::workers;
use crate::math::rows::Rows;
use crate::progress::Reporter;
use crate::sparse::Counts;
use crate::streaming::posterior::{Batch, Prior};
use crate::streaming::start::{first_topics, spare_topics};
use crate::{Corpus, Lda, Matching, Weights, invalid};

/// The first topics come from a sample with about this many tokens for each, and this many at least.
const SAMPLE_TOKENS_PER_TOPIC: u64 = 1000;
const SAMPLE_TOKENS_MIN: u64 = 65_536;
/// How often a run starts again after losing every chain.
const STARTS_MAX: usize = 3;
const REPLACEMENT_SECONDS_MAX: u32 = 60;
/// Until the noise has cooled every count is above zero, and the model may be larger than the client's memory. So a
/// checkpoint keeps at most this many of a word's topics for each of its tokens.
const KEPT_TOPICS_PER_TOKEN: usize = 4;

/// How far a run has come. It is in passes, since the steps in one depend on the workers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    passes_done: f64,
    passes: u32,
    corpus: Fingerprint,
}

struct Run<'a, 'b> {
    lda: &'a Lda,
    client: &'a Client,
    reporter: &'a mut Reporter<'b>,
    spool: &'a Spool,
    plan: Plan,
    words: usize,
    chains: Vec<Handle<Chain>>,
    step: u32,
    rounds: u32,
    /// The last checkpoint, whether it was read or written.
    saved: &'a mut Option<Checkpoint>,
    /// Whether the chains have yet to be set to it.
    must_restore: bool,
}

pub fn train(
    lda: &Lda,
    client: &Client,
    corpus: &mut Corpus,
    mut saved: Option<Checkpoint>,
    reporter: &mut Reporter,
) -> Result<Counts> {
    let spool = Spool::read(corpus, lda.seed, &lda.scratch.clone().unwrap_or_else(std::env::temp_dir), reporter)?;
    let (tokens, words) = (reporter.frequencies.iter().sum::<u64>(), corpus.words());
    if tokens == 0 {
        return Err(corpus.lacks_words());
    }
    let mut lda = lda.clone();
    if let Some(checkpoint) = &saved
        && let Some(position) = checkpoint.position
    {
        if position.corpus != spool.fingerprint || !checkpoint.counts.fits(lda.topics, words) {
            let remedy = "resume with the same documents, and with the same vocabulary";
            return Err(invalid(format!("{}: it is not the checkpoint's corpus; {remedy}", corpus.description())));
        }
        let passes = *lda.passes.get_or_insert(position.passes.max(1));
        reporter.notes.push(format!("resumed after {:.1} of {passes} passes", position.passes_done));
        reporter.now.documents = position.documents(&spool);
        if position.passes_done >= f64::from(passes) {
            return Ok(checkpoint.counts.clone());
        }
    }
    let mut frequencies: Vec<f32> = reporter.frequencies.iter().map(|&tokens| tokens as f32).collect();
    frequencies.resize(words, 0.0);
    let mut starts = 0;
    loop {
        let workers = workers(client)?;
        let plan = Plan::new(&lda, &spool, &frequencies, tokens, &workers)?;
        reporter.notes.push(plan.note.clone());
        reporter.now.documents_in_all = Some(spool.documents * plan.passes as u64);
        let (lda, spool, must_restore, saved) = (&lda, &spool, saved.is_some(), &mut saved);
        let mut run = Run {
            lda,
            client,
            reporter,
            spool,
            plan,
            words,
            chains: Vec::new(),
            step: 0,
            rounds: 0,
            saved,
            must_restore,
        };
        run.spawn(&frequencies, &workers)?;
        starts += 1;
        match run.run_with_recovery() {
            Err(_) if run.chains.is_empty() && starts < STARTS_MAX => {
                let how = if saved.is_some() { "went on from its checkpoint" } else { "started afresh" };
                reporter.notes.push(format!("every chain was lost, so the run {how}"));
                await_worker(client, reporter)?;
            }
            outcome => return outcome,
        }
    }
}

impl Position {
    fn documents(&self, spool: &Spool) -> u64 {
        (self.passes_done * spool.documents as f64).round() as u64
    }
}

/// Gives a cluster that has lost its last worker the time to get another. The observer can end the wait.
fn await_worker(client: &Client, reporter: &mut Reporter) -> Result<()> {
    for _ in 0..REPLACEMENT_SECONDS_MAX {
        if client.workers_joined(1).wait_timeout(Duration::from_secs(1)).is_ok() {
            break;
        }
        reporter.tell()?;
    }
    Ok(())
}

impl Run<'_, '_> {
    fn spawn(&mut self, frequencies: &[f32], workers: &[WorkerStatus]) -> Result<()> {
        let (first, Plan { setup, paging, .. }) = (self.first_topics()?, &self.plan);
        for (index, worker) in (0_u64..).zip(&workers[..self.plan.chains]) {
            let (client, threads) =
                (self.client.with_other_workers(true).with_workers([&worker.name]), worker.threads as usize);
            self.chains.push(Chain::spawn(&client, setup, frequencies, &first, index, threads, paging)?);
        }
        Ok(())
    }

    fn first_topics(&self) -> Result<Counts> {
        let (lda, tokens) = (self.lda, self.plan.setup.tokens);
        if spare_topics(lda.topics) == 0 || self.must_restore {
            return Ok(Counts::default());
        }
        let wanted = (SAMPLE_TOKENS_PER_TOPIC * lda.topics as u64).max(SAMPLE_TOKENS_MIN);
        let mut documents = self.spool.batch(0, (tokens / wanted).max(1) as usize)?;
        let (words, totals) = (WordSet::renumber(&mut documents.words), vec![0.0; lda.topics]);
        let prior = Prior {
            alpha: lda.alpha(),
            eta: lda.eta(),
            weights: Weights::Mean,
            seed: lda.seed,
            words: self.words,
            totals,
        };
        Ok(first_topics(&Batch { documents: &documents, words: &words, counts: &Rows::default() }, &prior))
    }

    /// Goes on with the chains that are left when some die. If it fails with none left, all have died.
    fn run_with_recovery(&mut self) -> Result<Counts> {
        let mut outcome = self.run();
        while let Err(error) = outcome {
            let count = self.chains.len();
            let has_died =
                |chain: &Handle<Chain>| chain.standing().wait().is_err_and(|why| why.kind() == ErrorKind::ActorDied);
            self.chains.retain(|chain| !has_died(chain));
            if self.chains.len() == count || self.chains.is_empty() {
                return Err(error);
            }
            let (left, step) = (self.chains.len(), self.step);
            self.reporter.notes.push(format!("a worker was lost after step {step}; {left} of {count} chains went on"));
            outcome = self.follow_first_chain().and_then(|()| self.run());
        }
        outcome
    }

    /// A death in mid-round leaves the chains with different global topics, so all take those of one.
    fn follow_first_chain(&mut self) -> Result<()> {
        let standing = Standing { touched: (0..self.words as u32).collect(), ..self.chains[0].standing().wait()? };
        self.step = standing.step;
        round::average(self.client, &self.plan, &self.chains, &[standing]).map(drop)
    }

    fn run(&mut self) -> Result<Counts> {
        self.restore()?;
        self.deal()?;
        while self.step < self.plan.setup.schedule.steps {
            self.round()?;
        }
        let counts = self.counts(self.lda.topics)?;
        if self.lda.checkpoint.is_some() {
            self.save(counts.clone())?;
        }
        Ok(counts)
    }

    fn restore(&mut self) -> Result<()> {
        if self.must_restore
            && let Some(Checkpoint { counts, position: Some(position), .. }) = &*self.saved
        {
            let step = (position.passes_done * self.plan.steps_per_pass as f64).round() as u32;
            self.step = step.min(self.plan.setup.schedule.steps);
            round::restore(self.client, &self.plan, &self.chains, counts, self.words, self.step)?;
        }
        self.must_restore = false;
        Ok(())
    }

    /// The global topics, scaled so that each word has the tokens that it has in the corpus.
    fn counts(&self, topics_per_token: usize) -> Result<Counts> {
        let (tokens, mut counts) = (&self.reporter.frequencies, Counts::default());
        let seen: Vec<u32> = (0..).zip(tokens).filter(|&(_, &tokens)| tokens > 0).map(|(word, _)| word).collect();
        for part in seen.chunks(self.plan.part_words) {
            let rows = self.chains[0].counts(part).wait()?;
            counts.append(&rows.largest(|word| topics_per_token.saturating_mul(tokens[word as usize] as usize)));
        }
        Ok(counts.scaled_to(tokens))
    }

    fn position(&self) -> Position {
        let passes_done = f64::from(self.step) / self.plan.steps_per_pass as f64;
        Position { passes_done, passes: self.plan.passes as u32, corpus: self.spool.fingerprint }
    }

    fn checkpoint_if_due(&mut self) -> Result<()> {
        let last = self.saved.as_ref().and_then(|saved| saved.position).map_or(0, |last| last.documents(self.spool));
        if self.lda.is_checkpoint_due(last, self.reporter.now.documents) {
            self.save(self.counts(KEPT_TOPICS_PER_TOKEN)?)?;
        }
        Ok(())
    }

    fn save(&mut self, counts: Counts) -> Result<()> {
        let mut checkpoint = Checkpoint::new(self.lda, self.words, self.reporter.vocabulary.clone(), counts);
        checkpoint.position = Some(self.position());
        let checkpoint = self.saved.insert(checkpoint);
        self.lda.checkpoint.iter().try_for_each(|path| checkpoint.save(path))
    }

    /// Shares all the batches among the chains that there are.
    fn deal(&mut self) -> Result<()> {
        let (batches, tokens) = (self.plan.chains * self.plan.steps_per_pass, self.plan.setup.tokens);
        let mut sent: VecDeque<_> =
            self.chains.iter().map(|chain| chain.expect(tokens / self.chains.len() as u64)).collect();
        for (index, chain) in (0..batches).zip(self.chains.iter().cycle()) {
            sent.push_back(chain.deal(self.spool.batch(index, batches)?));
            if sent.len() > 2 * self.chains.len() {
                sent.pop_front().map_or(Ok(()), |oldest| oldest.wait())?;
            }
            self.reporter.tell()?;
        }
        self.client.wait(&sent)
    }

    fn round(&mut self) -> Result<()> {
        let (client, schedule, words) = (self.client, self.plan.setup.schedule, self.words);
        let end = schedule.end_of_round(self.step);
        client.wait(self.chains.iter().map(|chain| chain.advance_to(end)).collect::<Vec<_>>())?;
        (self.step, self.rounds) = (end, self.rounds + 1);
        self.reporter.now.documents = self.position().documents(self.spool);
        self.match_topics()?;
        let band = self.reporter.board.round(format!("topics round {}", self.rounds));
        let standings = client.gather(self.chains.iter().map(|chain| chain.standing()).collect::<Vec<_>>())?;
        let totals = round::average(client, &self.plan, &self.chains, &standings)?;
        band.end();
        if end == schedule.steps {
            return self.reporter.tell();
        }
        self.checkpoint_if_due()?;
        if self.lda.wants_curve || self.lda.compares_merges || self.reporter.is_due() {
            let totals = round::without_prior(&totals, &self.plan, words);
            return self.reporter.report(&totals, words, |wanted| round::counts(&self.chains[0], &self.plan, wanted));
        }
        self.reporter.tell()
    }

    fn match_topics(&mut self) -> Result<()> {
        let (client, chains, plan, words) = (self.client, &self.chains, &self.plan, self.words);
        let find =
            |matching| client.gather(chains.iter().map(|chain| chain.find_matches(matching)).collect::<Vec<_>>());
        let applied = (self.lda.matching != Matching::None).then(|| find(self.lda.matching)).transpose()?;
        if self.lda.compares_merges {
            self.reporter.now.merges = self.reporter.off_the_clock(|reporter| {
                let matches = applied.clone().map_or_else(|| find(Matching::Greedy), Ok)?;
                round::compare(chains, plan, words, &matches, reporter)
            })?;
        }
        let moved = chains.iter().zip(applied.unwrap_or_default()).filter(|(_, numbers)| !numbers.is_sorted());
        client.wait(moved.map(|(chain, numbers)| chain.renumber(numbers)).collect::<Vec<_>>())
    }
}
