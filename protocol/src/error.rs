//! The one error type, which can cross processes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Longer messages are cut, since the history keeps many.
const MESSAGE_BYTES_MAX: usize = 16 << 10;

/// A larger Rust error travels as its text alone.
const VALUE_BYTES_MAX: usize = 1 << 20;

/// A result whose error is callsheet's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a form that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A task or method returned an error.
    Failed,
    /// A task or method panicked.
    Panicked,
    /// The task, or one that it depends on, was cancelled.
    Cancelled,
    /// A value is gone and cannot be computed again, or workers kept dying under a task.
    Lost,
    /// The process that ran the task crashed, or was killed for the memory it took.
    Crashed,
    /// The actor was killed, or its worker died.
    ActorDied,
    /// Tasks and actors wait for each other in a circle.
    Deadlock,
    /// No worker has the code, or nothing has the name.
    NotFound,
    /// An argument, option or file is not acceptable.
    Invalid,
    /// The cluster cannot be reached, or refused the connection.
    Connection,
    /// A wait ran out of time, or a task or call ran past its time limit.
    TimedOut,
    /// The operating system reported an error.
    Io,
    /// A task that ran again made other calls than before, or a logged actor's replay gave other replies.
    Diverged,
    /// A task returns this to be run again in a moment, on another worker if there is one. It is no failure.
    Reschedule,
}

/// Any failure. Its text gives the cause and, where there is one, the remedy.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Arc<Details>);

#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    exception: Option<Arc<[u8]>>,
}

/// Equal for an error and its clones alone. It keeps neither text nor exception in memory.
pub struct ErrorId(Weak<Details>);

impl ErrorId {
    /// That of this error.
    pub fn of(error: &Error) -> Self {
        Self(Arc::downgrade(&error.0))
    }
}

impl PartialEq for ErrorId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for ErrorId {}

impl Hash for ErrorId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

impl Error {
    /// Makes an error from its kind and text, of which 16 KiB are kept.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MESSAGE_BYTES_MAX {
            message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
            message.push_str(" [cut]");
        }
        Self(Arc::new(Details { kind, message, exception: None }))
    }

    /// Wraps a text or any other error as [`ErrorKind::Failed`], keeping the text of all its sources. An [`Error`]
    /// stays as it is.
    pub fn other(error: impl Into<Box<dyn std::error::Error>>) -> Self {
        let error = error.into();
        if let Some(own) = error.downcast_ref::<Self>() {
            return own.clone();
        }
        let mut message = error.to_string();
        let mut source = error.source();
        while let Some(cause) = source.filter(|_| message.len() < MESSAGE_BYTES_MAX) {
            message = format!("{message}: {cause}");
            source = cause.source();
        }
        Self::new(ErrorKind::Failed, message)
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Its text, as it is displayed.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The error as the task or method returned it, if that was an `E`.
    ///
    /// It comes with any type that implements `Error`, `Serialize` and `Deserialize`, up to 1 MiB.
    pub fn downcast<E: DeserializeOwned>(&self) -> Option<E> {
        rmp_serde::from_slice(exception_of(self)?.strip_prefix(&tag_of::<E>()[..])?).ok()
    }

    /// Puts what was being done in front of the text.
    #[must_use]
    pub fn context(&self, doing: impl fmt::Display) -> Self {
        with_exception(&Self::new(self.kind(), format!("{doing}: {self}")), self.0.exception.clone())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print the debug form, so it has to read as well as the other.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

/// Attaches the error in its own language's form, such as a pickled exception.
pub fn with_exception(error: &Error, exception: Option<Arc<[u8]>>) -> Error {
    Error(Arc::new(Details { kind: error.kind(), message: error.0.message.clone(), exception }))
}

/// What [`with_exception`] has attached.
pub fn exception_of(error: &Error) -> Option<&[u8]> {
    error.0.exception.as_deref()
}

/// The same, unless that is a Rust value.
pub fn pickle_of(error: &Error) -> Option<&[u8]> {
    exception_of(error).filter(|bytes| bytes.first() != Some(&0))
}

/// No pickle begins with a zero.
fn tag_of<E>() -> Vec<u8> {
    format!("\0{}\0", std::any::type_name::<E>()).into()
}

/// The error that `describe` makes of a Rust value, with that value attached for [`Error::downcast`].
pub fn with_value<E: Serialize>(value: E, describe: impl FnOnce(E) -> Error) -> Error {
    let mut bytes = tag_of::<E>();
    let is_kept = rmp_serde::encode::write_named(&mut bytes, &value).is_ok() && bytes.len() <= VALUE_BYTES_MAX;
    with_exception(&describe(value), is_kept.then(|| bytes.into()))
}
