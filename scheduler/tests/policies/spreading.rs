//! Where workers fetch from.

use std::collections::BTreeMap;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::measurements::Report;
use callsheet_protocol::messages::{FromWorker, ToScheduler};
use callsheet_protocol::transfers::{Direction, LoggedTransfer};

use crate::rig::{MB, Rig, millis};

fn named(rig: &mut Rig, name: usize) -> PeerId {
    rig.worker_with(|spec| spec.name = Some(name.to_string()))
}

#[test]
fn a_value_that_32_workers_need_is_sent_by_none_more_than_four_times() {
    let mut rig = Rig::default();
    let (client, _workers) = (rig.client(), Vec::from_iter((0..=32).map(|name| named(&mut rig, name))));
    let on = |rig: &mut Rig, name: usize| rig.kind_with(client, |kind| kind.options.workers = vec![name.to_string()]);
    let source = on(&mut rig, 0);
    let value = rig.submit(source, &[]);
    rig.dispatch();
    rig.finish(value, millis(1), 100 * MB);
    for name in 1..=32 {
        let source = on(&mut rig, name);
        rig.submit(source, &[value]);
    }
    rig.dispatch();
    let mut sends = BTreeMap::<PeerId, u32>::new();
    while let Some((reader, result, holder)) = rig.fetches.pop_front() {
        *sends.entry(holder).or_default() += 1;
        rig.send(reader, ToScheduler::Worker(FromWorker::Stored(result)));
        rig.dispatch();
    }
    assert_eq!((sends.values().sum::<u32>(), sends.values().max()), (32, Some(&4)));
}

#[test]
fn a_task_is_not_stolen_over_a_link_that_has_proved_slow() {
    for (seconds_per_100_mb, is_stolen) in [(0.05, true), (50.0, false)] {
        let mut rig = Rig::default();
        let (client, holder) = (rig.client(), rig.worker());
        let (load, work) = (rig.kind(client), rig.kind(client));
        rig.teach(work, millis(500), 8);
        let value = rig.submit(load, &[]);
        rig.dispatch();
        rig.finish(value, millis(1), 100 * MB);
        let (thief, bystander) = (rig.worker(), rig.worker());
        for (worker, seconds) in [(thief, seconds_per_100_mb), (bystander, 0.05)] {
            let mut transfer = LoggedTransfer::of_blocks(Direction::Incoming, holder, &[], 0.0);
            (transfer.total, transfer.stop) = (100 * MB, seconds);
            let report = Report { transfers: vec![transfer], ..Report::default() };
            rig.send(worker, ToScheduler::Worker(FromWorker::Report(report.into())));
        }
        (0..6).for_each(|_| _ = rig.submit(work, &[value]));
        rig.dispatch();
        let has_work = |worker| rig.runs.iter().any(|(on, _)| *on == worker);
        assert_eq!((has_work(thief), has_work(bystander)), (is_stolen, true));
    }
}
