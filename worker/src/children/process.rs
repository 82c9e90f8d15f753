//! An executor as the operating system sees it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

use callsheet_os::usage;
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
        callsheet_os::process::offer_to_oom_killer(pid);
        Ok(Self { pid, inherited_peak: usage::own_peak_bytes() })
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
        let (status, peak) = usage::reap(self.pid);
        (status, (peak > self.inherited_peak).then_some(peak))
    }
}
