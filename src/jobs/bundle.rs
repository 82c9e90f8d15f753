//! The files that go with a job.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const BYTES_MAX: u64 = 1 << 30;
const FILES_MAX: usize = 20_000;
/// Folders with these names are left out, as are build folders and virtual environments, which have these files.
const SKIPPED_NAMES: [&str; 2] = [".git", "__pycache__"];
const SKIPPED_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Packed {
    path: String,
    is_executable: bool,
    length: usize,
}

/// The files' contents follow each other in one buffer, which travels as any large value does.
#[derive(Default)]
pub struct Bundle {
    files: Vec<Packed>,
    contents: Vec<u8>,
    taken: BTreeSet<PathBuf>,
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn stays_inside(path: &Path) -> bool {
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

/// Files in a job's folder. Dropping this removes those that the job has not changed, and the folders left empty.
pub struct Unpacked {
    folder: PathBuf,
    files: Vec<PathBuf>,
    /// The time that all of them were given, which any write changes.
    stamp: SystemTime,
}

impl Unpacked {
    pub fn write(folder: &Path, files: &[Packed], mut contents: &[u8]) -> Result<Self> {
        // In whole seconds, which every file system keeps.
        let stamp = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs((super::now() as u64).saturating_sub(2));
        let mut unpacked = Self { folder: folder.to_owned(), files: Vec::new(), stamp };
        for Packed { path, is_executable, length } in files {
            let bytes = contents.split_off(..*length).filter(|_| stays_inside(Path::new(path)));
            let (bytes, path) = (bytes.ok_or_else(|| invalid("the job's files are damaged"))?, folder.join(path));
            let parent = path.parent().unwrap_or(folder);
            fs::create_dir_all(parent)?;
            // A group that starts again finds the files there, as do its members on machines that share the folder.
            let permissions = fs::Permissions::from_mode(if *is_executable { 0o777 } else { 0o666 });
            let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(parent)?;
            file.write_all(bytes).and_then(|()| file.as_file().set_modified(stamp))?;
            file.persist(&path).map_err(|failure| failure.error)?;
            unpacked.files.push(path);
        }
        Ok(unpacked)
    }
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        for path in &self.files {
            if path.metadata().and_then(|file| file.modified()).is_ok_and(|time| time == self.stamp) {
                let _ = fs::remove_file(path);
            }
            let above = path.ancestors().skip(1).take_while(|folder| *folder != self.folder);
            above.for_each(|folder| _ = fs::remove_dir(folder));
        }
        let _ = fs::remove_dir(&self.folder);
    }
}
