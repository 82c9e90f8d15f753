//! Pages for an allocator. Nothing here allocates.

use std::ptr;
use std::sync::atomic::AtomicUsize;

use rustix::mm::{self, Advice, MremapFlags};

/// The bytes that the allocator has had back, and keeps mapped for later values.
pub static POOLED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Asks for huge pages. A kernel without them refuses, and ordinary ones will do.
///
/// # Safety
/// The range must be mapped.
pub unsafe fn prefer_huge_pages(start: *mut u8, length: usize) {
    // SAFETY: the advice changes none of its contents.
    let _ = unsafe { mm::madvise(start.cast(), length, Advice::LinuxHugepage) };
}

/// Resizes a mapping without a copy, and says where it now starts. Null means that it is as it was.
///
/// # Safety
/// The range must be a whole mapping that nothing else refers to.
pub unsafe fn remap(start: *mut u8, old_length: usize, new_length: usize) -> *mut u8 {
    // SAFETY: as the caller promises.
    let moved = unsafe { mm::mremap(start.cast(), old_length, new_length, MremapFlags::MAYMOVE) };
    moved.map_or(ptr::null_mut(), <*mut _>::cast)
}

/// Gives freed memory back. glibc keeps it in the arena that it came from, where other threads cannot use it.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has glibc keep up to this much freed memory until [`trim`]. Otherwise it gives a task's temporary arrays back at
/// once, and the next task takes a fault on each of their pages.
pub fn keep_freed(bytes: u64) {
    #[cfg(target_env = "gnu")]
    // SAFETY: both are only settings.
    unsafe {
        // Setting either stops the other from adapting. This is the most that glibc takes.
        libc::mallopt(libc::M_MMAP_THRESHOLD, (bytes / 2).min(32 << 20) as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes.min(1 << 30) as i32);
    }
}
