//! Messages on the data and call links that go straight to a worker.
#![allow(missing_docs, reason = "fields repeat their types; the variants say what they mean")]

use serde::{Deserialize, Serialize};

use super::{Invocation, Logged, Once, Snapshot};
use crate::Error;
use crate::buffer::{Buffer, Format, Holds, Payload};
use crate::ids::{ActorId, JobId, PeerId, Ref, Run, TaskId};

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

    /// The same, to be changed.
    pub fn items_mut(&mut self) -> &mut [T] {
        match self {
            Self::One(one) => std::slice::from_mut(one),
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

impl Invocation {
    /// One that has not arrived anywhere yet.
    pub fn new(caller: PeerId, sequence: u64, once: Once, method: Method, arguments: Vec<Passed<Payload>>) -> Self {
        Self { caller, sequence, once, method, arguments, arrived: None, holds: Holds::default() }
    }

    /// Fills in arguments. Their places rise, and count the items of lists.
    pub fn put(&mut self, values: impl IntoIterator<Item = (u32, Payload)>) {
        let mut places = (0..).zip(self.arguments.iter_mut().flat_map(Passed::items_mut));
        for (place, value) in values {
            if let Some((_, item)) = places.find(|(index, _)| *index == place) {
                *item = value;
            }
        }
    }

    /// Has it keep its place in the order, and then fail with the error of an argument.
    pub fn spoil(&mut self, error: &Error) {
        let buffers = vec![postcard::to_stdvec(error).unwrap_or_default().into()];
        self.arguments = vec![Passed::One(Payload::new(Format::Confined, Buffer::default(), buffers))];
        // Its key stays free for a call that can run.
        if let Once::Key(_) = self.once {
            self.once = Once::No;
        }
    }

    /// What [`Self::spoil`] was given.
    pub fn argument_error(&self) -> Option<Error> {
        match &self.arguments[..] {
            [Passed::One(Payload { format: Format::Confined, header, buffers, .. })] if header.is_empty() => {
                postcard::from_bytes(buffers.first()?).ok()
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    /// In a Rust actor's list of methods.
    Index(u32),
    Name(String),
}

/// A stored result, or one part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selection {
    pub result: Run,
    pub part: Option<u32>,
}

impl From<Run> for Selection {
    fn from(result: Run) -> Self {
        Self { result, part: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    /// The first message: the worker or client that transfers are put down to.
    Open(PeerId),
    Fetch(Vec<Selection>),
    Put(Run, Payload),
    Actor(ActorId, ToActor),
    Backup(ActorId, ToBackup),
}

/// What a process says to an actor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToActor {
    /// Comes first on each link, and is followed by every call that is still unanswered.
    Attach {
        caller: PeerId,
        epoch: u32,
        /// Rises each time, so that a link which has been replaced cannot take over again.
        number: u64,
        awaited: Vec<u64>,
    },
    /// A call, the earlier ones whose replies have arrived, and what its arguments refer to.
    Call(Invocation, Vec<u64>, Option<Box<References>>),
    /// The replies to these calls have arrived, or are no longer awaited.
    Received(Vec<u64>),
    /// Gets an empty reply once every earlier call is accepted, or with `checkpoint`, once it is backed up.
    Confirm { sequence: u64, checkpoint: bool },
}

/// The futures and handles among a call's arguments. Its caller keeps them until the reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct References {
    /// The caller's.
    pub job: JobId,
    /// The results that the host must [put](Invocation::put) among the arguments before the mailbox sees them.
    pub results: Vec<(u32, TaskId)>,
    /// Those that are inside the arguments.
    pub inside: Vec<Ref>,
    /// The tasks whose results are among the arguments, and may have more inside.
    pub containers: Vec<TaskId>,
}

/// What an actor says about a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    Reply(Result<Payload, Error>),
    /// The method said "not yet".
    Parked,
}

/// What a host says to the worker that holds an actor's backup. The number is a term.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToBackup {
    Snapshot(u32, Box<Snapshot>),
    /// An entry and its index.
    Log(u32, u64, Logged),
    /// Asks for all that it has, and shuts out earlier terms.
    Reclaim(u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromBackup {
    /// It has everything up to this index.
    Held(u64),
    /// The answer to a reclaim: the snapshot, if there is one, and how many entries follow.
    Snapshot(Option<Box<Snapshot>>, u64),
    Entry(Logged),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromHost {
    /// The answer to the oldest unanswered fetch: `None` for a result that is not here. It may end early.
    Values(Vec<Option<Result<Payload, Error>>>),
    Actor {
        actor: ActorId,
        epoch: u32,
        sequence: u64,
        notice: Notice,
        /// The futures and handles inside a reply. The host keeps them until it hears that the reply has arrived.
        inside: Vec<Ref>,
    },
    Backup(FromBackup),
}
