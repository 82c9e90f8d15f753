//! Which attempt at which task a thread is running.

use std::fmt;
use std::sync::{Arc, Weak};

use callsheet_protocol::ids::{ActorId, Ref, TaskId, TaskOrigin};

use crate::activity::Activity;

/// One run of a task. Two runs of a task are unequal, and have the same [`task`](Self::task).
///
/// A task may be run more than once. With this, what it does to the world outside can be made to count once.
#[derive(Clone)]
pub struct Attempt {
    task: TaskId,
    origin: TaskOrigin,
    activity: Weak<Activity>,
}

impl Attempt {
    /// The attempt that this thread is running, or `None` in an actor or outside the cluster.
    pub fn current() -> Option<Self> {
        let activity = Activity::current()?;
        let Ref::Task(task) = activity.identity else { return None };
        let origin = activity.numbering(&activity.session)?.origin();
        Some(Self { task, origin, activity: Arc::downgrade(&activity) })
    }

    /// The id of its task.
    pub fn task(&self) -> TaskId {
        self.task
    }

    /// A name that its task keeps even if it is nested, and is submitted again by a parent that runs again.
    pub fn origin(&self) -> TaskOrigin {
        self.origin
    }

    /// The position of its next update of this actor, from 0. An actor runs one update for each position of a task.
    pub fn position(&self, actor: ActorId) -> u64 {
        let position = |activity: Arc<Activity>| Some(activity.numbering(&activity.session)?.position(actor));
        self.activity.upgrade().and_then(position).unwrap_or(0)
    }

    /// Leaves its positions at this actor unused up to `position`, such as those that an earlier attempt has
    /// been through, which `Handle::progress` tells.
    pub fn skip_to(&self, actor: ActorId, position: u64) {
        if let Some(activity) = self.activity.upgrade()
            && let Some(mut numbering) = activity.numbering(&activity.session)
        {
            numbering.skip_to(actor, position);
        }
    }

    /// Whether it has returned or failed, for a thread that it has left behind.
    pub fn has_ended(&self) -> bool {
        self.activity.strong_count() == 0
    }
}

impl PartialEq for Attempt {
    fn eq(&self, other: &Self) -> bool {
        self.activity.ptr_eq(&other.activity)
    }
}

impl Eq for Attempt {}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attempt({})", self.task)
    }
}
