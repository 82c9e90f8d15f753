//! A value of any type that tasks in one process share without copying it.

use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::Product;
use parking_lot::Mutex;

use super::arrays::Object;
use super::codec::{self, Data, Encoded};
use crate::session::Session;

/// A value as a task returned it or as it arrived. Its first reader decodes it for all the others.
#[derive(Clone)]
pub struct Value(Arc<Mutex<Form>>);

#[derive(Clone)]
enum Form {
    Encoded(Payload),
    Decoded { object: Object, encode: fn(Object) -> Result<Payload>, describe: fn(Object) -> Result<Product> },
}

impl Form {
    fn decoded<T: Data>(object: Arc<T>) -> Self {
        fn typed<T: Data>(object: Object) -> Arc<T> {
            object.downcast().expect("these functions are stored beside an object of their type")
        }
        Self::Decoded {
            object,
            encode: |object| Encoded::from_shared(typed::<T>(object)).map(|encoded| encoded.payload),
            describe: |object| codec::describe(&typed::<T>(object)),
        }
    }

    fn into_payload(self) -> Result<Payload> {
        match self {
            Self::Encoded(payload) => Ok(payload),
            Self::Decoded { object, encode, .. } => encode(object),
        }
    }
}

impl From<Payload> for Value {
    fn from(payload: Payload) -> Self {
        Self(Arc::new(Mutex::new(Form::Encoded(payload))))
    }
}

impl Value {
    /// Wraps what a task returned.
    pub fn new<T: Data>(value: T) -> Self {
        Self(Arc::new(Mutex::new(Form::decoded(Arc::new(value)))))
    }

    fn form(&self) -> Form {
        self.0.lock().clone()
    }

    /// The form for a socket. An array lends its memory.
    pub fn payload(&self) -> Result<Payload> {
        self.form().into_payload()
    }

    /// What the scheduler needs to know about it.
    pub fn describe(&self) -> Result<Product> {
        match self.form() {
            Form::Encoded(payload) => Ok(Product { size: payload.size(), inline: None, holds: Vec::new() }),
            Form::Decoded { object, describe, .. } => describe(object),
        }
    }

    pub(crate) fn share<T: Data>(&self, session: &Arc<Session>) -> Result<Arc<T>> {
        let mut form = self.0.lock();
        match &mut *form {
            Form::Encoded(payload) => {
                let object = Arc::new(codec::decode::<T>(payload, session)?);
                *form = Form::decoded(Arc::clone(&object));
                Ok(object)
            }
            Form::Decoded { object, encode, .. } => match Arc::clone(object).downcast() {
                Ok(object) => Ok(object),
                Err(other) => codec::decode(&mut encode(other)?, session).map(Arc::new),
            },
        }
    }

    /// The value itself if nobody else has it, and otherwise a copy.
    pub(crate) fn into_owned<T: Data>(self, session: &Arc<Session>) -> Result<T> {
        let form = Arc::try_unwrap(self.0).map_or_else(|shared| shared.lock().clone(), Mutex::into_inner);
        let mut payload = match form {
            Form::Decoded { object, encode, .. } => match object.downcast::<T>().map(Arc::try_unwrap) {
                Ok(Ok(unique)) => return Ok(unique),
                Ok(Err(shared)) => encode(shared)?,
                Err(other) => encode(other)?,
            },
            Form::Encoded(payload) => payload,
        };
        codec::decode(&mut payload, session)
    }
}
