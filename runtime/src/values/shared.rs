//! A value of any type that tasks in one process share without copying it.

use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::{Buffer, Format, Payload};
use callsheet_protocol::messages::Product;
use ndarray::Dimension;
use parking_lot::Mutex;

use super::arrays::{MappedArray, Object};
use super::codec::{self, Data, Encoded};
use crate::session::Session;

/// A value as a task returned it or as it arrived. Its first reader decodes it for all the others.
#[derive(Clone)]
pub struct Value(Arc<Mutex<Form>>);

#[derive(Clone)]
enum Form {
    Encoded(Payload),
    Decoded { object: Object, encode: fn(Object) -> Result<Encoded>, describe: fn(Object) -> Result<Product> },
}

impl Form {
    fn decoded<T: Data>(object: Arc<T>) -> Self {
        fn typed<T: Data>(object: Object) -> Arc<T> {
            object.downcast().expect("these functions are stored beside an object of their type")
        }
        Self::Decoded {
            object,
            encode: |object| Encoded::from_shared(typed::<T>(object)),
            describe: |object| codec::describe(&typed::<T>(object)),
        }
    }

    fn encode(self) -> Result<Encoded> {
        match self {
            Self::Encoded(payload) => Ok(Encoded { payload, holds: Vec::new() }),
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
        self.encode().map(Encoded::into_payload)
    }

    /// The same, with the futures and handles inside it.
    pub fn encode(&self) -> Result<Encoded> {
        self.form().encode()
    }

    /// Whether it only stands for an object in an executor.
    pub fn is_confined(&self) -> bool {
        matches!(&*self.0.lock(), Form::Encoded(payload) if payload.format == Format::Confined)
    }

    /// One of its parts. See [`Payload::part`].
    pub fn part(&self, index: u32) -> Self {
        match &*self.0.lock() {
            Form::Encoded(payload) => payload.part(index),
            Form::Decoded { .. } => Payload::unpack_part(&Buffer::default()),
        }
        .into()
    }

    /// The form for an executor. A large value is moved to shared memory, once, and stays there.
    pub fn shareable(&self) -> Result<Payload> {
        let mut form = self.0.lock();
        let mut payload = form.clone().encode()?.payload;
        if payload.make_shareable() {
            *form = Form::Encoded(payload.clone());
        }
        Ok(payload)
    }

    /// An array that is in shared memory, which can be viewed where it is.
    pub(crate) fn mapped<E: 'static, D: Dimension + 'static>(&self) -> Option<MappedArray<E, D>> {
        if let Form::Encoded(payload) = &*self.0.lock() { MappedArray::new(payload) } else { None }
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
                // A document that fails halfway has lost its buffers, and other readers may still want it.
                let mut spare = (!matches!(payload.format, Format::Array { .. })).then(|| payload.clone());
                let object = Arc::new(codec::decode::<T>(spare.as_mut().unwrap_or(payload), session)?);
                *form = Form::decoded(Arc::clone(&object));
                Ok(object)
            }
            Form::Decoded { object, encode, .. } => match Arc::clone(object).downcast() {
                Ok(object) => Ok(object),
                Err(other) => codec::decode(&mut encode(other)?.payload, session).map(Arc::new),
            },
        }
    }

    /// The value itself if nobody else has it, and otherwise a copy.
    pub(crate) fn into_owned<T: Data>(self, session: &Arc<Session>) -> Result<T> {
        let form = Arc::try_unwrap(self.0).map_or_else(|shared| shared.lock().clone(), Mutex::into_inner);
        let mut payload = match form {
            Form::Decoded { object, encode, .. } => match object.downcast::<T>().map(Arc::try_unwrap) {
                Ok(Ok(unique)) => return Ok(unique),
                Ok(Err(shared)) => encode(shared)?.payload,
                Err(other) => encode(other)?.payload,
            },
            Form::Encoded(payload) => payload,
        };
        codec::decode(&mut payload, session)
    }
}
