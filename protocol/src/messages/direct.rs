//! Messages on the data and call links that go straight to a worker.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::buffer::Payload;
use crate::ids::{ActorId, PeerId, Run};

/// One argument of a function: a value, or a list whose items were supplied one by one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Passed<T> {
    One(T),
    List(Vec<T>),
}

impl<T> Passed<T> {
    /// The value, or the items of the list.
    pub fn items(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::List(items) => items,
        }
    }

    /// Converts each item, and stops at the first error.
    pub fn try_map<U>(self, mut convert: impl FnMut(T) -> Result<U, Error>) -> Result<Passed<U>, Error> {
        match self {
            Self::One(one) => convert(one).map(Passed::One),
            Self::List(items) => items.into_iter().map(convert).collect::<Result<_, _>>().map(Passed::List),
        }
    }
}

/// The bytes in a list of arguments.
pub fn arguments_size(arguments: &[Passed<Payload>]) -> u64 {
    arguments.iter().flat_map(Passed::items).map(Payload::size).sum()
}

/// Who makes a call: a process, and within it the client itself (0) or one actor or attempt at a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller(pub PeerId, pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    /// In a Rust actor's list of methods.
    Index(u32),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub actor: ActorId,
    pub epoch: u32,
    pub caller: Caller,
    /// Rises with each call on the link, and so with each call of one caller.
    pub sequence: u64,
    pub method: Method,
    pub arguments: Vec<Passed<Payload>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    /// The first message: who is calling.
    Open(PeerId),
    Fetch(Vec<Run>),
    Put(Run, Payload),
    Call(Call),
    /// Gets an empty reply as soon as every earlier call on the link is queued at its actor.
    Confirm {
        sequence: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromHost {
    /// The answer to the oldest unanswered fetch: `None` for a result that is not here.
    Values(Vec<Option<Result<Payload, Error>>>),
    Reply {
        sequence: u64,
        outcome: Result<Payload, Error>,
    },
    /// The method said "not yet".
    Parked {
        sequence: u64,
    },
}
