//! Prints tasks' output and warnings on a thread of their own, so that a blocked stream holds up no link.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Duration;
use std::{mem, thread};

use callsheet_protocol::measurements::Stream;
use callsheet_transport::fork;
use parking_lot::{Condvar, Mutex};

/// Lines beyond this are counted and dropped.
const QUEUED_BYTES_MAX: usize = 16 << 20;
/// A stream that takes longer than this counts as blocked.
const PRINT_PATIENCE: Duration = Duration::from_millis(200);

static PRINTER: OnceLock<OutputQueue> = OnceLock::new();

/// Lines on their way to the one thread that prints them.
#[derive(Default)]
pub struct OutputQueue {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<(Stream, String)>,
    bytes: usize,
    dropped: u64,
    /// Some line has been queued, and not yet printed.
    is_behind: bool,
    is_blocked: bool,
    is_closed: bool,
}

impl OutputQueue {
    pub(crate) fn push(&self, stream: Stream, line: String) {
        let mut state = self.state.lock();
        if state.bytes < QUEUED_BYTES_MAX {
            state.bytes += line.len();
            state.lines.push((stream, line));
        } else {
            state.dropped += 1;
        }
        state.is_behind = true;
        self.has_changed.notify_all();
    }

    /// Waits for lines, once the earlier ones are printed. There are none only after [`Self::close`].
    pub fn take(&self) -> Vec<(Stream, String)> {
        let mut state = self.state.lock();
        while state.lines.is_empty() && !state.is_closed {
            (state.is_behind, state.is_blocked) = (false, false);
            self.has_changed.notify_all();
            self.has_changed.wait(&mut state);
        }
        state.bytes = 0;
        if let dropped @ 1.. = mem::take(&mut state.dropped) {
            let note = format!("callsheet: {dropped} lines of output came too fast to be shown\n");
            state.lines.push((Stream::Stderr, note));
        }
        mem::take(&mut state.lines)
    }

    /// Lets [`Self::take`] return when there are no more lines.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_changed.notify_all();
    }
}

/// The queue of this process's own standard output and standard error.
pub(crate) fn printer() -> &'static OutputQueue {
    PRINTER.get_or_init(|| {
        if thread::Builder::new().name("callsheet-output".into()).spawn(|| print_all(PRINTER.wait())).is_ok() {
            // SAFETY: the handler is a function of this program, and does not unwind.
            unsafe { libc::atexit(finish) };
        }
        OutputQueue::default()
    })
}

/// A program without a log subscriber must still hear why it is stuck.
pub fn warn(text: &str) {
    printer().push(Stream::Log, text.to_owned());
}

/// Keeps a task's lines ahead of what the program prints after waiting for it, unless the stream is blocked.
pub(crate) fn catch_up() {
    let Some(queue) = PRINTER.get() else { return };
    let (mut state, is_due) = (queue.state.lock(), |state: &mut State| state.is_behind && !state.is_blocked);
    if is_due(&mut state) {
        queue.has_changed.wait_while_for(&mut state, is_due, PRINT_PATIENCE);
        state.is_blocked = state.is_behind;
    }
}

/// Like any other output, these lines keep the program until they are read.
extern "C" fn finish() {
    if let Some(queue) = PRINTER.get().filter(|_| !fork::is_child()) {
        queue.has_changed.wait_while(&mut queue.state.lock(), |state| state.is_behind);
    }
}

fn print_all(queue: &OutputQueue) {
    loop {
        for (stream, text) in queue.take() {
            match stream {
                Stream::Stdout => write(io::stdout(), &text),
                Stream::Stderr => write(io::stderr(), &text),
                _ if tracing::dispatcher::has_been_set() => tracing::warn!("{text}"),
                _ => write(io::stderr(), &format!("callsheet: warning: {text}\n")),
            }
        }
    }
}

/// It goes round the stream's lock, which a program may hold until it exits.
fn write(stream: impl AsFd, text: &str) {
    let _ = stream.as_fd().try_clone_to_owned().and_then(|own| File::from(own).write_all(text.as_bytes()));
}
