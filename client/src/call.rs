//! Task functions, and calls of them that have not been submitted yet.

use std::marker::PhantomData;

use callsheet_protocol::messages::Part;
use callsheet_runtime::{Data, Expression, Parts, TaskEntry};

use crate::{Args, Arguments};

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
        Call { expression: Expression::call(Self::entry(), arguments.list), output: PhantomData }
    }
}

/// A call that has not been submitted; see [`Client::submit_call`](crate::Client::submit_call).
///
/// Passed as an argument, it runs inside the task that takes it, so a chain of steps costs one task and stores one
/// result. A call that appears twice in one task runs once. Calls nest up to 512 deep.
pub struct Call<T> {
    expression: Expression,
    output: PhantomData<fn() -> T>,
}

impl<T> Call<T> {
    /// How many calls lie on the longest path into this one, itself included.
    pub fn depth(&self) -> usize {
        self.expression.depth()
    }

    pub(crate) fn expression(&self) -> Expression {
        self.expression.clone()
    }
}

impl<T> Call<Parts<T>> {
    /// The part of this number, of `count` in all. A task that takes it of a future is sent only that part.
    pub fn part(&self, index: u32, count: u32) -> Call<T> {
        Call { expression: self.expression().part(Part { index, count }), output: PhantomData }
    }
}

impl<T> crate::Remote<Parts<T>> {
    /// An argument for other tasks; see [`Call::part`].
    pub fn part(&self, index: u32, count: u32) -> Call<T> {
        Call::from(self.clone()).part(index, count)
    }
}

impl<T> Clone for Call<T> {
    fn clone(&self) -> Self {
        Self { expression: self.expression(), output: PhantomData }
    }
}

/// A future can stand wherever a call does.
impl<T> From<crate::Remote<T>> for Call<T> {
    fn from(future: crate::Remote<T>) -> Self {
        Self { expression: future.expression(), output: PhantomData }
    }
}
