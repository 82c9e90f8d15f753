//! A trainer's own side: joining, the barrier and leaving.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use callsheet::{Attempt, Handle, Remote, Result};
use parking_lot::{Condvar, Mutex};

use super::{Lineup, Roster, watch};
use crate::numbering;
use crate::shard::Shard;

/// A trainer's place at a table. Dropping it leaves.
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
    pub has_left: Mutex<bool>,
    pub leaving: Condvar,
}

impl Seat {
    pub fn take(trainer: usize, roster: &Handle<Roster>, shards: &[Handle<Shard>], patience: Duration) -> Result<Self> {
        let member = Arc::new(Member {
            trainer,
            roster: roster.clone(),
            shards: shards.to_vec(),
            relayed_version: AtomicU64::new(0),
            has_left: Mutex::new(false),
            leaving: Condvar::new(),
        });
        let stamp = numbering::next_meeting(Handle::id(&shards[0]));
        let repeats_until = stamp.map_or(Ok(0), |(task, _)| member.highest(|shard| shard.pushes_of(task)))?;
        let lineup = roster.join(trainer, stamp, member.clock()?).take()?;
        let seat = Self { member, repeats_until, lead: AtomicU32::new(0) };
        if lineup.presences.len() > 1 {
            watch::start(Arc::clone(&seat.member), Attempt::current(), patience)?;
        }
        seat.member.relay(&lineup).into_iter().try_for_each(Remote::take)?;
        Ok(seat)
    }

    pub fn trainer(&self) -> usize {
        self.member.trainer
    }

    pub fn has_left(&self) -> bool {
        *self.member.has_left.lock()
    }

    pub fn barrier(&self) -> Result<()> {
        let Member { trainer, roster, shards, .. } = &*self.member;
        let stamp = numbering::next_meeting(Handle::id(&shards[0]));
        let arrived = roster.arrive(*trainer, stamp, self.member.clock()?).take()?;
        self.member.relay(&arrived);
        self.member.relay(&roster.pass(*trainer).take()?).into_iter().try_for_each(Remote::take)
    }

    pub fn leave(&self) -> Result<()> {
        self.member.leave()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // If this fails, the others find out by the silence.
        let _ = self.member.leave();
    }
}

impl Member {
    fn highest(&self, ask: impl Fn(&Handle<Shard>) -> Remote<u64>) -> Result<u64> {
        let answers: Vec<_> = self.shards.iter().map(ask).collect();
        answers.into_iter().try_fold(0, |highest, answer| Ok(answer.take()?.max(highest)))
    }

    /// Once this returns, every shard has all of this trainer's pushes.
    fn clock(&self) -> Result<u64> {
        self.highest(|shard| shard.clock(self.trainer))
    }

    pub fn relay(&self, lineup: &Lineup) -> Vec<Remote<()>> {
        let replies = self.shards.iter().map(|shard| shard.adopt(lineup)).collect();
        self.relayed_version.fetch_max(lineup.version, Ordering::Relaxed);
        replies
    }

    pub fn relay_if_new(&self, lineup: &Lineup) {
        if lineup.version > self.relayed_version.load(Ordering::Relaxed) {
            self.relay(lineup);
        }
    }

    pub fn leave(&self) -> Result<()> {
        if std::mem::replace(&mut *self.has_left.lock(), true) {
            return Ok(());
        }
        self.leaving.notify_all();
        // A cancelled task can wait for nothing, but its word still gets to the roster.
        let clock = self.clock();
        let left = self.roster.leave(self.trainer, *clock.as_ref().unwrap_or(&0));
        clock?;
        self.relay(&left.take()?).into_iter().try_for_each(Remote::take)
    }
}
