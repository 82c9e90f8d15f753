//! Opens a file for reading, and replaces one whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use callsheet::{Error, ErrorKind, Result};
use flate2::read::MultiGzDecoder;
use tempfile::TempPath;

pub(crate) const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 256 << 10;

pub(crate) fn cannot(verb: &str, path: &Path, error: &io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Io };
    Error::new(kind, format!("cannot {verb} {}: {error}", path.display()))
}

/// Opens a file, or standard input for `-`. If it starts as gzip does, it is decompressed.
pub fn open(path: impl AsRef<Path>) -> Result<Box<dyn BufRead + Send>> {
    let path = path.as_ref();
    let opened = || -> io::Result<Box<dyn BufRead + Send>> {
        let mut input: Box<dyn Read + Send> =
            if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut start = Vec::new();
        input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP_MAGIC;
        let whole = Cursor::new(start).chain(input);
        let plain: Box<dyn Read + Send> = if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, plain)))
    };
    opened().map_err(|error| cannot("read", path, &error))
}

/// A buffered file that takes its name only when it is [committed](Self::commit). Until then an older file is untouched.
///
/// A device or a pipe, which cannot be replaced, is written directly.
#[derive(Debug)]
pub struct AtomicFile {
    file: BufWriter<File>,
    draft: Option<TempPath>,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts a file beside `path`, so a folder that cannot be written is noticed now.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::start(path).map_err(|error| cannot("write", path, &error))
    }

    fn start(path: &Path) -> io::Result<Self> {
        let buffered = |file| BufWriter::with_capacity(BUFFER_BYTES, file);
        let older = fs::metadata(path).ok();
        if older.as_ref().is_some_and(|older| !older.is_file()) {
            return Ok(Self { file: buffered(File::create(path)?), draft: None, path: path.to_owned() });
        }
        // A link stays, and what it points to is replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let permissions = older.map_or(Permissions::from_mode(0o666), |older| older.permissions());
        let folder = path.parent().unwrap_or(&path);
        let made = tempfile::Builder::new().prefix(".callsheet-").permissions(permissions).tempfile_in(folder);
        let (file, draft) = made.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        Ok(Self { file: buffered(file), draft: Some(draft), path })
    }

    /// Waits until the contents are on the disk, and gives them their name.
    pub fn commit(mut self) -> Result<()> {
        let committed = self.file.flush().and_then(|()| match self.draft {
            Some(draft) => self.file.get_ref().sync_all().and_then(|()| Ok(draft.persist(&self.path)?)),
            None => Ok(()),
        });
        committed.map_err(|error| cannot("write", &self.path, &error))
    }

    fn named(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), cannot("write", &self.path, error))
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.named(&error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(|error| self.named(&error))
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position).map_err(|error| self.named(&error))
    }
}
