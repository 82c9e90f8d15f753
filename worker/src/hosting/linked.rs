//! The behaviour of a Rust actor: its methods by index, and the calls that have answered "not yet".

use std::any::Any;
use std::mem;
use std::sync::Arc;

use callsheet_client::host::{ActorEntry, Inputs, Session, Value, find_actor};
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::{Kind, Method, Passed};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::{Behaviour, Request};

struct Linked {
    entry: &'static ActorEntry,
    session: Arc<Session>,
    state: Box<dyn Any + Send>,
    parked: Vec<Request>,
}

pub(crate) fn construct_linked(
    session: &Arc<Session>,
    kind: &Kind,
    arguments: Vec<Passed<Payload>>,
) -> Result<Box<dyn Behaviour>> {
    let entry =
        find_actor(kind.functions.last().ok_or_else(|| Error::new(ErrorKind::Invalid, "the actor has no type"))?)?;
    let state = (entry.construct)(inputs(session, arguments)?)?;
    Ok(Box::new(Linked { entry, session: Arc::clone(session), state, parked: Vec::new() }))
}

fn inputs(session: &Arc<Session>, arguments: Vec<Passed<Payload>>) -> Result<Inputs<'_>> {
    let values = arguments.into_iter().map(|argument| argument.try_map(|payload| Ok(Value::from(payload))));
    Ok(Inputs::new(values.collect::<Result<_>>()?, session))
}

impl Linked {
    /// Says whether the call may have changed the state.
    fn try_call(&mut self, mut request: Request) -> bool {
        let method = match request.method() {
            Method::Index(index) => self.entry.methods.get(*index as usize),
            Method::Name(_) => None,
        };
        let Some(method) = method else {
            let remedy = "the actor has no such method; give its type a new `version` when its methods change";
            request.refuse(&Error::new(ErrorKind::Invalid, remedy));
            return false;
        };
        let arguments = if method.parks { request.arguments().clone() } else { mem::take(request.arguments()) };
        match request.activity().run(|| (method.run)(&mut *self.state, inputs(&self.session, arguments)?)).transpose() {
            Some(outcome) => {
                request.answer(method.name, outcome);
                method.mutates
            }
            None => {
                request.park();
                self.parked.push(request);
                false
            }
        }
    }
}

impl Behaviour for Linked {
    fn serve(&mut self, request: Request) {
        let mut changed = self.try_call(request);
        while mem::take(&mut changed) {
            // The call of a process that has gone would take an item, or a lock, that nobody receives.
            for mut request in mem::take(&mut self.parked).into_iter().filter(|parked| !parked.is_abandoned()) {
                request.begin(None);
                changed |= self.try_call(request);
            }
        }
    }

    fn end(self: Box<Self>, reason: &Error) {
        self.parked.into_iter().for_each(|request| request.refuse(reason));
    }
}
