//! The state and output of every job. Its calls are replayed when it recovers, so callers bring the time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

const JOBS_MAX: usize = 1000;
/// A job's output is cut back to its last half of this.
const OUTPUT_BYTES_MAX: usize = 16 << 20;
const ALL_OUTPUT_BYTES_MAX: usize = 64 << 20;
const PAGE_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Lost,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Starting | Self::Running)
    }
}

/// One job. Times are in seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    pub name: String,
    pub command: Vec<String>,
    pub state: State,
    /// As a shell gives it.
    pub exit_status: Option<u8>,
    /// What else there is to say of its ending.
    pub note: String,
    pub worker: Option<String>,
    pub submitted: f64,
    pub ended: Option<f64>,
    #[serde(default)]
    pub is_group: bool,
}

/// A stretch of a job's output.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub entry: Entry,
    /// It is later than was asked for if the output before it has been dropped.
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Job {
    entry: Entry,
    dropped: u64,
    #[serde(with = "serde_bytes")]
    output: Vec<u8>,
}

impl Job {
    fn keep_last(&mut self, count: usize) {
        let cut = self.output.len().saturating_sub(count);
        self.output = self.output.split_off(cut);
        self.dropped += cut as u64;
    }
}

#[derive(Serialize, Deserialize)]
pub struct Book {
    jobs: BTreeMap<u64, Job>,
    opened: u64,
}

// Journals and backups hold its path and the names of its fields and methods. A new field needs a default.
#[callsheet::actor(version = "1")]
impl Book {
    pub fn new() -> Self {
        Self { jobs: BTreeMap::new(), opened: 0 }
    }

    pub fn open(&mut self, name: String, command: Vec<String>, submitted: f64) -> Result<u64> {
        if self.jobs.len() >= JOBS_MAX {
            let full = || Error::new(ErrorKind::Invalid, format!("{JOBS_MAX} jobs are running; wait, or cancel one"));
            let oldest = self.jobs.values().find(|job| job.entry.state.has_ended()).ok_or_else(full)?.entry.id;
            self.jobs.remove(&oldest);
        }
        self.opened += 1;
        let (id, state, note) = (self.opened, State::Starting, String::new());
        let entry = Entry {
            id,
            name,
            command,
            state,
            exit_status: None,
            note,
            worker: None,
            submitted,
            ended: None,
            is_group: false,
        };
        self.jobs.insert(id, Job { entry, dropped: 0, output: Vec::new() });
        Ok(id)
    }

    /// Says whether the job is still wanted.
    pub fn begin(&mut self, id: u64, worker: String) -> bool {
        let Some(job) = self.unended(id) else { return false };
        (job.entry.state, job.entry.worker) = (State::Running, Some(worker));
        true
    }

    pub fn append(&mut self, id: u64, bytes: Vec<u8>) {
        let Some(job) = self.unended(id) else { return };
        job.output.extend(bytes);
        if job.output.len() > OUTPUT_BYTES_MAX {
            job.keep_last(OUTPUT_BYTES_MAX / 2);
        }
        while self.jobs.values().map(|job| job.output.len()).sum::<usize>() > ALL_OUTPUT_BYTES_MAX {
            let longest = self.jobs.values_mut().max_by_key(|job| job.output.len());
            if let Some(job) = longest {
                job.keep_last(job.output.len() / 2);
            }
        }
    }

    /// The first ending stands.
    pub fn end(&mut self, id: u64, state: State, exit_status: Option<u8>, note: String, time: f64) {
        if let Some(Job { entry, .. }) = self.unended(id) {
            (entry.state, entry.exit_status, entry.note, entry.ended) = (state, exit_status, note, Some(time));
        }
    }

    /// Returns those that are left.
    pub fn clear(&mut self) -> Vec<Entry> {
        self.jobs.retain(|_, job| !job.entry.state.has_ended());
        self.list()
    }

    pub fn list(&self) -> Vec<Entry> {
        self.jobs.values().map(|job| job.entry.clone()).collect()
    }

    pub fn read(&self, id: u64, offset: u64) -> Result<Page> {
        let Job { entry, dropped, output } = self.jobs.get(&id).ok_or_else(|| super::unknown(id))?;
        let from = offset.saturating_sub(*dropped).min(output.len() as u64) as usize;
        let bytes = output[from..output.len().min(from + PAGE_BYTES_MAX)].to_vec();
        Ok(Page { entry: entry.clone(), offset: dropped + from as u64, bytes })
    }

    pub fn open_group(&mut self, name: String, command: Vec<String>, submitted: f64) -> Result<u64> {
        let id = self.open(name, command, submitted)?;
        self.jobs.entry(id).and_modify(|job| job.entry.is_group = true);
        Ok(id)
    }
}

impl Book {
    fn unended(&mut self, id: u64) -> Option<&mut Job> {
        self.jobs.get_mut(&id).filter(|job| !job.entry.state.has_ended())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Actor;

    #[test]
    fn a_book_of_version_1_opens() {
        let entry = Book::entry();
        assert_eq!((entry.identity.name, entry.identity.version), ("callsheet::jobs::book::Book", Some("1")));
        for name in ["open", "begin", "append", "end", "clear"] {
            assert!(entry.methods.iter().any(|method| method.name == name), "{name}");
        }
        let mut book: Book = rmp_serde::from_slice(include_bytes!("../../tests/fixtures/jobs-v1.state")).unwrap();
        let Page { entry, offset, bytes } = book.read(1, 0).unwrap();
        assert_eq!((entry.state, entry.exit_status, offset), (State::Failed, Some(3), 4));
        assert_eq!(bytes, b"loss 0.5\n");
        assert_eq!(book.clear()[0].command, ["python", "score.py"]);
        assert_eq!(book.open(String::new(), Vec::new(), 0.0).unwrap(), 3);
    }

    #[test]
    fn floods_push_out_their_own_output_and_not_that_of_quiet_jobs() {
        let mut book = Book::new();
        let ids = [(); 7].map(|()| book.open(String::new(), Vec::new(), 0.0).unwrap());
        book.append(ids[0], b"quiet".to_vec());
        for id in ids[1..].iter().cycle().take(6 * 5) {
            book.append(*id, vec![b'x'; 4 << 20]);
            assert!(book.jobs.values().map(|job| job.output.len()).sum::<usize>() <= ALL_OUTPUT_BYTES_MAX);
        }
        assert_eq!(book.read(ids[0], 0).unwrap().bytes, b"quiet");
        assert!(book.read(ids[1], 0).unwrap().offset > 0);
        assert_eq!(book.read(ids[1], u64::MAX).unwrap().offset, 20 << 20);
    }

    #[test]
    fn the_oldest_job_that_has_ended_makes_room() {
        let mut book = Book::new();
        let open = |book: &mut Book| book.open(String::new(), Vec::new(), 0.0);
        (0..JOBS_MAX).for_each(|_| _ = open(&mut book).unwrap());
        assert!(open(&mut book).unwrap_err().message().contains("1000 jobs are running"));
        book.end(7, State::Failed, Some(1), String::new(), 0.0);
        assert_eq!(open(&mut book).unwrap(), 1001);
        assert!(book.read(7, 0).is_err() && book.read(1, 0).is_ok());
    }
}
