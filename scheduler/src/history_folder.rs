//! Keeps jobs that have ended, each in a file of its own, for later schedulers to show.
//!
//! A file has the [layout](callsheet_protocol::block_file) of the journal and two blocks, the job and its logs, in
//! MessagePack with named fields. Nothing waits for the disk: a file that a power cut has damaged is passed over.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use callsheet_protocol::block_file::{Format, Next, write_block};
use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::views::JobLogs;
use callsheet_protocol::{Error, Result};

use crate::telemetry::SavedJob;

const FORMAT: Format = Format { name: "job's history", magic: b"callsheet job   ", version: 1 };
const EXTENSION: &str = "job";
/// Beyond either, the oldest are deleted.
const JOBS_KEPT: usize = 100;
const BYTES_KEPT: u64 = 64 << 20;

pub(crate) struct HistoryFolder {
    queue: SyncSender<Vec<(SavedJob, JobLogs)>>,
    writer: JoinHandle<()>,
}

impl HistoryFolder {
    /// Also gives the jobs that it has, each with its encoded logs.
    pub fn open(folder: PathBuf) -> io::Result<(Self, Vec<(SavedJob, Buffer)>)> {
        let read = |(path, _): &(PathBuf, u64)| {
            read(path).inspect_err(|error| tracing::warn!("passed over {}: {error}", path.display())).ok()
        };
        let jobs = files_in(&folder).iter().filter_map(read).collect();
        let (queue, batches) = mpsc::sync_channel::<Vec<_>>(4);
        let writer = std::thread::Builder::new().name("callsheet-history".into()).spawn(move || {
            let mut has_warned = false;
            for (job, logs) in batches.into_iter().flatten() {
                if let Err(error) = write(&folder, &job, &logs)
                    && !std::mem::replace(&mut has_warned, true)
                {
                    tracing::warn!("cannot keep a job's history in {}: {error}", folder.display());
                }
            }
        })?;
        Ok((Self { queue, writer }, jobs))
    }

    /// They are dropped if the disk is far behind.
    pub fn save(&self, jobs: Vec<(SavedJob, JobLogs)>) {
        if !jobs.is_empty() {
            let _ = self.queue.try_send(jobs);
        }
    }

    /// Saves these too, and waits for all.
    pub fn close(self, jobs: Vec<(SavedJob, JobLogs)>) {
        let _ = self.queue.send(jobs);
        drop(self.queue);
        let _ = self.writer.join();
    }
}

/// With their sizes, newest first.
fn files_in(folder: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let jobs = entries.filter(|entry| entry.path().extension().is_some_and(|it| it == EXTENSION));
    let mut files: Vec<_> = jobs.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    files.sort_by_key(|(_, metadata)| Reverse(metadata.modified().ok()));
    files.into_iter().map(|(path, metadata)| (path, metadata.len())).collect()
}

fn read(path: &Path) -> Result<(SavedJob, Buffer)> {
    let file = File::open(path)?;
    let mut reader = FORMAT.read(BufReader::new(&file), file.metadata()?.len())?;
    let (Next::Block(job), Next::Block(logs)) = (reader.next_block()?, reader.next_block()?) else {
        return Err(Error::other("it is damaged; delete it"));
    };
    Ok((rmp_serde::from_slice(&job).map_err(Error::other)?, logs.into()))
}

fn write(folder: &Path, job: &SavedJob, logs: &JobLogs) -> Result<()> {
    // Not recursive, or it could bring back a temporary folder that has just been deleted.
    let _ = DirBuilder::new().mode(0o700).create(folder);
    let draft = folder.join("new");
    let mut file = File::create(&draft)?;
    let mut length = FORMAT.write_header(&mut file)?;
    for block in [rmp_serde::to_vec_named(job), rmp_serde::to_vec_named(logs)] {
        length = write_block(&mut file, length, &block.map_err(Error::other)?)?;
    }
    fs::rename(draft, folder.join(format!("{}.{EXTENSION}", job.detail.job.id)))?;
    let mut bytes = 0;
    for (place, (path, size)) in files_in(folder).into_iter().enumerate() {
        bytes += size;
        if place >= JOBS_KEPT || bytes > BYTES_KEPT {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
