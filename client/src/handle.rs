//! The handle that users hold.

use std::fmt;
use std::ops::Deref;

use callsheet_protocol::Result;
use callsheet_protocol::ids::ActorId;
use callsheet_runtime::{ActorEntry, ActorRef, Argument, MethodEntry, OnRerun};
use serde::{Deserialize, Serialize};

use crate::{Client, Remote};

/// A type whose `impl` block is marked [`#[actor]`](crate::actor). Only that attribute implements it.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an actor", label = "mark its `impl` `#[callsheet::actor]`")]
pub trait Actor: Send + 'static {
    /// The generated type that has the actor's methods in their remote form.
    type Methods: Send + Sync;

    #[doc(hidden)]
    fn entry() -> &'static ActorEntry;
    #[doc(hidden)]
    fn wrap(proxy: Proxy) -> Self::Methods;
    #[doc(hidden)]
    fn proxy(methods: &Self::Methods) -> &Proxy;
}

/// What a method returns if it may have to wait for other calls, as a lock, a queue or a barrier does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer<T> {
    /// The reply.
    Ready(T),
    /// Parks the call. It is tried again, with the same arguments, after each `&mut self` call that gives a reply.
    ///
    /// A cancelled task withdraws its parked calls when it returns, unless the actor is logged or the call has a
    /// [key](Handle::once).
    NotYet,
}

/// The return type of a method that may answer "not yet".
pub trait Reply {
    /// What the caller gets in the end.
    type Ready;
    /// `None` is "not yet".
    fn ready(self) -> Option<Self::Ready>;
}

impl<T> Reply for Answer<T> {
    type Ready = T;

    fn ready(self) -> Option<T> {
        match self {
            Self::Ready(value) => Some(value),
            Self::NotYet => None,
        }
    }
}

/// A reference to an actor. It has the actor's methods, each of which returns a [`Remote`].
///
/// Handles can be cloned, and passed to tasks and other actors. An actor without a name lives while a handle does.
/// A task that runs again repeats no update: its calls of `&mut self` methods get their first replies.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// struct Counter(u64);
///
/// #[callsheet::actor]
/// impl Counter {
///     fn new() -> Self {
///         Self(0)
///     }
///
///     fn add(&mut self, amount: u64) -> u64 {
///         self.0 += amount;
///         self.0
///     }
/// }
///
/// #[callsheet::task]
/// fn report(counter: Handle<Counter>, amount: u64) {
///     counter.add(amount); // sent, although nobody waits for it
/// }
///
/// # #[callsheet::main]
/// # fn main() -> callsheet::Result<()> {
/// # let client = Client::local()?;
/// let counter = Counter::spawn(&client)?;
/// client.wait(client.map(report, [(&counter, 1), (&counter, 2)]))?;
/// assert_eq!(counter.add(10).wait()?, 13);
/// # Ok(())
/// # }
/// ```
pub struct Handle<A: Actor>(A::Methods);

/// The untyped inside of a [`Handle`].
pub struct Proxy {
    actor: ActorRef,
    methods: &'static [MethodEntry],
    once: Option<String>,
    is_repeatable: bool,
}

/// How far a task has come with an actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// The first [position](crate::Attempt::position) that none of the task's attempts has been through.
    pub position: u64,
    /// How many repeated updates, of any task, the actor has not run.
    pub repeats: u64,
}

impl<A: Actor> Handle<A> {
    pub(crate) fn new(actor: ActorRef) -> Self {
        Self(Self::methods(actor, None, false))
    }

    fn methods(actor: ActorRef, once: Option<String>, is_repeatable: bool) -> A::Methods {
        A::wrap(Proxy { actor, methods: A::entry().methods, once, is_repeatable })
    }

    pub(crate) fn actor(handle: &Self) -> &ActorRef {
        &A::proxy(&handle.0).actor
    }

    /// The actor's methods, for a call that must take effect once whichever task, thread or actor makes it.
    ///
    /// Of a job's calls to this actor with one key, the first runs, and the others get its reply. The actor keeps
    /// the keys until the job ends: `server.once(format!("block {index}")).update(gradient)`. A task that makes the
    /// same calls each time it runs needs no keys.
    pub fn once(&self, key: impl fmt::Display) -> A::Methods {
        Self::methods(Self::actor(self).clone(), Some(key.to_string()), false)
    }

    /// The actor's methods, for a call that is to run again whenever its task does, as one that takes a lock is.
    pub fn repeatable(handle: &Self) -> A::Methods {
        Self::methods(Self::actor(handle).clone(), None, true)
    }

    /// How far the running task has come with this actor. Outside a task the position is 0.
    pub fn progress(handle: &Self) -> Remote<Progress> {
        Self::actor(handle).progress().into()
    }

    /// The actor's id. It is called as `Handle::id(&handle)`, so that it hides none of the actor's methods.
    pub fn id(handle: &Self) -> ActorId {
        Self::actor(handle).id()
    }
}

impl<A: Actor> From<&Handle<A>> for ActorRef {
    fn from(handle: &Handle<A>) -> Self {
        Handle::actor(handle).clone()
    }
}

impl<A: Actor> Deref for Handle<A> {
    type Target = A::Methods;

    fn deref(&self) -> &A::Methods {
        &self.0
    }
}

impl<A: Actor> Clone for Handle<A> {
    fn clone(&self) -> Self {
        Self::new(Self::actor(self).clone())
    }
}

impl<A: Actor> fmt::Debug for Handle<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle<{}>({})", A::entry().identity.name, Self::id(self))
    }
}

impl<A: Actor> Serialize for Handle<A> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::actor(self).serialize(serializer)
    }
}

impl<'de, A: Actor> Deserialize<'de> for Handle<A> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ActorRef::deserialize(deserializer).map(Self::new)
    }
}

impl Proxy {
    /// Calls the method with that index.
    pub fn call<T>(&self, method: u32, arguments: Vec<Argument>) -> Remote<T> {
        let on_rerun = match &self.once {
            Some(key) => OnRerun::Key(key),
            None if self.methods[method as usize].mutates && !self.is_repeatable => OnRerun::Skip,
            None => OnRerun::Repeat,
        };
        self.actor.call_by_index(method, arguments, on_rerun).into()
    }
}

/// What the generated `spawn` and `spawn_named` do.
pub fn spawn<A: Actor>(client: &Client, name: Option<&str>, arguments: Vec<Argument>) -> Result<Handle<A>> {
    client.0.spawn(A::entry(), name, arguments).map(Handle::new)
}
