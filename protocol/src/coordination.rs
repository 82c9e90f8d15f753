//! Requests about locks, semaphores, events, queues, variables and topics. Their state is in the scheduler.
//!
//! What a request is given is a claim, which stands until its peer ends it or leaves. So nothing goes to a peer that is
//! no longer there, and a request that is made again on a new link gets its first answer.

use serde::{Deserialize, Serialize};

use crate::buffer::Buffer;
use crate::ids::{PeerId, Ref, TaskOrigin};
use crate::{Error, ErrorKind};

/// What all objects may hold together.
pub const STORED_BYTES_MAX: u64 = 1 << 30;

/// A request, by its peer and that peer's number for it.
pub type Ticket = (PeerId, u64);

/// Its answer is a payload whose header is an `Option<u64>` in MessagePack, and whose buffers are values.
///
/// `None` says that it would have had to wait. The number is 0 except for [`Operation::Count`] and
/// [`Operation::Follow`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Tells the object from all others, and describes it in errors.
    pub name: String,
    /// What to do with it.
    pub operation: Operation,
    /// Whether to wait if that cannot be done at once.
    pub waits: bool,
    /// For an update that a task makes.
    pub step: Option<Step>,
}

/// An object has leases or values. An event is set, and a variable has a value, when there is one value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Claims one of this many leases.
    Acquire(u64),
    /// Counts one more user of a queue. The first sets how many values it holds, where 0 means any number.
    Open(u64),
    /// Counts one fewer, and after the last drops the values.
    Close,
    /// Adds a value at the back. A repeat is answered with the first attempt's value, if that has been kept.
    Put(OpaqueValue),
    /// Claims this many values from the front, or all if there are any.
    Take(Option<u64>),
    /// Replaces all values by one, or by none.
    Assign(Option<OpaqueValue>),
    /// Waits for a value, and leaves it there.
    Read,
    /// How many leases or values there are.
    Count,
    /// Gives a value to an object that has none.
    Create(OpaqueValue),
    /// The names that begin with this one, and have a value or a message.
    List,
    /// Adds a message to a topic, which may push out older ones.
    Log(Buffer),
    /// A topic's messages from this cursor on, and the next cursor. Without one, it gives only that.
    Follow(Option<u64>),
}

/// A value, which the scheduler never opens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpaqueValue {
    /// The value itself.
    pub bytes: Buffer,
    /// The futures and actors inside it.
    pub holds: Vec<Ref>,
}

/// The updates of one object that a task numbers together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are named after their operations")]
pub enum Series {
    Open,
    Close,
    Put,
    Take,
    Assign,
}

/// The place of an update among those of one task. One that times out or is refused leaves its position to the next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "fields repeat their types")]
pub struct Step {
    pub task: TaskOrigin,
    pub series: Series,
    pub position: u64,
    /// How many have left this position so far. In a rerun, as many fail again.
    pub misses: u64,
}

/// How a peer ends a request, and the claim that it may have led to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// It keeps the values that it has taken.
    Commit,
    /// They go back to the front of their queue.
    Undo,
    /// Nothing is left that could release its lease, which ends after a while.
    Orphan,
}

impl Operation {
    /// `None` for those that run again when their task does.
    pub fn series(&self) -> Option<Series> {
        match self {
            Self::Open(_) => Some(Series::Open),
            Self::Close => Some(Series::Close),
            Self::Put(_) => Some(Series::Put),
            Self::Take(_) => Some(Series::Take),
            Self::Assign(_) | Self::Create(_) => Some(Series::Assign),
            Self::Acquire(_) | Self::Read | Self::Count | Self::List | Self::Log(_) | Self::Follow(_) => None,
        }
    }

    /// The value that it would store.
    pub fn value(&self) -> Option<&OpaqueValue> {
        match self {
            Self::Put(value) | Self::Assign(Some(value)) | Self::Create(value) => Some(value),
            _ => None,
        }
    }
}

/// The error for going beyond [`STORED_BYTES_MAX`].
pub fn no_room() -> Error {
    let message = format!(
        "the cluster's queues and variables hold at most {} MiB in all; close those that are unused, and scatter \
         large values and store their futures",
        STORED_BYTES_MAX >> 20
    );
    Error::new(ErrorKind::Io, message)
}
