//! Groups: tasks or actors that start all at once or not at all, and start again together when one dies.
//!
//! The scheduler only places the members. The process that has asked for the group supervises it. The functions here
//! without types are for other languages.

mod actors;
mod coordinator;
mod display;
mod member;
mod supervisor;
mod tasks;

use std::marker::PhantomData;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::Method;
use callsheet_runtime::{ActorRef, Encoded, OnRerun, Promise, Scope};

pub use self::actors::Members;
pub use self::member::{Member, Step, join_group};
pub use self::supervisor::Spawn;
pub use self::tasks::submit as submit_untyped;
use crate::{Actor, Args, Client, Handle, Placement, Remote, Result, Task};

/// The settings of a group. Its members get the options of the client that it is made from.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// # use callsheet::Member;
/// #[callsheet::task]
/// fn count_to(end: u64) -> callsheet::Result<u64> {
///     let member = Member::current().expect("it runs in a group");
///     let mut count = member.load()?.unwrap_or(0);
///     while count < end {
///         count += 1;
///         member.save_shard(&count)?;
///     }
///     Ok(count + u64::from(member.rank()))
/// }
///
/// # #[callsheet::main]
/// # fn main() -> callsheet::Result<()> {
/// # let client = Client::local()?;
/// let ranks = client.group(2).submit(count_to, 10)?;
/// assert_eq!(client.gather(ranks)?, [10, 11]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct GroupBuilder {
    scope: Scope,
    size: u32,
    placement: Placement,
    threads: u32,
}

/// Actors that are each called in the same way. They end when this is dropped and their calls have been answered.
///
/// When one dies, all are constructed again, and can [load](Member::load) their last checkpoint. The calls under way,
/// or else the next one, then fail with [`ErrorKind::ActorDied`](crate::ErrorKind::ActorDied).
pub struct ActorGroup<A>(Members, PhantomData<fn() -> A>);

impl Client {
    /// Begins a group of this many members, from 1 to 4,096. Each has a fresh process, and holds one thread.
    pub fn group(&self, size: u32) -> GroupBuilder {
        GroupBuilder {
            scope: self.0.clone(),
            size,
            placement: Placement::Packed,
            threads: self.0.options().threads.max(1),
        }
    }
}

impl GroupBuilder {
    /// The default is [`Placement::Packed`].
    pub fn with_placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// How many of its worker's threads each member holds. With 0 they leave all to tasks, as other actors do.
    pub fn with_threads(self, threads: u32) -> Self {
        Self { threads, ..self }
    }

    /// Runs the task in every member, and returns each rank's future. All are ready at once, from the same attempt.
    ///
    /// An error in one rank fails all, or starts all again if there are [retries](Client::with_retries). The group ends
    /// when any of its futures is cancelled, or all are dropped.
    pub fn submit<T: Task>(&self, _task: T, arguments: impl Args<T::Params>) -> Result<Vec<Remote<T::Output>>> {
        let (mut arguments, function) = (arguments.encode().list, T::entry().identity.function());
        let (inputs, name) = (self.scope.submit_nested(&mut arguments), function.short_name().to_owned());
        let spawn =
            move |scope: &Scope| scope.spawn_for(&tasks::RUNNER, T::entry(), vec![Encoded::from_ref(&function).into()]);
        let call = move |member: &ActorRef| member.call(Method::Index(0), arguments.clone(), OnRerun::Repeat);
        Ok(tasks::submit(self, &name, inputs, Box::new(spawn), call)?.into_iter().map(Remote::from).collect())
    }

    /// Starts an actor for each rank with `spawn`, which must use the client that it is given.
    ///
    /// For example, `client.group(4).spawn(|client| Shard::spawn(client, "model.bin"))`.
    pub fn spawn<A: Actor>(
        &self,
        spawn: impl Fn(&Client) -> Result<Handle<A>> + Send + 'static,
    ) -> Result<ActorGroup<A>> {
        let spawn = move |scope: &Scope| spawn(&Client(scope.clone())).map(|handle| ActorRef::from(&handle));
        let members = Members::spawn(self, A::entry().identity.function().short_name(), Box::new(spawn))?;
        Ok(ActorGroup(members, PhantomData))
    }
}

impl<A: Actor> ActorGroup<A> {
    /// Makes a call of every member, as in `group.call(|shard| shard.step(&batch))`, and returns each rank's future.
    ///
    /// If one rank fails, all the futures do. Should the others not answer in 10 s, the group starts again.
    pub fn call<T>(&self, mut call: impl FnMut(&Handle<A>) -> Remote<T>) -> Vec<Remote<T>> {
        self.0.call(|member| Ok(call(&Handle::new(member.clone())).raw)).into_iter().map(Remote::from).collect()
    }

    /// What the group is doing, or waiting for.
    pub fn state(&self) -> String {
        self.0.state()
    }

    /// Ends the members now, and fails their calls.
    pub fn close(self) {
        self.0.close();
    }
}

/// [`Member::save`] or [`Member::save_shard`].
pub fn save_untyped(member: &Member, state: Encoded, is_shard: bool) -> Result<()> {
    member.save_encoded(state, is_shard)
}

/// [`Member::load`].
pub fn load_untyped(member: &Member) -> Result<Option<Payload>> {
    member.load_encoded()
}

fn settle_all(promises: Vec<Promise>, outcome: Result<Vec<Payload>>) {
    match outcome {
        Ok(values) => promises.into_iter().zip(values).for_each(|(promise, value)| promise.settle(Ok(value))),
        Err(error) => promises.into_iter().for_each(|promise| promise.settle(Err(error.clone()))),
    }
}
