//! The actor at which a group's members meet, and which keeps their checkpoint. It is logged, so it outlives a worker.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;

use callsheet_protocol::buffer::Payload;
use serde::{Deserialize, Serialize};

use crate::{Answer, Error, ErrorKind, Result};

/// Where a member is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Its machine, and a port that was free there.
    pub address: SocketAddr,
    pub worker: String,
    pub gpus: Vec<String>,
}

/// What a member has done since it started.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pace {
    pub steps: u64,
    pub seconds_in_steps: f64,
    pub processor_share: f64,
}

/// The present attempt.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Roll {
    pub attempt: u32,
    /// Those of all attempts.
    pub checkpoints: u64,
    pub members: BTreeMap<u32, (Place, Pace)>,
    /// The ranks that others are waiting for at a barrier.
    pub awaited: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Coordinator {
    size: u32,
    roll: Roll,
    /// What this attempt began from, and what the next would. Each has one state, or one for each rank.
    restored: Vec<Payload>,
    latest: Option<Vec<Payload>>,
    /// How many barriers this attempt has passed, and who is at the next, with a shard or without.
    barriers: u64,
    arrived: BTreeMap<u32, Option<Payload>>,
    /// A rank whose task has returned.
    finished: Option<u32>,
}

#[crate::actor(version = "1")]
impl Coordinator {
    pub fn new(size: u32) -> Self {
        Self { size, ..Self::default() }
    }

    /// The first member of a new attempt shuts out the last one's.
    pub fn join(&mut self, attempt: u32, rank: u32, place: Place) -> Result<()> {
        if attempt > self.roll.attempt {
            let restored = self.latest.take().unwrap_or_else(|| mem::take(&mut self.restored));
            let roll = Roll { attempt, checkpoints: self.roll.checkpoints, ..Roll::default() };
            *self = Self { size: self.size, roll, restored, ..Self::default() };
        }
        self.check(attempt)?;
        self.roll.members.insert(rank, (place, Pace::default()));
        Ok(())
    }

    pub fn places(&self, attempt: u32) -> Result<Answer<Vec<Place>>> {
        self.check(attempt)?;
        if self.roll.members.len() < self.size as usize {
            return Ok(Answer::NotYet);
        }
        Ok(Answer::Ready(self.roll.members.values().map(|(place, _)| place.clone()).collect()))
    }

    pub fn save(&mut self, attempt: u32, state: Payload) -> Result<()> {
        self.check(attempt)?;
        self.commit(vec![state]);
        Ok(())
    }

    pub fn load(&self, rank: u32) -> Option<Payload> {
        self.restored.get(rank as usize).or(self.restored.first()).cloned()
    }

    /// Returns the barrier's number.
    pub fn arrive(&mut self, attempt: u32, rank: u32, shard: Option<Payload>) -> Result<u64> {
        self.check(attempt)?;
        if self.arrived.first_key_value().is_some_and(|(_, other)| other.is_some() != shard.is_some()) {
            let message =
                "one rank is in `save_shard` and another in `barrier`; all must make these calls in one order";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let number = self.barriers;
        self.arrived.insert(rank, shard);
        if self.arrived.len() == self.size as usize {
            self.barriers += 1;
            if let Some(shards) = mem::take(&mut self.arrived).into_values().collect() {
                self.commit(shards);
            }
        }
        Ok(number)
    }

    pub fn passed(&self, attempt: u32, barrier: u64) -> Result<Answer<()>> {
        self.check(attempt)?;
        match self.finished {
            _ if self.barriers > barrier => Ok(Answer::Ready(())),
            Some(rank) => Err(Error::new(
                ErrorKind::Deadlock,
                format!(
                    "rank {rank} has returned; every rank must call `save_shard` and `barrier` as often as the others"
                ),
            )),
            None => Ok(Answer::NotYet),
        }
    }

    pub fn finish(&mut self, attempt: u32, rank: u32) {
        if attempt == self.roll.attempt {
            self.finished = Some(rank);
        }
    }

    pub fn report(&mut self, attempt: u32, rank: u32, pace: Pace) {
        if let Some((_, known)) = self.roll.members.get_mut(&rank).filter(|_| attempt == self.roll.attempt) {
            *known = pace;
        }
    }

    pub fn roll(&self) -> Roll {
        let is_awaited = |rank: &u32| !self.arrived.is_empty() && !self.arrived.contains_key(rank);
        Roll { awaited: (0..self.size).filter(is_awaited).collect(), ..self.roll.clone() }
    }
}

impl Coordinator {
    fn check(&self, attempt: u32) -> Result<()> {
        match attempt == self.roll.attempt {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Cancelled, "the group has started again without this member")),
        }
    }

    fn commit(&mut self, states: Vec<Payload>) {
        self.latest = Some(states);
        self.roll.checkpoints += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_begins_from_the_last_whole_checkpoint_and_shuts_out_the_one_before() {
        let place = || Place { address: ([127, 0, 0, 1], 1).into(), worker: String::new(), gpus: Vec::new() };
        let state = |number: u8| Payload::message_pack(vec![number]);
        let mut group = Coordinator::new(2);
        for (rank, number) in [(0, 10), (1, 11), (0, 20)] {
            group.arrive(0, rank, Some(state(number))).unwrap();
        }
        assert_eq!((group.load(0), group.roll().awaited), (None, vec![1]));
        for attempt in [1, 2] {
            group.join(attempt, 0, place()).unwrap();
            assert!(
                group.arrive(attempt - 1, 1, Some(state(21))).is_err() && group.save(attempt - 1, state(9)).is_err()
            );
            assert_eq!([group.load(0), group.load(1)], [Some(state(10)), Some(state(11))]);
        }
    }
}
