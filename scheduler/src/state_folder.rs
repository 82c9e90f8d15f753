//! A scheduler's folder: the journal, past jobs, and the secret and ports by which peers find a restarted scheduler.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::tls::Identity;

/// A scheduler that has just been killed holds its lock until the kernel has freed its memory.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// It is locked for as long as this lives.
pub struct StateFolder {
    path: PathBuf,
    is_durable: bool,
    _lock: File,
}

impl StateFolder {
    /// Makes a temporary one if need be. Nothing in it waits for the disk.
    pub fn open_temporary(path: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // Its name is no secret, and a cleaner of old files may have made room for another user's.
            let found = path.symlink_metadata()?;
            if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
                return Err(Error::new(ErrorKind::Invalid, "it is not this user's own folder"));
            }
            let lock = File::open(path)?;
            // systemd-tmpfiles leaves a locked folder alone.
            let _ = lock.try_lock();
            Ok(Self { path: path.to_owned(), is_durable: false, _lock: lock })
        };
        open().map_err(|error| error.context(format!("cannot use {}", path.display())))
    }

    /// Makes the folder of `--state-dir` if need be, and locks it.
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |error: std::io::Error| {
            Error::new(ErrorKind::Io, format!("cannot use {} ({error}); choose another --state-dir", path.display()))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        // NFS locks only a file that is open for writing.
        let lock_path = path.join("lock");
        let lock = File::options().write(true).create(true).truncate(false).open(&lock_path).map_err(unusable)?;
        let began = Instant::now();
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::Error(error) => {
                    let remedy = "choose a --state-dir on a file system that has locks";
                    return Err(Error::new(
                        ErrorKind::Io,
                        format!("cannot lock {} ({error}); {remedy}", lock_path.display()),
                    ));
                }
                TryLockError::WouldBlock if began.elapsed() < LOCK_PATIENCE => std::thread::sleep(LOCK_PATIENCE / 400),
                TryLockError::WouldBlock => {
                    let holder = fs::read_to_string(&lock_path).unwrap_or_default();
                    let message = format!(
                        "{} is in use by another scheduler (process {}); stop that one, or choose another --state-dir",
                        path.display(),
                        holder.trim()
                    );
                    return Err(Error::new(ErrorKind::Invalid, message));
                }
            }
        }
        // It only serves that message, so a full disk does not matter.
        let _ = fs::write(&lock_path, format!("{}\n", std::process::id()));
        Ok(Self { path: path.to_owned(), is_durable: true, _lock: lock })
    }

    /// Whether it outlasts the machine's processes.
    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    /// The connection file of the last scheduler that ran here, with its dashboard's address.
    pub fn identity(&self) -> Result<Option<ConnectionFile>> {
        Self::identity_in(&self.path)
    }

    /// The same, for a folder that is not open.
    pub fn identity_in(folder: &Path) -> Result<Option<ConnectionFile>> {
        match ConnectionFile::read(&folder.join("scheduler.json")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    /// Keeps it for the next scheduler.
    pub fn keep_identity(&self, file: &ConnectionFile) -> Result<()> {
        if self.identity()?.as_ref() == Some(file) {
            return Ok(());
        }
        let path = self.path.join("scheduler.json");
        file.write(&path)?;
        Ok(self.sync(&File::open(path)?)?)
    }

    /// The scheduler's own certificate and key, which `generate` makes the first time.
    pub fn certificate(&self, generate: impl FnOnce() -> Result<String>) -> Result<Identity> {
        let path = self.path.join("tls.pem");
        let load = || {
            if !path.try_exists()? {
                let draft = path.with_extension("new");
                let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
                file.write_all(generate()?.as_bytes())?;
                self.sync(&file)?;
                fs::rename(draft, &path)?;
            }
            let pem = fs::read(&path)?;
            Identity::from_pem(&pem, &pem).map_err(|error| {
                let remedy = "delete it to have a new one made, and give workers and clients the new connection file";
                Error::new(error.kind(), format!("{error}; {remedy}"))
            })
        };
        load().map_err(|error: Error| error.context(format!("cannot use {}", path.display())))
    }

    /// Has the next scheduler start an empty cluster.
    pub fn drop_journal(&self) {
        let _ = fs::remove_file(self.journal());
    }

    fn sync(&self, file: &File) -> std::io::Result<()> {
        if self.is_durable { file.sync_all() } else { Ok(()) }
    }

    pub(crate) fn history(&self) -> PathBuf {
        self.path.join("history")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.path.join("journal")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_certificate_is_named_with_its_remedy() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::open(folder.path()).unwrap();
        let error = state.certificate(|| Ok("damaged".to_owned())).err().unwrap();
        assert!(error.message().contains("tls.pem: there is no PEM certificate; delete it"), "{error}");
    }
}
