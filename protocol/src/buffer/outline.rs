//! Rebuilds a buffer whose bytes have been kept elsewhere, in the kind of memory that it had.

use std::io;

use bytemuck::Pod;
use callsheet_os::shared_memory::Draft;

use super::{Buffer, Words};

/// Small enough to stay in the cache between being read and being checked.
const CHUNK_BYTES: usize = 256 << 10;

/// All there is to a buffer besides its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    len: usize,
    width: u8,
    is_shared: bool,
}

impl Outline {
    /// The outline of this buffer.
    pub fn of(buffer: &Buffer) -> Self {
        Self { len: buffer.len(), width: buffer.width(), is_shared: buffer.is_for_executors() }
    }

    /// That of a buffer in a process's own memory.
    pub fn private(len: usize, width: u8) -> Self {
        Self { len, width, is_shared: false }
    }

    /// A buffer like the original, each of whose chunks `read` fills in turn.
    pub fn fill(self, mut read: impl FnMut(&mut [u8]) -> io::Result<()>) -> io::Result<Buffer> {
        if let Some(mut draft) = self.is_shared.then(|| Draft::new(self.len)).flatten() {
            let mut chunk = vec![0; CHUNK_BYTES];
            while draft.missing() > 0 {
                chunk.truncate(draft.missing());
                read(&mut chunk)?;
                draft.append(&chunk)?;
            }
            return Ok(Buffer::in_segment(draft.finish(), self.width));
        }
        Ok(Buffer::received(match self.width {
            4 if self.len.is_multiple_of(4) => Words::Four(words(self.len, read)?),
            8 if self.len.is_multiple_of(8) => Words::Eight(words(self.len, read)?),
            _ => Words::One(words(self.len, read)?),
        }))
    }
}

fn words<W: Pod>(bytes: usize, mut read: impl FnMut(&mut [u8]) -> io::Result<()>) -> io::Result<Vec<W>> {
    let (count, mut words) = (bytes / size_of::<W>(), Vec::new());
    let zeros = bytemuck::zeroed_vec::<W>(CHUNK_BYTES.min(bytes) / size_of::<W>());
    words.try_reserve_exact(count)?;
    while words.len() < count {
        let filled = words.len();
        words.extend_from_slice(&zeros[..zeros.len().min(count - filled)]);
        read(bytemuck::cast_slice_mut(&mut words[filled..]))?;
    }
    Ok(words)
}
