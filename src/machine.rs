//! What this machine has.

use sysinfo::System;

/// In bytes.
pub(crate) struct Memory {
    pub total: u64,
    pub available: u64,
}

pub(crate) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

pub(crate) fn threads_for_each_of(workers: u32) -> u32 {
    (cores() / workers.max(1)).max(1)
}

/// The machine's memory, or its control group's if that is less.
pub(crate) fn memory() -> Memory {
    let mut system = System::new();
    system.refresh_memory();
    let (total, available) = (system.total_memory(), system.available_memory());
    match system.cgroup_limits().filter(|group| group.total_memory < total) {
        Some(group) => {
            Memory { total: group.total_memory, available: available.min(group.total_memory.saturating_sub(group.rss)) }
        }
        None => Memory { total, available },
    }
}
