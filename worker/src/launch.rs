//! How a copy of a program is told to be a daemon or an executor.
//!
//! It is told through its environment, which it cannot change soundly once it has threads, and so passes on to the
//! programs that its tasks start. The command therefore holds only for a process with the standard input that came
//! with it, and whoever obeys it takes that input away.

use std::env;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;

/// Holds the JSON list of the `callsheet` arguments that a launched program is to run.
const COMMAND_VARIABLE: &str = "CALLSHEET_LAUNCH";
/// Names the standard input that goes with that.
const INPUT_VARIABLE: &str = "CALLSHEET_LAUNCH_INPUT";
/// Tells a Rust executor which Python its worker has.
pub const PYTHON_VARIABLE: &str = "CALLSHEET_WORKER_PYTHON";
/// The command of an executor.
pub const EXECUTOR_COMMAND: &str = r#"["executor"]"#;

fn name_of(input: impl AsFd) -> io::Result<String> {
    let status = rustix::fs::fstat(input)?;
    Ok(format!("{}:{}", status.st_dev, status.st_ino))
}

/// Has the process run `words`, with a pipe or socket from this one as its standard input.
pub fn give_command(process: &mut Command, words: &str, input: OwnedFd) -> io::Result<()> {
    process.env(COMMAND_VARIABLE, words).env(INPUT_VARIABLE, name_of(&input)?).stdin(input);
    Ok(())
}

/// For a process that needs no command.
pub fn withhold_command(process: &mut Command) -> &mut Command {
    process.env_remove(COMMAND_VARIABLE).env_remove(INPUT_VARIABLE)
}

/// What this process was told to run, until it takes its input.
pub fn given_command() -> Option<String> {
    let is_ours = |named| name_of(io::stdin()).is_ok_and(|name| name == named);
    env::var(COMMAND_VARIABLE).ok().filter(|_| env::var(INPUT_VARIABLE).ok().is_none_or(is_ours))
}

/// Returns the standard input, and leaves an empty one in its place.
pub fn take_input() -> io::Result<OwnedFd> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(input)
}
