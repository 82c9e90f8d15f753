//! What the streaming method may take of the workers' memory, and how large its batches are.

use callsheet::Result;
use callsheet::telemetry::WorkerStatus;

use super::start::spare_topics;
use crate::{Lda, invalid, size};

/// By default batches grow with the stream, up to this, so that each is small beside what the topics already know.
const BATCH_DOCUMENTS_MAX: usize = 8192;
/// A batch then travels inside its task.
const BATCH_ENTRIES_MAX: usize = 3 << 19;

pub struct Budget {
    topics: usize,
    batch: Option<usize>,
    /// How many tasks can run at once.
    pub slots: usize,
    /// The copies of the table: its own, and a backup's snapshot and log.
    copies: u64,
    table_bytes: u64,
    task_bytes: u64,
}

impl Budget {
    pub fn new(lda: &Lda, workers: &[WorkerStatus]) -> Self {
        let least = |of: fn(&WorkerStatus) -> u64| workers.iter().map(of).min().unwrap_or_default();
        Self {
            topics: lda.topics,
            batch: lda.batch,
            slots: workers.iter().map(|worker| worker.threads as usize).sum::<usize>().max(1),
            copies: if workers.len() > 1 { 3 } else { 1 },
            table_bytes: least(|worker| worker.memory_limit) / 2 * workers.len() as u64,
            task_bytes: least(|worker| worker.memory_limit / u64::from(worker.threads.max(1))) / 4,
        }
    }

    pub fn check_model(&self, words: usize) -> Result<()> {
        let needed = words as u64 * (4 * self.topics as u64 + 16) * self.copies;
        if needed <= self.table_bytes {
            return Ok(());
        }
        Err(invalid(format!(
            "{} topics of {words} words need {} of memory, and the workers can spare {}; use fewer topics or words, \
             more memory, or the langevin method, which pages its model from disk",
            self.topics,
            size(needed),
            size(self.table_bytes)
        )))
    }

    /// Whether a batch that starts at this place in the stream is complete.
    pub fn is_full(&self, start: u64, documents: usize, entries: usize, words: usize) -> bool {
        let first = (32 * self.topics).clamp(1024, BATCH_DOCUMENTS_MAX);
        let later = (start as usize / 4).clamp(256, BATCH_DOCUMENTS_MAX);
        let topics = if start == 0 { self.topics + spare_topics(self.topics) } else { self.topics };
        // A word has its counts, its weights and its credits, and a document its mixture.
        let bytes = 4 * topics.next_multiple_of(8) * (3 * words + documents) + 24 * entries;
        documents >= self.batch.unwrap_or(if start == 0 { first } else { later })
            || entries >= BATCH_ENTRIES_MAX
            || bytes as u64 >= self.task_bytes
    }
}
