//! The updates that each task has made, so that one which runs again repeats none.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;

use callsheet_protocol::coordination::{OpaqueValue, Series, Step};
use callsheet_protocol::ids::{Ref, TaskOrigin};

use super::store::{Change, ENTRY_BYTES, Usage, cost, cost_of_name};

/// Beyond this, values are dropped. Positions never are, since an update could then run twice.
pub(super) const KEPT_BYTES_MAX: u64 = 128 << 20;

/// A task, an object, and which of the one's updates of the other.
pub type Key = (TaskOrigin, String, Series);

#[derive(Default)]
pub(super) struct Reruns {
    records: BTreeMap<Key, Record>,
    /// Of the values, and of the positions that are listed one by one.
    pub usage: Usage,
    position_bytes: u64,
    /// How many records there have been.
    made: u64,
    /// How many records of taken values have futures or actors in them.
    holding: u64,
}

#[derive(Default)]
struct Record {
    /// Once values have been dropped: the position after the last update. Nothing is listed from then on.
    dropped_until: Option<u64>,
    /// By position: the misses before it, and the values.
    done: BTreeMap<u64, (u64, Option<Vec<OpaqueValue>>)>,
    bytes: u64,
    holds: Vec<Ref>,
}

/// What became of an update in an earlier attempt.
pub(super) enum Earlier<'a> {
    /// It timed out, and a later one took its position.
    Missed,
    /// With its values, if they are kept.
    Done(Option<&'a [OpaqueValue]>),
}

impl Reruns {
    pub fn find(&self, name: &str, step: Step) -> Option<Earlier<'_>> {
        let record = self.records.get(&(step.task, name.to_owned(), step.series))?;
        if let Some(end) = record.dropped_until {
            return (step.position < end).then_some(Earlier::Done(None));
        }
        let (misses, values) = record.done.get(&step.position)?;
        Some(if step.misses < *misses { Earlier::Missed } else { Earlier::Done(values.as_deref()) })
    }

    pub fn note(&mut self, name: &str, step: Step, values: Option<Vec<OpaqueValue>>) {
        let key = (step.task, name.to_owned(), step.series);
        self.begin(&key);
        let Some(record) = self.records.get_mut(&key) else { return };
        if let Some(end) = &mut record.dropped_until {
            *end = step.position.saturating_add(1).max(*end);
        } else if !record.done.contains_key(&step.position) {
            let was_holding = !record.holds.is_empty();
            for value in values.iter().flatten() {
                self.usage.add(value);
                record.bytes += cost(value);
                record.holds.extend(&value.holds);
            }
            self.holding += u64::from(!was_holding && !record.holds.is_empty());
            (self.usage.bytes, record.bytes) = (self.usage.bytes + ENTRY_BYTES, record.bytes + ENTRY_BYTES);
            record.done.insert(step.position, (step.misses, values));
        }
    }

    fn begin(&mut self, key: &Key) {
        if !self.records.contains_key(key) {
            self.made += 1;
            self.position_bytes += cost_of_name(&key.1);
            self.records.insert(key.clone(), Record::default());
        }
    }

    pub fn drop_values(&mut self, key: Key, end: u64) {
        self.forget(&key);
        self.begin(&key);
        self.records.insert(key, Record { dropped_until: Some(end), ..Record::default() });
    }

    pub fn forget(&mut self, key: &Key) {
        let Some(record) = self.records.remove(key) else { return };
        record.done.values().flat_map(|(_, values)| values).flatten().for_each(|value| self.usage.remove(value));
        self.usage.bytes -= ENTRY_BYTES * record.done.len() as u64;
        self.position_bytes -= cost_of_name(&key.1);
        self.holding -= u64::from(!record.holds.is_empty());
    }

    /// The changes that bring it well within its limit, if it is beyond that. Results of futures count too.
    pub fn excess(&self, size_of: Option<&dyn Fn(Ref) -> u64>) -> Vec<Change> {
        let size_of = size_of.filter(|_| self.holding > 0);
        if self.usage.bytes <= KEPT_BYTES_MAX && size_of.is_none() {
            return Vec::new();
        }
        let size = |held: &Ref| size_of.map_or(0, |size_of| size_of(*held).min(KEPT_BYTES_MAX));
        let weight = |record: &Record| record.bytes + record.holds.iter().map(size).sum::<u64>();
        let mut total: u64 = self.records.values().map(weight).sum();
        if total <= KEPT_BYTES_MAX {
            return Vec::new();
        }
        // A rerun needs the values that it has taken, and only checks the others.
        let mut records: Vec<_> = self.records.iter().map(|(key, record)| (key, record, weight(record))).collect();
        records.sort_by_key(|(key, _, weight)| (key.2 == Series::Take, Reverse(*weight)));
        let mut changes = Vec::new();
        for (key, record, weight) in records {
            if let Some(last) = record.done.keys().next_back().filter(|_| total > KEPT_BYTES_MAX / 4 * 3) {
                changes.push(Change::Dropped(key.clone(), last.saturating_add(1)));
                total -= weight;
            }
        }
        changes
    }

    /// Each key once, starting after this one.
    pub fn keys_after(&self, last: Option<&Key>) -> impl Iterator<Item = &Key> {
        let later = self.records.range::<Key, _>((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        later.chain(&self.records).map(|(key, _)| key).take(self.records.len())
    }

    pub fn made(&self) -> u64 {
        self.made
    }

    pub fn position_bytes(&self) -> u64 {
        self.position_bytes
    }

    pub fn into_changes(self, changes: &mut Vec<Change>) {
        for ((task, name, series), record) in self.records {
            let done = |(position, (misses, values))| {
                Change::Done(name.clone(), Step { task, series, position, misses }, values)
            };
            changes.extend(record.done.into_iter().map(done));
            changes.extend(record.dropped_until.map(|end| Change::Dropped((task, name, series), end)));
        }
    }
}
