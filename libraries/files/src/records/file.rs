//! The format of record files.
//!
//! In order, with numbers little-endian: the magic, the version (u16), a frame for each chunk of samples, a frame with
//! the index, the index's offset (u64) and the magic again. A frame is its contents' length (u32), their number of
//! samples (u32, and 0 for the index), a CRC-32 of both and of the contents, and the contents in MessagePack.
//!
//! A chunk lists for each field its number of rows, one shape or one for each row (u32s), and the raw numbers. The
//! index has the `fields`, and the bytes and samples of each of the `chunks`.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use callsheet::{Error, Result};
use callsheet_storage::{File, Stamp, fetch_ahead};
use serde::{Deserialize, Serialize};

use super::batch::Samples;
use super::field::Fields;
use super::tensor::Stored;
use super::{Field, Tensor};
use crate::disk::cannot;
use crate::{Input, invalid};

const MAGIC: &[u8; 8] = b"\x89CSHREC\n";
const VERSION: u16 = 1;
pub(super) const HEADER_BYTES: u64 = 10;
const FRAME_HEADER_BYTES: usize = 12;
const TRAILER_BYTES: u64 = 16;
/// So much of the end of an object is fetched in the hope that it has the index.
const END_BYTES: u64 = 64 << 10;
/// The objects that are opened together.
const OPENED_MAX: usize = 64;
pub(super) const CHUNKS_AHEAD: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub fields: Vec<Field>,
    /// The bytes of each chunk's frame, and its samples.
    pub chunks: Vec<(u32, u32)>,
}

pub(super) fn write_header(output: &mut impl Write) -> Result<()> {
    Ok(output.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?)
}

fn checksum(sizes: &[u8], contents: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [sizes, contents].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}

/// Returns the bytes that it took.
pub(super) fn write_frame(output: &mut impl Write, samples: u32, contents: &impl Serialize) -> Result<u32> {
    let contents = rmp_serde::to_vec_named(contents).map_err(Error::other)?;
    let bytes =
        u32::try_from(contents.len() + FRAME_HEADER_BYTES).map_err(|_| invalid("a chunk cannot reach 4 GiB"))?;
    let sizes = [contents.len() as u32, samples].map(u32::to_le_bytes);
    let parts = [sizes.as_flattened(), &checksum(sizes.as_flattened(), &contents), &contents];
    parts.into_iter().try_for_each(|part| output.write_all(part))?;
    Ok(bytes)
}

pub(super) fn write_index(output: &mut impl Write, index: &Index) -> Result<()> {
    let offset = HEADER_BYTES + index.chunks.iter().map(|&(bytes, _)| u64::from(bytes)).sum::<u64>();
    write_frame(output, 0, index)?;
    Ok(output.write_all(&[offset.to_le_bytes(), *MAGIC].concat())?)
}

/// The contents of a whole frame.
fn contents(frame: &[u8]) -> Option<&[u8]> {
    let (header, contents) = frame.split_at_checked(FRAME_HEADER_BYTES)?;
    (header[8..] == checksum(&header[..8], contents)).then_some(contents)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Chunk {
    offset: u64,
    pub bytes: u32,
    pub samples: u32,
    first_sample: u64,
}

/// Of the next [`CHUNKS_AHEAD`], those to fetch together. A large one is worth a request of its own.
pub(super) fn spans_ahead<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> Vec<Range<u64>> {
    chunks.into_iter().filter(|chunk| chunk.bytes <= 1 << 20).map(Chunk::span).collect()
}

impl Chunk {
    fn span(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.bytes)
    }
}

/// What a record file's index says. Its samples are read through a [`Plan`](super::Plan).
#[derive(Debug)]
pub struct RecordFile {
    path: PathBuf,
    stamp: Stamp,
    pub(super) fields: Fields,
    pub(super) chunks: Vec<Chunk>,
}

impl RecordFile {
    /// Reads and checks the index.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::open_all(&[Input::new(path.as_ref())])?.remove(0))
    }

    pub(super) fn open_all(inputs: &[Input]) -> Result<Vec<Self>> {
        let mut opened = Vec::new();
        for inputs in inputs.chunks(OPENED_MAX) {
            let open = |input: &Input| input.file().map_err(|error| cannot("read", &input.path, &error));
            let mut files = inputs.iter().map(open).collect::<Result<Vec<_>>>()?;
            let ends = |length: u64| vec![0..HEADER_BYTES, length.saturating_sub(END_BYTES)..length];
            // A failure comes again when its object is read, and then has a name.
            let _ =
                fetch_ahead(files.iter_mut().map(|file| (ends(file.length()), file)).map(|(ends, file)| (file, ends)));
            for (input, file) in inputs.iter().zip(&files) {
                opened.push(Self::read_index(&input.path, file).map_err(|error| error.context(input.name()))?);
            }
        }
        Ok(opened)
    }

    fn read_index(path: &Path, file: &File) -> Result<Self> {
        let length = file.length();
        let read = |offset: u64, count: u64| file.read(offset..offset.saturating_add(count)).map(Vec::from);
        match read(0, HEADER_BYTES)?.strip_prefix(MAGIC) {
            None => return Err(invalid("it is not a record file; make one with `callsheet records convert`")),
            Some(&[low, high]) if u16::from_le_bytes([low, high]) != VERSION => {
                let version = u16::from_le_bytes([low, high]);
                return Err(invalid(format!(
                    "it has format version {version}, and this build reads {VERSION}; upgrade"
                )));
            }
            Some(_) => {}
        }
        let index_end = length.saturating_sub(TRAILER_BYTES);
        let trailer = read(index_end, TRAILER_BYTES)?;
        let Some(index_start) =
            trailer.strip_suffix(MAGIC).and_then(|offset| offset.try_into().ok()).map(u64::from_le_bytes)
        else {
            return Err(cut_short(file, length));
        };
        let damaged =
            || invalid(format!("its index, which ends at byte {index_end}, is damaged; copy or write it again"));
        let header = read(index_start.min(length), 4)?;
        let index_bytes =
            header.try_into().map(|length| u64::from(u32::from_le_bytes(length)) + FRAME_HEADER_BYTES as u64);
        let frame =
            read(index_start, index_bytes.ok().filter(|bytes| index_start + bytes == index_end).ok_or_else(damaged)?)?;
        let index: Index = contents(&frame).and_then(|index| rmp_serde::from_slice(index).ok()).ok_or_else(damaged)?;
        let (mut chunks, mut offset, mut first_sample) = (Vec::new(), HEADER_BYTES, 0);
        for (bytes, samples) in index.chunks {
            chunks.push(Chunk { offset, bytes, samples, first_sample });
            (offset, first_sample) = (offset + u64::from(bytes), first_sample + u64::from(samples));
        }
        if offset != index_start {
            return Err(damaged());
        }
        Ok(Self { path: path.to_owned(), stamp: file.stamp().clone(), fields: Fields::new(index.fields)?, chunks })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.stamp.length
    }

    /// Its fields, with the shapes that their rows have.
    pub fn fields(&self) -> &[Field] {
        &self.fields.all
    }

    /// How many samples it has.
    pub fn samples(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| chunk.first_sample + u64::from(chunk.samples))
    }

    /// Reads all of it, and names the first place that is damaged.
    pub fn verify(&self) -> Result<()> {
        self.chunks.chunks(CHUNKS_AHEAD).try_for_each(|chunks| {
            let mut file = self.reopen()?;
            let _ = fetch_ahead([(&mut file, spans_ahead(chunks))]);
            chunks.iter().try_for_each(|chunk| self.read(&file, chunk).map(drop))
        })
    }

    pub(super) fn reopen(&self) -> Result<File> {
        File::reopen(&self.path, &self.stamp).map_err(|error| cannot("read", &self.path, &error))
    }

    pub(super) fn read(&self, file: &File, chunk: &Chunk) -> Result<Samples> {
        let damaged = |how: &dyn std::fmt::Display| {
            let (path, Chunk { offset, bytes, samples, first_sample }) = (self.path.display(), *chunk);
            invalid(format!(
                "{path} is damaged in bytes {offset} to {}, which hold samples {first_sample} to {} ({how}); copy or write it again",
                offset + u64::from(bytes) - 1,
                (first_sample + u64::from(samples)).saturating_sub(1)
            ))
        };
        let frame = file.read(chunk.span()).map_err(|error| cannot("read", &self.path, &error))?;
        let contents = contents(&frame).ok_or_else(|| damaged(&"the checksum differs"))?;
        let stored: Vec<Stored> = rmp_serde::from_slice(contents).map_err(|error| damaged(&error))?;
        let unfit = || damaged(&"they do not fit the index");
        let tensors = stored.into_iter().zip(self.fields()).map(|(stored, field)| Tensor::from_stored(stored, field));
        let tensors =
            tensors.collect::<Option<Vec<_>>>().filter(|all| all.len() == self.fields().len()).ok_or_else(unfit)?;
        let samples = Samples::new(&self.fields, tensors).map_err(|error| damaged(&error))?;
        if samples.count == chunk.samples as usize { Ok(samples) } else { Err(unfit()) }
    }
}

/// Follows the frames of a file that lacks its end, to say how far it is whole.
fn cut_short(file: &File, length: u64) -> Error {
    let (mut offset, mut samples, mut sizes) = (HEADER_BYTES, 0, [[0; 4]; 2]);
    let mut reader = file.reader(offset, END_BYTES);
    while reader.read_exact(sizes.as_flattened_mut()).is_ok() {
        let [bytes, count] = sizes.map(|size| u64::from(u32::from_le_bytes(size)));
        let end = offset + FRAME_HEADER_BYTES as u64 + bytes;
        if count == 0 || end > length || io::copy(&mut (&mut reader).take(4 + bytes), &mut io::sink()).is_err() {
            break;
        }
        (offset, samples) = (end, samples + count);
    }
    invalid(format!(
        "it is cut short or damaged at its end, byte {length}, after {samples} whole samples; copy or write it again"
    ))
}
