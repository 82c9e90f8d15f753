//! The file by which workers and clients find their scheduler.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::credentials::{Fingerprint, Privacy, Secret};
use crate::{Error, ErrorKind, Result};

/// The variable that names the file when no flag does.
pub const PATH_VARIABLE: &str = "CALLSHEET_SCHEDULER_FILE";
/// How the files of local clusters begin, in the temporary folder.
pub const LOCAL_PREFIX: &str = "callsheet-";
const TOKEN_VARIABLE: &str = "CALLSHEET_TOKEN";
const FORMAT_VERSION: u32 = 1;
const FILE_BYTES_MAX: u64 = 1 << 20;

/// The contents, stored as JSON. Unknown fields are ignored, so later versions can add some.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionFile {
    version: u32,
    /// Names the cluster.
    pub cluster: Uuid,
    /// Where the scheduler listens; tried in order.
    pub addresses: Vec<SocketAddr>,
    /// What every link is challenged on.
    pub secret: Secret,
    /// Where the dashboard listens.
    #[serde(default)]
    pub dashboard: Option<SocketAddr>,
    /// Whether every link is encrypted.
    #[serde(default)]
    pub tls: bool,
    /// The scheduler's.
    #[serde(default)]
    pub certificate_sha256: Option<Fingerprint>,
}

impl ConnectionFile {
    /// Describes a new cluster, which has no address yet.
    pub fn generate() -> Result<Self> {
        Ok(Self { cluster: Uuid::new_v4(), ..Self::of(Secret::generate()?) })
    }

    fn of(secret: Secret) -> Self {
        let (cluster, addresses, dashboard, tls, certificate_sha256) = Default::default();
        Self { version: FORMAT_VERSION, cluster, addresses, secret, dashboard, tls, certificate_sha256 }
    }

    /// Describes the scheduler at `tcp://HOST:PORT` or `tls://HOST:PORT`. The secret is `CALLSHEET_TOKEN`, or else it
    /// and the certificate are those of this user's local cluster at that address, or of the configured or default file.
    pub fn for_address(text: &str) -> Result<Self> {
        let invalid = |message: String| Error::new(ErrorKind::Invalid, message);
        let host_and_port = text.trim_start_matches("tcp://").trim_start_matches("tls://").trim_end_matches('/');
        let addresses: Vec<_> = host_and_port
            .to_socket_addrs()
            .map_err(|error| invalid(format!("`{text}` is not an address like tcp://127.0.0.1:8786 ({error})")))?
            .collect();
        let known = match secret_from_environment()? {
            Some(secret) => Self::of(secret),
            None => Self::find(&addresses).map_err(|error| {
                invalid(format!("the secret for {text} is unknown, since {TOKEN_VARIABLE} is not set and {error}"))
            })?,
        };
        Ok(Self { addresses, tls: known.tls || text.starts_with("tls://"), ..known })
    }

    /// The newest file that lists one of these addresses, or else the configured or default one.
    fn find(addresses: &[SocketAddr]) -> Result<Self> {
        let configured = path_from_environment().map_or_else(default_path, Ok);
        let is_local_clusters = |entry: &fs::DirEntry| {
            let is_own = |found: fs::Metadata| found.uid() == rustix::process::geteuid().as_raw();
            let is_named = |name: &str| name.starts_with(LOCAL_PREFIX) && name.ends_with(".json");
            entry.file_name().to_str().is_some_and(is_named) && entry.metadata().is_ok_and(is_own)
        };
        let local = fs::read_dir(env::temp_dir()).into_iter().flatten().flatten().filter(is_local_clusters);
        let paths = local.map(|entry| entry.path()).chain(configured.clone());
        let dated = paths.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, Self::read(&path).ok()?)));
        let fitting = dated.filter(|(_, file)| file.addresses.iter().any(|address| addresses.contains(address)));
        fitting.max_by_key(|(written, _)| *written).map_or_else(|| Self::read(&configured?), |(_, file)| Ok(file))
    }

    /// How to talk to the scheduler.
    pub fn scheduler_privacy(&self) -> Privacy {
        if self.tls { Privacy::Tls(self.certificate_sha256) } else { Privacy::Plain }
    }

    /// How to talk to a worker or an executor, each of which makes its own certificate.
    pub fn worker_privacy(&self) -> Privacy {
        if self.tls { Privacy::Tls(None) } else { Privacy::Plain }
    }

    /// Reads the file. A missing one is [`ErrorKind::NotFound`].
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let shown = path.display();
        let invalid = |why: &dyn std::fmt::Display| {
            let remedy = "use the file that `callsheet scheduler` wrote, unchanged";
            Error::new(ErrorKind::Invalid, format!("{shown} is not a connection file ({why}); {remedy}"))
        };
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Error::new(
                ErrorKind::NotFound,
                format!(
                    "there is no connection file at {shown}; start a scheduler with `callsheet scheduler`, \
                     or name its file with --scheduler-file or {PATH_VARIABLE}"
                ),
            ),
            _ => Error::from(error).context(format!("cannot read the connection file {shown}")),
        };
        let metadata = fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() > FILE_BYTES_MAX {
            return Err(invalid(&"it is not a regular file of under 1 MiB"));
        }
        let bytes = fs::read(path).map_err(unreadable)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        if json.starts_with(&[0xff, 0xfe]) || json.starts_with(&[0xfe, 0xff]) {
            return Err(invalid(&"it was saved as UTF-16, not UTF-8"));
        }
        let Versioned { version } = serde_json::from_slice(json).map_err(|error| invalid(&error))?;
        if version > FORMAT_VERSION {
            let message = format!(
                "{shown} has format version {version}, and this program reads up to {FORMAT_VERSION}; upgrade callsheet"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let file: Self = serde_json::from_slice(json).map_err(|error| invalid(&error))?;
        if file.addresses.is_empty() { Err(invalid(&"it lists no address")) } else { Ok(file) }
    }

    /// Writes the file in one step, readable by its owner alone.
    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || -> io::Result<()> {
            let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(|error| {
            let path = path.display();
            let message = format!("cannot write the connection file {path}: {error}; choose another --scheduler-file");
            Error::new(ErrorKind::Io, message)
        })
    }
}

/// The secret that the environment gives, if it gives one.
pub fn secret_from_environment() -> Result<Option<Secret>> {
    let malformed = || {
        let message = format!(
            "{TOKEN_VARIABLE} must be 64 hexadecimal digits: the `secret` in the scheduler's connection file, \
             or for a new cluster the output of `openssl rand -hex 32`"
        );
        Error::new(ErrorKind::Invalid, message)
    };
    let token = env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty());
    token.map(|token| Secret::parse(token.to_string_lossy().trim()).ok_or_else(malformed)).transpose()
}

/// The file that the environment names, if it names one.
pub fn path_from_environment() -> Option<PathBuf> {
    env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The file in the user's state folder.
pub fn default_path() -> Result<PathBuf> {
    Ok(state_folder().map_err(|error| error.context("pass --scheduler-file"))?.join("scheduler.json"))
}

/// Where callsheet keeps a user's files, unless it is told otherwise.
pub fn state_folder() -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let state = state.or_else(|| env::home_dir().map(|home| home.join(".local/state")));
    let homeless = || Error::new(ErrorKind::NotFound, "there is no home folder, and XDG_STATE_HOME is not set");
    Ok(state.ok_or_else(homeless)?.join("callsheet"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/connection-v1.json");

    #[test]
    fn a_file_of_version_1_is_read_and_written_the_same() {
        let file = ConnectionFile::read(Path::new(FIXTURE)).unwrap();
        assert_eq!(serde_json::to_string_pretty(&file).unwrap(), fs::read_to_string(FIXTURE).unwrap().trim_end());
    }
}
