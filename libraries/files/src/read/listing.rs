//! Turns a file, a folder, a pattern or a pipe into a list of files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use callsheet::{Error, ErrorKind, Result};
use tempfile::{NamedTempFile, TempPath};

use crate::disk::cannot;
use crate::invalid;

/// Folders within folders, which also ends a circle of links.
const DEPTH_MAX: usize = 32;
const TABLE_EXTENSIONS: [&str; 10] = ["csv", "tsv", "tab", "libsvm", "svm", "mtx", "npy", "parquet", "pq", "records"];

/// The files that a path stands for, in the order of their names, with `part-2` before `part-10`.
pub(crate) fn files(path: &Path, notes: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => {
            walk(path, 0, &mut found)?;
            keep_tables(&mut found, notes);
        }
        Ok(_) => found.push(path.to_owned()),
        Err(error) => {
            let pattern = path.to_str().filter(|text| text.contains(['*', '?', '[']));
            let pattern = pattern.ok_or_else(|| cannot("read", path, &error))?;
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let matches = glob::glob_with(pattern, options);
            for entry in matches.map_err(|error| invalid(format!("`{pattern}` is no file or pattern: {error}")))? {
                let entry = entry.map_err(|error| cannot("list", error.path(), error.error()))?;
                if entry.is_dir() { walk(&entry, 0, &mut found)? } else { found.push(entry) }
            }
        }
    }
    if found.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("there are no files in or matching {}", path.display())));
    }
    found.sort_by_cached_key(|path| (natural_key(path), path.clone()));
    found.dedup();
    Ok(found)
}

fn walk(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    if depth > DEPTH_MAX {
        return Err(invalid(format!("{} is over {DEPTH_MAX} folders deep; is a link circular?", folder.display())));
    }
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    for entry in entries.map_err(|error| cannot("list", folder, &error))? {
        // Such are hidden files, the markers of Spark and the locks of Excel.
        if [&b"."[..], b"_", b"~$"].iter().any(|mark| entry.file_name().as_encoded_bytes().starts_with(mark)) {
            continue;
        }
        let path = entry.path();
        if path.is_dir() { walk(&path, depth + 1, found)? } else { found.push(path) }
    }
    Ok(())
}

/// In small letters, and without any `.gz`.
pub(super) fn extension(name: &str) -> String {
    let name = name.to_lowercase();
    Path::new(name.trim_end_matches(".gz")).extension().unwrap_or_default().to_string_lossy().into_owned()
}

/// Where some files are named as tables, the others are taken for a README and the like.
fn keep_tables(found: &mut Vec<PathBuf>, notes: &mut Vec<String>) {
    let is_table = |path: &PathBuf| TABLE_EXTENSIONS.contains(&extension(&path.to_string_lossy()).as_str());
    if found.iter().any(is_table) {
        let mut others: Vec<_> = found.extract_if(.., |path| !is_table(path)).collect();
        others.sort();
        if !others.is_empty() {
            let names = super::listed(others.iter().map(|path| path.display()));
            notes.push(format!("left out files that are not named as tables: {names}"));
        }
    }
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
    let mut input: Box<dyn Read> = match fs::metadata(path) {
        _ if path == Path::new("-") => Box::new(io::stdin()),
        Ok(metadata) if !metadata.is_file() && !metadata.is_dir() => {
            Box::new(File::open(path).map_err(|error| cannot("read", path, &error))?)
        }
        _ => return Ok(None),
    };
    let copy =
        NamedTempFile::with_prefix("callsheet-").and_then(|mut file| io::copy(&mut input, &mut file).map(|_| file));
    Ok(Some(copy.map_err(|error| cannot("keep a temporary copy of", path, &error))?.into_temp_path()))
}
