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
    /// The slots of each waiting executor, in the order of their arrival.
    waiting: Vec<u32>,
    /// How many of them may lend.
    allowance: u32,
    last_change: Instant,
}

impl Loans {
    pub fn new(threads: u32, now: Instant) -> Self {
        Self { threads, waiting: Vec::new(), allowance: threads + LENT_AT_ONCE, last_change: now }
    }

    fn lent(&self) -> i32 {
        self.waiting.iter().take(self.allowance as usize).sum::<u32>().cast_signed()
    }

    /// Notes that an executor has begun to wait, or has stopped. Gives the change in the slots that are lent, if any.
    pub fn note(&mut self, slots: u32, waits: bool, now: Instant) -> Option<i32> {
        let before = self.lent();
        if waits {
            self.waiting.push(slots);
        } else if let Some(index) = self.waiting.iter().rposition(|own| *own == slots) {
            self.waiting.remove(index);
        }
        self.last_change = now;
        if self.waiting.is_empty() {
            self.allowance = self.threads + LENT_AT_ONCE;
        }
        Some(self.lent() - before).filter(|change| *change != 0)
    }

    /// For when no executor is at work. After a while, it gives the slots of one more to lend.
    pub fn extend(&mut self, now: Instant) -> Option<i32> {
        let is_due = now >= self.last_change + STANDSTILL && self.allowance < self.threads + LENT_MAX;
        let slots = self.waiting.get(self.allowance as usize).filter(|_| is_due)?;
        (self.allowance, self.last_change) = (self.allowance + 1, now);
        Some(slots.cast_signed())
    }

    /// What to say if the last slot has been lent.
    pub fn warning(&self) -> Option<String> {
        let remedy = "pass futures as arguments instead of waiting for them inside tasks, and keep fewer streams open";
        (self.allowance == self.threads + LENT_MAX)
            .then(|| format!("{} executors are waiting, and no more will start; {remedy}", self.waiting.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn further_slots_are_lent_only_at_a_standstill_and_all_come_back() {
        let now = Instant::now();
        let mut loans = Loans::new(1, now);
        let widths = [2, 1, 1, 1, 1, 1, 1, 1, 1, 3];
        assert_eq!(widths.iter().filter_map(|&slots| loans.note(slots, true, now)).sum::<i32>(), 10);
        assert_eq!([0, 1, 2].map(|count| loans.extend(now + count * STANDSTILL)), [None, Some(3), None]);
        assert_eq!(widths.iter().filter_map(|&slots| loans.note(slots, false, now)).sum::<i32>(), -13);
    }
}
