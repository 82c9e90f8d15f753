//! Task functions, and calls of them that have not been submitted yet.

use std::marker::PhantomData;
use std::sync::Arc;

use callsheet_protocol::{Error, ErrorKind};

use super::{Args, Argument, Arguments, Atom, TaskEntry};
use crate::values::Data;

/// Calls are walked and dropped by recursion, which this keeps well within a 2 MiB stack.
const DEPTH_MAX: usize = 512;

/// A function marked [`#[task]`](crate::task). Only that attribute implements it.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a task", label = "mark the function `#[callsheet::task]`")]
pub trait Task: Copy + Send + Sync + 'static {
    /// The tuple of its parameters' owned types.
    type Params;
    /// What it returns, less any `Result` around it.
    type Output: Data;

    #[doc(hidden)]
    fn entry() -> &'static TaskEntry;

    /// Describes a call without submitting it.
    fn bind(self, arguments: impl Args<Self::Params>) -> Call<Self::Output> {
        self.bind_encoded(arguments.encode())
    }

    /// Like [`Self::bind`], for arguments that are already encoded.
    fn bind_encoded(self, arguments: Arguments<Self::Params>) -> Call<Self::Output> {
        Call { atom: Node::nest(Self::entry(), arguments.list), output: PhantomData }
    }
}

/// A call that has not been submitted; see [`Client::submit_call`](crate::Client::submit_call).
///
/// Passed as an argument, it runs inside the task that takes it, so a chain of steps costs one task and stores one
/// result. A call that appears twice in one task runs once. Calls nest up to 512 deep.
pub struct Call<T> {
    atom: Atom,
    output: PhantomData<fn() -> T>,
}

pub(crate) struct Node {
    pub entry: &'static TaskEntry,
    pub arguments: Vec<Argument>,
    depth: usize,
}

impl Node {
    fn nest(entry: &'static TaskEntry, arguments: Vec<Argument>) -> Atom {
        let depth = 1 + arguments.iter().flat_map(|argument| argument.0.items()).map(Atom::depth).max().unwrap_or(0);
        if depth > DEPTH_MAX {
            let message = format!("calls are nested over {DEPTH_MAX} deep; submit an inner one and pass its future");
            return Atom::Invalid(Error::new(ErrorKind::Invalid, message));
        }
        Atom::Call(Arc::new(Self { entry, arguments, depth }))
    }
}

impl Atom {
    fn depth(&self) -> usize {
        if let Self::Call(node) = self { node.depth } else { 0 }
    }
}

impl<T> Call<T> {
    /// How many calls lie on the longest path into this one, itself included.
    pub fn depth(&self) -> usize {
        self.atom.depth()
    }

    pub(crate) fn atom(&self) -> Atom {
        self.atom.clone()
    }
}

impl<T> Clone for Call<T> {
    fn clone(&self) -> Self {
        Self { atom: self.atom(), output: PhantomData }
    }
}

/// A future can stand wherever a call does.
impl<T> From<crate::Remote<T>> for Call<T> {
    fn from(future: crate::Remote<T>) -> Self {
        Self { atom: future.atom(), output: PhantomData }
    }
}
