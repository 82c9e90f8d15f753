//! The dashboard's copies of the scheduler's logs, under the same cursors.
//!
//! Records are kept as JSON, so that each is written once however many viewers read it.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::time::Duration;

use callsheet_client::Data;
use callsheet_protocol::ids::JobId;
use callsheet_protocol::transfers::Transfer;
use callsheet_protocol::views::{Inspection, Page, Sample, Span};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reached first only if most records carry dozens of keys, or very long names.
const BYTES_MAX: usize = 64 << 20;
/// Caps what one answer, and so one stalled reader, can pin in memory.
const EXCERPT_BYTES_MAX: usize = 1 << 20;

/// A record of one of the scheduler's logs.
pub trait Record: Serialize + DeserializeOwned {
    /// The form in which the scheduler sends them.
    type Page: Data + Into<Page<Self>>;
    /// What a page of the API calls them.
    const FIELD: &str;
    /// As many as the scheduler keeps.
    const KEPT: usize;
    /// How stale the copy may get.
    const AGE_MAX: Duration;

    fn question(cursor: u64) -> Inspection;

    /// Its worker and its job.
    fn labels(&self) -> (&str, Option<JobId>);
}

impl Record for Transfer {
    type Page = callsheet_protocol::transfers::TransferPage;
    const FIELD: &str = "transfers";
    const KEPT: usize = 40_000;
    const AGE_MAX: Duration = Duration::from_millis(25);

    fn question(cursor: u64) -> Inspection {
        Inspection::Transfers { cursor }
    }

    fn labels(&self) -> (&str, Option<JobId>) {
        (&self.worker, None)
    }
}

impl Record for Span {
    type Page = Page<Self>;
    const FIELD: &str = "spans";
    const KEPT: usize = 50_000;
    const AGE_MAX: Duration = Duration::from_millis(200);

    fn question(cursor: u64) -> Inspection {
        Inspection::Spans { cursor }
    }

    fn labels(&self) -> (&str, Option<JobId>) {
        (&self.worker, Some(self.job))
    }
}

impl Record for Sample {
    type Page = Page<Self>;
    const FIELD: &str = "samples";
    const KEPT: usize = 60_000;
    const AGE_MAX: Duration = Duration::from_millis(500);

    fn question(cursor: u64) -> Inspection {
        Inspection::Usage { cursor }
    }

    fn labels(&self) -> (&str, Option<JobId>) {
        (&self.worker, None)
    }
}

/// What a reader wants to see. Records that belong to no job pass any job.
#[derive(Default)]
pub struct Scope {
    pub worker: Option<String>,
    pub job: Option<JobId>,
}

pub struct Log<T> {
    lines: VecDeque<Line>,
    bytes: usize,
    end: u64,
    of: PhantomData<fn(T)>,
}

struct Line {
    worker: String,
    job: Option<JobId>,
    json: Box<str>,
}

/// What one reader is given.
pub struct Excerpt {
    /// A page of the API.
    pub json: String,
    pub cursor: u64,
    pub more: bool,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self { lines: VecDeque::new(), bytes: 0, end: 0, of: PhantomData }
    }
}

impl<T: Record> Log<T> {
    /// The cursor to ask the scheduler with.
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn append(&mut self, page: Page<T>) -> serde_json::Result<()> {
        if page.missed > 0 {
            // What we hold is older than the hole, and has left the scheduler's log too.
            *self = Self { end: self.end + page.missed, ..Self::default() };
        }
        for record in page.records {
            let (json, (worker, job)) = (serde_json::to_string(&record)?, record.labels());
            self.bytes += json.len();
            // Copied: a grown string has up to twice the room, and glibc grows it in whichever thread's arena it began,
            // so the log would wander between arenas and leave each one large.
            self.lines.push_back(Line { worker: worker.to_owned(), job, json: json.as_str().into() });
            self.end += 1;
            while self.lines.len() > T::KEPT || self.bytes > BYTES_MAX {
                self.bytes -= self.lines.pop_front().map_or(0, |oldest| oldest.json.len());
            }
        }
        Ok(())
    }

    /// Up to `limit` records from `cursor` on.
    pub fn read(&self, cursor: u64, scope: &Scope, limit: u64) -> Excerpt {
        let oldest = self.end - self.lines.len() as u64;
        let missed = oldest.saturating_sub(cursor);
        let mut cursor = cursor.clamp(oldest, self.end);
        let mut json = format!(r#"{{"{}":["#, T::FIELD);
        let mut taken = 0;
        for line in self.lines.range((cursor - oldest) as usize..) {
            if taken == limit || json.len() >= EXCERPT_BYTES_MAX {
                break;
            }
            cursor += 1;
            let is_of_job = scope.job.zip(line.job).is_none_or(|(wanted, job)| wanted == job);
            if is_of_job && scope.worker.as_ref().is_none_or(|worker| *worker == line.worker) {
                json.push_str(if taken == 0 { "" } else { "," });
                json.push_str(&line.json);
                taken += 1;
            }
        }
        let more = cursor < self.end;
        json.push_str(&format!(r#"],"cursor":{cursor},"missed":{missed},"more":{more}}}"#));
        Excerpt { json, cursor, more }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use callsheet_protocol::ids::PeerId;
    use callsheet_protocol::transfers::{Direction, LoggedTransfer, TransferPage};

    use super::*;

    /// Each record's size is its number; even ones are logged by `even`.
    fn page(missed: u64, numbers: Range<u64>) -> Page<Transfer> {
        let record = |total| {
            let logged =
                LoggedTransfer { total, ..LoggedTransfer::of_blocks(Direction::Incoming, PeerId(1), &[], 0.0) };
            logged.named(if total % 2 == 0 { "even" } else { "odd" }, "peer", true)
        };
        let mut page = TransferPage::default();
        (page.missed, page.transfers) = (missed, numbers.map(record).collect());
        page.into()
    }

    fn read(log: &Log<Transfer>, cursor: u64, worker: Option<&str>, limit: u64) -> (Vec<u64>, u64, u64, bool) {
        let scope = Scope { worker: worker.map(str::to_owned), job: None };
        let page: TransferPage = serde_json::from_str(&log.read(cursor, &scope, limit).json).unwrap();
        (page.transfers.iter().map(|transfer| transfer.total).collect(), page.cursor, page.missed, page.more)
    }

    #[test]
    fn a_hole_in_the_copy_is_counted_as_missed() {
        let mut log = Log::default();
        log.append(page(0, 0..3)).unwrap();
        log.append(page(7, 10..14)).unwrap();
        for (cursor, worker, limit, expected) in [
            (2, None, 9, (vec![10, 11, 12, 13], 14, 8, false)),
            (11, None, 2, (vec![11, 12], 13, 0, true)),
            (10, Some("even"), 9, (vec![10, 12], 14, 0, false)),
            (99, None, 9, (vec![], 14, 0, false)),
        ] {
            assert_eq!(read(&log, cursor, worker, limit), expected, "from {cursor}");
        }
    }

    #[test]
    fn the_copy_and_each_excerpt_are_bounded() {
        let mut log = Log::default();
        log.append(page(0, 0..Transfer::KEPT as u64 + 5)).unwrap();
        let (numbers, cursor, missed, more) = read(&log, 0, None, u64::MAX);
        assert_eq!((numbers, missed, more), ((5..cursor).collect(), 5, true));
        assert!(log.read(0, &Scope::default(), u64::MAX).json.len() < EXCERPT_BYTES_MAX + 1_000);
    }
}
