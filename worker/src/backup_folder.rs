//! An actor's backup on disk, or [in an object store](crate::backup_objects).
//!
//! Each actor has a folder. `TERM.backup` is a [block file](callsheet_protocol::block_file) of a snapshot and then
//! lists of entries, in postcard. A new host leaves an empty `TERM.fence` before it reads. A host looks for a later
//! term after each write, and so one that was wrongly given up acknowledges nothing more.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use callsheet_protocol::block_file::{Format, Next, write_block};
use callsheet_protocol::connection_file::state_folder;
use callsheet_protocol::ids::ActorId;
use callsheet_protocol::messages::{Backup, Logged, Snapshot, StartActor};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_storage::{is_url, store};

use crate::backup_objects as objects;

const FORMAT: Format = Format { name: "backup of an actor", magic: b"callsheet actor\n", version: 2 };
const NAME_CHARACTERS_SHOWN: usize = 60;
/// An unnamed actor's backup is of no use once its cluster has ended, but a killed cluster cannot delete it.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// One actor's folder, which need not exist.
#[derive(Clone, Debug)]
pub(crate) struct BackupFolder(PathBuf);

/// Writes the backup of one term.
pub(crate) enum Writer {
    Disk(DiskWriter),
    Store(objects::Writer),
}

pub(crate) struct DiskWriter {
    folder: BackupFolder,
    term: u32,
    /// The folder, locked to show that it is in use.
    lock: File,
    /// With its length.
    file: Option<(File, u64)>,
}

/// The start of the names of all folders for actors of this name. The checksum tells names that look alike apart.
fn label(name: &str) -> String {
    let shown = name.chars().take(NAME_CHARACTERS_SHOWN).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    format!("{}-{:08x}.", shown.collect::<String>(), crc32fast::hash(name.as_bytes()))
}

fn root(start: &StartActor) -> Result<PathBuf> {
    start.backup_folder().map_or_else(|| Ok(state_folder()?.join("actors")), |folder| Ok(folder.into()))
}

fn is_unlocked(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| !matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)))
}

impl BackupFolder {
    pub fn of(start: &StartActor) -> Result<Self> {
        Ok(Self(root(start)?.join(format!("{}{}", start.name.as_deref().map(label).unwrap_or_default(), start.actor))))
    }

    /// The newest backup that an actor of this one's name has left.
    pub fn of_namesake(start: &StartActor) -> Result<Self> {
        let (root, name) = (root(start)?, start.name.as_deref().unwrap_or_default());
        let mut paths: Vec<PathBuf> = if is_url(&root) {
            store::children(&root)
                .map_err(|error| Error::from(error).context(format!("cannot list {}", root.display())))?
                .1
        } else {
            fs::read_dir(&root).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
        };
        paths.retain(|path| path.file_name().is_some_and(|own| own.to_string_lossy().starts_with(&label(name))));
        let mut dated = Vec::new();
        for folder in paths.into_iter().map(Self) {
            match folder.last_written() {
                Ok(written) => dated.push((written, folder)),
                // To pass over a folder that a store failed to list might restore an older state.
                Err(error) if is_url(&root) && error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                Err(_) => {}
            }
        }
        let Some((_, folder)) = dated.into_iter().max_by_key(|(written, _)| *written) else {
            let message = format!(
                "{} has no backup of an actor named `{name}`; name the backup folder that it was spawned with",
                root.display()
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let in_use = || format!("{} is still in use by a running actor; stop its cluster first", folder.0.display());
        if is_url(&root) || is_unlocked(&folder.0) { Ok(folder) } else { Err(Error::new(ErrorKind::Invalid, in_use())) }
    }

    /// Reads the backup. With a term, earlier ones are shut out first.
    pub fn read(&self, term: Option<u32>) -> Result<Backup> {
        let (path, source, length) = self.open_newest(term).map_err(|error| {
            let remedy = "every worker must see the backup folder";
            Error::from(error).context(format!("{remedy}, and there is no backup in {}", self.0.display()))
        })?;
        let (backup, is_torn) =
            read_backup(source, length).map_err(|error| error.context(format!("cannot use {}", path.display())))?;
        if is_torn {
            tracing::warn!("{} ends in an unfinished write, which is left out", path.display());
        }
        Ok(backup)
    }

    /// Gives the name, the bytes and the length of the backup.
    fn open_newest(&self, fence: Option<u32>) -> io::Result<(PathBuf, Box<dyn Read>, u64)> {
        if is_url(&self.0) {
            fence.map_or(Ok(()), |term| objects::fence(&self.0, term))?;
            return objects::read(&self.0).map(|(source, length)| (self.0.clone(), source, length));
        }
        fence.map_or(Ok(()), |term| File::create(self.0.join(format!("{term}.fence"))).map(drop))?;
        let path = self.newest_file()?;
        let file = File::open(&path)?;
        let length = file.metadata()?.len();
        Ok((path, Box::new(BufReader::new(file)), length))
    }

    fn last_written(&self) -> io::Result<SystemTime> {
        if is_url(&self.0) { objects::last_written(&self.0) } else { self.newest_file()?.metadata()?.modified() }
    }

    pub fn open(&self, term: u32) -> io::Result<Writer> {
        if is_url(&self.0) {
            return objects::Writer::open(&self.0, term).map(Writer::Store);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let lock = File::open(&self.0)?;
        // Some network file systems have no locks.
        let _ = lock.try_lock_shared();
        if let Some(root) = self.0.parent() {
            File::open(root)?.sync_all()?;
            remove_abandoned(root);
        }
        Ok(Writer::Disk(DiskWriter { folder: self.clone(), term, lock, file: None }))
    }

    /// Writes a whole backup.
    pub fn save(&self, term: u32, backup: &Backup) -> Result<()> {
        let written = self.open(term).and_then(|mut writer| writer.write(Some(&backup.snapshot), &backup.entries));
        written.map(drop).map_err(|error| self.unwritable(&error))
    }

    pub fn remove(&self) {
        crate::locks::assert_none_held();
        let _ = if is_url(&self.0) { objects::remove(&self.0) } else { fs::remove_dir_all(&self.0) };
    }

    pub fn unwritable(&self, error: &io::Error) -> Error {
        let remedy = if is_url(&self.0) { "" } else { "; free some space, or choose another backup folder" };
        Error::new(ErrorKind::Io, format!("cannot write to {}: {error}{remedy}", self.0.display()))
    }

    fn files(&self) -> io::Result<Vec<(u32, PathBuf)>> {
        let paths = fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        Ok(paths.into_iter().filter_map(|path| Some((path.file_stem()?.to_str()?.parse().ok()?, path))).collect())
    }

    fn newest_file(&self) -> io::Result<PathBuf> {
        let backups = self.files()?.into_iter().filter(|(_, path)| path.extension().is_some_and(|end| end == "backup"));
        backups.max().map(|(_, path)| path).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

fn remove_abandoned(root: &Path) {
    static SWEPT: std::sync::Once = std::sync::Once::new();
    SWEPT.call_once(|| {
        for entry in fs::read_dir(root).into_iter().flatten().flatten() {
            let is_unnamed = entry.file_name().to_str().is_some_and(|name| name.parse::<ActorId>().is_ok());
            let folder = BackupFolder(entry.path());
            let age = || folder.last_written().ok()?.elapsed().ok();
            if is_unnamed && age() > Some(ABANDONED_AFTER) && is_unlocked(&folder.0) {
                folder.remove();
            }
        }
    });
}

/// Reads a backup file of this length, and says whether it ends in an unfinished write.
pub fn read_backup(source: impl Read, length: u64) -> Result<(Backup, bool)> {
    let mut reader = FORMAT.read(source, length)?;
    let damaged =
        |offset| Error::new(ErrorKind::Invalid, format!("it is damaged after byte {offset}; put back an intact copy"));
    let start = reader.offset();
    let Next::Block(first) = reader.next_block()? else { return Err(damaged(start)) };
    let mut backup =
        Backup { snapshot: postcard::from_bytes(&first).map_err(|_| damaged(start))?, entries: Vec::new() };
    drop(first);
    loop {
        let offset = reader.offset();
        match reader.next_block()? {
            Next::Block(bytes) => {
                backup.entries.extend(postcard::from_bytes::<Vec<Logged>>(&bytes).map_err(|_| damaged(offset))?)
            }
            Next::Damaged => return Err(damaged(offset)),
            end => return Ok((backup, end == Next::Torn)),
        }
    }
}

/// Writes the start of a backup file, and gives its length.
pub fn start_backup(mut sink: impl io::Write, snapshot: &Snapshot) -> io::Result<u64> {
    let length = FORMAT.write_header(&mut sink)?;
    write_block(sink, length, &postcard::to_stdvec(snapshot).map_err(io::Error::other)?)
}

/// Adds to a backup file of this length, and gives its new length.
pub fn extend_backup(sink: impl io::Write, length: u64, entries: &[Logged]) -> io::Result<u64> {
    if entries.is_empty() {
        return Ok(length);
    }
    write_block(sink, length, &postcard::to_stdvec(entries).map_err(io::Error::other)?)
}

impl Writer {
    /// Returns once all is on the disk, and says whether it counts: not if a later term has taken over.
    pub fn write(&mut self, snapshot: Option<&Snapshot>, entries: &[Logged]) -> io::Result<bool> {
        match self {
            Self::Disk(writer) => writer.write(snapshot, entries),
            Self::Store(writer) => writer.write(snapshot, entries),
        }
    }
}

impl DiskWriter {
    fn write(&mut self, snapshot: Option<&Snapshot>, entries: &[Logged]) -> io::Result<bool> {
        if let Some(snapshot) = snapshot {
            let fresh = tempfile::Builder::new().prefix(&format!("{}.", self.term)).tempfile_in(&self.folder.0)?;
            let length = extend_backup(fresh.as_file(), start_backup(fresh.as_file(), snapshot)?, entries)?;
            fresh.as_file().sync_data()?;
            self.file = Some((fresh.persist(self.folder.0.join(format!("{}.backup", self.term)))?, length));
            self.lock.sync_all()?;
        } else if let Some((file, length)) = &mut self.file {
            *length = extend_backup(&*file, *length, entries)?;
            file.sync_data()?;
        }
        let files = self.folder.files()?;
        if files.iter().any(|(term, _)| *term > self.term) {
            return Ok(false);
        }
        files.iter().filter(|(term, _)| *term < self.term).for_each(|(_, path)| drop(fs::remove_file(path)));
        Ok(true)
    }
}
