//! Keeps a worker within its memory limit, by moving results to disk and back and by holding work back.
//!
//! The machine deals in [`Stored`] handles, wherever their values are. Whoever wants a value takes a lease, and waits
//! for room on its own thread. The store's lock is never held during I/O, nor while a value is dropped.

mod catalog;
mod disk;
mod leases;
mod spiller;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::usage::OwnMemory;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{JobId, Run};
use callsheet_protocol::messages::{MemoryNews, MemoryState};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::Value;
use parking_lot::Condvar;

use self::catalog::{Catalog, INPUTS_SHARE, PAUSE_SHARE};
pub(crate) use self::disk::prepare_directory;
use self::disk::{Disk, Extent};
pub(crate) use self::leases::{Lease, Unavailable};
use crate::locks::{Guard, Mutex, rank};

/// The process is measured again whenever this share of the limit, in percent, has been stored or reserved.
const MEASURED_SHARE: u64 = 1;
/// How often a disk that has refused is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// A worker that has paused for one write this long says so.
const SLOW_WRITE: Duration = Duration::from_secs(2);

/// How much memory and disk a worker may use.
#[derive(Clone, Debug)]
pub struct MemoryOptions {
    /// For the worker and its executors together, in bytes.
    pub limit: u64,
    /// Where results spill to, if not the system's temporary folder.
    pub local_directory: Option<PathBuf>,
    /// The most that spill files may take, in bytes.
    pub spill_limit: u64,
    /// Has the program's allocator give up the memory that it keeps for reuse.
    pub release_spares: fn(),
}

/// A value, as the machine holds it.
#[derive(Clone)]
pub(crate) enum Stored {
    /// One that rides in messages, and is neither counted nor spilled.
    Small(Value),
    Large(Arc<Handle>),
    /// One part of a large one. It is read from disk alone, and the rest stays there.
    Part(Arc<Handle>, u32),
}

/// A result's place in the store, which it keeps until this is dropped.
pub(crate) struct Handle {
    store: Arc<Store>,
    id: u64,
    pub result: Run,
    size: u64,
    is_confined: bool,
}

/// Keeps a result in memory.
pub(crate) struct Pin(Arc<Handle>);

/// Why a result is being stored.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// A task or a client has made it.
    New,
    /// It comes from another worker.
    Fetched,
}

pub(crate) struct Store {
    limit: u64,
    worker: String,
    directory: PathBuf,
    catalog: Mutex<Catalog, { rank::STORE }>,
    work_is_due: Condvar,
    room_has_changed: Condvar,
    /// Whether there is no room, for those who would rather not take the lock.
    is_tight: AtomicBool,
    /// Tasks that have a lease, and are not waiting for other tasks.
    working: AtomicI64,
    /// Replies to fetches that hold results read from disk.
    serving: AtomicI64,
    own_memory: OwnMemory,
    executor_bytes: AtomicU64,
    unmeasured_bytes: AtomicU64,
    unreported: Mutex<Unreported, { rank::LEAF }>,
}

type LockedCatalog<'a> = Guard<'a, Catalog, { rank::STORE }>;

#[derive(Default)]
struct Unreported {
    waits: BTreeMap<JobId, Duration>,
    last_state: MemoryState,
    last_retry: Option<Instant>,
}

impl From<Payload> for Stored {
    fn from(payload: Payload) -> Self {
        Self::Small(payload.into())
    }
}

impl crate::machine::Value for Stored {
    fn part(&self, index: u32) -> Self {
        match self {
            Self::Small(value) => Self::Small(value.part(index)),
            Self::Large(handle) | Self::Part(handle, _) => Self::Part(Arc::clone(handle), index),
        }
    }
}

impl Stored {
    /// That of a whole result.
    pub fn handle(&self) -> Option<&Arc<Handle>> {
        if let Self::Large(handle) = self { Some(handle) } else { None }
    }

    /// Its name, if it only stands for an object in an executor.
    pub fn confined(&self) -> Option<Run> {
        self.handle().filter(|handle| handle.is_confined).map(|handle| handle.result)
    }

    /// What it takes in the store.
    pub fn size(&self) -> u64 {
        self.handle().map_or(0, |handle| handle.size)
    }

    /// The value, unless it would have to be read from disk.
    pub fn in_memory(&self) -> Option<Value> {
        self.look_up().ok()
    }

    /// The value, or else where its result lies on disk.
    fn look_up(&self) -> Result<Value, (&Arc<Handle>, Arc<Extent>)> {
        let handle = match self {
            Self::Small(value) => return Ok(value.clone()),
            Self::Large(handle) | Self::Part(handle, _) => handle,
        };
        let value = handle.store.catalog.lock().look_up(handle.id).map_err(|extent| (handle, extent))?;
        Ok(self.index().map_or_else(|| value.clone(), |index| value.part(index)))
    }

    /// The size of a part, and whether it has to be read from disk.
    pub fn part_bytes(&self) -> Option<(u64, bool)> {
        let index = self.index()?;
        Some(match self.look_up() {
            Ok(part) => (part.payload().map_or(0, |payload| payload.size()), false),
            Err((_, extent)) => (extent.part_bytes(index), true),
        })
    }

    fn index(&self) -> Option<u32> {
        if let Self::Part(_, index) = self { Some(*index) } else { None }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let value = self.store.update(|catalog| catalog.remove(self.id));
        drop(value);
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.store.update(|catalog| catalog.pin(self.0.id, -1));
    }
}

impl Store {
    /// `directory` has been [prepared](prepare_directory).
    pub fn start(worker: &str, options: &MemoryOptions, directory: PathBuf) -> Result<Arc<Self>> {
        let (disk, release_spares) = (Disk::new(directory.clone(), options.spill_limit), options.release_spares);
        let store = Arc::new(Self {
            limit: options.limit,
            worker: worker.to_owned(),
            directory,
            catalog: Mutex::new(Catalog::new(options.limit)),
            work_is_due: Condvar::new(),
            room_has_changed: Condvar::new(),
            is_tight: false.into(),
            working: 0.into(),
            serving: 0.into(),
            own_memory: OwnMemory::open(),
            executor_bytes: 0.into(),
            unmeasured_bytes: 0.into(),
            unreported: Mutex::default(),
        });
        let spilling = Arc::clone(&store);
        let thread = std::thread::Builder::new().name("callsheet-spill".into());
        thread.stack_size(8 << 20).spawn(move || spiller::run(&spilling, disk, release_spares))?;
        Ok(store)
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Takes a result, unless memory and disk are both full. It does not wait.
    pub fn keep(self: &Arc<Self>, result: Run, value: Value, size: u64, origin: Origin) -> Result<(Stored, Pin)> {
        let is_confined = value.is_confined();
        let (id, refusal) = self.update(|catalog| {
            let id = catalog.insert(value, size);
            self.measure_after(catalog, size);
            let ceiling = catalog.share(if let Origin::New = origin { PAUSE_SHARE } else { INPUTS_SHARE });
            (id, catalog.refusal.as_ref().filter(|_| catalog.fixed_bytes() > ceiling).cloned())
        });
        let handle = Arc::new(Handle { store: Arc::clone(self), id, result, size, is_confined });
        let Some(refusal) = refusal else { return Ok((Stored::Large(Arc::clone(&handle)), Pin(handle))) };
        let (worker, size, limit) = (&self.worker, bytes(size), bytes(self.limit));
        let message = format!("{worker} has no room for {size} within its --memory-limit of {limit}, and {refusal}");
        Err(Error::new(ErrorKind::Io, message))
    }

    pub fn is_tight(&self) -> bool {
        self.is_tight.load(Ordering::SeqCst)
    }

    /// Whether more should not be taken in until [`Self::wait_for_spilling`] has returned.
    pub fn is_behind(&self) -> bool {
        self.is_tight() && self.catalog.lock().is_behind()
    }

    /// Returns once there is room, or nothing more can be spilled.
    pub fn wait_for_spilling(&self) {
        let mut catalog = self.catalog.lock();
        while catalog.is_behind() {
            catalog.wait(&self.room_has_changed, None);
        }
    }

    /// What all executors use together.
    pub fn note_executors(&self, bytes: u64) {
        self.executor_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn note_wait(&self, job: JobId, wait: Duration) {
        *self.unreported.lock().waits.entry(job).or_default() += wait;
    }

    /// Measures the process, and returns what the scheduler has yet to hear.
    pub fn review(&self) -> Vec<MemoryNews> {
        let mut unreported = self.unreported.lock();
        let may_retry = unreported.last_retry.is_none_or(|last| last.elapsed() >= RETRY_EVERY);
        if may_retry {
            unreported.last_retry = Some(Instant::now());
        }
        drop(unreported);
        let state = self.update(|catalog| {
            self.measure(catalog);
            let state = self.state(catalog);
            // Tasks free memory too, and nothing counts that.
            catalog.is_reclaim_due = true;
            if may_retry {
                catalog.review_refusal();
            }
            state
        });
        let mut unreported = self.unreported.lock();
        let waits = std::mem::take(&mut unreported.waits).into_iter().map(|(job, wait)| MemoryNews::Waited(job, wait));
        let has_changed = std::mem::replace(&mut unreported.last_state, state.clone()) != state;
        waits.chain(has_changed.then(|| MemoryNews::State(Box::new(state)))).collect()
    }

    /// For a scheduler that may have lost what it was told.
    pub fn report_afresh(&self) {
        self.unreported.lock().last_state = MemoryState::default();
    }

    fn state(&self, catalog: &Catalog) -> MemoryState {
        let refused =
            catalog.refusal.as_ref().map(|refusal| format!("{} is short of memory, and {refusal}", self.worker));
        let overgrown = catalog.is_overgrown.then(|| {
            format!(
                "{} runs one task at a time, because what it cannot spill takes over {PAUSE_SHARE}% of its \
                 --memory-limit of {}; raise that, or have tasks, actors and plugins keep less",
                self.worker,
                bytes(self.limit)
            )
        });
        let is_stalled = catalog.is_paused() && catalog.step_began.is_some_and(|began| began.elapsed() > SLOW_WRITE);
        let stalled = is_stalled.then(|| {
            format!(
                "{} has paused, and is waiting for a slow write to {}; check that disk, or choose another \
                 --local-directory",
                self.worker,
                self.directory.display()
            )
        });
        MemoryState {
            spilled_bytes: catalog.spilled_bytes,
            written_bytes: catalog.written_bytes,
            read_bytes: catalog.read_bytes,
            is_paused: catalog.is_paused(),
            trouble: refused.or(stalled).or(overgrown),
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut LockedCatalog) -> T) -> T {
        let mut catalog = self.catalog.lock();
        let outcome = change(&mut catalog);
        self.publish(&catalog);
        outcome
    }

    /// Tells whoever is concerned that the catalog has changed.
    fn publish(&self, catalog: &Catalog) {
        self.is_tight.store(catalog.is_paused(), Ordering::SeqCst);
        self.room_has_changed.notify_all();
        self.wake_spiller(catalog);
    }

    fn wake_spiller(&self, catalog: &Catalog) {
        if catalog.step_began.is_none() && catalog.has_work() {
            self.work_is_due.notify_one();
        }
    }

    /// It lets go of the lock meanwhile. A result that comes or goes just then is not taken for other memory.
    fn measure(&self, catalog: &mut LockedCatalog) {
        let resident_before = catalog.resident_bytes;
        let total = catalog.unlocked(|| self.own_memory.bytes()) + self.executor_bytes.load(Ordering::Relaxed);
        catalog.other_bytes = total.saturating_sub(catalog.resident_bytes.max(resident_before));
        catalog.is_overgrown = catalog.is_overgrown && catalog.other_bytes > catalog.share(PAUSE_SHARE);
        self.unmeasured_bytes.store(0, Ordering::Relaxed);
    }

    /// A figure from before `bytes` came is good enough while there is plenty of room.
    fn measure_after(&self, catalog: &mut LockedCatalog, bytes: u64) {
        let unmeasured = self.unmeasured_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if unmeasured >= catalog.share(MEASURED_SHARE) || catalog.is_crowded() {
            self.measure(catalog);
        }
    }
}

fn bytes(count: u64) -> impl std::fmt::Display {
    ByteSize(count).display().si()
}
