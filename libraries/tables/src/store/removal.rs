//! Deleting rows by their keys, and evicting those that nothing writes to.

use super::index::hash;
use super::{Store, key_of};

/// A bit for each record that has not been written since the last eviction. Before the first it takes no memory.
#[derive(Default)]
pub(super) struct Idle(pub Vec<u32>);

impl Idle {
    fn has(&self, number: usize) -> bool {
        self.0.get(number / 32).is_some_and(|word| word >> (number % 32) & 1 == 1)
    }

    #[inline]
    pub fn set(&mut self, number: usize, is_idle: bool) {
        if let Some(word) = self.0.get_mut(number / 32) {
            *word = (*word & !(1 << (number % 32))) | (u32::from(is_idle) << (number % 32));
        }
    }
}

impl Store {
    /// Says how many of the keys had rows.
    pub fn remove(&mut self, keys: &[u64]) -> u64 {
        let before = self.len();
        for &key in keys {
            if let Some(number) = self.find(key) {
                self.swap_remove(number);
            }
        }
        if self.records.len() < self.records.capacity() / 4 {
            self.records.shrink_to_fit();
        }
        (before - self.len()) as u64
    }

    pub fn idle_keys(&self) -> Vec<u64> {
        self.keys().enumerate().filter(|(number, _)| self.idle.has(*number)).map(|(_, key)| key).collect()
    }

    pub fn mark_all_idle(&mut self) {
        self.idle.0 = vec![0; self.len().div_ceil(32)];
        (0..self.len()).for_each(|number| self.idle.set(number, true));
    }

    fn swap_remove(&mut self, number: usize) {
        let (last, stride, records) = (self.len() - 1, self.stride, &self.records);
        let hash_of = |number: usize| hash(key_of(&records[number * stride..]));
        self.index.remove(number, hash_of);
        if number != last {
            self.index.remove(last, hash_of);
            self.index.insert(hash_of(last), number);
            self.records.copy_within(last * stride.., number * stride);
            self.idle.set(number, self.idle.has(last));
        }
        self.idle.set(last, false);
        self.records.truncate(last * stride);
    }
}
