//! Who trains a table at the moment.
//!
//! The roster, an actor, alone decides that. Trainers carry its decisions to the shards, and watch each other's
//! heartbeats, so neither it nor the shards need a clock or make a call.

mod roster;
mod seat;
mod watch;

pub(crate) use roster::{Lineup, Presence, Roster};
pub(crate) use seat::Seat;
