//! The newest lines of the worker's own log, on their way to the dashboard.

use std::collections::VecDeque;
use std::io;

use callsheet_protocol::measurements::{Line, Stream};
use callsheet_protocol::transfers::wall_clock;

use crate::locks::{Mutex, rank};

const LINES_MAX: usize = 200;

static UNSENT: Mutex<VecDeque<Line>, { rank::LOG }> = Mutex::new(VecDeque::new());

/// A writer for a log subscriber. Each write is one or more whole lines.
pub struct LogTail;

impl io::Write for LogTail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut unsent = UNSENT.lock();
        for text in String::from_utf8_lossy(bytes).lines() {
            unsent.push_back(Line {
                time: wall_clock(),
                stream: Stream::Log,
                source: None,
                text: text.trim_start().to_owned(),
            });
        }
        let excess = unsent.len().saturating_sub(LINES_MAX);
        unsent.drain(..excess);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn take() -> Vec<Line> {
    UNSENT.lock().drain(..).collect()
}
