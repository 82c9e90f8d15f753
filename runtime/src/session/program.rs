//! Sends this very program, or one whose functions it calls, to the scheduler, for workers that do not have its code.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use callsheet_os::process::OWN_PROGRAM;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::{Location, Program, ToScheduler};
use callsheet_protocol::platform::Platform;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::pool;

use super::Session;
use crate::futures::{Slot, Source};

/// Scheduler and workers keep a program in memory.
const PROGRAM_BYTES_MAX: u64 = 2 << 30;

static CAN_BE_EXECUTOR: AtomicBool = AtomicBool::new(false);

/// Says that this program, started with no arguments, serves as an executor when it is launched as one.
pub fn declare_entry_point() {
    CAN_BE_EXECUTOR.store(true, Ordering::Relaxed);
}

fn read_program(hash: &str, foreign: Option<&Path>) -> Result<Box<Program>> {
    let path = foreign.unwrap_or(Path::new(OWN_PROGRAM));
    if foreign.is_none() && !CAN_BE_EXECUTOR.load(Ordering::Relaxed) {
        return Err(Error::new(ErrorKind::Invalid, "its `main` is not marked `#[callsheet::main]`"));
    }
    if std::fs::metadata(path)?.len() > PROGRAM_BYTES_MAX {
        return Err(Error::new(
            ErrorKind::Invalid,
            format!("it is over {} GiB, which `strip` may cure", PROGRAM_BYTES_MAX >> 30),
        ));
    }
    let bytes = std::fs::read(path)?;
    Ok(Box::new(Program { hash: hash.to_owned(), needs: Platform::needed_by(&bytes), bytes: bytes.into() }))
}

impl Session {
    /// Returns a slot that settles once the program is on the link.
    pub(super) fn send_program(self: &Arc<Self>, hash: String) -> Arc<Slot> {
        let sent = Slot::new(self, Source::Local);
        let slot = Arc::clone(&sent);
        pool::spawn(move || {
            let foreign = slot.session.state.lock().foreign_programs.get(&hash).cloned();
            let program = read_program(&hash, foreign.as_deref());
            slot.session.send(&ToScheduler::Program(hash, program));
            slot.settle(Ok(Location::Inline(Payload::message_pack(Vec::new()))));
        });
        sent
    }

    pub(crate) fn add_program(&self, hash: String, path: PathBuf) {
        self.state.lock().foreign_programs.insert(hash, path);
    }

    pub(crate) fn program_being_sent(&self) -> Option<Arc<Slot>> {
        self.state.lock().sending_program.upgrade()
    }
}
