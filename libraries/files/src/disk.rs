//! Replaces a file or an object whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use callsheet::{Error, ErrorKind, Result};
use callsheet_storage::{is_changed, is_url, shown, store};
use tempfile::TempPath;

pub(crate) const BUFFER_BYTES: usize = 256 << 10;

pub(crate) fn cannot(verb: &str, path: &Path, error: &io::Error) -> Error {
    let kind = match error.kind() {
        _ if is_changed(error) => {
            let remedy = "read it again once it is complete";
            return crate::invalid(format!("{} has changed since it was opened; {remedy}", shown(path)));
        }
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        _ => ErrorKind::Io,
    };
    Error::new(kind, format!("cannot {verb} {}: {error}", shown(path)))
}

/// A buffered file that takes its name only when it is [committed](Self::commit). Until then an older file is untouched.
///
/// A device or a pipe, which cannot be replaced, is written directly. An object is gathered in the temporary folder.
#[derive(Debug)]
pub struct AtomicFile {
    file: BufWriter<File>,
    draft: Option<TempPath>,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts a file beside `path`, so a folder or a bucket that cannot be written is noticed now.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::start(path).map_err(|error| cannot("write", path, &error))
    }

    fn start(path: &Path) -> io::Result<Self> {
        let buffered = |file| BufWriter::with_capacity(BUFFER_BYTES, file);
        if is_url(path) {
            store::check_writable(path)?;
            let no_room = |error| io::Error::other(format!("it is gathered in TMPDIR, which fails: {error}"));
            return Ok(Self {
                file: buffered(tempfile::tempfile().map_err(no_room)?),
                draft: None,
                path: path.to_owned(),
            });
        }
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
            None if is_url(&self.path) => store::upload(&self.path, self.file.get_ref().try_clone()?),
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
