//! An attachment, as it arrives in its final memory.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use callsheet_os::shared_memory::Draft;
use callsheet_protocol::buffer::{Buffer, Words};

use super::{ATTACHED_BYTES_MAX, DESCRIPTOR_BYTES, FOR_EXECUTORS, FrameError};

static SERVES_EXECUTORS: AtomicBool = AtomicBool::new(false);

/// Says that this process is a worker, which receives executors' values straight into shared memory.
pub fn serve_executors() {
    SERVES_EXECUTORS.store(true, Ordering::Relaxed);
}

pub(super) fn is_serving_executors() -> bool {
    SERVES_EXECUTORS.load(Ordering::Relaxed)
}

pub(super) struct Arriving {
    memory: Memory,
    bytes: usize,
    filled: usize,
}

enum Memory {
    One(Vec<u8>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
    Segment(Draft, u8),
}

/// Makes room for the attachments that these descriptors announce. The first is last in the list.
pub(super) fn allocate(descriptors: &[u8]) -> Result<Vec<Arriving>, FrameError> {
    fn reserve<W>(bytes: u64) -> Result<Vec<W>, FrameError> {
        let mut words = Vec::new();
        words.try_reserve_exact(bytes as usize / size_of::<W>()).map_err(|_| FrameError::OutOfMemory(bytes))?;
        Ok(words)
    }
    let described = descriptors.as_chunks::<DESCRIPTOR_BYTES>().0.iter();
    let described = described.map(|&[width, length @ ..]| (width, u64::from_le_bytes(length)));
    let total = described.clone().fold(0, |total: u64, (_, bytes)| total.saturating_add(bytes));
    if total > ATTACHED_BYTES_MAX {
        return Err(FrameError::Oversized { part: "attachments", bytes: total, limit: ATTACHED_BYTES_MAX });
    }
    let prepare = |(flagged, bytes): (u8, u64)| {
        let is_shared = flagged & FOR_EXECUTORS != 0 && bytes > 0 && is_serving_executors();
        let draft = is_shared.then(|| Draft::new(bytes as usize)).flatten();
        let memory = match (draft, flagged & !FOR_EXECUTORS) {
            (Some(draft), width) => Memory::Segment(draft, width),
            (None, 4) if bytes % 4 == 0 => Memory::Four(reserve(bytes)?),
            (None, 8) if bytes % 8 == 0 => Memory::Eight(reserve(bytes)?),
            (None, _) => Memory::One(reserve(bytes)?),
        };
        Ok(Arriving { memory, bytes: bytes as usize, filled: 0 })
    };
    described.rev().map(prepare).collect()
}

impl Arriving {
    pub fn is_whole(&self) -> bool {
        self.filled == self.bytes
    }

    /// The bytes that have arrived, and those that have not.
    pub fn progress(&self) -> (usize, usize) {
        (self.filled, self.bytes - self.filled)
    }

    /// Has `fill` write to the start of what is vacant and say how much. `None` for small pages of a segment.
    pub fn fill_in_place<T>(
        &mut self,
        fill: impl FnOnce(&mut [MaybeUninit<u8>]) -> Result<(usize, T), FrameError>,
    ) -> Option<Result<T, FrameError>> {
        let base: *mut MaybeUninit<u8> = match &mut self.memory {
            Memory::One(words) => words.as_mut_ptr().cast(),
            Memory::Four(words) => words.as_mut_ptr().cast(),
            Memory::Eight(words) => words.as_mut_ptr().cast(),
            Memory::Segment(draft, _) => {
                let vacant = std::ptr::from_mut(draft.vacant()?) as *mut [MaybeUninit<u8>];
                // SAFETY: the two types have one layout, and `fill` writes only initialised bytes.
                let filled = fill(unsafe { &mut *vacant });
                return Some(filled.map(|(count, rest)| {
                    draft.advance(count);
                    self.filled += count;
                    rest
                }));
            }
        };
        // SAFETY: `allocate` reserved `bytes` bytes, and `filled` never passes them.
        let vacant = unsafe { std::slice::from_raw_parts_mut(base.add(self.filled), self.bytes - self.filled) };
        Some(fill(vacant).map(|(count, rest)| {
            self.filled += count;
            rest
        }))
    }

    /// Takes what belongs to it from the start of `source`, and says how much that was.
    pub fn copy_from(&mut self, source: &[u8]) -> Result<usize, FrameError> {
        let own = &source[..source.len().min(self.bytes - self.filled)];
        if let Memory::Segment(draft, _) = &mut self.memory {
            draft.append(own)?;
            self.filled += own.len();
        } else {
            self.fill_in_place(|vacant| Ok((vacant[..own.len()].write_copy_of_slice(own).len(), ())));
        }
        Ok(own.len())
    }

    pub fn into_buffer(self) -> Buffer {
        fn filled<W>(mut words: Vec<W>, bytes: usize) -> Vec<W> {
            // SAFETY: the first `bytes` bytes have been written, and any bits are a valid integer.
            unsafe { words.set_len(bytes / size_of::<W>()) };
            words
        }
        Buffer::received(match self.memory {
            Memory::One(words) => Words::One(filled(words, self.filled)),
            Memory::Four(words) => Words::Four(filled(words, self.filled)),
            Memory::Eight(words) => Words::Eight(filled(words, self.filled)),
            Memory::Segment(draft, width) => return Buffer::in_segment(draft.finish(), width),
        })
    }
}
