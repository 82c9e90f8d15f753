//! Runs programs as a user would, in a folder of their own.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use callsheet::Client;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::support::{ENTRY_POINT, Watchdog, assert_says, eventually};

/// A working folder, which is also the state folder and the temporary one.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn default_file(&self) -> PathBuf {
        self.path("callsheet/scheduler.json")
    }

    fn command(&self, program: impl Into<OsString>, arguments: &[&str]) -> Command {
        let (mut command, folder) = (Command::new(program.into()), self.0.path());
        command.args(arguments).current_dir(folder).env("XDG_STATE_HOME", folder).env("TMPDIR", folder);
        command.env_remove("CALLSHEET_SCHEDULER_FILE").env_remove("CALLSHEET_LOG").env_remove("CALLSHEET_LOG_FORMAT");
        command.env("XDG_CONFIG_HOME", folder).env_remove("CALLSHEET_CONFIG");
        command
    }

    pub fn callsheet(&self, arguments: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_callsheet"), arguments)
    }

    pub fn this_program(&self, arguments: &[&str]) -> Command {
        self.command(std::env::current_exe().unwrap(), arguments)
    }

    pub fn run(&self, arguments: &[&str]) -> Process {
        Process::start(&mut self.callsheet(arguments))
    }

    pub fn run_on(&self, file: &Path, arguments: &[&str]) -> Process {
        Process::start(self.callsheet(arguments).arg("--scheduler-file").arg(file))
    }

    /// A scheduler at the default file, once it listens.
    pub fn scheduler(&self) -> Process {
        self.scheduler_with(&[], |_| ())
    }

    pub fn scheduler_with(&self, flags: &[&str], prepare: impl FnOnce(&mut Command)) -> Process {
        let mut command = self.callsheet(&["scheduler", "--dashboard-address", ":0"]);
        prepare(command.args(flags));
        let scheduler = Process::start(&mut command);
        eventually("the scheduler listens", || scheduler.output().contains("Dashboard: ").then_some(()));
        scheduler
    }

    pub fn client(&self) -> Client {
        Client::connect(self.default_file()).unwrap()
    }

    /// A worker of one thread that has the tests' tasks.
    pub fn linked_worker(&self, file: &Path, flag: &str) -> Process {
        Process::start(&mut self.linked(&["worker", "--nthreads=1", flag, "--scheduler-file", file.to_str().unwrap()]))
    }

    /// Like [`Self::callsheet`], with the tests' tasks.
    pub fn linked(&self, arguments: &[&str]) -> Command {
        let (words, mut command) =
            (Vec::from_iter(arguments.iter().map(OsString::from)), self.this_program(&ENTRY_POINT));
        command.env("CALLSHEET_LAUNCH", serde_json::to_string(&words).unwrap());
        command
    }
}

/// A child that is killed when this is dropped.
pub struct Process {
    child: Child,
    watchdog: Option<Watchdog>,
    output: NamedTempFile,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let (output, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped()).stdout(output.reopen().unwrap()).stderr(log.reopen().unwrap());
        let child = command.spawn().unwrap();
        Self { watchdog: Some(Watchdog::over(child.id())), child, output, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits for a line of the log that has all these phrases.
    #[track_caller]
    pub fn logs(&self, phrases: &[&str]) {
        let is_it = |line: &str| phrases.iter().all(|phrase| line.contains(phrase));
        eventually(&format!("it logs {phrases:?}"), || self.log().lines().any(is_it).then_some(()));
    }

    fn end(&mut self) -> ExitStatus {
        let status = self.child.wait().unwrap();
        self.watchdog = None;
        status
    }

    /// Waits for it to end, and returns its output.
    #[track_caller]
    pub fn succeeds(mut self) -> String {
        let status = self.end();
        assert!(status.success(), "{status}: {}", self.log());
        self.output()
    }

    /// Waits for it to end with this status, and returns its output and its log.
    #[track_caller]
    pub fn exits_with(mut self, code: i32) -> (String, String) {
        assert_eq!(self.end().code(), Some(code), "{}", self.log());
        (self.output(), self.log())
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    #[track_caller]
    pub fn fails(mut self, phrases: &[&str]) {
        let status = self.end();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {}", self.log());
        assert_says(self.log(), phrases);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.end();
        if std::thread::panicking() {
            eprintln!("process {} logged: {}", self.pid(), self.log());
        }
    }
}

/// A process that has ended but has not been waited for does not count.
pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
