//! `callsheet submit`, `jobs`, `logs` and `cancel`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use callsheet_protocol::messages::RESOURCE_UNIT;

use super::{ClusterChoice, output};
use crate::jobs::{self, Bundle, Entry, Jobs, Program, Ranks, State};
use crate::{Error, ErrorKind, Placement, Result};

const FOLLOW_EVERY: Duration = Duration::from_millis(100);
/// What a shell gives after Ctrl-C.
const CANCELLED: u8 = 130;
const COMMAND_CHARACTERS_SHOWN: usize = 60;

#[derive(clap::Args)]
pub struct SubmitOptions {
    /// The program and its arguments. A relative path is sent, and `python` is the worker's own
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// A file or folder to put in the job's working folder; repeatable
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// An environment variable for the job; NAME alone passes on this process's value; repeatable
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// A name to use in place of the job's number [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// The worker to run the program on [default: any]
    #[arg(long, value_name = "NAME")]
    worker: Option<String>,
    /// Run the program this many times at once, as a group, with the variables of torchrun
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=4096))]
    ranks: Option<u32>,
    /// Spread the ranks over the machines, instead of packing them
    #[arg(long, requires = "ranks")]
    spread: bool,
    /// The worker threads that each rank holds
    #[arg(long, value_name = "COUNT", default_value_t = 1, requires = "ranks")]
    threads_per_rank: u32,
    /// The resources that each rank holds, such as GPU=1
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = super::worker::parse_resources, requires = "ranks")]
    resources_per_rank: Option<BTreeMap<String, u64>>,
    /// How often the group starts again after a rank has failed. Deaths do not count
    #[arg(long, value_name = "COUNT", default_value_t = 0, requires = "ranks")]
    max_restarts: u32,
    /// Print the job's number and return, instead of following its output
    #[arg(long, short)]
    detach: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(clap::Args)]
pub struct JobsOptions {
    /// First forget the jobs that have ended, and their output
    #[arg(long)]
    clear: bool,
    /// Print one JSON list
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(clap::Args)]
pub struct LogsOptions {
    /// The job's number or name
    job: String,
    /// Keep printing until the job ends, and exit with its status
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(clap::Args)]
pub struct CancelOptions {
    /// The job's number or name
    job: String,
    #[command(flatten)]
    cluster: ClusterChoice,
}

impl SubmitOptions {
    fn group_of(&self, count: u32) -> Ranks {
        let resources = self.resources_per_rank.iter().flatten();
        Ranks {
            count,
            placement: if self.spread { Placement::Spread } else { Placement::Packed },
            threads: self.threads_per_rank,
            resources: resources.map(|(name, amount)| (name.clone(), *amount as f64 / RESOURCE_UNIT)).collect(),
            retries: self.max_restarts,
            worker: self.worker.clone(),
        }
    }
}

fn parse_variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("expected NAME=VALUE".into()),
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => std::env::var(text).map(|value| (text.to_owned(), value)).map_err(|error| error.to_string()),
    }
}

/// Remarks go to standard error, which leaves standard output to the job.
fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", output::plain(text));
}

pub fn submit(options: &SubmitOptions) -> Result<u8> {
    let mut bundle = Bundle::default();
    let (words, default_name) = send_program(options.command.clone(), &mut bundle)?;
    options.file.iter().try_for_each(|path| bundle.add(path).map(drop))?;
    let client = options.cluster.connect()?;
    let workers = client.status().wait()?.workers;
    match &options.worker {
        Some(name) if !workers.iter().any(|worker| worker.name == *name) => {
            let message = format!("no worker is named `{name}`; `callsheet status` lists them");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        None if workers.is_empty() => remark("Waiting for a worker to take the job."),
        _ => {}
    }
    let jobs = Jobs::find_or_begin(&client)?;
    let program = Program { words, environment: options.env.clone() };
    let name = options.name.clone().unwrap_or(default_name);
    let id = match options.ranks {
        Some(count) => jobs.submit_ranks(name, program, bundle, options.group_of(count))?,
        None => jobs.submit(name, program, bundle, options.worker.as_deref())?,
    };
    if options.detach {
        return output::line(id).map(|()| 0);
    }
    remark(&format!("Job {id} has started. It goes on after Ctrl-C; `callsheet cancel {id}` ends it."));
    print_output(&jobs, id, true)
}

/// Adds the program or script to the bundle. Returns the words that run it there, and its name.
fn send_program(mut words: Vec<String>, bundle: &mut Bundle) -> Result<(Vec<String>, String)> {
    let is_script = |word: &String| Path::new(word).extension().is_some_and(|extension| extension == "py");
    if is_script(&words[0]) {
        words.insert(0, "python".into());
    }
    let is_python = Path::new(&words[0]).file_name().is_some_and(|name| name == "python" || name == "python3");
    let script = words.iter().position(|word| is_python && is_script(word));
    let main = &mut words[script.unwrap_or(0)];
    let name = Path::new(main).file_name().unwrap_or_default().to_string_lossy().into_owned();
    if Path::new(main).is_relative() && (script.is_some() || main.contains('/')) {
        *main = format!("./{}", bundle.add(Path::new(main))?.display());
    }
    Ok((words, name))
}

pub fn list(options: &JobsOptions) -> Result<()> {
    let client = options.cluster.connect()?;
    let entries = match Jobs::find(&client)? {
        Some(jobs) if options.clear => jobs.clear()?,
        Some(jobs) => jobs.list()?,
        None => Vec::new(),
    };
    if options.json {
        return output::json(&entries);
    }
    if entries.is_empty() {
        return output::line("No jobs; start one with `callsheet submit -- PROGRAM`.");
    }
    let rows = entries.iter().map(|entry| {
        let seconds = (entry.ended.unwrap_or_else(jobs::now) - entry.submitted) as u64;
        [
            entry.id.to_string(),
            entry.name.clone(),
            describe(entry),
            format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
            entry.worker.clone().unwrap_or_default(),
            entry.command.join(" ").chars().take(COMMAND_CHARACTERS_SHOWN).collect(),
        ]
    });
    output::table(["JOB", "NAME", "STATE", "TIME", "WORKER", "COMMAND"], rows)
}

fn describe(entry: &Entry) -> String {
    match (entry.state, entry.exit_status) {
        (State::Failed, Some(status)) => format!("failed ({status})"),
        (state, _) => format!("{state:?}").to_lowercase(),
    }
}

fn find(cluster: &ClusterChoice, job: &str) -> Result<(Jobs, Entry)> {
    let jobs = Jobs::find(&cluster.connect()?)?.ok_or_else(|| jobs::unknown(job))?;
    jobs.named(job).map(|entry| (jobs, entry))
}

pub fn logs(options: &LogsOptions) -> Result<u8> {
    let (jobs, entry) = find(&options.cluster, &options.job)?;
    print_output(&jobs, entry.id, options.follow).map(|status| if options.follow { status } else { 0 })
}

/// Returns the job's exit status, if it has ended.
fn print_output(jobs: &Jobs, id: u64, follows: bool) -> Result<u8> {
    let mut offset = 0;
    loop {
        let page = jobs.read(id, offset)?;
        if page.offset > offset {
            remark(&format!("[{} of output were dropped]", output::bytes(page.offset - offset)));
        }
        offset = page.offset + page.bytes.len() as u64;
        match io::stdout().write_all(&page.bytes).and_then(|()| io::stdout().flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            written => written?,
        }
        match (page.bytes.is_empty(), page.entry.state.has_ended()) {
            (false, _) => {}
            (true, true) => return Ok(conclude(&page.entry)),
            (true, false) if follows => std::thread::sleep(FOLLOW_EVERY),
            (true, false) => return Ok(0),
        }
    }
}

fn conclude(entry: &Entry) -> u8 {
    let colon = if entry.note.is_empty() { "" } else { ": " };
    remark(&format!("Job {} {}{colon}{}.", entry.id, describe(entry), entry.note));
    match entry.state {
        State::Cancelled => CANCELLED,
        State::Lost => 1,
        _ => entry.exit_status.unwrap_or(1),
    }
}

pub fn cancel(options: &CancelOptions) -> Result<()> {
    let (jobs, mut entry) = find(&options.cluster, &options.job)?;
    if !entry.state.has_ended() {
        jobs.cancel(entry.id)?;
    }
    while !entry.state.has_ended() {
        std::thread::sleep(FOLLOW_EVERY);
        entry = jobs.read(entry.id, u64::MAX)?.entry;
    }
    conclude(&entry);
    Ok(())
}
