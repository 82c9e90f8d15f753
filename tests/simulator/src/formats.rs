//! Files that simulated runs once wrote, in each version of their formats. They must open whole for ever.

use std::time::Duration;

use callsheet_protocol::messages::Durability;
use callsheet_scheduler::journal::{Extent, Image};
use callsheet_scheduler::machine::Machine;
use callsheet_worker::backup_folder::read_backup;
use callsheet_worker::mailbox::{Mailbox, Outcome};

use crate::diaries::{pack, unpack};
use crate::scheduler::terms;

#[test]
fn a_journal_of_version_1_opens() {
    let file = include_bytes!("../../fixtures/scheduler-v1.journal");
    let (image, extent) = Image::read(&file[..], file.len() as u64).unwrap();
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

#[test]
fn an_actors_backup_of_version_1_opens() {
    let file = include_bytes!("../../fixtures/actor-v1.backup");
    let (backup, is_torn) = read_backup(&file[..], file.len() as u64).unwrap();
    assert_eq!((backup.entries.len(), is_torn), (4, false));
    let mut diary = unpack(&backup.snapshot.state);
    let mut mailbox = Mailbox::restore(Durability::Logged, backup, false).unwrap();
    while let Some(call) = mailbox.next_call() {
        diary.extend(unpack(&call.arguments[0].items()[0]));
        mailbox.finish(call, Outcome::Replied(Ok(pack(&diary)), true));
    }
    assert_eq!(diary, [1, 2, 0, 3, 4, 5]);
}
