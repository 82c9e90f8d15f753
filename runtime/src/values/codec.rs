//! Turns values into payloads and back, and notices the futures and handles inside them.

use std::any::type_name;
use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use callsheet_protocol::buffer::{Buffer, Format, INLINE_BYTES_MAX, Payload, Portable};
use callsheet_protocol::ids::Ref;
use callsheet_protocol::messages::Product;
use callsheet_protocol::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::arrays;
use super::nested::{Lifted, Reading, Writing};
use crate::activity::Activity;
use crate::session::Session;

/// Deeper nesting is refused before it can overflow a 2 MiB stack.
const DEPTH_MAX: usize = 256;

/// A type that can be an argument or a result: anything that serde can write and read.
///
/// Numeric `Vec`s and ndarray arrays travel as raw memory, also inside a struct, an enum or a collection. Everything else
/// travels as MessagePack. As in JSON, `Some(None)` and `Some(())` then arrive as `None`.
pub trait Data: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// Keeps a future or a handle alive until the scheduler has heard who else refers to it.
#[derive(Clone)]
pub struct Held {
    /// What it keeps.
    pub reference: Ref,
    pub(crate) session: Arc<Session>,
    pub(crate) _guard: Arc<dyn Send + Sync>,
}

/// A payload, with the futures and handles that are inside it.
#[derive(Clone)]
pub struct Encoded {
    pub(crate) payload: Payload,
    pub(crate) holds: Vec<Held>,
}

thread_local! {
    static HOLDS: RefCell<Option<Vec<Held>>> = const { RefCell::new(None) };
    static SESSION: RefCell<Option<Arc<Session>>> = const { RefCell::new(None) };
}

/// Records that the value being serialised contains a future or a handle.
pub(crate) fn hold(held: Held) {
    HOLDS.with_borrow_mut(|holds| holds.as_mut().map(|holds| holds.push(held)));
}

/// The session that a future or handle being deserialised will belong to.
pub(crate) fn decoding_session<E: serde::de::Error>() -> Result<Arc<Session>, E> {
    let outside = || E::custom("futures and handles can only travel as arguments and results of tasks and actors");
    SESSION.with_borrow(Clone::clone).ok_or_else(outside)
}

fn write<T: Serialize>(value: &T, sink: &mut impl io::Write, lifted: &Lifted) -> Result<Vec<Held>> {
    let outer = HOLDS.replace(Some(Vec::new()));
    let written = Writing(value, lifted).serialize(&mut rmp_serde::Serializer::new(sink).with_struct_map());
    let holds = HOLDS.replace(outer).unwrap_or_default();
    written
        .map(|()| holds)
        .map_err(|error| Error::new(ErrorKind::Invalid, format!("cannot serialise a `{}`: {error}", type_name::<T>())))
}

fn document_payload(document: impl Into<Buffer>, has_refs: bool) -> Payload {
    let format = if has_refs { Format::MessagePackWithRefs } else { Format::MessagePack };
    Payload { format, ..Payload::message_pack(document) }
}

impl Encoded {
    /// A payload that another language has made, with the futures and actors that are inside it.
    pub fn new(payload: Payload, holds: Vec<Held>) -> Self {
        Self { payload, holds }
    }

    /// Encodes a value that is no longer needed. An array is not copied.
    pub fn from_owned<T: Data>(value: T) -> Result<Self> {
        match arrays::codec_of::<T>() {
            Some(dense) => Ok(Self { payload: (dense.share)(Arc::new(value)), holds: Vec::new() }),
            None => Self::from_ref(&value),
        }
    }

    pub(crate) fn from_shared<T: Data>(value: Arc<T>) -> Result<Self> {
        match arrays::codec_of::<T>() {
            Some(dense) => Ok(Self { payload: (dense.share)(value), holds: Vec::new() }),
            None => Self::from_ref(&*value),
        }
    }

    /// Encodes a value. An array is copied.
    pub fn from_ref<T: Data>(value: &T) -> Result<Self> {
        if let Some(dense) = arrays::codec_of::<T>() {
            return Ok(Self { payload: (dense.copy)(value), holds: Vec::new() });
        }
        Self::document(value, Lifted::default())
    }

    pub(crate) fn document<T: Serialize>(value: &T, lifted: Lifted) -> Result<Self> {
        let mut document = Vec::new();
        let holds = write(value, &mut document, &lifted)?;
        let payload = Payload { buffers: lifted.into_buffers(), ..document_payload(document, !holds.is_empty()) };
        Ok(Self { payload, holds })
    }

    /// The payload of a value that has no futures or handles inside.
    pub fn into_payload(self) -> Payload {
        self.payload
    }

    /// The form in which an executor's result goes to its worker. This must be kept until the worker has it.
    pub fn share(&mut self) -> (Portable, Vec<Ref>) {
        self.payload.make_shareable();
        (self.payload.portable(), self.holds.iter().map(|held| held.reference).collect())
    }

    /// The payload of a reply. What is inside it is kept for as long as it is.
    pub fn into_holding(self, session: &Arc<Session>) -> Result<Payload> {
        Ok(Payload { holds: session.share(self.holds)?, ..self.payload })
    }

    /// The payload, to be stored where the scheduler does not see it. What is inside it is kept until the job ends.
    pub fn escape(self, session: &Arc<Session>) -> Result<Payload> {
        self.holds.iter().try_for_each(|held| session.check_owns(held))?;
        session.pin(self.holds.iter().map(|held| held.reference))?;
        Ok(self.payload)
    }
}

/// What the scheduler is told about a result. A large one is measured without being encoded.
pub(super) fn describe<T: Data>(value: &Arc<T>) -> Result<Product> {
    if let Some(dense) = arrays::codec_of::<T>() {
        let size = (dense.size)(&**value);
        let inline = (size <= INLINE_BYTES_MAX as u64).then(|| (dense.share)(Arc::<T>::clone(value)));
        return Ok(Product { size, inline, holds: Vec::new() });
    }
    let (mut sink, lifted) = (Measure::default(), Lifted::measuring());
    let holds: Vec<Ref> = write(&**value, &mut sink, &lifted)?.iter().map(|held| held.reference).collect();
    sink.size += lifted.bytes();
    let inline = (sink.size <= INLINE_BYTES_MAX).then(|| document_payload(&sink.start[..], !holds.is_empty()));
    Ok(Product { size: sink.size as u64, inline, holds })
}

#[derive(Default)]
struct Measure {
    start: SmallVec<[u8; 64]>,
    size: usize,
}

impl io::Write for Measure {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len();
        if self.size <= INLINE_BYTES_MAX {
            self.start.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Decodes a value. Arrays take the payload's buffers; on an error the payload of a bare array is as it was.
pub(crate) fn decode<T: Data>(payload: &mut Payload, session: &Arc<Session>) -> Result<T> {
    if matches!(payload.format, Format::Pickle | Format::Confined) {
        return Err(mismatch::<T>(&"it is a Python object"));
    }
    if payload.format == Format::Parts {
        let why =
            "it is in parts, or is a part that its result does not have; take those that it has with `part` or `split`";
        return Err(mismatch::<T>(&why));
    }
    if let Format::Array { .. } = payload.format {
        let mut array: Option<T> = None;
        if let Some(dense) = arrays::codec_of::<T>() {
            (dense.take)(payload, &mut array);
        }
        return array.ok_or_else(|| mismatch::<T>(&"it is an array of another element type or number of axes"));
    }
    read_document(&payload.header, std::mem::take(&mut payload.buffers), session)
}

fn mismatch<T>(why: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot read a value as `{}`: {why}", type_name::<T>()))
}

pub(crate) fn read_document<T: DeserializeOwned>(
    document: &[u8],
    buffers: Vec<Buffer>,
    session: &Arc<Session>,
) -> Result<T> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(document);
    reader.set_max_depth(DEPTH_MAX);
    let outer = SESSION.replace(Some(Arc::clone(session)));
    let began = (document.len() > INLINE_BYTES_MAX).then(Instant::now);
    let value = T::deserialize(Reading::<_, false>(&mut reader, &RefCell::new(buffers)));
    if let Some(began) = began {
        Activity::count_decoding(began.elapsed());
    }
    SESSION.set(outer);
    value.map_err(|error| match error {
        rmp_serde::decode::Error::DepthLimitExceeded => {
            mismatch::<T>(&format!("it is nested over {DEPTH_MAX} deep; use a flatter type, such as a Vec"))
        }
        error => mismatch::<T>(&error),
    })
}
