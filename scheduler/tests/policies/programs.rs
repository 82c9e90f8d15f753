//! Code that workers do not have.

use callsheet_protocol::ids::{Function, PeerId, Runtime};
use callsheet_protocol::messages::{Program, ToClient, ToScheduler};
use callsheet_protocol::platform::Platform;

use crate::rig::{Rig, Source, function, millis};

fn linux(architecture: &str, glibc: u32) -> Platform {
    Platform { os: "linux".into(), architecture: architecture.into(), glibc: Some(glibc) }
}

fn foreign_kind(rig: &mut Rig, client: PeerId) -> Source {
    rig.kind_with(client, |kind| (kind.functions, kind.program) = (vec![function("own")], Some("hash".into())))
}

fn send_program(rig: &mut Rig, client: PeerId, needs: Platform) {
    let program = Program { hash: "hash".into(), needs, bytes: vec![0; 100].into() };
    rig.send(client, ToScheduler::Program("hash".into(), Ok(Box::new(program))));
    rig.dispatch();
}

fn requests(rig: &Rig) -> usize {
    rig.told.iter().filter(|message| matches!(message, ToClient::SendProgram(_))).count()
}

fn first_failure(rig: &mut Rig) -> String {
    rig.pass(millis(4000));
    let failure = |message: &ToClient| match message {
        ToClient::Settled { outcome: Err(error), .. } => Some(error.to_string()),
        _ => None,
    };
    rig.told.iter().find_map(failure).expect("the task has failed")
}

#[test]
fn a_program_is_sent_only_when_a_worker_lacks_it_and_only_once() {
    let mut rig = Rig::default();
    let first = rig.client();
    let linked = rig.worker_with(|spec| spec.functions.push(function("own")));
    foreign_kind(&mut rig, first);
    assert_eq!(requests(&rig), 0);

    let stock = rig.worker_with(|spec| spec.platform = linux("x86_64", 36));
    assert_eq!(requests(&rig), 1);
    send_program(&mut rig, first, linux("x86_64", 34));
    rig.remove(first);
    rig.remove(linked);

    let second = rig.client();
    let kind = foreign_kind(&mut rig, second);
    let task = rig.submit(kind, &[]);
    rig.dispatch();
    assert_eq!((rig.worker_of(task), requests(&rig)), (Some(stock), 1));
}

#[test]
fn a_program_for_another_platform_is_refused_naming_both() {
    for needs in [linux("aarch64", 34), linux("x86_64", 39), Platform { os: "macos".into(), ..linux("x86_64", 34) }] {
        let mut rig = Rig::default();
        let client = rig.client();
        rig.worker_with(|spec| spec.platform = linux("x86_64", 36));
        let kind = foreign_kind(&mut rig, client);
        rig.submit(kind, &[]);
        send_program(&mut rig, client, needs.clone());
        let failure = first_failure(&mut rig);
        assert!(
            failure.contains(&format!("built for {needs} while worker-2 is linux on x86_64 with glibc 2.36")),
            "{failure}"
        );
    }
}

#[test]
fn another_python_is_refused_naming_both() {
    let mut rig = Rig::default();
    let client = rig.client();
    rig.worker_with(|spec| spec.python = Some("CPython 3.11".into()));
    let python = Function { runtime: Runtime::Python, program: "CPython 3.13".into(), name: "f".into() };
    let kind = rig.kind_with(client, |kind| kind.functions = vec![python]);
    rig.submit(kind, &[]);
    let failure = first_failure(&mut rig);
    assert!(failure.contains("the client runs CPython 3.13 but worker-2 runs CPython 3.11"), "{failure}");
}
