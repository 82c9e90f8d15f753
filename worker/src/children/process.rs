//! An executor as the operating system sees it. Linux only.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::launch::{EXECUTOR_COMMAND, give_command, withhold_command};
use super::{Flavour, GPU_VARIABLE, Launch};

/// Each executor is one slot, so libraries should not start a thread per core; and every process must hash strings
/// alike, or a shuffle scatters equal keys. The user's own settings stand.
const PYTHON_DEFAULTS: [(&str, &str); 4] =
    [("OMP_NUM_THREADS", "1"), ("MKL_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1"), ("PYTHONHASHSEED", "6640")];

/// A child that has not been reaped, so that its id cannot have passed to another process.
pub(super) struct Process {
    pid: Pid,
    /// The kernel's count of a child's peak starts from its parent's.
    inherited_peak: u64,
}

/// What a process uses.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    /// Resident, and not shared with a file or a segment.
    pub private_bytes: u64,
    pub processor_time: Duration,
}

impl Footprint {
    pub fn of(pid: u32) -> Option<Self> {
        let (pages, times) = (
            fs::read_to_string(format!("/proc/{pid}/statm")).ok()?,
            fs::read_to_string(format!("/proc/{pid}/stat")).ok()?,
        );
        // The fields are counted from after the name, which may hold spaces.
        let times = times.rsplit_once(')')?.1;
        let ticks = number(times, 11)? + number(times, 12)?;
        Some(Self {
            private_bytes: Self::private_bytes_in(&pages)?,
            processor_time: Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64),
        })
    }

    /// From the text of a `statm` file.
    pub fn private_bytes_in(pages: &str) -> Option<u64> {
        Some(number(pages, 1)?.saturating_sub(number(pages, 2)?) * rustix::param::page_size() as u64)
    }
}

pub(super) fn number(text: &str, index: usize) -> Option<u64> {
    text.split_whitespace().nth(index)?.parse().ok()
}

impl Process {
    pub fn spawn(
        launch: &Launch,
        flavour: &Flavour,
        gpus: Option<String>,
        link: UnixStream,
        [stdout, stderr]: [File; 2],
    ) -> io::Result<Self> {
        let mut command = Command::new(&launch.program);
        // Its own group, so that whatever it starts is killed with it.
        command.args(&launch.arguments).stdout(stdout).stderr(stderr).process_group(0);
        command.envs(gpus.map(|devices| (GPU_VARIABLE, devices)));
        match flavour {
            Flavour::Python => {
                let defaults = PYTHON_DEFAULTS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
                withhold_command(&mut command).envs(defaults).stdin(OwnedFd::from(link));
            }
            Flavour::Own | Flavour::Sent(_) => give_command(&mut command, EXECUTOR_COMMAND, link.into())?,
        }
        let pid = Pid::from_child(&command.spawn()?);
        // When memory runs out, the kernel should take an executor and not the worker with its results.
        let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "500");
        // SAFETY: zeros are a valid `rusage`, and the call only fills it in.
        let inherited_peak = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
            usage.ru_maxrss.unsigned_abs() << 10
        };
        Ok(Self { pid, inherited_peak })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_nonzero().get().unsigned_abs()
    }

    pub fn kill(&self) {
        let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
    }

    pub fn ask_for_stacks(&self) {
        let _ = rustix::process::kill_process(self.pid, Signal::USR1);
    }

    pub fn has_ended(&self) -> bool {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(rustix::process::waitid(WaitId::Pid(self.pid), without_reaping), Ok(None))
    }

    /// Kills what is left of it, and returns how it ended and its peak memory, if the kernel knows that.
    pub fn reap(self) -> (ExitStatus, Option<u64>) {
        self.kill();
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`, and the call only fills in the two values.
        let peak = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            while libc::wait4(self.pid.as_raw_pid(), &raw mut status, 0, &raw mut usage) < 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
            usage.ru_maxrss.unsigned_abs() << 10
        };
        (ExitStatus::from_raw(status), (peak > self.inherited_peak).then_some(peak))
    }
}
