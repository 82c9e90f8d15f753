//! Moves tasks from busy workers to those that could start them sooner.
//!
//! A task still in a queue here just changes hands. One that a worker has been sent is asked back first, and is
//! placed afresh only when the worker says that it has not started it.

use std::ops::Bound;
use std::time::Duration;

use callsheet_protocol::ids::PeerId;

use super::{Placement, first_in_queue, has_means, may_take};
use crate::core::{Core, HOLDERS_CONSIDERED, TaskKey};

/// One dispatch gives up after this many thieves in a row found nothing; a tick tries them all.
const THIEVES_PER_DISPATCH: usize = 4;
const VICTIMS_PER_THIEF: usize = 8;
/// A queue with more lanes is judged by this many.
const LANES_PER_VICTIM: usize = 16;
const FETCH_LATENCY: Duration = Duration::from_micros(200);
/// A transfer also takes processor time from both ends, and memory, so it must save more than its own duration.
const TRANSFER_PENALTY: f64 = 2.0;

#[derive(Default)]
pub struct Stealing {
    last_victim: Option<PeerId>,
    tries_every_thief: bool,
}

impl Placement {
    pub(super) fn steal(&mut self, core: &mut Core) {
        let patience = match std::mem::take(&mut self.stealing.tries_every_thief) {
            true => usize::MAX,
            false => THIEVES_PER_DISPATCH,
        };
        let (mut after, mut failures) = (Bound::Unbounded, 0);
        while !core.queues().backlogged.is_empty()
            && failures < patience
            && let Some(&load) = self.hungry.range((after, Bound::Unbounded)).next()
        {
            let thief = load.2;
            after = Bound::Excluded(load);
            match self.find_task_to_steal(core, thief) {
                Some(key) => {
                    let key = self.prefer_sibling(core, key, thief);
                    core.assign(key, thief);
                    self.mark_hungry(core, thief);
                    failures = 0;
                }
                None => failures += 1,
            }
        }
    }

    /// The last task of some worker's lane that would start sooner on the thief.
    fn find_task_to_steal(&mut self, core: &mut Core, thief: PeerId) -> Option<TaskKey> {
        let (backlogged, last) = (&core.queues().backlogged, self.stealing.last_victim.unwrap_or(PeerId(0)));
        let victims = backlogged.range((Bound::Excluded(last), Bound::Unbounded)).chain(backlogged.range(..=last));
        let victims: Vec<_> = victims.copied().filter(|victim| *victim != thief).take(VICTIMS_PER_THIEF).collect();
        let thief_wait = core.workers()[&thief].window.wait(Duration::ZERO, core.now());
        for victim in victims {
            self.stealing.last_victim = Some(victim);
            let queue = &core.workers()[&victim].queue;
            let lanes = || queue.lanes().take(LANES_PER_VICTIM);
            let seen: u64 = lanes().map(|(_, lane)| lane.len() as u64).sum();
            let scale = queue.len() as f64 / seen.max(1) as f64;
            let queued: Duration =
                lanes().map(|(kind, lane)| core.kinds()[kind].duration().mul_f64(lane.len() as f64 * scale)).sum();
            let mut candidates: Vec<_> = lanes().filter_map(|(_, lane)| Some(lane.last()?.task)).collect();
            // The thief may be unable to take any of those lanes, and able to take another.
            if seen < queue.len() {
                candidates.extend(first_in_queue(core, Some(victim), thief).map(|(_, head)| head.task));
            }
            for key in candidates {
                let (holder, kind) = (&core.workers()[&victim], &core.kinds()[core.tasks()[key].kind]);
                let at_home = holder.window.wait(queued.saturating_sub(kind.duration()), core.now())
                    + fetch_time(core, key, victim);
                let is_worth_it = thief_wait + fetch_time(core, key, thief) < at_home;
                let is_stuck = !has_means(core, holder, core.tasks()[key].kind) && thief_wait.is_zero();
                if (is_worth_it || is_stuck) && may_take(core, thief, key) {
                    return Some(key);
                }
            }
        }
        None
    }

    /// At a tick: asks back what slow workers have lined up, and has the hungry look again.
    pub fn rebalance(&mut self, core: &mut Core) {
        if core.counts().queued + core.counts().processing == 0 {
            return;
        }
        core.recall_surplus();
        self.offered = true;
        self.stealing.tries_every_thief = true;
    }
}

fn fetch_time(core: &Core, key: TaskKey, id: PeerId) -> Duration {
    let is_absent = |input: &TaskKey| !core.workers()[&id].results.contains(input);
    let absent = core.inputs_taken(key).filter(|(input, outcome, _)| outcome.inline.is_none() && is_absent(input));
    let times = absent.map(|(_, outcome, bytes)| {
        let holders = outcome.holders.iter().take(HOLDERS_CONSIDERED);
        bytes as f64 / holders.map(|&holder| core.speeds().between(holder, id)).fold(1.0, f64::max)
    });
    match times.sum::<f64>() * TRANSFER_PENALTY {
        0.0 => Duration::ZERO,
        seconds => FETCH_LATENCY + Duration::from_secs_f64(seconds.min(1e9)),
    }
}
