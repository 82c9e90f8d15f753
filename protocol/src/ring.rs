//! A bounded log that readers follow with a cursor.

use std::collections::VecDeque;

/// Keeps the newest records, and numbers every record ever pushed.
#[derive(Debug)]
pub struct Ring<T> {
    records: VecDeque<T>,
    capacity: usize,
    next: u64,
}

impl<T> Ring<T> {
    /// An empty log that will keep `capacity` records.
    pub fn new(capacity: usize) -> Self {
        Self { records: VecDeque::new(), capacity, next: 0 }
    }

    /// Appends a record, dropping the oldest if the log is full.
    pub fn push(&mut self, record: T) {
        if self.records.len() == self.capacity {
            self.records.pop_front();
        }
        self.records.push_back(record);
        self.next += 1;
    }

    /// The cursor of a reader that has seen everything.
    pub fn end(&self) -> u64 {
        self.next
    }

    /// The record at this cursor, if it is still kept.
    pub fn get(&self, cursor: u64) -> Option<&T> {
        let oldest = self.next - self.records.len() as u64;
        self.records.get(usize::try_from(cursor.checked_sub(oldest)?).ok()?)
    }

    /// The record that was pushed last.
    pub fn newest_mut(&mut self) -> Option<&mut T> {
        self.records.back_mut()
    }

    /// How many records from `cursor` on were dropped, and those that are left, oldest first.
    pub fn since(&self, cursor: u64) -> (u64, impl ExactSizeIterator<Item = &T>) {
        let oldest = self.next - self.records.len() as u64;
        let skipped = cursor.clamp(oldest, self.next) - oldest;
        (oldest.saturating_sub(cursor), self.records.range(skipped as usize..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_learns_what_it_missed() {
        let mut ring = Ring::new(3);
        (0..5).for_each(|record| ring.push(record));
        for (cursor, missed, left) in [(0, 2, &[2, 3, 4][..]), (2, 0, &[2, 3, 4]), (4, 0, &[4]), (9, 0, &[])] {
            let (counted, records) = ring.since(cursor);
            assert_eq!((counted, &records.copied().collect::<Vec<_>>()[..]), (missed, left), "cursor {cursor}");
        }
        assert_eq!([1, 2, 4, 5].map(|cursor| ring.get(cursor)), [None, Some(&2), Some(&4), None]);
    }
}
