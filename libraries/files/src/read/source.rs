//! The contents of a file, plain or gzipped, as spans that any process which sees the file can read.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use callsheet::{Error, Result};
use serde::{Deserialize, Serialize};

use super::gzip::{Checkpoint, Inflater};
use super::site::Site;
use crate::disk::{GZIP_MAGIC, cannot};
use crate::invalid;

/// A file as it was when the table was opened.
#[derive(Serialize, Deserialize)]
pub(super) struct FileId {
    /// What the user calls it.
    name: String,
    path: OsString,
    stamp: Stamp,
    is_gzip: bool,
}

/// The length, and the time of the last change.
type Stamp = (u64, i64, i64);

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

impl FileId {
    pub fn is_visible(&self) -> bool {
        self.open().is_ok()
    }

    fn open(&self) -> Result<File> {
        let file = File::open(&self.path).map_err(|error| match callsheet::worker_name() {
            Some(_) => invalid(format!("{}; if this worker cannot see it, use --stream", self.unreadable(&error))),
            None => self.unreadable(&error),
        })?;
        if stamp(&file.metadata()?) != self.stamp { Err(self.changed()) } else { Ok(file) }
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::InvalidData => invalid(format!("{}: {error}", self.name)),
            _ => cannot("read", Path::new(&self.name), error),
        }
    }

    fn changed(&self) -> Error {
        invalid(format!("{} has changed since it was opened; read it again once it is complete", self.name))
    }
}

/// One file of a table.
pub(super) struct Source {
    pub file: Arc<FileId>,
    /// That of the contents. For a gzipped file it is right only once [indexed](index).
    pub length: u64,
    checkpoints: Vec<Arc<Checkpoint>>,
}

impl Source {
    pub fn new(path: &Path, name: String) -> Result<Self> {
        let inspect = || -> io::Result<_> {
            let (file, mut start) = (File::open(path)?, Vec::new());
            (&file).take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
            Ok((std::path::absolute(path)?.into(), stamp(&file.metadata()?), start == GZIP_MAGIC))
        };
        let (path, stamp, is_gzip) = inspect().map_err(|error| cannot("read", Path::new(&name), &error))?;
        Ok(Self { file: Arc::new(FileId { name, path, stamp, is_gzip }), length: stamp.0, checkpoints: Vec::new() })
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn piece(&self, spans: impl IntoIterator<Item = Range<u64>>) -> Piece {
        let spans: Vec<_> = spans.into_iter().collect();
        let before = |span: &Range<u64>| {
            self.checkpoints[..self.checkpoints.partition_point(|point| point.position <= span.start)].last().cloned()
        };
        let mut checkpoints: Vec<_> = spans.iter().filter_map(before).collect();
        checkpoints.dedup_by_key(|point| point.position);
        Piece { file: Arc::clone(&self.file), checkpoints, spans }
    }

    pub fn span(&self, span: Range<u64>) -> Piece {
        self.piece([span])
    }

    /// As much of the span as there is, read by this process.
    pub fn read(&self, span: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.span(span.clone()).open()?.read(span, &mut bytes)?;
        Ok(bytes)
    }
}

/// Finds the lengths and checkpoints of the gzipped ones.
pub(super) fn index(site: &Site, sources: &mut [Source]) -> Result<()> {
    let mut zipped: Vec<_> = sources.iter_mut().filter(|source| source.file.is_gzip).collect();
    let indexes = site.run(index_gzip, zipped.iter().map(|source| (source.piece([]), ())))?;
    for (source, (length, checkpoints)) in zipped.iter_mut().zip(indexes) {
        source.length = length;
        source.checkpoints = checkpoints.into_iter().map(Arc::new).collect();
    }
    Ok(())
}

#[callsheet::task(version = "1")]
fn index_gzip(piece: &Piece, _nothing: &()) -> Result<(u64, Vec<Checkpoint>)> {
    Inflater::new(piece.file.open()?, None).and_then(Inflater::index).map_err(|error| piece.file.unreadable(&error))
}

/// Some spans of a file's contents.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Piece {
    file: Arc<FileId>,
    checkpoints: Vec<Arc<Checkpoint>>,
    pub spans: Vec<Range<u64>>,
}

impl Piece {
    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn is_of(&self, canonical: &Path) -> bool {
        Path::new(&self.file.path).canonicalize().is_ok_and(|own| own == canonical)
    }

    pub fn length(&self) -> u64 {
        self.spans.iter().map(|span| span.end - span.start).sum()
    }

    #[cfg(feature = "parquet")]
    pub fn plain_file(&self) -> Result<File> {
        if self.file.is_gzip {
            return Err(invalid(format!("{} is Parquet within gzip; decompress it first", self.name())));
        }
        self.file.open()
    }

    pub fn open(&self) -> Result<SpanReader<'_>> {
        Ok(SpanReader { piece: self, file: self.file.open()?, inflater: None })
    }
}

/// The spans, one after another.
pub(super) fn fetch(piece: &Piece) -> Result<Vec<u8>> {
    let (mut reader, mut bytes) = (piece.open()?, Vec::with_capacity(piece.length() as usize));
    piece.spans.iter().try_for_each(|span| reader.read(span.clone(), &mut bytes))?;
    if bytes.len() as u64 == piece.length() { Ok(bytes) } else { Err(piece.file.changed()) }
}

pub(super) struct SpanReader<'a> {
    piece: &'a Piece,
    file: File,
    inflater: Option<Inflater>,
}

impl SpanReader<'_> {
    /// Appends as much of the span as there is.
    pub fn read(&mut self, span: Range<u64>, into: &mut Vec<u8>) -> Result<()> {
        let read = if self.piece.file.is_gzip { self.inflate(span, into) } else { self.copy(span, into) };
        read.map_err(|error| self.piece.file.unreadable(&error))
    }

    fn copy(&mut self, span: Range<u64>, into: &mut Vec<u8>) -> io::Result<()> {
        let length = span.end.min(self.piece.file.stamp.0).saturating_sub(span.start);
        into.reserve(length as usize);
        self.file.seek(SeekFrom::Start(span.start))?;
        (&self.file).take(length).read_to_end(into).map(drop)
    }

    fn inflate(&mut self, span: Range<u64>, into: &mut Vec<u8>) -> io::Result<()> {
        let nearest = self.piece.checkpoints.iter().rfind(|point| point.position <= span.start).map(Arc::as_ref);
        let is_nearer = |inflater: &Inflater| {
            inflater.buffered().start <= span.start
                && nearest.is_none_or(|point| point.position <= inflater.buffered().end)
        };
        let inflater = match self.inflater.take().filter(is_nearer) {
            Some(inflater) => inflater,
            None => Inflater::new(self.file.try_clone()?, nearest)?,
        };
        self.inflater.insert(inflater).read(span, into)
    }
}
