//! The topics of a run so far, with its position. A run can go on from them, and they open as a model.

use std::path::Path;

use callsheet::{Error, Result};
use callsheet_files::{Compression, Envelope, value_up_to};
use serde::{Deserialize, Serialize};

use crate::corpus::WORDS_MAX;
use crate::documents::Entry;
use crate::langevin::Position;
use crate::lda::check_model;
use crate::model::Stored;
use crate::sparse::Counts;
use crate::streaming::merged::Merged;
use crate::{Lda, Method, TopicModel, Vocabulary, invalid};

/// The tag of a checkpoint's [`Envelope`].
pub const TAG: &str = "topic-checkpoint/2";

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

/// Version 1 is a streaming run's, and lacks the fields that have a default.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    topics: usize,
    /// As far as the run had read. The counts may have later words.
    #[serde(default)]
    words: usize,
    alpha: f64,
    eta: f64,
    pub counts: Counts,
    #[serde(default)]
    vocabulary: Option<Vocabulary>,
    /// Whether the counts include those of an earlier model.
    #[serde(default)]
    is_update: bool,
    /// A streaming run's position.
    #[serde(rename = "ledger")]
    pub merged: Option<Merged>,
    /// A Langevin run's.
    #[serde(default)]
    pub position: Option<Position>,
}

impl Checkpoint {
    /// One that has yet to be given its position.
    pub fn new(lda: &Lda, words: usize, vocabulary: Option<Vocabulary>, counts: Counts) -> Self {
        let (topics, alpha, eta, is_update) = (lda.topics, lda.alpha(), lda.eta(), lda.update.is_some());
        Self { topics, words, alpha, eta, counts, vocabulary, is_update, merged: None, position: None }
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Envelope::new(TAG, self)?.save(path, Compression::None)
    }

    pub fn open(envelope: &Envelope) -> Result<Self> {
        let checkpoint: Self = value_up_to(envelope, TAG)?;
        let Self { topics, alpha, eta, counts, merged, position, .. } = &checkpoint;
        check_model(*topics, *alpha, *eta)?;
        let kept = merged.iter().flat_map(|merged| merged.contributions.values()).map(|kept| &*kept.counts);
        if merged.is_some() == position.is_some() || !kept.chain([counts]).all(|of| of.fits(*topics, WORDS_MAX)) {
            return Err(invalid("it is damaged; use another copy, or fit the model again"));
        }
        Ok(checkpoint)
    }

    /// The one from which the run goes on, if it is to resume.
    pub fn to_resume(lda: &Lda) -> Result<Option<Self>> {
        let Some(path) = lda.checkpoint.as_ref().filter(|_| lda.resumes) else { return Ok(None) };
        let cannot = |error: Error| error.context(format!("cannot resume from {}", path.display()));
        let checkpoint = Envelope::load(path).and_then(|envelope| Self::open(&envelope)).map_err(cannot)?;
        let Self { topics, alpha, eta, merged, is_update, .. } = &checkpoint;
        let method = if merged.is_some() { Method::Streaming } else { Method::Langevin };
        let problem = if method != lda.method {
            format!("it is of a run with the {method} method; choose the same")
        } else if (*topics, *alpha, *eta) != (lda.topics, lda.alpha(), lda.eta()) {
            format!("it has {topics} topics, alpha {alpha} and eta {eta}; give the same")
        } else if *is_update && lda.update.is_none() {
            "it is of a run that updated a model; name the same model".into()
        } else if !*is_update && lda.update.is_some() {
            "it is of a run that updated no model; start this update again, without resuming".into()
        } else if let Some(merged) = merged
            && merged.documents > 0
            && merged.contributions.is_empty() == (lda.passes.unwrap_or(1) > 1)
        {
            let had = if merged.contributions.is_empty() { "one pass" } else { "several passes" };
            format!("it is of a run with {had}; ask for the same")
        } else {
            return Ok(Some(checkpoint));
        };
        Err(cannot(invalid(problem)))
    }

    pub fn into_model(self) -> Result<TopicModel> {
        let Self { topics, words, alpha, eta, counts, vocabulary, merged, .. } = self;
        let words = words.max(counts.words().last().map_or(0, |&last| last as usize + 1));
        // A stream keeps even negligible counts, since a later pass takes them back.
        let counts = if merged.is_some() { counts.thinned(topics) } else { counts };
        Stored { topics, words, alpha, eta, counts, vocabulary }.try_into()
    }
}
