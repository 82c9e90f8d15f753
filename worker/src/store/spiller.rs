//! The one thread that writes to the disk. It holds no lock meanwhile, so a slow disk delays only those who need room.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use callsheet_runtime::Value;
use parking_lot::MutexGuard;

use super::Store;
use super::disk::Disk;
use super::ledger::{Chore, Ledger};

pub(super) fn run(store: &Store, mut disk: Disk, release_spares: fn()) {
    let mut ledger = store.ledger.lock();
    loop {
        let chore = ledger.next_chore();
        ledger.chore_began = chore.is_some().then(Instant::now);
        store.publish(&ledger);
        match chore {
            None => {
                store.chore_is_due.wait(&mut ledger);
                continue;
            }
            Some(Chore::Free(extents)) => {
                MutexGuard::unlocked(&mut ledger, || {
                    extents.into_iter().for_each(|extent| disk.free(&extent));
                    disk.tidy();
                });
                // Only the next write can tell whether the disk is still full.
                ledger.refusal = None;
            }
            Some(Chore::Reclaim) => {
                MutexGuard::unlocked(&mut ledger, || {
                    release_spares();
                    callsheet_os::heap::trim();
                });
                ledger.is_overgrown = ledger.freed_bytes == 0;
            }
            Some(Chore::Drop(id)) => evict(&mut ledger, id),
            Some(Chore::Write(id, value)) => write(&mut ledger, &mut disk, id, value),
        }
        store.measure(&mut ledger);
    }
}

fn write(ledger: &mut MutexGuard<Ledger>, disk: &mut Disk, id: u64, value: Value) {
    let written = MutexGuard::unlocked(ledger, || {
        // Encoding runs the user's `Serialize`.
        let payload = catch_unwind(AssertUnwindSafe(move || value.payload())).ok()?.ok()?;
        Some(disk.write(&payload))
    });
    match written {
        None => ledger.pin(id, 1),
        Some(Err(refusal)) => (ledger.refusal, ledger.may_retry) = (Some(refusal), false),
        Some(Ok(extent)) => {
            ledger.refusal = None;
            ledger.note_written(id, Arc::new(extent));
            evict(ledger, id);
        }
    }
}

fn evict(ledger: &mut MutexGuard<Ledger>, id: u64) {
    let value = ledger.evict(id);
    MutexGuard::unlocked(ledger, || drop(catch_unwind(AssertUnwindSafe(|| drop(value)))));
}
