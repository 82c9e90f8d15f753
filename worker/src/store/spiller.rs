//! The one thread that writes to the disk. It holds no lock meanwhile, so a slow disk delays only those who need room.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use callsheet_runtime::Value;
use parking_lot::MutexGuard;

use super::Store;
use super::catalog::{Catalog, SpillStep};
use super::disk::Disk;

pub(super) fn run(store: &Store, mut disk: Disk, release_spares: fn()) {
    let mut catalog = store.catalog.lock();
    loop {
        let step = catalog.next_step();
        catalog.step_began = step.is_some().then(Instant::now);
        store.publish(&catalog);
        match step {
            None => {
                store.work_is_due.wait(&mut catalog);
                continue;
            }
            Some(SpillStep::Free(extents)) => {
                MutexGuard::unlocked(&mut catalog, || {
                    extents.into_iter().for_each(|extent| disk.free(&extent));
                    disk.tidy();
                });
                // Only the next write can tell whether the disk is still full.
                catalog.refusal = None;
            }
            Some(SpillStep::Reclaim) => {
                MutexGuard::unlocked(&mut catalog, || {
                    release_spares();
                    callsheet_os::heap::trim();
                });
                catalog.is_overgrown = catalog.freed_bytes == 0;
            }
            Some(SpillStep::Drop(id)) => evict(&mut catalog, id),
            Some(SpillStep::Write(id, value)) => write(&mut catalog, &mut disk, id, value),
        }
        store.measure(&mut catalog);
    }
}

fn write(catalog: &mut MutexGuard<Catalog>, disk: &mut Disk, id: u64, value: Value) {
    let written = MutexGuard::unlocked(catalog, || {
        // Encoding runs the user's `Serialize`.
        let payload = catch_unwind(AssertUnwindSafe(move || value.payload())).ok()?.ok()?;
        Some(disk.write(&payload))
    });
    match written {
        None => catalog.pin(id, 1),
        Some(Err(refusal)) => (catalog.refusal, catalog.may_retry) = (Some(refusal), false),
        Some(Ok(extent)) => {
            catalog.refusal = None;
            catalog.note_written(id, Arc::new(extent));
            evict(catalog, id);
        }
    }
}

fn evict(catalog: &mut MutexGuard<Catalog>, id: u64) {
    let value = catalog.evict(id);
    MutexGuard::unlocked(catalog, || drop(catch_unwind(AssertUnwindSafe(|| drop(value)))));
}
