//! A task's result in parts, and the step that takes one of them.

use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::{Buffer, Outline, Payload};
use serde::{Deserialize, Serialize};

use super::{Identity, Inputs, Linked, TaskEntry};
use crate::session::Session;
use crate::values::{Data, Encoded, Value};

/// What a task returns so that each of its values can be read, and sent between workers, without the others.
///
/// It cannot be read as a whole. A future or handle inside it is kept until its job ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parts<T>(pub Vec<T>);

impl<T> FromIterator<T> for Parts<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<T: Data> Parts<T> {
    pub(super) fn into_value(self, session: &Arc<Session>) -> Result<Value> {
        let parts = self.0.into_iter().map(|part| Encoded::from_owned(part)?.escape(session));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let unpacked = parts.iter().map(|part| {
            let pieces = [&part.header].into_iter().chain(&part.buffers);
            (part.format, pieces.map(|piece| (&piece[..], piece.width())).collect())
        });
        Ok(Payload::of_parts(&unpacked.collect::<Vec<_>>()).into())
    }
}

/// Takes a value and an `Option<u32>`. It gives that part of the value, or else all of it.
pub(crate) static PART: TaskEntry =
    TaskEntry { identity: Identity { name: "callsheet::part", line: 0, version: Some("1") }, run: take_part };

inventory::submit!(Linked::Task(&PART));

/// It copies, since a part would keep all the others in memory.
fn take_part(mut inputs: Inputs<'_>) -> Result<Value> {
    let (value, index) = (inputs.next_value()?, inputs.next_value()?.into_owned::<Option<u32>>(inputs.session)?);
    let Payload { format, header, buffers, .. } = index.map_or(value.clone(), |index| value.part(index)).payload()?;
    let copy = |buffer: &Buffer| {
        let mut rest = &buffer[..];
        Outline::private(buffer.len(), buffer.width()).fill(|chunk| std::io::Read::read_exact(&mut rest, chunk))
    };
    Ok(Payload::new(format, copy(&header)?, buffers.iter().map(copy).collect::<Result<_, _>>()?).into())
}
