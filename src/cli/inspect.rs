//! `callsheet status`, `transfers` and `explain`.

use std::time::Duration;

use super::ClusterChoice;
use super::output::{self, bytes, plain};
use crate::telemetry::{Direction, Status, TaskCounts, Transfer};
use crate::{Data, Error, ErrorKind, Remote, Result, TaskId};

const INCIDENTS_SHOWN: usize = 10;
const FOLLOW_EVERY: Duration = Duration::from_millis(100);
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct StatusOptions {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(clap::Args)]
pub struct TransfersOptions {
    /// Keep printing new records
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(clap::Args)]
pub struct ExplainOptions {
    /// The task's id, such as 3-17, as errors, warnings and `Remote::id` give it
    task: TaskId,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

fn answer<T: Data>(query: &Remote<T>) -> Result<T> {
    query.wait_timeout(ANSWER_PATIENCE).map_err(|error| match error.kind() {
        ErrorKind::TimedOut => {
            Error::new(ErrorKind::TimedOut, "the scheduler does not answer; check that it is not suspended")
        }
        _ => error,
    })
}

pub fn status(options: &StatusOptions) -> Result<()> {
    let status = answer(&options.cluster.connect()?.status())?;
    if options.json { output::json(&status) } else { print_status(&status) }
}

fn print_status(status: &Status) -> Result<()> {
    if let Some(link) = &status.dashboard {
        output::line(format!("Dashboard: {link}"))?;
    }
    let TaskCounts { waiting, queued, processing, done, failed, released, .. } = status.tasks;
    output::line(format!(
        "Tasks: {waiting} waiting, {queued} queued, {processing} processing, {done} done, {failed} failed, {released} released"
    ))?;
    for intake in &status.intake {
        output::line(format!(
            "Taking in {} of {} tasks from {}",
            intake.received,
            intake.expected,
            plain(&intake.client)
        ))?;
    }
    status.warnings.iter().try_for_each(|warning| output::line(format!("Warning: {}", plain(warning))))?;
    output::line("")?;
    if status.workers.is_empty() {
        output::line("No workers; start one with `callsheet worker`.")?;
    } else {
        let rows = status.workers.iter().map(|worker| {
            let limit =
                if worker.memory_limit == u64::MAX { "no limit".to_owned() } else { bytes(worker.memory_limit) };
            let pause = if worker.paused { " (paused)" } else { "" };
            let resources: Vec<_> = worker.resources.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
            [
                if worker.state == "running" {
                    worker.name.clone()
                } else {
                    format!("{} ({})", worker.name, worker.state)
                },
                worker.threads.to_string(),
                worker.assigned.to_string(),
                worker.executed.to_string(),
                format!("{} / {limit}{pause}", bytes(worker.stored_bytes.saturating_sub(worker.spilled_bytes))),
                bytes(worker.spilled_bytes),
                bytes(worker.incoming_bytes),
                bytes(worker.outgoing_bytes),
                resources.join(","),
            ]
        });
        output::table(
            ["WORKER", "THREADS", "TASKS", "EXECUTED", "IN MEMORY", "SPILLED", "IN", "OUT", "RESOURCES"],
            rows,
        )?;
    }
    if !status.actors.is_empty() {
        output::line("")?;
        let rows = status.actors.iter().cloned().map(|actor| {
            let state = actor.reason.map_or(actor.state.clone(), |reason| format!("{}: {reason}", actor.state));
            let backup = actor.backup.map(|place| format!(", backup on {place}")).unwrap_or_default();
            let durability = format!("{}{backup}", actor.durability);
            [actor.name.unwrap_or(actor.id), actor.type_name, actor.worker.unwrap_or_default(), durability, state]
        });
        output::table(["ACTOR", "TYPE", "WORKER", "DURABILITY", "STATE"], rows)?;
    }
    if !status.incidents.is_empty() {
        output::line("")?;
        let (now, latest) =
            (callsheet_protocol::transfers::wall_clock(), status.incidents.len().saturating_sub(INCIDENTS_SHOWN));
        let rows = status.incidents[latest..]
            .iter()
            .map(|incident| [format!("{:.0} s", (now - incident.time).max(0.0)), incident.text.clone()]);
        output::table(["AGO", "INCIDENT"], rows)?;
    }
    Ok(())
}

pub fn transfers(options: &TransfersOptions) -> Result<()> {
    let client = options.cluster.connect()?;
    let mut cursor = 0;
    loop {
        let page = answer(&client.transfers(cursor))?;
        if page.missed > 0 {
            tracing::warn!("{} older records have rolled out of the log", page.missed);
        }
        for transfer in &page.transfers {
            if options.json { output::json(transfer) } else { output::line(describe(transfer)) }?;
        }
        cursor = page.cursor;
        match (page.more, options.follow) {
            (true, _) => {}
            (false, true) => std::thread::sleep(FOLLOW_EVERY),
            (false, false) if cursor == 0 && !options.json => return output::line("No transfers yet."),
            (false, false) => return Ok(()),
        }
    }
}

fn describe(transfer: &Transfer) -> String {
    let millis = (transfer.start * 1e3) as u64;
    let (hours, minutes, seconds) = (millis / 3_600_000 % 24, millis / 60_000 % 60, millis / 1000 % 60);
    format!(
        "{hours:02}:{minutes:02}:{seconds:02}.{:03}Z  {} {} {}  {:5}  {:>9} / {:.1} ms = {}/s",
        millis % 1000,
        plain(&transfer.worker),
        if transfer.direction == Direction::Incoming { "<-" } else { "->" },
        plain(&transfer.peer),
        transfer.kind,
        bytes(transfer.total),
        transfer.duration * 1e3,
        bytes(transfer.bandwidth as u64),
    )
}

pub fn explain(options: &ExplainOptions) -> Result<()> {
    let explanation = answer(&options.cluster.connect()?.explain(options.task))?;
    if options.json {
        return output::json(&explanation);
    }
    explanation.reasons.iter().try_for_each(|reason| output::line(plain(reason)))
}
