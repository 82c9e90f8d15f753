//! Finds a key's record, in four bytes a slot.
//!
//! A general hash map would spend more on a short row than the row itself takes, and cannot be asked to fetch a slot
//! into the cache ahead of its use.

use std::collections::TryReserveError;

use super::prefetch;

/// A slot's low bits hold a record's number plus one, and the rest hold bits of its key's hash.
pub(super) const RECORDS_MAX: usize = 1 << 31;
const SLOTS_MIN: usize = 64;
/// Records shorter than this many words get an index that is fuller, and grows in smaller steps.
const SHORT_RECORD: usize = 8;

#[derive(Default)]
pub(super) struct Index {
    slots: Vec<u32>,
    number_mask: u32,
    /// How many records it takes before it has to grow.
    room: usize,
}

/// Shards are chosen by the high bits of the same hash.
#[inline]
pub(super) fn hash(key: u64) -> u64 {
    callsheet_splitmix::mix(key).rotate_left(32)
}

impl Index {
    /// Empties it, with some room beyond `records` of `stride` words each. On an error nothing has changed.
    ///
    /// It grows in place, so that the old slots and the new never take memory together.
    pub fn clear_for(&mut self, records: usize, stride: usize) -> Result<(), TryReserveError> {
        let is_short = stride < SHORT_RECORD;
        let length = (if is_short { records / 20 * 27 } else { records / 2 * 5 }).max(SLOTS_MIN);
        let room = (if is_short { length / 8 * 7 } else { length / 10 * 7 }).min(RECORDS_MAX).max(records);
        self.slots.try_reserve_exact(length.saturating_sub(self.slots.len()))?;
        self.slots.clear();
        self.slots.resize(length, 0);
        (self.number_mask, self.room) = (u32::MAX >> (room as u32).leading_zeros(), room);
        Ok(())
    }

    pub fn room(&self) -> usize {
        self.room
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.slots)
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        prefetch(self.slots.as_ptr().wrapping_add(self.home(hash)));
    }

    /// The first record with this hash that `is_wanted` accepts, or else the slot for a new one.
    #[inline]
    pub fn find(&self, hash: u64, is_wanted: impl Fn(usize) -> bool) -> Result<usize, usize> {
        let mut at = self.home(hash);
        while let Some(&slot @ 1..) = self.slots.get(at) {
            let number = (slot & self.number_mask) as usize - 1;
            if (slot ^ hash as u32) & !self.number_mask == 0 && is_wanted(number) {
                return Ok(number);
            }
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        Err(at)
    }

    /// Takes out a record that is there. Those that it had displaced move up, so that searches still reach them.
    pub fn remove(&mut self, number: usize, hash_of: impl Fn(usize) -> u64) {
        let (length, mask) = (self.slots.len(), self.number_mask);
        let number_in = |slot: u32| (slot & mask) as usize - 1;
        let mut hole = self.home(hash_of(number));
        while number_in(self.slots[hole]) != number {
            hole = (hole + 1) % length;
        }
        let mut at = (hole + 1) % length;
        while let slot @ 1.. = self.slots[at] {
            let distance = |from: usize| (at + length - from) % length;
            if distance(self.home(hash_of(number_in(slot)))) >= distance(hole) {
                (self.slots[hole], hole) = (slot, at);
            }
            at = (at + 1) % length;
        }
        self.slots[hole] = 0;
    }

    /// Adds a record whose key is not there yet.
    #[inline]
    pub fn insert(&mut self, hash: u64, number: usize) {
        if let Err(at) = self.find(hash, |_| false) {
            self.slots[at] = (hash as u32 & !self.number_mask) | (number as u32 + 1);
        }
    }
}
