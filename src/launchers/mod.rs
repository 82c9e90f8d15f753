//! Starts clusters that outlive the command which starts them, and stops them again.
//!
//! A record beside the connection file says what was started. It is written first, so that `callsheet down` can also
//! clear up after a start that was interrupted.

pub mod agent;
mod detached;
pub mod slurm;
pub mod ssh;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use callsheet_protocol::connection_file::ConnectionFile;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Client, Error, ErrorKind, Result};

const FORMAT_VERSION: u32 = 1;

/// A cluster that `callsheet up` has started.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Names its folder on each host, and its Slurm jobs.
    pub id: String,
    pub site: Site,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Site {
    Ssh(ssh::Hosts),
    Slurm { host: String, folder: PathBuf },
}

impl Launch {
    pub fn new_id() -> String {
        uuid::Uuid::new_v4().simple().to_string()[..12].to_owned()
    }

    fn path(scheduler_file: &Path) -> PathBuf {
        scheduler_file.with_added_extension("launch")
    }

    pub fn read(scheduler_file: &Path) -> Result<Self> {
        load(&Self::path(scheduler_file)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::new(
                ErrorKind::NotFound,
                format!(
                    "`callsheet up` has started no cluster for {}; name the --scheduler-file that it was given",
                    scheduler_file.display()
                ),
            ),
            _ => error,
        })
    }

    /// Runs `start`, and stops whatever it has started if it fails.
    pub fn start(&self, scheduler_file: &Path, start: impl FnOnce() -> Result<ConnectionFile>) -> Result<()> {
        check_free(scheduler_file)?;
        store(&Self::path(scheduler_file), self)?;
        start().and_then(|file| file.write(scheduler_file)).inspect_err(|_| {
            // A host that could not be started is unlikely to be stopped either.
            let _ = self.stop_daemons();
            let _ = fs::remove_file(Self::path(scheduler_file));
        })
    }

    /// Unless it is forced, the record stays when something could not be stopped.
    pub fn stop(&self, scheduler_file: &Path, is_forced: bool) -> Result<()> {
        match self.stop_daemons() {
            Err(error) if is_forced => tracing::warn!("{error}"),
            Err(error) => {
                return Err(Error::new(error.kind(), format!("{error}\nTry again, or forget it with --force.")));
            }
            Ok(()) => {}
        }
        if Client::connect(scheduler_file).is_err() {
            let _ = fs::remove_file(scheduler_file);
        }
        match fs::remove_file(Self::path(scheduler_file)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn stop_daemons(&self) -> Result<()> {
        match &self.site {
            Site::Ssh(hosts) => hosts.stop(&self.id),
            Site::Slurm { host, folder } => slurm::stop(&self.id, host, folder),
        }
    }
}

fn check_free(scheduler_file: &Path) -> Result<()> {
    let shown = scheduler_file.display();
    let why = match ConnectionFile::read(scheduler_file) {
        _ if Launch::path(scheduler_file).exists() => format!("a cluster is up for {shown}; run `callsheet down`"),
        Ok(_) if Client::connect(scheduler_file).is_ok() => format!("{shown} belongs to a running scheduler; stop it"),
        Err(error) if error.kind() == ErrorKind::Io => return Err(error),
        Err(error) if error.kind() != ErrorKind::NotFound => format!("{shown} is not a connection file; delete it"),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Invalid, format!("{why}, or choose another --scheduler-file")))
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

fn encode(contents: &impl Serialize) -> Result<String> {
    serde_json::to_string(&Versioned { version: FORMAT_VERSION, contents }).map_err(Error::other)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |error: serde_json::Error| Error::new(ErrorKind::Invalid, format!("it is damaged ({error})"));
    let Versioned { version, contents } =
        serde_json::from_slice::<Versioned<serde_json::Value>>(bytes).map_err(damaged)?;
    if version != FORMAT_VERSION {
        let message = format!("it has format version {version}, not {FORMAT_VERSION}; use one release of callsheet");
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    serde_json::from_value(contents).map_err(damaged)
}

/// Writes in one step.
fn store(path: &Path, contents: &impl Serialize) -> Result<()> {
    let write = || -> Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        detached::make_private_folder(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", encode(contents)?)?;
        file.persist(&path).map(drop).map_err(|failure| failure.error.into())
    };
    write().map_err(|error| error.context(format!("cannot write {}", path.display())))
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let kind =
        |error: &io::Error| if error.kind() == io::ErrorKind::NotFound { ErrorKind::NotFound } else { ErrorKind::Io };
    let bytes = fs::read(path).map_err(|error| Error::new(kind(&error), error.to_string()));
    bytes.and_then(|bytes| decode(&bytes)).map_err(|error| error.context(format!("cannot read {}", path.display())))
}

pub fn text(word: impl Into<OsString>) -> Result<String> {
    let unusable = |word: OsString| format!("{} is not UTF-8; use another path", word.display());
    word.into().into_string().map_err(|word| Error::new(ErrorKind::Invalid, unusable(word)))
}

/// A line that a shell splits into exactly these words.
fn quote(words: impl IntoIterator<Item: AsRef<str>>) -> String {
    let quote_one = |word: &str| {
        let is_plain =
            |c: char| c.is_ascii_alphanumeric() || "-_./:,@".contains(c) || c == '=' && word.starts_with('-');
        if !word.is_empty() && word.chars().all(is_plain) {
            word.to_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.into_iter().map(|word| quote_one(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// The end of what a program has printed, for an error's text.
fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(8)..].join("\n  ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_gets_words_as_text() {
        let words = ["", "a b", "it's", "$(echo x)", "`echo x`", "a;b", "*", "~", "A=1", "--x=y", "\\", "\"", "a\nb"];
        let line = format!("printf '%s|' {}", quote(words));
        let printed = std::process::Command::new("sh").args(["-c", &line]).output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), words.join("|") + "|");
    }

    #[test]
    fn records_of_version_1_are_read_and_later_ones_refused() {
        let ssh = include_str!("../../tests/fixtures/ssh-v1.launch");
        let slurm = include_str!("../../tests/fixtures/slurm-v1.launch");
        for record in [ssh, slurm] {
            assert_eq!(encode(&decode::<Launch>(record.as_bytes()).unwrap()).unwrap(), record.trim_end());
        }
        let plan = include_str!("../../tests/fixtures/slurm-plan-v1.json");
        assert_eq!(encode(&decode::<slurm::Plan>(plan.as_bytes()).unwrap()).unwrap(), plan.trim_end());
        assert!(decode::<Launch>(br#"{"version":2}"#).unwrap_err().message().contains("format version 2"));
    }
}
