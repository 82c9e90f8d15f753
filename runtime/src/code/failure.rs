//! Turns the error that a function returns into one that can travel, with its own value if serde can write that.
//!
//! Method resolution decides, on `(&error)`: [`TypedError`] applies to the error, and [`UntypedError`] only to a reference.

use std::any::Any;

use callsheet_protocol::Error;
use callsheet_protocol::error::with_value;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Any `Result` that a function may return.
pub trait Fallible {
    /// What it holds on success.
    type Ok;
}

impl<T, E> Fallible for Result<T, E> {
    type Ok = T;
}

type AnyError = Box<dyn std::error::Error>;

/// For an error that serde can write and read.
pub trait TypedError: Serialize + DeserializeOwned + std::error::Error + 'static {
    /// What converts it.
    fn converter(&self) -> fn(Self) -> Error {
        |error| match (&error as &dyn Any).is::<Error>() {
            true => Error::other(error),
            false => with_value(error, Error::other),
        }
    }
}

impl<E: Serialize + DeserializeOwned + std::error::Error + 'static> TypedError for E {}

/// For any other error.
pub trait UntypedError<E: Into<AnyError>> {
    /// What converts it, keeping the text of its sources.
    fn converter(&self) -> fn(E) -> Error {
        Error::other
    }
}

impl<E: Into<AnyError>> UntypedError<E> for &E {}
