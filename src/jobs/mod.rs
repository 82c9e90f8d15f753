//! Programs that run on the cluster, and go on when whoever submitted them has gone.
//!
//! The scheduler knows nothing of them. A [`Book`] is a durable named actor with every job's state and output, and
//! each running job has a [`Driver`] actor, which watches its process and writes to the book. A job of
//! several [`Ranks`] has a task in its place.

mod book;
mod bundle;
mod driver;
mod ranks;
mod run;
mod unpacked;

use std::time::{Duration, SystemTime};

pub(crate) use book::{Entry, Page, State};
pub(crate) use bundle::Bundle;
pub(crate) use ranks::Ranks;
pub(crate) use run::{Host, Program};

use self::book::Book;
use self::driver::{Driver, Order};
use crate::{Client, Data, Durability, Error, ErrorKind, Handle, Remote, Result};

const BOOK_NAME: &str = "callsheet-jobs";
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);

fn driver_name(id: u64) -> String {
    format!("callsheet-job-{id}")
}

/// Seconds since 1970.
pub(crate) fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn answer<T: Data>(reply: &Remote<T>) -> Result<T> {
    reply.wait_timeout(ANSWER_PATIENCE).map_err(|error| match error.kind() {
        ErrorKind::TimedOut => Error::new(
            ErrorKind::TimedOut,
            "the list of jobs is kept on a worker, and none answers; `callsheet status` says why",
        ),
        _ => error,
    })
}

/// A cluster's jobs, as a client sees them.
pub(crate) struct Jobs {
    client: Client,
    book: Handle<Book>,
}

impl Jobs {
    /// `None` if nothing has been submitted.
    pub fn find(client: &Client) -> Result<Option<Self>> {
        match client.actor(BOOK_NAME) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            book => Ok(Some(Self { client: client.clone(), book: book? })),
        }
    }

    pub fn find_or_begin(client: &Client) -> Result<Self> {
        if let Some(jobs) = Self::find(client)? {
            return Ok(jobs);
        }
        match Book::spawn_named(&client.with_durability(Durability::Logged), BOOK_NAME) {
            Ok(book) => Ok(Self { client: client.clone(), book }),
            // Another client may have been quicker.
            Err(error) => Self::find(client)?.ok_or(error),
        }
    }

    /// Returns the job's number once it no longer needs this process.
    pub fn submit(&self, name: String, program: Program, bundle: Bundle, worker: Option<&str>) -> Result<u64> {
        let client = self.client.with_workers(worker);
        let (files, contents) = bundle.into_parts();
        let contents = client.scatter(contents);
        client.wait([&contents])?;
        let id = self.book.open(name, program.words.clone(), now()).wait()?;
        let started = Driver::spawn_named(&client, &driver_name(id), Order { id, program, files, contents })
            .and_then(|driver| client.ready(&driver).wait());
        // A job that is over already has taken its actor with it, and keeps the ending that it has.
        if let Err(error) = started {
            self.book.end(id, State::Lost, None::<u8>, error.to_string(), now()).wait()?;
        }
        Ok(id)
    }

    /// The same for a group. Its files are on two workers, since it outlives the death of one.
    pub fn submit_ranks(&self, name: String, program: Program, bundle: Bundle, ranks: Ranks) -> Result<u64> {
        let (files, contents) = bundle.into_parts();
        let contents = self.client.with_replicas(2).scatter(contents);
        self.client.wait([&contents])?;
        let id = self.book.open_group(name, program.words.clone(), now()).wait()?;
        let order = Order { id, program, files, contents };
        self.client.submit(ranks::supervise_ranks, (order, ranks, uuid::Uuid::new_v4())).detach();
        Ok(id)
    }

    pub fn list(&self) -> Result<Vec<Entry>> {
        answer(&self.book.list())?.iter().try_for_each(|entry| self.notice_loss(entry))?;
        answer(&self.book.list())
    }

    /// The job with this number, or the latest with this name.
    pub fn named(&self, job: &str) -> Result<Entry> {
        let entries = self.list()?;
        let by_number = entries.iter().find(|entry| job.parse() == Ok(entry.id));
        by_number.or_else(|| entries.iter().rfind(|entry| entry.name == job)).cloned().ok_or_else(|| unknown(job))
    }

    /// Some of the output from `offset` on.
    pub fn read(&self, id: u64, offset: u64) -> Result<Page> {
        let page = self.book.read(id, offset).wait()?;
        self.notice_loss(&page.entry)?;
        Ok(page)
    }

    /// Asks for the job's end, which follows within the driver's grace.
    pub fn cancel(&self, id: u64) -> Result<()> {
        match self.client.actor::<Driver>(&driver_name(id)) {
            Ok(driver) if answer(&self.book.read(id, u64::MAX))?.entry.state == State::Running => drop(driver.stop()),
            found => {
                let has_begun = answer(&self.book.read(id, u64::MAX))?.entry.state == State::Running;
                let note = if has_begun { "" } else { "it had not started" };
                answer(&self.book.end(id, State::Cancelled, None::<u8>, note, now()))?;
                if let Ok(driver) = found {
                    self.client.kill(&driver);
                }
            }
        }
        Ok(())
    }

    /// Forgets the jobs that have ended, and lists the others. An empty book goes too, and so frees its worker.
    pub fn clear(&self) -> Result<Vec<Entry>> {
        self.list()?;
        let left = answer(&self.book.clear())?;
        if left.is_empty() {
            self.client.kill(&self.book);
        }
        Ok(left)
    }

    /// A driver writes its job's ending before it goes, so one that is missing has gone with its worker.
    fn notice_loss(&self, entry: &Entry) -> Result<()> {
        let is_missing = |error: Error| error.kind() == ErrorKind::NotFound;
        if entry.state == State::Running
            && !entry.is_group
            && self.client.actor::<Driver>(&driver_name(entry.id)).is_err_and(is_missing)
        {
            let worker = entry.worker.as_deref().unwrap_or_default();
            let why = format!("its worker {worker} has left; submit it again, with --worker naming one that stays");
            answer(&self.book.end(entry.id, State::Lost, None::<u8>, why, now()))?;
        }
        Ok(())
    }
}

pub(crate) fn unknown(job: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no job `{job}`; `callsheet jobs` lists them"))
}
