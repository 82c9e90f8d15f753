//! Which documents have been merged, and the checkpoint that keeps that with the topics.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use callsheet::Result;
use callsheet_files::{Compression, Envelope};
use serde::{Deserialize, Serialize};

use crate::documents::Entry;
use crate::sparse::Counts;
use crate::{Lda, invalid};

const TAG: &str = "topic-checkpoint/1";

/// A batch's place in the stream, in which empty documents count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub documents: Range<u64>,
    /// Of the stream up to the batch's end.
    pub fingerprint: Fingerprint,
}

/// Tells whether a stream starts as another did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn add(&mut self, entries: &[Entry]) {
        let mix = |bits: u64| (bits ^ bits >> 29).wrapping_add(1).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let each = entries.iter().map(|&(word, count)| mix(mix(u64::from(word) << 32 | u64::from(count))));
        self.0 = mix(each.fold(self.0, u64::wrapping_add));
    }
}

/// What a batch has added, kept for as long as another pass may replace it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contribution {
    pub end: u64,
    pub passes: u32,
    pub counts: Arc<Counts>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Merged {
    /// From start to end, the runs of documents that are in the topics. Batches finish in any order, so there are gaps.
    merged: BTreeMap<u64, u64>,
    /// The end of the last run, and the stream's fingerprint there.
    pub furthest: (u64, Fingerprint),
    /// By first document. There are none if the run has one pass.
    pub contributions: BTreeMap<u64, Contribution>,
    /// Counted again in each pass.
    pub documents: u64,
}

impl Merged {
    pub fn record(&mut self, place: &Place) {
        let Range { start, end } = place.documents;
        self.documents += end - start;
        if end > self.furthest.0 {
            self.furthest = (end, place.fingerprint);
        }
        if !self.has(start) {
            let end = self.merged.remove(&end).unwrap_or(end);
            let before = self.merged.range(..start).next_back().filter(|&(_, &before_end)| before_end == start);
            self.merged.insert(before.map_or(start, |(&before_start, _)| before_start), end);
        }
    }

    pub fn has(&self, document: u64) -> bool {
        self.merged.range(..=document).next_back().is_some_and(|(_, &end)| document < end)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub topics: usize,
    pub alpha: f64,
    pub eta: f64,
    pub counts: Counts,
    #[serde(rename = "ledger")]
    pub merged: Merged,
}

impl Checkpoint {
    pub fn save(&self, path: &Path) -> Result<()> {
        Envelope::new(TAG, self)?.save(path, Compression::None)
    }

    /// Reads one from which a run with these settings can go on.
    pub fn load(path: &Path, lda: &Lda) -> Result<Self> {
        let cannot = |error: callsheet::Error| error.context(format!("cannot resume from {}", path.display()));
        let checkpoint: Self = Envelope::load(path).and_then(|envelope| envelope.value(TAG)).map_err(cannot)?;
        let Self { topics, alpha, eta, counts, merged } = &checkpoint;
        let fits = |counts: &Counts| counts.fits(*topics, crate::corpus::WORDS_MAX);
        let problem = if (*topics, *alpha, *eta) != (lda.topics, lda.alpha(), lda.eta()) {
            format!("it has {topics} topics, alpha {alpha} and eta {eta}; give the same")
        } else if !(fits(counts) && merged.contributions.values().all(|kept| fits(&kept.counts))) {
            "its counts are damaged".into()
        } else if merged.documents > 0 && merged.contributions.is_empty() == (lda.passes.unwrap_or(1) > 1) {
            let had = if merged.contributions.is_empty() { "one pass" } else { "several passes" };
            format!("it is of a run with {had}; ask for the same")
        } else {
            return Ok(checkpoint);
        };
        Err(cannot(invalid(problem)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_in_any_order_close_up_into_one_run() {
        let mut merged = Merged::default();
        let mut record = |documents| {
            merged.record(&Place { documents, fingerprint: Fingerprint::default() });
            (merged.merged.len(), [0, 4, 8, 9, 12].map(|document| merged.has(document)))
        };
        assert_eq!(record(9..12), (1, [false, false, false, true, false]));
        assert_eq!(record(0..4), (2, [true, false, false, true, false]));
        assert_eq!(record(4..9), (1, [true, true, true, true, false]));
        assert_eq!(record(4..9), (1, [true, true, true, true, false]));
    }
}
