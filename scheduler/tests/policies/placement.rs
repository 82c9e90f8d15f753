//! Where tasks go, and how many at once.

use std::time::Duration;

use callsheet_protocol::ids::actor_id;
use callsheet_protocol::messages::{Origin, Part, Query, Spawn, ToScheduler};
use uuid::Uuid;

use crate::rig::{MB, Rig, gpu, millis};

#[test]
fn a_task_goes_to_the_worker_with_most_of_its_inputs() {
    for (sizes, expected) in [([80 * MB, MB], 0), ([MB, 80 * MB], 1), ([8, MB], 1)] {
        let mut rig = Rig::default();
        let (client, _, _) = (rig.client(), rig.worker(), rig.worker());
        let kind = rig.kind(client);
        let inputs = [rig.submit(kind, &[]), rig.submit(kind, &[])];
        rig.dispatch();
        let holders = inputs.map(|input| rig.worker_of(input));
        assert_ne!(holders[0], holders[1]);
        inputs.into_iter().zip(sizes).for_each(|(input, size)| rig.finish(input, millis(1), size));
        let task = rig.submit(kind, &inputs);
        rig.dispatch();
        assert_eq!(rig.worker_of(task), holders[expected], "sizes {sizes:?}");
    }
}

#[test]
fn large_results_that_will_be_combined_are_made_on_one_worker() {
    let mut rig = Rig::default();
    let (client, _, _) = (rig.client(), rig.worker(), rig.worker());
    let (load, combine) = (rig.kind(client), rig.kind(client));
    rig.teach(load, millis(50), 20 * MB);
    let pairs = [(); 2].map(|()| {
        let pair = [rig.submit(load, &[]), rig.submit(load, &[])];
        rig.submit(combine, &pair);
        pair
    });
    rig.dispatch();
    let homes = pairs.map(|[first, _]| rig.worker_of(first).unwrap());
    pairs.iter().for_each(|&[first, _]| rig.finish(first, millis(50), 20 * MB));
    assert_eq!(pairs.map(|[_, second]| rig.worker_of(second).unwrap()), homes);
}

#[test]
fn a_reader_of_a_group_waits_for_a_lost_member_and_no_other_is_made_again() {
    let mut rig = Rig::default();
    let (client, _, _) = (rig.client(), rig.worker(), rig.worker());
    let (kind, groups) = (rig.kind(client), rig.kind_with(client, |kind| kind.functions.clear()));
    let members = [rig.submit(kind, &[]), rig.submit(kind, &[])];
    let group = rig.submit(groups, &members);
    rig.dispatch();
    let holder = rig.worker_of(members[0]).unwrap();
    for member in members {
        rig.release(member);
        rig.finish(member, millis(50), 20 * MB);
    }
    rig.remove(holder);
    let reader = rig.submit_with_parts(kind, 0, &[group], vec![Part { index: 1, count: 2 }]);
    rig.worker();
    assert_eq!(rig.runs.iter().map(|(_, run)| run.task).collect::<Vec<_>>(), [members[0]]);
    rig.finish(members[0], millis(50), 20 * MB);
    assert!(rig.worker_of(reader).is_some());
}

#[test]
fn an_idle_worker_steals_only_when_copying_is_cheaper_than_waiting() {
    for (input, duration, steals) in
        [(MB, millis(900), true), (500 * MB, millis(20), false), (500 * MB, millis(5_000), true)]
    {
        let mut rig = Rig::default();
        let (client, _) = (rig.client(), rig.worker());
        let (load, work) = (rig.kind(client), rig.kind(client));
        rig.teach(work, duration, 8);
        let block = rig.submit(load, &[]);
        rig.dispatch();
        rig.finish(block, millis(1), input);
        let idle = rig.worker();
        let [_, second] = [(); 2].map(|()| rig.submit(work, &[block]));
        rig.dispatch();
        assert_eq!(rig.worker_of(second), steals.then_some(idle), "{input} bytes, {duration:?}");
    }
}

#[test]
fn a_window_is_bounded_by_time_and_by_bytes() {
    for (duration, size, expected) in [
        (Duration::from_micros(100), 8, 100),
        (millis(1), 8, 10),
        (millis(500), 8, 1),
        (Duration::from_micros(100), MB, 13),
        (Duration::from_micros(100), 80 * MB, 1),
    ] {
        let mut rig = Rig::default();
        let (client, _) = (rig.client(), rig.worker());
        let kind = rig.kind(client);
        rig.teach(kind, duration, size);
        (0..300).for_each(|_| _ = rig.submit(kind, &[]));
        rig.dispatch();
        assert_eq!(rig.runs.len(), expected, "{duration:?}, {size} bytes");
    }
}

#[test]
fn a_full_worker_is_spared_only_if_another_can_take_the_task() {
    for actor_takes_other_gpu in [false, true] {
        let mut rig = Rig::default();
        let client = rig.client();
        let full = rig.worker_with(|spec| (spec.memory_limit, spec.resources) = (MB, gpu()));
        let kind = rig.kind_with(client, |kind| kind.options.resources = gpu());
        let block = rig.submit(kind, &[]);
        rig.dispatch();
        rig.finish(block, millis(1), 2 * MB);
        let other = rig.worker_with(|spec| (spec.name, spec.resources) = (Some("other".to_owned()), gpu()));
        if actor_takes_other_gpu {
            let kind = rig
                .kind_with(client, |kind| {
                    (kind.options.resources, kind.options.workers) = (gpu(), vec!["other".to_owned()])
                })
                .1;
            let spawn =
                Spawn { actor: actor_id(Uuid::nil()), kind, name: None, holds: vec![], origin: Origin::New(vec![]) };
            rig.send(client, ToScheduler::Query { request: 0, query: Query::Spawn(Box::new(spawn)) });
        }
        let task = rig.submit(kind, &[]);
        rig.dispatch();
        assert_eq!(rig.worker_of(task), Some(if actor_takes_other_gpu { full } else { other }));
    }
}

#[test]
fn a_preference_for_a_worker_ends_when_that_leaves() {
    for allows_others in [false, true] {
        let mut rig = Rig::default();
        let (client, other) = (rig.client(), rig.worker());
        let preferred = rig.worker_with(|spec| spec.name = Some("preferred".to_owned()));
        let kind = rig.kind_with(client, |kind| {
            (kind.options.workers, kind.options.allows_other_workers) = (vec!["preferred".to_owned()], allows_others);
        });
        let task = rig.submit(kind, &[]);
        rig.dispatch();
        assert_eq!(rig.worker_of(task), Some(preferred));
        rig.remove(preferred);
        assert_eq!(rig.worker_of(task), allows_others.then_some(other));
    }
}

#[test]
fn a_stream_of_tasks_does_not_starve_an_actor_of_resources() {
    let mut rig = Rig::default();
    let gpus = |count: u64| vec![("GPU".to_owned(), count * 1000)];
    let (client, _) = (rig.client(), rig.worker_with(|spec| (spec.threads, spec.resources) = (2, gpus(3))));
    let [task, actor] = [1, 2].map(|count| rig.kind_with(client, |kind| kind.options.resources = gpus(count)));
    (0..20).for_each(|_| _ = rig.submit(task, &[]));
    rig.dispatch();
    rig.spawn(actor);
    for _ in 0..3 {
        rig.pass(millis(50));
        rig.finish(rig.runs[0].1.task, millis(50), 8);
    }
    rig.pass(millis(50));
    assert_eq!((&*rig.machine.status().actors[0].state, rig.runs.len()), ("starting", 1));
}

#[test]
fn tasks_with_options_of_their_own_start_in_order_and_share_what_is_learned() {
    let mut rig = Rig::default();
    let (client, _) = (rig.client(), rig.worker());
    let mut with_limit = |seconds| {
        let kind = rig.kind_with(client, |kind| kind.options.time_limit = Some(Duration::from_secs(seconds)));
        rig.submit(kind, &[])
    };
    let tasks: Vec<_> = (1..100).map(&mut with_limit).collect();
    rig.dispatch();
    rig.finish(tasks[0], millis(1), 8);
    assert!(rig.runs.iter().map(|(_, run)| &run.task).eq(&tasks[1..11]));
}

#[test]
fn a_thief_finds_the_one_lane_of_many_that_it_can_take() {
    let mut rig = Rig::default();
    let (client, _) = (rig.client(), rig.worker_with(|spec| spec.resources = gpu()));
    let plain = rig.kind(client);
    let block = rig.submit(plain, &[]);
    rig.dispatch();
    rig.finish(block, millis(900), MB);
    for amount in 1..100 {
        let kind = rig.kind_with(client, |kind| kind.options.resources = vec![("GPU".to_owned(), amount)]);
        rig.submit(kind, &[block]);
    }
    let newest = rig.kind(client);
    let task = rig.submit(newest, &[block]);
    let thief = rig.worker();
    assert_eq!(rig.worker_of(task), Some(thief));
}
