//! Spill files. Linux only.
//!
//! They have no names, so the kernel removes them when the worker ends, however it ends. Results are appended to a
//! few large files; where each lies, and its checksum, stay in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use callsheet_os::files::{is_in_memory, punch_hole};
use callsheet_protocol::buffer::{Format, Outline, Payload};
use callsheet_protocol::{Error, Result};

/// Results start on a block of their own, so that freeing one frees whole blocks.
const BLOCK: u64 = 4096;
/// Small enough to stay in the cache between being summed and being written.
const CHUNK_BYTES: usize = 512 << 10;
/// A file takes this much, or one part in `FILE_SHARE` of all that is spilled, so there are never many.
const FILE_BYTES_MIN: u64 = 64 << 20;
const FILE_SHARE: u64 = 32;

/// Where a result lies, and what it takes to read it back.
pub(super) struct Extent {
    file: Arc<File>,
    file_number: u64,
    span: Range<u64>,
    format: Format,
    /// The header's comes first.
    outlines: Vec<Outline>,
    checksum: u32,
    /// If it is in parts: where each lies in the file, and its checksum.
    parts: Vec<(Range<u64>, u32)>,
}

struct SpillFile {
    file: Arc<File>,
    end: u64,
    live_bytes: u64,
    /// Freed, but still taking space.
    dead: Vec<Range<u64>>,
}

pub(super) struct Disk {
    directory: PathBuf,
    quota: u64,
    /// The last is being appended to.
    files: BTreeMap<u64, SpillFile>,
    live_bytes: u64,
    dead_bytes: u64,
}

/// Checks the directory that the user has chosen, or else chooses one that is not itself in memory.
pub(crate) fn prepare_directory(chosen: Option<&Path>) -> Result<PathBuf> {
    let Some(chosen) = chosen else {
        let mut usual = [std::env::temp_dir(), "/var/tmp".into()].into_iter();
        let usable = usual.find(|path| !is_in_memory(path) && tempfile::tempfile_in(path).is_ok());
        return Ok(usable.unwrap_or_else(std::env::temp_dir));
    };
    let made = new_file(chosen);
    let unusable = |error| Error::from(error).context(format!("--local-directory {} cannot be used", chosen.display()));
    let directory = made.and_then(|_| std::path::absolute(chosen)).map_err(unusable)?;
    if is_in_memory(&directory) {
        tracing::warn!("--local-directory {} is a tmpfs, so spilling to it frees no memory", directory.display());
    }
    Ok(directory)
}

/// The directory always looks empty, so a cleaner of old files may have deleted it.
fn new_file(directory: &Path) -> io::Result<File> {
    std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory))
}

impl Disk {
    pub fn new(directory: PathBuf, quota: u64) -> Self {
        Self { directory, quota, files: BTreeMap::new(), live_bytes: 0, dead_bytes: 0 }
    }

    /// An error says why it was refused, and names the setting.
    pub fn write(&mut self, payload: &Payload) -> Result<Extent, String> {
        let bytes = (payload.header.len() + payload.buffers.iter().map(|buffer| buffer.len()).sum::<usize>()) as u64;
        let room = bytes.max(1).next_multiple_of(BLOCK);
        if self.live_bytes + self.dead_bytes + room > self.quota {
            self.return_space(0);
        }
        if self.live_bytes + self.dead_bytes + room > self.quota {
            return Err(format!(
                "it has reached its --spill-limit of {} in {}; raise that, add workers, or drop futures that are no \
                 longer needed",
                ByteSize(self.quota).display().si(),
                self.directory.display(),
            ));
        }
        let written = self.append(payload, room).or_else(|_| {
            self.return_space(0);
            self.append(payload, room)
        });
        written.map_err(|error| {
            format!(
                "it cannot spill to {}: {error}; free some space there, or choose another --local-directory",
                self.directory.display()
            )
        })
    }

    fn append(&mut self, payload: &Payload, room: u64) -> io::Result<Extent> {
        let file_bytes = FILE_BYTES_MIN.max(self.live_bytes / FILE_SHARE);
        let (file_number, file, start) = match self.files.last_key_value() {
            Some((number, last)) if last.end < file_bytes => (*number, Arc::clone(&last.file), last.end),
            last => (last.map_or(0, |(number, _)| number + 1), Arc::new(new_file(&self.directory)?), 0),
        };
        let buffers = || [&payload.header].into_iter().chain(&payload.buffers);
        let (mut position, mut checksum) = (start, crc32fast::Hasher::new());
        for chunk in buffers().flat_map(|buffer| buffer.chunks(CHUNK_BYTES)) {
            checksum.update(chunk);
            file.write_all_at(chunk, position).inspect_err(|_| drop(file.set_len(start)))?;
            position += chunk.len() as u64;
        }
        let fresh = || SpillFile { file: Arc::clone(&file), end: 0, live_bytes: 0, dead: Vec::new() };
        let record = self.files.entry(file_number).or_insert_with(fresh);
        record.end += room;
        record.live_bytes += room;
        self.live_bytes += room;
        let (outlines, checksum) = (buffers().map(Outline::of).collect(), checksum.finalize());
        let (span, parts) = (start..start + room, parts_of(payload, start));
        Ok(Extent { file, file_number, span, format: payload.format, outlines, checksum, parts })
    }

    pub fn free(&mut self, extent: &Extent) {
        let Some(record) = self.files.get_mut(&extent.file_number) else { return };
        let room = length(&extent.span);
        record.live_bytes -= room;
        record.dead.push(extent.span.clone());
        self.live_bytes -= room;
        self.dead_bytes += room;
        if record.live_bytes == 0 {
            self.dead_bytes -= record.dead.iter().map(length).sum::<u64>();
            self.files.remove(&extent.file_number);
        }
    }

    /// Punching a hole may first write out what the kernel had only cached, so it waits until much is wasted.
    pub fn tidy(&mut self) {
        self.return_space(FILE_BYTES_MIN.max(self.live_bytes));
    }

    /// A file system without holes gets its space back only when a whole file is free.
    fn return_space(&mut self, dead_bytes_left: u64) {
        for record in self.files.values_mut() {
            while self.dead_bytes > dead_bytes_left
                && let Some(span) = record.dead.last()
            {
                if punch_hole(&record.file, span.start, length(span)).is_err() {
                    return;
                }
                self.dead_bytes -= length(span);
                record.dead.pop();
            }
        }
    }
}

/// For a result that is written at `start`.
fn parts_of(payload: &Payload, start: u64) -> Vec<(Range<u64>, u32)> {
    let (Format::Parts, [packed]) = (payload.format, &payload.buffers[..]) else { return Vec::new() };
    let offset = start + payload.header.len() as u64;
    let describe = |index| {
        let range = Payload::part_range(&payload.header, index)?;
        Some((offset + range.start as u64..offset + range.end as u64, crc32fast::hash(packed.get(range)?)))
    };
    (0..).map_while(describe).collect()
}

fn check(found: u32, expected: u32) -> io::Result<()> {
    if found == expected { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong")) }
}

fn length(span: &Range<u64>) -> u64 {
    span.end - span.start
}

impl Extent {
    pub fn read(&self) -> io::Result<Payload> {
        let (mut position, mut checksum) = (self.span.start, crc32fast::Hasher::new());
        let mut read = |chunk: &mut [u8]| {
            self.file.read_exact_at(chunk, position)?;
            checksum.update(chunk);
            position += chunk.len() as u64;
            Ok(())
        };
        let mut buffers =
            self.outlines.iter().map(|outline| outline.fill(&mut read)).collect::<io::Result<Vec<_>>>()?;
        check(checksum.finalize(), self.checksum)?;
        Ok(Payload::new(self.format, buffers.remove(0), buffers))
    }

    pub fn part_bytes(&self, index: u32) -> u64 {
        self.parts.get(index as usize).map_or(0, |(span, _)| length(span))
    }

    pub fn read_part(&self, index: u32) -> io::Result<Payload> {
        let mut packed = vec![0; self.part_bytes(index) as usize];
        if let Some((span, checksum)) = self.parts.get(index as usize) {
            self.file.read_exact_at(&mut packed, span.start)?;
            check(crc32fast::hash(&packed), *checksum)?;
        }
        Ok(Payload::unpack_part(&packed.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use callsheet_protocol::buffer::{Buffer, MAPPED_BYTES_MIN};

    use super::*;

    fn payload(bytes: usize) -> Payload {
        let elements: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
        let buffers = Buffer::shareable_copies(&[&[], &elements]);
        Payload::new(Format::Pickle, b"header"[..].into(), buffers)
    }

    fn disk(quota: u64) -> Disk {
        Disk::new(prepare_directory(None).unwrap(), quota)
    }

    #[test]
    fn a_result_comes_back_as_it_was_and_shared_if_it_was() {
        let mut disk = disk(u64::MAX);
        for original in [1, 4090, 300_000, MAPPED_BYTES_MIN + 1].map(payload) {
            let read = disk.write(&original).unwrap().read().unwrap();
            assert_eq!(read, original);
            assert_eq!(read.buffers[1].is_mapped(), original.buffers[1].is_mapped());
        }
    }

    #[test]
    fn a_changed_or_shortened_file_is_noticed() {
        let mut disk = disk(u64::MAX);
        let [changed, sound, shortened] = [10_000; 3].map(|bytes| disk.write(&payload(bytes)).unwrap());
        changed.file.write_all_at(&[255], 5000).unwrap();
        shortened.file.set_len(shortened.span.start + 9000).unwrap();
        assert_eq!(changed.read().unwrap_err().kind(), io::ErrorKind::InvalidData);
        assert_eq!(shortened.read().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        assert_eq!(sound.read().unwrap(), payload(10_000));
    }

    #[test]
    fn a_part_is_read_alone_and_damage_to_another_does_not_spoil_it() {
        let mut disk = disk(u64::MAX);
        disk.write(&payload(10)).unwrap();
        let whole = Payload::of_parts(&[&[1; 5000], &[2; 5000]].map(|bytes| (Format::Pickle, vec![(&bytes[..], 1)])));
        let extent = disk.write(&whole).unwrap();
        extent.file.write_all_at(&[255], extent.span.start + 2000).unwrap();
        assert_eq!(extent.read_part(0).unwrap_err().kind(), io::ErrorKind::InvalidData);
        assert_eq!(*extent.read_part(1).unwrap().header, [2; 5000]);
    }

    #[test]
    fn the_quota_bounds_the_space_taken_and_freed_space_is_used_again() {
        let (mut disk, value) = (disk(250_000), payload(100_000));
        let (kept, mut other) = (disk.write(&value).unwrap(), disk.write(&value).unwrap());
        for _ in 0..5 {
            assert!(disk.write(&value).err().unwrap().contains("--spill-limit of 250.0 kB"));
            disk.free(&other);
            other = disk.write(&value).unwrap();
            assert!(kept.file.metadata().unwrap().blocks() * 512 <= 250_000);
        }
        assert_eq!(kept.read().unwrap(), value);
        [kept, other].iter().for_each(|extent| disk.free(extent));
        assert_eq!((disk.files.len(), disk.live_bytes, disk.dead_bytes), (0, 0, 0));
    }
}
