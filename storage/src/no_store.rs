//! What takes the place of the stores in a build without them.
#![allow(missing_docs)]

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::{Bytes, Entry, Stamp};

fn lacking<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this build lacks the cargo feature `object-stores`"))
}

pub fn stat(_: &Path) -> io::Result<Entry> {
    lacking()
}

pub fn read(_: &[(&Path, &Stamp, Range<u64>)]) -> io::Result<Vec<Bytes>> {
    lacking()
}

pub fn children(_: &Path) -> io::Result<(Vec<Entry>, Vec<PathBuf>)> {
    lacking()
}

pub fn list(_: &[PathBuf]) -> io::Result<Vec<Entry>> {
    lacking()
}

pub fn check_writable(_: &Path) -> io::Result<()> {
    lacking()
}

pub fn write(_: &Path, _: Bytes) -> io::Result<()> {
    lacking()
}

pub fn upload(_: &Path, _: std::fs::File) -> io::Result<()> {
    lacking()
}

pub fn remove(_: &[PathBuf]) -> io::Result<()> {
    lacking()
}
