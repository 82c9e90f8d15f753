//! `callsheet demo --chaos`: kills the demo's own processes while it trains.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use callsheet::prelude::*;
use callsheet::telemetry::{ActorStatus, Status};
use callsheet::{Error, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use tempfile::TempDir;

use super::job::{ParameterServer, submit_training};

const WORKERS: u32 = 3;
const RECOVERY_PATIENCE: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Victim {
    Host,
    Scheduler,
    Worker,
}

#[derive(Serialize)]
pub struct Kill {
    victim: Victim,
    name: String,
    pid: u32,
    /// How many blocks were known to be trained by then.
    after_blocks: usize,
}

/// A cluster that starts its dead processes again, so that it is the demo's to break.
pub struct Arena {
    pub cluster: LocalCluster,
    _state: TempDir,
}

impl Arena {
    pub fn start() -> Result<Self> {
        let state = tempfile::Builder::new().prefix("callsheet-chaos-").tempdir()?;
        Ok(Self {
            cluster: LocalCluster::builder().with_n_workers(WORKERS).with_state_dir(state.path()).start()?,
            _state: state,
        })
    }
}

fn random() -> usize {
    RandomState::new().hash_one(()) as usize
}

/// Submits the training in three parts, and kills one process while each is under way.
pub fn train(
    client: &Client,
    blocks: &[Remote<Array2<f64>>],
    server: &Handle<ParameterServer>,
    say: &dyn Fn(String) -> Result<()>,
) -> Result<(Vec<Remote<f64>>, Vec<Kill>)> {
    let mut victims = [Victim::Host, Victim::Scheduler, Victim::Worker];
    victims.sort_by_cached_key(|_| random());
    let (mut steps, mut kills) = (Vec::new(), Vec::<Kill>::new());
    for (part, victim) in (1..).zip(victims) {
        let (name, pid) = aim(&await_whole(client, &kills)?, victim)?;
        let (first, end) = (steps.len(), (blocks.len() * part).div_ceil(victims.len()));
        steps.extend(submit_training(client, &blocks[first..end], first, server));
        let after_blocks = (first + random() % (end - first).div_ceil(2).max(1)).min(end);
        client.as_completed(&steps).take(after_blocks).try_for_each(|(_, step)| client.wait([step]))?;
        kill_process(Pid::from_raw(pid as i32).ok_or_else(|| Error::other("a process has no id"))?, Signal::KILL)
            .map_err(Error::other)?;
        let who = match victim {
            Victim::Host => format!("{name}, the parameter server's host"),
            Victim::Scheduler => "the scheduler".to_owned(),
            Victim::Worker => name.clone(),
        };
        say(format!("Killed {who} (process {pid}) after {after_blocks} of {} blocks.", blocks.len()))?;
        kills.push(Kill { victim, name, pid, after_blocks });
    }
    await_whole(client, &kills)?;
    Ok((steps, kills))
}

fn parameter_server(status: &Status) -> Option<&ActorStatus> {
    status.actors.iter().find(|actor| actor.durability == Durability::Logged)
}

/// Waits until the killed have been replaced, and the parameter server has a backup on another worker.
fn await_whole(client: &Client, kills: &[Kill]) -> Result<Status> {
    let began = Instant::now();
    loop {
        let status = client.status().wait_timeout(RECOVERY_PATIENCE)?;
        let is_killed = |pid: u32| kills.iter().any(|kill| kill.pid == pid);
        let sound = status.workers.iter().filter(|worker| worker.state == "running" && !is_killed(worker.pid));
        let server = parameter_server(&status);
        let has_backup = server.and_then(|server| server.backup.as_ref()).is_some_and(|place| place != "disk");
        if sound.count() == WORKERS as usize && has_backup && !is_killed(status.scheduler_pid) {
            return Ok(status);
        }
        let death = server.filter(|server| server.state == "dead").and_then(|server| server.reason.clone());
        if death.is_some() || began.elapsed() > RECOVERY_PATIENCE {
            return Err(Error::other(format!(
                "the cluster did not recover: {}",
                death.unwrap_or("it took too long".into())
            )));
        }
        std::thread::sleep(POLL_EVERY);
    }
}

fn aim(status: &Status, victim: Victim) -> Result<(String, u32)> {
    let host = parameter_server(status).and_then(|server| server.worker.as_ref());
    let candidates: Vec<_> = match victim {
        Victim::Scheduler => return Ok(("scheduler".into(), status.scheduler_pid)),
        Victim::Host => status.workers.iter().filter(|worker| Some(&worker.name) == host).collect(),
        Victim::Worker => status.workers.iter().filter(|worker| Some(&worker.name) != host).collect(),
    };
    let chosen = candidates.get(random() % candidates.len().max(1));
    chosen
        .map(|worker| (worker.name.clone(), worker.pid))
        .ok_or_else(|| Error::other("there is no such worker to kill"))
}
