//! Moves tasks from busy workers to those that could start them sooner.
//!
//! A task still in a queue here just changes hands. One that a worker has been sent is asked back first, and is
//! placed afresh only when the worker says that it has not started it.

use std::ops::Bound;
use std::time::Duration;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::ToWorker;

use crate::machine::graph::State;
use crate::machine::{Machine, TaskKey};

/// One dispatch gives up after this many thieves in a row found nothing; a tick tries them all.
const THIEVES_PER_DISPATCH: usize = 4;
const VICTIMS_PER_THIEF: usize = 8;
/// A queue with more lanes is judged by this many.
const LANES_PER_VICTIM: usize = 16;
const FETCH_LATENCY: Duration = Duration::from_micros(200);
/// A transfer also takes processor time from both ends, and memory, so it must save more than its own duration.
const TRANSFER_PENALTY: f64 = 2.0;

#[derive(Default)]
pub(in crate::machine) struct Stealing {
    last_victim: Option<PeerId>,
    tries_every_thief: bool,
}

impl Machine {
    pub(super) fn steal(&mut self) {
        let patience = match std::mem::take(&mut self.placement.stealing.tries_every_thief) {
            true => usize::MAX,
            false => THIEVES_PER_DISPATCH,
        };
        let (mut after, mut failures) = (Bound::Unbounded, 0);
        while !self.placement.backlogged.is_empty()
            && failures < patience
            && let Some(&load) = self.placement.hungry.range((after, Bound::Unbounded)).next()
        {
            let thief = load.2;
            after = Bound::Excluded(load);
            match self.find_loot(thief) {
                Some(key) => {
                    let key = self.prefer_sibling(key, thief);
                    self.assign(key, thief);
                    self.mark_hungry(thief);
                    failures = 0;
                }
                None => failures += 1,
            }
        }
    }

    /// The last task of some worker's lane that would start sooner on the thief.
    fn find_loot(&mut self, thief: PeerId) -> Option<TaskKey> {
        let (backlogged, last) = (&self.placement.backlogged, self.placement.stealing.last_victim.unwrap_or(PeerId(0)));
        let victims = backlogged.range((Bound::Excluded(last), Bound::Unbounded)).chain(backlogged.range(..=last));
        let victims: Vec<_> = victims.copied().filter(|victim| *victim != thief).take(VICTIMS_PER_THIEF).collect();
        let thief_wait = self.workers[&thief].window.wait(Duration::ZERO, self.now);
        for victim in victims {
            self.placement.stealing.last_victim = Some(victim);
            let queue = &self.workers[&victim].queue;
            let lanes = || queue.lanes().take(LANES_PER_VICTIM);
            let seen: u64 = lanes().map(|(_, lane)| lane.len() as u64).sum();
            let scale = queue.len() as f64 / seen.max(1) as f64;
            let queued: Duration =
                lanes().map(|(kind, lane)| self.kinds[kind].duration().mul_f64(lane.len() as f64 * scale)).sum();
            let mut candidates: Vec<_> = lanes().filter_map(|(_, lane)| Some(lane.last()?.task)).collect();
            // The thief may be unable to take any of those lanes, and able to take another.
            if seen < queue.len() {
                candidates.extend(self.first_in_queue(Some(victim), thief).map(|(_, head)| head.task));
            }
            for key in candidates {
                let (holder, kind) = (&self.workers[&victim], &self.kinds[self.tasks[key].kind]);
                let at_home =
                    holder.window.wait(queued.saturating_sub(kind.duration()), self.now) + self.fetch_time(key, victim);
                let is_worth_it = thief_wait + self.fetch_time(key, thief) < at_home;
                let is_stuck = !holder.affords(&kind.spec.options.resources) && thief_wait.is_zero();
                if (is_worth_it || is_stuck) && self.may_take(thief, key) {
                    return Some(key);
                }
            }
        }
        None
    }

    fn fetch_time(&self, key: TaskKey, id: PeerId) -> Duration {
        let absent = self.tasks[key].inputs.iter().filter(|input| !self.workers[&id].results.contains(input));
        let times = absent.map(|&input| match &self.tasks[input].state {
            State::Done(outcome) if outcome.inline.is_none() => {
                let holders = outcome.holders.iter().take(super::HOLDERS_CONSIDERED);
                outcome.size as f64
                    / holders.map(|&holder| self.placement.speeds.between(holder, id)).fold(1.0, f64::max)
            }
            _ => 0.0,
        });
        match times.sum::<f64>() * TRANSFER_PENALTY {
            0.0 => Duration::ZERO,
            seconds => FETCH_LATENCY + Duration::from_secs_f64(seconds.min(1e9)),
        }
    }

    /// At a tick: asks back what slow workers have lined up, and has the hungry look again.
    pub(in crate::machine) fn rebalance(&mut self) {
        if self.graph.counts.queued + self.graph.counts.processing == 0 {
            return;
        }
        let others_idle = self.workers.values().any(|worker| worker.window.has_free_slot());
        let surplus =
            self.workers.iter_mut().filter_map(|(id, worker)| Some((*id, worker.window.take_surplus(others_idle)?)));
        for (id, count) in surplus.collect::<Vec<_>>() {
            self.out.worker(id, ToWorker::GiveBack(count));
            self.touch(id);
        }
        self.placement.offered = true;
        self.placement.stealing.tries_every_thief = true;
    }
}
