//! Arguments, and calls that have not been submitted, without their types.

use std::sync::{Arc, OnceLock};

use callsheet_protocol::messages::{Part, Passed};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::{PART, TaskEntry};
use crate::futures::{RawFuture, Slot};
use crate::values::Encoded;

/// Calls are walked and dropped by recursion, which this keeps well within a 2 MiB stack.
const DEPTH_MAX: usize = 512;

/// A value that is yet to come: a future, or a call whose arguments may be such values.
#[derive(Clone)]
pub struct Expression(pub(crate) Atom);

/// An argument whose type has been checked and forgotten.
#[derive(Clone)]
pub struct Argument(pub(crate) Passed<Atom>);

#[derive(Clone)]
pub(crate) enum Atom {
    Literal(Arc<Literal>),
    Future(Arc<Slot>),
    Part(Arc<Slot>, Part),
    Call(Arc<Node>),
    /// It could not be serialised. The error surfaces in the future of the call.
    Invalid(Error),
}

pub(crate) struct Literal {
    pub encoded: Encoded,
    /// A large value is scattered once, however many tasks take it.
    pub scattered: OnceLock<Arc<Slot>>,
}

pub(crate) struct Node {
    pub entry: &'static TaskEntry,
    pub arguments: Vec<Argument>,
    depth: usize,
}

impl From<Result<Encoded>> for Argument {
    fn from(encoded: Result<Encoded>) -> Self {
        let literal = |encoded| Atom::Literal(Arc::new(Literal { encoded, scattered: OnceLock::new() }));
        Self(Passed::One(encoded.map_or_else(Atom::Invalid, literal)))
    }
}

impl From<Expression> for Argument {
    #[inline]
    fn from(expression: Expression) -> Self {
        Self(Passed::One(expression.0))
    }
}

/// For a `Vec` parameter, item by item.
impl FromIterator<Expression> for Argument {
    fn from_iter<I: IntoIterator<Item = Expression>>(items: I) -> Self {
        Self(Passed::List(items.into_iter().map(|item| item.0).collect()))
    }
}

impl From<RawFuture> for Expression {
    #[inline]
    fn from(future: RawFuture) -> Self {
        Self(Atom::Future(future.0))
    }
}

impl Expression {
    /// A call of a task function. If it nests too deep, the task that takes it fails.
    pub fn call(entry: &'static TaskEntry, arguments: Vec<Argument>) -> Self {
        let depth = 1 + arguments.iter().flat_map(|argument| argument.0.items()).map(Atom::depth).max().unwrap_or(0);
        if depth > DEPTH_MAX {
            let message = format!("calls are nested over {DEPTH_MAX} deep; submit an inner one and pass its future");
            return Self(Atom::Invalid(Error::new(ErrorKind::Invalid, message)));
        }
        Self(Atom::Call(Arc::new(Node { entry, arguments, depth })))
    }

    /// One part of its value. Of a future, only that part is fetched.
    pub fn part(self, part: Part) -> Self {
        match self.0 {
            Atom::Future(slot) => Self(Atom::Part(slot, part)),
            _ => Self::call(&PART, vec![self.into(), Encoded::from_owned(Some(part.index)).into()]),
        }
    }

    /// How many calls lie on the longest path into it.
    pub fn depth(&self) -> usize {
        self.0.depth()
    }
}

impl Atom {
    fn depth(&self) -> usize {
        if let Self::Call(node) = self { node.depth } else { 0 }
    }
}
