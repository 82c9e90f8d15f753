//! Retains large arguments for as long as the scheduler may ask for them again.
//!
//! The first few stay in memory. Further ones go to nameless temporary files, each of which ends with its last value.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use callsheet_protocol::Result;
use callsheet_protocol::buffer::{Buffer, Format, Payload};
use callsheet_protocol::ids::{Ref, TaskId};
use callsheet_protocol::messages::{Product, Query, ToScheduler};
use memmap2::MmapOptions;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Session, warn};

const MEMORY_BYTES_MAX: u64 = 256 << 20;
/// A file takes no further value once it is this long.
const FILE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Literals(Mutex<State>);

#[derive(Default)]
struct State {
    values: FxHashMap<TaskId, Retained>,
    memory_bytes: u64,
    /// The newest file, and how much of it is spoken for.
    file: (Weak<File>, u64),
    has_warned: bool,
}

#[derive(Clone)]
enum Retained {
    InMemory(Payload),
    /// The offset, length and width of the header, and then of each buffer.
    InFile(Arc<File>, Format, Vec<(u64, usize, u8)>),
}

impl Literals {
    pub fn insert(&self, task: TaskId, payload: Payload) {
        let mut state = self.0.lock();
        state.memory_bytes += payload.size();
        state.values.insert(task, Retained::InMemory(payload));
    }

    /// Moves a value to a file if memory is over its limit. If that fails, it stays where it is.
    pub fn spill_if_full(&self, task: TaskId) {
        if let Err(error) = self.spill_above(MEMORY_BYTES_MAX, task)
            && !std::mem::replace(&mut self.0.lock().has_warned, true)
        {
            let folder = std::env::temp_dir();
            warn(&format!("large arguments stay in memory, since {} cannot take them: {error}", folder.display()));
        }
    }

    fn spill_above(&self, limit: u64, task: TaskId) -> io::Result<()> {
        let mut state = self.0.lock();
        let Some(Retained::InMemory(payload)) = state.values.get(&task).filter(|_| state.memory_bytes > limit).cloned()
        else {
            return Ok(());
        };
        let (file, mut end) = match state.file.0.upgrade().filter(|_| state.file.1 < FILE_BYTES) {
            Some(file) => (file, state.file.1),
            None => (Arc::new(tempfile::tempfile()?), 0),
        };
        let (parts, mut places) = (|| [&payload.header].into_iter().chain(&payload.buffers), Vec::new());
        for part in parts() {
            places.push((end, part.len(), part.width()));
            end += part.len() as u64;
        }
        state.file = (Arc::downgrade(&file), end);
        drop(state);
        parts().zip(&places).try_for_each(|(part, (offset, ..))| file.write_all_at(part, *offset))?;
        let state = &mut *self.0.lock();
        if let Some(value) = state.values.get_mut(&task) {
            *value = Retained::InFile(file, payload.format, places);
            state.memory_bytes -= payload.size();
        }
        Ok(())
    }

    /// One that is in a file is mapped, so that sending many again neither blocks nor fills memory.
    pub fn get(&self, task: TaskId) -> Option<Payload> {
        let value = self.0.lock().values.get(&task).cloned()?;
        let (file, format, places) = match value {
            Retained::InMemory(payload) => return Some(payload),
            Retained::InFile(file, format, places) => (file, format, places),
        };
        let map = |(offset, len, width)| {
            // SAFETY: the file has no name, and this part of it is never written again.
            let mapping = unsafe { MmapOptions::new().offset(offset).len(len).map(&*file) };
            mapping.map(|mapping| Buffer::from_owner(mapping, width))
        };
        let mapped = places.into_iter().map(map).collect::<io::Result<Vec<_>>>();
        let mut buffers = mapped.inspect_err(|error| warn(&format!("cannot map a large argument: {error}"))).ok()?;
        Some(Payload::new(format, buffers.remove(0), buffers))
    }

    pub fn remove(&self, task: TaskId) {
        let mut state = self.0.lock();
        if let Some(Retained::InMemory(payload)) = state.values.remove(&task) {
            state.memory_bytes -= payload.size();
        }
    }

    pub fn tasks(&self) -> Vec<TaskId> {
        self.0.lock().values.keys().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().values.is_empty()
    }

    pub fn clear(&self) {
        *self.0.lock() = State::default();
    }
}

impl Session {
    /// Blocks until the scheduler has the large arguments that may be needed after this process has gone.
    ///
    /// That includes those in the lineage of `returned`, the futures in a task's result.
    pub fn hand_over(self: &Arc<Self>, returned: &[Ref]) -> Result<()> {
        if self.literals.is_empty() {
            return Ok(());
        }
        self.query(Query::HandOver(returned.to_vec())).take::<()>(None)?;
        self.barrier()
    }

    pub(crate) fn has_literals(&self) -> bool {
        !self.literals.is_empty()
    }

    pub(super) fn deposit(&self, task: TaskId) {
        if let Some(payload) = self.literals.get(task) {
            let product = Product { size: payload.size(), inline: Some(payload), holds: Vec::new() };
            self.send(&ToScheduler::Retained(task, product));
            self.literals.remove(task);
        }
    }
}

#[cfg(test)]
mod tests {
    use callsheet_protocol::ids::PeerId;

    use super::*;

    #[test]
    fn values_beyond_the_limit_come_back_from_a_file_that_ends_with_them() {
        let (literals, task) = (Literals::default(), |number: u8| PeerId(1).task(number.into()));
        let value = |number: u8| {
            let buffers = vec![vec![number; 5000].into(), Buffer::default()];
            Payload::new(Format::Pickle, vec![number; 100].into(), buffers)
        };
        for number in 0..5 {
            literals.insert(task(number), value(number));
            literals.spill_above(11_000, task(number)).unwrap();
        }
        assert_eq!(literals.0.lock().memory_bytes, 10_200);
        for number in 0..5 {
            assert_eq!(literals.get(task(number)), Some(value(number)));
            literals.remove(task(number));
        }
        let state = literals.0.lock();
        assert_eq!((state.memory_bytes, state.file.0.strong_count(), state.file.1), (0, 0, 15_300));
    }
}
