//! One executor, as its worker sees it: what it was given, and what becomes of that.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{io, mem};

use bytesize::ByteSize;
use callsheet_os::shared_memory::{FileAddress, memory_file};
use callsheet_os::usage::Footprint;
use callsheet_protocol::buffer::{INLINE_BYTES_MAX, Payload, Portable};
use callsheet_protocol::ids::{ActorId, JobId, Ref};
use callsheet_protocol::measurements::{Stream, Waits};
use callsheet_protocol::messages::{
    Briefing, FromExecutor, FromWorker, HandedTask, Product, StartActor, Stop, ToExecutor,
};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::frame::{self, Frame, FrameError};
use callsheet_transport::gauge::{Gauge, Reading};
use callsheet_transport::handshake::PROTOCOL_VERSION;
use callsheet_transport::net::{Handler, Link, pool};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::gpus::Claim;
use super::leaks::Growth;
use super::output::Capture;
use super::process::Process;
use super::{Flavour, Launch, Setup};
use crate::executor::EXIT_PATIENCE;
use crate::tasks::Started;
use crate::worker::Worker;

/// How long a cancelled task, or an actor that was told to stop, has to do so by itself.
pub(super) const GRACE: Duration = Duration::from_millis(500);
const JOBS_REMEMBERED_MAX: usize = 1024;

pub(super) struct Child {
    pub pid: u32,
    pub flavour: Flavour,
    pub gpus: Claim,
    pub link: Arc<Link>,
    pub gauge: Gauge,
    pub stacks: File,
    /// The ticket of the worker's latest chore when it started.
    last_missed_chore: u64,
    pub state: Mutex<State>,
}

pub(super) struct State {
    /// `None` once it has been reaped.
    pub process: Option<Process>,
    pub duty: Duty,
    /// When its present task, call or idleness began.
    pub since: Instant,
    pub is_ready: bool,
    /// When to kill it.
    pub deadline: Option<Instant>,
    /// Why it was killed, or how it died.
    pub fate: Option<Error>,
    pub peak_bytes: u64,
    pub growth: Growth,
    /// What the processes that it has started add to its memory.
    pub descendant_bytes: u64,
    pub output: [Capture; 2],
    /// It was started ahead of need.
    pub is_spare: bool,
    pub is_unfit: bool,
    is_lending: bool,
    batches: u32,
    kinds: FxHashSet<u64>,
    jobs: FxHashSet<JobId>,
}

pub(super) enum Duty {
    Idle,
    /// The first task holds the slot. The payloads keep the segments of all their inputs open.
    Batch {
        tasks: VecDeque<Started>,
        finished: u16,
        _inputs: Vec<Payload>,
    },
    Actor {
        id: ActorId,
        epoch: u32,
        job: JobId,
        time_limit: Option<Duration>,
        seen: Reading,
        is_stopping: bool,
    },
    Dead,
}

impl Duty {
    /// Whom its output belongs to.
    pub fn source(&self) -> Option<(Ref, JobId)> {
        match self {
            Self::Batch { tasks, .. } => {
                tasks.front().map(|task| (Ref::Task(task.start.run.task), task.start.kind.spec.job))
            }
            Self::Actor { id, job, .. } => Some((Ref::Actor(*id), *job)),
            Self::Idle | Self::Dead => None,
        }
    }
}

impl Child {
    pub fn start(
        worker: &Arc<Worker>,
        flavour: &Flavour,
        gpus: Claim,
        launch: &Launch,
        setup: &Setup,
        last_missed_chore: u64,
    ) -> Result<Arc<Self>> {
        let (near, far) = UnixStream::pair()?;
        let (gauge, stacks) = (Gauge::create()?, memory_file("callsheet-stacks")?);
        let ((stdout, stdout_end), (stderr, stderr_end)) =
            (Capture::new(Stream::Stdout)?, Capture::new(Stream::Stderr)?);
        let briefing = Briefing {
            protocol_version: PROTOCOL_VERSION,
            cluster: setup.cluster.clone(),
            endpoint: setup.endpoint.clone(),
            worker: worker.node.session.id(),
            threads: setup.threads,
            gauge: gauge.address(),
            stacks: FileAddress::of(&stacks),
            pipes: [stdout.pipe(), stderr.pipe()],
        };
        frame::write_one(&near, &briefing).map_err(Error::other)?;
        let owner = Arc::new(OnceLock::new());
        let link = Link::new(near, Reports { worker: Arc::clone(worker), child: Arc::clone(&owner) })?;
        let process = Process::spawn(launch, flavour, gpus.visible(&setup.gpus), far, [stdout_end, stderr_end])
            .inspect_err(|_| link.close())?;
        let pid = process.id();
        let state = Mutex::new(State {
            process: Some(process),
            duty: Duty::Idle,
            since: Instant::now(),
            is_ready: false,
            deadline: None,
            fate: None,
            peak_bytes: 0,
            growth: Growth::default(),
            descendant_bytes: 0,
            output: [stdout, stderr],
            is_spare: false,
            is_unfit: false,
            is_lending: false,
            batches: 0,
            kinds: FxHashSet::default(),
            jobs: FxHashSet::default(),
        });
        let flavour = flavour.clone();
        let child = Arc::new(Self { pid, flavour, gpus, link, gauge, stacks, last_missed_chore, state });
        owner.get_or_init(|| Arc::downgrade(&child));
        child.link.resume();
        Ok(child)
    }

    /// Takes the tasks, unless it is dead or dying.
    pub fn begin_batch(
        &self,
        worker: &Worker,
        batch: &mut Vec<Started>,
        handed: &[HandedTask],
        inputs: &[Payload],
    ) -> bool {
        let mut state = self.state.lock();
        if state.fate.is_some() {
            return false;
        }
        for code in batch.iter().map(|task| &task.start.kind) {
            if state.kinds.insert(code.number) {
                self.note_job(worker, &mut state, code.spec.job);
                self.link.enqueue(&ToExecutor::Define { kind: code.number, spec: Box::new(code.spec.clone()) });
            }
        }
        state.batches = state.batches.wrapping_add(1);
        self.gauge.set(Reading { batch: state.batches, started: 0, limit: batch.len() as u16 });
        state.duty = Duty::Batch { tasks: mem::take(batch).into(), finished: 0, _inputs: inputs.to_vec() };
        state.since = Instant::now();
        self.link.enqueue(&ToExecutor::Batch { number: state.batches, tasks: handed.to_vec() });
        drop(state);
        self.link.flush();
        true
    }

    /// The scheduler knows whether the job has made a call of `run` that this executor has missed.
    fn note_job(&self, worker: &Worker, state: &mut State, job: JobId) {
        if state.jobs.len() == JOBS_REMEMBERED_MAX {
            state.jobs.clear();
        }
        if self.flavour == Flavour::Python && state.jobs.insert(job) {
            worker.tell(FromWorker::FirstUse { job, last_missed_chore: self.last_missed_chore });
        }
    }

    pub fn is_unused(&self) -> bool {
        self.state.lock().batches == 0
    }

    pub fn begin_actor(&self, worker: &Worker, start: &StartActor) -> bool {
        let (id, epoch, job, time_limit) = (start.actor, start.epoch, start.spec.job, start.spec.options.time_limit);
        let mut state = self.state.lock();
        if state.fate.is_none() {
            self.note_job(worker, &mut state, job);
            let seen = Reading { batch: 0, started: 0, limit: 0 };
            self.gauge.set(seen);
            state.duty = Duty::Actor { id, epoch, job, time_limit, seen, is_stopping: false };
            self.link.send(&ToExecutor::StartActor(Box::new(start.clone())));
        }
        state.fate.is_none()
    }

    pub fn stop_actor(&self, stop: Stop) {
        self.gpus.release();
        let mut state = self.state.lock();
        if let Duty::Actor { is_stopping, .. } = &mut state.duty {
            *is_stopping = true;
        }
        state.deadline = (stop != Stop::Unneeded).then(|| Instant::now() + GRACE);
        self.link.send(&ToExecutor::StopActor(stop));
    }

    pub fn forget_kind(&self, kind: u64) {
        if self.state.lock().kinds.remove(&kind) {
            self.link.send_lazily(&ToExecutor::Forget { kind });
        }
    }

    /// Whether it runs tasks, now or later.
    pub fn is_available(&self) -> bool {
        let state = self.state.lock();
        state.fate.is_none() && !matches!(state.duty, Duty::Actor { .. })
    }

    pub fn was_ever_ready(&self) -> bool {
        self.state.lock().is_ready
    }

    pub fn last_words(&self) -> Error {
        self.state.lock().fate.clone().unwrap_or_else(dismissed)
    }

    /// What it is running fails with `reason`.
    pub fn kill(&self, reason: Option<Error>) {
        let mut state = self.state.lock();
        state.fate.get_or_insert_with(|| reason.unwrap_or_else(dismissed));
        if let Some(process) = state.process.as_ref() {
            process.kill();
        }
        self.link.close();
    }

    /// Has it run its exit handlers and close its files. It is killed if it is running a task, or has yet to start.
    pub fn dismiss(&self) {
        let mut state = self.state.lock();
        state.fate.get_or_insert_with(dismissed);
        state.deadline = Some(Instant::now() + EXIT_PATIENCE);
        if state.is_ready {
            return self.link.send(&ToExecutor::End);
        }
        drop(state);
        self.kill(None);
    }

    /// Takes back the tasks that have not started, except for the one that holds the slot.
    pub fn retract(&self, state: &mut State) -> VecDeque<Started> {
        let Duty::Batch { tasks, finished, .. } = &mut state.duty else { return VecDeque::new() };
        tasks.split_off(usize::from(self.gauge.retract(*finished + 1).saturating_sub(*finished)).clamp(1, tasks.len()))
    }

    fn on_finished(
        self: &Arc<Self>,
        worker: &Arc<Worker>,
        outcome: Result<(Portable, Vec<Ref>)>,
        (duration, waits): (Duration, Waits),
        printed: [u64; 2],
    ) -> Option<()> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.pass_on_output(worker, state.duty.source(), printed, true);
        let Duty::Batch { tasks, finished, .. } = &mut state.duty else { return None };
        let task = tasks.pop_front()?;
        *finished += 1;
        let (next, finished) = (tasks.front().map(|next| next.start.run), *finished);
        (state.since, state.deadline) = (Instant::now(), None);
        let spent = next.is_none().then(|| mem::replace(&mut state.duty, Duty::Idle));
        if spent.is_some() {
            self.gpus.release();
        }
        let is_reusable = spent.is_some() && state.fate.is_none();
        drop(guard);
        let (is_named, has_refs) =
            outcome.as_ref().map_or((false, false), |(value, holds)| (value.is_named(), !holds.is_empty()));
        let outcome = outcome.map(|(value, holds)| {
            let payload = value.adopt()?;
            let size = payload.size();
            let inline = (size <= INLINE_BYTES_MAX as u64).then(|| payload.clone());
            io::Result::Ok((Product { size, inline, holds }, payload.into()))
        });
        let has_leaked = is_reusable && worker.children.has_leaked(worker, self, &task.start.kind.spec);
        if is_reusable && !has_leaked {
            worker.children.put_back(self);
        }
        let retire = ToExecutor::Retire(task.start.run);
        if is_named && !has_refs {
            self.link.send_lazily(&retire);
        }
        match outcome {
            Ok(Ok(made)) => worker.tasks.finish_handed(task, Ok(made), duration, waits, next),
            Err(error) => worker.tasks.finish_handed(task, Err(error), duration, waits, next),
            // The result has died with the executor. If that had begun another task, this one is not to blame.
            Ok(Err(_)) if next.is_some() && self.gauge.read().started > finished => worker.tasks.requeue([task].into()),
            Ok(Err(error)) => {
                let message =
                    format!("its result could not be taken over from its executor, which may have died: {error}");
                worker.tasks.fail_handed(task, Error::new(ErrorKind::Crashed, message), duration, next);
            }
        }
        if has_leaked {
            worker.children.recycle(self);
        } else if has_refs {
            // The executor's futures must outlast the scheduler's hearing that the result holds them.
            let (session, link) = (Arc::clone(&worker.node.session), Arc::clone(&self.link));
            pool::spawn(move || session.barrier().into_iter().for_each(|()| link.send(&retire)));
        }
        Some(())
    }

    fn on_unfit(self: &Arc<Self>, worker: &Worker, reason: &Error) {
        let mut state = self.state.lock();
        state.fate.get_or_insert_with(|| Error::new(ErrorKind::Crashed, reason.message()));
        state.is_unfit = true;
        if let Duty::Actor { is_stopping, .. } = &mut state.duty {
            *is_stopping = true;
        }
        drop(state);
        self.gpus.release();
        worker.children.start_actor_again(worker, self, reason);
        worker.children.recycle(self);
    }

    fn on_lend(&self, worker: &Worker, lent: bool) {
        let mut state = self.state.lock();
        let has_changed = mem::replace(&mut state.is_lending, lent) != lent;
        // The tasks behind a waiting one may be what it waits for.
        let unstarted = self.retract(&mut state);
        drop(state);
        worker.tasks.requeue(unstarted);
        if has_changed {
            worker.children.note_waiting(worker, lent);
        }
    }

    /// Works out how it ended, and settles what it was doing.
    fn on_exit(&self, worker: &Worker) {
        let mut state = self.state.lock();
        let Some((status, peak)) = state.process.take().map(Process::reap) else { return };
        let mut duty = mem::replace(&mut state.duty, Duty::Dead);
        let (mut culprit, mut others) = (None, VecDeque::new());
        if let Duty::Batch { tasks, finished, .. } = &mut duty {
            // Those before the last that was claimed have finished, but their results died with it.
            let claimed = self.gauge.read().started.checked_sub(*finished + 1).map(usize::from);
            // Executors that can run nothing must not be started for ever. A spare's set-up may have failed long ago.
            let is_useless = state.batches == 1 && *finished == 0 && !(state.is_unfit && state.is_spare);
            culprit = claimed.or(is_useless.then_some(0)).and_then(|index| tasks.remove(index));
            others = mem::take(tasks);
        }
        let source =
            culprit.as_ref().map(|task| (Ref::Task(task.start.run.task), task.start.kind.spec.job)).or(duty.source());
        state.output.iter().for_each(Capture::salvage);
        let printed = state.printed();
        state.pass_on_output(worker, source, printed, false);
        let last_lines = state.output[1].last_lines();
        state.pass_on_output(worker, source, printed, true);
        let (is_ready, is_unfit, was_killed) = (state.is_ready, state.is_unfit, state.fate.is_some());
        let peak = peak.unwrap_or(state.peak_bytes);
        let fate = state.fate.get_or_insert_with(|| obituary(is_ready, status, peak, &last_lines)).clone();
        let was_lending = mem::take(&mut state.is_lending);
        drop(state);
        worker.children.remove(self);
        if was_lending {
            worker.children.note_waiting(worker, false);
        }
        worker.tasks.requeue(others);
        if let Some(task) = culprit {
            let duration = task.began.elapsed();
            worker.tasks.fail_handed(task, fate.clone(), duration, None);
        }
        // One that dies by itself with nothing to do would only be followed by another.
        let is_replaced = is_ready && !is_unfit && (was_killed || !matches!(duty, Duty::Idle));
        let was_dismissed =
            is_unfit || fate.kind() == ErrorKind::Cancelled || matches!(duty, Duty::Actor { is_stopping: true, .. });
        match duty {
            Duty::Actor { id, epoch, is_stopping: false, .. } => {
                worker.tell(FromWorker::ActorDied { actor: id, epoch, reason: fate.clone() })
            }
            Duty::Idle if !was_killed => tracing::warn!("an idle executor has ended: {fate}"),
            _ => {}
        }
        worker.children.abandon_chores(self.pid, (!was_dismissed).then_some(&fate));
        if is_replaced {
            worker.children.warm_up();
        }
    }
}

impl State {
    /// Its memory at the latest readings, with its descendants'.
    pub fn bytes(&self) -> u64 {
        self.growth.bytes + self.descendant_bytes
    }

    /// How many bytes it has written to each stream.
    pub fn printed(&self) -> [u64; 2] {
        self.output.each_ref().map(Capture::len)
    }

    /// The lines are sent while the state is locked, or another thread could overtake them with later lines, or with
    /// the result, after which the client may no longer listen.
    pub fn pass_on_output(
        &mut self,
        worker: &Worker,
        source: Option<(Ref, JobId)>,
        ends: [u64; 2],
        has_finished: bool,
    ) {
        let mut lines = Vec::new();
        self.output
            .iter_mut()
            .zip(ends)
            .for_each(|(capture, end)| capture.drain(end, source, has_finished, &mut lines));
        worker.print(lines);
    }
}

fn dismissed() -> Error {
    Error::new(ErrorKind::Cancelled, "its executor was stopped")
}

fn obituary(was_ready: bool, status: std::process::ExitStatus, peak_bytes: u64, last_lines: &str) -> Error {
    let last_lines =
        if last_lines.is_empty() { String::new() } else { format!("; its last lines were:\n{last_lines}") };
    if !was_ready {
        return Error::new(ErrorKind::Invalid, format!("its executor could not start ({status}){last_lines}"));
    }
    let peak = ByteSize(peak_bytes).display().si();
    Error::new(ErrorKind::Crashed, format!("its executor died ({status}) with a peak memory of {peak}{last_lines}"))
}

struct Reports {
    worker: Arc<Worker>,
    child: Arc<OnceLock<Weak<Child>>>,
}

impl Reports {
    fn child(&self) -> Option<Arc<Child>> {
        self.child.get()?.upgrade()
    }
}

impl Handler for Reports {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let (child, worker) = (self.child().ok_or(FrameError::Closed)?, &self.worker);
        match frame.decode()? {
            FromExecutor::Ready { printed } => {
                let footprint = Footprint::of(child.pid).unwrap_or_default();
                let mut state = child.state.lock();
                (state.is_ready, state.since, state.peak_bytes) = (true, Instant::now(), footprint.private_bytes);
                state.pass_on_output(worker, None, printed, true);
            }
            FromExecutor::Finished { outcome, duration, waits, printed } => {
                let expected = child.on_finished(worker, outcome, (duration, waits), printed);
                expected.ok_or_else(|| FrameError::Malformed("it finishes no task".into()))?;
            }
            FromExecutor::Lend(lent) => child.on_lend(worker, lent),
            FromExecutor::Unfit(reason) => child.on_unfit(worker, &reason),
            FromExecutor::ActorStarted(outcome) => worker.children.on_actor_started(worker, &child, outcome),
            FromExecutor::ChoreDone { ticket, outcome } => worker.children.on_chore_done(child.pid, ticket, outcome),
            FromExecutor::Report(report) => worker.node.absorb(*report),
        }
        Ok(())
    }

    fn on_close(&self, _: FrameError) {
        if let Some(child) = self.child() {
            let worker = Arc::clone(&self.worker);
            pool::spawn(move || child.on_exit(&worker));
        }
    }
}
