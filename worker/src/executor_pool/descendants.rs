//! Counts the memory of the processes that executors have started.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use callsheet_os::{process, usage};
use rustix::process::{Pid, Signal, kill_process};

use super::ExecutorPool;
use super::process::Process;
use crate::locks;

const INTERVAL_MIN: Duration = Duration::from_millis(100);
/// The kernel walks the pages of each process, so a reading of large ones is repeated only after this many times its cost.
const REST_FACTOR: u32 = 10;

/// Which executor each of the machine's processes descends from, if any.
type Ancestors = BTreeMap<u32, Option<u32>>;

#[derive(Default)]
pub(super) struct ProcessTree {
    /// Only new processes have to be looked into.
    ancestors: Ancestors,
    next: Option<Instant>,
}

impl ProcessTree {
    pub fn is_due(&self) -> bool {
        self.next.is_none_or(|next| Instant::now() >= next)
    }

    /// The descendants of each executor. It leaves out new ones, which may still share all memory with their parents.
    fn take(&mut self, executors: &BTreeSet<u32>) -> BTreeMap<u32, Vec<u32>> {
        let running: BTreeSet<u32> = process::running().collect();
        self.ancestors.retain(|pid, _| running.contains(pid));
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for (pid, ancestor) in &self.ancestors {
            if let Some(executor) = ancestor {
                families.entry(*executor).or_default().push(*pid);
            }
        }
        running.difference(executors).for_each(|pid| _ = trace(*pid, executors, &mut self.ancestors));
        families
    }
}

/// An orphan is known by its group, and a process with a group of its own by its parent.
fn trace(pid: u32, executors: &BTreeSet<u32>, ancestors: &mut Ancestors) -> Option<u32> {
    if let Some(known) = ancestors.get(&pid) {
        return *known;
    }
    ancestors.insert(pid, None);
    let [parent, group] = process::parent_and_group(pid)?;
    let ancestor = [parent, group].into_iter().find(|id| executors.contains(id));
    let ancestor = ancestor.or_else(|| trace(parent, executors, ancestors));
    ancestors.insert(pid, ancestor);
    ancestor
}

/// A page that forked processes share counts once.
fn bytes_of(executor: u32, descendants: &[u32]) -> u64 {
    [executor].iter().chain(descendants).copied().filter_map(usage::proportional_bytes).sum()
}

impl ExecutorPool {
    /// It also kills each family that is over the limit, since only a fresh reading can show that.
    pub(super) fn measure_descendants(&self, mut process_tree: ProcessTree, executors: &[Arc<Process>]) {
        locks::assert_none_held();
        let (began, families) =
            (Instant::now(), process_tree.take(&executors.iter().map(|process| process.pid).collect()));
        for process in executors {
            let descendants = families.get(&process.pid);
            let read = || descendants.map_or(0, |descendants| bytes_of(process.pid, descendants));
            let mut bytes = read();
            // A process that ends during a reading leaves its share to the others, and that counts twice.
            if bytes > self.setup.memory_limit {
                bytes = bytes.min(read());
            }
            if self.step(|pool| pool.on_family_measured(process.id, bytes)) {
                let pids = descendants.into_iter().flatten().filter_map(|pid| Pid::from_raw(pid.cast_signed()));
                pids.for_each(|pid| _ = kill_process(pid, Signal::KILL));
            }
        }
        process_tree.next = Some(Instant::now() + INTERVAL_MIN.max(began.elapsed() * REST_FACTOR));
        *self.process_tree.lock() = Some(process_tree);
    }
}
