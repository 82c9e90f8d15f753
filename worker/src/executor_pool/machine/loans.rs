//! Rations the slots that waiting executors lend out.
//!
//! Each lent slot starts another process. A recursion needs about as many as it is deep, but a thousand tasks that
//! queue for one lock would take a thousand. So a few are lent at once, and more only while nothing else moves.

use std::time::{Duration, Instant};

const LENT_AT_ONCE: u32 = 8;
const LENT_MAX: u32 = 128;
const STANDSTILL: Duration = Duration::from_millis(250);

pub(super) struct Loans {
    threads: u32,
    waiting: u32,
    allowance: u32,
    last_change: Instant,
}

impl Loans {
    pub fn new(threads: u32, now: Instant) -> Self {
        Self { threads, waiting: 0, allowance: threads + LENT_AT_ONCE, last_change: now }
    }

    /// Notes that an executor has begun to wait, or has stopped. Says whether a slot changes hands with that.
    pub fn note(&mut self, waits: bool, now: Instant) -> bool {
        let lent = self.waiting.min(self.allowance);
        self.waiting = if waits { self.waiting + 1 } else { self.waiting - 1 };
        self.last_change = now;
        if self.waiting == 0 {
            self.allowance = self.threads + LENT_AT_ONCE;
        }
        self.waiting.min(self.allowance) != lent
    }

    /// Says whether to lend one more slot, because every one is waiting and has been for a while.
    pub fn extend(&mut self, now: Instant) -> bool {
        let is_stuck = self.waiting >= self.allowance + self.threads && now >= self.last_change + STANDSTILL;
        if !is_stuck || self.allowance >= self.threads + LENT_MAX {
            return false;
        }
        (self.allowance, self.last_change) = (self.allowance + 1, now);
        true
    }

    /// What to say if the last slot has been lent.
    pub fn warning(&self) -> Option<String> {
        let remedy = "pass futures as arguments instead of waiting for them inside tasks, and keep fewer streams open";
        (self.allowance == self.threads + LENT_MAX)
            .then(|| format!("{} executors are waiting, and no more will start; {remedy}", self.waiting))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn further_slots_are_lent_only_at_a_standstill_and_all_come_back() {
        let now = Instant::now();
        let mut loans = Loans::new(1, now);
        assert_eq!((0..10).filter(|_| loans.note(true, now)).count(), 9);
        assert!(!loans.extend(now));
        assert!(loans.extend(now + STANDSTILL));
        assert!(!loans.extend(now + 2 * STANDSTILL), "the slot that was just lent is not waiting");
        assert_eq!((0..10).filter(|_| loans.note(false, now)).count(), 10);
    }
}
