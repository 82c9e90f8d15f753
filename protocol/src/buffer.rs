//! Encoded values, and the memory they travel in.
//!
//! A large buffer is not copied into its message. It is set aside while the message is serialised, and goes to the
//! socket from its own memory; the receiver reads it into memory that can become an array as it is.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};

/// Below this size a copy is cheaper than a separate read.
const ATTACHED_BYTES_MIN: usize = 32 << 10;
/// Further buffers of one message are copied into its body.
pub(crate) const ATTACHMENTS_MAX: usize = 4096;
/// Values up to this size ride with control messages, and the scheduler keeps them.
pub const INLINE_BYTES_MAX: usize = 4 << 10;

/// A value in the form that crosses processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    /// How to read the rest.
    pub format: Format,
    /// A MessagePack document, or an array's shape.
    pub header: Buffer,
    /// Raw elements.
    pub buffers: Vec<Buffer>,
}

/// The encoding of a [`Payload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// The header is a MessagePack document.
    MessagePack,
    /// The same, with futures or handles inside.
    MessagePackWithRefs,
    /// The header is a shape, and the one buffer holds little-endian elements in row order.
    Array {
        /// `f`, `i` or `u`, as in NumPy.
        class: u8,
        /// Bytes per element.
        width: u8,
    },
}

impl Payload {
    /// A payload that is one MessagePack document.
    pub fn message_pack(document: Vec<u8>) -> Self {
        Self { format: Format::MessagePack, header: document.into(), buffers: Vec::new() }
    }

    /// Its size in bytes, which for an array is that of its elements.
    pub fn size(&self) -> u64 {
        let header = if matches!(self.format, Format::Array { .. }) { 0 } else { self.header.len() };
        (header + self.buffers.iter().map(|buffer| buffer.len()).sum::<usize>()) as u64
    }
}

/// Immutable bytes that hide who owns them. Cloning shares them.
#[derive(Clone)]
pub struct Buffer(Memory);

#[derive(Clone)]
enum Memory {
    Shared { bytes: Bytes, width: u8 },
    Received(Arc<Words>),
}

/// A vector allocated with the alignment of the elements it will hold.
pub(crate) enum Words {
    One(Vec<u8>),
    Four(Vec<u32>),
    Eight(Vec<u64>),
}

impl Buffer {
    /// Borrows the memory of `owner`, whose elements are `width` bytes wide.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + 'static, width: u8) -> Self {
        Self(Memory::Shared { bytes: Bytes::from_owner(owner), width })
    }

    pub(crate) fn received(words: Words) -> Self {
        Self(Memory::Received(Arc::new(words)))
    }

    pub(crate) fn width(&self) -> u8 {
        match &self.0 {
            Memory::Shared { width, .. } => *width,
            Memory::Received(words) => match **words {
                Words::One(_) => 1,
                Words::Four(_) => 4,
                Words::Eight(_) => 8,
            },
        }
    }

    /// The elements, without a copy if this is the only reference to memory that came from a socket.
    pub fn into_vec<T: Pod>(self) -> Vec<T> {
        fn cast<W: Pod, T: Pod>(words: Vec<W>) -> Vec<T> {
            bytemuck::try_cast_vec(words).unwrap_or_else(|(_, words)| bytemuck::pod_collect_to_vec(&words))
        }
        let shared = match self.0 {
            Memory::Received(words) => match Arc::try_unwrap(words) {
                Ok(Words::One(words)) => return cast(words),
                Ok(Words::Four(words)) => return cast(words),
                Ok(Words::Eight(words)) => return cast(words),
                Err(words) => Self(Memory::Received(words)),
            },
            shared => Self(shared),
        };
        bytemuck::try_cast_slice(&shared).map_or_else(|_| bytemuck::pod_collect_to_vec(&shared), <[T]>::to_vec)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Shared { bytes, .. } => bytes,
            Memory::Received(words) => match &**words {
                Words::One(words) => words,
                Words::Four(words) => bytemuck::cast_slice(words),
                Words::Eight(words) => bytemuck::cast_slice(words),
            },
        }
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Memory::Shared { bytes: bytes.into(), width: 1 })
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self(Memory::Shared { bytes: Bytes::new(), width: 1 })
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}

thread_local! {
    /// The attachments of the frame that this thread is writing or reading, if any.
    static ATTACHMENTS: RefCell<Option<Vec<Buffer>>> = const { RefCell::new(None) };
}

/// Runs `work` with `attachments` in place, and returns them as it left them. Reading takes them from the back.
pub(crate) fn with_attachments<R>(attachments: Vec<Buffer>, work: impl FnOnce() -> R) -> (R, Vec<Buffer>) {
    ATTACHMENTS.set(Some(attachments));
    let result = work();
    (result, ATTACHMENTS.take().unwrap_or_default())
}

struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Serialize for Buffer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let attached = self.len() >= ATTACHED_BYTES_MIN
            && ATTACHMENTS.with_borrow_mut(|attachments| {
                let open = attachments.as_mut().filter(|list| list.len() < ATTACHMENTS_MAX);
                open.map(|list| list.push(self.clone())).is_some()
            });
        (!attached).then(|| Raw(self)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Option::<&[u8]>::deserialize(deserializer)? {
            Some(bytes) => Ok(bytes.to_vec().into()),
            None => ATTACHMENTS
                .with_borrow_mut(|attachments| attachments.as_mut()?.pop())
                .ok_or_else(|| D::Error::custom("an attachment is missing")),
        }
    }
}
