//! What an executor prints.
//!
//! It goes to files in memory, which outlive a crash and never block the executor. Since that reports their lengths with
//! each result, every byte can be put down to the task that wrote it.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use callsheet_os::files::{empty_pipe, punch_hole};
use callsheet_os::shared_memory::{FileAddress, memory_file};
use callsheet_protocol::measurements::{Line, Stream};
use callsheet_protocol::transfers::wall_clock;
use rustix::fs::OFlags;

/// Each stream passes on this much at once, and then [`STEADY_BYTES_PER_SECOND`]. The rest is counted.
const BURST_BYTES: f64 = 1e6;
const STEADY_BYTES_PER_SECOND: f64 = 1e5;
const LINE_BYTES_MAX: usize = 8 << 10;
/// The end of a flood is kept for the report of a crash.
const TAIL_BYTES: u64 = 32 << 10;
const TAIL_LINES: usize = 10;
/// Python ends its report with one line that lists every extension module.
const TAIL_LINE_BYTES: usize = 300;
const PAGE_MULTIPLE: u64 = 64 << 10;

pub(super) struct Capture {
    stream: Stream,
    file: File,
    /// What the executor's code writes to. The executor empties it into the file.
    pipe: File,
    read: u64,
    /// The start of a line.
    partial: Vec<u8>,
    allowance: (f64, Instant),
    cut_bytes: u64,
    tail: VecDeque<u8>,
}

impl Capture {
    /// Also returns the end to write to.
    pub fn new(stream: Stream) -> io::Result<(Self, File)> {
        let file = memory_file("callsheet-output")?;
        let pipe = File::from(OwnedFd::from(io::pipe()?.0));
        rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        let (writer, allowance) = (file.try_clone()?, (BURST_BYTES, Instant::now()));
        let (partial, tail) = Default::default();
        Ok((Self { stream, file, pipe, read: 0, partial, allowance, cut_bytes: 0, tail }, writer))
    }

    pub fn pipe(&self) -> FileAddress {
        FileAddress::of(&self.pipe)
    }

    /// Takes in what a dead executor has left in its pipe.
    pub fn salvage(&self) {
        empty_pipe(&self.pipe, &self.file);
    }

    pub fn len(&self) -> u64 {
        self.file.metadata().map_or(self.read, |metadata| metadata.len())
    }

    /// Turns the bytes up to `end` into lines. If their writer has finished, an open line is closed.
    pub fn drain(&mut self, end: u64, has_finished: bool, lines: &mut Vec<Line>) {
        let stream = self.stream;
        let mut emit = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes.strip_suffix(b"\r").unwrap_or(bytes)).into_owned();
            lines.push(Line { time: wall_clock(), stream, source: None, text });
        };
        let was_flooding = self.cut_bytes > 0;
        let fresh = self.take(end);
        for piece in fresh.split_inclusive(|byte| *byte == b'\n').flat_map(|line| line.chunks(LINE_BYTES_MAX)) {
            self.partial.extend_from_slice(piece);
            if self.partial.pop_if(|last| *last == b'\n').is_some() || self.partial.len() >= LINE_BYTES_MAX {
                emit(&std::mem::take(&mut self.partial));
            }
        }
        if !self.partial.is_empty() && (has_finished || self.cut_bytes > 0) {
            emit(&std::mem::take(&mut self.partial));
        }
        if self.cut_bytes > 0 && (has_finished || was_flooding) {
            emit(format!("[{} bytes of output were cut]", std::mem::take(&mut self.cut_bytes)).as_bytes());
        }
        if has_finished {
            self.tail.clear();
        }
    }

    /// Reads what the allowance lets through, and frees the memory of all of it.
    fn take(&mut self, end: u64) -> Vec<u8> {
        let Some(pending @ 1..) = end.checked_sub(self.read) else { return Vec::new() };
        let (left, since) = self.allowance;
        let allowed = (left + since.elapsed().as_secs_f64() * STEADY_BYTES_PER_SECOND).min(BURST_BYTES);
        let fresh = self.read_at(self.read, pending.min(allowed as u64));
        self.allowance = (allowed - fresh.len() as f64, Instant::now());
        self.cut_bytes += pending - fresh.len() as u64;
        let last = pending.min(TAIL_BYTES);
        self.tail.extend(self.read_at(end - last, last));
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES as usize));
        let [from, to] = [self.read, end].map(|offset| offset - offset % PAGE_MULTIPLE);
        if to > from {
            let _ = punch_hole(&self.file, from, to - from);
        }
        self.read = end;
        fresh
    }

    fn read_at(&self, offset: u64, count: u64) -> Vec<u8> {
        let mut bytes = vec![0; count as usize];
        self.file.read_exact_at(&mut bytes, offset).map_or(Vec::new(), |()| bytes)
    }

    /// The last lines of the task that is running, as far as they have been drained.
    pub fn last_lines(&mut self) -> String {
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        let lines: Vec<_> = text.lines().map(|line| &line[..line.floor_char_boundary(TAIL_LINE_BYTES)]).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}
