//! Keeps work alive when workers go: finds the silent ones, empties those that retire, and replicates results.

mod detector;
mod replicas;
mod retiring;

pub use self::detector::{Outage, are_all_workers_silent, judge_silence};
pub use self::replicas::Replicas;
pub use self::retiring::Retirements;
