//! Runs a job's program as a child of this process, and writes what it prints to the book. Linux only.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use callsheet_protocol::connection_file::{self, ConnectionFile};
use callsheet_worker::{GPU_VARIABLE, Scheduler};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::book::{Book, State};
use crate::launch::Daemon;
use crate::{Error, Handle, Member, Result};

/// Between `SIGTERM` and `SIGKILL`.
pub const GRACE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// The most that a pipe holds.
const READ_BYTES_MAX: usize = 1 << 20;
/// What a shell gives for a program that it cannot start.
pub const CANNOT_START: u8 = 127;
/// A program file is busy while a child that another thread is starting has it open for writing.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

/// What a program needs to know of the worker that it is on.
pub struct Host {
    /// In an executor, which has no file, this is `None`.
    pub(super) scheduler: Option<Scheduler>,
    pub(super) python: Option<OsString>,
    pub(super) hides_gpus: bool,
}

/// What a job runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    /// `python` as the first stands for the worker's own, and a relative path for a file that was sent.
    pub words: Vec<String>,
    pub environment: Vec<(String, String)>,
}

pub struct Run<'a> {
    pub id: u64,
    pub host: &'a Host,
    pub cluster: &'a ConnectionFile,
    pub book: &'a Handle<Book>,
    pub stops: Receiver<()>,
}

/// Makes the job's working folder, unless it is there.
pub fn make_folder(id: u64, token: Uuid) -> Result<PathBuf> {
    let folder = connection_file::state_folder()?.join("jobs").join(format!("{id}-{:.8}", token.to_string()));
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.map_err(|error| Error::from(error).context(format!("cannot put its files in {}", folder.display())))?;
    Ok(folder)
}

/// As a shell gives it.
pub fn code_of(status: ExitStatus) -> Option<u8> {
    status.code().or(status.signal().map(|signal| 128 + signal)).map(|code| code as u8)
}

impl Run<'_> {
    /// Returns how the program has ended, and why it was stopped if it was.
    pub fn run_in(&self, folder: &Path, program: &Program) -> Result<(ExitStatus, Option<State>)> {
        let (scheduler_file, _temporary) = match &self.host.scheduler {
            Some(Scheduler::File(path)) => (std::path::absolute(path)?, None),
            _ => {
                let path = tempfile::NamedTempFile::new_in(folder.parent().unwrap_or(folder))?.into_temp_path();
                self.cluster.write(&path)?;
                (path.to_path_buf(), Some(path))
            }
        };
        let (output, writer) = io::pipe()?;
        let mut command = self.command(program, folder)?;
        command.env(connection_file::PATH_VARIABLE, scheduler_file).stdout(writer.try_clone()?).stderr(writer);
        let child = spawn(command)?;
        if let Some(member) = Member::current() {
            member.delegate_to(&child);
        }
        let _guard = guard_group(&child).inspect_err(|error| tracing::warn!("cannot guard job {}: {error}", self.id));
        self.watch(child, output)
    }

    fn command(&self, program: &Program, folder: &Path) -> Result<Command> {
        let (first, arguments) = program.words.split_first().ok_or_else(|| Error::other("it has no program"))?;
        let path = match &self.host.python {
            Some(python) if first == "python" || first == "python3" => PathBuf::from(python),
            _ => PathBuf::from(first),
        };
        let path = match path.components().count() {
            1 => path,
            _ if path.as_os_str() == first.as_str() => folder.join(path.strip_prefix(".").unwrap_or(&path)),
            _ => std::path::absolute(path)?,
        };
        let mut command = Command::new(path);
        command.args(arguments).current_dir(folder).stdin(Stdio::null()).process_group(0);
        command.envs([("PYTHONUNBUFFERED", "1"), ("PYTHONDONTWRITEBYTECODE", "1")]);
        command.envs(self.host.hides_gpus.then_some((GPU_VARIABLE, ""))).envs(program.environment.iter().cloned());
        // This thread ends with the worker.
        callsheet_os::process::end_with_this_thread(&mut command);
        Ok(command)
    }

    /// Copies its output until it ends, and then kills what it has left behind.
    fn watch(&self, mut child: Child, output: PipeReader) -> Result<(ExitStatus, Option<State>)> {
        let (group, mut output, mut buffer) = (Pid::from_child(&child), Some(output), vec![0; READ_BYTES_MAX]);
        let (mut interruption, mut deadline) = (None, None);
        // It is reaped last, so that its id cannot pass to another group meanwhile.
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while matches!(waitid(WaitId::Pid(group), without_reaping), Ok(None)) {
            self.copy(&mut output, &mut buffer);
            match self.stops.try_recv() {
                Ok(()) if deadline.is_none() => {
                    (interruption, deadline) = (Some(State::Cancelled), Some(Instant::now() + GRACE));
                    let _ = kill_process_group(group, Signal::TERM);
                }
                Err(TryRecvError::Disconnected) => {
                    (interruption, deadline) = (interruption.or(Some(State::Lost)), Some(Instant::now()))
                }
                _ => {}
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
        let _ = kill_process_group(group, Signal::KILL);
        self.copy(&mut output, &mut buffer);
        Ok((child.wait()?, interruption))
    }

    /// Waits a moment for output. A program that prints faster than the book takes it is held up by its pipe.
    fn copy(&self, output: &mut Option<PipeReader>, buffer: &mut [u8]) {
        let mut watched: Vec<_> = output.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        let is_readable = poll(&mut watched, Some(&LOOK_EVERY)).is_ok_and(|ready| ready > 0);
        match output.as_mut().filter(|_| is_readable).map(|pipe| pipe.read(buffer)) {
            Some(Ok(0)) => *output = None,
            Some(Ok(count)) => _ = self.book.append(self.id, buffer[..count].to_vec()).wait(),
            Some(Err(_)) | None => {}
        }
    }
}

/// A member of the program's group that kills the group when its pipe closes, as it does however the worker ends.
fn guard_group(program: &Child) -> io::Result<Daemon> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "trap '' HUP INT TERM; read _; kill -KILL 0"])
        .process_group(Pid::from_child(program).as_raw_pid());
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Daemon)
}

fn spawn(mut command: Command) -> Result<Child> {
    let began = Instant::now();
    loop {
        let error = match command.spawn() {
            Ok(child) => return Ok(child),
            Err(error) => error,
        };
        if error.kind() != io::ErrorKind::ExecutableFileBusy || began.elapsed() > BUSY_PATIENCE {
            let remedy = "a relative path such as ./train is sent, and anything else must be on the worker";
            return Err(Error::other(format!("cannot start {}: {error}; {remedy}", command.get_program().display())));
        }
        thread::sleep(BUSY_PATIENCE / 200);
    }
}
