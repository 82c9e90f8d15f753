//! Reads Python's stacks for the profiler.
//!
//! No Python code runs meanwhile, so the GIL is not given up and the sampled thread stands still.

use pyo3::prelude::*;
use pyo3::{ffi, intern};

/// Of a deeper stack, the outermost are kept.
const FRAMES_MAX: usize = 100;

/// Where frames begin and end to be the user's.
pub struct Boundary {
    /// The outermost frames from files that begin with one of these are callsheet's way to the user's function.
    pub plumbing: Vec<String>,
    /// The code in which a thread waits for an actor's event loop, which is sampled too.
    pub delegating: String,
}

pub fn read(thread: u64, boundary: &Boundary) -> Option<String> {
    Python::try_attach(|py| {
        // SAFETY: this thread is attached. A collection could run code, and has deadlocked `_current_frames`.
        let was_collecting = unsafe { ffi::PyGC_Disable() } != 0;
        let stack = frames_of(py, thread, boundary);
        if was_collecting {
            // SAFETY: likewise.
            unsafe { ffi::PyGC_Enable() };
        }
        stack.unwrap_or_else(|_| Some(String::new()))
    })?
}

fn frames_of(py: Python<'_>, thread: u64, boundary: &Boundary) -> PyResult<Option<String>> {
    let mut frame = py.import(intern!(py, "sys"))?.call_method0(intern!(py, "_current_frames"))?.get_item(thread)?;
    let mut codes = Vec::new();
    while !frame.is_none() {
        codes.push(frame.getattr(intern!(py, "f_code"))?);
        frame = frame.getattr(intern!(py, "f_back"))?;
    }
    let mut lines = Vec::new();
    for code in codes.iter().rev() {
        let (file, name) = (code.getattr(intern!(py, "co_filename"))?, code.getattr(intern!(py, "co_qualname"))?);
        let (file, name) = (file.to_string(), name.to_string());
        if lines.is_empty() && boundary.plumbing.iter().any(|start| file.starts_with(start)) {
            if name == boundary.delegating {
                return Ok(None);
            }
        } else if lines.len() < FRAMES_MAX {
            lines.push(format!("{name} ({file}:{})", code.getattr(intern!(py, "co_firstlineno"))?).replace('\n', " "));
        }
    }
    Ok(Some(lines.join("\n")))
}
