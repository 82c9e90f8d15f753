//! The rows of one shard, with their solver's state. Nothing here knows of the cluster.

mod index;
mod layout;
mod removal;
mod snapshot;
mod step;

use bytemuck::{cast_slice, cast_slice_mut};
use callsheet::{Error, ErrorKind, Result};
use index::{Index, RECORDS_MAX, hash};
pub(crate) use layout::{KEY_WORDS, Layout, key_of};
use removal::Idle;
pub(crate) use step::Step;

use crate::invalid;

/// The number of a record that is not there.
const ABSENT: u32 = u32::MAX;
/// How many keys ahead of its use memory is asked for.
const AHEAD: usize = 12;
/// The processor finds the rest of a long record by itself.
const PREFETCH_WORDS_MAX: usize = 128;

pub(crate) struct Store {
    layout: Layout,
    stride: usize,
    /// Large vectors grow by remapping, and pages not yet used cost nothing.
    records: Vec<u32>,
    index: Index,
    idle: Idle,
}

#[inline]
fn prefetch(address: *const u32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing that the program can see, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

impl Store {
    pub fn new(layout: Layout) -> Self {
        Self { stride: layout.stride(), layout, records: Vec::new(), index: Index::default(), idle: Idle::default() }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn len(&self) -> usize {
        self.records.len() / self.stride
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.records) + self.index.bytes()
    }

    /// The rows of these keys, one after another. It makes none: a row's first value can be had again at any time.
    pub fn get(&self, keys: &[u64]) -> Vec<f32> {
        let Layout { row_length, initial, seed, padding, .. } = self.layout;
        let numbers = self.locate(keys, KEY_WORDS + row_length);
        let mut rows = Vec::with_capacity(keys.len() * row_length);
        for (&key, &number) in keys.iter().zip(&numbers) {
            if number != ABSENT {
                rows.extend_from_slice(cast_slice(&self.record(number as usize)[KEY_WORDS..][..row_length]));
                continue;
            }
            let start = rows.len();
            rows.resize(start + row_length, 0.0);
            if padding != Some(key) {
                initial.fill(seed, key, &mut rows[start..]);
            }
        }
        rows
    }

    /// Takes one step for each key, in order. On an error nothing has changed.
    pub fn add(&mut self, keys: &[u64], gradients: &[f32], step: &Step) -> Result<()> {
        self.check_size(keys, gradients)?;
        let numbers = self.locate_or_make(keys)?;
        step.apply(self, &numbers, gradients);
        Ok(())
    }

    /// Replaces rows, and forgets their solver's state.
    pub fn set(&mut self, keys: &[u64], rows: &[f32]) -> Result<()> {
        self.check_size(keys, rows)?;
        let (numbers, layout) = (self.locate_or_make(keys)?, self.layout);
        self.for_each_body(&numbers, rows, |body, row| {
            body[..row.len()].copy_from_slice(row);
            layout.reset_state(body);
        });
        Ok(())
    }

    /// Stores the rows of these keys, so that reading them is a copy.
    pub fn make(&mut self, keys: &[u64]) -> Result<()> {
        self.locate_or_make(keys).map(drop)
    }

    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.records.chunks_exact(self.stride).map(key_of)
    }

    pub fn record_of(&self, key: u64) -> Option<&[u32]> {
        self.find(key).map(|number| self.record(number))
    }

    /// Takes whole records, in place of any with the same keys.
    pub fn import(&mut self, records: &[u32]) -> Result<()> {
        let (stride, padding) = (self.stride, self.layout.padding);
        self.reserve(records.len() / stride)?;
        for record in records.chunks_exact(stride).filter(|record| padding != Some(key_of(record))) {
            match self.find(key_of(record)) {
                Some(number) => self.records[number * stride..][..stride].copy_from_slice(record),
                None => {
                    self.index.insert(hash(key_of(record)), self.len());
                    self.records.extend_from_slice(record);
                }
            }
        }
        Ok(())
    }

    pub fn check_size(&self, keys: &[u64], values: &[f32]) -> Result<()> {
        if values.len() == keys.len() * self.layout.row_length {
            return Ok(());
        }
        Err(invalid(format!("{} keys came with {} values", keys.len(), values.len())))
    }

    #[inline]
    fn record(&self, number: usize) -> &[u32] {
        &self.records[number * self.stride..][..self.stride]
    }

    #[inline]
    fn find(&self, key: u64) -> Option<usize> {
        self.index.find(hash(key), |number| key_of(self.record(number)) == key).ok()
    }

    /// The number of each key's record, whose first `words` are by then in the cache.
    ///
    /// A key costs a miss in the index and another in the records. Both are begun well before they are needed.
    fn locate(&self, keys: &[u64], words: usize) -> Vec<u32> {
        let mut numbers = Vec::with_capacity(keys.len());
        for at in 0..keys.len() + 2 * AHEAD {
            let behind = |distance| keys.get(at.wrapping_sub(distance)).copied();
            if let Some(key) = behind(0) {
                self.index.prefetch(hash(key));
            }
            if let Some(Ok(likely)) = behind(AHEAD).map(|key| self.index.find(hash(key), |_| true)) {
                let record = &self.record(likely)[..words.min(PREFETCH_WORDS_MAX)];
                record.iter().step_by(16).chain(record.last()).for_each(|word| prefetch(word));
            }
            if let Some(key) = behind(2 * AHEAD) {
                numbers.push(self.find(key).map_or(ABSENT, |number| number as u32));
            }
        }
        numbers
    }

    /// Only the padding key stays absent.
    fn locate_or_make(&mut self, keys: &[u64]) -> Result<Vec<u32>> {
        let mut numbers = self.locate(keys, self.stride);
        self.reserve(numbers.iter().filter(|&&number| number == ABSENT).count())?;
        for (&key, number) in keys.iter().zip(&mut numbers).filter(|(_, number)| **number == ABSENT) {
            if self.layout.padding != Some(key) {
                // The same key may have come earlier in this batch.
                *number = self.find(key).unwrap_or_else(|| self.append(key)) as u32;
            }
        }
        if !self.idle.0.is_empty() {
            numbers.iter().for_each(|&number| self.idle.set(number as usize, false));
        }
        Ok(numbers)
    }

    fn append(&mut self, key: u64) -> usize {
        let (number, start) = (self.len(), self.records.len());
        self.index.insert(hash(key), number);
        self.records.resize(start + self.stride, 0);
        let (head, body) = self.records[start..].split_at_mut(KEY_WORDS);
        head.copy_from_slice(&[key as u32, (key >> 32) as u32]);
        let body = cast_slice_mut(body);
        self.layout.initial.fill(self.layout.seed, key, &mut body[..self.layout.row_length]);
        if self.layout.own_states > 0 {
            self.layout.reset_state(body);
        }
        number
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        let wanted = self.len() + more;
        let full = || {
            let remedy = "give the table more shards, on more workers";
            Error::new(ErrorKind::Failed, format!("a shard has no room for {wanted} rows; {remedy}"))
        };
        let words = more * self.stride;
        if wanted > RECORDS_MAX
            || (self.records.try_reserve(words).is_err() && self.records.try_reserve_exact(words).is_err())
        {
            return Err(full());
        }
        if wanted > self.index.room() {
            self.reindex(wanted).ok_or_else(full)?;
        }
        Ok(())
    }

    fn reindex(&mut self, room: usize) -> Option<()> {
        let index = &mut self.index;
        index.clear_for(room, self.stride).ok()?;
        let hashes = || self.records.chunks_exact(self.stride).map(|record| hash(key_of(record)));
        let mut coming = hashes().skip(AHEAD);
        for (number, hash) in hashes().enumerate() {
            if let Some(hash) = coming.next() {
                index.prefetch(hash);
            }
            index.insert(hash, number);
        }
        Some(())
    }

    /// Calls `change` with each record, less its key, and that key's part of `values`.
    #[inline(always)]
    fn for_each_body(&mut self, numbers: &[u32], values: &[f32], mut change: impl FnMut(&mut [f32], &[f32])) {
        for (&number, values) in numbers.iter().zip(values.chunks_exact(self.layout.row_length)) {
            if number != ABSENT {
                let record = &mut self.records[number as usize * self.stride..][..self.stride];
                change(cast_slice_mut(&mut record[KEY_WORDS..]), values);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::{Initial, Solver, TableOptions};

    fn counters() -> (Store, Step) {
        let options = TableOptions::new().with_solver(Solver::Add).with_initial(Initial::Constant(0.0));
        (
            Store::new(Layout::new(1, &options).unwrap()),
            Step { settings: Solver::Add.defaults(), trainer: 0, quorum: 1 },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_counts_like_a_map_and_survives_a_snapshot(
            shift in 0..56u32,
            batches in prop::collection::vec(prop::collection::vec(0..500u64, 0..200), 1..8),
        ) {
            let ((mut store, step), mut expected) = (counters(), BTreeMap::new());
            for batch in batches {
                let keys: Vec<u64> = batch.iter().map(|key| key << shift).collect();
                store.add(&keys, &vec![1.0; keys.len()], &step).unwrap();
                keys.iter().for_each(|&key| *expected.entry(key).or_insert(0.0) += 1.0);
                store = rmp_serde::from_slice(&rmp_serde::to_vec(&store).unwrap()).unwrap();
            }
            prop_assert_eq!(store.len(), expected.len());
            let (keys, counts): (Vec<u64>, Vec<f32>) = expected.into_iter().unzip();
            prop_assert_eq!(store.get(&keys), counts);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_deletes_and_evicts_like_a_map_across_snapshots(
            batches in prop::collection::vec((0..5u8, prop::collection::vec(0..300u64, 0..150)), 1..16),
        ) {
            let ((mut store, step), mut expected) = (counters(), BTreeMap::<u64, (f32, bool)>::new());
            for (action, keys) in batches {
                let before = expected.len();
                match action {
                    0 => {
                        expected.retain(|key, _| !keys.contains(key));
                        prop_assert_eq!(store.remove(&keys) as usize, before - expected.len());
                    }
                    1 => {
                        expected.retain(|_, (_, is_idle)| !std::mem::replace(is_idle, true));
                        store.remove(&store.idle_keys());
                        store.mark_all_idle();
                    }
                    2 => store = rmp_serde::from_slice(&rmp_serde::to_vec(&store).unwrap()).unwrap(),
                    _ => {
                        store.add(&keys, &vec![1.0; keys.len()], &step).unwrap();
                        for key in keys {
                            expected.insert(key, (expected.get(&key).map_or(1.0, |(count, _)| count + 1.0), false));
                        }
                    }
                }
                let all: Vec<u64> = (0..300).collect();
                let counts: Vec<_> = all.iter().map(|key| expected.get(key).map_or(0.0, |(count, _)| *count)).collect();
                prop_assert_eq!((store.len(), store.get(&all)), (expected.len(), counts));
            }
        }
    }

    #[test]
    fn the_shortest_rows_never_take_half_as_much_again() {
        let (mut store, step) = counters();
        for batch in 0..200u64 {
            let keys: Vec<u64> = (batch * 500..(batch + 1) * 500).collect();
            store.add(&keys, &[1.0; 500], &step).unwrap();
            assert!(store.bytes() * 2 < store.len() * 12 * 3, "{} bytes for {} rows", store.bytes(), store.len());
        }
    }
}
