//! Adds up a worker's samples, and its executors', until they are sent.

use std::collections::BTreeMap;

use callsheet_protocol::measurements::{Samples, Subject};

use crate::locks::{Mutex, rank};

#[derive(Default)]
pub(crate) struct Collector(Mutex<BTreeMap<Subject, Sums>, { rank::LEAF }>);

#[derive(Default)]
struct Sums {
    seconds: BTreeMap<String, f64>,
    peak_bytes: u64,
}

impl Collector {
    pub fn add(&self, Samples { subject, stacks, peak_bytes }: Samples) {
        let mut all = self.0.lock();
        let sums = all.entry(subject).or_default();
        sums.peak_bytes = sums.peak_bytes.max(peak_bytes);
        stacks.into_iter().for_each(|(stack, seconds)| *sums.seconds.entry(stack).or_default() += seconds);
    }

    pub fn take(&self) -> Vec<Samples> {
        let samples = |(subject, Sums { seconds, peak_bytes })| Samples {
            subject,
            stacks: BTreeMap::into_iter(seconds).collect(),
            peak_bytes,
        };
        std::mem::take(&mut *self.0.lock()).into_iter().map(samples).collect()
    }
}
