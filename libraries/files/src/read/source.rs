//! The contents of a file or an object, plain or gzipped, as spans that any process which sees the file can read.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use callsheet::{Error, Result};
use callsheet_storage::{File, Stamp, absolute, changed, fetch_ahead, is_changed, is_url};
use serde::{Deserialize, Serialize};

use super::gzip::{Checkpoint, GZIP_MAGIC, Inflater};
use super::input::{FIRST_REQUEST_BYTES, Input};
use super::site::Site;
use crate::disk::cannot;
use crate::invalid;

/// Detection reads both ends of every file. Of objects, this much of each end is fetched for it, side by side.
const END_BYTES: u64 = 66 << 10;
/// But no more than this of all together. The ends of the others are read one by one.
const ENDS_BYTES_MAX: u64 = 256 << 20;

/// A file as it was when the table was opened.
#[derive(Serialize, Deserialize)]
pub(super) struct FileId {
    /// What the user calls it.
    name: String,
    path: OsString,
    stamp: Stamp,
    is_gzip: bool,
}

impl FileId {
    pub fn is_object(&self) -> bool {
        is_url(self.path.as_ref())
    }

    pub fn is_visible(&self) -> bool {
        self.open().is_ok_and(|file| !file.is_object() || file.check().is_ok())
    }

    fn open(&self) -> Result<File> {
        File::reopen(self.path.as_ref(), &self.stamp).map_err(|error| self.unreadable(&error))
    }

    pub fn unreadable(&self, error: &io::Error) -> Error {
        let plain = cannot("read", Path::new(&self.name), error);
        match error.kind() {
            io::ErrorKind::InvalidData => invalid(format!("{}: {error}", self.name)),
            _ if is_changed(error) || callsheet::worker_name().is_none() => plain,
            _ => invalid(format!("{plain}; if this worker cannot see it, use --stream")),
        }
    }
}

/// One file of a table.
pub(super) struct Source {
    pub file: Arc<FileId>,
    /// That of the contents. For a gzipped file it is right only once [indexed](index).
    pub length: u64,
    checkpoints: Vec<Arc<Checkpoint>>,
    /// An object, with its ends. Local files are not held open, since they may be very many.
    object: Option<File>,
}

impl Source {
    /// Opens each under its name.
    pub fn open_all(inputs: &[(Input, String)]) -> Result<Vec<Self>> {
        let mut objects: Vec<_> =
            inputs.iter().map(|(input, _)| is_url(&input.path).then(|| input.file().ok()).flatten()).collect();
        let mut bytes = 0;
        let ends = objects.iter_mut().flatten().map_while(|file| {
            let length = file.length();
            bytes += length.min(2 * END_BYTES);
            (bytes <= ENDS_BYTES_MAX).then(|| (file, vec![0..END_BYTES, length.saturating_sub(END_BYTES)..length]))
        });
        fetch_ahead(ends).map_err(|error| match inputs {
            [(_, name)] => cannot("read", Path::new(name), &error),
            _ => cannot("read", Path::new(&format!("one of the files from {} on", inputs[0].1)), &error),
        })?;
        let open = |((input, name), object): (&(Input, String), Option<File>)| {
            let unreadable = |error| cannot("read", Path::new(name), &error);
            let file = object.clone().map_or_else(|| input.file(), Ok).map_err(unreadable)?;
            let is_gzip = file.read(0..GZIP_MAGIC.len() as u64).map_err(unreadable)? == GZIP_MAGIC[..];
            let id =
                FileId { name: name.clone(), path: absolute(&input.path).into(), stamp: file.stamp().clone(), is_gzip };
            Ok(Self { file: Arc::new(id), length: file.length(), checkpoints: Vec::new(), object })
        };
        inputs.iter().zip(objects).map(open).collect()
    }

    /// Its bytes as they are stored.
    pub fn stored(&self) -> Result<File> {
        self.object.clone().map_or_else(|| self.file.open(), Ok)
    }

    #[cfg(feature = "parquet")]
    pub fn is_gzip(&self) -> bool {
        self.file.is_gzip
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
        SpanReader { piece: &self.span(span.clone()), file: self.stored()?, inflater: None }.read(span, &mut bytes)?;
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
    inflater(&piece.file.open()?, None).index().map_err(|error| piece.file.unreadable(&error))
}

fn inflater(file: &File, from: Option<&Checkpoint>) -> Inflater {
    Inflater::new(Box::new(file.reader(from.map_or(0, |from| from.file_position), FIRST_REQUEST_BYTES)), from)
}

/// Some spans of a file's contents.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Piece {
    pub file: Arc<FileId>,
    checkpoints: Vec<Arc<Checkpoint>>,
    pub spans: Vec<Range<u64>>,
}

impl Piece {
    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn is_of(&self, canonical: &Path) -> bool {
        self.file.path == canonical || Path::new(&self.file.path).canonicalize().is_ok_and(|own| own == canonical)
    }

    pub fn length(&self) -> u64 {
        self.spans.iter().map(|span| span.end - span.start).sum()
    }

    /// The file as it is stored, with these ranges of an object at hand.
    pub fn stored(&self, ranges: Vec<Range<u64>>) -> Result<File> {
        let mut file = self.file.open()?;
        fetch_ahead([(&mut file, ranges)]).map_err(|error| self.file.unreadable(&error))?;
        Ok(file)
    }

    pub fn open(&self) -> Result<SpanReader<'_>> {
        Ok(SpanReader { piece: self, file: self.file.open()?, inflater: None })
    }
}

/// The spans, one after another.
pub(super) fn fetch(piece: &Piece) -> Result<Vec<u8>> {
    let file = piece.stored(if piece.file.is_gzip { Vec::new() } else { piece.spans.clone() })?;
    let (mut reader, mut bytes) = (SpanReader { piece, file, inflater: None }, Vec::new());
    piece.spans.iter().try_for_each(|span| reader.read(span.clone(), &mut bytes))?;
    if bytes.len() as u64 == piece.length() { Ok(bytes) } else { Err(piece.file.unreadable(&changed())) }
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
        let bytes = self.file.read(span)?;
        if into.is_empty() {
            *into = bytes.into();
        } else {
            into.extend_from_slice(&bytes);
        }
        Ok(())
    }

    fn inflate(&mut self, span: Range<u64>, into: &mut Vec<u8>) -> io::Result<()> {
        let nearest = self.piece.checkpoints.iter().rfind(|point| point.position <= span.start).map(Arc::as_ref);
        let is_nearer = |inflater: &Inflater| {
            inflater.buffered().start <= span.start
                && nearest.is_none_or(|point| point.position <= inflater.buffered().end)
        };
        let inflater = self.inflater.take().filter(is_nearer).unwrap_or_else(|| inflater(&self.file, nearest));
        self.inflater.insert(inflater).read_span(span, into)
    }
}
