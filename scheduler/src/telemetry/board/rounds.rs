//! The rounds of one board.

use std::collections::BTreeMap;

use callsheet_protocol::board::RoundRecord;
use callsheet_protocol::ids::PeerId;

pub const ROUNDS_KEPT: usize = 2_000;

/// A process, and its number for the round.
type RoundId = (PeerId, u64);

#[derive(Default)]
pub struct Rounds {
    /// By the order of their arrival.
    ended: BTreeMap<u64, RoundRecord>,
    /// These are kept apart, so that a long round outlasts the many short ones within it.
    open: BTreeMap<RoundId, RoundRecord>,
    arrivals: u64,
}

impl Rounds {
    /// Takes a round's beginning or its end. Returns how many rounds have made room.
    pub fn note(&mut self, id: RoundId, round: RoundRecord) -> u64 {
        if round.stop.is_some() {
            self.open.remove(&id);
            self.keep_ended(round);
        } else if self.open.len() < ROUNDS_KEPT {
            // One that finds no room here still comes in with its end.
            self.open.insert(id, round);
        }
        let is_over = self.ended.len() + self.open.len() > ROUNDS_KEPT;
        u64::from(is_over && self.ended.pop_first().is_some())
    }

    fn keep_ended(&mut self, round: RoundRecord) {
        self.arrivals += 1;
        self.ended.insert(self.arrivals, round);
    }

    /// Says whether the peer had any open.
    pub fn end_all_of(&mut self, peer: PeerId, now: f64) -> bool {
        let left: Vec<_> = self.open.extract_if((peer, 0)..=(peer, u64::MAX), |_, _| true).collect();
        let had_any = !left.is_empty();
        for (_, mut round) in left {
            round.stop = Some(now);
            self.keep_ended(round);
        }
        had_any
    }

    /// In the order of their starts.
    pub fn records(&self) -> impl Iterator<Item = &RoundRecord> {
        let mut all: Vec<_> = self.ended.values().chain(self.open.values()).collect();
        all.sort_by(|a, b| a.start.total_cmp(&b.start));
        all.into_iter()
    }
}
