//! Saves and loads an actor's state, if its type allows.
//!
//! The attribute cannot see which traits a type has, so method resolution decides: [`Serialisable`] applies to the
//! probe itself, and [`Opaque`] only to a reference to it.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::session::Session;
use crate::values::{Encoded, Lifted, read_document};

type State = Box<dyn Any + Send>;

/// The way between an actor's state and its bytes.
#[derive(Clone, Copy)]
pub struct StateCodec {
    /// Encodes it.
    pub save: fn(&dyn Any) -> Result<Encoded>,
    /// Decodes it.
    pub load: fn(&Payload, &Arc<Session>) -> Result<State>,
}

/// Stands for an actor's type.
pub struct Probe<A>(pub PhantomData<A>);

/// For a type that serde can write and read.
pub trait Serialisable {
    /// Its codec.
    fn state_codec(&self) -> Option<StateCodec>;
}

/// For any other type.
pub trait Opaque {
    /// It has none.
    fn state_codec(&self) -> Option<StateCodec> {
        None
    }
}

impl<A: Serialize + DeserializeOwned + Send + 'static> Serialisable for Probe<A> {
    fn state_codec(&self) -> Option<StateCodec> {
        Some(StateCodec {
            save: |state| {
                Encoded::document(
                    state.downcast_ref::<A>().expect("the state is of its actor's type"),
                    Lifted::default(),
                )
            },
            load: |payload, session| {
                Ok(Box::new(read_document::<A>(&payload.header, payload.buffers.clone(), session)?))
            },
        })
    }
}

impl<A> Opaque for &Probe<A> {}
