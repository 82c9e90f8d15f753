//! What a durable table leaves in its actors' backups, in each version. It must open for ever.
//!
//! The journal names an actor by its path and version, and a backup names the methods of its logged calls.

use callsheet::{Actor, Answer};
use serde::de::DeserializeOwned;

use crate::shard::{PushHeader, Shard};
use crate::team::Roster;
use crate::version_1::Position;

fn open<T: DeserializeOwned>(bytes: &[u8]) -> T {
    rmp_serde::from_slice(bytes).unwrap()
}

fn assert_stored_as<A: Actor>(name: &str, methods: &str) {
    let entry = A::entry();
    assert_eq!((entry.identity.name, entry.identity.version), (name, Some("1")));
    for name in methods.split(' ') {
        assert!(entry.methods.iter().any(|method| method.name == name), "{name}");
    }
}

#[test]
fn a_shard_of_version_1_finishes_its_step() {
    let methods = "get get_in_step add replace set make adopt clock import statistics";
    assert_stored_as::<Shard>("callsheet_tables::shard::Shard", methods);
    let mut shard: Shard = open(include_bytes!("../tests/fixtures/shard-v1.state"));
    let header: PushHeader = open(include_bytes!("../tests/fixtures/push-v1.argument"));
    assert_eq!(shard.get(header.origin, &[7, 8]), [3.0, 4.0, 1.0, 1.0]);
    let repeated = Some(("3-17".parse().unwrap(), Position { pushes: 1, meetings: 0 }));
    shard.set(repeated, &[7], &[9.0, 9.0]).unwrap();
    shard.add(header, vec![7], vec![2.0, 4.0]).unwrap();
    assert_eq!(shard.get(header.origin, &[7]), [1.0, 1.0]);
}

#[test]
fn a_roster_of_version_1_keeps_its_barrier() {
    assert_stored_as::<Roster>(
        "callsheet_tables::team::roster::Roster",
        "enter sit_down join come_back suspend lose leave reach_barrier arrive pass beat",
    );
    let mut roster: Roster = open(include_bytes!("../tests/fixtures/roster-v1.state"));
    let repeated = Some(("3-17".parse().unwrap(), Position { pushes: 4, meetings: 1 }));
    assert_eq!(roster.arrive(0, repeated, 4).version, 3);
    roster.leave(2, 0);
    assert!(matches!(roster.pass(0), Ok(Answer::NotYet)));
    assert_eq!(roster.arrive(1, None, 3).clocks, [4, 4, 0, 2]);
    assert!(matches!(roster.pass(0), Ok(Answer::Ready(_))));
}

#[test]
fn a_shard_with_eviction_marks_evicts_the_row_that_was_idle() {
    let mut shard: Shard = open(include_bytes!("../tests/fixtures/shard-evicting-v1.state"));
    assert_eq!((shard.evict(), shard.delete(&[7]), shard.delete(&[8])), (1, 0, 1));
}
