//! Damages the frames, journals and backups of simulated runs, and feeds them to the real readers.
//!
//! `tests/fuzz` runs it for long. Plain damage must be noticed, and leave only a sound start of the file. Damage whose
//! checksum has been made to fit must cause no panic, and no allocation out of proportion to the file.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use callsheet_protocol::block_file::write_block;
use callsheet_protocol::messages::{Backup, Durability};
use callsheet_scheduler::journal::{Image, write_image};
use callsheet_scheduler::machine::{Event, Machine};
use callsheet_transport::frame::{Frame, FrameError, Inbox, Outbox};
use callsheet_worker::backup_folder::{extend_backup, read_backup, start_backup};
use callsheet_worker::mailbox::{Mailbox, Outcome};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::network::{Delivery, Input, Network};
use crate::scheduler::terms;
use crate::world::{Role, World};

const STEPS: usize = 600;
const DAMAGES_PER_SAMPLE: usize = 20;
const FILE_HEADER_BYTES: usize = 20;
const BLOCK_HEADER_BYTES: usize = 16;
/// serde reserves up to 1 MiB for a list whose length it has yet to see borne out.
const ALLOCATION_BYTES_MAX: usize = 2 << 20;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

struct Measuring;

// SAFETY: it only passes calls on to the system's allocator.
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

fn modestly<T>(read: impl FnOnce() -> T) -> T {
    LARGEST_ALLOCATION.set(0);
    let outcome = read();
    assert!(LARGEST_ALLOCATION.get() <= ALLOCATION_BYTES_MAX, "it allocated {} bytes", LARGEST_ALLOCATION.get());
    outcome
}

fn damage(dice: &mut Network, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..dice.pick(&[1, 1, 2, 8]) {
        let at = dice.below(bytes.len() as u64 + 1) as usize;
        let end = (at + dice.pick(&[1, 1, 4, 9, 100])).min(bytes.len());
        match dice.below(12) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            3..6 => bytes[at..end].fill(dice.pick(&[0, 1, 0x7f, 0x80, 0xff])),
            6..9 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << dice.below(8)),
            _ => bytes[at..end].iter_mut().for_each(|byte| *byte = dice.below(256) as u8),
        }
    }
    bytes
}

/// Damages one block, and gives it the checksum of its new bytes.
fn forge(dice: &mut Network, sound: &[u8]) -> Vec<u8> {
    let (mut blocks, mut rest) = (Vec::new(), &sound[FILE_HEADER_BYTES..]);
    while let Some(length) = rest.first_chunk().map(|length| u64::from_le_bytes(*length) as usize) {
        blocks.push(rest[BLOCK_HEADER_BYTES..][..length].to_vec());
        rest = &rest[BLOCK_HEADER_BYTES + length..];
    }
    let chosen = dice.below(blocks.len() as u64) as usize;
    blocks[chosen] = damage(dice, &blocks[chosen]);
    let mut file = sound[..FILE_HEADER_BYTES].to_vec();
    blocks.iter().fold(FILE_HEADER_BYTES as u64, |length, block| write_block(&mut file, length, block).unwrap());
    file
}

fn fuzz_journal(dice: &mut Network, sound: &[u8]) {
    let damaged = damage(dice, sound);
    if let Ok((_, extent)) = modestly(|| Image::read(std::io::Cursor::new(&damaged), damaged.len() as u64)) {
        let used = &damaged[..extent.bytes as usize];
        assert!(sound.starts_with(used), "a damaged part of a journal was taken for sound");
    }
    let forged = forge(dice, sound);
    let read = || modestly(|| Image::read(std::io::Cursor::new(&forged), forged.len() as u64)).unwrap().0;
    write_image(read(), std::io::sink()).unwrap();
    let mut machine = Machine::new(None, terms());
    machine.restore(Duration::ZERO, read(), None);
    [Event::BatchEnded, Event::Tick]
        .into_iter()
        .for_each(|event| machine.handle(Duration::ZERO, event, &mut Vec::new()));
}

fn fuzz_backup(dice: &mut Network, Backup { snapshot, entries }: &Backup) {
    let mut sound = Vec::new();
    let length = start_backup(&mut sound, snapshot).unwrap();
    entries.chunks(2).fold(length, |length, some| extend_backup(&mut sound, length, some).unwrap());
    let damaged = damage(dice, &sound);
    if let Ok((read, _)) = modestly(|| read_backup(&damaged[..], damaged.len() as u64)) {
        assert!(
            read.snapshot == *snapshot && entries.starts_with(&read.entries),
            "a damaged backup was taken for sound"
        );
    }
    let forged = forge(dice, &sound);
    let restore = || Mailbox::restore(Durability::Logged, read_backup(&forged[..], forged.len() as u64)?.0, true);
    if let Ok(mut mailbox) = modestly(restore) {
        while let Some(call) = mailbox.next_call() {
            mailbox.finish(call, Outcome::Replied(Ok(snapshot.state.clone()), true));
        }
        mailbox.open(Vec::new());
    }
}

type Decoder = fn(Frame<'_>) -> Result<(), FrameError>;

fn frame_of(delivery: &Delivery) -> Option<(Vec<u8>, Decoder)> {
    fn encode<M: Serialize + DeserializeOwned>(outbox: &mut Outbox, message: &M) -> Decoder {
        outbox.push(message);
        |frame| frame.decode::<M>().map(drop)
    }
    let outbox = &mut Outbox::default();
    let decoder = match delivery {
        Delivery::Scheduler(_, _, message) => encode(outbox, message),
        Delivery::Peer(_, Input::Control(_, message)) => encode(outbox, message),
        Delivery::Peer(_, Input::Request(_, message)) => encode(outbox, message),
        Delivery::Peer(_, Input::Response(_, message)) => encode(outbox, message),
        _ => return None,
    };
    let (near, mut far) = UnixStream::pair().unwrap();
    outbox.write_to(&near).ok()?;
    drop(near);
    let mut bytes = Vec::new();
    std::io::copy(&mut far, &mut bytes).unwrap();
    Some((bytes, decoder))
}

/// A frame may reserve addresses for the attachments that it announces, so its allocations are not judged.
fn fuzz_frame(dice: &mut Network, sound: &[u8], decoder: Decoder) {
    let (mut near, far) = UnixStream::pair().unwrap();
    near.write_all(&damage(dice, sound)).unwrap();
    near.shutdown(Shutdown::Write).unwrap();
    let mut inbox = Inbox::default();
    while inbox.read_from(&far, decoder).is_ok() {}
}

#[test]
fn damaged_frames_journals_and_backups_are_refused_without_harm() {
    let (mut frames, mut journals, mut backups) = (0, 0, 0);
    for seed in crate::seeds(0..8) {
        let (mut world, dice) = (World::new(seed, false), &mut Network::new(seed));
        eprintln!("seed {seed}");
        world.begin();
        for step in 1..=STEPS {
            if let Some((sound, decoder)) = world.net.next().filter(|_| step % 4 == 0).and_then(frame_of) {
                fuzz_frame(dice, &sound, decoder);
                frames += 1;
            }
            world.step();
        }
        if let Some(journal) = world.scheduler.journal.as_mut().filter(|_| world.scheduler.machine.is_some()) {
            (seed % 2 == 0).then(|| journal.compact());
            (0..DAMAGES_PER_SAMPLE).for_each(|_| fuzz_journal(dice, &journal.bytes));
            journals += 2 * DAMAGES_PER_SAMPLE;
        }
        for (_, role) in world.peers.values_mut() {
            let Role::Worker(worker) = role else { continue };
            for (actor, term) in worker.hosting.backup_store.contents() {
                let backup = worker.hosting.backup_store.reclaim(actor, term).expect("it is listed");
                (0..DAMAGES_PER_SAMPLE).for_each(|_| fuzz_backup(dice, backup));
                backups += 2 * DAMAGES_PER_SAMPLE;
            }
        }
    }
    println!("damaged {frames} frames, {journals} journals and {backups} backups");
    assert!(frames > 0 && journals > 0 && backups > 0 || crate::seeds(0..8).count() < 8);
}
