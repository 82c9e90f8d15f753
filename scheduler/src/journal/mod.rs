//! The file that lets a cluster outlive its scheduler.
//!
//! It is a [block file](callsheet_protocol::block_file) with one block of [records](record) for each turn, written
//! before any of that turn's messages leave. So the death of the process loses nothing. The disk is waited for on
//! another thread, and peers keep what they have sent until then, so the death of the machine loses little. A
//! temporary journal need not outlast the machine, and never waits for the disk.

mod image;
pub mod record;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytesize::ByteSize;
use callsheet_protocol::block_file::{Format, Next, Reader, write_block};
use callsheet_protocol::{Error, ErrorKind, Result};
pub use image::{Extent, Image};
pub(crate) use image::{Member, StoredActor, StoredTask};

/// The journal's format.
pub const FORMAT: Format = Format { name: "scheduler's journal", magic: b"callsheet jrnl\r\n", version: 2 };
/// It is compacted when it is longer than this, and three times as long as it was after the last time.
const COMPACTED_BYTES_MIN: u64 = 16 << 20;
/// Every cluster has a temporary one, so that trades some space, and time at a restart, for fewer compactions.
const TEMPORARY_COMPACTED_BYTES_MIN: u64 = 64 << 20;
const GROWTH_MAX: u64 = 3;
/// Nor is it compacted below this for each task that the scheduler holds. A compaction has a copy of each in memory,
/// and would drop little.
const COMPACTED_BYTES_PER_TASK_MIN: u64 = 128;
const BLOCK_BYTES: usize = 256 << 10;

pub(crate) struct Journal {
    path: PathBuf,
    is_durable: bool,
    file: Arc<File>,
    length: u64,
    compacted_length: u64,
    synced_length: u64,
    syncing: Option<JoinHandle<io::Result<()>>>,
    /// How much of the file a thread is compacting.
    compacting: Option<(u64, JoinHandle<io::Result<File>>)>,
}

/// It holds users' code and arguments, so only its owner may read it.
fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("new")
}

fn put_in_place(file: &File, draft: &Path, path: &Path, is_durable: bool) -> io::Result<()> {
    if !is_durable {
        return fs::rename(draft, path);
    }
    file.sync_data()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Writes an image as a whole journal.
pub fn write_image(image: Image, sink: impl Write) -> io::Result<()> {
    let (mut sink, mut block) = (BufWriter::new(sink), Vec::new());
    let mut length = FORMAT.write_header(&mut sink)?;
    image.rewrite(|record| {
        record.encode(&mut block);
        if block.len() >= BLOCK_BYTES {
            length = write_block(&mut sink, length, &std::mem::take(&mut block))?;
        }
        Ok(())
    })?;
    write_block(&mut sink, length, &block)?;
    sink.flush()
}

impl Journal {
    /// Opens or makes the file. It also returns what it holds, and what had to be dropped of it.
    pub fn open(path: &Path, is_durable: bool) -> Result<(Self, Image, Option<String>)> {
        let remedy = "to start an empty cluster instead, move it away";
        Self::try_open(path, is_durable).map_err(|error| match error.kind() {
            ErrorKind::Invalid if is_durable => {
                Error::new(ErrorKind::Invalid, format!("cannot use {}: {error}; {remedy}", path.display()))
            }
            _ => error.context(format!("cannot use {}", path.display())),
        })
    }

    fn try_open(path: &Path, is_durable: bool) -> Result<(Self, Image, Option<String>)> {
        let draft = draft_of(path);
        // A crash in mid-compaction leaves one.
        let _ = fs::remove_file(&draft);
        if !path.try_exists()? || path.metadata()?.len() == 0 {
            let file = create(&draft)?;
            FORMAT.write_header(&file)?;
            put_in_place(&file, &draft, path, is_durable)?;
        }
        let mut file = File::options().read(true).write(true).open(path)?;
        let whole = file.metadata()?.len();
        let (image, Extent { bytes: length, is_damaged }) =
            Image::read(BufReader::with_capacity(BLOCK_BYTES, &file), whole)?;
        let dropped = format!(
            "the last {} of {}, after byte {length}, were dropped",
            ByteSize(whole - length).display().si(),
            path.display()
        );
        let loss = if is_damaged {
            let copy = path.with_extension("damaged");
            fs::copy(path, &copy)?;
            Some(format!("{dropped}: they are damaged, and {} has them", copy.display()))
        } else {
            (length < whole).then(|| format!("{dropped}: they are an unfinished write"))
        };
        file.set_len(length)?;
        // Each version only adds kinds of record, so an older file needs nothing but the new number.
        file.rewind()?;
        FORMAT.write_header(&file)?;
        file.seek(SeekFrom::End(0))?;
        let (path, file) = (path.to_owned(), Arc::new(file));
        Ok((
            Self {
                path,
                is_durable,
                file,
                length,
                compacted_length: 0,
                synced_length: 0,
                syncing: None,
                compacting: None,
            },
            image,
            loss,
        ))
    }

    /// Adds a turn's records. With `waits`, it returns only when the whole of a durable file is on the disk.
    pub fn append(&mut self, block: &[u8], waits: bool) -> Result<()> {
        let mut append = || {
            if !block.is_empty() {
                self.length = write_block(&*self.file, self.length, block)?;
            }
            if waits && self.is_durable { self.file.sync_data() } else { Ok(()) }
        };
        append().map_err(|error| self.failure(&error))
    }

    /// Whether all that was written before the last time that this said yes is on the disk.
    pub fn sync_in_background(&mut self) -> Result<bool> {
        if let Some(finished) = self.syncing.take_if(|syncing| syncing.is_finished()) {
            finish(finished).map_err(|error| self.failure(&error))?;
        }
        let is_idle = self.syncing.is_none();
        if is_idle && self.is_durable && std::mem::replace(&mut self.synced_length, self.length) != self.length {
            let file = Arc::clone(&self.file);
            self.syncing = Some(thread::Builder::new().spawn(move || file.sync_data())?);
        }
        Ok(is_idle)
    }

    /// For a cluster that has been shut down, and for a temporary journal that has fallen behind.
    pub fn erase(&self) -> Result<()> {
        // This works even where the folder has become unwritable.
        let _ = self.file.set_len(0);
        let _ = fs::remove_file(draft_of(&self.path));
        fs::remove_file(&self.path)
            .map_err(|error| Error::from(error).context(format!("cannot delete {}", self.path.display())))
    }

    fn failure(&self, error: &io::Error) -> Error {
        let remedy = "; nothing acknowledged is lost, so free some space and start the scheduler again";
        let remedy = if self.is_durable { remedy } else { "" };
        Error::new(ErrorKind::Io, format!("cannot write to {}: {error}{remedy}", self.path.display()))
    }

    /// Another thread adds up the file as it stands, so scheduling pauses only to copy what has come since.
    pub fn compact_if_due(&mut self, tasks: usize) -> Result<()> {
        self.try_compact_if_due(tasks).map_err(|error| self.failure(&error))
    }

    fn try_compact_if_due(&mut self, tasks: usize) -> io::Result<()> {
        if let Some((taken_in, finished)) = self.compacting.take_if(|(_, thread)| thread.is_finished()) {
            let draft = draft_of(&self.path);
            match finish(finished).and_then(|file| self.complete(file, taken_in)) {
                Ok((mut file, image_length)) => {
                    put_in_place(&file, &draft, &self.path, self.is_durable)?;
                    (self.length, self.file) = (file.stream_position()?, Arc::new(file));
                    // What came meanwhile has not been compacted, and must not put off the next time.
                    (self.synced_length, self.compacted_length) = (self.length, image_length);
                }
                Err(error) => {
                    tracing::warn!("cannot compact {}: {error}", self.path.display());
                    let _ = fs::remove_file(draft);
                    self.compacted_length = self.length;
                }
            }
        }
        let least = if self.is_durable { COMPACTED_BYTES_MIN } else { TEMPORARY_COMPACTED_BYTES_MIN };
        let least = least.max(COMPACTED_BYTES_PER_TASK_MIN * tasks as u64);
        if self.compacting.is_none() && self.length > least.max(GROWTH_MAX * self.compacted_length) {
            let (path, length, is_durable) = (self.path.clone(), self.length, self.is_durable);
            // Made here, so that the thread cannot make it after the journal has been erased.
            let draft = create(&draft_of(&path));
            let thread = thread::Builder::new().spawn(move || compact(&path, length, draft?, is_durable))?;
            self.compacting = Some((length, thread));
        }
        Ok(())
    }

    /// Adds what has come since `taken_in`, and says how long the file was without that.
    fn complete(&self, mut compacted: File, taken_in: u64) -> io::Result<(File, u64)> {
        let mut old = File::open(&self.path)?;
        old.seek(SeekFrom::Start(taken_in))?;
        let image_length = compacted.stream_position()?;
        let mut blocks = Reader::within(BufReader::with_capacity(BLOCK_BYTES, old), taken_in..self.length);
        let (mut sink, mut length) = (BufWriter::with_capacity(BLOCK_BYTES, compacted), image_length);
        loop {
            match blocks.next_block()? {
                Next::Block(block) => length = write_block(&mut sink, length, &block)?,
                Next::End => return Ok((sink.into_inner()?, image_length)),
                _ => return Err(io::Error::other(format!("it is damaged after byte {}", blocks.offset()))),
            }
        }
    }
}

fn finish<T>(thread: JoinHandle<io::Result<T>>) -> io::Result<T> {
    thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
}

fn compact(path: &Path, length: u64, draft: File, is_durable: bool) -> io::Result<File> {
    let (image, extent) =
        Image::read(BufReader::with_capacity(BLOCK_BYTES, File::open(path)?), length).map_err(io::Error::other)?;
    if extent.bytes != length {
        return Err(io::Error::other(format!("it is damaged after byte {}", extent.bytes)));
    }
    write_image(image, &draft)?;
    if is_durable { draft.sync_data().map(|()| draft) } else { Ok(draft) }
}

#[cfg(test)]
mod tests {
    use super::record::Record;
    use super::*;

    #[test]
    fn what_arrives_during_a_compaction_is_kept_and_then_compacted_too() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let (mut journal, ..) = Journal::open(&path, true).unwrap();
        let broadcast = |name: &str, bytes: u64| {
            let mut block = Vec::new();
            Record::BroadcastGone("x".repeat(bytes as usize)).encode(&mut block);
            Record::Broadcast(name.to_owned(), vec![1].into()).encode(&mut block);
            block
        };
        journal.append(&broadcast("before", COMPACTED_BYTES_MIN), false).unwrap();
        journal.compact_if_due(0).unwrap();
        let held_back = journal.compacting.take();
        journal.length =
            write_block(&*journal.file, journal.length, &broadcast("during", COMPACTED_BYTES_MIN)).unwrap();
        journal.compacting = held_back;
        while journal.compacting.is_some() {
            thread::yield_now();
            journal.compact_if_due(0).unwrap();
        }
        assert!(journal.length < 1000, "{} bytes", journal.length);
        let (_, image, loss) = Journal::open(&path, true).unwrap();
        assert!(loss.is_none() && image.broadcasts.iter().map(|(name, _)| name).eq(["before", "during"]));
    }

    #[test]
    fn a_journal_that_is_short_for_its_tasks_is_compacted_only_when_they_have_gone() {
        let (folder, mut block) = (tempfile::tempdir().unwrap(), Vec::new());
        let (mut journal, ..) = Journal::open(&folder.path().join("journal"), true).unwrap();
        Record::BroadcastGone("x".repeat(COMPACTED_BYTES_MIN as usize)).encode(&mut block);
        journal.append(&block, false).unwrap();
        journal.compact_if_due(500_000).unwrap();
        assert!(journal.compacting.is_none());
        journal.compact_if_due(50_000).unwrap();
        finish(journal.compacting.take().unwrap().1).unwrap();
    }

    #[test]
    fn a_journal_of_version_1_is_continued_as_version_2() {
        let (folder, old) =
            (tempfile::tempdir().unwrap(), include_bytes!("../../../tests/fixtures/scheduler-v1.journal"));
        let path = folder.path().join("journal");
        fs::write(&path, old).unwrap();
        let (mut journal, before, _) = Journal::open(&path, true).unwrap();
        let mut block = Vec::new();
        Record::Broadcast("later".to_owned(), vec![1].into()).encode(&mut block);
        journal.append(&block, true).unwrap();
        let (_, after, loss) = Journal::open(&path, true).unwrap();
        assert_eq!(
            (after.tasks.len(), after.broadcasts.len(), loss),
            (before.tasks.len(), before.broadcasts.len() + 1, None)
        );
        let refusal = Format { version: 1, ..FORMAT }.read(File::open(&path).unwrap(), journal.length).err().unwrap();
        assert!(refusal.message().contains("format version 2"), "{refusal}");
    }

    #[test]
    fn neither_a_crash_nor_a_shutdown_leaves_a_draft_behind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let files = || fs::read_dir(folder.path()).unwrap().count();
        drop(Journal::open(&path, true).unwrap());
        fs::write(draft_of(&path), "half a compaction").unwrap();
        let (mut journal, ..) = Journal::open(&path, true).unwrap();
        assert_eq!(files(), 1);

        let mut block = Vec::new();
        Record::BroadcastGone("x".repeat(COMPACTED_BYTES_MIN as usize)).encode(&mut block);
        journal.append(&block, false).unwrap();
        journal.compact_if_due(0).unwrap();
        assert_eq!(files(), 2);
        journal.erase().unwrap();
        let _ = finish(journal.compacting.take().unwrap().1);
        assert_eq!(files(), 0);
    }
}
