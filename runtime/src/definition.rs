//! Tasks and actors whose code is in another language or another program.

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::messages::{Origin, Part, ToScheduler, priority_of};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::fork;

use crate::Scope;
use crate::actors::{ActorRef, Attachment};
use crate::code::{Argument, BODY_BYTES_MAX, Compiled};
use crate::futures::RawFuture;
use crate::values::Held;

/// A kind of task or actor, with the options and the job of the scope that defined it. Dropping it undefines it.
pub struct Definition {
    pub(crate) scope: Scope,
    pub(crate) number: u32,
}

impl Definition {
    /// Submits a task. Its executor gets `body` and the values of `inputs`, in this order. Of the last inputs it
    /// gets only `parts`; of a [group](Scope::group), that part of each member.
    ///
    /// A task that runs again knows those that it submits by their `label`, and their order among those that have it.
    /// The `key` is for the dashboard to show.
    pub fn submit(
        &self,
        (label, key): (&str, Option<Box<str>>),
        priority: f64,
        body: Buffer,
        inputs: &[&RawFuture],
        parts: Vec<Part>,
        holds: &[Held],
    ) -> Result<RawFuture> {
        if body.len() > BODY_BYTES_MAX {
            let message = format!(
                "a task's function and arguments take over {} MiB; scatter the large ones",
                BODY_BYTES_MAX >> 20
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let session = &self.scope.session;
        let inputs = inputs.iter().map(|input| input.0.as_task()).collect::<Result<Vec<_>>>()?;
        inputs.iter().map(|(_, held)| held).chain(holds).try_for_each(|held| session.check_owns(held))?;
        let (ids, holds) =
            (inputs.iter().map(|(task, _)| *task).collect(), holds.iter().map(|held| held.reference).collect());
        session
            .submit_defined(self.number, (label, key), priority_of(priority), (ids, parts), holds, body)
            .map(RawFuture)
    }

    /// Submits a task of a [Rust function](Scope::define_foreign).
    pub fn submit_foreign(
        &self,
        names: (&str, Option<Box<str>>),
        priority: f64,
        arguments: &[Argument],
    ) -> Result<RawFuture> {
        let task = Compiled::of_foreign(&self.scope, arguments)?;
        let (inputs, holds) =
            ((task.inputs.clone(), task.parts.clone()), task.holds.iter().map(|held| held.reference).collect());
        self.scope
            .session
            .submit_defined(self.number, names, priority_of(priority), inputs, holds, task.body.clone())
            .map(RawFuture)
    }

    /// Starts an actor. With a name, it waits to hear that the name is free.
    pub fn spawn(&self, name: Option<&str>, arguments: Vec<Argument>) -> Result<ActorRef> {
        self.scope.spawn_kind(self.number, name, arguments)
    }

    /// Starts an actor from the backup of that name, and waits until it has started.
    pub fn restore(&self, name: &str) -> Result<ActorRef> {
        Attachment::spawn(&self.scope.session, self.number, Some(name), Origin::Saved, &[]).map(ActorRef)
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.scope.session.control().send_lazily(&ToScheduler::Undefine(self.number));
        }
    }
}
