//! Who trains a table at the moment.
//!
//! The roster, an actor, alone decides that. Trainers carry its decisions to the shards, watch each other's heartbeats,
//! and ask the scheduler about a silent one's task. So neither it nor the shards need a clock or make a call.

mod roster;
mod seat;
mod watch;

pub(crate) use roster::{Lineup, Presence, Roster};
pub(crate) use seat::Seat;
