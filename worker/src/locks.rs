//! Locks with an order. A debug build panics if a thread takes them in another, or is about to block while it has one.
//!
//! Sockets and the memfds of output never block, so they may be used under one.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::{Condvar, MutexGuard};

/// A thread may take a lock only if its rank is higher than that of every lock it holds.
pub(crate) mod rank {
    pub const INCOMING_LINK: u8 = 0;
    pub const BACKUP_STORE: u8 = 1;
    pub const ACTOR: u8 = 2;
    /// What an executor has printed.
    pub const OUTPUT: u8 = 3;
    pub const POOL: u8 = 4;
    pub const TASKS: u8 = 5;
    /// A handle or a lease may be dropped under any lock before this.
    pub const STORE: u8 = 6;
    /// All those under which no other is taken, except to log.
    pub const LEAF: u8 = 7;
    pub const LOG: u8 = 8;
}

thread_local! {
    /// A bit for each rank.
    static HELD: Cell<u16> = const { Cell::new(0) };
}

#[derive(Default)]
pub(crate) struct Mutex<T, const RANK: u8>(parking_lot::Mutex<T>);

pub(crate) struct Guard<'a, T, const RANK: u8>(MutexGuard<'a, T>);

/// For whoever is about to wait for a disk, `/proc`, a process or another thread.
#[track_caller]
pub(crate) fn assert_none_held() {
    debug_assert!(HELD.get() == 0, "about to block under the locks of ranks {:?}", held_ranks());
}

fn held_ranks() -> Vec<u8> {
    (0..=rank::LOG).filter(|rank| HELD.get() & 1 << rank != 0).collect()
}

fn note(rank: u8, is_held: bool) {
    if cfg!(debug_assertions) {
        HELD.set(HELD.get() & !(1 << rank) | u16::from(is_held) << rank);
    }
}

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[track_caller]
    pub fn lock(&self) -> Guard<'_, T, RANK> {
        debug_assert!(HELD.get() >> RANK == 0, "a lock of rank {RANK} is taken under ranks {:?}", held_ranks());
        note(RANK, true);
        Guard(self.0.lock())
    }
}

impl<T, const RANK: u8> Guard<'_, T, RANK> {
    /// Lets go of the lock, which must be the only one held, for work that may block.
    #[track_caller]
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        note(RANK, false);
        assert_none_held();
        let result = MutexGuard::unlocked(&mut self.0, work);
        note(RANK, true);
        result
    }

    /// Lets go of it likewise, until `condition` is notified or `patience` has passed.
    #[track_caller]
    pub fn wait(&mut self, condition: &Condvar, patience: Option<Duration>) {
        note(RANK, false);
        assert_none_held();
        match patience {
            Some(patience) => _ = condition.wait_for(&mut self.0, patience),
            None => condition.wait(&mut self.0),
        }
        note(RANK, true);
    }
}

impl<T, const RANK: u8> Drop for Guard<'_, T, RANK> {
    fn drop(&mut self) {
        note(RANK, false);
    }
}

impl<T, const RANK: u8> Deref for Guard<'_, T, RANK> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, const RANK: u8> DerefMut for Guard<'_, T, RANK> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn only_rising_ranks_and_blocking_without_locks_are_allowed() {
        let (low, high, peer) = (Mutex::<(), 1>::new(()), Mutex::<(), 2>::new(()), Mutex::<(), 2>::new(()));
        let cases: [(&dyn Fn(), bool); 5] = [
            (&|| drop((low.lock(), high.lock())), true),
            (&|| drop((high.lock(), low.lock())), false),
            (&|| drop((high.lock(), peer.lock())), false),
            (&|| (low.lock(), high.lock()).1.unlocked(|| ()), false),
            (&|| high.lock().unlocked(|| drop(low.lock())), true),
        ];
        for (index, (case, is_allowed)) in cases.into_iter().enumerate() {
            assert_eq!(catch_unwind(AssertUnwindSafe(case)).is_ok(), is_allowed, "case {index}");
        }
    }
}
