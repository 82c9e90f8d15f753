//! Passes what tasks print from the socket threads to a Python thread, so that it reaches `sys.stdout`.

use std::mem;
use std::sync::Arc;

use callsheet_client::Client;
use callsheet_protocol::measurements::Stream;
use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;

/// Lines beyond this are counted and dropped, while Python is too busy to print.
const QUEUED_BYTES_MAX: usize = 16 << 20;

/// The lines that a client has been sent.
#[pyclass(frozen, module = "callsheet._native")]
pub struct Output(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    /// Each with whether it is for standard error.
    lines: Vec<(bool, String)>,
    bytes: usize,
    dropped: u64,
    is_closed: bool,
}

impl Output {
    pub fn of(client: &Client) -> Self {
        let output = Self(Arc::default());
        let shared = Arc::clone(&output.0);
        client.set_output_sink(Box::new(move |source, stream, text| {
            let mut queue = shared.0.lock();
            if queue.bytes < QUEUED_BYTES_MAX {
                let line = format!("[{source}] {text}\n");
                queue.bytes += line.len();
                queue.lines.push((stream != Stream::Stdout, line));
            } else {
                queue.dropped += 1;
            }
            shared.1.notify_one();
        }));
        output
    }
}

#[pymethods]
impl Output {
    /// Waits for lines. There are none only after `close`.
    fn take(&self, py: Python<'_>) -> Vec<(bool, String)> {
        py.detach(|| {
            let mut queue = self.0.0.lock();
            self.0.1.wait_while(&mut queue, |queue| queue.lines.is_empty() && !queue.is_closed);
            queue.bytes = 0;
            if let dropped @ 1.. = mem::take(&mut queue.dropped) {
                queue.lines.push((true, format!("callsheet: {dropped} lines of output came too fast to be shown\n")));
            }
            mem::take(&mut queue.lines)
        })
    }

    fn close(&self) {
        self.0.0.lock().is_closed = true;
        self.0.1.notify_all();
    }
}
