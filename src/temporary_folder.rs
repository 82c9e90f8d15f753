//! The folder in which a supervised scheduler keeps its journal, unless it has a `--state-dir`.
//!
//! The supervisor names it after itself, and the scheduler makes it. Whichever of the two ends last deletes it; if both
//! are killed at once, the next supervisor does.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use callsheet_os::process::{Liveness, Process};

const PREFIX: &str = "callsheet-journal-";

/// It is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct TemporaryFolder(PathBuf);

impl TemporaryFolder {
    pub fn new() -> Self {
        let root = std::env::temp_dir();
        let root = std::path::absolute(&root).unwrap_or(root);
        for entry in fs::read_dir(&root).into_iter().flatten().flatten() {
            let is_abandoned = owner_of(&entry.path()).is_some_and(|owner| owner.liveness() == Liveness::Ended);
            if is_abandoned && entry.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Self(root.join(format!("{PREFIX}{}.{}", Process::current().label(), uuid::Uuid::new_v4().simple())))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The supervisor that has named this folder.
pub(crate) fn owner_of(folder: &Path) -> Option<Process> {
    Process::from_label(folder.file_stem()?.to_str()?.strip_prefix(PREFIX)?)
}
