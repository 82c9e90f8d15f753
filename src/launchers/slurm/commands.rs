//! Runs Slurm's own commands. Options are their arguments, and pass through no shell.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::Plan;
use crate::launchers::last_lines;
use crate::{Error, ErrorKind, Result};

fn run(program: &str, arguments: impl IntoIterator<Item: AsRef<str>>, input: &str) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments.into_iter().map(|word| word.as_ref().to_owned()));
    // A user's defaults must not hide jobs, and an enclosing job's allocation is not that of the new ones.
    let is_misleading = |name: &str| {
        ["SQUEUE_", "SCANCEL_", "SLURM_CPUS_", "SLURM_MEM_", "SLURM_STEP_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || name == callsheet_worker::GPU_VARIABLE
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_misleading)) {
        command.env_remove(name);
    }
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(|error| {
            Error::new(
                ErrorKind::NotFound,
                format!("cannot run {program} ({error}); use a host that can submit Slurm jobs"),
            )
        })?;
    // If it has ended already, its status says why.
    if let Some(mut pipe) = child.stdin.take() {
        let _ = pipe.write_all(input.as_bytes());
    }
    let answer = child.wait_with_output()?;
    match answer.status.success() {
        true => Ok(String::from_utf8_lossy(&answer.stdout).into_owned()),
        false => Err(Error::other(format!("{program} failed:\n  {}", last_lines(&answer.stderr)))),
    }
}

/// Without the cluster that `sbatch` was given, the other commands would act on the local one's job of that number.
fn run_on(cluster: Option<&str>, program: &str, arguments: &[&str]) -> Result<String> {
    let cluster = cluster.map(|name| format!("--clusters={name}"));
    run(program, cluster.as_deref().iter().chain(arguments), "")
}

fn sbatch(plan: &Plan, option: &str) -> Result<String> {
    run("sbatch", [option].into_iter().chain(plan.sbatch_options.iter().map(String::as_str)), &plan.script)
}

pub fn check(plan: &Plan) -> Result<()> {
    sbatch(plan, "--test-only").map(drop).map_err(|error| error.context("Slurm would not take such a job"))
}

pub fn submit(plan: &Plan) -> Result<u64> {
    let printed = sbatch(plan, "--parsable")?;
    let id = printed.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
    id.ok_or_else(|| Error::other(format!("sbatch printed no job number, but `{}`", printed.trim())))
}

/// The jobs that are waiting or running, with the time left to those that run.
pub fn list(plan: &Plan) -> Result<BTreeMap<u64, Option<Duration>>> {
    let states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED";
    let options = ["--noheader", "--all", states, &format!("--name={}", plan.name), "--format=%i %T %L"];
    let printed = run_on(plan.cluster.as_deref(), "squeue", &options)?;
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // Past its limit a job has INVALID left.
        [id, "RUNNING", left] => Some((
            id.parse().ok()?,
            Some(parse_time(left).unwrap_or(match left {
                "INVALID" => Duration::ZERO,
                _ => Duration::from_secs(u32::MAX.into()),
            })),
        )),
        [id, ..] => Some((id.parse().ok()?, None)),
        [] => None,
    };
    Ok(printed.lines().filter_map(parse).collect())
}

pub fn cancel(plan: &Plan, id: u64) -> Result<()> {
    run_on(plan.cluster.as_deref(), "scancel", &[&id.to_string()]).map(drop)
}

pub fn cancel_all(name: &str, cluster: Option<&str>) -> Result<()> {
    run_on(cluster, "scancel", &[&format!("--name={name}")]).map(drop)
}

/// The value that `sbatch` would take for an option, of which these are the short and the long names.
pub fn value_of<'a>(options: &'a [String], short: &str, long: &[&str]) -> Option<&'a str> {
    options.iter().enumerate().rev().find_map(|(index, word)| match word.split_once('=') {
        _ if word == short || long.contains(&word.as_str()) => Some(options.get(index + 1).map_or("", String::as_str)),
        Some((name, value)) if long.contains(&name) => Some(value),
        _ => word.strip_prefix(short),
    })
}

/// Reads a time as Slurm writes it.
pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let parse = || {
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let numbers: Vec<u32> = clock.split(':').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let units: &[u64] = if days.is_some() || numbers.len() == 3 { &[3600, 60, 1] } else { &[60, 1] };
        let seconds: u64 = numbers.iter().zip(units).map(|(number, unit)| u64::from(*number) * unit).sum();
        let seconds = seconds + 86_400 * u64::from(days.unwrap_or("0").parse::<u32>().ok()?);
        (numbers.len() <= 3 && seconds <= 100 * 86_400).then(|| Duration::from_secs(seconds))
    };
    parse().ok_or("expected MINUTES, HH:MM:SS or DAYS-HH:MM:SS, of up to 100 days")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_found_however_it_is_written() {
        for (line, expected) in [
            ("-t 5", Some("5")),
            ("-t5 --exclusive", Some("5")),
            ("--time 5 --time=6", Some("6")),
            ("--time", Some("")),
            ("--time-min=5 --tmp=1", None),
        ] {
            let options: Vec<_> = line.split(' ').map(str::to_owned).collect();
            assert_eq!(value_of(&options, "-t", &["--time"]), expected, "{line}");
        }
    }

    #[test]
    fn times_are_read_as_sbatch_reads_them() {
        let times = ["90", "1:30", "01:00:05", "2-3", "1-0:30", "1-01:01:01", "", "1h", "1:2:3:4", "-5", "101-0"];
        let seconds = times.map(|time| parse_time(time).map_or(0, |time| time.as_secs()));
        assert_eq!(seconds, [5400, 90, 3605, 183_600, 88_200, 90_061, 0, 0, 0, 0, 0]);
    }
}
