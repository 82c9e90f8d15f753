//! The memory and processor time that processes use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use procfs_core::process::{Schedstat, SmapsRollup, StatM, Status};
use procfs_core::{FromRead, Meminfo};
use rustix::process::Pid;

use crate::process::{duration_of, stat_of};
use crate::shared_memory::Segment;

/// What a process uses.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// Resident, and not shared with a file or a segment.
    pub private_bytes: u64,
    /// In whole clock ticks.
    pub processor_time: Duration,
}

impl Footprint {
    /// `None` if it has gone.
    pub fn of(pid: u32) -> Option<Self> {
        let (pages, stat) = (StatM::from_file(format!("/proc/{pid}/statm")).ok()?, stat_of(pid)?);
        Some(Self { private_bytes: private_bytes(pages), processor_time: duration_of(stat.utime + stat.stime) })
    }
}

fn private_bytes(pages: StatM) -> u64 {
    pages.resident.saturating_sub(pages.shared) * rustix::param::page_size() as u64
}

/// Reads this process's memory in about a microsecond.
pub struct OwnMemory(Option<File>);

impl OwnMemory {
    /// If this fails, only segments are counted.
    pub fn open() -> Self {
        Self(File::open("/proc/self/statm").ok())
    }

    /// What is private to it, and the results that it shares with executors.
    pub fn bytes(&self) -> u64 {
        self.private_bytes() + Segment::bytes_open()
    }

    /// What is private to it.
    pub fn private_bytes(&self) -> u64 {
        let mut text = [0; 128];
        let length = self.0.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        StatM::from_read(&text[..length]).map_or(0, private_bytes)
    }
}

/// A process's private memory, in which a page that several forks have counts in part. The kernel walks every page.
pub fn proportional_bytes(pid: u32) -> Option<u64> {
    let rollup = SmapsRollup::from_file(format!("/proc/{pid}/smaps_rollup")).ok()?;
    rollup.memory_map_rollup.iter().next()?.extension.map.get("Pss_Anon").copied()
}

/// Which reading of a process's resident memory is wanted.
#[derive(Clone, Copy)]
pub enum Resident {
    /// The present one.
    Now,
    /// The highest so far.
    Peak,
}

/// A process's resident memory, shared pages included.
pub fn resident_bytes(pid: u32, reading: Resident) -> io::Result<u64> {
    let status = Status::from_file(format!("/proc/{pid}/status")).map_err(io::Error::other)?;
    let kilobytes = if matches!(reading, Resident::Now) { status.vmrss } else { status.vmhwm };
    kilobytes.map(|count| count << 10).ok_or_else(|| io::Error::other(format!("process {pid} shows no memory")))
}

/// The anonymous and shared memory of the whole machine, in which a page counts once however many processes map it.
pub fn machine_bytes() -> io::Result<u64> {
    let memory = Meminfo::from_file("/proc/meminfo").map_err(io::Error::other)?;
    Ok(memory.anon_pages.unwrap_or(0) + memory.shmem.unwrap_or(0))
}

/// The processor time of a process's present threads, to the nanosecond.
pub fn time_of_threads(pid: u32) -> io::Result<Duration> {
    let time_of = |thread: io::Result<fs::DirEntry>| {
        let times = Schedstat::from_file(thread?.path().join("schedstat")).map_err(io::Error::other)?;
        Ok(Duration::from_nanos(times.sum_exec_runtime))
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(time_of).sum()
}

/// The peak memory of this process, from which the kernel starts its count for a child.
pub fn own_peak_bytes() -> u64 {
    // SAFETY: zeros are a valid `rusage`, and the call only fills it in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage.ru_maxrss.unsigned_abs() << 10
    }
}

/// Waits for a child, and returns how it ended and its peak memory.
pub fn reap(pid: Pid) -> (ExitStatus, u64) {
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and the call only fills in the two values.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        while libc::wait4(pid.as_raw_pid(), &raw mut status, 0, &raw mut usage) < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
        (ExitStatus::from_raw(status), usage.ru_maxrss.unsigned_abs() << 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reading_of_memory_counts_a_block_that_has_been_written() {
        const BLOCK: u64 = 32 << 20;
        let (_block, pid) = (std::hint::black_box(vec![1_u8; BLOCK as usize]), std::process::id());
        let resident = [Resident::Now, Resident::Peak].map(|reading| resident_bytes(pid, reading).unwrap());
        let private =
            [Footprint::of(pid).unwrap().private_bytes, OwnMemory::open().bytes(), proportional_bytes(pid).unwrap()];
        assert!(
            resident.iter().chain(&private).all(|bytes| (BLOCK..32 * BLOCK).contains(bytes)),
            "{resident:?} {private:?}"
        );
    }
}
