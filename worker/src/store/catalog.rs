//! Counts what is in memory and on disk, and decides what goes next. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use callsheet_runtime::Value;
use rustc_hash::{FxHashMap, FxHashSet};

use super::disk::Extent;

/// Shares of the memory limit, in percent. Results spill when they alone take the first, or everything the second.
const RESULTS_SHARE: u64 = 60;
const SPILL_SHARE: u64 = 70;
/// Nothing starts that would take the worker beyond this.
pub(super) const PAUSE_SHARE: u64 = 80;
/// With a full disk, inputs may still arrive up to this, so that tasks can consume what is stored.
pub(super) const INPUTS_SHARE: u64 = 90;
/// Freed memory is worth taking back from the allocator once there is this much.
const RECLAIM_SHARE: u64 = 3;

struct Entry {
    size: u64,
    value: Option<Value>,
    extent: Option<Arc<Extent>>,
    /// While anything uses it, it stays in memory.
    pins: u32,
    last_used: u64,
}

/// What the spilling thread should do next.
pub(super) enum SpillStep {
    Free(Vec<Arc<Extent>>),
    Reclaim,
    Drop(u64),
    Write(u64, Value),
}

#[derive(Default)]
pub(super) struct Catalog {
    pub limit: u64,
    entries: FxHashMap<u64, Entry>,
    clock: u64,
    /// Entries that could leave memory, by their last use: those that must be written first, and those that have been.
    unwritten: BTreeMap<u64, u64>,
    written: BTreeMap<u64, u64>,
    /// The size of the latter.
    droppable_bytes: u64,
    pub resident_bytes: u64,
    pub spilled_bytes: u64,
    /// What the worker and its executors used besides results, when last measured.
    pub other_bytes: u64,
    /// Promised to running tasks for their results, and to reads from disk.
    pub reserved_bytes: u64,
    /// What those who wait for room need.
    pub wanted_bytes: u64,
    pub waiters: u32,
    /// Since memory was last taken back from the allocator.
    pub freed_bytes: u64,
    pub is_reclaim_due: bool,
    /// Whether `other_bytes` alone leave no room, even after that.
    pub is_overgrown: bool,
    /// Results that are being read from disk. A second reader waits, and shares the copy.
    pub loading: FxHashSet<u64>,
    pub garbage: Vec<Arc<Extent>>,
    /// When the spilling thread began what it is doing, if anything.
    pub step_began: Option<Instant>,
    /// Why the last write failed.
    pub refusal: Option<String>,
    pub may_retry: bool,
    pub written_bytes: u64,
    pub read_bytes: u64,
}

impl Catalog {
    pub fn new(limit: u64) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn share(&self, percent: u64) -> u64 {
        self.limit / 100 * percent
    }

    fn used_bytes(&self) -> u64 {
        self.resident_bytes + self.other_bytes + self.reserved_bytes
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.used_bytes() + bytes <= self.share(PAUSE_SHARE)
    }

    /// What would stay in memory if nothing more could be written.
    pub fn fixed_bytes(&self) -> u64 {
        self.resident_bytes - self.droppable_bytes + self.other_bytes
    }

    pub fn is_crowded(&self) -> bool {
        self.used_bytes() + self.wanted_bytes > self.share(SPILL_SHARE)
    }

    fn should_spill(&self) -> bool {
        self.resident_bytes > self.share(RESULTS_SHARE) || self.is_crowded()
    }

    fn should_reclaim(&self) -> bool {
        self.is_crowded() && (self.is_reclaim_due || self.freed_bytes > self.share(RECLAIM_SHARE))
    }

    /// The least recently used result that can leave memory, if one should.
    fn victim(&self) -> Option<u64> {
        let unwritten = self.unwritten.first_key_value().filter(|_| self.refusal.is_none() || self.may_retry);
        let oldest = unwritten.into_iter().chain(self.written.first_key_value()).min();
        oldest.filter(|_| self.should_spill()).map(|(_, id)| *id)
    }

    pub fn has_work(&self) -> bool {
        !self.garbage.is_empty() || self.should_reclaim() || self.victim().is_some()
    }

    /// Whether waiting for the spilling thread may bring room.
    pub fn is_making_room(&self) -> bool {
        self.step_began.is_some() || self.has_work()
    }

    pub fn is_behind(&self) -> bool {
        !self.has_room_for(0) && self.is_making_room()
    }

    pub fn is_paused(&self) -> bool {
        self.waiters > 0 || !self.has_room_for(0)
    }

    pub fn next_step(&mut self) -> Option<SpillStep> {
        if !self.garbage.is_empty() {
            return Some(SpillStep::Free(std::mem::take(&mut self.garbage)));
        }
        if self.should_reclaim() {
            (self.freed_bytes, self.is_reclaim_due) = (0, false);
            return Some(SpillStep::Reclaim);
        }
        let id = self.victim()?;
        match &self.entries[&id] {
            Entry { extent: None, value, .. } => Some(SpillStep::Write(id, value.clone()?)),
            _ => Some(SpillStep::Drop(id)),
        }
    }

    /// A refusal is forgotten once nothing needs the disk.
    pub fn review_refusal(&mut self) {
        self.may_retry = true;
        if !self.should_spill() {
            self.refusal = None;
        }
    }

    /// The new entry is pinned.
    pub fn insert(&mut self, value: Value, size: u64) -> u64 {
        self.clock += 1;
        self.resident_bytes += size;
        let entry = Entry { size, value: Some(value), extent: None, pins: 1, last_used: self.clock };
        self.entries.insert(self.clock, entry);
        self.clock
    }

    /// The caller drops the value, outside the lock.
    pub fn remove(&mut self, id: u64) -> Option<Value> {
        let (value, extent) = self.change(id, |entry| (entry.value.take(), entry.extent.take()))?;
        self.garbage.extend(extent);
        self.entries.remove(&id);
        value
    }

    pub fn is_resident(&self, id: u64) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.value.is_some())
    }

    /// Counts as a use. Gives the value if it is in memory, and otherwise its place on disk.
    pub fn look_up(&mut self, id: u64) -> Result<Value, Arc<Extent>> {
        self.clock += 1;
        let now = self.clock;
        let found = self.change(id, |entry| {
            entry.last_used = now;
            entry.value.clone().map(Ok).or_else(|| entry.extent.clone().map(Err))
        });
        found.flatten().expect("a result is in memory or on disk for as long as it has a handle")
    }

    pub fn pin(&mut self, id: u64, change: i32) {
        self.change(id, |entry| entry.pins = entry.pins.strict_add_signed(change));
    }

    pub fn note_loaded(&mut self, id: u64, value: Value) {
        self.change(id, |entry| entry.value = Some(value));
    }

    pub fn note_written(&mut self, id: u64, extent: Arc<Extent>) {
        match self.change(id, |entry| (entry.extent = Some(Arc::clone(&extent)), entry.size)) {
            Some(((), size)) => self.written_bytes += size,
            None => self.garbage.push(extent),
        }
    }

    /// Takes a written result out of memory, unless it is in use. The caller drops it, outside the lock.
    pub fn evict(&mut self, id: u64) -> Option<Value> {
        self.change(id, |entry| entry.value.take_if(|_| entry.pins == 0 && entry.extent.is_some()))?
    }

    /// Every change to an entry goes through here, which keeps the counts and the order in step.
    fn change<T>(&mut self, id: u64, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let entry = self.entries.get_mut(&id)?;
        let was_resident = entry.value.is_some();
        match (was_resident, entry.extent.is_some()) {
            (true, false) => drop(self.unwritten.remove(&entry.last_used)),
            (true, true) => self.droppable_bytes -= self.written.remove(&entry.last_used).map_or(0, |_| entry.size),
            (false, true) => self.spilled_bytes -= entry.size,
            (false, false) => {}
        }
        let outcome = change(entry);
        match (entry.value.is_some(), entry.extent.is_some(), entry.pins) {
            (true, false, 0) => drop(self.unwritten.insert(entry.last_used, id)),
            (true, true, 0) => {
                self.written.insert(entry.last_used, id);
                self.droppable_bytes += entry.size;
            }
            (false, true, _) => self.spilled_bytes += entry.size,
            _ => {}
        }
        match (was_resident, entry.value.is_some()) {
            (true, false) => {
                self.resident_bytes -= entry.size;
                self.freed_bytes += entry.size;
            }
            (false, true) => self.resident_bytes += entry.size,
            _ => {}
        }
        Some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_result_that_is_not_in_use_goes_first() {
        let mut catalog = Catalog::new(1000);
        let mut add = |size| catalog.insert(Value::new(()), size);
        let [pinned, reused, oldest, newest] = [150; 4].map(&mut add);
        [reused, oldest, newest].into_iter().for_each(|id| catalog.pin(id, -1));
        assert!(catalog.look_up(reused).is_ok());
        assert_eq!(catalog.victim(), None, "results take no more than their share");
        catalog.other_bytes = 101;
        for expected in [oldest, newest, reused] {
            assert_eq!(catalog.victim(), Some(expected));
            catalog.remove(expected);
            catalog.other_bytes += 150;
        }
        assert_eq!((catalog.victim(), catalog.is_resident(pinned), catalog.resident_bytes), (None, true, 150));
    }
}
