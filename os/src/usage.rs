//! The memory and processor time that processes use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Pid;

use crate::process::{Stat, duration_of, number};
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
        let private_bytes = private_bytes_in(&fs::read_to_string(format!("/proc/{pid}/statm")).ok()?)?;
        Some(Self { private_bytes, processor_time: duration_of(Stat::of(pid)?.processor_time) })
    }
}

fn private_bytes_in(statm: &str) -> Option<u64> {
    Some(number(statm, 1)?.saturating_sub(number(statm, 2)?) * rustix::param::page_size() as u64)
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
        let mut text = [0; 128];
        let length = self.0.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        str::from_utf8(&text[..length]).ok().and_then(private_bytes_in).unwrap_or(0) + Segment::bytes_open()
    }
}

/// A process's private memory, in which a page that several forks have counts in part. The kernel walks every page.
pub fn proportional_bytes(pid: u32) -> Option<u64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    Some(number(rollup.split_once("Pss_Anon:")?.1, 0)? << 10)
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
    let field = if matches!(reading, Resident::Now) { "VmRSS:" } else { "VmHWM:" };
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kilobytes = status.lines().find_map(|line| number(line.strip_prefix(field)?, 0));
    kilobytes.map(|count| count << 10).ok_or_else(|| io::Error::other(format!("process {pid} shows no memory")))
}

/// The processor time of a process's present threads, to the nanosecond.
pub fn time_of_threads(pid: u32) -> io::Result<Duration> {
    let time_of = |thread: io::Result<fs::DirEntry>| {
        let times = fs::read_to_string(thread?.path().join("schedstat"))?;
        number(&times, 0).map(Duration::from_nanos).ok_or(io::ErrorKind::InvalidData.into())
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
