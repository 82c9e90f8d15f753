//! One version of a file or an object, read by ranges.

use std::fs;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::{is_url, store};

/// Ranges that are closer than this share a request.
const GAP_BYTES_MAX: u64 = 16 << 10;
/// Requests are joined, and a [`Reader`]'s grow, up to this.
const REQUEST_BYTES: u64 = 8 << 20;
const LOCAL_READ_BYTES: u64 = 64 << 10;

/// Tells the versions of a file apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// In bytes.
    pub length: u64,
    /// An object's ETag, or else the time of the last change.
    pub(crate) version: String,
}

/// An object, as a listing shows it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its URL.
    pub path: PathBuf,
    /// Its version.
    pub stamp: Stamp,
    /// When it was written, by the store's clock.
    pub modified: SystemTime,
}

/// The error for a file that is no longer the version that was opened.
pub fn changed() -> io::Error {
    let message = "it has changed since it was opened; read it again once it is complete";
    io::Error::new(io::ErrorKind::StaleNetworkFileHandle, message)
}

/// Whether it is that error.
pub fn is_changed(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::StaleNetworkFileHandle && error.raw_os_error().is_none()
}

/// A file or an object, open for reading. Every reply of a store is checked to be of the version that was opened.
#[derive(Clone, Debug)]
pub struct File {
    path: PathBuf,
    stamp: Stamp,
    local: Option<Arc<fs::File>>,
    /// What was [fetched ahead](fetch_ahead), in order and with its offsets.
    fetched: Arc<[(u64, Bytes)]>,
}

impl File {
    /// Opens the present version.
    pub fn open(path: &Path) -> io::Result<Self> {
        if is_url(path) {
            return Self::reopen(path, &store::stat(path)?.stamp);
        }
        let file = fs::File::open(path)?;
        let metadata = file.metadata()?;
        let stamp =
            Stamp { length: metadata.len(), version: format!("{}.{}", metadata.mtime(), metadata.mtime_nsec()) };
        Ok(Self { path: path.to_owned(), stamp, local: Some(Arc::new(file)), fetched: Arc::default() })
    }

    /// Opens a version that was seen before. A store is not asked until the first read.
    pub fn reopen(path: &Path, stamp: &Stamp) -> io::Result<Self> {
        if is_url(path) {
            return Ok(Self { path: path.to_owned(), stamp: stamp.clone(), local: None, fetched: Arc::default() });
        }
        Self::open(path).and_then(|file| if file.stamp == *stamp { Ok(file) } else { Err(changed()) })
    }

    /// Fails unless this version is still there.
    pub fn check(&self) -> io::Result<()> {
        if Self::open(&self.path)?.stamp == self.stamp { Ok(()) } else { Err(changed()) }
    }

    /// Its version.
    pub fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    /// In bytes.
    pub fn length(&self) -> u64 {
        self.stamp.length
    }

    /// Whether each read is a request to a store.
    pub fn is_object(&self) -> bool {
        self.local.is_none()
    }

    /// As much of the range as the file has.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let range = self.within(range);
        let length = (range.end - range.start) as usize;
        if let Some(file) = &self.local {
            let mut bytes = vec![0; length];
            return match file.read_exact_at(&mut bytes, range.start) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(changed()),
                read => read.map(|()| bytes.into()),
            };
        }
        match self.fetched_from(range.start) {
            fetched if fetched.len() >= length => Ok(fetched.slice(..length)),
            _ => Ok(store::read(&[(&self.path, &self.stamp, range)])?.remove(0)),
        }
    }

    /// Reads on from an offset: at first so many bytes, and then more each time.
    pub fn reader(&self, offset: u64, first_bytes: u64) -> Reader {
        Reader { file: self.clone(), offset, step: first_bytes, buffer: Bytes::new() }
    }

    fn within(&self, range: Range<u64>) -> Range<u64> {
        let end = range.end.min(self.length());
        range.start.min(end)..end
    }

    fn fetched_from(&self, offset: u64) -> Bytes {
        let before = self.fetched[..self.fetched.partition_point(|(start, _)| *start <= offset)].last();
        before.map_or_else(Bytes::new, |(start, bytes)| bytes.slice(bytes.len().min((offset - start) as usize)..))
    }
}

/// Fetches ranges of objects side by side, so that reads within them ask no store. Local files are left as they are.
pub fn fetch_ahead<'a>(wanted: impl IntoIterator<Item = (&'a mut File, Vec<Range<u64>>)>) -> io::Result<()> {
    let mut objects: Vec<_> = wanted.into_iter().filter(|(file, _)| file.is_object()).collect();
    for (file, ranges) in &mut objects {
        *ranges = joined(ranges.iter().map(|range| file.within(range.clone())).collect());
    }
    let requests = objects
        .iter()
        .flat_map(|(file, ranges)| ranges.iter().map(|range| (file.path.as_path(), &file.stamp, range.clone())));
    let requests: Vec<_> = requests.collect();
    let mut replies = if requests.is_empty() { Vec::new() } else { store::read(&requests)? }.into_iter();
    for (file, ranges) in objects {
        file.fetched = ranges.iter().map(|range| range.start).zip(&mut replies).collect();
    }
    Ok(())
}

fn joined(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let is_near = next.start <= kept.end + GAP_BYTES_MAX && next.end - kept.start <= REQUEST_BYTES;
        let joins = is_near || next.start < kept.end;
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
    ranges
}

/// Reads a [`File`] in order.
#[derive(Debug)]
pub struct Reader {
    file: File,
    /// That of the end of the buffer.
    offset: u64,
    step: u64,
    buffer: Bytes,
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffer.is_empty() {
            self.buffer = self.file.fetched_from(self.offset);
            if self.buffer.is_empty() {
                let most = if self.file.is_object() { REQUEST_BYTES } else { LOCAL_READ_BYTES };
                self.step = self.step.clamp(1, most);
                self.buffer = self.file.read(self.offset..self.offset.saturating_add(self.step))?;
                self.step *= 2;
            }
            self.offset += self.buffer.len() as u64;
        }
        Ok(&self.buffer)
    }

    fn consume(&mut self, count: usize) {
        self.buffer.advance(count);
    }
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(into).inspect(|&count| self.consume(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_ranges_share_a_request_of_a_bounded_size() {
        const M: u64 = 1 << 20;
        let ranges = vec![100..200, 0..10, 5..5, M..6 * M, 6 * M..12 * M, 7 * M..20 * M];
        assert_eq!(joined(ranges), [0..200, M..6 * M, 6 * M..20 * M]);
    }
}
