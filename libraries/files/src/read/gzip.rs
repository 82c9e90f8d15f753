//! Reads a gzipped file, from its start or from the middle.
//!
//! One pass notes the decompressor's state every so often. Any worker can then start at such a checkpoint, so a
//! gzipped file is cut into blocks, and read again after a failure, like a plain one.

use std::io::{self, BufRead, Read, Take};
use std::ops::Range;

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{BlockBoundaryState, DecompressorOxide, decompress, inflate_flags};
use serde::{Deserialize, Serialize};

use super::input::Stream;
use crate::raw;

pub(super) const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// How far back Deflate may refer.
const WINDOW_BYTES: usize = 32 << 10;
const BUFFER_BYTES: usize = 256 << 10;
/// Checkpoints start close, for the small blocks of small files, and end up costing under 1% of the contents.
const SPACING_BYTES: Range<u64> = 256 << 10..4 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// Its place in the contents.
    pub position: u64,
    pub file_position: u64,
    bit_count: u8,
    bits: u8,
    #[serde(with = "raw")]
    window: Vec<u8>,
}

pub(super) struct Inflater {
    /// Its limit counts down from `u64::MAX` at the start of the file.
    input: Take<Stream>,
    /// `None` between the members of the file.
    state: Option<Box<DecompressorOxide>>,
    /// Known only for a member that is read from its start.
    checksum: Option<crc32fast::Hasher>,
    buffer: Vec<u8>,
    filled: usize,
    /// The place in the contents of the end of what is filled.
    position: u64,
    /// As a stream, how much of what is filled has not been taken.
    unread: usize,
}

fn damaged(how: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its gzip data is {how}; copy or download it again"))
}

impl Inflater {
    /// The input starts at the checkpoint, if there is one.
    pub fn new(input: Stream, from: Option<&Checkpoint>) -> Self {
        let mut buffer = from.map_or_else(Vec::new, |from| from.window.clone());
        let filled = buffer.len();
        buffer.resize(WINDOW_BYTES + BUFFER_BYTES, 0);
        let state = from.map(|from| {
            let boundary = BlockBoundaryState { num_bits: from.bit_count, bit_buf: from.bits, ..Default::default() };
            Box::new(DecompressorOxide::from_block_boundary_state(&boundary))
        });
        let (start, position) = from.map_or((0, 0), |from| (from.file_position, from.position));
        Self { input: input.take(u64::MAX - start), state, checksum: None, buffer, filled, position, unread: 0 }
    }

    fn file_position(&self) -> u64 {
        u64::MAX - self.input.limit()
    }

    /// The places in the contents that are in the buffer now.
    pub fn buffered(&self) -> Range<u64> {
        self.position - self.filled as u64..self.position
    }

    /// Appends a span that does not start before the buffer, or as much of it as the contents have.
    pub fn read_span(&mut self, mut span: Range<u64>, into: &mut Vec<u8>) -> io::Result<()> {
        while !span.is_empty() {
            if span.start < self.position {
                let (first, end) = (self.buffered().start, span.end.min(self.position));
                into.extend_from_slice(&self.buffer[(span.start - first) as usize..(end - first) as usize]);
                span.start = end;
            } else if self.advance()?.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Reads and checks the whole file, and returns the length of its contents with their checkpoints.
    pub fn index(mut self) -> io::Result<(u64, Vec<Checkpoint>)> {
        let (mut checkpoints, mut due) = (Vec::new(), SPACING_BYTES.start);
        while let Some(status) = self.advance()? {
            if status == TINFLStatus::BlockBoundary
                && self.position >= due
                && let Some(boundary) = self.state.as_ref().and_then(|state| state.block_boundary_state())
            {
                if callsheet::is_cancelled() {
                    return Err(io::Error::other("the task was cancelled"));
                }
                checkpoints.push(Checkpoint {
                    position: self.position,
                    file_position: self.file_position(),
                    bit_count: boundary.num_bits,
                    bits: boundary.bit_buf,
                    window: self.buffer[self.filled.saturating_sub(WINDOW_BYTES)..self.filled].to_vec(),
                });
                due = self.position + (self.position / 32).clamp(SPACING_BYTES.start, SPACING_BYTES.end);
            }
        }
        Ok((self.position, checkpoints))
    }

    /// Decompresses a little more. `None` is the end of the file.
    fn advance(&mut self) -> io::Result<Option<TINFLStatus>> {
        if self.state.is_none() && !self.start_member()? {
            return Ok(None);
        }
        if self.filled == self.buffer.len() {
            self.buffer.copy_within(self.filled - WINDOW_BYTES.., 0);
            self.filled = WINDOW_BYTES;
        }
        let flags = inflate_flags::TINFL_FLAG_HAS_MORE_INPUT
            | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF
            | inflate_flags::TINFL_FLAG_STOP_ON_BLOCK_BOUNDARY;
        let input = self.input.fill_buf()?;
        if input.is_empty() {
            return Err(damaged("cut short"));
        }
        let state = self.state.get_or_insert_default();
        let (status, consumed, produced) = decompress(state, input, &mut self.buffer, self.filled, flags);
        self.input.consume(consumed);
        if let Some(checksum) = &mut self.checksum {
            checksum.update(&self.buffer[self.filled..][..produced]);
        }
        self.filled += produced;
        self.position += produced as u64;
        match status {
            TINFLStatus::Done => {
                let [a, b, c, d, ..] = self.bytes::<8>()?;
                if self.checksum.take().is_some_and(|checksum| checksum.finalize().to_le_bytes() != [a, b, c, d]) {
                    return Err(damaged("damaged, as its checksum shows"));
                }
                self.state = None;
            }
            TINFLStatus::BlockBoundary | TINFLStatus::NeedsMoreInput | TINFLStatus::HasMoreOutput => {}
            _ => return Err(damaged(&format!("damaged near byte {}", self.file_position()))),
        }
        Ok(Some(status))
    }

    /// Passes the header of RFC 1952, and says whether there was one.
    fn start_member(&mut self) -> io::Result<bool> {
        const DEFLATE: u8 = 8;
        let [has_checksum, has_extra, has_name, has_comment] = [2, 4, 8, 16];
        // Tapes and some archivers pad with zeros.
        while self.input.fill_buf()?.first() == Some(&0) {
            self.input.consume(1);
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let [first, second, method, flags, ..] = self.bytes::<10>()?;
        if [first, second] != GZIP_MAGIC || method != DEFLATE {
            return Err(damaged("mixed with something else"));
        }
        if flags & has_extra != 0 {
            let length = u16::from_le_bytes(self.bytes()?);
            io::copy(&mut self.input.by_ref().take(length.into()), &mut io::sink())?;
        }
        for _ in [has_name, has_comment].into_iter().filter(|text| flags & text != 0) {
            self.input.skip_until(0)?;
        }
        if flags & has_checksum != 0 {
            self.bytes::<2>()?;
        }
        self.checksum = Some(crc32fast::Hasher::new());
        Ok(true)
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.input.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(damaged("cut short")),
            read => read.map(|()| bytes),
        }
    }
}

impl BufRead for Inflater {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let before = self.position;
        while self.unread == 0 && self.advance()?.is_some() {
            self.unread = (self.position - before) as usize;
        }
        Ok(&self.buffer[self.filled - self.unread..self.filled])
    }

    fn consume(&mut self, count: usize) {
        self.unread -= count;
    }
}

impl Read for Inflater {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(into).inspect(|&count| self.consume(count))
    }
}
