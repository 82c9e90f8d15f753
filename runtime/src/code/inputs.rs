//! Hands a function its arguments in the form that its signature asks for, and takes its result.

use std::marker::PhantomData;
use std::sync::Arc;

use callsheet_protocol::messages::Passed;
use callsheet_protocol::{Error, ErrorKind, Result};
use ndarray::{Array, ArrayView, Dimension};

use super::Parts;
use crate::session::Session;
use crate::values::{Data, MappedArray, Value};

/// The arguments of one call, taken from the front.
pub struct Inputs<'a> {
    values: std::vec::IntoIter<Passed<Value>>,
    pub(super) session: &'a Arc<Session>,
}

impl<'a> Inputs<'a> {
    /// Futures and handles among `values` will belong to `session`.
    pub fn new(values: Vec<Passed<Value>>, session: &'a Arc<Session>) -> Self {
        Self { values: values.into_iter(), session }
    }

    fn next(&mut self) -> Result<Passed<Value>> {
        let remedy = "an argument is missing; give the function a new `version` when its signature changes";
        self.values.next().ok_or_else(|| Error::new(ErrorKind::Invalid, remedy))
    }

    pub(super) fn next_value(&mut self) -> Result<Value> {
        match self.next()? {
            Passed::One(value) => Ok(value),
            Passed::List(_) => Err(Error::new(ErrorKind::Invalid, "a list of futures needs a `Vec` parameter")),
        }
    }

    /// For an `ArrayView` parameter.
    pub fn viewable<E: 'static, D: Dimension + 'static>(&mut self, _: Extract<Array<E, D>>) -> Result<Viewable<E, D>>
    where
        Array<E, D>: Data,
    {
        let value = self.next_value()?;
        value
            .mapped()
            .map_or_else(|| value.share(self.session).map(Viewable::Owned), |array| Ok(Viewable::Mapped(array)))
    }

    /// For a `Vec<&T>` parameter.
    pub fn shared_items<T: Data>(&mut self) -> Result<Vec<Arc<T>>> {
        match self.next()? {
            Passed::List(items) => items.iter().map(|item| item.share(self.session)).collect(),
            Passed::One(list) => Ok(list.into_owned::<Vec<T>>(self.session)?.into_iter().map(Arc::new).collect()),
        }
    }

    fn owned_items<T: Data>(&self, items: Vec<Value>) -> Result<Vec<T>> {
        items.into_iter().map(|item| item.into_owned(self.session)).collect()
    }
}

/// An array that a function only looks at.
pub enum Viewable<E, D> {
    /// In this process's own memory.
    Owned(Arc<Array<E, D>>),
    /// In memory that it shares with others.
    Mapped(MappedArray<E, D>),
}

impl<E: 'static, D: Dimension + 'static> Viewable<E, D> {
    /// The argument.
    pub fn view(&self) -> ArrayView<'_, E, D> {
        match self {
            Self::Owned(array) => array.view(),
            Self::Mapped(array) => array.view(),
        }
    }
}

/// Chooses between [`ExtractList`], [`ReturnParts`] and [`ExtractAny`] by method resolution, on `(&Extract::<T>(..))`.
pub struct Extract<T>(pub PhantomData<T>);

/// Takes a `Vec`, which may have been supplied item by item.
pub trait ExtractList<T> {
    /// For a parameter taken by value.
    fn owned(&self, inputs: &mut Inputs<'_>) -> Result<Vec<T>>;
    /// For a parameter taken by reference.
    fn shared(&self, inputs: &mut Inputs<'_>) -> Result<Arc<Vec<T>>>;
}

/// Takes any other type.
pub trait ExtractAny<T: Data> {
    /// For a parameter taken by value.
    fn owned(&self, inputs: &mut Inputs<'_>) -> Result<T> {
        inputs.next_value()?.into_owned(inputs.session)
    }

    /// For a parameter taken by reference.
    fn shared(&self, inputs: &mut Inputs<'_>) -> Result<Arc<T>> {
        inputs.next_value()?.share(inputs.session)
    }

    /// For what a task has returned.
    fn result(&self, value: T, _: &Inputs<'_>) -> Result<Value> {
        Ok(Value::new(value))
    }
}

impl<T: Data> ExtractAny<T> for &Extract<T> {}

impl<T: Data> ExtractList<T> for Extract<Vec<T>> {
    fn owned(&self, inputs: &mut Inputs<'_>) -> Result<Vec<T>> {
        match inputs.next()? {
            Passed::One(list) => list.into_owned(inputs.session),
            Passed::List(items) => inputs.owned_items(items),
        }
    }

    fn shared(&self, inputs: &mut Inputs<'_>) -> Result<Arc<Vec<T>>> {
        match inputs.next()? {
            Passed::One(list) => list.share(inputs.session),
            Passed::List(items) => inputs.owned_items(items).map(Arc::new),
        }
    }
}

/// Takes what a task has returned, if that is [`Parts`].
pub trait ReturnParts<T> {
    /// The task's result.
    fn result(&self, parts: Parts<T>, inputs: &Inputs<'_>) -> Result<Value>;
}

impl<T: Data> ReturnParts<T> for Extract<Parts<T>> {
    fn result(&self, parts: Parts<T>, inputs: &Inputs<'_>) -> Result<Value> {
        parts.into_value(inputs.session)
    }
}
