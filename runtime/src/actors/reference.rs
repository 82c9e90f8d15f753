//! An actor without a type.

use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::{Format, Payload};
use callsheet_protocol::ids::ActorId;
use callsheet_protocol::messages::{Method, Passed, Recoveries};
use serde::{Deserialize, Serialize};

use super::Attachment;
use super::numbering::OnRerun;
use crate::Scope;
use crate::code::{Argument, Atom, Expression};
use crate::futures::{RawFuture, Retrieval, Slot, Wait};
use crate::session::Session;
use crate::values::{Encoded, Held, decoding_session, hold};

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

    /// Calls the method of a Rust actor that has this index. Any error comes out of the future.
    pub fn call_by_index(&self, method: u32, arguments: Vec<Argument>, on_rerun: OnRerun<'_>) -> RawFuture {
        let (session, mut holds) = (&self.0.session, Vec::new());
        let sent = resolve(session, arguments, &mut holds).and_then(|arguments| {
            session.pin(&holds)?;
            self.0.call(Method::Index(method), arguments, on_rerun)
        });
        RawFuture(sent.unwrap_or_else(|error| Slot::failed(session, error)))
    }

    /// Calls a method by its name, with one argument. It blocks while this process is out of credit.
    pub fn call(&self, method: &str, argument: Encoded, on_rerun: OnRerun<'_>) -> Result<RawFuture> {
        let arguments = vec![Passed::One(argument.escape(&self.0.session)?)];
        self.0.call(Method::Name(method.to_owned()), arguments, on_rerun).map(RawFuture)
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

/// Turns arguments into values. The caller waits for futures among them, which keeps its calls in order.
pub(crate) fn resolve(
    session: &Arc<Session>,
    arguments: Vec<Argument>,
    holds: &mut Vec<Held>,
) -> Result<Vec<Passed<Payload>>> {
    let mut value_of = |atom| {
        let slot = match atom {
            Atom::Invalid(error) => return Err(error),
            Atom::Literal(literal) => {
                let encoded = Arc::try_unwrap(literal).map_or_else(|shared| shared.encoded.clone(), |own| own.encoded);
                holds.extend(encoded.holds);
                return Ok(encoded.payload);
            }
            Atom::Future(slot) => slot,
            call @ (Atom::Call(_) | Atom::Part(..)) => Scope::within(session).submit_expression(Expression(call)).0,
        };
        let payload = Retrieval::new(Arc::clone(&slot)).block(None)??.into_payload()?;
        // Only the value's own future keeps those inside it alive.
        if payload.format == Format::MessagePackWithRefs && slot.task().is_some() {
            holds.push(slot.as_task()?.1);
        }
        Ok(payload)
    };
    arguments.into_iter().map(|argument| argument.0.try_map(&mut value_of)).collect()
}
