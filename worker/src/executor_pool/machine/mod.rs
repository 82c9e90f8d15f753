//! Every decision about a worker's executors. It has no processes, sockets or clock, so the simulator can drive it.
//!
//! An event is a call of a method inside [`Pool::step`]. The machine touches nothing outside itself but each executor's
//! claim word, which is plain memory.

mod actors;
mod batches;
mod broadcasts;
mod confined;
mod environment;
mod executor;
pub(crate) mod gpus;
mod leaks;
mod loans;
mod supervision;

use std::collections::{BTreeMap, VecDeque};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Instant;

use bytesize::ByteSize;
use callsheet_protocol::ids::{JobId, Run};
use callsheet_protocol::messages::{FromWorker, Kind, ToExecutor};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::gauge::Gauge;
use smallvec::SmallVec;

use self::broadcasts::Broadcasts;
use self::environment::environment_of;
pub use self::environment::{Environment, THREAD_VARIABLES, share_a_batch};
use self::executor::{Duty, Executor};
use self::loans::Loans;

/// Names an executor from before its process has started. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExecutorId(u64);

/// Which program an executor is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flavour {
    /// The Python interpreter.
    Python,
    /// The same, with callsheet in the place of `distributed`.
    AsDistributed,
    /// The worker's own, for linked code that is to be isolated.
    Own,
    /// One that a client has sent, by its hash.
    Sent(String),
}

impl Flavour {
    /// One of the two sorts of Python.
    pub fn python(as_distributed: bool) -> Self {
        if as_distributed { Self::AsDistributed } else { Self::Python }
    }

    /// Whether it is either.
    pub fn is_python(&self) -> bool {
        matches!(self, Self::Python | Self::AsDistributed)
    }
}

/// What the worker has.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Its slots.
    pub threads: u32,
    /// Its memory limit, in bytes.
    pub memory: u64,
    /// Its machine's cores.
    pub cores: usize,
    /// Its devices.
    pub gpus: usize,
    /// Whether it can start Python.
    pub has_python: bool,
}

/// A task that the pool holds until it has finished, failed or been requeued.
pub trait Task {
    /// Which run it is.
    fn run(&self) -> Run;
    /// What it calls.
    fn kind(&self) -> &Kind;
    /// Whether the scheduler no longer wants it.
    fn is_cancelled(&self) -> bool;
}

/// Something to do. Messages must leave in the order of their steps; other effects only keep their order within one.
pub enum Effect<T, P> {
    /// Start a process that sees these GPUs and variables. Then call [`Pool::on_spawned`] or [`Pool::on_spawn_failed`].
    Spawn(ExecutorId, Flavour, Vec<usize>, Environment),
    /// Tell an executor.
    Send(Arc<P>, ToExecutor),
    /// Tell the scheduler.
    Report(FromWorker),
    /// Kill a process, and close its link.
    Kill(Arc<P>),
    /// Read the memory of a process that has just run this function, for [`Pool::check_for_leak`].
    Measure(Arc<P>, JobId, String),
    /// Call [`Pool::dismiss`] once the scheduler has heard of the futures that this executor's results hold.
    Retire(ExecutorId),
    /// Take back tasks that have not run, or whose results are lost.
    Requeue(VecDeque<T>),
    /// Return tasks that have not run to the scheduler.
    GiveBack(VecDeque<T>),
    /// Give up a result that was confined to an executor.
    Lost(Run),
    /// Fail a task for what became of its executor.
    Fail(T, Error),
    /// An executor has begun to wait for other tasks, or has stopped.
    Wait(bool),
    /// Lend out this many slots more, or fewer.
    Lend(i32),
    /// Log a warning.
    Warn(String),
}

/// The effects of one step.
pub type Effects<T, P> = SmallVec<[Effect<T, P>; 2]>;

/// A worker's executors. `P` stands for a process.
pub struct Pool<T, P> {
    capacity: Capacity,
    now: Instant,
    executors: BTreeMap<ExecutorId, Executor<T, P>>,
    spawned: u64,
    /// The most recently used is last, and goes first. Those that are ending stay here until they have.
    idle: Vec<ExecutorId>,
    /// The sort of Python that was last asked for.
    expected: Flavour,
    /// The executor that has each result which cannot leave it.
    confined: BTreeMap<Run, ExecutorId>,
    queued_actors: VecDeque<actors::Request>,
    broadcasts: Broadcasts,
    loans: Loans,
    has_shut_down: bool,
    effects: Effects<T, P>,
}

impl<T: Task, P: AsRef<Gauge>> Pool<T, P> {
    /// One without executors.
    pub fn new(capacity: Capacity, now: Instant) -> Self {
        let (executors, spawned, idle, confined, queued_actors, broadcasts, has_shut_down, effects) =
            Default::default();
        let (loans, expected) = (Loans::new(capacity.threads, now), Flavour::Python);
        Self {
            capacity,
            now,
            executors,
            spawned,
            idle,
            expected,
            confined,
            queued_actors,
            broadcasts,
            loans,
            has_shut_down,
            effects,
        }
    }

    /// Takes an event at this time, and returns its result and its effects.
    pub fn step<R>(&mut self, now: Instant, event: impl FnOnce(&mut Self) -> R) -> (R, Effects<T, P>) {
        self.now = now;
        (event(self), std::mem::take(&mut self.effects))
    }

    /// Whether no process is left, and none is being started.
    pub fn is_empty(&self) -> bool {
        self.executors.is_empty()
    }

    /// All that have started and not been reaped.
    pub fn processes(&self) -> Vec<Arc<P>> {
        self.executors.values().filter_map(|executor| executor.process.clone()).collect()
    }

    /// Starts Python executors of this sort ahead of need, one for each thread.
    pub fn expect(&mut self, flavour: Flavour) {
        self.expected = flavour;
        self.warm_up();
    }

    fn warm_up(&mut self) {
        let flavour = self.expected.clone();
        let is_general =
            |it: &Executor<T, P>| it.environment.is_empty() && !it.is_spent && !matches!(it.duty, Duty::Actor(_));
        let for_tasks = self.executors.values().filter(|it| it.is_live(&flavour) && is_general(it));
        let wanted = if self.capacity.has_python && !self.has_shut_down { self.capacity.threads as usize } else { 0 };
        for _ in for_tasks.count()..wanted {
            let id = self.spawn(&flavour, Vec::new(), Vec::new(), true);
            self.idle.insert(0, id);
        }
    }

    /// An executor's process has started.
    pub fn on_spawned(&mut self, id: ExecutorId, process: Arc<P>) {
        if let Some(executor) = self.executors.get_mut(&id) {
            executor.attach(process, &mut self.effects);
        }
    }

    /// It could not be started.
    pub fn on_spawn_failed(&mut self, id: ExecutorId, error: Error) {
        self.remove(id, |_| error);
    }

    /// It has joined the cluster, with this much memory.
    pub fn on_ready(&mut self, id: ExecutorId, bytes: u64) {
        if let Some(executor) = self.executors.get_mut(&id) {
            (executor.is_ready, executor.since, executor.peak_bytes) = (true, self.now, bytes);
        }
    }

    /// It will start no more tasks, and no actor.
    pub fn on_unfit(&mut self, id: ExecutorId, reason: &Error) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        executor.fate.get_or_insert_with(|| Error::new(ErrorKind::Crashed, reason.message()));
        (executor.is_unfit, executor.gpus.share) = (true, 0);
        self.effects.push(Effect::Retire(id));
        if let Some(request) = executor.give_up_actor() {
            self.start_actor_again(request, reason);
        }
    }

    /// It has been reaped, after its last message was handled. The kernel may know its peak memory.
    pub fn on_exited(&mut self, id: ExecutorId, status: ExitStatus, peak_bytes: Option<u64>, last_lines: &str) {
        let lines = if last_lines.is_empty() { String::new() } else { format!("; its last lines were:\n{last_lines}") };
        self.remove(id, |executor| {
            if !executor.is_ready {
                return Error::new(ErrorKind::Invalid, format!("its executor could not start ({status}){lines}"));
            }
            let peak = ByteSize(peak_bytes.unwrap_or(executor.peak_bytes)).display().si();
            Error::new(ErrorKind::Crashed, format!("its executor died ({status}) with a peak memory of {peak}{lines}"))
        });
    }

    /// What it is running fails with `reason`.
    pub fn kill(&mut self, id: ExecutorId, reason: Error) {
        if let Some(executor) = self.executors.get_mut(&id) {
            executor.kill(reason, &mut self.effects);
        }
    }

    /// Has it run its exit handlers and close its files.
    pub fn dismiss(&mut self, id: ExecutorId) {
        if let Some(executor) = self.executors.get_mut(&id) {
            executor.dismiss(self.now, &mut self.effects);
        }
    }

    /// Ends the idle executors of a program that is no longer needed.
    pub fn forget_program(&mut self, hash: String) {
        let flavour = Flavour::Sent(hash);
        for executor in self.executors.values_mut().filter(|it| it.flavour == flavour && it.is_idle()) {
            executor.dismiss(self.now, &mut self.effects);
        }
    }

    /// Replaces every executor.
    pub fn restart(&mut self) {
        for executor in self.executors.values_mut() {
            executor.fate.get_or_insert_with(|| Error::new(ErrorKind::Cancelled, "the cluster was restarted"));
            executor.dismiss(self.now, &mut self.effects);
        }
        self.warm_up();
    }

    /// Ends every executor, and starts no more.
    pub fn shut_down(&mut self) {
        self.has_shut_down = true;
        for executor in self.executors.values_mut() {
            executor.dismiss(self.now, &mut self.effects);
        }
    }

    /// Takes an idle executor that `suits`, or else starts one, with the GPUs and variables for `kind`.
    fn acquire(&mut self, flavour: &Flavour, kind: &Kind, suits: fn(&Executor<T, P>) -> bool) -> Result<ExecutorId> {
        if self.has_shut_down {
            return Err(Error::other("the worker is stopping"));
        }
        if flavour.is_python() {
            self.expected = flavour.clone();
        }
        let (gpu_need, environment) = (gpus::need_of(kind), environment_of(flavour, kind));
        let devices = gpus::choose(gpu_need, self.capacity.gpus, self.executors.values().map(|it| &it.gpus));
        let fits = |it: &Executor<T, P>| {
            it.is_idle()
                && !it.is_spent
                && (&it.flavour, &it.gpus.devices, &it.environment) == (flavour, &devices, &environment)
        };
        let fitting = self.idle.iter().map(|id| &self.executors[id]).enumerate().rev();
        let mut fitting = fitting.filter(|(_, it)| fits(it) && suits(it));
        // One that has confined results should stay free for their readers.
        let found = fitting.clone().find(|(_, it)| it.confined.is_empty()).or_else(|| fitting.next());
        let id = match found.map(|(index, _)| index) {
            Some(index) => self.idle.remove(index),
            None => {
                // An idle executor may still have a device's memory, which a new one will want.
                for rival in self.executors.values_mut().filter(|it| it.gpus.overlaps(&devices) && it.is_idle()) {
                    rival.dismiss(self.now, &mut self.effects);
                }
                if !environment.is_empty() {
                    self.dismiss_oldest_special();
                }
                self.spawn(flavour, devices, environment, false)
            }
        };
        self.executors.entry(id).and_modify(|executor| executor.gpus.hold(gpu_need));
        Ok(id)
    }

    /// Without this, a stream of tasks that each have other variables would leave as many idle processes.
    fn dismiss_oldest_special(&mut self) {
        let is_special = |it: &Executor<T, P>| it.is_idle() && !it.environment.is_empty() && it.confined.is_empty();
        let special = self.idle.iter().rev().filter(|id| is_special(&self.executors[id]));
        for id in special.skip(self.capacity.threads as usize).copied().collect::<Vec<_>>() {
            self.retire(id);
        }
    }

    /// Gives it no more work, and has it exit once its results are safe.
    fn retire(&mut self, id: ExecutorId) {
        self.executors.entry(id).and_modify(|executor| executor.fate = Some(executor::dismissed()));
        self.effects.push(Effect::Retire(id));
    }

    fn spawn(
        &mut self,
        flavour: &Flavour,
        devices: Vec<usize>,
        environment: Environment,
        is_spare: bool,
    ) -> ExecutorId {
        self.spawned += 1;
        let id = ExecutorId(self.spawned);
        self.effects.push(Effect::Spawn(id, flavour.clone(), devices.clone(), environment.clone()));
        let mut executor = Executor::new(flavour.clone(), devices, environment, self.now);
        (executor.is_spare, executor.last_missed_broadcast) = (is_spare, self.broadcasts.latest_ticket);
        self.broadcasts.replay(flavour).for_each(|message| executor.send(message, &mut self.effects));
        self.executors.insert(id, executor);
        id
    }

    /// Settles what an executor that has ended was doing. `cause` is asked only if the pool did not end it.
    fn remove(&mut self, id: ExecutorId, cause: impl FnOnce(&Executor<T, P>) -> Error) {
        self.lose_confined(id);
        let Some(mut executor) = self.executors.remove(&id) else { return };
        self.idle.retain(|other| *other != id);
        let (has_died_idle, fate) = (executor.is_idle(), executor.fate.take().unwrap_or_else(|| cause(&executor)));
        let mut was_meant_to_end = executor.is_unfit || fate.kind() == ErrorKind::Cancelled;
        if let Some((_, slots)) = executor.lending {
            self.note_waiting(slots, false);
        }
        let culprit = executor.culprit();
        match executor.duty {
            Duty::Batch { mut tasks, .. } => {
                let culprit = culprit.and_then(|index| tasks.remove(index));
                self.effects.push(Effect::Requeue(tasks));
                self.effects.extend(culprit.map(|task| Effect::Fail(task, fate.clone())));
            }
            Duty::Actor(actor) if actor.is_stopping => was_meant_to_end = true,
            Duty::Actor(actor) => self.on_actor_lost(&actor, executor.process.is_some(), fate.clone()),
            Duty::Idle if has_died_idle => {
                self.effects.push(Effect::Warn(format!("an idle executor has ended: {fate}")))
            }
            Duty::Idle => {}
        }
        self.abandon_broadcasts(id, (!was_meant_to_end).then_some(&fate));
        // One that dies by itself with nothing to do would only be followed by another.
        if executor.is_ready && !executor.is_unfit && !has_died_idle {
            self.warm_up();
        }
    }
}
