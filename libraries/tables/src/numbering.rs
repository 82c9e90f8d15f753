//! Numbers what a task does to a table, so that what a second attempt repeats can be told from what is new.

use std::cell::RefCell;
use std::mem;

use callsheet::{ActorId, Attempt, TaskId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A ledger remembers at least this many of the latest tasks, and at most twice as many.
const TASKS_REMEMBERED: usize = 1 << 20;

/// How far an attempt has come with one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub pushes: u64,
    /// Joinings and barriers since the last push. Counted so, they keep their numbers when earlier pushes are skipped.
    pub meetings: u64,
}

/// A task and its position, or `None` for what is done outside a task, which is never repeated.
pub(crate) type Stamp = Option<(TaskId, Position)>;

thread_local! {
    static POSITIONS: RefCell<Vec<(Attempt, FxHashMap<ActorId, Position>)>> = const { RefCell::new(Vec::new()) };
}

/// Changes the running attempt's position with a table, which is known by its first shard.
pub(crate) fn advance(table: ActorId, change: impl FnOnce(&mut Position)) -> Stamp {
    let attempt = Attempt::current()?;
    POSITIONS.with_borrow_mut(|attempts| {
        attempts.retain(|(known, _)| !known.has_ended());
        let at = attempts.iter().position(|(known, _)| *known == attempt).unwrap_or_else(|| {
            attempts.push((attempt.clone(), FxHashMap::default()));
            attempts.len() - 1
        });
        let position = attempts[at].1.entry(table).or_default();
        change(position);
        Some((attempt.task(), *position))
    })
}

pub(crate) fn current(table: ActorId) -> Stamp {
    advance(table, |_| ())
}

pub(crate) fn next_push(table: ActorId) -> Stamp {
    advance(table, |position| *position = Position { pushes: position.pushes + 1, meetings: 0 })
}

pub(crate) fn next_meeting(table: ActorId) -> Stamp {
    advance(table, |position| position.meetings += 1)
}

/// The furthest position that an actor has seen of each task.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    recent: FxHashMap<TaskId, Position>,
    older: FxHashMap<TaskId, Position>,
}

impl Ledger {
    pub fn position(&self, task: TaskId) -> Position {
        self.recent.get(&task).or_else(|| self.older.get(&task)).copied().unwrap_or_default()
    }

    pub fn is_repeat(&self, stamp: Stamp) -> bool {
        stamp.is_some_and(|(task, position)| position <= self.position(task))
    }

    pub fn record(&mut self, stamp: Stamp) {
        self.recent.extend(stamp);
        if self.recent.len() >= TASKS_REMEMBERED {
            self.older = mem::take(&mut self.recent);
        }
    }
}
