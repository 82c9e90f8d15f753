//! An actor's backup in an object store, where nothing can be appended or locked.
//!
//! The file of a [folder on disk](crate::backup_folder) is kept in pieces, named `TERM.SERIAL.START-END.backup` by the
//! offsets that they cover. Each snapshot has a new serial, so a request that arrives late replaces nothing newer.
//! Terms are fenced as on disk, which needs a store whose listings show every finished write.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use callsheet_protocol::messages::{Logged, Snapshot};
use callsheet_storage::{Bytes, Entry, store};

use crate::backup_folder::{extend_backup, start_backup};

/// Every write lists the folder, so small pieces are joined when they are this many, or this large together.
const LOOSE_PIECES_MAX: usize = 32;
const LOOSE_BYTES_MAX: usize = 1 << 20;

struct Piece {
    /// The term, and the serial of its snapshot.
    file: (u32, u64),
    /// Empty for a fence.
    span: Range<u64>,
    entry: Entry,
}

fn pieces(folder: &Path) -> io::Result<Vec<Piece>> {
    let parse = |entry: Entry| {
        let (file, span) = match entry.path.file_name()?.to_str()?.split(['.', '-']).collect::<Vec<_>>()[..] {
            [term, "fence"] => ((term.parse().ok()?, 0), 0..0),
            [term, serial, start, end, "backup"] => {
                ((term.parse().ok()?, serial.parse().ok()?), start.parse().ok()?..end.parse().ok()?)
            }
            _ => return None,
        };
        Some(Piece { file, span, entry })
    };
    Ok(store::list(&[folder.to_owned()])?.into_iter().filter_map(parse).collect())
}

/// The pieces of the newest file, by their starts, and the longest first.
fn newest(folder: &Path) -> io::Result<Vec<Piece>> {
    let mut pieces = pieces(folder)?;
    pieces.retain(|piece| !piece.span.is_empty());
    let newest = pieces.iter().filter(|piece| piece.span.start == 0).map(|piece| piece.file).max();
    let newest = newest.ok_or(io::ErrorKind::NotFound)?;
    pieces.retain(|piece| piece.file == newest);
    pieces.sort_by_key(|piece| (piece.span.start, u64::MAX - piece.span.end));
    Ok(pieces)
}

pub(crate) fn last_written(folder: &Path) -> io::Result<SystemTime> {
    Ok(newest(folder)?.iter().map(|piece| piece.entry.modified).max().unwrap_or(SystemTime::UNIX_EPOCH))
}

pub(crate) fn fence(folder: &Path, term: u32) -> io::Result<()> {
    store::write(&folder.join(format!("{term}.fence")), Bytes::new())
}

/// The newest file, with its length. If a piece is missing, the checksums of the next show that.
pub(crate) fn read(folder: &Path) -> io::Result<(Box<dyn Read>, u64)> {
    let (mut pieces, mut end) = (newest(folder)?, 0);
    pieces.retain(|piece| (piece.span.start >= end).then(|| end = piece.span.end).is_some());
    let entries = pieces.iter().map(|piece| &piece.entry);
    let requests: Vec<_> = entries.map(|own| (own.path.as_path(), &own.stamp, 0..own.stamp.length)).collect();
    let file = store::read(&requests)?.concat();
    let length = file.len() as u64;
    Ok((Box::new(io::Cursor::new(file)), length))
}

pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    store::remove(&pieces(folder)?.into_iter().map(|piece| piece.entry.path).collect::<Vec<_>>())
}

/// Writes the backup of one term.
pub(crate) struct Writer {
    folder: PathBuf,
    file: (u32, u64),
    /// Zero until there is a snapshot.
    length: u64,
    /// The end of the file, as far as it may still be joined into one piece, and the number of its pieces.
    loose: (Vec<u8>, usize),
}

impl Writer {
    pub fn open(folder: &Path, term: u32) -> io::Result<Self> {
        let serial = pieces(folder)?.iter().map(|piece| piece.file.1).max().unwrap_or(0);
        Ok(Self { folder: folder.to_owned(), file: (term, serial), length: 0, loose: Default::default() })
    }

    /// Returns once the store has all, and says whether it counts: not if a later term has taken over.
    pub fn write(&mut self, snapshot: Option<&Snapshot>, entries: &[Logged]) -> io::Result<bool> {
        let mut bytes = Vec::new();
        if let Some(snapshot) = snapshot {
            let length = start_backup(&mut bytes, snapshot)?;
            self.length = extend_backup(&mut bytes, length, entries)?;
            (self.file.1, self.loose) = (self.file.1 + 1, Default::default());
        } else if self.length > 0 {
            self.length = extend_backup(&mut bytes, self.length, entries)?;
            bytes = self.joined(bytes);
        }
        let (written, (term, serial)) = (self.length - bytes.len() as u64..self.length, self.file);
        if !written.is_empty() {
            let name = format!("{term}.{serial}.{}-{}.backup", written.start, written.end);
            store::write(&self.folder.join(name), bytes.into())?;
        }
        let pieces = pieces(&self.folder)?;
        if pieces.iter().any(|piece| piece.file.0 > term) {
            return Ok(false);
        }
        if self.length > 0 && !pieces.iter().any(|piece| piece.file == self.file && piece.span.start == 0) {
            return Err(io::Error::other("its snapshot has been deleted, perhaps by a restore in another cluster"));
        }
        let is_covered = |piece: &Piece| written.contains(&piece.span.start) && piece.span != written;
        let is_outdated = |piece: &Piece| piece.file < self.file || (piece.file == self.file && is_covered(piece));
        // Its own fence is needed until it has a piece. What is left now is tried again at the next write.
        let outdated = pieces.into_iter().filter(|piece| self.length > 0 && is_outdated(piece));
        let _ = store::remove(&outdated.map(|piece| piece.entry.path).collect::<Vec<_>>());
        Ok(true)
    }

    /// What to write for these new bytes: themselves, or now and then all the loose ones.
    fn joined(&mut self, new: Vec<u8>) -> Vec<u8> {
        let (bytes, count) = &mut self.loose;
        bytes.extend(&new);
        *count += 1;
        if bytes.len() >= LOOSE_BYTES_MAX {
            return std::mem::take(&mut self.loose).0;
        }
        if count.is_multiple_of(LOOSE_PIECES_MAX) { bytes.clone() } else { new }
    }
}
