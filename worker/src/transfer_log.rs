//! The worker's incoming and outgoing logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::measurements::Report;
use callsheet_protocol::ring::Ring;
use callsheet_protocol::transfers::{Direction, LoggedTransfer, TransferKind, wall_clock};
use callsheet_runtime::CallTraffic;

use crate::locks::{Mutex, rank};

/// Per direction. Records only wait here for the next report, and the byte counts stay exact if some roll out.
const RECORDS_KEPT: usize = 10_000;
/// The best reading of the scheduler's clock counts for this much less with each later one, since clocks drift.
const READING_DECAY: f64 = 1.05;

pub(crate) struct TransferLog(Mutex<State, { rank::LEAF }>);

struct State {
    /// Indexed by direction.
    logs: [Log; 2],
    calls: BTreeMap<PeerId, Arc<CallTraffic>>,
    calls_since: f64,
    /// What to add to this machine's clock to get the scheduler's, and the round trip that it was read with.
    clock: (f64, f64),
    /// A recent moment on both of this machine's clocks.
    anchor: (Instant, f64),
}

struct Log {
    records: Ring<LoggedTransfer>,
    reported: u64,
    bytes: u64,
}

impl Default for TransferLog {
    fn default() -> Self {
        let logs = [(); 2].map(|()| Log { records: Ring::new(RECORDS_KEPT), reported: 0, bytes: 0 });
        Self(Mutex::new(State {
            logs,
            calls: BTreeMap::new(),
            calls_since: wall_clock(),
            clock: (0.0, f64::INFINITY),
            anchor: (Instant::now(), wall_clock()),
        }))
    }
}

impl TransferLog {
    pub fn record(&self, transfer: LoggedTransfer) {
        self.0.lock().record(transfer);
    }

    pub fn call_traffic(&self, peer: PeerId, logger: Waker) -> Arc<CallTraffic> {
        Arc::clone(self.0.lock().calls.entry(peer).or_insert_with(|| Arc::new(CallTraffic::new(logger))))
    }

    /// Calls counted from now on are not spread over the quiet time before.
    pub fn begin_interval(&self) {
        self.0.lock().calls_since = wall_clock();
    }

    pub fn clock_offset(&self) -> f64 {
        self.0.lock().clock.0
    }

    /// A moment, in seconds since 1970 on the scheduler's clock.
    pub fn scheduler_time(&self, moment: Instant) -> f64 {
        let State { anchor: (instant, time), clock: (offset, _), .. } = *self.0.lock();
        time + offset + moment.saturating_duration_since(instant).as_secs_f64()
            - instant.saturating_duration_since(moment).as_secs_f64()
    }

    pub fn on_clock(&self, asked: f64, scheduler: f64) {
        let clock = &mut self.0.lock().clock;
        *clock = better_reading(*clock, asked, scheduler, wall_clock());
    }

    /// What has been logged since the last report, on the scheduler's clock.
    pub fn report(&self) -> Report {
        let mut state = self.0.lock();
        let now = wall_clock();
        state.anchor = (Instant::now(), now);
        state.sum_calls(now);
        let offset = state.clock.0;
        let mut transfers = Vec::new();
        for log in &mut state.logs {
            let corrected = |record: &LoggedTransfer| LoggedTransfer {
                start: record.start + offset,
                stop: record.stop + offset,
                ..record.clone()
            };
            transfers.extend(log.records.since(log.reported).1.map(corrected));
            log.reported = log.records.end();
        }
        transfers.sort_by(|a, b| a.start.total_cmp(&b.start));
        let [incoming_bytes, outgoing_bytes] =
            [Direction::Incoming, Direction::Outgoing].map(|way| state.logs[way as usize].bytes);
        Report { clock: now, transfers, incoming_bytes, outgoing_bytes, ..Report::default() }
    }
}

impl State {
    fn record(&mut self, transfer: LoggedTransfer) {
        if transfer.total > 0 {
            let log = &mut self.logs[transfer.direction as usize];
            log.bytes += transfer.total;
            log.records.push(transfer);
        }
    }

    fn sum_calls(&mut self, stop: f64) {
        let start = std::mem::replace(&mut self.calls_since, stop);
        for (peer, traffic) in std::mem::take(&mut self.calls) {
            let is_linked = Arc::strong_count(&traffic) > 1;
            for direction in [Direction::Incoming, Direction::Outgoing] {
                let (kind, total) = (TransferKind::Call, traffic.take(direction));
                self.record(LoggedTransfer {
                    kind,
                    total,
                    stop,
                    ..LoggedTransfer::of_blocks(direction, peer, &[], start)
                });
            }
            self.calls.extend(is_linked.then_some((peer, traffic)));
        }
    }
}

/// The quicker a round trip, the less it can be wrong. A difference within its error counts as none.
fn better_reading((offset, best): (f64, f64), asked: f64, scheduler: f64, answered: f64) -> (f64, f64) {
    let (round_trip, measured) = (answered - asked, scheduler - asked.midpoint(answered));
    let clock_has_jumped = (measured - offset).abs() > round_trip + best;
    match round_trip {
        ..0.0 => (offset, best),
        _ if round_trip > best && !clock_has_jumped => (offset, best * READING_DECAY),
        _ if measured.abs() <= round_trip / 2.0 => (0.0, round_trip),
        _ => (measured, round_trip),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_follows_the_quickest_round_trip() {
        for (known, (asked, scheduler, answered), offset) in [
            ((0.0, f64::INFINITY), (100.0, 160.25, 100.5), 60.0), // the first reading
            ((60.0, 0.5), (200.0, 261.75, 202.0), 60.0),          // a slower one is ignored
            ((60.0, 0.5), (200.0, 260.25, 200.25), 60.125),       // a quicker one is taken
            ((60.0, 0.5), (200.0, 231.0, 202.0), 30.0),           // the clock was set
            ((0.0, 1.0), (200.0, 200.375, 200.5), 0.0),           // the same machine
        ] {
            assert_eq!(better_reading(known, asked, scheduler, answered).0, offset);
        }
    }
}
