//! Gives the library the bytes of a file or an object, and says which of them it will want.

use std::io;
use std::ops::Range;

use callsheet_storage::{Bytes, File, Reader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

/// Enough for the header of a page.
const HEADER_BYTES: u64 = 1 << 10;
/// The footer's length, and the magic.
const TRAILER_BYTES: u64 = 8;

pub(super) struct Chunks(pub File);

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.length()
    }
}

impl ChunkReader for Chunks {
    type T = Reader;

    fn get_read(&self, start: u64) -> Result<Reader> {
        Ok(self.0.reader(start, HEADER_BYTES))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let end = start.checked_add(length as u64).filter(|&end| end <= self.len());
        Ok(self.0.read(start..end.ok_or_else(|| ParquetError::EOF("a page lies past the end".into()))?)?)
    }
}

pub(super) fn footer(file: &File) -> io::Result<Range<u64>> {
    let trailer = file.read(file.length().saturating_sub(TRAILER_BYTES)..file.length())?;
    let length = trailer.first_chunk().map_or(0, |&length| u32::from_le_bytes(length));
    Ok(file.length().saturating_sub(TRAILER_BYTES + u64::from(length))..file.length())
}

/// Unlike the library's `byte_range`, this does not panic on a damaged file.
pub(super) fn span(column: &ColumnChunkMetaData) -> Range<u64> {
    let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset()).max(0) as u64;
    start..start + column.compressed_size().max(0) as u64
}
