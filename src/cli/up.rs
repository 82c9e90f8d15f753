//! `callsheet up`, `scale` and `down`.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Parser, value_parser};

use super::{ClusterChoice, output};
use crate::launchers::slurm::{self, Job, Plan};
use crate::launchers::ssh::{self, Hosts};
use crate::launchers::{Launch, Site, text};
use crate::{Client, Error, ErrorKind, Result};

const JOBS_MAX: i64 = 10_000;

#[derive(clap::Subcommand)]
pub enum Place {
    /// Start a scheduler on the first host, and workers on all of them
    Ssh(SshOptions),
    /// Start a scheduler here, and workers in Slurm jobs
    Slurm(SlurmOptions),
}

#[derive(clap::Args)]
pub struct SshOptions {
    /// Hosts as `ssh` knows them
    #[arg(value_name = "[USER@]HOST", required = true, value_parser = ssh::parse_host)]
    hosts: Vec<String>,
    /// The scheduler's host [default: the first]
    #[arg(long, value_name = "[USER@]HOST", value_parser = ssh::parse_host)]
    scheduler: Option<String>,
    /// Workers on each host
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    nworkers: u32,
    /// Tasks that each worker runs at once [default: its share of the host's cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    nthreads: Option<u32>,
    /// An option for `ssh -o`, such as Port=2222 or IdentityFile=KEY; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    ssh_option: Vec<String>,
    /// A configuration file for `ssh`, in place of ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// The `callsheet` command on the hosts [default: where it is here, or else on their PATH]
    #[arg(long, value_name = "PATH")]
    remote_program: Option<String>,
    /// In place of that, a Python on the hosts that has the package
    #[arg(long, value_name = "PATH", conflicts_with = "remote_program")]
    remote_python: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct SlurmOptions {
    /// The least number of jobs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(0..=JOBS_MAX))]
    jobs: u32,
    /// Add jobs up to this number while tasks wait [default: --jobs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=JOBS_MAX))]
    max_jobs: Option<u32>,
    /// Cores for each job
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    cores: u32,
    /// Workers in each job, which share its cores, memory and GPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    processes: u32,
    /// Memory for each job, such as 16GB [default: Slurm's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// GPUs for each job
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    gpus: Option<u32>,
    /// Each job's time limit, as sbatch takes it. A job drains before it, and another takes over
    #[arg(long, value_name = "TIME", default_value = "01:00:00", value_parser = slurm::parse_time)]
    walltime: Duration,
    /// The partition
    #[arg(long, visible_alias = "partition", value_name = "NAME")]
    queue: Option<String>,
    /// The account to charge
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Any other option of sbatch, such as --sbatch-option=--constraint=ib; repeatable
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch_option: Vec<String>,
    /// A shell command that each job runs first, such as "module load cuda"; repeatable
    #[arg(long, value_name = "COMMAND")]
    prologue: Vec<String>,
    /// Seconds that a worker has to finish its tasks and hand over its results and actors
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = super::parse_seconds)]
    drain_timeout: Duration,
    /// Seconds of idleness after which a job above the least number ends
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = super::parse_seconds)]
    idle_timeout: Duration,
    /// Print the job script, and start nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The address that the scheduler listens on [default: all of its host's]
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// The network interface for the scheduler and the workers, such as ib0
    #[arg(long, value_name = "NAME", conflicts_with = "host")]
    interface: Option<String>,
    /// A flag for `callsheet scheduler`, such as --scheduler-option=--port=8786; repeatable
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    scheduler_option: Vec<String>,
    /// A flag for `callsheet worker`, such as --worker-option=--local-directory=/scratch; repeatable
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    worker_option: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Stay, and stop the cluster when standard input has a byte or ends. Python's classes own a cluster in this way.
    #[arg(long, hide = true)]
    attached: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(clap::Args)]
pub struct ScaleOptions {
    /// The least number of jobs
    #[arg(value_parser = value_parser!(u32).range(0..=JOBS_MAX))]
    jobs: u32,
    /// Add jobs up to this number while tasks wait [default: JOBS]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=JOBS_MAX))]
    max_jobs: Option<u32>,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(clap::Args)]
pub struct DownOptions {
    /// Forget the cluster even if some of it cannot be reached
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

/// In Slurm's unit, the mebibyte.
fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let mebibytes = text.trim().parse::<ByteSize>().ok().map(|size| size.0 >> 20);
    mebibytes.filter(|mebibytes| *mebibytes > 0).ok_or("expected a size of at least 1MiB, such as 16GB")
}

impl Common {
    fn scheduler_flags(&self) -> Vec<String> {
        let place = match &self.interface {
            Some(name) => format!("--interface={name}"),
            None => format!("--host={}", self.host.as_deref().unwrap_or("0.0.0.0")),
        };
        [place].into_iter().chain(self.scheduler_option.iter().cloned()).collect()
    }

    fn worker_flags(&self) -> Vec<String> {
        self.interface
            .iter()
            .map(|name| format!("--interface={name}"))
            .chain(self.worker_option.iter().cloned())
            .collect()
    }

    fn announce(&self, launch: &Launch, summary: &str, host: &str, logs: &Path) -> Result<()> {
        let file = self.cluster.path()?;
        let dashboard = Client::connect(&file).and_then(|client| client.status().wait()).map(|status| status.dashboard);
        let link = dashboard.unwrap_or_else(|error| {
            tracing::warn!("the cluster is up, but out of reach from here; see the scheduler's --advertise: {error}");
            None
        });
        let (shown, logs) = (file.display().to_string(), logs.display().to_string());
        let announcement = if self.json {
            serde_json::json!({"scheduler_file": shown, "dashboard": link, "host": host, "logs": logs}).to_string()
        } else {
            let link = link.map(|link| format!("\nDashboard: {link}")).unwrap_or_default();
            format!("{summary} `callsheet down` stops it.\nConnection file: {shown}\nLogs on {host}: {logs}{link}")
        };
        if !self.attached {
            return output::line(announcement);
        }
        // The owner may have gone already.
        let _ = writeln!(std::io::stdout(), "{announcement}").and_then(|()| std::io::stdin().read(&mut [0]));
        launch.stop(&file, true)
    }
}

pub fn run(place: &Place) -> Result<()> {
    match place {
        Place::Ssh(options) => on_hosts(options),
        Place::Slurm(options) => in_jobs(options),
    }
}

fn on_hosts(options: &SshOptions) -> Result<()> {
    let SshOptions { common, nworkers, .. } = options;
    let mut ssh_options: Vec<_> = options.ssh_option.iter().map(|option| format!("-o{option}")).collect();
    if let Some(path) = &options.ssh_config {
        ssh_options.extend(["-F".to_owned(), text(std::path::absolute(path)?)?]);
    }
    let python = options.remote_python.clone().map(|python| vec![python, "-m".into(), "callsheet".into()]);
    let hosts = Hosts {
        ssh_options,
        remote_command: ssh::remote_command(python.or(options.remote_program.clone().map(|program| vec![program])))?,
        scheduler: options.scheduler.as_ref().unwrap_or(&options.hosts[0]).clone(),
        workers: options.hosts.clone(),
    };
    let mut worker_flags = common.worker_flags();
    worker_flags.extend(options.nthreads.map(|count| format!("--nthreads={count}")));
    let (launch, mut logs) = (Launch { id: Launch::new_id(), site: Site::Ssh(hosts.clone()) }, PathBuf::new());
    launch.start(&common.cluster.path()?, || {
        let (cluster, folder) = hosts.start(&launch.id, &common.scheduler_flags(), &worker_flags, *nworkers)?;
        logs = folder;
        Ok(cluster)
    })?;
    let summary = match hosts.workers.len() * *nworkers as usize {
        1 => "1 worker has joined.".to_owned(),
        count => format!("{count} workers have joined."),
    };
    common.announce(&launch, &summary, &hosts.scheduler, &logs)
}

fn in_jobs(options: &SlurmOptions) -> Result<()> {
    let common = &options.common;
    let named = [
        options.memory.map(|mebibytes| format!("--mem={mebibytes}M")),
        options.gpus.map(|count| format!("--gres=gpu:{count}")),
        options.queue.as_ref().map(|name| format!("--partition={name}")),
        options.account.as_ref().map(|name| format!("--account={name}")),
    ];
    let job = Job {
        cores: options.cores,
        processes: options.processes,
        wall_time: options.walltime,
        drain_timeout: options.drain_timeout,
        sbatch_options: named.into_iter().flatten().chain(options.sbatch_option.iter().cloned()).collect(),
        prologue: options.prologue.clone(),
        worker_flags: common.worker_flags(),
    };
    let (id, least, most) = (Launch::new_id(), options.jobs, options.max_jobs.unwrap_or(options.jobs));
    let plan = Plan::new(&id, &job, options.idle_timeout)?.scaled(least, most)?;
    check_worker_flags(&job.worker_flags)?;
    if options.dry_run {
        return output::line(plan.describe().trim_end());
    }
    let (host, folder) = slurm::site(&id)?;
    let launch = Launch { id, site: Site::Slurm { host: host.clone(), folder: folder.clone() } };
    launch.start(&common.cluster.path()?, || plan.start(&launch.id, &common.scheduler_flags()))?;
    let summary = format!("Workers join as Slurm starts them; it is asked for {}.", describe_range(least, most));
    common.announce(&launch, &summary, &host, &folder)
}

/// Otherwise a mistake would show only in the log of a job that has waited for hours.
fn check_worker_flags(flags: &[String]) -> Result<()> {
    let taken = ["--scheduler-file=", "--name=", "--lifetime=", "--drain-timeout="].map(|flag| format!("{flag}1"));
    let words = ["callsheet", "worker", slurm::ONE_WORKER].map(str::to_owned);
    super::Command::try_parse_from([&words[..], &taken, flags].concat()).map(drop).map_err(|usage| {
        let usage = usage.to_string();
        let complaint = usage.lines().next().unwrap_or_default().trim_start_matches("error: ");
        let remedy = "`up` gives a job's workers their number (--processes), names, lifetime and cluster";
        Error::new(ErrorKind::Invalid, format!("the workers would not start: {complaint}; {remedy}"))
    })
}

fn describe_range(least: u32, most: u32) -> String {
    match (least, most) {
        (1, 1) => "1 job".to_owned(),
        _ if least == most => format!("{least} jobs"),
        _ => format!("{least} to {most} jobs"),
    }
}

pub fn scale(options: &ScaleOptions) -> Result<()> {
    let Site::Slurm { folder, .. } = Launch::read(&options.cluster.path()?)?.site else {
        let message = "only a Slurm cluster can be scaled; on SSH hosts, use `callsheet worker` and `callsheet retire`";
        return Err(Error::new(ErrorKind::Invalid, message));
    };
    let (least, most) = (options.jobs, options.max_jobs.unwrap_or(options.jobs));
    slurm::scale(&folder, least, most)?;
    output::line(format!("The cluster will have {}.", describe_range(least, most)))
}

pub fn down(options: &DownOptions) -> Result<()> {
    let file = options.cluster.path()?;
    Launch::read(&file)?.stop(&file, options.force)?;
    output::line("The cluster is down.")
}
