//! Actors and their calls.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callsheet::prelude::*;
use callsheet::{Error, ErrorKind, Result};

use crate::fixtures::*;
use crate::support::{Cluster, assert_fails, assert_says, until};

struct Account(u64);

#[callsheet::actor]
impl Account {
    fn new(balance: u64) -> Result<Self> {
        if balance == 13 { Err(Error::other("unlucky balance")) } else { Ok(Self(balance)) }
    }

    fn add(&mut self, amount: u64) -> u64 {
        self.0 += amount;
        self.0
    }

    fn withdraw(&mut self, amount: u64) -> Result<u64, &'static str> {
        assert!(amount > 0, "nothing to withdraw");
        self.0 = self.0.checked_sub(amount).ok_or("overdrawn")?;
        Ok(self.0)
    }

    fn stall(&self, gate: Handle<Gate>) -> Result<()> {
        gate.pass().wait()
    }

    fn absorb(&mut self, data: &[u8]) {
        self.0 += data.len() as u64;
    }

    fn open_another(&self) -> Result<Handle<Self>> {
        Self::spawn(&Client::from_env()?, self.0)
    }

    fn through_a_task(&self) -> Result<u64> {
        Client::from_env()?.submit(inc, self.0).wait()
    }
}

#[callsheet::task]
fn count_off(gate: Handle<Gate>, caller: u64, calls: u64) {
    (0..calls).for_each(|number| drop(gate.note(format!("{caller} {number}"))));
}

#[test]
fn once_the_tasks_are_done_the_actor_has_all_their_calls_in_order() {
    let cluster = Cluster::of(3);
    let gate = Gate::spawn(&cluster).unwrap();
    cluster.wait(cluster.map(count_off, (0..30).map(|caller| (&gate, caller, 200)))).unwrap();
    let mut next = [0; 30];
    for note in gate.notes(0).wait().unwrap() {
        let (caller, number) = note.split_once(' ').unwrap();
        let expected = &mut next[caller.parse::<usize>().unwrap()];
        assert_eq!(number, expected.to_string());
        *expected += 1;
    }
    assert_eq!(next, [200; 30]);
}

#[test]
fn a_reply_works_wherever_a_result_does() {
    let cluster = Cluster::of(2);
    let account = Account::spawn(&cluster, cluster.submit(inc, 0)).unwrap();
    let replies: Vec<_> = (0..3).map(|_| account.add(1)).collect();
    assert_eq!(cluster.submit(total, &replies).wait().unwrap(), 9);
    assert_eq!(cluster.gather(&replies).unwrap(), [2, 3, 4]);
    assert_eq!(cluster.as_completed(&replies).count(), 3);
    assert_eq!(account.add(cluster.submit(inc, account.add(0))).wait().unwrap(), 9);
    assert_fails(cluster.submit(inc, account.withdraw(99)).wait(), ErrorKind::Failed, &["overdrawn"]);

    let gate = Gate::spawn(&cluster).unwrap();
    account.stall(&gate);
    let held_back = cluster.submit(inc, account.add(0));
    assert_says(cluster.explain(held_back.id().unwrap()).wait().unwrap(), &["actor call"]);
    gate.open();
    assert_eq!(held_back.wait().unwrap(), 10);
}

#[test]
fn an_actor_outlives_failed_calls_but_not_a_failed_constructor() {
    let cluster = Cluster::of(1);
    let account = Account::spawn(&cluster, 5).unwrap();
    assert_fails(account.withdraw(6).wait(), ErrorKind::Failed, &["Account::withdraw", "overdrawn"]);
    assert_fails(account.withdraw(0).wait(), ErrorKind::Panicked, &["actors.rs", "nothing to withdraw"]);
    assert_eq!(account.withdraw(2).wait().unwrap(), 3);
    let stillborn = Account::spawn(&cluster, 13).unwrap();
    assert_fails(stillborn.add(1).wait(), ErrorKind::Failed, &["could not start", "unlucky balance"]);
    assert_fails(cluster.ready(&stillborn).wait(), ErrorKind::Failed, &["unlucky balance"]);
}

#[test]
fn a_named_actor_outlives_its_client_until_it_is_killed() {
    let cluster = Cluster::of(2);
    let founder = cluster.processes.client().unwrap();
    let founded = Account::spawn_named(&founder, "bank", 0).unwrap();
    (0..1000).for_each(|_| drop(founded.add(1)));
    founder.close().unwrap();

    let account = cluster.actor::<Account>("bank").unwrap();
    assert_eq!(account.through_a_task().wait().unwrap(), 1001);
    assert_fails(Account::spawn_named(&cluster, "bank", 0), ErrorKind::Invalid, &["`bank` already exists"]);
    assert_fails(cluster.actor::<Gate>("bank"), ErrorKind::Invalid, &["Account", "Gate"]);
    cluster.kill(&account);
    assert_fails(account.add(1).wait(), ErrorKind::ActorDied, &["killed"]);
    assert_fails(cluster.actor::<Account>("bank"), ErrorKind::NotFound, &["spawn_named"]);
    assert_eq!(Account::spawn_named(&cluster, "bank", 7).unwrap().add(0).wait().unwrap(), 7);
}

#[test]
fn killing_fails_running_queued_and_parked_calls() {
    let cluster = Cluster::of(1);
    let (gate, account) = (Gate::spawn(&cluster).unwrap(), Account::spawn(&cluster, 0).unwrap());
    let calls = [account.stall(&gate), account.absorb(vec![1]), gate.pass()];
    cluster.wait([cluster.ready(&account), cluster.ready(&gate)]).unwrap();
    cluster.kill(&account);
    cluster.kill(&gate);
    for call in calls {
        assert_fails(call.wait(), ErrorKind::ActorDied, &["killed"]);
    }
}

#[test]
fn a_handle_in_a_reply_keeps_its_actor() {
    let cluster = Cluster::of(2);
    let second = Account::spawn(&cluster, 4).unwrap().open_another().take().unwrap();
    until("the first has ended", || cluster.now().actors.len() == 1);
    assert_eq!(second.add(1).wait().unwrap(), 5);
}

#[test]
fn a_slow_actor_delays_only_itself_and_its_fast_caller() {
    let cluster = Cluster::of(1);
    let (gate, account) = (Gate::spawn(&cluster).unwrap(), Account::spawn(&cluster, 0).unwrap());
    account.stall(&gate);
    let sent = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..200 {
                account.absorb(vec![0; MB]);
                sent.fetch_add(1, SeqCst);
            }
        });
        until("the credit is used up", || sent.load(SeqCst) >= 64);
        cluster.ready(&account).wait().unwrap();
        assert_eq!(cluster.submit(note_after, (&gate, "", 0)).wait().unwrap(), 1);
        let sent = sent.load(SeqCst);
        gate.open();
        assert_eq!(sent, 64);
    });
    assert_eq!(account.add(0).wait().unwrap(), 200 * MB as u64);
}

/// A queue with room for one item.
struct Pipe(VecDeque<Vec<u8>>);

#[callsheet::actor]
impl Pipe {
    fn new() -> Self {
        Self(VecDeque::new())
    }

    fn push(&mut self, item: Vec<u8>) -> Answer<()> {
        if !self.0.is_empty() {
            return Answer::NotYet;
        }
        self.0.push_back(item);
        Answer::Ready(())
    }

    fn pop(&mut self) -> Result<Answer<u8>> {
        Ok(self.0.pop_front().map_or(Answer::NotYet, |item| Answer::Ready(item[0])))
    }
}

#[callsheet::task]
fn produce(pipe: Handle<Pipe>, count: u8, size: usize) {
    (0..count).for_each(|number| drop(pipe.push(vec![number; size])));
}

#[callsheet::task]
fn drain(pipe: Handle<Pipe>, count: u8) -> Result<Vec<u8>> {
    (0..count).map(|_| pipe.pop().wait()).collect()
}

#[test]
fn a_task_on_a_parked_call_lends_its_slot() {
    let cluster = Cluster::of(1);
    let pipe = Pipe::spawn(&cluster).unwrap();
    let drained = cluster.with_priority(1).submit(drain, (&pipe, 20));
    cluster.submit(produce, (&pipe, 20, 1)).detach();
    assert_eq!(drained.wait().unwrap(), (0..20).collect::<Vec<_>>());
}

#[test]
fn parked_calls_do_not_use_up_the_credit_of_the_caller_that_would_release_them() {
    let cluster = Cluster::of(1);
    let (pipe, expected) = (Pipe::spawn(&cluster).unwrap(), (0..6).collect::<Vec<_>>());
    cluster.with_priority(1).submit(produce, (&pipe, 6, 20 * MB)).detach();
    assert_eq!(cluster.submit(drain, (&pipe, 6)).wait().unwrap(), expected);
    std::thread::scope(|scope| {
        (0..5).for_each(|number| drop(pipe.push(vec![number; 20 * MB])));
        assert_eq!(scope.spawn(|| drain(pipe.clone(), 5)).join().unwrap().unwrap(), expected[..5]);
    });
}

#[callsheet::task]
fn note_and_pass(gate: Handle<Gate>) -> Result<()> {
    let passed = gate.pass();
    gate.note("").wait()?;
    gate.note("");
    passed.wait()
}

#[test]
fn the_parked_call_of_a_cancelled_task_no_longer_keeps_its_actor() {
    let cluster = Cluster::of(1);
    for is_isolated in [false, true] {
        let gate = Gate::spawn(&cluster).unwrap();
        let waiting = cluster.with_isolation(is_isolated).submit(note_and_pass, &gate);
        gate.notes(2).wait().unwrap();
        waiting.cancel();
        assert_fails(waiting.wait(), ErrorKind::Cancelled, &[]);
        drop((waiting, gate));
        cluster.assert_empties();
    }
}

struct Relay(Option<Handle<Relay>>);

#[callsheet::actor]
impl Relay {
    fn new(next: Option<Handle<Self>>) -> Self {
        Self(next)
    }

    fn point_at(&mut self, next: Option<Handle<Self>>) {
        self.0 = next;
    }

    fn hops(&self) -> Result<u64> {
        self.0.as_ref().map_or(Ok(0), |next| Ok(next.hops().wait()? + 1))
    }
}

#[callsheet::task]
fn ask(relay: Handle<Relay>) -> Result<u64> {
    relay.hops().wait()
}

#[test]
fn with_one_slot_a_chain_of_actors_returns_and_a_cycle_is_named() {
    let cluster = Cluster::of(1);
    let b = Relay::spawn_named(&cluster, "b", None).unwrap();
    let a = Relay::spawn_named(&cluster, "a", Some(b.clone())).unwrap();
    assert_eq!(cluster.submit(ask, &a).wait().unwrap(), 1);
    b.point_at(Some(a.clone())).wait().unwrap();
    assert_fails(cluster.submit(ask, &a).wait(), ErrorKind::Deadlock, &["(a) -> actor `Relay` (b)", "without waiting"]);
}

#[callsheet::task]
fn ask_through_a_task(account: Handle<Account>) -> Result<u64> {
    account.through_a_task().wait()
}

#[test]
fn an_actor_can_wait_for_a_task_while_its_caller_has_the_only_slot() {
    let cluster = Cluster::of(1);
    assert_eq!(cluster.submit(ask_through_a_task, Account::spawn(&cluster, 1).unwrap()).wait().unwrap(), 2);
}

#[test]
fn stored_futures_and_handles_can_be_arguments_of_actors() {
    let cluster = Cluster::of(2);
    let far = Relay::spawn(&cluster, cluster.scatter(Some(Relay::spawn(&cluster, None).unwrap()))).unwrap();
    let near = Relay::spawn(&cluster, None).unwrap();
    near.point_at(cluster.scatter(Some(far)));
    assert_eq!(near.hops().wait().unwrap(), 2);
    let account = Account::spawn(&cluster, inc.bind(1)).unwrap();
    assert_eq!(account.add(inc.bind(account.add(0))).wait().unwrap(), 5);
}

#[test]
fn an_actor_without_a_worker_holds_up_no_call_to_another() {
    let cluster = Cluster::of(1);
    let homeless = Account::spawn(&cluster.on("absent"), 0).unwrap();
    let stuck = homeless.add(1);
    let account = Account::spawn(&cluster, 0).unwrap();
    // Were each to wait for the stuck call, they would outlast the watchdog.
    assert_eq!(cluster.gather((0..3).map(|_| account.add(inc.bind(0)))).unwrap(), [1, 2, 3]);
    cluster.kill(&homeless);
    assert_fails(stuck.wait(), ErrorKind::ActorDied, &["killed"]);
}
