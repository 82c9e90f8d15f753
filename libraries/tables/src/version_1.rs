//! Calls in backups of version 1 carry numbers of their own, and replaying them needs the positions that told repeats.

use callsheet::TaskId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position {
    pub pushes: u64,
    pub meetings: u64,
}

pub(crate) type Stamp = Option<(TaskId, Position)>;

/// The furthest position of each task.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Positions {
    recent: FxHashMap<TaskId, Position>,
    older: FxHashMap<TaskId, Position>,
}

impl Positions {
    /// Records it, unless it is a repeat.
    pub fn is_new(&mut self, stamp: Stamp) -> bool {
        let Some((task, position)) = stamp else { return true };
        let is_new = self.recent.get(&task).or_else(|| self.older.get(&task)) < Some(&position);
        self.recent.extend(stamp.filter(|_| is_new));
        is_new
    }
}
