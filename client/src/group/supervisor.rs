//! Starts a group's members, and starts them all again when one dies. It runs on a thread of the group's owner.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use callsheet_protocol::messages::{Membership, TaskOptions};
use callsheet_runtime::{ActorRef, RawFuture, Scope, warn};
use callsheet_transport::net::block_on;

use super::GroupBuilder;
use super::coordinator::Coordinator;
use super::display::Display;
use crate::{Client, Durability, Error, ErrorKind, Handle, Result};

const SIZE_MAX: u32 = 4096;
/// A group fails after this many deaths without progress between them, as a task does.
const DEATHS_MAX: u32 = 4;
/// An attempt that has lasted this long counts as progress, since it may keep checkpoints of its own.
const PROGRESS_TIME: Duration = Duration::from_secs(600);
/// How often it looks for cancellation.
const TICK: Duration = Duration::from_millis(100);
/// A member that is still in its constructor cannot say that it lives, so an error then waits only this long for a death.
const STARTING_PATIENCE: Duration = Duration::from_secs(2);

/// Spawns one member, with the options of the scope that it is given.
pub type Spawn = Box<dyn Fn(&Scope) -> Result<ActorRef> + Send>;

pub(super) struct Supervisor {
    settings: GroupBuilder,
    spawn: Spawn,
    pub coordinator: Handle<Coordinator>,
    pub attempt: u32,
    pub members: Vec<ActorRef>,
    /// Each is done when its member's constructor is.
    pub started: Vec<RawFuture>,
    /// A task's. They outlast the members, since a call that fails unheeded prints a warning.
    pub replies: Vec<RawFuture>,
    began: Instant,
    /// In a row, and the count of checkpoints at the last.
    pub deaths: u32,
    checkpoints: u64,
    pub display: Display,
    /// Whether anybody still wants the group.
    is_wanted: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// Whether the future has succeeded, or `None` at the deadline. Unlike other waits, it never looks for signals.
pub(super) fn settled(future: &RawFuture, deadline: Option<Instant>) -> Option<bool> {
    let poll = |waker: &Waker| future.poll_outcome(waker).map_or(Poll::Pending, |outcome| Poll::Ready(outcome.is_ok()));
    block_on(None, deadline, poll).ok()?
}

/// The first error among those that have ended, or success once all have.
pub(super) fn outcome_of(futures: &[RawFuture], waker: &Waker) -> Option<Result<()>> {
    let mut outcome = Some(Ok(()));
    for future in futures {
        match future.poll_outcome(waker) {
            Some(Ok(())) => {}
            None => outcome = None,
            failure => return failure,
        }
    }
    outcome
}

fn new_coordinator(settings: &GroupBuilder) -> Result<Handle<Coordinator>> {
    let logged = |options: &mut TaskOptions| {
        *options = TaskOptions { durability: Durability::Logged, span: options.span.take(), ..TaskOptions::default() };
    };
    Coordinator::spawn(&Client(settings.scope.with_options(logged)), settings.size)
}

impl Supervisor {
    pub fn new(
        settings: &GroupBuilder,
        name: &str,
        spawn: Spawn,
        is_wanted: Arc<dyn Fn() -> bool + Send + Sync>,
    ) -> Result<Self> {
        if !(1..=SIZE_MAX).contains(&settings.size) {
            let message = format!("a group has from 1 to {SIZE_MAX} members, not {}", settings.size);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let settings = GroupBuilder { scope: settings.scope.in_background(), ..*settings };
        let coordinator = new_coordinator(&settings)?;
        let display =
            Display::new(&settings.scope, format!("{name} {:.8}", Handle::id(&coordinator).to_string()), settings.size);
        let ((attempt, members, started, replies, deaths, checkpoints), began) = (Default::default(), Instant::now());
        Ok(Self {
            settings,
            spawn,
            coordinator,
            attempt,
            members,
            started,
            replies,
            began,
            deaths,
            checkpoints,
            display,
            is_wanted,
        })
    }

    /// Asks for the members of the present attempt. It does not wait for them.
    pub fn start(&mut self) -> Result<()> {
        let GroupBuilder { size, placement, threads, .. } = self.settings;
        let (coordinator, attempt) = (Handle::id(&self.coordinator), self.attempt);
        let spawn = |rank| {
            (self.spawn)(&self.settings.scope.with_options(|options| {
                options.group = Some(Membership { coordinator, attempt, rank, size, placement, host: None });
                (options.threads, options.isolated, options.durability) = (threads, true, Durability::Plain);
            }))
        };
        self.members = (0..size).map(spawn).collect::<Result<_>>()?;
        self.members.iter().for_each(ActorRef::end_with_caller);
        (self.started, self.began) = (self.members.iter().map(ActorRef::ready).collect(), Instant::now());
        Ok(())
    }

    /// Ends the members at once.
    pub fn stop(&mut self) {
        self.members.drain(..).for_each(|member| member.kill());
        self.started.clear();
    }

    /// Gives `None` at the deadline, and fails once the group is no longer wanted.
    pub fn watch<T>(
        &mut self,
        deadline: Option<Instant>,
        mut poll: impl FnMut(&Self, &Waker) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            let until = deadline.into_iter().fold(Instant::now() + TICK, Instant::min);
            match block_on(None, Some(until), |waker| poll(self, waker).map_or(Poll::Pending, Poll::Ready))? {
                None if !(self.is_wanted)() => return Err(Error::new(ErrorKind::Cancelled, "the group was cancelled")),
                None if Some(until) != deadline => {
                    self.display.refresh(&self.coordinator, self.attempt, self.members.first())
                }
                found => return Ok(found),
            }
        }
    }

    /// A death that this process has heard of. A constructor's error is none.
    pub fn death(&self) -> Option<Error> {
        let mut actors = self.members.iter().chain([Handle::actor(&self.coordinator)]);
        actors.find_map(|actor| actor.death().filter(|reason| reason.kind() == ErrorKind::ActorDied))
    }

    /// For when a member has failed: the death that is behind that, if there is one.
    ///
    /// A collective fails as soon as a peer's socket closes, often before the scheduler knows. So all are asked.
    pub fn find_death(&mut self) -> Result<Option<Error>> {
        let have_started = outcome_of(&self.started, Waker::noop()) == Some(Ok(()));
        let terms = self.settings.scope.session().control().terms();
        let deadline = Instant::now() + if have_started { terms.reach_patience() } else { STARTING_PATIENCE };
        let probes: Vec<_> =
            self.members.iter().chain([Handle::actor(&self.coordinator)]).map(ActorRef::ready).collect();
        self.watch(Some(deadline), |this, waker| {
            let unanswered = probes.iter().filter(|probe| probe.poll_outcome(waker).is_none()).count();
            (unanswered == 0 || this.death().is_some()).then_some(())
        })?;
        Ok(self.death())
    }

    /// Ends the members and asks for others. It fails if too many have died in a row.
    pub fn restart(&mut self, cause: &Error, is_death: bool) -> Result<()> {
        self.stop();
        let (roll, has_lasted) = (self.coordinator.roll(), self.began.elapsed() > PROGRESS_TIME);
        self.watch(None, |_, waker| roll.raw.poll_outcome(waker))?;
        let (checkpoints, from) = match roll.wait() {
            Ok(roll) if roll.checkpoints > 0 => (roll.checkpoints, "its last checkpoint"),
            Ok(_) => (0, "the beginning"),
            Err(_) => {
                self.coordinator = new_coordinator(&self.settings)?;
                (0, "the beginning, since its checkpoint was lost too")
            }
        };
        if has_lasted || checkpoints > std::mem::replace(&mut self.checkpoints, checkpoints) {
            self.deaths = 0;
        }
        self.deaths += u32::from(is_death);
        let name = self.display.name();
        if self.deaths >= DEATHS_MAX {
            let message = format!(
                "the group `{name}` has lost a member {DEATHS_MAX} times without a checkpoint between; last, {cause}"
            );
            return Err(Error::new(ErrorKind::Lost, message));
        }
        warn(&format!(
            "the group `{name}` starts again from {from}: {}",
            cause.message().lines().next().unwrap_or_default()
        ));
        self.attempt += 1;
        self.start()
    }

    /// Leaves the group's last state on the board.
    pub fn conclude(&mut self, outcome: &Result<()>) {
        if outcome.is_err() {
            self.stop();
        }
        self.display.conclude(&self.coordinator, self.attempt, outcome);
    }
}
