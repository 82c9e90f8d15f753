//! The workers of a local cluster, as they come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::launch::LaunchCommand;
use crate::machine::{cores, memory};
use crate::supervised::Supervised;
use crate::{Client, ErrorKind, Result};

/// For a worker that has nothing left to do but end its executors, and exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Fleet {
    command: LaunchCommand,
    flags: Vec<OsString>,
    pub threads: u32,
    restarts: bool,
    /// Among how many workers the GPUs are divided.
    shares: u32,
    members: Mutex<Members>,
}

#[derive(Debug, Default)]
pub(super) struct Members {
    /// The oldest first.
    pub workers: Vec<(String, Supervised)>,
    /// Which share of the GPUs each has. A new worker takes over one that is free.
    shares: BTreeMap<String, usize>,
    named: u64,
    is_disbanded: bool,
}

impl Members {
    fn take_share(&mut self, name: &str) -> usize {
        let present: BTreeSet<_> = self.workers.iter().map(|(name, _)| name).collect();
        self.shares.retain(|holder, _| present.contains(holder));
        let taken: BTreeSet<_> = self.shares.values().copied().collect();
        let share = (0..taken.len()).find(|share| !taken.contains(share)).unwrap_or(taken.len());
        self.shares.insert(name.to_owned(), share);
        share
    }
}

impl Fleet {
    pub fn new(command: LaunchCommand, flags: Vec<OsString>, threads: u32, restarts: bool, shares: u32) -> Self {
        Self { command, flags, threads, restarts, shares, members: Mutex::default() }
    }

    pub fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The names of those that have not ended for good.
    pub fn names(&self) -> Vec<String> {
        let mut members = self.members();
        members.workers.retain(|(_, worker)| worker.ending(Duration::ZERO).is_none());
        members.workers.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Starts the first workers, which share all the memory and are not yet restarted.
    pub fn start(&self, count: usize) -> Result<()> {
        self.launch(count, memory().total / count.max(1) as u64, false)
    }

    /// Adds workers to a cluster that is to have up to `planned`.
    pub fn add(&self, count: usize, planned: usize) -> Result<()> {
        // An adaptive cluster's maximum may be far more than it will ever have.
        let sharers = planned.min(cores() as usize).max(self.names().len() + count) as u64;
        let all_threads = u64::from(cores()).max(sharers * u64::from(self.threads));
        self.launch(count, memory().total / all_threads * u64::from(self.threads), self.restarts)
    }

    /// The user's own limit comes later among the flags, and so stands.
    fn launch(&self, count: usize, memory_limit: u64, restarts: bool) -> Result<()> {
        let mut members = self.members();
        for _ in 0..if members.is_disbanded { 0 } else { count } {
            let name = format!("worker-{}", members.named);
            let share = members.take_share(&name);
            let own = [
                "worker".into(),
                format!("--name={name}").into(),
                format!("--nthreads={}", self.threads).into(),
                format!("--gpu-share={share}/{}", self.shares).into(),
                format!("--memory-limit={memory_limit}").into(),
            ];
            let worker = Supervised::start(&self.command, [&own[..], &self.flags].concat(), name.clone(), restarts)?;
            members.named += 1;
            members.workers.push((name, worker));
        }
        Ok(())
    }

    /// Has them hand over what they have, and ends them.
    pub fn retire(&self, client: &Client, names: &[String]) -> Result<()> {
        for name in names {
            let has_joined = match client.retire([name]).wait() {
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                losses => {
                    losses?.iter().for_each(|loss| tracing::warn!("{loss}"));
                    true
                }
            };
            let leaving: Vec<_> = self.members().workers.extract_if(.., |(own, _)| own == name).collect();
            for (_, worker) in leaving.iter().filter(|_| has_joined) {
                worker.set_restarts(false);
                worker.ending(EXIT_PATIENCE);
            }
        }
        Ok(())
    }

    /// Ends them all, and starts no more.
    pub fn disband(&self) {
        let mut members = self.members();
        members.is_disbanded = true;
        members.workers.iter().for_each(|(_, worker)| worker.hang_up());
        let deadline = Instant::now() + EXIT_PATIENCE;
        for (_, worker) in members.workers.drain(..) {
            worker.ending(deadline.saturating_duration_since(Instant::now()));
        }
    }
}
