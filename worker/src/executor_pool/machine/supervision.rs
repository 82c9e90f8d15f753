//! Looks in on the executors a few times a second: their limits, and whether they are still needed.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::usage::Footprint;
use callsheet_protocol::messages::ToExecutor;
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::gauge::Gauge;

use super::executor::{Duty, Executor, GRACE};
use super::{Effect, Effects, ExecutorId, Pool, Task};

/// A task that has run this long gives up those lined up behind it.
const OVERRUN: Duration = Duration::from_millis(10);
/// Executors beyond one for each thread end after idling this long.
const SURPLUS_IDLE_LIFE: Duration = Duration::from_secs(10);

impl<T: Task, P: AsRef<Gauge>> Pool<T, P> {
    /// Does what is due, and says whether it should be called again soon.
    pub fn tick(&mut self) -> bool {
        self.dismiss_surplus();
        let is_working =
            |executor: &Executor<T, P>| matches!(executor.duty, Duty::Batch { .. }) && executor.lending.is_none();
        if !self.executors.values().any(is_working)
            && let Some(slots) = self.loans.extend(self.now)
        {
            self.effects.push(Effect::Lend(slots));
            self.effects.extend(self.loans.warning().map(Effect::Warn));
        }
        let mut needs_watching = self.supervise_readers();
        for executor in self.executors.values_mut() {
            needs_watching |= executor.supervise(self.now, self.capacity.memory, &mut self.effects);
        }
        self.kill_excess_actors();
        self.admit_actors();
        needs_watching || self.executors.values().any(Executor::is_starting_actor)
    }

    /// A reading of an executor's own process, at any moment.
    pub fn on_footprint(&mut self, id: ExecutorId, footprint: Footprint) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        executor.growth.bytes = footprint.private_bytes;
        if let Duty::Actor(actor) = &mut executor.duty {
            actor.note_processor_time(footprint.processor_time, self.now);
        }
    }

    /// A fresh reading of an executor with its descendants, or zero if it has none. Says whether they must be killed.
    pub fn on_family_measured(&mut self, id: ExecutorId, bytes: u64) -> bool {
        let (Some(executor), limit) = (self.executors.get_mut(&id), self.capacity.memory) else { return false };
        executor.descendant_bytes = bytes.saturating_sub(executor.growth.bytes);
        executor.peak_bytes = executor.peak_bytes.max(bytes);
        if bytes > limit {
            let reason = over_limit("its executor and the processes that it had started were", bytes, limit);
            executor.kill(reason, &mut self.effects);
        }
        bytes > limit
    }

    /// What an executor's descendants added to its memory at the latest reading.
    pub fn descendant_bytes(&self, id: ExecutorId) -> u64 {
        self.executors.get(&id).map_or(0, |executor| executor.descendant_bytes)
    }

    fn dismiss_surplus(&mut self) {
        let is_used_up = |it: &Executor<T, P>| it.is_spent && it.is_idle() && it.confined.is_empty();
        for id in self.idle.iter().copied().filter(|id| is_used_up(&self.executors[id])).collect::<Vec<_>>() {
            self.retire(id);
        }
        let (mut counts, mut surplus) = (BTreeMap::new(), Vec::new());
        for (id, executor) in self.idle.iter().rev().map(|id| (*id, &self.executors[id])).filter(|it| it.1.is_idle()) {
            let count = counts.entry(&executor.flavour).or_insert(0);
            *count += 1;
            let is_needless = executor.confined.is_empty() && self.now > executor.since + SURPLUS_IDLE_LIFE;
            surplus.extend((*count > self.capacity.threads && is_needless).then_some(id));
        }
        surplus.into_iter().for_each(|id| self.dismiss(id));
    }
}

impl<T: Task, P: AsRef<Gauge>> Executor<T, P> {
    /// Says whether it needs watching.
    fn supervise(&mut self, now: Instant, memory_limit: u64, effects: &mut Effects<T, P>) -> bool {
        let reading = self.gauge().map(Gauge::read).unwrap_or_default();
        let (mut is_busy, mut time_limit, mut has_moved_on) = (false, None, false);
        match &mut self.duty {
            Duty::Idle if self.deadline.is_none() => return false,
            Duty::Idle => {}
            Duty::Actor(actor) => {
                if mem::replace(&mut actor.last_reading, reading) != reading {
                    self.since = now;
                }
                is_busy = reading.started > 0;
                time_limit = actor.time_limit.filter(|_| is_busy);
            }
            Duty::Batch { tasks, .. } => {
                let (run, limit) = (tasks[0].run(), tasks[0].kind().options.time_limit);
                if tasks[0].is_cancelled() && self.deadline.is_none() {
                    let grace = self.grace.take().filter(|(meant, _)| *meant == run).map(|(_, grace)| grace);
                    self.send(grace.map_or(ToExecutor::Cancel(run), |_| ToExecutor::Interrupt(run)), effects);
                    self.deadline = Some(now + grace.unwrap_or(GRACE));
                }
                // This comes first, so that no other task can start between the verdict on this one and the kill.
                if self.deadline.is_some() || now - self.since > limit.unwrap_or(OVERRUN).min(OVERRUN) {
                    self.retract(effects);
                }
                match self.last_claimed() {
                    // Broadcasts that hold a task up are no part of its time.
                    None => self.since = now,
                    Some(0) => time_limit = limit,
                    Some(_) => has_moved_on = self.fate.is_none(),
                }
                is_busy = true;
            }
        }
        let used = self.growth.bytes;
        self.peak_bytes = self.peak_bytes.max(used);
        if used > memory_limit {
            self.kill(over_limit("its executor was", used, memory_limit), effects);
        } else if let Some(limit) = time_limit.filter(|limit| now - self.since > *limit) {
            let message = format!("it ran past its time limit of {limit:?}, and was killed");
            self.kill(Error::new(ErrorKind::TimedOut, message), effects);
        } else if self.deadline.is_some_and(|deadline| now > deadline) && !has_moved_on {
            self.kill(Error::new(ErrorKind::Cancelled, "it was cancelled, and killed"), effects);
        }
        is_busy || self.deadline.is_some()
    }
}

fn over_limit(subject: &str, used: u64, limit: u64) -> Error {
    let [used, limit] = [used, limit].map(|bytes| ByteSize(bytes).display().si());
    let message = format!(
        "{subject} killed at a peak memory of {used}, over the worker's limit of {limit}; \
         work on smaller pieces, or raise --memory-limit"
    );
    Error::new(ErrorKind::Crashed, message)
}
