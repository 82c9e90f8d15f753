//! Processes: which there are, what they run, and whether they have ended.

use std::fmt::Display;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::process::{Pid, Signal, test_kill_process};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The file of the running program. It still opens after that has been replaced.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// One run of a program, by which a peer on the same machine learns at once that it has ended.
///
/// The default is a process that nobody can see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Equal for processes that see the same process ids, and zero if that is unknown.
    place: u64,
    /// Its id in that place.
    pub pid: u32,
    /// In clock ticks since the machine started. It tells a process from a later one with the same id.
    started: u64,
}

/// What the kernel says of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It runs, or is on another machine.
    PresumedAlive,
    /// Ctrl-Z or a debugger holds it.
    Stopped,
    /// It is gone for good.
    Ended,
}

static PLACE: LazyLock<u64> = LazyLock::new(|| {
    let boot = fs::read("/proc/sys/kernel/random/boot_id");
    let (Ok(boot), Ok(ids)) = (boot, fs::read_link("/proc/self/ns/pid")) else { return 0 };
    let clocks = fs::read_link("/proc/self/ns/time").unwrap_or_default();
    let digest = Sha256::new().chain_update(boot).chain_update(format!("{ids:?}{clocks:?}")).finalize();
    digest.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
});

pub(crate) fn stat_of(process: impl Display) -> Option<Stat> {
    Stat::from_file(format!("/proc/{process}/stat")).ok()
}

pub(crate) fn duration_of(ticks: u64) -> Duration {
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// The ids of this machine's processes.
pub fn running() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The ids of a process's parent and group.
pub fn parent_and_group(pid: u32) -> Option<[u32; 2]> {
    // The group is -1 once the process is being reaped.
    stat_of(pid).map(|stat| [stat.ppid, stat.pgrp].map(|id| id.try_into().unwrap_or(0)))
}

/// A process's arguments with zeros between them, or an empty text.
pub fn command_line(pid: Pid) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).into_owned()
}

/// [`OWN_PROGRAM`], as other processes can name it.
pub fn own_program_for_others() -> String {
    format!("/proc/{}/exe", std::process::id())
}

/// The time since this process started. It goes on across `exec`.
pub fn own_age() -> Option<Duration> {
    Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.checked_sub(duration_of(stat_of("self")?.starttime))
}

/// Has the command's process killed when the thread that starts it ends.
pub fn end_with_this_thread(command: &mut Command) {
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// Has the kernel kill this process sooner than others when memory runs out.
pub fn offer_to_oom_killer(pid: Pid) {
    // It has inherited ours, which in a Kubernetes pod may be close to the highest.
    let path = format!("/proc/{pid}/oom_score_adj");
    let inherited: i32 = fs::read_to_string(&path).unwrap_or_default().trim().parse().unwrap_or(0);
    let _ = fs::write(path, (inherited + 500).clamp(500, 1000).to_string());
}

impl Process {
    /// This process.
    pub fn current() -> Self {
        Self::of(std::process::id())
    }

    /// The one that has this id now.
    pub fn of(pid: u32) -> Self {
        stat_of(pid).map_or(Self { pid, ..Self::default() }, |stat| Self {
            place: *PLACE,
            pid,
            started: stat.starttime,
        })
    }

    /// A text for it that fits in a file's name.
    pub fn label(self) -> String {
        format!("{}-{:x}-{:x}", self.pid, self.started, self.place)
    }

    /// The reverse of [`Self::label`].
    pub fn from_label(label: &str) -> Option<Self> {
        let (pid, rest) = label.split_once('-')?;
        let (started, place) = rest.split_once('-')?;
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self { place: number(place)?, pid: pid.parse().ok()?, started: number(started)? })
    }

    /// Asks the kernel.
    pub fn liveness(self) -> Liveness {
        let pid = Pid::from_raw(self.pid.try_into().unwrap_or(0)).filter(|_| self.place != 0 && self.place == *PLACE);
        let Some(pid) = pid else { return Liveness::PresumedAlive };
        match stat_of(self.pid).map(|stat| (stat.state, stat.starttime)) {
            Some((state, started)) if started != self.started || matches!(state, 'Z' | 'X') => Liveness::Ended,
            Some(('T' | 't', _)) => Liveness::Stopped,
            // `/proc` may hide the processes of other users.
            None if test_kill_process(pid) == Err(rustix::io::Errno::SRCH) => Liveness::Ended,
            _ => Liveness::PresumedAlive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_is_surely_gone_has_ended() {
        let this = Process::current();
        assert_eq!(this.liveness(), Liveness::PresumedAlive);
        assert_eq!(Process { started: this.started + 1, ..this }.liveness(), Liveness::Ended);
        assert_eq!(Process { pid: i32::MAX as u32, ..this }.liveness(), Liveness::Ended);
        assert_eq!(Process { pid: i32::MAX as u32, place: this.place ^ 1, ..this }.liveness(), Liveness::PresumedAlive);
    }
}
