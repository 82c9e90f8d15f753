//! Fits a run to the corpus and to the workers' memory: how many chains, how large a batch, and what is paged.

use std::path::PathBuf;

use callsheet::Result;
use callsheet::telemetry::WorkerStatus;
use serde::{Deserialize, Serialize};

use super::schedule::Schedule;
use super::spool::Spool;
use super::step::Setup;
use crate::math::PRIOR_MIN;
use crate::{Lda, invalid, size};

const SWEEPS: usize = 6;
/// A smaller shard says too little about the topics to be worth a chain.
const CHAIN_DOCUMENTS_MIN: u64 = 256;
const STEPS_PER_PASS_MIN: f64 = 8.0;
/// By default there are passes enough for this many steps, and at least [`PASSES_MIN`].
const STEPS_MIN: usize = 240;
const PASSES_MIN: usize = 3;
const BATCH_TOKENS_MIN: f64 = 65_536.0;
const BATCH_TOKENS_MAX: f64 = (1 << 24) as f64;
/// A step costs a row for each distinct word. Batches grow until that is at most this many numbers for each token.
const NUMBERS_PER_TOKEN: f64 = 100.0;
/// What a worker takes before it has any work.
const IDLE_BYTES: u64 = 22 << 20;
const PART_BYTES_MAX: u64 = 2 << 20;

/// Where a chain keeps its model and its shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Paging {
    pub pages_model: bool,
    /// A larger shard goes to disk.
    pub shard_bytes_max: u64,
    pub folder: Option<PathBuf>,
}

pub struct Plan {
    pub setup: Setup,
    pub paging: Paging,
    pub chains: usize,
    pub steps_per_pass: usize,
    pub passes: usize,
    /// The words that travel together in a round.
    pub part_words: usize,
    pub note: String,
}

impl Plan {
    pub fn new(lda: &Lda, spool: &Spool, frequencies: &[f32], tokens: u64, workers: &[WorkerStatus]) -> Result<Self> {
        let (topics, words, sweeps) = (lda.topics, frequencies.len(), lda.sweeps.unwrap_or(SWEEPS));
        let chains = workers.len().min((spool.documents / CHAIN_DOCUMENTS_MIN).max(1) as usize);
        let limit = workers[..chains].iter().map(|worker| worker.memory_limit).min().unwrap_or_default();
        let row_bytes = 4 * topics.next_multiple_of(8) as u64;
        let signature_bytes =
            if lda.matching == crate::Matching::None && !lda.compares_merges { 0 } else { topics / 4 };
        let fixed_bytes = IDLE_BYTES + (words * (24 + signature_bytes) + 8 * topics * signature_bytes * 4) as u64;
        let (usable, model_bytes) = ((limit / 10 * 7).saturating_sub(fixed_bytes), words as u64 * row_bytes);
        // In memory a chain has its own topics, the global ones, and a batch's weights.
        let pages_model = 3 * model_bytes > usable / 10 * 7;
        let working_bytes = usable / 10 * 7 - if pages_model { 0 } else { 2 * model_bytes };
        if spool.widest as u64 * row_bytes > working_bytes {
            return Err(invalid(format!(
                "{topics} topics of {words} words need {} on each worker even when paged, for a document of {} distinct \
                 words, and one has a limit of {}; use fewer topics or words, or more memory",
                size((fixed_bytes + spool.widest as u64 * row_bytes * 10 / 7) * 10 / 7),
                spool.widest,
                size(limit)
            )));
        }
        let distinct = |batch: f64| -> f64 {
            let share = (batch / tokens as f64) as f32;
            frequencies.iter().map(|frequency| f64::from(-(-share * frequency).exp_m1())).sum()
        };
        let shard = tokens as f64 / chains as f64;
        let mut batch = match lda.batch {
            Some(documents) => (documents as f64 * tokens as f64 / spool.documents as f64).min(shard),
            None => {
                let mut batch = BATCH_TOKENS_MIN;
                while batch < shard && distinct(batch) * topics as f64 > NUMBERS_PER_TOKEN * batch {
                    batch *= 1.25;
                }
                batch.min(shard / STEPS_PER_PASS_MIN)
            }
        }
        .min(BATCH_TOKENS_MAX);
        let bytes = |batch| distinct(batch) * (row_bytes + 100) as f64 + batch * (40 + 2 * sweeps) as f64;
        while bytes(batch) > working_bytes as f64 && batch > 1.0 {
            batch /= 1.25;
        }
        let steps_per_pass = ((shard / batch).round() as usize).clamp(1, spool.stripes() / chains);
        let passes = lda.passes.map_or(STEPS_MIN.div_ceil(steps_per_pass).max(PASSES_MIN), |passes| passes as usize);
        let too_long = |_| invalid(format!("{passes} passes of {steps_per_pass} steps are too many; ask for fewer"));
        let steps = u32::try_from(passes * steps_per_pass).map_err(too_long)?;
        let schedule = Schedule::new(steps, steps_per_pass, tokens as f64 / (topics * words) as f64);
        let [alpha, eta] = [lda.alpha(), lda.eta()].map(|prior| (prior as f32).max(PRIOR_MIN));
        let threads: u64 = workers.iter().map(|worker| u64::from(worker.threads)).sum();
        let part_bytes = (usable / 20 / threads.max(chains as u64)).min(PART_BYTES_MAX);
        let place = if pages_model { "paged from disk" } else { "in memory" };
        Ok(Self {
            setup: Setup { topics, alpha, eta, seed: lda.seed, tokens, sweeps, schedule },
            paging: Paging { pages_model, shard_bytes_max: usable / 10, folder: lda.scratch.clone() },
            chains,
            steps_per_pass,
            passes,
            part_words: (part_bytes / row_bytes).max(1) as usize,
            note: format!(
                "chains: {chains}, passes: {passes}, steps in each: {steps_per_pass}, model: {} {place}",
                size(model_bytes)
            ),
        })
    }
}
