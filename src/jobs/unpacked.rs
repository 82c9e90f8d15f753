//! The files that were sent with a job, in its folder on a worker.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use callsheet_os::process::{Liveness, Process};
use serde::{Deserialize, Serialize};

use super::bundle::{Packed, invalid, stays_inside};
use crate::{Error, Result};

/// That of the list beside a folder, by which a later job cleans up after a worker that has died.
const LIST_EXTENSION: &str = "sent-v1";

/// Dropping this removes those that the job has not changed, and the folders left empty.
pub struct Unpacked(PathBuf, List);

#[derive(Serialize, Deserialize)]
struct List {
    owner: Process,
    files: Vec<String>,
    /// The time that all of them were given, which any write changes.
    stamp: SystemTime,
}

/// A group that starts again finds its files there, as do its members on machines that share the folder.
fn replace(path: &Path, bytes: &[u8], mode: u32, stamp: SystemTime) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent)?;
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(mode)).tempfile_in(parent)?;
    file.write_all(bytes).and_then(|()| file.as_file().set_modified(stamp))?;
    file.persist(path).map(drop).map_err(|failure| failure.error.into())
}

impl Unpacked {
    pub fn write(folder: &Path, files: &[Packed], mut contents: &[u8]) -> Result<Self> {
        // In whole seconds, which every file system keeps.
        let stamp = SystemTime::UNIX_EPOCH + Duration::from_secs((super::now() as u64).saturating_sub(2));
        let list =
            List { owner: Process::current(), files: files.iter().map(|file| file.path.clone()).collect(), stamp };
        replace(
            &folder.with_extension(LIST_EXTENSION),
            &serde_json::to_vec(&list).map_err(Error::other)?,
            0o600,
            stamp,
        )?;
        let unpacked = Self(folder.to_owned(), list);
        folder.parent().into_iter().for_each(clean_up_after_the_dead);
        for Packed { path, is_executable, length } in files {
            let bytes = contents.split_off(..*length).filter(|_| stays_inside(Path::new(path)));
            let bytes = bytes.ok_or_else(|| invalid("the job's files are damaged"))?;
            replace(&folder.join(path), bytes, if *is_executable { 0o777 } else { 0o666 }, stamp)?;
        }
        Ok(unpacked)
    }
}

fn clean_up_after_the_dead(root: &Path) {
    let paths = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == LIST_EXTENSION)) {
        let list = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<List>(&bytes).ok());
        if let Some(list) = list.filter(|list| list.owner.liveness() == Liveness::Ended) {
            drop(Unpacked(path.with_extension(""), list));
        }
    }
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        let Self(folder, List { files, stamp, .. }) = &*self;
        for path in files.iter().filter(|path| stays_inside(Path::new(path))).map(|path| folder.join(path)) {
            if path.metadata().and_then(|file| file.modified()).is_ok_and(|time| time == *stamp) {
                let _ = fs::remove_file(&path);
            }
            path.ancestors().skip(1).take_while(|above| above != folder).for_each(|above| _ = fs::remove_dir(above));
        }
        let _ = fs::remove_dir(folder);
        let _ = fs::remove_file(folder.with_extension(LIST_EXTENSION));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_job_removes_what_was_sent_to_a_dead_worker_and_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let files = ["sent", "changed"].map(|name| Packed { path: name.into(), is_executable: false, length: 0 });
        let [dead, _living] = ["1", "2"].map(|name| Unpacked::write(&root.path().join(name), &files, &[]).unwrap());
        fs::write(dead.0.join("changed"), "result").unwrap();
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let owner = Process::of(child.id());
        child.wait().unwrap();
        let list = serde_json::json!({"owner": owner, "files": ["sent", "changed"], "stamp": dead.1.stamp});
        fs::write(root.path().join("1.sent-v1"), list.to_string()).unwrap();
        let _later = Unpacked::write(&root.path().join("3"), &[], &[]).unwrap();
        let left = ["1/sent", "1.sent-v1", "1/changed", "2/sent"].map(|path| root.path().join(path).exists());
        assert_eq!(left, [false, false, true, true]);
    }
}
