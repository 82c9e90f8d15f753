//! Which documents have been merged.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::checkpoint::Fingerprint;
use crate::sparse::Counts;

/// A batch's place in the stream, in which empty documents count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub documents: Range<u64>,
    /// Of the stream up to the batch's end.
    pub fingerprint: Fingerprint,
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
