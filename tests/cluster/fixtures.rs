//! Tasks and an actor that many tests use.

use std::time::Duration;

use callsheet::Result;
use callsheet::prelude::*;

pub const MB: usize = 1 << 20;

/// Holds tasks until a test opens it, and notes who has come.
pub struct Gate {
    is_open: bool,
    notes: Vec<String>,
}

#[callsheet::actor]
impl Gate {
    pub fn new() -> Self {
        Self { is_open: false, notes: Vec::new() }
    }

    pub fn open(&mut self) {
        self.is_open = true;
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn pass(&self) -> Answer<()> {
        if self.is_open { Answer::Ready(()) } else { Answer::NotYet }
    }

    /// Returns how many notes there are now.
    pub fn note(&mut self, text: String) -> usize {
        self.notes.push(text);
        self.notes.len()
    }

    pub fn notes(&self, at_least: usize) -> Answer<Vec<String>> {
        if self.notes.len() >= at_least { Answer::Ready(self.notes.clone()) } else { Answer::NotYet }
    }
}

/// Notes its worker, and keeps its slot until the gate opens; a parked call would lend the slot out.
#[callsheet::task]
pub fn occupy(gate: Handle<Gate>) -> Result<u64> {
    Handle::repeatable(&gate).note(whereabouts()).wait()?;
    while !gate.is_open().wait()? && !callsheet::is_cancelled() {
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(0)
}

/// The unused parameter lets it depend on another task.
#[callsheet::task]
pub fn note_after(gate: Handle<Gate>, text: String, _after: u64) -> Result<usize> {
    Handle::repeatable(&gate).note(text).wait()
}

#[callsheet::task]
pub fn whereabouts() -> String {
    callsheet::worker_name().unwrap()
}

#[callsheet::task]
pub fn inc(x: u64) -> u64 {
    x + 1
}

#[callsheet::task]
pub fn total(parts: Vec<u64>) -> u64 {
    parts.iter().sum()
}

#[callsheet::task]
pub fn blob(bytes: usize) -> Vec<u8> {
    vec![7; bytes]
}

#[callsheet::task]
pub fn length(data: &[u8]) -> u64 {
    data.len() as u64
}
