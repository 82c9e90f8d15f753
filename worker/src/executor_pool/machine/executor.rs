//! One executor, as the pool sees it.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callsheet_protocol::ids::{JobId, Run};
use callsheet_protocol::messages::{FromWorker, ToExecutor};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::gauge::{Gauge, Reading};
use rustc_hash::FxHashSet;

use super::actors::Actor;
use super::confined::Reader;
use super::gpus::Claim;
use super::leaks::Growth;
use super::{Effect, Effects, Environment, Flavour};
use crate::executor::EXIT_PATIENCE;

/// How long a cancelled task, or an actor that was told to stop, has to do so by itself.
pub(super) const GRACE: Duration = Duration::from_millis(500);
const JOBS_REMEMBERED_MAX: usize = 1024;

pub(super) struct Executor<T, P> {
    pub flavour: Flavour,
    pub gpus: Claim,
    pub environment: Environment,
    /// `None` until it has started. Messages wait in `unsent` meanwhile.
    pub process: Option<Arc<P>>,
    unsent: Vec<ToExecutor>,
    pub duty: Duty<T>,
    /// When its present task, call or idleness began.
    pub since: Instant,
    /// When to kill it.
    pub deadline: Option<Instant>,
    /// A run that has this long to end once it is cancelled.
    pub grace: Option<(Run, Duration)>,
    /// Why it is ending. It gets no more work once this is set.
    pub fate: Option<Error>,
    pub peak_bytes: u64,
    pub growth: Growth,
    /// What the processes that it has started add to its memory.
    pub descendant_bytes: u64,
    /// The ticket of the latest broadcast before it started.
    pub last_missed_broadcast: u64,
    /// It was started ahead of need.
    pub is_spare: bool,
    /// It has had a task that wanted a process to itself.
    pub is_spent: bool,
    pub is_ready: bool,
    pub is_unfit: bool,
    /// Since when it has waited for other tasks, and the slots that it holds.
    pub lending: Option<(Instant, u32)>,
    /// The results that only it can read.
    pub confined: BTreeSet<Run>,
    pub readers: VecDeque<Reader<T>>,
    pub batches: u32,
    pub kinds: FxHashSet<u64>,
    jobs: FxHashSet<JobId>,
}

pub(super) enum Duty<T> {
    Idle,
    /// Those that have yet to be reported, of which there is at least one. The first holds the slot.
    Batch {
        tasks: VecDeque<T>,
        finished: u16,
    },
    Actor(Actor),
}

impl<T, P: AsRef<Gauge>> Executor<T, P> {
    pub fn new(flavour: Flavour, devices: Vec<usize>, environment: Environment, now: Instant) -> Self {
        Self {
            flavour,
            gpus: Claim { devices, share: 0 },
            environment,
            process: None,
            unsent: Vec::new(),
            duty: Duty::Idle,
            since: now,
            deadline: None,
            grace: None,
            fate: None,
            peak_bytes: 0,
            growth: Growth::default(),
            descendant_bytes: 0,
            last_missed_broadcast: 0,
            is_spare: false,
            is_spent: false,
            is_ready: false,
            is_unfit: false,
            lending: None,
            confined: BTreeSet::new(),
            readers: VecDeque::new(),
            batches: 0,
            kinds: FxHashSet::default(),
            jobs: FxHashSet::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.fate.is_none() && matches!(self.duty, Duty::Idle)
    }

    pub fn is_live(&self, flavour: &Flavour) -> bool {
        self.fate.is_none() && self.flavour == *flavour
    }

    /// Its memory at the latest readings, with its descendants'.
    pub fn bytes(&self) -> u64 {
        self.growth.bytes + self.descendant_bytes
    }

    pub fn gauge(&self) -> Option<&Gauge> {
        self.process.as_deref().map(P::as_ref)
    }

    /// Lets it claim the tasks of a new batch.
    pub fn open_claims(&self) {
        if let (Some(gauge), Duty::Batch { tasks, .. }) = (self.gauge(), &self.duty) {
            gauge.set(Reading { batch: self.batches, started: 0, limit: tasks.len() as u16 });
        }
    }

    pub fn attach(&mut self, process: Arc<P>, effects: &mut Effects<T, P>) {
        self.process = Some(process);
        self.open_claims();
        match self.fate.clone() {
            Some(fate) => self.kill(fate, effects),
            None => mem::take(&mut self.unsent).into_iter().for_each(|message| self.send(message, effects)),
        }
    }

    pub fn send(&mut self, message: ToExecutor, effects: &mut Effects<T, P>) {
        match &self.process {
            Some(process) => effects.push(Effect::Send(Arc::clone(process), message)),
            None => self.unsent.push(message),
        }
    }

    /// The scheduler knows whether the job has made a call of `run` that this executor has missed.
    pub fn note_job(&mut self, job: JobId, effects: &mut Effects<T, P>) {
        if self.jobs.len() == JOBS_REMEMBERED_MAX {
            self.jobs.clear();
        }
        if self.flavour.is_python() && self.jobs.insert(job) {
            effects
                .push(Effect::Report(FromWorker::FirstUse { job, last_missed_broadcast: self.last_missed_broadcast }));
        }
    }

    pub fn kill(&mut self, reason: Error, effects: &mut Effects<T, P>) {
        self.fate.get_or_insert(reason);
        effects.extend(self.process.clone().map(Effect::Kill));
    }

    /// Asks it to exit. It is killed if it has yet to start, and kills itself if it is running a task.
    pub fn dismiss(&mut self, now: Instant, effects: &mut Effects<T, P>) {
        let fate = self.fate.get_or_insert_with(dismissed).clone();
        self.deadline = Some(now + EXIT_PATIENCE);
        if self.is_ready { self.send(ToExecutor::End, effects) } else { self.kill(fate, effects) }
    }
}

pub(super) fn dismissed() -> Error {
    Error::new(ErrorKind::Cancelled, "its executor was stopped")
}
