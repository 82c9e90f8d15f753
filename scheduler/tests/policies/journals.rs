//! Journals for a rig to write and to start from.

use std::time::Duration;

use callsheet_protocol::block_file::write_block;
use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Join, Role};
use callsheet_scheduler::journal::{Extent, FORMAT, Image, write_image};
use uuid::Uuid;

use crate::rig::Rig;

pub fn with_journal() -> Rig {
    let mut rig = Rig::default();
    rig.machine.restore(Duration::ZERO, Image::default(), None);
    rig
}

fn read(file: &[u8]) -> Image {
    let (image, extent) = Image::read(std::io::Cursor::new(file), file.len() as u64).unwrap();
    assert_eq!(extent, Extent { bytes: file.len() as u64, is_damaged: false });
    image
}

pub fn journal_of(rig: &mut Rig) -> Vec<u8> {
    let mut file = Vec::new();
    let length = FORMAT.write_header(&mut file).unwrap();
    rig.machine.write_records(|block, _| write_block(&mut file, length, block).map(drop)).unwrap();
    file
}

pub fn compacted(file: &[u8]) -> Vec<u8> {
    let mut shorter = Vec::new();
    write_image(read(file), &mut shorter).unwrap();
    shorter
}

/// A scheduler that has started from the file, and to which these clients have come back.
pub fn restarted(file: &[u8], clients: &[PeerId]) -> Rig {
    let mut rig = Rig::default();
    rig.machine.restore(Duration::ZERO, read(file), None);
    for &client in clients {
        let join = Join { returning_as: Some(client), ..Join::new(Uuid::from_u128(client.0.into()), Role::Client) };
        rig.machine.join(rig.now, join).unwrap();
    }
    rig.dispatch();
    rig
}
