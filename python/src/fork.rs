//! What a forked child may not use. `callsheet._fork` has the rest.

use std::mem::ManuallyDrop;
use std::process;

use callsheet_protocol::{Error, Result};
use callsheet_transport::fork;
use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;

/// Why this process cannot use a cluster, if it cannot.
#[pyfunction]
pub fn fork_refusal() -> Option<String> {
    fork::check().err().map(|error| error.to_string())
}

/// A reader or writer, whose files and threads belong to the process that opened it. A child neither uses nor drops it.
pub struct ProcessLocal<T> {
    pid: u32,
    value: ManuallyDrop<Mutex<T>>,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { pid: process::id(), value: ManuallyDrop::new(Mutex::new(value)) }
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        let inherited = || Error::other("it was opened before this process was forked; open it in this process");
        (self.pid == process::id()).then(|| self.value.lock()).ok_or_else(inherited)
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.pid == process::id() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
