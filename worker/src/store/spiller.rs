//! The one thread that writes to the disk. It holds no lock meanwhile, so a slow disk delays only those who need room.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use callsheet_runtime::Value;

use super::catalog::SpillStep;
use super::disk::Disk;
use super::{LockedCatalog, Store};

pub(super) fn run(store: &Store, mut disk: Disk, release_spares: fn()) {
    let mut catalog = store.catalog.lock();
    loop {
        let step = catalog.next_step();
        catalog.step_began = step.is_some().then(Instant::now);
        store.publish(&catalog);
        match step {
            None => {
                catalog.wait(&store.work_is_due, None);
                continue;
            }
            Some(SpillStep::Free(extents)) => {
                catalog.unlocked(|| {
                    extents.into_iter().for_each(|extent| disk.free(&extent));
                    disk.tidy();
                });
                // Only the next write can tell whether the disk is still full.
                catalog.refusal = None;
            }
            Some(SpillStep::Reclaim) => {
                catalog.unlocked(|| {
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

fn write(catalog: &mut LockedCatalog, disk: &mut Disk, id: u64, value: Value) {
    let written = catalog.unlocked(|| {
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

fn evict(catalog: &mut LockedCatalog, id: u64) {
    let value = catalog.evict(id);
    catalog.unlocked(|| drop(catch_unwind(AssertUnwindSafe(|| drop(value)))));
}
