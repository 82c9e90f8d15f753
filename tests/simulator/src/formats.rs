//! Files that simulated runs once wrote, in each version of their formats. They must open whole for ever.

use std::time::Duration;

use callsheet_protocol::ids::{PeerId, Run, actor_id};
use callsheet_protocol::messages::{Durability, Invocation, Method, Once, ToActor};
use callsheet_runtime::Numbering;
use callsheet_scheduler::journal::{Extent, Image};
use callsheet_scheduler::machine::Machine;
use callsheet_worker::backup_folder::read_backup;
use callsheet_worker::mailbox::{Mailbox, Outcome};
use uuid::Uuid;

use crate::diaries::{pack, unpack};
use crate::scheduler::terms;

#[test]
fn a_journal_of_version_1_opens() {
    let file = include_bytes!("../../fixtures/scheduler-v1.journal");
    let (image, extent) = Image::read(std::io::Cursor::new(&file), file.len() as u64).unwrap();
    assert_eq!(extent, Extent { bytes: file.len() as u64, is_damaged: false });
    let mut machine = Machine::new(None, terms());
    machine.restore(Duration::ZERO, image, None);
    machine.check().unwrap();
    let status = machine.status();
    assert_eq!((status.tasks.waiting, status.tasks.queued, status.tasks.processing, status.tasks.done), (8, 4, 3, 10));
    assert!(status.workers.iter().map(|worker| &worker.name).eq(["w0", "w1", "w2", "w3"]));
    let actors: Vec<_> = status.actors.iter().map(|actor| (actor.durability, actor.backup.as_deref())).collect();
    let (logged, checkpointed) = (Durability::Logged, Durability::Checkpointed);
    assert_eq!(actors, [(logged, None), (Durability::Plain, None), (checkpointed, None), (checkpointed, Some("w2"))]);
}

fn replay(file: &[u8]) -> (Mailbox, Vec<u64>) {
    let (backup, is_torn) = read_backup(file, file.len() as u64).unwrap();
    assert!(!is_torn);
    let mut diary = unpack(&backup.snapshot.state);
    let mut mailbox = Mailbox::restore(Durability::Logged, backup, false).unwrap();
    while let Some(call) = mailbox.next_call() {
        diary.extend(unpack(&call.arguments[0].items()[0]));
        mailbox.finish(call, Outcome::Replied(Ok(pack(&diary)), true));
        assert!(mailbox.take_divergence().is_none());
    }
    (mailbox, diary)
}

#[test]
fn an_actors_backup_of_version_1_opens() {
    assert_eq!(replay(include_bytes!("../../fixtures/actor-v1.backup")).1, [1, 2, 0, 3, 4, 5]);
}

/// A task has written 0 to 3. The snapshot has the first two of those calls, and the log has the others.
#[test]
fn an_actors_backup_of_version_2_opens_and_knows_what_a_task_has_done() {
    let file = include_bytes!("../../fixtures/actor-v2.backup");
    let (mut mailbox, diary) = replay(file);
    assert_eq!(diary, [0, 1, 2, 3]);

    let caller = PeerId(4);
    mailbox.open(Vec::new());
    mailbox.on_message(caller, ToActor::Attach { caller, epoch: 2, number: 1, awaited: Vec::new() });
    let mut rerun = Numbering::new(Run { task: "1-7".parse().unwrap(), attempt: 2 }, None);
    for sequence in 1..=5 {
        let (once, method) = (Once::Numbered(rerun.next_call(actor_id(Uuid::nil()), false)), Method::Index(0));
        let call = Invocation::new(caller, sequence, once, method, Vec::new());
        mailbox.on_message(caller, ToActor::Call(call, Vec::new(), None));
    }
    assert_eq!(mailbox.next_call().map(|call| call.sequence), Some(5));
}
