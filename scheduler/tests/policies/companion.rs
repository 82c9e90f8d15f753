//! Calls that the scheduler relays to its companion.

use callsheet_protocol::ErrorKind;
use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::coordination::Ticket;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Query, Role, ToClient, ToScheduler};

use crate::rig::Rig;

fn call(rig: &mut Rig, (peer, request): Ticket) {
    rig.send(peer, ToScheduler::Query { request, query: Query::CallCompanion(vec![1].into()) });
}

fn take(rig: &mut Rig, companion: PeerId) -> Vec<Ticket> {
    rig.send(companion, ToScheduler::Query { request: 99, query: Query::TakeCalls });
    let Some(ToClient::Answer { request: 99, outcome: Ok(answer) }) = rig.told.pop() else { panic!("no calls") };
    let calls: Vec<(Ticket, Buffer)> = postcard::from_bytes(&answer.header).unwrap();
    calls.into_iter().map(|(ticket, _)| ticket).collect()
}

#[test]
fn one_companion_is_started_for_the_first_calls_and_gets_them_in_order() {
    let mut rig = Rig::default();
    let (a, b) = (rig.client(), rig.client());
    assert!(rig.companion_starts.is_empty());
    [(b, 1), (a, 2), (b, 1)].into_iter().for_each(|ticket| call(&mut rig, ticket));
    let companion = rig.join(Role::Companion);
    assert_eq!((take(&mut rig, companion), rig.companion_starts.len()), (vec![(b, 1), (a, 2)], 1));
    rig.send(companion, ToScheduler::Reply((a, 2), Ok(Payload::message_pack(vec![7]))));
    assert!(matches!(rig.told.pop(), Some(ToClient::Answer { request: 2, outcome: Ok(_) })));
}

#[test]
fn its_death_fails_the_calls_that_it_had_and_the_others_start_another() {
    let mut rig = Rig::default();
    let client = rig.client();
    call(&mut rig, (client, 1));
    let first = rig.join(Role::Companion);
    take(&mut rig, first);
    call(&mut rig, (client, 2));
    rig.remove(first);
    let failure = |told| match told {
        ToClient::Answer { request, outcome: Err(error) } => Some((request, error.kind())),
        _ => None,
    };
    assert_eq!(rig.told.drain(..).filter_map(failure).collect::<Vec<_>>(), [(1, ErrorKind::Crashed)]);
    let second = rig.join(Role::Companion);
    assert_eq!((take(&mut rig, second), rig.companion_starts.len()), (vec![(client, 2)], 2));
}

#[test]
fn no_other_peer_gets_its_calls() {
    let mut rig = Rig::default();
    let client = rig.client();
    rig.send(client, ToScheduler::Query { request: 1, query: Query::TakeCalls });
    assert_eq!(rig.disconnected[0].0, client);
}
