//! The dashboard's copy of the scheduler's transfer log, under the same cursors.
//!
//! Records are kept as JSON, so that each is written once however many viewers read it.

use std::collections::VecDeque;

use callsheet_client::telemetry::TransferPage;

/// As many as the scheduler keeps.
const RECORDS_MAX: usize = 40_000;
/// Reached first only if most records carry dozens of keys.
const BYTES_MAX: usize = 64 << 20;
/// Caps what one answer, and so one stalled reader, can pin in memory.
const EXCERPT_BYTES_MAX: usize = 1 << 20;

#[derive(Default)]
pub struct TransferLog {
    records: VecDeque<Record>,
    bytes: usize,
    end: u64,
}

struct Record {
    worker: String,
    json: String,
}

/// What one reader is given.
pub struct Excerpt {
    /// In the form of a [`TransferPage`].
    pub json: String,
    pub cursor: u64,
    pub more: bool,
}

impl TransferLog {
    /// The cursor to ask the scheduler with.
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn append(&mut self, page: TransferPage) -> serde_json::Result<()> {
        if page.missed > 0 {
            // What we hold is older than the hole, and has left the scheduler's log too.
            *self = Self { end: self.end + page.missed, ..Self::default() };
        }
        for transfer in page.transfers {
            let json = serde_json::to_string(&transfer)?;
            self.bytes += json.len();
            self.records.push_back(Record { worker: transfer.worker, json });
            self.end += 1;
            while self.records.len() > RECORDS_MAX || self.bytes > BYTES_MAX {
                self.bytes -= self.records.pop_front().map_or(0, |oldest| oldest.json.len());
            }
        }
        Ok(())
    }

    /// Up to `limit` records from `cursor` on: all, or those that one worker logged.
    pub fn read(&self, cursor: u64, worker: Option<&str>, limit: u64) -> Excerpt {
        let oldest = self.end - self.records.len() as u64;
        let missed = oldest.saturating_sub(cursor);
        let mut cursor = cursor.clamp(oldest, self.end);
        let mut json = String::from(r#"{"transfers":["#);
        let mut taken = 0;
        for record in self.records.range((cursor - oldest) as usize..) {
            if taken == limit || json.len() >= EXCERPT_BYTES_MAX {
                break;
            }
            cursor += 1;
            if worker.is_none_or(|worker| worker == record.worker) {
                json.push_str(if taken == 0 { "" } else { "," });
                json.push_str(&record.json);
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
    use callsheet_protocol::transfers::{Direction, LoggedTransfer};

    use super::*;

    /// Each record's size is its number; even ones are logged by `even`.
    fn page(missed: u64, numbers: Range<u64>) -> TransferPage {
        let record = |total| {
            let logged =
                LoggedTransfer { total, ..LoggedTransfer::of_blocks(Direction::Incoming, PeerId(1), &[], 0.0) };
            logged.named(if total % 2 == 0 { "even" } else { "odd" }, "peer", true)
        };
        let mut page = TransferPage::default();
        (page.missed, page.transfers) = (missed, numbers.map(record).collect());
        page
    }

    fn read(log: &TransferLog, cursor: u64, worker: Option<&str>, limit: u64) -> (Vec<u64>, u64, u64, bool) {
        let page: TransferPage = serde_json::from_str(&log.read(cursor, worker, limit).json).unwrap();
        (page.transfers.iter().map(|transfer| transfer.total).collect(), page.cursor, page.missed, page.more)
    }

    #[test]
    fn a_hole_in_the_copy_is_counted_as_missed() {
        let mut log = TransferLog::default();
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
        let mut log = TransferLog::default();
        log.append(page(0, 0..RECORDS_MAX as u64 + 5)).unwrap();
        let (numbers, cursor, missed, more) = read(&log, 0, None, u64::MAX);
        assert_eq!((numbers, missed, more), ((5..cursor).collect(), 5, true));
        assert!(log.read(0, None, u64::MAX).json.len() < EXCERPT_BYTES_MAX + 1_000);
    }
}
