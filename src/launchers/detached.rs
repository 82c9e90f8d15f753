//! Daemons that outlive the process which starts them, with their logs and process ids in one folder. Linux only.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use callsheet_protocol::connection_file::{self, ConnectionFile};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{last_lines, text};
use crate::launch::LaunchCommand;
use crate::{Error, ErrorKind, Result};

const START_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_millis(20);
pub const SCHEDULER: &str = "scheduler";

pub fn make_private_folder(path: &Path) -> Result<()> {
    Ok(DirBuilder::new().recursive(true).mode(0o700).create(path)?)
}

/// One cluster's folder on this host. Other hosts may see the same one.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn of(id: &str) -> Result<Self> {
        Ok(Self(connection_file::state_folder()?.join("clusters").join(id)))
    }

    pub fn connection_file(&self, role: &str) -> PathBuf {
        self.0.join(format!("{role}.json"))
    }

    /// Runs these arguments of the `callsheet` command, one of which must name something in this folder.
    pub fn start(&self, role: &str, arguments: &[String]) -> Result<Daemon> {
        make_private_folder(&self.0).map_err(|error| error.context(format!("cannot make {}", self.0.display())))?;
        let (words, log) = (LaunchCommand::shell_words()?, self.0.join(format!("{role}.log")));
        let mut command = Command::new(&words[0]);
        // A scheduler prints the dashboard's token, which must stay out of logs.
        command.args(&words[1..]).args(arguments).stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(File::options().append(true).create(true).open(&log)?);
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let child =
            command.spawn().map_err(|error| Error::from(error).context(format!("cannot start {}", words[0])))?;
        fs::write(self.0.join(format!("{role}.pid")), format!("{}\n", child.id()))?;
        Ok(Daemon { child, log })
    }

    pub fn start_scheduler(&self, flags: &[String]) -> Result<ConnectionFile> {
        let path = self.connection_file(SCHEDULER);
        let own = ["scheduler".to_owned(), format!("--scheduler-file={}", text(&path)?)];
        self.start(SCHEDULER, &[&own[..], flags].concat())?
            .wait_until("the scheduler", || Ok(ConnectionFile::read(&path).ok()))
    }

    /// Ends the daemon if it runs on this host, and deletes its copy of the secret.
    pub fn stop(&self, role: &str) {
        let written = fs::read_to_string(self.0.join(format!("{role}.pid"))).unwrap_or_default();
        if let Some(pid) = written.trim().parse().ok().filter(|pid| *pid > 1).and_then(Pid::from_raw) {
            let saving = if role == SCHEDULER { callsheet_scheduler::STOP_PATIENCE } else { Duration::ZERO };
            let (began, patience) = (Instant::now(), saving + STOP_PATIENCE);
            if self.owns(pid) {
                let _ = kill_process(pid, Signal::TERM);
            }
            while self.owns(pid) && began.elapsed() < patience + STOP_PATIENCE {
                if began.elapsed() > patience {
                    let _ = kill_process_group(pid, Signal::KILL);
                }
                std::thread::sleep(POLL_EVERY);
            }
        }
        let _ = fs::remove_file(self.connection_file(role));
    }

    /// The id may have passed to another process, which then does not name this folder.
    fn owns(&self, pid: Pid) -> bool {
        callsheet_os::process::command_line(pid).contains(&*self.0.to_string_lossy())
    }
}

pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Polls until `probe` gives something. If the daemon ends first, the error has the end of its log.
    pub fn wait_until<T>(mut self, who: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let began = Instant::now();
        let failure = loop {
            match (probe()?, self.child.try_wait()?) {
                (Some(found), _) => return Ok(found),
                (None, Some(status)) => break format!("ended at once ({status})"),
                (None, None) if began.elapsed() > START_PATIENCE => {
                    break format!("did not start in {START_PATIENCE:?}");
                }
                (None, None) => std::thread::sleep(POLL_EVERY),
            }
        };
        let (log, lines) = (self.log.display(), last_lines(&fs::read(&self.log).unwrap_or_default()));
        Err(Error::new(ErrorKind::Failed, format!("{who} {failure}; {log} ends with:\n  {lines}")))
    }
}
