//! Starts copies of a program as daemons, and makes sure that they end with their parent.
//!
//! A child is told its command through the environment, so the program's own arguments stay its own. Its standard
//! input is a pipe from the parent: however the parent ends, the pipe closes, and the child sees that. A byte on it
//! has the same effect, even while a fork of the parent keeps it open.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{env, io, thread};

use callsheet_os::process::{OWN_PROGRAM, own_program_for_others};
use callsheet_protocol::messages::Packages;
use callsheet_worker::launch::{EXECUTOR_COMMAND, give_command, given_command, take_input, withhold_command};
use callsheet_worker::{Launch, Python};

use crate::{Error, ErrorKind, Result};

const COMMAND_FLAG: &str = "--callsheet";

static HAS_ENTRY_POINT: AtomicBool = AtomicBool::new(false);
static EMBEDDER: OnceLock<(LaunchCommand, Python)> = OnceLock::new();
/// What a child was told to be.
static COMMAND: OnceLock<String> = OnceLock::new();
/// A daemon's pipe from its parent.
static PARENT: OnceLock<File> = OnceLock::new();
static LAST_WILL: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// Runs a scheduler or worker and exits, if this process was started to be one. Otherwise it returns at once.
///
/// [`#[callsheet::main]`](crate::main) calls it. Call it yourself where that attribute does not fit; see
/// [`LocalClusterBuilder::with_command`](crate::LocalClusterBuilder::with_command).
pub fn serve_if_launched() {
    HAS_ENTRY_POINT.store(true, Ordering::Relaxed);
    if let Some(command) = given_command()
        && COMMAND.set(command.clone()).is_ok()
    {
        std::process::exit(serve(&command).unwrap_or_else(|error| crate::cli::output::fail(&error)).into());
    }
    if env::args_os().nth(1).is_some_and(|flag| flag == COMMAND_FLAG) {
        std::process::exit(crate::cli::run(env::args_os().skip(2)).into());
    }
}

/// Returns the exit status.
fn serve(command: &str) -> Result<u8> {
    // An executor's standard input is its link, and it watches that itself.
    if command == EXECUTOR_COMMAND {
        return callsheet_worker::executor::serve(callsheet_worker::executor::Rust).map(|()| 0);
    }
    let input = take_input()?;
    let parent = PARENT.get_or_init(|| input.into());
    thread::Builder::new().spawn(|| end_with_parent(parent))?;
    Ok(crate::cli::run(serde_json::from_str::<Vec<OsString>>(command).unwrap_or_default()))
}

/// What `#[callsheet::main]` calls.
pub fn enter_main() {
    callsheet_runtime::declare_entry_point();
    serve_if_launched();
}

/// Says that this process is a Python interpreter, of this name and minor version, with the `callsheet` package.
pub fn embed_in_python(interpreter: OsString, version: String, packages: Packages) {
    let command = LaunchCommand::new(&interpreter, python_arguments("callsheet"));
    EMBEDDER.get_or_init(|| (command, python(interpreter, version, packages)));
}

pub(crate) fn python(interpreter: OsString, version: String, packages: Packages) -> Python {
    let launch = Launch { program: interpreter, arguments: python_arguments("callsheet._executor") };
    Python { version, packages, launch }
}

/// What runs the companion of the scheduler with this connection file. It ends when its link does for good.
pub(crate) fn companion(file: PathBuf) -> Arc<dyn Fn() -> Result<ExitStatus> + Send + Sync> {
    Arc::new(move || {
        let missing = "this scheduler has no Python to run that in; start it with the `callsheet` command that \
                       `pip install` makes";
        let python = own_python().ok_or_else(|| Error::new(ErrorKind::Invalid, missing))?;
        let mut command = Command::new(python.launch.program);
        command.args(python_arguments("callsheet._companion.process")).arg(&file).stdin(Stdio::null());
        Ok(withhold_command(&mut command).process_group(0).status()?)
    })
}

/// Without `-P`, files in the working directory would shadow Python's own modules.
pub(crate) fn python_arguments(module: &str) -> Vec<OsString> {
    vec!["-P".into(), "-m".into(), module.into()]
}

/// The Python that this program was installed with.
pub(crate) fn own_python() -> Option<Python> {
    EMBEDDER.get().map(|(_, python)| python.clone())
}

fn end_with_parent(mut parent: &File) {
    let _ = parent.read_exact(&mut [0]);
    if let Some(will) = LAST_WILL.get() {
        will();
    }
    std::process::exit(0);
}

/// Sets what a child does before it follows its parent.
pub(crate) fn before_ending_with_parent(will: impl Fn() + Send + Sync + 'static) {
    LAST_WILL.get_or_init(|| Box::new(will));
}

pub(crate) fn is_child() -> bool {
    COMMAND.get().is_some()
}

/// Replaces this process with a new run of the same command. It returns only if that fails.
pub(crate) fn start_afresh() -> Error {
    let own_file = env::current_exe().ok().filter(|path| path.exists()).map_or(OWN_PROGRAM.into(), OsString::from);
    let mut command = Command::new(EMBEDDER.get().map_or(own_file, |(python, _)| python.program.clone()));
    if let Some(Ok(parent)) = PARENT.get().map(File::try_clone) {
        command.stdin(parent);
    }
    let failure = command.args(env::args_os().skip(1)).exec();
    Error::from(failure).context("cannot start afresh")
}

/// A program that calls [`serve_if_launched`], with the arguments that get it there.
#[derive(Clone, Debug)]
pub(crate) struct LaunchCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Added to this process's own.
    pub environment: Vec<(OsString, OsString)>,
}

impl LaunchCommand {
    pub fn new(program: impl Into<OsString>, arguments: Vec<OsString>) -> Self {
        Self { program: program.into(), arguments, environment: Vec::new() }
    }

    pub fn this_program() -> Result<Self> {
        if let Some((command, _)) = EMBEDDER.get() {
            return Ok(command.clone());
        }
        if !HAS_ENTRY_POINT.load(Ordering::Relaxed) {
            return Err(no_entry_point());
        }
        // A child was given whatever arguments lead to its entry point.
        let arguments = if is_child() { env::args_os().skip(1).collect() } else { Vec::new() };
        Ok(Self::new(env::current_exe()?, arguments))
    }

    /// The words that run this program's `callsheet` command from a shell.
    #[cfg(feature = "launchers")]
    pub fn shell_words() -> Result<Vec<String>> {
        let Self { program, mut arguments, .. } = Self::this_program()?;
        arguments.extend(env::args_os().nth(1).filter(|flag| flag == COMMAND_FLAG));
        [program].into_iter().chain(arguments).map(crate::launchers::text).collect()
    }

    /// This very build as an executor, even after its file has been replaced.
    pub fn own_executor() -> Result<Launch> {
        let Self { program, arguments, .. } = Self::this_program()?;
        let running = || own_program_for_others().into();
        Ok(Launch { program: if EMBEDDER.get().is_some() { program } else { running() }, arguments })
    }

    /// Starts a child that runs these arguments of the `callsheet` command.
    pub fn start(&self, command: &[OsString]) -> Result<Daemon> {
        // This process is itself such a child, but never reached an entry point: it must not multiply.
        if !is_child() && given_command().is_some() {
            return Err(no_entry_point());
        }
        let start = || {
            let (mut process, (input, pipe)) = (Command::new(&self.program), io::pipe()?);
            process.args(&self.arguments).envs(self.environment.iter().map(|(name, value)| (name, value)));
            give_command(&mut process, &serde_json::to_string(command)?, input.into())?;
            // Ctrl-C then reaches only the parent, which may want to handle it.
            let mut child = process.process_group(0).spawn()?;
            child.stdin = Some(OwnedFd::from(pipe).into());
            io::Result::Ok(Daemon(child))
        };
        start().map_err(|error| Error::from(error).context(format!("cannot start {}", self.program.display())))
    }
}

fn no_entry_point() -> Error {
    Error::new(
        ErrorKind::Invalid,
        "a local cluster runs copies of this program, so its `main` must be marked `#[callsheet::main]`; \
         in a test, give `LocalCluster::builder().with_command(..)` an entry point",
    )
}

/// A child process, which is killed when this is dropped.
#[derive(Debug)]
pub(crate) struct Daemon(pub Child);

impl Daemon {
    /// Has it end as it would with this process, even if it is stopped.
    pub fn hang_up(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::CONT);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
