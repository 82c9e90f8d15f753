//! Keeps the number of jobs in step with the backlog, and replaces each before its wall time ends.
//!
//! A job that is near its end no longer counts, so its successor is there to take its results and actors.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use callsheet_protocol::demand::wanted_workers;

use super::{PLAN_FILE, Plan, commands};
use crate::launchers::detached::{Folder, SCHEDULER};
use crate::launchers::load;
use crate::local::adaptive::{Change, Policy};
use crate::telemetry::{Status, WorkerStatus};
use crate::{Client, Remote, Result};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Slurm's controller serves a whole site. It is asked this often, and sooner when a worker has come or gone.
const ASK_EVERY: Duration = Duration::from_secs(30);
const ASK_SOON: Duration = Duration::from_secs(3);
/// After a job that was refused or never joined, the next waits. The pause doubles each time.
const PAUSE_MIN: Duration = Duration::from_secs(10);
const PAUSE_MAX: Duration = Duration::from_secs(600);
const SUBMISSIONS_PER_LOOK: usize = 50;

#[derive(Default)]
struct Job {
    /// `None` until it is known to run.
    ends: Option<Instant>,
    has_joined: bool,
    is_present: bool,
    retirement: Option<Remote<Vec<String>>>,
    is_cancelled: bool,
}

struct Keeper {
    client: Client,
    policy: Policy,
    jobs: BTreeMap<u64, Job>,
    next_question: Instant,
    next_submission: Instant,
    pause: Duration,
    /// When every job was last wanted.
    last_wanted: Instant,
}

fn worker_name(id: u64) -> String {
    format!("slurm-{id}")
}

/// The name of the job that a worker is one of several in, or else its own.
fn job_of(worker: &str) -> &str {
    worker.rsplit_once('-').map(|(job, _)| job).filter(|job| job.starts_with("slurm-")).unwrap_or(worker)
}

/// Counts the workers of each job as one, since they come and go together.
fn by_job(mut status: Status) -> Status {
    let mut jobs: Vec<WorkerStatus> = Vec::new();
    for mut worker in std::mem::take(&mut status.workers) {
        worker.name = job_of(&worker.name).to_owned();
        let Some(job) = jobs.iter_mut().rfind(|job| job.name == worker.name) else {
            jobs.push(worker);
            continue;
        };
        job.assigned += worker.assigned;
        job.executed += worker.executed;
        job.stored_bytes += worker.stored_bytes;
        job.memory_limit = job.memory_limit.saturating_add(worker.memory_limit);
        if worker.state == "retiring" {
            job.state = worker.state;
        }
    }
    status.workers = jobs;
    status.actors.iter_mut().flat_map(|actor| &mut actor.worker).for_each(|name| *name = job_of(name).to_owned());
    status
}

/// Runs until the scheduler has ended, and then cancels the jobs.
pub fn keep(folder: &Path) -> Result<()> {
    let mut plan: Plan = load(&folder.join(PLAN_FILE))?;
    let client = Client::connect(Folder(folder.to_owned()).connection_file(SCHEDULER))?;
    let (policy, now) = (Policy::new(plan.idle_timeout_s), Instant::now());
    let mut keeper = Keeper {
        client,
        policy,
        jobs: BTreeMap::new(),
        next_question: now,
        next_submission: now,
        pause: PAUSE_MIN,
        last_wanted: now,
    };
    loop {
        match keeper.client.status().wait() {
            Ok(status) => keeper.look(&plan, &status).unwrap_or_else(|error| tracing::warn!("{error}")),
            Err(error) => {
                tracing::info!("cancelling the jobs: {error}");
                return commands::cancel_all(&plan.name, plan.cluster.as_deref());
            }
        }
        std::thread::sleep(LOOK_EVERY);
        plan = load(&folder.join(PLAN_FILE)).unwrap_or(plan);
    }
}

impl Keeper {
    fn look(&mut self, plan: &Plan, status: &Status) -> Result<()> {
        let needed = wanted_workers(status, plan.threads / plan.processes).div_ceil(plan.processes.get().into());
        let (workers, status) = (&status.workers, &by_job(status.clone()));
        self.follow_workers(status);
        if Instant::now() >= self.next_question && !self.jobs.is_empty() {
            self.follow_slurm(plan).unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        let horizon = Instant::now() + Duration::from_secs(plan.succession_s);
        let counts = |id: u64, job: &Job| {
            let is_retiring = status.workers.iter().any(|it| it.name == worker_name(id) && it.state == "retiring");
            let is_leaving = is_retiring || job.retirement.is_some() || job.is_cancelled;
            !is_leaving && job.ends.is_none_or(|ends| ends > horizon)
        };
        let own: Vec<_> = self.jobs.iter().filter(|(id, job)| counts(**id, job)).map(|(id, _)| *id).collect();
        // Results need a worker to go to, though no task is waiting.
        let has_results = status.workers.iter().any(|worker| worker.stored_bytes > 0);
        let range = plan.minimum.max(has_results.into()).min(plan.maximum) as usize..=plan.maximum as usize;
        let names: Vec<_> = own.iter().copied().map(worker_name).collect();
        let change = self.policy.decide(status, &names, needed, &range);
        let surplus = own.len().saturating_sub(self.policy.wanted());
        if surplus == 0 {
            self.last_wanted = Instant::now();
        }
        let unjoined: Vec<_> = own.iter().rev().filter(|id| !self.jobs[*id].has_joined).take(surplus).collect();
        let has_actors = status.actors.iter().any(|actor| actor.worker.is_some());
        let is_last_holder = status.workers.len() == 1 && (has_results || has_actors);
        match change {
            Some(Change::Add(count)) => (0..count.min(SUBMISSIONS_PER_LOOK)).try_for_each(|_| self.submit(plan)),
            _ if !unjoined.is_empty() && self.is_unwanted_for_long(plan, own.len()) => {
                unjoined.into_iter().try_for_each(|id| self.cancel(plan, *id))
            }
            // One that works is worth more than one that may never start.
            Some(Change::Retire(name)) if unjoined.is_empty() && !is_last_holder => {
                tracing::info!("retiring {name}");
                let job = self.jobs.iter_mut().find(|(id, _)| worker_name(**id) == name);
                let members = workers.iter().map(|worker| &worker.name).filter(|worker| job_of(worker) == name);
                if let Some((_, job)) = job {
                    job.retirement = Some(self.client.retire(members));
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A place in Slurm's queue is not given up for a lull between two bursts of tasks.
    fn is_unwanted_for_long(&self, plan: &Plan, count: usize) -> bool {
        count > plan.maximum as usize || self.last_wanted.elapsed().as_secs() >= u64::from(plan.idle_timeout_s)
    }

    fn follow_workers(&mut self, status: &Status) {
        for (id, job) in &mut self.jobs {
            let is_present = status.workers.iter().any(|worker| worker.name == worker_name(*id));
            if std::mem::replace(&mut job.is_present, is_present) != is_present {
                self.next_question = self.next_question.min(Instant::now() + ASK_SOON);
            }
            if is_present && !std::mem::replace(&mut job.has_joined, true) {
                tracing::info!("job {id} has joined");
                self.pause = PAUSE_MIN;
            }
            // It is refused if its heirs have left meanwhile.
            job.retirement.take_if(|retirement| retirement.is_done() && retirement.wait().is_err());
        }
    }

    fn follow_slurm(&mut self, plan: &Plan) -> Result<()> {
        self.next_question = Instant::now() + ASK_EVERY;
        let listed = commands::list(plan)?;
        let ended: Vec<_> = self.jobs.extract_if(.., |id, _| !listed.contains_key(id)).collect();
        for (id, left) in listed {
            self.jobs.entry(id).or_default().ends = left.map(|left| Instant::now() + left);
        }
        let has_failed = |job: &Job| !job.has_joined && !job.is_cancelled;
        for (id, job) in &ended {
            match has_failed(job) {
                true => tracing::warn!("job {id} has ended without joining; slurm-{id}.log says why"),
                false => tracing::info!("job {id} has ended"),
            }
        }
        if ended.iter().any(|(_, job)| has_failed(job)) {
            self.hold_back();
        }
        Ok(())
    }

    fn hold_back(&mut self) {
        self.next_submission = Instant::now() + self.pause;
        self.pause = (2 * self.pause).min(PAUSE_MAX);
    }

    fn submit(&mut self, plan: &Plan) -> Result<()> {
        if Instant::now() >= self.next_submission {
            let id = commands::submit(plan).inspect_err(|_| self.hold_back())?;
            tracing::info!("submitted job {id}");
            self.jobs.insert(id, Job::default());
            self.next_question = self.next_question.min(Instant::now() + ASK_SOON);
        }
        Ok(())
    }

    fn cancel(&mut self, plan: &Plan, id: u64) -> Result<()> {
        commands::cancel(plan, id)?;
        tracing::info!("cancelled job {id}, which is no longer needed");
        self.jobs.entry(id).or_default().is_cancelled = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workers_of_a_job_count_as_one() {
        let mut status = Status::default();
        for name in ["slurm-7-0", "slurm-8", "slurm-7-1", "login-1"] {
            let mut worker = WorkerStatus::default();
            (worker.name, worker.assigned) = (name.to_owned(), 2);
            status.workers.push(worker);
        }
        let jobs = by_job(status).workers;
        let jobs: Vec<_> = jobs.iter().map(|job| (job.name.as_str(), job.assigned)).collect();
        assert_eq!(jobs, [("slurm-7", 4), ("slurm-8", 2), ("login-1", 2)]);
    }
}
