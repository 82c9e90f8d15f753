//! The files that go with a job.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const BYTES_MAX: u64 = 1 << 30;
const FILES_MAX: usize = 20_000;
/// Folders with these names are left out, as are build folders and virtual environments, which have these files.
const SKIPPED_NAMES: [&str; 2] = [".git", "__pycache__"];
const SKIPPED_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Packed {
    pub(super) path: String,
    pub(super) is_executable: bool,
    pub(super) length: usize,
}

/// The files' contents follow each other in one buffer, which travels as any large value does.
#[derive(Default)]
pub struct Bundle {
    files: Vec<Packed>,
    contents: Vec<u8>,
    taken: BTreeSet<PathBuf>,
}

pub(super) fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

pub(super) fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl Bundle {
    /// Adds a file or a folder, and says where in the job's folder it will be: at the same relative path, or under its
    /// own name if it lies outside the current folder.
    pub fn add(&mut self, source: &Path) -> Result<PathBuf> {
        let kept = if stays_inside(source) { source } else { source.file_name().map_or(Path::new(""), Path::new) };
        let target: PathBuf = kept.components().filter(|part| *part != Component::CurDir).collect();
        self.walk(source, &target, &mut Vec::new())?;
        Ok(target)
    }

    fn walk(&mut self, source: &Path, target: &Path, above: &mut Vec<PathBuf>) -> Result<()> {
        let unsent = |error: Error| error.context(format!("cannot send {}", source.display()));
        if !source.is_dir() {
            return self.pack(source, target).map_err(unsent);
        }
        let list = || -> Result<(PathBuf, BTreeSet<_>)> {
            let names = fs::read_dir(source)?.map(|entry| Ok(entry?.file_name()));
            Ok((source.canonicalize()?, names.collect::<Result<_>>()?))
        };
        let (real, names) = list().map_err(unsent)?;
        if above.contains(&real) {
            return Err(unsent(invalid("it is a link to a folder that it is in; remove it, or name the files")));
        }
        above.push(real);
        for name in names.iter().filter(|name| !SKIPPED_NAMES.iter().any(|skipped| *name == skipped)) {
            let inner = source.join(name);
            if (inner.is_file() || inner.is_dir()) && !SKIPPED_MARKS.iter().any(|mark| inner.join(mark).exists()) {
                self.walk(&inner, &target.join(name), above)?;
            }
        }
        above.pop();
        Ok(())
    }

    fn pack(&mut self, source: &Path, target: &Path) -> Result<()> {
        let metadata = fs::metadata(source)?;
        if !metadata.is_file() {
            return Err(invalid("it is neither a file nor a folder"));
        }
        let path = target.to_str().ok_or_else(|| invalid("its name is not UTF-8; rename it"))?.to_owned();
        let (before, room) = (self.contents.len(), BYTES_MAX.saturating_sub(self.contents.len() as u64));
        if !self.taken.insert(target.to_owned()) {
            let is_same = self.contents_of(&path) == Some(&fs::read(source)?[..]);
            return is_same.then_some(()).ok_or_else(|| invalid("another file has that name already; rename one"));
        }
        if metadata.len() > room || self.files.len() >= FILES_MAX {
            return Err(invalid(
                "a job may have 20,000 files of 1 GiB together; keep data where the workers can read it",
            ));
        }
        File::open(source)?.take(room).read_to_end(&mut self.contents)?;
        let is_executable = metadata.permissions().mode() & 0o100 != 0;
        self.files.push(Packed { path, is_executable, length: self.contents.len() - before });
        Ok(())
    }

    fn contents_of(&self, path: &str) -> Option<&[u8]> {
        let index = self.files.iter().position(|file| file.path == path)?;
        let start: usize = self.files[..index].iter().map(|file| file.length).sum();
        Some(&self.contents[start..start + self.files[index].length])
    }

    pub fn into_parts(self) -> (Vec<Packed>, Vec<u8>) {
        (self.files, self.contents)
    }
}
