//! The space of files, pipes, and the working directory.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::ptr;

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, Stat};

/// More than any pipe holds.
const SPLICE_BYTES_MAX: usize = 1 << 30;

/// Gives a file this length, and sets the space aside if its file system can.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes.max(1)) {
        Err(rustix::io::Errno::OPNOTSUPP) => file.set_len(bytes),
        other => Ok(other?),
    }
}

/// Frees the space of a range, which then reads as zeros.
pub fn punch_hole(file: &File, start: u64, length: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, length)?)
}

/// Whether files there take memory instead of disk.
pub fn is_in_memory(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC)
}

/// It needs no permission on the directory.
pub fn stat_working_directory() -> rustix::io::Result<Stat> {
    rustix::fs::statat(CWD, c"", AtFlags::EMPTY_PATH)
}

/// A descriptor to come back by, even if the directory cannot be read.
pub fn open_working_directory() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(c".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

/// Moves what a pipe holds to a file.
///
/// It is one step of the kernel's, so the last words of a crash are always in the one or the other.
pub fn empty_pipe(mut pipe: &File, file: &File) {
    let (from, to, no_offset) = (pipe.as_raw_fd(), file.as_raw_fd(), ptr::null_mut());
    // SAFETY: both descriptors are open, and it is given no memory.
    let moved = unsafe { libc::splice(from, no_offset, to, no_offset, SPLICE_BYTES_MAX, libc::SPLICE_F_NONBLOCK) };
    if moved < 0 {
        // Output that the file will not take is dropped, or it would block the task.
        let _ = pipe.read(&mut [0; 4096]);
    }
}
