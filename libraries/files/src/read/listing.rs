//! Turns a file, a folder, a pattern or a pipe into a list of files, on disk or in a store.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use callsheet::{Error, ErrorKind, Result};
use callsheet_storage::{Entry, check_url, is_url, store};
use glob::{MatchOptions, Pattern};
use tempfile::{NamedTempFile, TempPath};

use super::input::Input;
use crate::disk::cannot;
use crate::invalid;

/// Folders within folders, which also ends a circle of links.
const DEPTH_MAX: usize = 32;
const TABLE_EXTENSIONS: [&str; 10] = ["csv", "tsv", "tab", "libsvm", "svm", "mtx", "npy", "parquet", "pq", "records"];
const WILDCARDS: [char; 3] = ['*', '?', '['];
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// What a path stands for.
#[derive(Debug)]
pub enum Found {
    /// A file, an object or a pipe.
    One(Input),
    /// The files in a folder and below it.
    Folder(Vec<Input>),
    /// Those that a pattern matches, or that are in a folder which it matches.
    Matches(Vec<Input>),
}

/// What a folder is taken to hold.
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Tables,
    Documents,
}

impl Contents {
    fn passes_over(self, name: &OsStr) -> bool {
        let name = name.to_string_lossy().to_lowercase();
        name.starts_with('.')
            || match self {
                // The markers of Spark, and the locks of Excel.
                Self::Tables => name.starts_with('_') || name.starts_with("~$"),
                Self::Documents => ["thumbs.db", "desktop.ini", "__macosx"].contains(&name.as_str()),
            }
    }
}

/// The files of a table, in the order of their names, with `part-2` before `part-10`.
pub(crate) fn files(path: &Path, notes: &mut Vec<String>) -> Result<Vec<Input>> {
    let mut found = match find(path, Contents::Tables)? {
        Found::One(input) => vec![input],
        Found::Folder(found) => keep_tables(found, notes),
        Found::Matches(found) => found,
    };
    found.sort_by_cached_key(|input| natural_key(&input.path));
    if found.is_empty() { Err(no_files(path)) } else { Ok(found) }
}

/// The files of a corpus, in the order of their names.
pub fn documents(path: &Path) -> Result<Found> {
    find(path, Contents::Documents)
}

fn no_files(path: &Path) -> Error {
    Error::new(ErrorKind::NotFound, format!("there are no files in or matching {}", path.display()))
}

fn find(path: &Path, contents: Contents) -> Result<Found> {
    let mut found = if is_url(path) { find_objects(path, contents)? } else { find_files(path, contents)? };
    if let Found::Folder(inputs) | Found::Matches(inputs) = &mut found {
        inputs.sort_by(|a, b| a.path.cmp(&b.path));
        inputs.dedup_by(|a, b| a.path == b.path);
    }
    if matches!(&found, Found::Matches(inputs) if inputs.is_empty()) { Err(no_files(path)) } else { Ok(found) }
}

fn no_pattern(pattern: &str, error: &glob::PatternError) -> Error {
    invalid(format!("`{pattern}` is no file or pattern: {error}"))
}

fn find_files(path: &Path, contents: Contents) -> Result<Found> {
    let mut found = Vec::new();
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() && path != Path::new("-") => {
            walk(path, contents, 0, &mut found).map(|()| Found::Folder(found))
        }
        Err(error) if path != Path::new("-") => {
            let pattern = path.to_str().filter(|text| text.contains(WILDCARDS));
            let pattern = pattern.ok_or_else(|| cannot("read", path, &error))?;
            for entry in glob::glob_with(pattern, MATCHING).map_err(|error| no_pattern(pattern, &error))? {
                let entry = entry.map_err(|error| cannot("list", error.path(), error.error()))?;
                if entry.is_dir() { walk(&entry, contents, 0, &mut found)? } else { found.push(Input::new(entry)) }
            }
            Ok(Found::Matches(found))
        }
        _ => Ok(Found::One(Input::new(path))),
    }
}

fn walk(folder: &Path, contents: Contents, depth: usize, found: &mut Vec<Input>) -> Result<()> {
    if depth > DEPTH_MAX {
        return Err(invalid(format!("{} is over {DEPTH_MAX} folders deep; is a link circular?", folder.display())));
    }
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    for entry in entries.map_err(|error| cannot("list", folder, &error))? {
        let (path, takes_all) = (entry.path(), contents == Contents::Tables);
        if contents.passes_over(&entry.file_name()) {
            continue;
        }
        // Among documents, links to folders and what is no plain file are left out.
        if path.is_dir() && (takes_all || !path.is_symlink()) {
            walk(&path, contents, depth + 1, found)?;
        } else if takes_all || path.is_file() {
            found.push(Input::new(path));
        }
    }
    Ok(())
}

fn find_objects(path: &Path, contents: Contents) -> Result<Found> {
    let (url, unreadable) = (path.to_string_lossy(), |error| cannot("read", path, &error));
    check_url(path).map_err(unreadable)?;
    let (itself, wildcard) = (store::stat(path), url.find(WILDCARDS));
    let may_be_more = match &itself {
        // Some stores show a folder as an empty object.
        Ok(entry) => entry.stamp.length == 0,
        // Who may read only some keys is refused the others, whether they exist or not.
        Err(error) => matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied),
    };
    if may_be_more && !url.starts_with("http") {
        let base = url[..wildcard.unwrap_or(0)].rsplit_once('/').map_or(&*url, |(base, _)| base).trim_end_matches('/');
        let rest = url[base.len()..].trim_matches('/');
        let pattern = wildcard.map(|_| Pattern::new(rest)).transpose().map_err(|error| no_pattern(&url, &error))?;
        let is_taken = |entry: &Entry| {
            let mut names = entry.path.strip_prefix(base).unwrap_or(&entry.path).ancestors();
            let is_named = |name: &Path| pattern.as_ref().is_some_and(|own| own.matches_path_with(name, MATCHING));
            let is_hidden = |name: &Path| name.file_name().is_some_and(|name| contents.passes_over(name));
            // From the object upwards, it must be matched before a hidden name comes.
            names.find(|name| is_named(name) || is_hidden(name)).map_or(pattern.is_none(), is_named)
        };
        let found: Vec<Input> = candidates(Path::new(base), rest)
            .map_err(unreadable)?
            .into_iter()
            .filter(is_taken)
            .map(Input::from)
            .collect();
        match wildcard {
            Some(_) if !found.is_empty() || itself.is_err() => return Ok(Found::Matches(found)),
            None if !found.is_empty() => return Ok(Found::Folder(found)),
            None if itself.is_err() => return Err(no_files(path)),
            _ => {}
        }
    }
    Ok(Found::One(itself.map_err(unreadable)?.into()))
}

/// The objects below a folder, less those that the first name in a pattern rules out.
fn candidates(folder: &Path, pattern: &str) -> io::Result<Vec<Entry>> {
    let first = pattern.split('/').next().filter(|first| !matches!(*first, "" | "*" | "**"));
    let Some(first) = first.and_then(|first| Pattern::new(first).ok()) else {
        return store::list(&[folder.to_owned()]);
    };
    let (mut objects, mut folders): (_, Vec<PathBuf>) = store::children(folder)?;
    folders.retain(|folder| folder.file_name().is_some_and(|name| first.matches_path(name.as_ref())));
    objects.extend(store::list(&folders)?);
    Ok(objects)
}

/// In small letters, and without any `.gz`.
pub(super) fn extension(name: &str) -> String {
    let name = name.to_lowercase();
    Path::new(name.trim_end_matches(".gz")).extension().unwrap_or_default().to_string_lossy().into_owned()
}

/// Where some files are named as tables, the others are taken for a README and the like.
fn keep_tables(found: Vec<Input>, notes: &mut Vec<String>) -> Vec<Input> {
    let is_table = |input: &Input| TABLE_EXTENSIONS.contains(&extension(&input.name()).as_str());
    let (tables, others): (Vec<_>, Vec<_>) = found.into_iter().partition(is_table);
    if tables.is_empty() {
        return others;
    }
    if !others.is_empty() {
        let names = super::listed(others.iter().map(Input::name));
        notes.push(format!("left out files that are not named as tables: {names}"));
    }
    tables
}

fn natural_key(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let key = |run: &[u8]| match run[0] {
        b'0'..=b'9' => {
            let digits: Vec<u8> = run.iter().copied().skip_while(|&digit| digit == b'0').collect();
            (digits.len(), digits)
        }
        _ => (usize::MAX, run.to_vec()),
    };
    runs.map(key).collect()
}

/// Copies standard input or a pipe to a temporary file, since a table is read more than once.
pub(super) fn spool(path: &Path) -> Result<Option<TempPath>> {
    if path != Path::new("-") && !fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()) {
        return Ok(None);
    }
    let mut input = Input::new(path).bytes().map_err(|error| cannot("read", path, &error))?;
    let copy =
        NamedTempFile::with_prefix("callsheet-").and_then(|mut file| io::copy(&mut input, &mut file).map(|_| file));
    Ok(Some(copy.map_err(|error| cannot("keep a temporary copy of", path, &error))?.into_temp_path()))
}
