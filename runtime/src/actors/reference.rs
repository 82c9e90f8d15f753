//! An actor without a type.

use std::sync::Arc;

use callsheet_protocol::buffer::{Buffer, Format, Payload};
use callsheet_protocol::ids::ActorId;
use callsheet_protocol::messages::{Method, Passed, Recoveries};
use callsheet_protocol::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Attachment;
use super::numbering::OnRerun;
use crate::Scope;
use crate::code::{Argument, Atom, Expression};
use crate::futures::{RawFuture, Retrieval, Slot, Wait};
use crate::session::{Session, claims_of};
use crate::values::{Held, decoding_session, hold};

/// A reference to an actor. One without a name lives while a reference does.
#[derive(Clone)]
pub struct ActorRef(pub(crate) Arc<Attachment>);

impl ActorRef {
    /// Its id.
    pub fn id(&self) -> ActorId {
        self.0.route.actor
    }

    /// What a value that contains it must carry.
    pub fn hold(&self) -> Held {
        self.0.held()
    }

    /// The scope of the session that it calls through.
    pub fn scope(&self) -> Scope {
        Scope::within(&self.0.session)
    }

    /// Calls a method. It blocks only while this process is out of credit: the call waits for its futures by itself.
    pub fn call(&self, method: Method, arguments: Vec<Argument>, on_rerun: OnRerun<'_>) -> Result<RawFuture> {
        let (session, mut holds, mut futures, mut places) = (&self.0.session, Vec::new(), Vec::new(), 0..);
        let mut value_of = |atom| {
            let place = places.next().unwrap_or_default();
            value_or_future(session, atom, &mut holds)?.or_else(|slot| {
                futures.push((place, slot));
                Ok(Payload::message_pack(Buffer::default()))
            })
        };
        let arguments =
            arguments.into_iter().map(|argument| argument.0.try_map(&mut value_of)).collect::<Result<_>>()?;
        self.0.call(method, arguments, session.share(holds)?, futures, on_rerun).map(RawFuture)
    }

    /// Like [`Self::call`], for a Rust actor. Any error comes out of the future.
    pub fn call_by_index(&self, method: u32, arguments: Vec<Argument>, on_rerun: OnRerun<'_>) -> RawFuture {
        let sent = self.call(Method::Index(method), arguments, on_rerun);
        sent.unwrap_or_else(|error| RawFuture(Slot::failed(&self.0.session, error)))
    }

    /// Settles once the constructor has run and this process's earlier calls are queued.
    pub fn ready(&self) -> RawFuture {
        RawFuture(self.0.confirm())
    }

    /// Settles once its backup takes in this process's earlier calls.
    pub fn checkpoint(&self) -> RawFuture {
        RawFuture(self.0.checkpoint())
    }

    /// Asks how far the running task has come with it.
    pub fn progress(&self) -> RawFuture {
        RawFuture(self.0.progress())
    }

    /// What it has come back from.
    pub fn recoveries(&self) -> Recoveries {
        self.0.route.recoveries()
    }

    /// Why it has ended or could not start, if this process has heard so.
    pub fn death(&self) -> Option<Error> {
        self.0.route.death()
    }

    /// Says that it is of no use without this process, which therefore closes without waiting for it to start.
    pub fn end_with_caller(&self) {
        self.0.route.end_with_caller();
    }

    /// Ends it at once.
    pub fn kill(&self) {
        self.0.kill();
    }
}

impl Serialize for ActorRef {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        hold(self.hold());
        self.id().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ActorRef {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let actor = ActorId::deserialize(deserializer)?;
        Ok(Self(decoding_session()?.attach(actor)))
    }
}

/// The value of a literal, or else a future of this session.
fn value_or_future(session: &Arc<Session>, atom: Atom, holds: &mut Vec<Held>) -> Result<Result<Payload, Arc<Slot>>> {
    match atom {
        Atom::Invalid(error) => Err(error),
        Atom::Literal(literal) => {
            let encoded = Arc::try_unwrap(literal).map_or_else(|shared| shared.encoded.clone(), |own| own.encoded);
            holds.extend(encoded.holds);
            Ok(Ok(encoded.payload))
        }
        // Another client's result means nothing to the actor's host, which may be of another cluster.
        Atom::Future(slot) if !Arc::ptr_eq(&slot.session, session) => RawFuture(slot).payload(None).map(Ok),
        Atom::Future(slot) => Ok(Err(slot)),
        call @ (Atom::Call(_) | Atom::Part(..)) => {
            Ok(Err(Scope::within(session).submit_expression(Expression(call)).0))
        }
    }
}

/// Turns a constructor's arguments into values, and so waits for the futures among them.
pub(crate) fn resolve(
    session: &Arc<Session>,
    arguments: Vec<Argument>,
    holds: &mut Vec<Held>,
) -> Result<Vec<Passed<Payload>>> {
    let mut value_of = |atom| {
        value_or_future(session, atom, holds)?.or_else(|slot| {
            let payload = Retrieval::new(Arc::clone(&slot)).block(None)??.into_payload()?;
            holds.extend(claims_of(&payload.holds));
            // Only the value's own future keeps those inside it alive.
            if payload.format == Format::MessagePackWithRefs && slot.task().is_some() {
                holds.push(slot.as_task()?.1);
            }
            Ok(payload)
        })
    };
    arguments.into_iter().map(|argument| argument.0.try_map(&mut value_of)).collect()
}
