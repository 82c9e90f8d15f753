//! Keeps the corpus on the client, so that it can be dealt out in shuffled batches, and again after a worker's death.

use std::ops::Range;
use std::path::Path;

use callsheet::Result;

use crate::Corpus;
use crate::checkpoint::Fingerprint;
use crate::documents::Documents;
use crate::math::random::Random;
use crate::progress::Reporter;
use crate::store::Store;

/// A larger corpus goes to a file.
const MEMORY_BYTES_MAX: u64 = 512 << 20;
/// Documents are shuffled in stripes, which grow with the corpus up to this many.
const STRIPE_DOCUMENTS_MAX: u64 = 64;

pub struct Spool {
    /// For each document that is not empty: the number of its entries, and then those.
    store: Store<[u32; 2]>,
    stripes: Vec<Range<usize>>,
    pub documents: u64,
    /// The most distinct words in one document.
    pub widest: usize,
    pub fingerprint: Fingerprint,
}

impl Spool {
    pub fn read(corpus: &mut Corpus, seed: u64, folder: &Path, reporter: &mut Reporter) -> Result<Self> {
        let (store, fingerprint) = (Store::Memory(Vec::new()), Fingerprint::default());
        let mut spool = Self { store, stripes: Vec::new(), documents: 0, widest: 0, fingerprint };
        let (mut stripe, mut in_stripe) = (Vec::new(), 0);
        while let Some(entries) = corpus.next_document()? {
            if entries.is_empty() {
                continue;
            }
            reporter.see(entries);
            spool.fingerprint.add(entries);
            stripe.push([entries.len() as u32, 0]);
            stripe.extend(entries.iter().map(|&(word, count)| [word, count]));
            (spool.documents, spool.widest) = (spool.documents + 1, spool.widest.max(entries.len()));
            in_stripe += 1;
            if in_stripe > (spool.documents >> 15).min(STRIPE_DOCUMENTS_MAX - 1) {
                spool.add(&mut stripe, folder)?;
                in_stripe = 0;
            }
            if spool.documents.is_multiple_of(1 << 14) {
                reporter.tell()?;
            }
        }
        spool.add(&mut stripe, folder)?;
        let mut random = Random::new(seed, []);
        (1..spool.stripes.len()).rev().for_each(|last| spool.stripes.swap(last, random.below(last + 1)));
        Ok(spool)
    }

    fn add(&mut self, stripe: &mut Vec<[u32; 2]>, folder: &Path) -> Result<()> {
        if stripe.is_empty() {
            return Ok(());
        }
        let start = self.stripes.last().map_or(0, |last| last.end);
        self.stripes.push(start..start + stripe.len());
        self.store.write(start, stripe)?;
        stripe.clear();
        self.store.spill_beyond(MEMORY_BYTES_MAX, folder)
    }

    /// The most batches that it can be cut into.
    pub fn stripes(&self) -> usize {
        self.stripes.len()
    }

    /// One of this many batches, which together have each document once.
    pub fn batch(&self, index: usize, batches: usize) -> Result<Documents> {
        let (mut documents, mut spare) = (Documents::default(), Vec::new());
        for stripe in self.stripes.iter().skip(index).step_by(batches) {
            spare.resize(stripe.len(), [0; 2]);
            let mut rest = self.store.view(stripe.start, &mut spare)?;
            while let Some(([length, _], after)) = rest.split_first() {
                let entries;
                (entries, rest) = after.split_at(*length as usize);
                documents.push(entries.iter().map(|&[word, count]| (word, count)));
            }
        }
        Ok(documents)
    }
}
