//! Turns copies of threads' stacks into the names of their frames.

use callsheet_os::objects;
use callsheet_os::stacks::{Recorder, Snapshot};

use super::symbols::Symbols;
use super::unwinding::Unwinder;

/// Stands for time in which a thread was blocked, or had no processor.
const WAITING: &str = "(waiting)";
/// The outermost frames whose names begin with one of these are callsheet's way to the user's function.
const PLUMBING: [&str; 9] = [
    "callsheet_runtime::",
    "callsheet_worker::",
    "callsheet_protocol::",
    "callsheet_client::",
    "core::",
    "std::",
    "tracing::",
    "__rust_try",
    "F as core::",
];

/// It is set up at the first copy, so a worker that runs no Rust pays nothing.
#[derive(Default)]
pub(super) struct NativeStacks(Option<(Unwinder, Symbols)>);

impl NativeStacks {
    /// The label and the stack of a thread that is running something, or has done since the last call.
    pub fn read(&mut self, recorder: &Recorder, label: u64) -> Option<(u64, String)> {
        let name = |snapshot: &Snapshot| {
            (snapshot.tag != 0).then_some(())?;
            let (unwinder, symbols) = self.0.get_or_insert_with(|| {
                // SAFETY: tables are read only for code that has just run. Nothing here unloads a library.
                let objects = unsafe { objects::loaded() };
                (Unwinder::new(&objects), Symbols::new(objects))
            });
            let names = symbols.names_of(&unwinder.addresses(snapshot));
            let is_plumbing =
                |name: &&str| PLUMBING.iter().any(|start| name.trim_start_matches('<').starts_with(start));
            let mut frames: Vec<_> = names.into_iter().rev().skip_while(is_plumbing).collect();
            frames.dedup();
            Some((snapshot.tag, frames.join("\n")))
        };
        // SAFETY: only the profiler's thread comes here.
        unsafe { recorder.take(name) }.unwrap_or_else(|| (label != 0).then(|| (label, WAITING.to_owned())))
    }
}
