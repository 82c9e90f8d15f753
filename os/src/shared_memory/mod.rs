//! Memory that processes on one machine share. A segment is a memfd, found through `/proc`.
//!
//! The kernel counts the descriptors and mappings of a segment, so it lives for exactly as long as anyone uses it,
//! whoever crashes.

mod draft;

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

pub use draft::Draft;
use rustix::fs::MemfdFlags;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

const HUGE_PAGE: usize = 2 << 20;
/// A length is rounded up to whole huge pages if that wastes at most one part in this many.
const WASTE_DIVISOR: usize = 16;
/// Up to this size the pages are entered at once, which is cheaper than faults if most are then read.
const POPULATED_BYTES_MAX: usize = 64 << 20;
const COPY_ALIGNMENT: usize = 64;

static BYTES_OPEN: AtomicU64 = AtomicU64::new(0);
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

/// Where another process finds an open file, for as long as its owner keeps it open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileAddress {
    pid: u32,
    descriptor: i32,
}

impl FileAddress {
    /// The address of one of this process's files.
    pub fn of(file: &File) -> Self {
        static PID: OnceLock<u32> = OnceLock::new();
        Self { pid: *PID.get_or_init(std::process::id), descriptor: file.as_raw_fd() }
    }

    /// The path that opens it.
    pub fn path(self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.descriptor)
    }
}

/// A new file that lives in memory and has no name.
pub fn memory_file(label: &str) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(label, MemfdFlags::CLOEXEC)?.into())
}

/// Segments take at most three quarters of the descriptors, which the kernel numbers from the lowest free one.
fn leaves_descriptors(file: &File) -> bool {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
    u64::from(file.as_raw_fd().unsigned_abs()) < *LIMIT / 4 * 3
}

/// At `vm.max_map_count` a process cannot even allocate or start a thread. A mapping counts up to three times towards it.
fn leaves_mappings() -> bool {
    static LIMIT: LazyLock<usize> = LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default().trim().parse().unwrap_or(65_530)
    });
    MAPPINGS.load(Ordering::Relaxed) < *LIMIT / 4
}

/// Bytes that never change once they are written.
pub struct Segment {
    file: File,
    len: usize,
    /// A worker maps a segment only if it has to read it itself.
    view: OnceLock<View>,
}

enum View {
    Mapped(Mapping),
    /// With the place where the bytes start, which is aligned for any element.
    Copied(Vec<u8>, usize),
}

impl Segment {
    /// Sends from the segment's own pages, with neither a mapping nor a copy. The socket must not block.
    pub fn send_to(&self, socket: impl AsFd, range: Range<usize>) -> io::Result<usize> {
        let send = || rustix::fs::sendfile(&socket, &self.file, Some(&mut (range.start as u64)), range.len());
        Ok(rustix::io::retry_on_intr(send)?)
    }

    /// Whether enough descriptors remain for it to be kept open.
    pub fn leaves_descriptors(&self) -> bool {
        leaves_descriptors(&self.file)
    }

    /// Opens another process's segment of this length.
    pub fn open(address: FileAddress, len: usize) -> io::Result<Self> {
        let file = File::open(address.path())?;
        if file.metadata()?.len() < len as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self::new(file, len))
    }

    fn new(file: File, len: usize) -> Self {
        BYTES_OPEN.fetch_add(len as u64, Ordering::Relaxed);
        Self { file, len, view: OnceLock::new() }
    }

    /// The size of all the segments that this process has open.
    pub fn bytes_open() -> u64 {
        BYTES_OPEN.load(Ordering::Relaxed)
    }

    /// Where other processes find it.
    pub fn address(&self) -> FileAddress {
        FileAddress::of(&self.file)
    }

    /// Its length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// A view of a range, whose changes nobody else sees. It fails while the process has too many; copy the range then.
    pub fn map(&self, range: Range<usize>) -> io::Result<Mapping> {
        if range.is_empty() || range.end > self.len {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        if !leaves_mappings() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        // A whole huge page is entered in one step, and a part of one in hundreds.
        let (start, end) = (range.start - range.start % HUGE_PAGE, range.end.next_multiple_of(HUGE_PAGE).min(self.len));
        let covered = if self.len < HUGE_PAGE - HUGE_PAGE / WASTE_DIVISOR { end } else { end.max(start + HUGE_PAGE) };
        let mut mapping = Mapping::new(&self.file, start as u64, covered - start, MapFlags::PRIVATE)?;
        let lead = range.start % rustix::param::page_size();
        // SAFETY: the range lies within the mapping, and the advice changes none of its contents.
        unsafe {
            (mapping.start, mapping.len) = (mapping.start.add(range.start - start), range.len());
            if range.len() <= POPULATED_BYTES_MAX {
                let page = mapping.start.sub(lead).as_ptr().cast();
                let _ = mm::madvise(page, lead + range.len(), Advice::LinuxPopulateRead);
            }
        }
        Ok(mapping)
    }

    /// Copies bytes out, which for a few is quicker than mapping them.
    pub fn read_at(&self, target: &mut [u8], offset: usize) -> io::Result<()> {
        self.file.read_exact_at(target, offset as u64)
    }

    /// Its bytes, which are mapped at the first call, or copied if they cannot be.
    pub fn bytes(&self) -> &[u8] {
        match self.view.get_or_init(|| self.map(0..self.len).map_or_else(|_| self.copy(), View::Mapped)) {
            View::Mapped(mapping) => mapping,
            View::Copied(bytes, start) => &bytes[*start..][..self.len],
        }
    }

    fn copy(&self) -> View {
        let mut bytes = vec![0; self.len + COPY_ALIGNMENT];
        let start = bytes.as_ptr().addr().wrapping_neg() % COPY_ALIGNMENT;
        self.read_at(&mut bytes[start..][..self.len], 0).expect("an open segment is in memory, and never shrinks");
        View::Copied(bytes, start)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        BYTES_OPEN.fetch_sub(self.len as u64, Ordering::Relaxed);
    }
}

/// A mapped file. It needs no descriptor.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    /// The address and length of the range that it lies in.
    reserved: (NonNull<u8>, usize),
}

// SAFETY: it owns its range of addresses, as a `Box<[u8]>` does.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// A view whose changes reach the file, which must not shrink.
    pub fn shared(file: &File, len: usize) -> io::Result<Self> {
        Self::new(file, 0, len, MapFlags::SHARED)
    }

    /// A long one starts on a huge page and covers its last one whole, or the kernel would map them in small pieces.
    fn new(file: &File, offset: u64, len: usize, sharing: MapFlags) -> io::Result<Self> {
        let (access, sharing) = (ProtFlags::READ | ProtFlags::WRITE, sharing | MapFlags::NORESERVE);
        let owned = |start: *mut c_void, length| {
            let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
            MAPPINGS.fetch_add(1, Ordering::Relaxed);
            io::Result::Ok(Self { start, len, reserved: (start, length) })
        };
        if len < HUGE_PAGE {
            // SAFETY: the kernel chooses unused addresses, and our files never shrink.
            return owned(unsafe { mm::mmap(ptr::null_mut(), len, access, sharing, file, offset) }?, len);
        }
        let whole = len.next_multiple_of(HUGE_PAGE);
        // SAFETY: as above, and the file is then mapped over a part of the range that has just been reserved.
        unsafe {
            let range = mm::mmap_anonymous(ptr::null_mut(), whole + HUGE_PAGE, ProtFlags::empty(), MapFlags::PRIVATE)?;
            let mut mapping = owned(range, whole + HUGE_PAGE)?;
            mapping.start = mapping.start.add(range.addr().next_multiple_of(HUGE_PAGE) - range.addr());
            mm::mmap(mapping.start.as_ptr().cast(), whole, access, sharing | MapFlags::FIXED, file, offset)?;
            Ok(mapping)
        }
    }

    /// Where it begins, which for a shared one is at a page.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped until the drop, and a segment's file is not written to.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above. Writes go to private copies of the pages, or to a draft that nobody else has yet.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(1, Ordering::Relaxed);
        // SAFETY: nothing borrows the range any more.
        let _ = unsafe { mm::munmap(self.reserved.0.as_ptr().cast(), self.reserved.1) };
    }
}
