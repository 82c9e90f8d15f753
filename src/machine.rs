//! What this machine has.

use callsheet_os::cgroups::{self, Memory};
use sysinfo::System;

use crate::allocation;

/// Of one worker.
pub(crate) const THREADS_MAX: u32 = 1024;

/// The cores that this process may use.
pub fn cores() -> u32 {
    let usable = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    allocation::cores().map_or(usable, |granted| granted.min(usable)) as u32
}

pub(crate) fn threads_for_each_of(workers: u32) -> u32 {
    (cores() / workers.max(1)).max(1)
}

/// The machine's memory, or the least that its control groups and Slurm allow.
pub(crate) fn memory() -> Memory {
    let mut system = System::new();
    system.refresh_memory();
    let (total, available) = (system.total_memory(), system.available_memory());
    let least = cgroups::own_limits().into_iter().fold(Memory { total, available }, |least, group| Memory {
        total: least.total.min(group.total),
        available: least.available.min(group.available),
    });
    let total = allocation::memory(least.total);
    Memory { total, available: least.available.min(total) }
}
