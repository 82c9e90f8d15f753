//! The layout that the journal and actors' backups share: a header, then blocks that are appended whole or not at all.
//!
//! The header is 16 bytes that name the format and its version (`u32`). A block is its length (`u64`), the CRC-32 of
//! its bytes, the CRC-32 of those first twelve and of its offset in the file (`u64`), and then its bytes. So a block that
//! is missing, repeated or out of order is noticed too. Numbers are little-endian.

use std::io::{self, IoSlice, Read, Write};
use std::ops::Range;

use crate::{Error, ErrorKind, Result};

const FILE_HEADER_BYTES: usize = 20;
const BLOCK_HEADER_BYTES: usize = 16;

/// A kind of file.
pub struct Format {
    /// What users call it.
    pub name: &'static str,
    /// Its first bytes.
    pub magic: &'static [u8; 16],
    /// The version that is written, and the newest that is read.
    pub version: u32,
}

/// What follows the blocks that have been read.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// A whole block.
    Block(Vec<u8>),
    /// Nothing.
    End,
    /// A block that was cut short, or zeros to the end, as a crash in mid-write leaves.
    Torn,
    /// A block that has been altered.
    Damaged,
}

/// Reads blocks. It never allocates more than the file holds.
pub struct Reader<R> {
    source: R,
    length: u64,
    offset: u64,
}

impl Format {
    /// Starts a file, and says how many bytes that took.
    pub fn write_header(&self, mut sink: impl Write) -> io::Result<u64> {
        sink.write_all(&[&self.magic[..], &self.version.to_le_bytes()].concat()).map(|()| FILE_HEADER_BYTES as u64)
    }

    /// Checks the header of a file of this length.
    pub fn read<R: Read>(&self, mut source: R, length: u64) -> Result<Reader<R>> {
        let mut header = [0; FILE_HEADER_BYTES];
        let is_whole = length >= FILE_HEADER_BYTES as u64;
        if is_whole {
            source.read_exact(&mut header)?;
        }
        let [magic @ .., a, b, c, d] = header;
        let refusal = match u32::from_le_bytes([a, b, c, d]) {
            version if magic != *self.magic || version == 0 => format!("it does not begin as a {} does", self.name),
            version if version > self.version => {
                format!(
                    "it has format version {version}, and this program reads up to {}; upgrade callsheet",
                    self.version
                )
            }
            _ => return Ok(Reader { source, length, offset: FILE_HEADER_BYTES as u64 }),
        };
        Err(Error::new(ErrorKind::Invalid, refusal))
    }
}

fn header_sum(header: &[u8; BLOCK_HEADER_BYTES], offset: u64) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&header[..12]);
    sum.update(&offset.to_le_bytes());
    sum.finalize()
}

/// Appends a block to a file of `offset` bytes, in one write if the sink allows, and gives the file's new length.
pub fn write_block(mut sink: impl Write, offset: u64, bytes: &[u8]) -> io::Result<u64> {
    let mut header = [0; BLOCK_HEADER_BYTES];
    header[..8].copy_from_slice(&(bytes.len() as u64).to_le_bytes());
    header[8..12].copy_from_slice(&crc32fast::hash(bytes).to_le_bytes());
    let own_sum = header_sum(&header, offset);
    header[12..].copy_from_slice(&own_sum.to_le_bytes());
    let written = sink.write_vectored(&[IoSlice::new(&header), IoSlice::new(bytes)])?;
    sink.write_all(&header[written.min(BLOCK_HEADER_BYTES)..])?;
    sink.write_all(&bytes[written.saturating_sub(BLOCK_HEADER_BYTES)..])?;
    Ok(offset + (BLOCK_HEADER_BYTES + bytes.len()) as u64)
}

impl<R: Read> Reader<R> {
    /// Reads the blocks that fill this range of a file, from a source that is at its start.
    pub fn within(source: R, range: Range<u64>) -> Self {
        Self { source, length: range.end, offset: range.start }
    }

    /// Where the last whole block ends.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Reads on. After anything but a block there is no more to read.
    pub fn next_block(&mut self) -> io::Result<Next> {
        let room = match (self.length - self.offset).checked_sub(BLOCK_HEADER_BYTES as u64) {
            Some(room) => room,
            None if self.length == self.offset => return Ok(Next::End),
            None => return Ok(Next::Torn),
        };
        let mut header = [0; BLOCK_HEADER_BYTES];
        self.source.read_exact(&mut header)?;
        let [length @ .., a, b, c, d, e, f, g, h] = header;
        if header_sum(&header, self.offset) != u32::from_le_bytes([e, f, g, h]) {
            return self.diagnose(h, room);
        }
        let length = u64::from_le_bytes(length);
        if length > room {
            return Ok(Next::Torn);
        }
        let mut bytes = vec![0; length as usize];
        self.source.read_exact(&mut bytes)?;
        if crc32fast::hash(&bytes) != u32::from_le_bytes([a, b, c, d]) {
            let zeros = bytes.iter().rev().take_while(|byte| **byte == 0).count();
            // Blocks often end in a zero or two of their own.
            return self.diagnose(u8::from(zeros < 8 && room == length), room - length);
        }
        self.offset += BLOCK_HEADER_BYTES as u64 + length;
        Ok(Next::Block(bytes))
    }

    /// A bad block counts as torn if its last byte and all that is left are zero.
    fn diagnose(&mut self, last_byte: u8, left: u64) -> io::Result<Next> {
        let mut rest = io::BufReader::new(self.source.by_ref().take(left)).bytes();
        let is_blank = last_byte == 0 && rest.find(|byte| !matches!(byte, Ok(0))).transpose()?.is_none();
        Ok(if is_blank { Next::Torn } else { Next::Damaged })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { name: "test file", magic: b"sixteen bytes ok", version: 3 };

    fn read(file: &[u8]) -> Result<(Vec<Vec<u8>>, Next)> {
        let (mut reader, mut blocks) = (FORMAT.read(file, file.len() as u64)?, Vec::new());
        loop {
            match reader.next_block()? {
                Next::Block(block) => blocks.push(block),
                end => return Ok((blocks, end)),
            }
        }
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed_and_the_blocks_before_it_are_kept() {
        let (blocks, mut file) = ([vec![7; 40], vec![], vec![9; 30]], Vec::new());
        let mut ends = vec![FORMAT.write_header(&mut file).unwrap() as usize];
        for block in &blocks {
            ends.push(write_block(&mut file, ends[ends.len() - 1] as u64, block).unwrap() as usize);
        }
        assert_eq!(read(&file).unwrap(), (blocks.to_vec(), Next::End));
        for place in FILE_HEADER_BYTES..file.len() {
            let before = blocks[..ends.iter().rposition(|end| *end <= place).unwrap()].to_vec();
            let ending = if ends.contains(&place) { Next::End } else { Next::Torn };
            assert_eq!(read(&file[..place]).unwrap(), (before.clone(), ending));
            let mut changed = file.clone();
            changed[place] ^= 0x10;
            assert_eq!(read(&changed).unwrap(), (before, Next::Damaged));
        }
        assert_eq!(read(&[&file[..], &[0; 100]].concat()).unwrap(), (blocks.to_vec(), Next::Torn));
        let (cut_out, repeated) = ([&file[..ends[1]], &file[ends[2]..]], [&file[..ends[1]], &file[ends[0]..]]);
        for parts in [cut_out, repeated] {
            assert_eq!(read(&parts.concat()).unwrap(), (blocks[..1].to_vec(), Next::Damaged));
        }
        file[16] = 4;
        assert!(read(&file).unwrap_err().message().contains("version 4"));
        assert!(read(&file[..10]).unwrap_err().message().contains("does not begin as a test file"));
    }
}
