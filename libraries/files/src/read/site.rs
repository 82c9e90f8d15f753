//! Decides who reads a table's files: the workers if they all see them, or else this process.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use callsheet::{Client, Data, ErrorKind, Result, Task};

use super::source::{FileId, Piece, Source};

/// A worker that is too busy to say in this time whether it sees the files is taken to be like the others.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Site {
    Here,
    Workers(Client),
}

impl Site {
    pub fn choose(client: &Client, sources: &[Source]) -> Result<Self> {
        // The objects of a table share a bucket, so one stands for all.
        let sources = if sources[0].file.is_object() { &sources[..1] } else { sources };
        let files: Vec<Arc<FileId>> = sources.iter().map(|source| Arc::clone(&source.file)).collect();
        let workers = client.status().wait()?.workers;
        let ask = |client: &Client| client.with_priority(i32::MAX).submit(sees_files, &files);
        let questions: Vec<_> =
            workers.iter().map(|worker| ask(&client.with_other_workers(true).with_workers([&worker.name]))).collect();
        let deadline = Instant::now() + ANSWER_PATIENCE;
        let mut answers = Vec::new();
        for question in questions {
            match question.wait_timeout(deadline.saturating_duration_since(Instant::now())) {
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                answer => answers.push(answer?),
            }
        }
        if answers.is_empty() {
            answers.push(ask(client).wait()?);
        }
        Ok(if answers.contains(&false) { Self::Here } else { Self::Workers(client.clone()) })
    }

    /// Runs a task on each piece, and returns the results in order.
    pub fn run<T, A: Data, R: Data>(&self, task: T, jobs: impl IntoIterator<Item = (Piece, A)>) -> Result<Vec<R>>
    where
        T: Task<Params = (Piece, A), Output = R> + Deref<Target = fn(&Piece, &A) -> Result<R>>,
    {
        match self {
            Self::Here => jobs.into_iter().map(|(piece, argument)| (*task)(&piece, &argument)).collect(),
            Self::Workers(client) => client.gather(client.map(task, jobs)),
        }
    }
}

#[callsheet::task(version = "1")]
fn sees_files(files: Vec<Arc<FileId>>) -> bool {
    files.iter().all(|file| file.is_visible())
}
