//! An allocator that makes large arrays cheap.
//!
//! Filling fresh memory costs mostly page faults: ordinary pages take nearly three times as long as huge ones, and
//! over ten times as long as memory that has been used before.
//!
//! The usual libraries lose, with their default settings. A process that was idle for 3 s after it had freed 800 MB
//! still had 862 MB under mimalloc 3, and 3 MB under this one; a worker's memory limit counts that. jemalloc 5.3 gives
//! large blocks back at once, and so filled one 8 MB block after another at 1.5 GB/s, against 63 GB/s.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use callsheet_os::heap;
use rustix::mm::{self, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;
/// Lengths are multiples of this, which is itself a multiple of any ordinary page size.
const GRAIN: usize = 64 << 10;
/// A length is rounded up to whole huge pages if that wastes at most one part in this many.
const WASTE_DIVISOR: usize = 16;
const SPARES_MAX: usize = 256;
const SPARE_BYTES_MAX: usize = 1 << 30;
/// A spare mapping goes back to the system after between one and two of these.
const SPARE_LIFE: Duration = Duration::from_secs(1);

/// The global allocator that [`#[callsheet::main]`](crate::main) installs.
///
/// Allocations of 2 MiB or more get huge pages, and are kept for a second or two after they are freed, in case the
/// next task wants the same size. That never raises the peak: spares are given up before new memory is mapped.
/// Smaller allocations go to the system's allocator.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Allocator;

impl Allocator {
    /// For a `#[global_allocator]` static.
    pub const fn new() -> Self {
        Self
    }
}

#[derive(Clone, Copy)]
struct Spare {
    address: usize,
    length: usize,
    freed: Instant,
}

/// The oldest comes first. It has a fixed size, since an allocator cannot allocate.
struct Spares {
    list: [Option<Spare>; SPARES_MAX],
    count: usize,
    bytes: usize,
    has_sweeper: bool,
}

static SPARES: Mutex<Spares> = Mutex::new(Spares { list: [None; SPARES_MAX], count: 0, bytes: 0, has_sweeper: false });

/// A forked child has none, since a thread that it lacks may hold the lock.
fn spares() -> Option<MutexGuard<'static, Spares>> {
    (!callsheet_transport::fork::is_child()).then(|| SPARES.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Spares {
    fn remove(&mut self, index: usize) -> Option<Spare> {
        let spare = self.list[index].take()?;
        self.list[index..self.count].rotate_left(1);
        self.count -= 1;
        self.bytes -= spare.length;
        heap::POOLED_BYTES.store(self.bytes, Ordering::Relaxed);
        Some(spare)
    }

    fn take(&mut self, length: usize) -> Option<Spare> {
        self.remove(
            self.list[..self.count].iter().rposition(|spare| spare.is_some_and(|spare| spare.length == length))?,
        )
    }
}

/// Unmaps the oldest spares for as long as `is_due` says so, and never under the lock.
fn evict(mut is_due: impl FnMut(&Spares, Spare) -> bool) {
    loop {
        let Some(mut spares) = spares() else { return };
        let Some(spare) = spares.list[0].filter(|&oldest| is_due(&spares, oldest)) else { return };
        spares.remove(0);
        drop(spares);
        // SAFETY: a spare is a whole mapping that nothing else refers to.
        let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(spare.address), spare.length) };
    }
}

/// For a worker that is short of memory.
pub(crate) fn release_spares() {
    evict(|_, _| true);
}

fn make_way_for(mut bytes: usize) {
    evict(|_, oldest| {
        let is_due = bytes > 0;
        bytes = bytes.saturating_sub(oldest.length);
        is_due
    });
}

extern "C" fn sweep(_: *mut c_void) -> *mut c_void {
    loop {
        std::thread::sleep(SPARE_LIFE);
        evict(|_, oldest| oldest.freed.elapsed() >= SPARE_LIFE);
        if let Some(mut spares) = spares().filter(|spares| spares.count == 0) {
            spares.has_sweeper = false;
            return ptr::null_mut();
        }
    }
}

/// A bare thread, since the standard library's may take locks that the code being served already holds.
fn start_sweeper() -> bool {
    let mut thread = 0;
    // SAFETY: `sweep` takes no argument and touches only statics, and the thread is detached once.
    unsafe {
        libc::pthread_create(&raw mut thread, ptr::null(), sweep, ptr::null_mut()) == 0
            && libc::pthread_detach(thread) == 0
    }
}

fn mapped_length(size: usize, align: usize) -> Option<usize> {
    if size < HUGE_PAGE || align > 4096 {
        return None;
    }
    let whole = size.next_multiple_of(HUGE_PAGE);
    Some(if whole - size <= size / WASTE_DIVISOR { whole } else { size.next_multiple_of(GRAIN) })
}

/// Zeroed memory that starts on a huge page, or null.
fn map(length: usize) -> *mut u8 {
    make_way_for(length);
    let (access, padded) = (ProtFlags::READ | ProtFlags::WRITE, length + HUGE_PAGE);
    // SAFETY: the mapping is new, and only the parts of it outside the returned range are unmapped.
    unsafe {
        let Ok(base) = mm::mmap_anonymous(ptr::null_mut(), padded, access, MapFlags::PRIVATE) else {
            return ptr::null_mut();
        };
        let lead = base.addr().next_multiple_of(HUGE_PAGE) - base.addr();
        let start = base.byte_add(lead);
        if lead > 0 {
            let _ = mm::munmap(base, lead);
        }
        let _ = mm::munmap(start.byte_add(length), HUGE_PAGE - lead);
        heap::prefer_huge_pages(start.cast(), length);
        start.cast()
    }
}

// SAFETY: a layout alone decides whether the system or a mapping serves it, and how long that mapping is. A mapping
// is page-aligned, at least as long as the layout, and either in use once or in the list of spares once.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let Some(length) = mapped_length(layout.size(), layout.align()) else { return unsafe { System.alloc(layout) } };
        let spare = spares().and_then(|mut spares| spares.take(length));
        spare.map_or_else(|| map(length), |spare| ptr::with_exposed_provenance_mut(spare.address))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        mapped_length(layout.size(), layout.align()).map_or_else(|| unsafe { System.alloc_zeroed(layout) }, map)
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        match mapped_length(layout.size(), layout.align()) {
            // SAFETY: the system served this layout.
            None => unsafe { System.dealloc(pointer, layout) },
            // SAFETY: it is a whole mapping, which the caller has given up.
            Some(length) if !keep_as_spare(pointer, length) => drop(unsafe { mm::munmap(pointer.cast(), length) }),
            Some(_) => {}
        }
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that `pointer` has `layout`, and that `size` makes a valid layout with it.
        unsafe {
            match (mapped_length(layout.size(), layout.align()), mapped_length(size, layout.align())) {
                (None, None) => System.realloc(pointer, layout, size),
                (Some(old), Some(new)) => {
                    make_way_for(new.saturating_sub(old));
                    heap::remap(pointer, old, new)
                }
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(pointer, size.min(layout.size()));
                        self.dealloc(pointer, layout);
                    }
                    moved
                }
            }
        }
    }
}

fn keep_as_spare(pointer: *mut u8, length: usize) -> bool {
    evict(|spares, _| {
        length <= SPARE_BYTES_MAX && (spares.count == SPARES_MAX || spares.bytes + length > SPARE_BYTES_MAX)
    });
    let Some(mut spares) = spares() else { return false };
    spares.has_sweeper = spares.has_sweeper || start_sweeper();
    let fits = spares.has_sweeper && spares.count < SPARES_MAX && spares.bytes + length <= SPARE_BYTES_MAX;
    if fits {
        let count = spares.count;
        spares.list[count] = Some(Spare { address: pointer.expose_provenance(), length, freed: Instant::now() });
        spares.count += 1;
        spares.bytes += length;
        heap::POOLED_BYTES.store(spares.bytes, Ordering::Relaxed);
    }
    fits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contents_survive_resizing_and_a_freed_block_is_used_again() {
        let layout = |size| Layout::from_size_align(size, 8).unwrap();
        // SAFETY: each pointer is used within its layout, and freed once.
        unsafe {
            let (mut block, mut size) = (Allocator.alloc(layout(1000)), 1000);
            block.write_bytes(7, size);
            for next in [3 << 20, 8_000_000, 2 << 20, 500, 8_000_000] {
                block = Allocator.realloc(block, layout(size), next);
                assert_eq!((*block, *block.add(size.min(next) - 1)), (7, 7));
                block.write_bytes(7, next);
                size = next;
            }
            Allocator.dealloc(block, layout(size));
            assert_eq!(Allocator.alloc(layout(size)), block);
            Allocator.dealloc(block, layout(size));
            let zeroed = Allocator.alloc_zeroed(layout(size));
            assert_eq!((*zeroed, *zeroed.add(size - 1), spares().unwrap().count), (0, 0, 0));
        }
    }
}
