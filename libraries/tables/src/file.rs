//! The file of a saved table.
//!
//! After the magic and a version come frames, each a length in bytes, a CRC-32 and that many bytes. The first is the
//! header as JSON, the last is empty, and those between hold whole records. All numbers are little-endian.

use std::io::{self, Read, Write};
use std::path::Path;

use callsheet::{Error, ErrorKind, Result};
use callsheet_files::{AtomicFile, Input};
use serde::{Deserialize, Serialize};

use crate::{TableOptions, invalid};

const MAGIC: &[u8; 16] = b"callsheet table\n";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    pub row_length: usize,
    /// The length of an array table.
    pub length: Option<usize>,
    pub options: TableOptions,
}

pub(crate) struct Writer {
    file: AtomicFile,
    frames: u32,
}

/// It starts from the frame's number, so that a frame that is missing or out of place is noticed too.
fn checksum(frame: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(frame);
    hasher.update(bytes);
    hasher.finalize()
}

impl Writer {
    pub fn create(path: &Path, header: &Header) -> Result<Self> {
        // A missing folder is `Io` too, as a missing file is to `load`.
        let mut file = AtomicFile::create(path).map_err(|error| Error::new(ErrorKind::Io, error.message()))?;
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        let mut writer = Self { file, frames: 0 };
        writer.write_frame(&serde_json::to_vec(header).map_err(Error::other)?)?;
        Ok(writer)
    }

    pub fn write_page(&mut self, words: &[u32]) -> Result<()> {
        if words.is_empty() {
            return Ok(());
        }
        self.write_frame(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>())
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_frame(&[])?;
        self.file.commit()
    }

    fn write_frame(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all([bytes.len() as u32, checksum(self.frames, bytes)].map(u32::to_le_bytes).as_flattened())?;
        self.frames += 1;
        Ok(self.file.write_all(bytes)?)
    }
}

pub(crate) struct Reader {
    file: Box<dyn io::BufRead + Send>,
    offset: u64,
    frames: u32,
}

impl Reader {
    pub fn open(path: &Path) -> Result<(Self, Header)> {
        let mut reader = Self { file: Input::new(path).bytes()?, offset: 0, frames: 0 };
        if reader.read_up_to(MAGIC.len() as u32)? != MAGIC {
            return Err(invalid("it is not a file that a table's `save` wrote"));
        }
        let version = reader.read_word()?;
        if version != VERSION {
            return Err(invalid(format!(
                "its format is version {version}, and this callsheet reads {VERSION}; upgrade"
            )));
        }
        let header = serde_json::from_slice(&reader.read_frame()?);
        Ok((reader, header.map_err(|error| invalid(format!("its header is not understood: {error}")))?))
    }

    /// `None` after the last page.
    pub fn read_page(&mut self, stride: usize) -> Result<Option<Vec<u32>>> {
        let (start, bytes) = (self.offset, self.read_frame()?);
        if !bytes.len().is_multiple_of(stride * size_of::<u32>()) {
            return Err(invalid(format!("the page at byte {start} does not hold whole rows")));
        }
        Ok((!bytes.is_empty()).then(|| bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()))
    }

    fn read_frame(&mut self) -> Result<Vec<u8>> {
        let (start, length, expected) = (self.offset, self.read_word()?, self.read_word()?);
        let bytes = self.read_exactly(length)?;
        if checksum(self.frames, &bytes) != expected {
            return Err(invalid(format!("it is damaged between bytes {start} and {}; use another copy", self.offset)));
        }
        self.frames += 1;
        Ok(bytes)
    }

    fn read_word(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.read_exactly(4)?.as_chunks().0[0]))
    }

    fn read_exactly(&mut self, length: u32) -> Result<Vec<u8>> {
        let bytes = self.read_up_to(length)?;
        if bytes.len() < length as usize {
            return Err(invalid(format!("it is cut short at byte {}; use another copy", self.offset)));
        }
        Ok(bytes)
    }

    /// Memory is taken as bytes arrive, so a damaged length costs no more than the file's size.
    fn read_up_to(&mut self, length: u32) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.offset += self.file.by_ref().take(length.into()).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }
}
