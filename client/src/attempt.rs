//! Which attempt at which task a thread is running.

use std::fmt;
use std::sync::{Arc, Weak};

use callsheet_protocol::ids::{Ref, TaskId};

use crate::activity::Activity;

/// One run of a task. Two runs of a task are unequal, and have the same [`task`](Self::task).
///
/// A task may be run more than once. With this, what it does to the world outside can be made to count once.
#[derive(Clone)]
pub struct Attempt {
    task: TaskId,
    activity: Weak<Activity>,
}

impl Attempt {
    /// The attempt that this thread is running, or `None` in an actor or outside the cluster.
    pub fn current() -> Option<Self> {
        let activity = Activity::current()?;
        let Ref::Task(task) = activity.identity else { return None };
        Some(Self { task, activity: Arc::downgrade(&activity) })
    }

    /// Has this thread's attempt, if there is one, call `then` as it ends, with whether it has succeeded.
    #[doc(hidden)]
    pub fn at_end(then: impl FnOnce(bool) + Send + 'static) {
        if let Some(activity) = Activity::current().filter(|activity| matches!(activity.identity, Ref::Task(_))) {
            activity.endings.lock().push(Box::new(then));
        }
    }

    /// The id of its task.
    pub fn task(&self) -> TaskId {
        self.task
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
