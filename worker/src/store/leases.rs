//! Lends values to tasks and to fetches, once there is room for them.
//!
//! A borrower waits only for what is sure to end: the spilling thread's work, and others of its own sort that are
//! under way. So a worker without room slows down to one task at a time, and never stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use callsheet_protocol::{Error, ErrorKind};
use callsheet_runtime::Value;

use super::catalog::Catalog;
use super::disk::Extent;
use super::{Handle, LockedCatalog, Pin, Store, Stored, bytes};
use crate::locks;

/// A smaller result is not worth reserving room for.
const RESERVED_BYTES_MIN: u64 = 64 << 10;
/// How often a waiter looks whether it should go on waiting.
const LOOK_UP_EVERY: Duration = Duration::from_millis(100);
/// A reply to a fetch waits this long for earlier ones, whose readers may have stopped reading.
const SERVING_PATIENCE: Duration = Duration::from_secs(5);

/// A task's inputs, which stay in memory until this is dropped, and room for its result.
pub(crate) struct Lease {
    pub values: Vec<Value>,
    /// For room and for the disk.
    pub waited: Duration,
    _pins: Vec<Pin>,
    _room: Room,
}

/// Why a task cannot have its inputs.
pub(crate) enum Unavailable {
    Damaged(Arc<Handle>),
    Refused(Error),
}

#[derive(Clone, Copy)]
enum Borrower {
    Task,
    Fetch,
}

/// Reserved memory.
pub(crate) struct Room {
    store: Arc<Store>,
    borrower: Borrower,
    bytes: u64,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.store.count(self.borrower).fetch_sub(1, Ordering::SeqCst);
        if self.bytes > 0 || self.store.is_tight() {
            self.store.update(|catalog| catalog.reserved_bytes -= self.bytes);
        }
    }
}

impl Store {
    /// Waits for room, and reads what is on disk. It is refused if it would have to wait and `should_wait` says no.
    pub fn lease(
        self: &Arc<Self>,
        inputs: &[Stored],
        result_bytes: u64,
        should_wait: impl Fn() -> bool,
    ) -> Result<Lease, Unavailable> {
        let mut handles: Vec<_> = inputs.iter().filter_map(Stored::handle).collect();
        let (mut part_bytes, mut spilled_part_bytes) = (0, 0);
        for (bytes, is_spilled) in inputs.iter().filter_map(Stored::part_bytes) {
            part_bytes += bytes;
            spilled_part_bytes += if is_spilled { bytes } else { 0 };
        }
        if handles.is_empty() && part_bytes == 0 && result_bytes < RESERVED_BYTES_MIN && !self.is_tight() {
            let values = self.values_of(inputs)?;
            return Ok(Lease {
                values,
                waited: Duration::ZERO,
                _pins: Vec::new(),
                _room: self.room(Borrower::Task, 0),
            });
        }
        handles.sort_unstable_by_key(|handle| handle.id);
        handles.dedup_by_key(|handle| handle.id);
        self.check_fit(part_bytes + handles.iter().map(|handle| handle.size).sum::<u64>())
            .map_err(Unavailable::Refused)?;
        let (began, mut catalog) = (Instant::now(), self.catalog.lock());
        let need = |catalog: &Catalog| result_bytes + spilled_part_bytes + absent_bytes(catalog, &handles);
        let cancelled = || Unavailable::Refused(Error::new(ErrorKind::Cancelled, "this task was cancelled"));
        let had_to_wait =
            self.await_room(&mut catalog, &handles, Borrower::Task, need, should_wait).ok_or_else(cancelled)?;
        let absent: Vec<_> = handles.iter().filter(|handle| !catalog.is_resident(handle.id)).collect();
        let mut room = self.room(Borrower::Task, need(&catalog));
        catalog.reserved_bytes += room.bytes;
        handles.iter().for_each(|handle| catalog.pin(handle.id, 1));
        self.publish(&catalog);
        drop(catalog);
        let pins = handles.iter().map(|&handle| Pin(Arc::clone(handle))).collect();
        for &&handle in &absent {
            self.load(handle, &mut room).ok_or_else(|| Unavailable::Damaged(Arc::clone(handle)))?;
        }
        let values = self.values_of(inputs)?;
        let has_read = !absent.is_empty() || spilled_part_bytes > 0;
        let waited = if had_to_wait || has_read { began.elapsed() } else { Duration::ZERO };
        Ok(Lease { values, waited, _pins: pins, _room: room })
    }

    /// Whole results are in memory by now. Parts may still be on disk.
    fn values_of(&self, inputs: &[Stored]) -> Result<Vec<Value>, Unavailable> {
        let value_of =
            |input: &Stored| input.look_up().or_else(|(handle, extent)| self.read(handle, &extent, input.index()));
        inputs.iter().map(value_of).collect::<Result<_, _>>().map_err(Unavailable::Damaged)
    }

    /// The values for a reply to a fetch, or else their damaged handles, and the room to keep until the reply has left.
    ///
    /// What is read from disk does not displace other results, and what is in memory never waits.
    pub fn serve(self: &Arc<Self>, wanted: &[Stored]) -> (Vec<Result<Value, Arc<Handle>>>, Option<Room>) {
        let (began, found) = (Instant::now(), wanted.iter().map(Stored::look_up).collect::<Vec<_>>());
        let absent =
            wanted.iter().zip(&found).filter_map(|(stored, found)| Some((found.as_ref().err()?, stored.index())));
        let need: u64 =
            absent.map(|((handle, extent), part)| part.map_or(handle.size, |index| extent.part_bytes(index))).sum();
        let room = (need > 0).then(|| {
            let (is_patient, mut catalog) = (|| began.elapsed() < SERVING_PATIENCE, self.catalog.lock());
            self.await_room(&mut catalog, &[], Borrower::Fetch, |_| need, is_patient);
            catalog.reserved_bytes += need;
            self.publish(&catalog);
            self.room(Borrower::Fetch, need)
        });
        let values = wanted.iter().zip(found);
        let values =
            values.map(|(stored, found)| found.or_else(|(handle, extent)| self.read(handle, &extent, stored.index())));
        (values.collect(), room)
    }

    /// A task has begun to wait for other tasks, which must then be able to start, or has stopped.
    pub fn note_lent(&self, is_lent: bool) {
        self.working.fetch_add(if is_lent { -1 } else { 1 }, Ordering::SeqCst);
        self.room_has_changed.notify_all();
    }

    fn check_fit(&self, input_bytes: u64) -> Result<(), Error> {
        if input_bytes <= self.limit {
            return Ok(());
        }
        let (inputs, limit) = (bytes(input_bytes), bytes(self.limit));
        let message = format!(
            "its inputs take {inputs}, which is more than the worker's --memory-limit of {limit}; \
             combine them a few at a time, or raise the limit"
        );
        Err(Error::new(ErrorKind::Invalid, message))
    }

    fn count(&self, borrower: Borrower) -> &AtomicI64 {
        if let Borrower::Task = borrower { &self.working } else { &self.serving }
    }

    fn room(self: &Arc<Self>, borrower: Borrower, bytes: u64) -> Room {
        self.count(borrower).fetch_add(1, Ordering::SeqCst);
        Room { store: Arc::clone(self), borrower, bytes }
    }

    /// Says whether it had to wait, unless it gave up. A waiter pins nothing, or several could keep each other out.
    fn await_room(
        &self,
        catalog: &mut LockedCatalog,
        wanted: &[&Arc<Handle>],
        borrower: Borrower,
        need: impl Fn(&Catalog) -> u64,
        should_wait: impl Fn() -> bool,
    ) -> Option<bool> {
        wanted.iter().for_each(|handle| drop(catalog.look_up(handle.id)));
        let mut has_waited = false;
        loop {
            let expected = need(catalog);
            self.measure_after(catalog, expected);
            let bytes = need(catalog);
            if catalog.has_room_for(bytes) {
                return Some(has_waited);
            }
            catalog.wanted_bytes += bytes;
            let may_get_room = catalog.is_making_room() || self.count(borrower).load(Ordering::SeqCst) > 0;
            let waits = may_get_room && should_wait();
            if waits {
                catalog.waiters += 1;
                self.is_tight.store(true, Ordering::SeqCst);
                self.wake_spiller(catalog);
                catalog.wait(&self.room_has_changed, Some(LOOK_UP_EVERY));
                catalog.waiters -= 1;
            }
            catalog.wanted_bytes -= bytes;
            if !waits {
                return (!may_get_room).then_some(has_waited);
            }
            has_waited = true;
        }
    }

    /// Brings a pinned result into memory, where it takes the place of its part of `room`.
    fn load(&self, handle: &Arc<Handle>, room: &mut Room) -> Option<()> {
        let mut catalog = self.catalog.lock();
        while !catalog.loading.insert(handle.id) {
            catalog.wait(&self.room_has_changed, None);
        }
        let read =
            catalog.look_up(handle.id).err().map(|extent| catalog.unlocked(|| self.read(handle, &extent, None).ok()));
        catalog.loading.remove(&handle.id);
        let is_sound = !matches!(read, Some(None));
        if is_sound {
            room.bytes -= handle.size;
            catalog.reserved_bytes -= handle.size;
        }
        if let Some(Some(value)) = read {
            catalog.note_loaded(handle.id, value);
            self.measure_after(&mut catalog, handle.size);
        }
        self.publish(&catalog);
        is_sound.then_some(())
    }

    /// The result or one part of it, or else the handle, which is damaged.
    fn read(&self, handle: &Arc<Handle>, extent: &Extent, part: Option<u32>) -> Result<Value, Arc<Handle>> {
        locks::assert_none_held();
        let payload = part.map_or_else(|| extent.read(), |index| extent.read_part(index)).map_err(|error| {
            let (task, directory) = (handle.result.task, self.directory.display());
            tracing::warn!("the result of {task} is damaged in its spill file in {directory}: {error}");
            Arc::clone(handle)
        })?;
        self.catalog.lock().read_bytes += part.map_or(handle.size, |_| payload.size());
        Ok(payload.into())
    }
}

fn absent_bytes(catalog: &Catalog, handles: &[&Arc<Handle>]) -> u64 {
    handles.iter().filter(|handle| !catalog.is_resident(handle.id)).map(|handle| handle.size).sum()
}
