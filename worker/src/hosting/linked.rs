//! The behaviour of a Rust actor.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::{Kind, Method, Passed};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{ActorEntry, Encoded, Inputs, MethodBody, MethodEntry, Session, StateCodec, Value, find_actor};

use super::overlapping::Overlapping;
use super::{Behaviour, Constructor, Request};

pub(super) struct Linked {
    pub entry: &'static ActorEntry,
    pub session: Arc<Session>,
    pub state: Box<dyn Any + Send>,
}

pub(crate) fn construct_linked(
    session: &Arc<Session>,
    kind: &Kind,
    constructor: Constructor,
) -> Result<Box<dyn Behaviour>> {
    let entry =
        find_actor(kind.functions.first().ok_or_else(|| Error::new(ErrorKind::Invalid, "the actor has no type"))?)?;
    let state = match constructor {
        Constructor::New(arguments) => (entry.construct)(inputs(session, arguments)?)?,
        Constructor::Saved(state) => (codec(entry)?.load)(&state, session)?,
    };
    let linked = Linked { entry, session: Arc::clone(session), state };
    match entry.methods.iter().any(|method| matches!(method.run, MethodBody::Shared(_))) {
        true => Ok(Box::new(Overlapping::new(linked))),
        false => Ok(Box::new(linked)),
    }
}

fn codec(entry: &ActorEntry) -> Result<StateCodec> {
    (entry.state_codec)()
        .ok_or_else(|| Error::new(ErrorKind::Invalid, "its type lacks `#[derive(Serialize, Deserialize)]`"))
}

pub(super) fn inputs(session: &Arc<Session>, arguments: Vec<Passed<Payload>>) -> Result<Inputs<'_>> {
    let values = arguments.into_iter().map(|argument| argument.try_map(|payload| Ok(Value::from(payload))));
    Ok(Inputs::new(values.collect::<Result<_>>()?, session))
}

pub(super) fn method_of(entry: &'static ActorEntry, request: &mut Request) -> Option<&'static MethodEntry> {
    match request.method() {
        Method::Index(index) => entry.methods.get(*index as usize),
        Method::Name(name) => entry.methods.iter().find(|method| method.name == name),
    }
}

pub(super) fn method_names(entry: &ActorEntry) -> Vec<String> {
    entry.methods.iter().map(|method| method.name.to_owned()).collect()
}

impl Behaviour for Linked {
    fn serve(&mut self, mut request: Request) {
        let Some(method @ &MethodEntry { run: MethodBody::Exclusive(run), .. }) = method_of(self.entry, &mut request)
        else {
            let remedy = "the actor has no such method; give its type a new `version` when its methods change";
            return request.refuse(&Error::new(ErrorKind::Invalid, remedy));
        };
        if request.is_needless() && !method.mutates {
            return;
        }
        let arguments = if method.parks { request.arguments().clone() } else { mem::take(request.arguments()) };
        match request.activity().run(|| run(&mut *self.state, inputs(&self.session, arguments)?)).transpose() {
            Some(outcome) => request.answer(method.name, outcome, method.mutates),
            None => request.not_yet(),
        }
    }

    fn save(&mut self) -> Result<Option<Encoded>> {
        (codec(self.entry)?.save)(&*self.state).map(Some)
    }

    fn method_names(&self) -> Vec<String> {
        method_names(self.entry)
    }

    fn end(self: Box<Self>, _: &Error) {}
}
