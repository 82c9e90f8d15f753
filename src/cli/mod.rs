//! The command line.

mod encryption;
#[cfg(feature = "learn")]
mod factor;
#[cfg(feature = "learn")]
mod figures;
#[cfg(feature = "learn")]
mod fit;
mod inspect;
#[cfg(feature = "learn")]
mod job;
mod logging;
mod network;
pub(crate) mod output;
#[cfg(feature = "learn")]
mod predict;
#[cfg(feature = "files")]
pub(crate) mod reading;
#[cfg(feature = "files")]
mod records;
#[cfg(feature = "dashboard")]
mod report;
mod retire;
mod scheduler;
mod settings;
#[cfg(feature = "learn")]
mod stats;
mod submit;
#[cfg(feature = "launchers")]
mod up;
mod worker;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use callsheet_protocol::connection_file;
use clap::{Args, CommandFactory, Parser};

use crate::{Client, Result};

/// A cluster task scheduler with stateful actors, block arrays and a live dashboard.
#[derive(Parser)]
#[command(name = "callsheet", version)]
enum Command {
    /// Run the parameter-server job, on the configured cluster or a local one
    #[cfg(feature = "arrays")]
    Demo(crate::demo::Options),
    /// Start a scheduler and its dashboard
    Scheduler(scheduler::Options),
    /// Start a worker
    Worker(worker::Options),
    /// Start a cluster on SSH hosts or in Slurm jobs
    #[command(subcommand)]
    #[cfg(feature = "launchers")]
    Up(up::Place),
    /// Set the number of Slurm jobs of a cluster that `up` has started
    #[cfg(feature = "launchers")]
    Scale(up::ScaleOptions),
    /// Stop a cluster that `up` has started
    #[cfg(feature = "launchers")]
    Down(up::DownOptions),
    /// Run a program on the cluster, where it goes on without this process
    Submit(submit::SubmitOptions),
    /// List the programs that have been submitted
    Jobs(submit::JobsOptions),
    /// Print the output of a submitted program
    Logs(submit::LogsOptions),
    /// End a submitted program
    Cancel(submit::CancelOptions),
    /// Have workers hand over their results and actors, and leave
    Retire(retire::Options),
    /// Show the workers, tasks and actors, and the dashboard's link
    Status(inspect::StatusOptions),
    /// Print the workers' transfer logs
    Transfers(inspect::TransfersOptions),
    /// Say what a task is waiting for
    Explain(inspect::ExplainOptions),
    /// Save a job's views as a page, or its tasks as a trace
    #[cfg(feature = "dashboard")]
    Report(report::Options),
    /// Give the moments of a table's columns, and their covariance or correlation
    #[cfg(feature = "learn")]
    Stats(stats::Options),
    /// Fit a model to a table
    #[command(subcommand)]
    #[cfg(feature = "learn")]
    Fit(fit::Kind),
    /// Factor a tall table
    #[command(subcommand)]
    #[cfg(feature = "learn")]
    Factor(factor::Kind),
    /// Apply a saved model to a table
    #[cfg(feature = "learn")]
    Predict(predict::Options),
    /// Make and describe record files, which feed trainers
    #[command(subcommand)]
    #[cfg(feature = "files")]
    Records(records::Action),
    /// Time the engine on a local cluster, beside the machine's limits
    #[cfg(feature = "bench")]
    Bench(crate::bench::Options),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Lists this program's tasks and actor types, for Python to call
    #[command(hide = true)]
    Catalog,
    #[command(hide = true)]
    #[cfg(feature = "launchers")]
    HostAgent,
    #[command(hide = true)]
    #[cfg(feature = "launchers")]
    SlurmKeeper { folder: PathBuf },
    #[command(hide = true)]
    #[cfg(feature = "bench")]
    BarePeer { address: std::net::SocketAddr },
}

#[derive(Args)]
pub(crate) struct ClusterChoice {
    /// The cluster's connection file [default: $CALLSHEET_SCHEDULER_FILE, or else
    /// ~/.local/state/callsheet/scheduler.json]
    #[arg(long, value_name = "FILE")]
    scheduler_file: Option<PathBuf>,
}

impl ClusterChoice {
    /// The file that the flag or the environment names.
    pub fn named(&self) -> Option<PathBuf> {
        self.scheduler_file.clone().or_else(connection_file::path_from_environment)
    }

    fn path(&self) -> Result<PathBuf> {
        self.named().map_or_else(connection_file::default_path, Ok)
    }

    fn connect(&self) -> Result<Client> {
        Client::connect(self.path()?)
    }
}

fn parse_seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=1e7).contains(seconds));
    seconds.map(std::time::Duration::from_secs_f64).ok_or("expected a number of seconds from 0 to 10000000")
}

/// Runs the `callsheet` command with these arguments, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let (command, words) = match parse(["callsheet".into()].into_iter().chain(arguments).collect()) {
        Ok(parsed) => parsed,
        Err(status) => return status,
    };
    let is_daemon = match command {
        Command::Scheduler(_) | Command::Worker(_) => true,
        #[cfg(feature = "launchers")]
        Command::SlurmKeeper { .. } => true,
        _ => false,
    };
    logging::start(is_daemon && !crate::launch::is_child());
    raise_open_file_limit();
    let outcome = match command {
        Command::Scheduler(options) => return scheduler::run(&options, words[1..].to_vec()),
        Command::Worker(options) => worker::run(&options),
        #[cfg(feature = "launchers")]
        Command::Up(place) => up::run(&place),
        #[cfg(feature = "launchers")]
        Command::Scale(options) => up::scale(&options),
        #[cfg(feature = "launchers")]
        Command::Down(options) => up::down(&options),
        Command::Submit(options) => return submit::submit(&options).unwrap_or_else(|error| output::fail(&error)),
        Command::Jobs(options) => submit::list(&options),
        Command::Logs(options) => return submit::logs(&options).unwrap_or_else(|error| output::fail(&error)),
        Command::Cancel(options) => submit::cancel(&options),
        Command::Retire(options) => retire::run(&options),
        Command::Status(options) => inspect::status(&options),
        Command::Transfers(options) => inspect::transfers(&options),
        Command::Explain(options) => inspect::explain(&options),
        #[cfg(feature = "dashboard")]
        Command::Report(options) => report::run(&options),
        #[cfg(feature = "learn")]
        Command::Stats(options) => job::with_progress(|| stats::run(&options)),
        #[cfg(feature = "learn")]
        Command::Fit(kind) => job::with_progress(|| fit::run(&kind)),
        #[cfg(feature = "learn")]
        Command::Factor(kind) => job::with_progress(|| factor::run(&kind)),
        #[cfg(feature = "learn")]
        Command::Predict(options) => job::with_progress(|| predict::run(&options)),
        #[cfg(feature = "files")]
        Command::Records(action) => records::run(&action),
        #[cfg(feature = "arrays")]
        Command::Demo(options) => crate::demo::run(&options),
        #[cfg(feature = "bench")]
        Command::Bench(options) => crate::bench::run(&options),
        Command::Completions { shell } => print_completions(shell),
        Command::Catalog => output::json(&callsheet_runtime::Catalog::of_this_program()),
        #[cfg(feature = "launchers")]
        Command::HostAgent => crate::launchers::agent::serve(),
        #[cfg(feature = "launchers")]
        Command::SlurmKeeper { folder } => crate::launchers::slurm::keep(&folder),
        #[cfg(feature = "bench")]
        Command::BarePeer { address } => crate::bench::limits::serve(address),
    };
    outcome.map_or_else(|error| output::fail(&error), |()| 0)
}

/// Also gives the words with their settings. The error is the exit status, after the reason has been printed.
fn parse(words: Vec<OsString>) -> Result<(Command, Vec<OsString>), u8> {
    // A child has been told all by its parent.
    let settings::Completed { words, origins } = match crate::launch::is_child() {
        true => settings::Completed { words, origins: Vec::new() },
        false => settings::complete(Command::command(), words).map_err(|error| output::fail(&error))?,
    };
    Command::try_parse_from(&words).map(|command| (command, words)).map_err(|usage| {
        let _ = usage.print();
        let complaint = usage.to_string().lines().next().unwrap_or_default().to_owned();
        for (flag, origin) in origins.iter().filter(|(flag, _)| usage.use_stderr() && complaint.contains(flag)) {
            let _ = writeln!(std::io::stderr(), "{flag} was set by {origin}.");
        }
        u8::try_from(usage.exit_code()).unwrap_or(2)
    })
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator would offer the hidden commands.
    let whole = Command::command();
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("callsheet").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "callsheet", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}

/// The usual soft limit of 1,024 would cap a cluster at a few hundred workers.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
