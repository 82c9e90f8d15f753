//! Groups, and futures among the arguments of actors' calls.

use std::time::Duration;

use callsheet::board::Cell;
use callsheet::prelude::*;
use callsheet::{ErrorKind, Member, Placement, Result};
use rustix::process::Signal;

use crate::support::{assert_fails, eventually, signal};

fn member() -> &'static Member {
    Member::current().unwrap()
}

#[callsheet::task]
fn place(_: &[f64]) -> (String, u32) {
    (callsheet::worker_name().unwrap(), member().local_rank())
}

#[callsheet::task]
fn ones(len: usize) -> Vec<f64> {
    vec![1.0; len]
}

#[callsheet::test(threads_per_worker = 2)]
fn members_are_packed_or_spread(client: Client) -> Result<()> {
    for (placement, are_together) in [(Placement::Packed, true), (Placement::Spread, false)] {
        let places = client.gather(client.group(2).with_placement(placement).submit(place, ones.bind(100_000))?)?;
        assert_eq!((places[0].0 == places[1].0, places[0].1, places[1].1), (are_together, 0, 1));
        eventually("the members have gone", || client.status().wait().unwrap().actors.is_empty().then_some(()));
    }
    Ok(())
}

#[callsheet::task]
fn limp() {
    while !callsheet::is_cancelled() {
        let _step = member().step();
        std::thread::sleep(Duration::from_millis(1 + 50 * u64::from(member().rank() == 1)));
    }
}

#[callsheet::test(n_workers = 3)]
fn the_board_names_the_slowest_rank(client: Client) -> Result<()> {
    let ranks = client.group(3).submit(limp, ())?;
    let cell = |column: &str| {
        let table = client.board().read().wait().unwrap().tables.into_iter().find(|table| table.name == "Groups")?;
        let index = table.columns.iter().position(|name| name == column)?;
        table.rows[0].cells[index].as_ref().and_then(Cell::as_text).map(str::to_owned)
    };
    eventually("rank 1 is named", || cell("slowest rank").filter(|rank| rank.starts_with("1, on worker-")));
    drop(ranks);
    eventually("the group has ended", || cell("state").filter(|state| state == "ended"));
    Ok(())
}

struct Total(f64);

#[callsheet::actor]
impl Total {
    fn new() -> Result<Self> {
        Ok(Self(Member::current().map(Member::load).transpose()?.flatten().unwrap_or(0.0)))
    }

    fn add(&mut self, terms: &[f64]) -> f64 {
        self.0 += terms.iter().sum::<f64>();
        self.0
    }

    fn host(&self) -> String {
        callsheet::worker_name().unwrap()
    }

    fn keep(&self) -> Result<u32> {
        member().save_shard(&(self.0 + f64::from(member().rank()))).map(|()| std::process::id())
    }
}

#[callsheet::test]
fn actors_go_back_to_their_checkpoint_when_one_dies_or_its_worker_retires(client: Client) -> Result<()> {
    let group = client.group(2).with_threads(0).spawn(Total::spawn)?;
    let terms = client.submit(ones, 100_000);
    group.call(|total| total.add(&terms));
    let pids = client.gather(group.call(|total| total.keep()))?;
    signal(pids[0], Signal::KILL);
    assert_fails(client.gather(group.call(|total| total.add(&terms))), ErrorKind::ActorDied, &["starts again"]);
    assert_eq!(client.gather(group.call(|total| total.add(&terms)))?, [200_000.0, 200_001.0]);
    client.retire([&client.gather(group.call(|total| total.host()))?[0]]).wait()?;
    assert_fails(client.gather(group.call(|total| total.add(&terms))), ErrorKind::ActorDied, &["is retiring"]);
    assert_eq!(client.gather(group.call(|total| total.add(vec![0.0])))?, [100_000.0, 100_001.0]);
    Ok(())
}

#[callsheet::task]
fn read_then_make(total: Handle<Total>) -> Result<Vec<f64>> {
    Ok(vec![total.add(vec![1.0]).wait()?; 10_000])
}

#[callsheet::task]
fn step(total: Handle<Total>) {
    total.add(Client::current().unwrap().submit(read_then_make, &total));
    total.add(vec![0.5]);
}

#[callsheet::test(n_workers = 1)]
fn a_call_that_waits_for_a_task_holds_up_no_other_task_of_its_process(client: Client) -> Result<()> {
    let total = Total::spawn(&client)?;
    client.submit(step, &total).wait()?;
    assert_eq!(total.add(vec![0.0]).wait()?, 10_001.5);
    Ok(())
}
