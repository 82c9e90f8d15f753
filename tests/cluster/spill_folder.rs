//! A folder to spill to, whose disk a test can stall, fill or damage.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

const STALLED: &str = "stalled";
const WRITE_IS_STALLED: &str = "a-write-is-stalled";
const FULL: &str = "full";

/// Takes the place of the C library's function in this program, and so in its workers.
#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(file: c_int, bytes: *const c_void, count: usize, offset: i64) -> isize {
    let path = fs::read_link(format!("/proc/self/fd/{file}")).unwrap_or_default();
    let is_marked = |mark| path.with_file_name(mark).with_extension("disk").exists();
    while is_marked(STALLED) {
        let _ = File::create(path.with_file_name(WRITE_IS_STALLED));
        std::thread::sleep(Duration::from_millis(2));
    }
    // SAFETY: `errno` is this thread's own, and the caller's arguments are passed on as they are.
    unsafe {
        if is_marked(FULL) {
            *libc::__errno_location() = libc::ENOSPC;
            return -1;
        }
        libc::syscall(libc::SYS_pwrite64, file, bytes, count, offset) as isize
    }
}

pub struct SpillFolder(TempDir);

impl SpillFolder {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap()).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn set_stalled(&self, is_so: bool) {
        self.mark(STALLED, is_so);
    }

    pub fn set_full(&self, is_so: bool) {
        self.mark(FULL, is_so);
    }

    fn mark(&self, mark: &str, is_so: bool) {
        let path = self.path().join(mark).with_extension("disk");
        if is_so { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }

    pub fn has_stalled_a_write(&self) -> bool {
        self.path().join(WRITE_IS_STALLED).exists()
    }

    /// Spill files have no names, so they are reached through the worker's descriptors.
    pub fn files_of(&self, pid: u32) -> Vec<PathBuf> {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let is_here = |link: &PathBuf| fs::read_link(link).is_ok_and(|file| file.starts_with(self.path()));
        descriptors.map(|descriptor| descriptor.path()).filter(is_here).collect()
    }

    /// Changes a byte in every `stride` of them.
    pub fn damage(&self, pid: u32, stride: usize) {
        for path in self.files_of(pid) {
            let file = File::options().write(true).open(path).unwrap();
            for position in (100..file.metadata().unwrap().len()).step_by(stride) {
                file.write_all_at(&[255], position).unwrap();
            }
        }
    }
}
