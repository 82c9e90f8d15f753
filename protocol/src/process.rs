//! Names a process, so that a peer on the same machine need not wait to learn that it has ended.

use std::fs;
use std::sync::LazyLock;

use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One run of a program. The default is a process that nobody can see.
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
pub enum Vitals {
    /// It runs, or is on another machine.
    Unremarkable,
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

/// Its state's letter, and its start.
fn read_stat(pid: u32) -> Option<(char, u64)> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    // The program's name comes first, in brackets, and may hold anything.
    let mut fields = text.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.chars().next()?, fields.nth(18)?.parse().ok()?))
}

impl Process {
    /// This process.
    pub fn current() -> Self {
        let pid = std::process::id();
        read_stat(pid).map_or(Self { pid, ..Self::default() }, |(_, started)| Self { place: *PLACE, pid, started })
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
    pub fn vitals(self) -> Vitals {
        let pid = Pid::from_raw(self.pid.try_into().unwrap_or(0)).filter(|_| self.place != 0 && self.place == *PLACE);
        let Some(pid) = pid else { return Vitals::Unremarkable };
        match read_stat(self.pid) {
            Some((state, started)) if started != self.started || matches!(state, 'Z' | 'X') => Vitals::Ended,
            Some(('T' | 't', _)) => Vitals::Stopped,
            // `/proc` may hide the processes of other users.
            None if test_kill_process(pid) == Err(rustix::io::Errno::SRCH) => Vitals::Ended,
            _ => Vitals::Unremarkable,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_that_is_surely_gone_has_ended() {
        let this = Process::current();
        assert_eq!(this.vitals(), Vitals::Unremarkable);
        assert_eq!(Process { started: this.started + 1, ..this }.vitals(), Vitals::Ended);
        assert_eq!(Process { pid: i32::MAX as u32, ..this }.vitals(), Vitals::Ended);
        assert_eq!(Process { pid: i32::MAX as u32, place: this.place ^ 1, ..this }.vitals(), Vitals::Unremarkable);
    }
}
