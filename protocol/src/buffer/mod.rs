//! Encoded values, and the memory they travel in.

mod attachments;
mod holds;
mod outline;
mod parts;
mod portable;

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use attachments::ATTACHED_BYTES_MIN;
pub use attachments::{ATTACHMENTS_MAX, with_attachments};
use bytemuck::Pod;
use bytes::Bytes;
use callsheet_os::shared_memory::{Draft, Mapping, Segment};
pub use holds::{Holds, Keeper};
pub use outline::Outline;
pub use parts::Unpacked;
pub use portable::Portable;
use serde::{Deserialize, Serialize};

/// Values up to this size ride with control messages, and the scheduler keeps them.
pub const INLINE_BYTES_MAX: usize = 4 << 10;
/// Between a worker and its executors, buffers of this size or more are mapped instead of copied.
pub const MAPPED_BYTES_MIN: usize = 1 << 20;
/// Buffers that share their memory begin at multiples of this.
const ALIGNMENT: usize = 64;
/// This much fits in the space that the other forms need anyway, which spares most tasks several allocations.
const TINY_BYTES_MAX: usize = 38;

/// A value in the form that crosses processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    /// How to read the rest.
    pub format: Format,
    /// A document, or an array's shape.
    pub header: Buffer,
    /// Raw elements.
    pub buffers: Vec<Buffer>,
    /// Keeps the futures and handles inside an actor's reply, which the scheduler does not see.
    #[serde(skip)]
    pub holds: Holds,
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
    /// The header is a Python pickle, and the buffers are those it keeps out of band.
    Pickle,
    /// Numbered values, each of which can be read alone with [`Payload::part`].
    Parts,
    /// It only stands for an object that cannot leave the executor which made it.
    Confined,
}

impl Payload {
    /// One that holds nothing.
    pub fn new(format: Format, header: Buffer, buffers: Vec<Buffer>) -> Self {
        Self { format, header, buffers, holds: Holds::default() }
    }

    /// A payload that is one MessagePack document.
    pub fn message_pack(document: impl Into<Buffer>) -> Self {
        Self::new(Format::MessagePack, document.into(), Vec::new())
    }

    /// Its size in bytes, which for an array is that of its elements.
    pub fn size(&self) -> u64 {
        let header = if matches!(self.format, Format::Array { .. }) { 0 } else { self.header.len() };
        (header + self.buffers.iter().map(Buffer::len).sum::<usize>()) as u64
    }
}

/// Immutable bytes that hide who owns them. Cloning shares them.
#[derive(Clone)]
pub struct Buffer(Memory);

#[derive(Clone)]
enum Memory {
    Tiny { len: u8, bytes: [u8; TINY_BYTES_MAX] },
    Borrowed { bytes: Bytes, width: u8 },
    Received(Arc<Words>),
    Segment { segment: Arc<Segment>, range: Range<usize>, width: u8 },
}

/// Memory with one owner, aligned for the elements that it will hold.
pub enum Words {
    /// Bytes.
    One(Vec<u8>),
    /// Elements of four bytes.
    Four(Vec<u32>),
    /// Elements of eight bytes.
    Eight(Vec<u64>),
    /// A private view of a segment, and the width of its elements.
    Mapped(Mapping, u8),
}

/// Bytes that their holder may change without anyone else seeing it.
pub struct Writable(Words);

impl Buffer {
    /// Borrows the memory of `owner`, whose elements are `width` bytes wide.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + 'static, width: u8) -> Self {
        Self(Memory::Borrowed { bytes: Bytes::from_owner(owner), width })
    }

    /// Copies the pieces of one value. If they are large together, that is into one segment, which fills more huge
    /// pages than a segment for each would.
    pub fn shareable_copies(pieces: &[&[u8]]) -> Vec<Self> {
        let is_large = |piece: &&[u8]| piece.len() >= ATTACHED_BYTES_MIN;
        let large: Vec<_> = pieces.iter().copied().filter(is_large).collect();
        let (joined, mut end) = (Self::join_in_segment(&large), 0_usize);
        let copy = |piece: &&[u8]| {
            let shared = joined.as_ref().filter(|_| is_large(piece)).and_then(|joined| {
                let start = end.next_multiple_of(ALIGNMENT);
                end = start + piece.len();
                joined.slice(start..end, 1)
            });
            shared.unwrap_or_else(|| Self::from(*piece))
        };
        pieces.iter().map(copy).collect()
    }

    /// Aligns each piece. `None` if they are small, or no descriptor is left; they then go through the socket.
    fn join_in_segment(pieces: &[&[u8]]) -> Option<Self> {
        let len = pieces.iter().fold(0, |end: usize, piece| end.next_multiple_of(ALIGNMENT) + piece.len());
        let mut draft = (len >= MAPPED_BYTES_MIN).then(|| Draft::new(len))??;
        for piece in pieces {
            let written = len - draft.missing();
            draft.append(&[0; ALIGNMENT][..written.next_multiple_of(ALIGNMENT) - written]).ok()?;
            draft.append(piece).ok()?;
        }
        Some(Self::in_segment(draft.finish(), 1))
    }

    /// The bytes of a segment, whose elements are `width` bytes wide.
    #[inline]
    pub fn in_segment(segment: Segment, width: u8) -> Self {
        Self(Memory::Segment { range: 0..segment.size(), segment: Arc::new(segment), width })
    }

    /// Its segment and its place in that, if other processes can map it.
    #[inline]
    pub fn segment(&self) -> Option<(&Segment, Range<usize>)> {
        if let Memory::Segment { segment, range, .. } = &self.0 { Some((segment, range.clone())) } else { None }
    }

    /// Whether a copy of it, too, belongs in a segment.
    #[inline]
    pub fn is_for_executors(&self) -> bool {
        self.segment().is_some_and(|(_, range)| range.len() >= MAPPED_BYTES_MIN)
    }

    /// Some of its bytes, which keep all the others in memory. `None` if it is too short.
    pub fn slice(&self, within: Range<usize>, width: u8) -> Option<Self> {
        (within.start <= within.end && within.end <= self.len()).then(|| match &self.0 {
            Memory::Segment { segment, range, .. } if !within.is_empty() => {
                let range = range.start + within.start..range.start + within.end;
                Self(Memory::Segment { segment: Arc::clone(segment), range, width })
            }
            _ => Self(Memory::Borrowed { bytes: Bytes::from_owner(self.clone()).slice(within), width }),
        })
    }

    /// Takes memory over, which a last reader can have back without a copy.
    #[inline]
    pub fn received(words: Words) -> Self {
        Self(Memory::Received(Arc::new(words)))
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        if let Memory::Segment { range, .. } = &self.0 { range.len() } else { self.deref().len() }
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether its memory is shared with other processes, so that an owned vector of it would be a copy.
    pub fn is_mapped(&self) -> bool {
        match &self.0 {
            Memory::Received(words) => matches!(**words, Words::Mapped(..)),
            other => matches!(other, Memory::Segment { .. }),
        }
    }

    /// The size of its elements in bytes.
    pub fn width(&self) -> u8 {
        match &self.0 {
            Memory::Tiny { .. } => 1,
            Memory::Borrowed { width, .. } | Memory::Segment { width, .. } => *width,
            Memory::Received(words) => match **words {
                Words::One(_) => 1,
                Words::Four(_) => 4,
                Words::Eight(_) => 8,
                Words::Mapped(_, width) => width,
            },
        }
    }

    fn into_words(self) -> Result<Words, Self> {
        match self.0 {
            Memory::Received(words) => Arc::try_unwrap(words).map_err(|words| Self(Memory::Received(words))),
            other => Err(Self(other)),
        }
    }

    /// The elements, without a copy if this is the only reference to memory that came from a socket.
    pub fn into_vec<T: Pod>(self) -> Vec<T> {
        fn cast<W: Pod, T: Pod>(words: Vec<W>) -> Vec<T> {
            bytemuck::try_cast_vec(words).unwrap_or_else(|(_, words)| bytemuck::pod_collect_to_vec(&words))
        }
        let copy = |bytes: &[u8]| {
            bytemuck::try_cast_slice(bytes).map_or_else(|_| bytemuck::pod_collect_to_vec(bytes), <[T]>::to_vec)
        };
        match self.into_words() {
            Ok(Words::One(words)) => cast(words),
            Ok(Words::Four(words)) => cast(words),
            Ok(Words::Eight(words)) => cast(words),
            Ok(Words::Mapped(mapping, _)) => copy(&mapping),
            Err(shared) => copy(&shared),
        }
    }

    /// The bytes, without a copy if this is the only reference to memory that was received or mapped.
    pub fn into_writable(self) -> Writable {
        Writable(self.into_words().unwrap_or_else(|shared| Words::One(shared.to_vec())))
    }
}

impl Words {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::One(words) => words,
            Self::Four(words) => bytemuck::cast_slice(words),
            Self::Eight(words) => bytemuck::cast_slice(words),
            Self::Mapped(mapping, _) => mapping,
        }
    }
}

impl Deref for Writable {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for Writable {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Words::One(words) => words,
            Words::Four(words) => bytemuck::cast_slice_mut(words),
            Words::Eight(words) => bytemuck::cast_slice_mut(words),
            Words::Mapped(mapping, _) => mapping,
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Tiny { len, bytes } => &bytes[..usize::from(*len)],
            Memory::Borrowed { bytes, .. } => bytes,
            Memory::Received(words) => words.bytes(),
            Memory::Segment { segment, range, .. } => &segment.bytes()[range.clone()],
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for Buffer {
    #[inline]
    fn from(source: &[u8]) -> Self {
        let mut bytes = [0; TINY_BYTES_MAX];
        let Some(start) = bytes.get_mut(..source.len()) else { return source.to_vec().into() };
        start.copy_from_slice(source);
        Self(Memory::Tiny { len: source.len() as u8, bytes })
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        if bytes.len() <= TINY_BYTES_MAX { bytes[..].into() } else { Self::received(Words::One(bytes)) }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self(Memory::Tiny { len: 0, bytes: [0; TINY_BYTES_MAX] })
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
