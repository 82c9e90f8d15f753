//! A thread beside each trainer that says it is alive, and gives up the trainers that no longer say so.
//!
//! Silence is counted in the watcher's own heartbeats, so a pause of the roster or of the watcher condemns nobody.

use std::sync::Arc;
use std::time::Duration;

use callsheet::{Attempt, Result};

use super::Presence;
use super::seat::Member;

const BEATS_PER_PATIENCE: u32 = 10;
/// A trainer that has not joined may still be waiting for a worker, or loading its data.
const BEATS_TO_JOIN: u32 = 6 * BEATS_PER_PATIENCE;

pub(super) fn start(member: Arc<Member>, attempt: Option<Attempt>, patience: Duration) -> Result<()> {
    // It ends with an error only when the table or the cluster has gone, which the trainer learns by itself.
    let work = move || watch(&member, attempt.as_ref(), patience / BEATS_PER_PATIENCE);
    std::thread::Builder::new().name("table-watch".into()).spawn(work)?;
    Ok(())
}

fn watch(member: &Member, attempt: Option<&Attempt>, interval: Duration) -> Result<()> {
    // For each trainer, what was last seen of it and for how many beats.
    let mut silences: Vec<((Presence, u64), u32)> = Vec::new();
    loop {
        let (lineup, beats) = member.roster.beat(member.trainer).take()?;
        member.relay_if_new(&lineup);
        silences.resize(beats.len(), ((Presence::Away, 0), 0));
        for (trainer, (last, silence)) in silences.iter_mut().enumerate() {
            let seen @ (presence, _) = (lineup.presences[trainer], beats[trainer]);
            (*last, *silence) = (seen, if *last == seen { silence.saturating_add(1) } else { 0 });
            let (limit, fault) = match presence {
                Presence::Expected => (BEATS_TO_JOIN, "has not joined"),
                _ => (BEATS_PER_PATIENCE, "has been silent"),
            };
            if presence.is_awaited() && *silence >= limit {
                tracing::warn!("trainer {trainer} {fault} for {:?}; the others go on without it", interval * limit);
                member.relay_if_new(&member.roster.leave(trainer, 0).take()?);
            }
        }
        let mut has_left = member.has_left.lock();
        if !*has_left && matches!(lineup.presences[member.trainer], Presence::Away | Presence::Expected) {
            // Sent under the lock, so that it cannot overtake this trainer's leaving.
            member.roster.come_back(member.trainer);
        }
        member.leaving.wait_while_for(&mut has_left, |has_left| !*has_left, interval);
        if *has_left {
            return Ok(());
        }
        drop(has_left);
        // A task may end and leave its trainer behind, in a global or in a cycle of Python objects.
        if attempt.is_some_and(Attempt::has_ended) {
            return member.leave();
        }
    }
}
