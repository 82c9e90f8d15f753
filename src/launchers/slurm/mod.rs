//! A scheduler on this host, with workers in each of a number of Slurm jobs.
//!
//! The jobs read the connection file from the cluster's folder, which the nodes must see. A keeper process submits and
//! retires them, and reads how many are wanted from the same folder.

mod commands;
mod keeper;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::Query;
use callsheet_runtime::Scope;
pub use commands::parse_time;
pub use keeper::keep;
use serde::{Deserialize, Serialize};

use super::detached::{Folder, SCHEDULER};
use super::{load, quote, store, text};
use crate::launch::LaunchCommand;
use crate::{Error, ErrorKind, Result};

/// It also rules out `--nworkers` from a configuration file, whose workers the keeper would not know.
pub const ONE_WORKER: &str = "--gpu-share=0/1";
const KEEPER: &str = "keeper";
const PLAN_FILE: &str = "plan.json";
/// For a worker to exit after it has drained, and for the time that Slurm takes to start a job's script.
const MARGIN: Duration = Duration::from_secs(10);

/// What each job asks for and runs.
pub struct Job {
    pub cores: u32,
    /// How many workers share them.
    pub processes: u32,
    pub wall_time: Duration,
    pub drain_timeout: Duration,
    pub sbatch_options: Vec<String>,
    /// Shell commands.
    pub prologue: Vec<String>,
    pub worker_flags: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    name: String,
    sbatch_options: Vec<String>,
    script: String,
    /// The Slurm cluster that gets the jobs, if it is not the local one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    /// Of a whole job.
    threads: u32,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    processes: NonZeroU32,
    /// A job's successor is submitted when it has this many seconds left.
    succession_s: u64,
    idle_timeout_s: u32,
    minimum: u32,
    maximum: u32,
}

fn one() -> NonZeroU32 {
    NonZeroU32::MIN
}

fn is_one(count: &NonZeroU32) -> bool {
    *count == one()
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn job_name(id: &str) -> String {
    format!("callsheet-{id}")
}

/// The host and the folder that such a cluster will have.
pub fn site(id: &str) -> Result<(String, PathBuf)> {
    Ok((callsheet_os::host_name(), Folder::of(id)?.0))
}

impl Job {
    /// As in dask-jobqueue, a `--time` among the options stands.
    fn time_limit(&self) -> Result<Duration> {
        let Some(time) = commands::value_of(&self.sbatch_options, "-t", &["--time"]) else { return Ok(self.wall_time) };
        parse_time(time).map_err(|why| invalid(format!("sbatch's --time cannot be `{time}`: {why}")))
    }

    fn cluster(&self) -> Result<Option<String>> {
        let named = commands::value_of(&self.sbatch_options, "-M", &["--clusters", "--cluster"]).map(str::to_owned);
        match named
            .or_else(|| ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"].into_iter().find_map(|name| std::env::var(name).ok()))
        {
            Some(names) if names.contains(',') || names == "all" => Err(invalid(format!(
                "jobs on several Slurm clusters (`{names}`) may have the same number; give sbatch's --clusters one name"
            ))),
            name => Ok(name.filter(|name| !name.is_empty())),
        }
    }

    /// The end of its script. One worker is named `slurm-JOBID`, and several get `-0`, `-1` and so on added.
    fn worker_lines(&self, folder: &Folder, lifetime: u64) -> Result<String> {
        let (program, count) = (LaunchCommand::shell_words()?, self.processes);
        let common = [
            "worker".to_owned(),
            format!("--scheduler-file={}", text(folder.connection_file(SCHEDULER))?),
            format!("--drain-timeout={}", self.drain_timeout.as_secs_f64()),
        ];
        let worker = quote(program.iter().chain(&common).chain(&self.worker_flags));
        if count == 1 {
            return Ok(format!("exec {worker} {ONE_WORKER} --lifetime={lifetime} --name=slurm-\"$SLURM_JOB_ID\"\n"));
        }
        let has_threads = self.worker_flags.iter().any(|flag| flag.starts_with("--nthreads"));
        let line = |index| {
            let threads = self.cores / count + u32::from(index < self.cores % count);
            let threads = if has_threads { String::new() } else { format!(" --nthreads={threads}") };
            // A child's age does not take in the prologue.
            let lifetime = format!("$((SECONDS < {lifetime} ? {lifetime} - SECONDS : 0))");
            let name = format!("slurm-\"$SLURM_JOB_ID\"-{index}");
            format!("{worker} --gpu-share={index}/{count}{threads} --lifetime={lifetime} --name={name} &\n")
        };
        // Slurm signals each worker itself, and ends the job when the script does.
        Ok((0..count).map(line).chain(["trap '' TERM\nwait\n".to_owned()]).collect())
    }
}

impl Plan {
    pub fn new(id: &str, job: &Job, idle_timeout: Duration) -> Result<Self> {
        // Slurm counts whole minutes.
        let (minutes, draining) = (job.time_limit()?.as_secs().div_ceil(60), (job.drain_timeout + MARGIN).as_secs());
        let lifetime = (60 * minutes).saturating_sub(draining);
        if lifetime < draining {
            return Err(invalid(format!(
                "a worker needs {draining} s to drain and exit, which is over half of its wall time; \
                 raise --walltime, or lower --drain-timeout"
            )));
        }
        if job.processes > job.cores {
            return Err(invalid(format!("{} workers cannot share {} cores; raise --cores", job.processes, job.cores)));
        }
        let folder = Folder::of(id)?;
        let workers = job.worker_lines(&folder, lifetime)?;
        let prologue: String = job.prologue.iter().map(|line| format!("{line}\n")).collect();
        let mut sbatch_options = vec![
            "--nodes=1".to_owned(),
            "--ntasks=1".to_owned(),
            format!("--cpus-per-task={}", job.cores),
            format!("--output={}/slurm-%j.log", text(&folder.0)?.replace('%', "%%")),
        ];
        sbatch_options.extend(job.sbatch_options.iter().cloned());
        // These come last and so stand: the keeper relies on them.
        sbatch_options.extend([
            format!("--time={minutes}"),
            format!("--job-name={}", job_name(id)),
            "--no-requeue".into(),
        ]);
        Ok(Self {
            name: job_name(id),
            sbatch_options,
            script: format!("#!/bin/bash\n{prologue}{workers}"),
            cluster: job.cluster()?,
            threads: job.cores,
            processes: NonZeroU32::new(job.processes).unwrap_or_else(one),
            succession_s: draining + (lifetime / 4).min(600),
            idle_timeout_s: idle_timeout.as_secs_f64().ceil() as u32,
            minimum: 0,
            maximum: 0,
        })
    }

    pub fn scaled(self, minimum: u32, maximum: u32) -> Result<Self> {
        if minimum > maximum {
            return Err(invalid(format!("the minimum of {minimum} jobs is above the maximum of {maximum}; swap them")));
        }
        Ok(Self { minimum, maximum, ..self })
    }

    /// The script, with the options of `sbatch` in a comment.
    pub fn describe(&self) -> String {
        let options = quote(&self.sbatch_options).replace('\n', "\n# ");
        self.script.replacen('\n', &format!("\n# sbatch {options}\n"), 1)
    }

    /// Returns once Slurm has agreed to such jobs, which it may start much later.
    pub fn start(&self, id: &str, scheduler_flags: &[String]) -> Result<ConnectionFile> {
        commands::check(self)?;
        let folder = Folder::of(id)?;
        let cluster = folder.start_scheduler(scheduler_flags)?;
        store(&folder.0.join(PLAN_FILE), self)?;
        folder.start(KEEPER, &["slurm-keeper".to_owned(), text(&folder.0)?])?;
        Ok(cluster)
    }
}

pub fn scale(folder: &Path, minimum: u32, maximum: u32) -> Result<()> {
    let path = folder.join(PLAN_FILE);
    store(&path, &load::<Plan>(&path)?.scaled(minimum, maximum)?)
}

pub(super) fn stop(id: &str, host: &str, folder: &Path) -> Result<()> {
    let folder = Folder(folder.to_owned());
    // Login nodes share their home folders, and a user may get another at each login.
    if host != callsheet_os::host_name() {
        let shut_down = Scope::connect(&folder.connection_file(SCHEDULER))
            .and_then(|it| it.query(Query::Shutdown).take::<()>(None));
        shut_down.map_err(|error| error.context(format!("the scheduler is on {host}; run this there")))?;
    }
    folder.stop(KEEPER);
    folder.stop(SCHEDULER);
    // Without a plan, no job has been submitted.
    let cluster = load::<Plan>(&folder.0.join(PLAN_FILE)).ok().and_then(|plan| plan.cluster);
    commands::cancel_all(&job_name(id), cluster.as_deref())
}
