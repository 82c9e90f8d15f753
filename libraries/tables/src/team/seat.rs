//! A trainer's own side: joining, the barrier and leaving.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use callsheet::{Attempt, Handle, Remote, Result};
use callsheet_runtime::Activity;
use parking_lot::{Condvar, Mutex};

use super::{Lineup, Roster, watch};
use crate::TableOptions;
use crate::shard::Shard;

/// The roster's positions between two pushes.
const MEETINGS_PER_PUSH: u64 = 1 << 24;

thread_local! {
    /// The seats that this thread's task has taken.
    static TAKEN: RefCell<Vec<Weak<Member>>> = const { RefCell::new(Vec::new()) };
}

/// A trainer's place at a table. Dropping it [releases](Self::release) it.
pub(crate) struct Seat {
    member: Arc<Member>,
    /// The last push that an earlier attempt at this task has got through to any shard.
    pub repeats_until: u64,
    /// Pushes since it last waited for the others.
    pub lead: AtomicU32,
}

/// What a seat shares with its watch.
pub(super) struct Member {
    pub trainer: usize,
    pub roster: Handle<Roster>,
    shards: Vec<Handle<Shard>>,
    relayed_version: AtomicU64,
    is_in_task: bool,
    pub standing: Mutex<Standing>,
    pub has_changed: Condvar,
}

/// The numbers are the trainer's clock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Seated,
    /// Its task has let go of it, and may be about to fail.
    Dropped(u64),
    /// Its task has failed, and may be run again.
    Failed(u64),
    Left,
}

impl Seat {
    pub fn take(
        trainer: usize,
        roster: &Handle<Roster>,
        shards: &[Handle<Shard>],
        options: &TableOptions,
    ) -> Result<Self> {
        // A task that goes on to another seat has dropped its earlier ones on purpose.
        let mut earlier: Vec<_> = TAKEN.take().iter().filter_map(Weak::upgrade).collect();
        for member in earlier.extract_if(.., |member| *member.standing.lock() != Standing::Seated) {
            let _ = member.leave();
        }
        let member = Arc::new(Member {
            trainer,
            roster: roster.clone(),
            shards: shards.to_vec(),
            relayed_version: AtomicU64::new(0),
            is_in_task: Attempt::current().is_some(),
            standing: Mutex::new(Standing::Seated),
            has_changed: Condvar::new(),
        });
        TAKEN.set(earlier.iter().chain([&member]).map(Arc::downgrade).collect());
        let task = Attempt::current().map(|attempt| attempt.task());
        let progress: Vec<_> = shards.iter().filter(|_| task.is_some()).map(Handle::progress).collect();
        let clock = member.clock()?;
        let repeats_until =
            progress.into_iter().try_fold(0, |most, shard| shard.take().map(|at| at.position.max(most)))?;
        member.meeting().enter(trainer, task, clock);
        let lineup = Handle::repeatable(roster).sit_down(trainer, task).take()?;
        let seat = Self { member, repeats_until, lead: AtomicU32::new(0) };
        let watch = (options.trainers > 1).then(|| watch::start(Arc::clone(&seat.member), options)).transpose()?;
        let member = Arc::clone(&seat.member);
        Activity::at_end_of_attempt(move |has_succeeded| {
            if has_succeeded {
                // If this fails, the others find out by the silence.
                let _ = member.leave();
            } else if member.step_back(Standing::Failed)
                && let Some(watch) = watch
            {
                // The watch tells the roster, since a cancelled task can wait for nothing.
                let _ = watch.join();
            }
        });
        seat.member.relay(&lineup).into_iter().try_for_each(Remote::take)?;
        Ok(seat)
    }

    pub fn trainer(&self) -> usize {
        self.member.trainer
    }

    pub fn has_left(&self) -> bool {
        *self.member.standing.lock() != Standing::Seated
    }

    pub fn barrier(&self) -> Result<()> {
        let Member { trainer, roster, .. } = &*self.member;
        self.member.meeting().reach_barrier(*trainer, self.member.clock()?);
        self.member.relay(&roster.lineup().take()?);
        self.member.relay(&roster.pass(*trainer).take()?).into_iter().try_for_each(Remote::take)
    }

    pub fn leave(&self) -> Result<()> {
        self.member.leave()
    }

    /// Leaves, but not before it is known that no error is ending its task, which may then be run again.
    pub fn release(&self) {
        if self.member.is_in_task {
            self.member.step_back(Standing::Dropped);
        } else {
            // If this fails, the others find out by the silence.
            let _ = self.member.leave();
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.release();
    }
}

impl Member {
    /// The roster, for an entry or a barrier. These are numbered from the last push, and so keep their positions when a
    /// task [resumes](crate::Table::resume).
    fn meeting(&self) -> &Handle<Roster> {
        if let Some(attempt) = Attempt::current() {
            let pushes = attempt.position(Handle::id(&self.shards[0]));
            attempt.skip_to(Handle::id(&self.roster), pushes.saturating_mul(MEETINGS_PER_PUSH));
        }
        &self.roster
    }

    /// Once this returns, every shard has all of this trainer's pushes.
    fn clock(&self) -> Result<u64> {
        let clocks: Vec<_> = self.shards.iter().map(|shard| shard.clock(self.trainer)).collect();
        clocks.into_iter().try_fold(0, |highest, clock| Ok(clock.take()?.max(highest)))
    }

    pub fn relay(&self, lineup: &Lineup) -> Vec<Remote<()>> {
        let replies = self.shards.iter().map(|shard| Handle::repeatable(shard).adopt(lineup)).collect();
        self.relayed_version.fetch_max(lineup.version, Ordering::Relaxed);
        replies
    }

    pub fn relay_if_new(&self, lineup: &Lineup) {
        if lineup.version > self.relayed_version.load(Ordering::Relaxed) {
            self.relay(lineup);
        }
    }

    /// Stops its work without leaving, and says whether it was still there.
    fn step_back(&self, to: fn(u64) -> Standing) -> bool {
        let is_seated = *self.standing.lock() == Standing::Seated;
        let clock = if is_seated { self.clock().unwrap_or(0) } else { 0 };
        let mut standing = self.standing.lock();
        *standing = match *standing {
            Standing::Seated => to(clock),
            Standing::Dropped(clock) => to(clock),
            Standing::Failed(_) | Standing::Left => return false,
        };
        self.has_changed.notify_all();
        true
    }

    pub fn leave(&self) -> Result<()> {
        let mut standing = self.standing.lock();
        let known_clock = match *standing {
            Standing::Seated => None,
            Standing::Dropped(clock) => Some(clock),
            Standing::Failed(_) | Standing::Left => return Ok(()),
        };
        *standing = Standing::Left;
        drop(standing);
        self.has_changed.notify_all();
        // A cancelled task can wait for nothing, but its word still gets to the roster.
        let clock = known_clock.map_or_else(|| self.clock(), Ok);
        let left = Handle::repeatable(&self.roster).leave(self.trainer, *clock.as_ref().unwrap_or(&0));
        clock?;
        self.relay(&left.take()?).into_iter().try_for_each(Remote::take)
    }
}
