//! Starts actors in executors: a few at a time, and only as many as the worker's memory holds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_protocol::ids::{ActorId, JobId};
use callsheet_protocol::messages::{FromWorker, Origin, StartActor, Started, Stop, ToExecutor};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::gauge::{Gauge, Reading};

use super::executor::{Duty, Executor, GRACE};
use super::{Effect, ExecutorId, Flavour, Pool, Task};

/// One for each core starts at a time, within these bounds.
const AT_ONCE_MIN: usize = 2;
const AT_ONCE_MAX: usize = 16;
/// A constructor may be waiting for an actor behind it. So it makes way when it has not computed for this long,
const BLOCKED_AFTER: Duration = Duration::from_millis(200);
/// and in any case after this long.
const TURN_MAX: Duration = Duration::from_secs(10);
/// The rest of the memory limit is left to the worker and its tasks.
const MEMORY_PERCENT_MAX: u64 = 90;
const FAILED_SETUPS_MAX: u8 = 4;

pub(super) struct Request {
    flavour: Flavour,
    start: Box<StartActor>,
    failed_setups: u8,
}

/// An actor that has an executor.
pub(super) struct Actor {
    pub id: ActorId,
    epoch: u32,
    pub job: JobId,
    pub time_limit: Option<Duration>,
    pub last_reading: Reading,
    /// The scheduler is to hear no more of this executor.
    pub is_stopping: bool,
    is_member: bool,
    /// Until it has started.
    request: Option<Request>,
    began: Instant,
    /// Its processor time, and when that last rose.
    progress: (Duration, Instant),
}

impl Actor {
    pub fn note_processor_time(&mut self, time: Duration, now: Instant) {
        if time > self.progress.0 {
            self.progress = (time, now);
        }
    }
}

impl<T, P> Executor<T, P> {
    fn live_actor(&self) -> Option<&Actor> {
        if let (Duty::Actor(actor @ Actor { is_stopping: false, .. }), None) = (&self.duty, &self.fate) {
            return Some(actor);
        }
        None
    }

    pub fn is_starting_actor(&self) -> bool {
        self.live_actor().is_some_and(|actor| actor.request.is_some())
    }

    fn holds_others_up(&self, now: Instant) -> bool {
        let computes = |actor: &Actor| now < actor.progress.1 + BLOCKED_AFTER && now < actor.began + TURN_MAX;
        self.is_starting_actor() && (!self.is_ready || self.live_actor().is_some_and(computes))
    }

    /// Returns its request, if it had yet to start.
    pub fn give_up_actor(&mut self) -> Option<Request> {
        let Duty::Actor(actor) = &mut self.duty else { return None };
        // The scheduler is about to count its GPUs as free.
        (actor.is_stopping, self.gpus.share) = (true, 0);
        actor.request.take()
    }
}

impl<T: Task, P: AsRef<Gauge>> Pool<T, P> {
    /// Starts an actor when its turn comes.
    pub fn start_actor(&mut self, flavour: Flavour, start: Box<StartActor>) {
        self.queued_actors.push_back(Request { flavour, start, failed_setups: 0 });
        self.admit_actors();
    }

    /// Says whether the actor is in an executor, or was waiting for one.
    pub fn stop_actor(&mut self, id: ActorId, stop: &Stop) -> bool {
        let queued = self.queued_actors.iter().position(|request| request.start.actor == id);
        let mut is_found = queued.and_then(|index| self.queued_actors.remove(index)).is_some();
        for executor in self.executors.values_mut() {
            if let Duty::Actor(actor) = &executor.duty
                && actor.id == id
                && !actor.is_stopping
            {
                // A member that is at work would go on for hours, or wait for the others for ever.
                let is_at_work = actor.request.is_some() || executor.gauge().is_some_and(|it| it.read().started > 0);
                let is_urgent = *stop != Stop::Unneeded || (actor.is_member && is_at_work);
                executor.give_up_actor();
                executor.deadline = executor.deadline.or(is_urgent.then(|| self.now + GRACE));
                executor.send(ToExecutor::StopActor(stop.clone()), &mut self.effects);
                is_found = true;
            }
        }
        is_found
    }

    /// The processes whose [footprints](Self::on_footprint) must be fresh for [`Self::on_actor_started`].
    pub fn starting_actors(&self) -> Vec<Arc<P>> {
        self.executors.values().filter(|it| it.is_starting_actor()).filter_map(|it| it.process.clone()).collect()
    }

    /// An actor's constructor has returned.
    pub fn on_actor_started(&mut self, id: ExecutorId, outcome: Result<Started>) {
        self.kill_excess_actors();
        if let Some(Executor { duty: Duty::Actor(actor), fate: None, .. }) = self.executors.get_mut(&id)
            && let Some(request) = actor.request.take()
        {
            self.report_start(&request, outcome);
        }
        self.admit_actors();
    }

    /// For an actor whose executor could not be set up.
    pub(super) fn start_actor_again(&mut self, mut request: Request, reason: &Error) {
        request.failed_setups += 1;
        match request.failed_setups {
            FAILED_SETUPS_MAX => self.report_start(&request, Err(reason.clone())),
            _ => self.queued_actors.push_front(request),
        }
        self.admit_actors();
    }

    pub(super) fn on_actor_lost(&mut self, actor: &Actor, had_process: bool, reason: Error) {
        match &actor.request {
            Some(request) if !had_process => self.report_start(request, Err(reason)),
            _ => {
                self.effects.push(Effect::Report(FromWorker::ActorDied { actor: actor.id, epoch: actor.epoch, reason }))
            }
        }
        self.admit_actors();
    }

    /// Only a new actor is killed: one that is coming back or moving has state to lose. One alone has the whole limit.
    pub(super) fn kill_excess_actors(&mut self) {
        loop {
            let is_new = |executor: &Executor<T, P>| {
                let request = executor.live_actor().and_then(|actor| actor.request.as_ref());
                request.is_some_and(|request| !matches!(request.start.origin, Origin::Backup(..)))
            };
            let largest = self.executors.iter().filter(|(_, it)| is_new(it)).max_by_key(|(_, it)| it.bytes());
            let (Some((&id, _)), (count @ 2.., bytes)) = (largest, self.actor_load()) else { return };
            if bytes <= self.memory_for_actors() {
                return;
            }
            let [bytes, limit] = [bytes, self.capacity.memory].map(|bytes| ByteSize(bytes).display().si());
            let message = format!(
                "there is no room for it: with it, the worker's {count} actors took {bytes}, which is over \
                 {MEMORY_PERCENT_MAX}% of its memory limit of {limit}; use fewer actors or more workers, or raise \
                 --memory-limit"
            );
            self.kill(id, Error::new(ErrorKind::Invalid, message));
        }
    }

    pub(super) fn admit_actors(&mut self) {
        // Nobody knows how much a constructor will take, so near the limit they run one by one.
        let is_near_limit = self.actor_load().1 > self.memory_for_actors() / 2;
        let at_once = if is_near_limit { 1 } else { self.capacity.cores.clamp(AT_ONCE_MIN, AT_ONCE_MAX) };
        while self.executors.values().filter(|executor| executor.holds_others_up(self.now)).count() < at_once
            && let Some(request) = self.queued_actors.pop_front()
        {
            // One that has run tasks has their imports and caches, which the next tasks would have to load again.
            let suits: fn(&Executor<T, P>) -> bool =
                if request.failed_setups == 0 { |executor| executor.batches == 0 } else { |_| false };
            match self.acquire(&request.flavour, &request.start.spec, suits) {
                Ok(id) => self.host(id, request),
                Err(error) => self.report_start(&request, Err(error)),
            }
        }
    }

    fn host(&mut self, id: ExecutorId, request: Request) {
        let (Some(executor), start) = (self.executors.get_mut(&id), request.start.clone()) else { return };
        executor.duty = Duty::Actor(Actor {
            id: start.actor,
            epoch: start.epoch,
            job: start.spec.job,
            time_limit: start.spec.options.time_limit,
            last_reading: Reading::default(),
            is_stopping: false,
            is_member: start.spec.options.group.is_some(),
            request: Some(request),
            began: self.now,
            progress: (Duration::ZERO, self.now),
        });
        executor.note_job(start.spec.job, &mut self.effects);
        executor.send(ToExecutor::StartActor(start), &mut self.effects);
        self.warm_up();
    }

    /// The number of those that live, and their memory.
    fn actor_load(&self) -> (usize, u64) {
        let hosts = self.executors.values().filter(|executor| executor.live_actor().is_some());
        hosts.fold((0, 0), |(count, sum), executor| (count + 1, sum + executor.bytes()))
    }

    fn memory_for_actors(&self) -> u64 {
        self.capacity.memory / 100 * MEMORY_PERCENT_MAX
    }

    fn report_start(&mut self, Request { start, .. }: &Request, outcome: Result<Started>) {
        self.effects.push(Effect::Report(FromWorker::ActorStarted { actor: start.actor, epoch: start.epoch, outcome }));
    }
}
