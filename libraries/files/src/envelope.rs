//! One versioned, checksummed form for any value: a table, a partial result or a model.
//!
//! In order, with numbers little-endian: the magic, the version (u16), the codec (u8), the tag's length (u8), the
//! value's length (u64), its stored length (u64), the tag, the stored value, and a CRC-32 of all that.
//! The codec is 0 for none and 1 for raw Deflate. The tag is UTF-8, and the value MessagePack with named fields.

use std::io::{Read, Write};
use std::path::Path;

use callsheet::Result;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::cannot;
use crate::{AtomicFile, invalid};

pub(crate) const MAGIC: &[u8; 8] = b"\x89CSHENV\n";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 28;
/// Deeper nesting is refused before it can overflow a stack.
const DEPTH_MAX: usize = 128;

/// Whether an [`Envelope`] is stored compressed. Its reader need not be told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As it is.
    #[default]
    None,
    /// By Deflate.
    Deflate,
}

/// A serialised value, with a tag that says what it is. Reading one runs no code but the caller's `Deserialize`.
///
/// The value is MessagePack with named fields, so a type can gain a field that has a `#[serde(default)]`. For any other
/// change, give it a new tag.
///
/// ```
/// # use callsheet_files::{Compression, Envelope};
/// let bytes = Envelope::new("primes/1", &[2, 3, 5])?.to_bytes(Compression::Deflate);
/// assert_eq!(Envelope::from_bytes(&bytes)?.value::<Vec<u32>>("primes/1")?, [2, 3, 5]);
/// # Ok::<(), callsheet_client::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    tag: String,
    document: Vec<u8>,
}

impl Envelope {
    /// Serialises a value under a tag of up to 255 bytes, such as `linear-model/1`.
    pub fn new<T: Serialize + ?Sized>(tag: &str, value: &T) -> Result<Self> {
        if u8::try_from(tag.len()).is_err() {
            return Err(invalid(format!("a tag has at most 255 bytes, and this one has {}", tag.len())));
        }
        let document =
            rmp_serde::to_vec_named(value).map_err(|error| invalid(format!("cannot serialise a `{tag}`: {error}")))?;
        Ok(Self { tag: tag.to_owned(), document })
    }

    /// What it holds.
    pub fn tag(&self) -> &str {
        &self.tag
    }

    /// The value, if it has this tag.
    pub fn value<T: DeserializeOwned>(&self, tag: &str) -> Result<T> {
        if self.tag != tag {
            return Err(invalid(format!("it holds a `{}`, where a `{tag}` is needed", self.tag)));
        }
        let mut reader = rmp_serde::Deserializer::from_read_ref(&self.document);
        reader.set_max_depth(DEPTH_MAX);
        T::deserialize(&mut reader).map_err(|error| invalid(format!("it is not a valid `{tag}`: {error}")))
    }

    /// Its stored form.
    pub fn to_bytes(&self, compression: Compression) -> Vec<u8> {
        let deflated = (compression == Compression::Deflate).then(|| {
            let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&self.document).and_then(|()| encoder.finish()).expect("a vector takes every write")
        });
        let stored = deflated.as_ref().unwrap_or(&self.document);
        let mut bytes = Vec::with_capacity(HEADER_BYTES + self.tag.len() + stored.len() + 4);
        bytes.extend(MAGIC.iter().chain(&VERSION.to_le_bytes()));
        bytes.extend([u8::from(deflated.is_some()), self.tag.len() as u8]);
        bytes.extend([self.document.len(), stored.len()].iter().flat_map(|&length| (length as u64).to_le_bytes()));
        bytes.extend(self.tag.as_bytes());
        bytes.extend(stored);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Reads the stored form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes)
    }

    /// Writes it to a file, which is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>, compression: Compression) -> Result<()> {
        let mut file = AtomicFile::create(path)?;
        file.write_all(&self.to_bytes(compression))?;
        file.commit()
    }

    /// Reads a file, which may since have been gzipped.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut input = crate::open(path)?;
        input.fill_buf().map_err(|error| cannot("read", path, &error))?;
        Self::read(input).map_err(|error| error.context(path.display()))
    }

    fn read(mut input: impl Read) -> Result<Self> {
        let damaged = |how: &str| invalid(format!("it is damaged ({how}); copy or save it again"));
        let header = up_to(&mut input, HEADER_BYTES as u64)?;
        if !header.starts_with(MAGIC) {
            return Err(invalid("it is not a model or another value that callsheet has saved"));
        }
        let Some((&[.., low, high, codec, tag_length], lengths)) = header.split_first_chunk::<12>() else {
            return Err(damaged("cut short in its header"));
        };
        let version = u16::from_le_bytes([low, high]);
        if version != VERSION {
            return Err(invalid(format!("it has format version {version}, and this build reads {VERSION}; upgrade")));
        }
        let &[length, stored_length] = lengths.as_chunks::<8>().0 else {
            return Err(damaged("cut short in its header"));
        };
        let (length, stored_length) = (u64::from_le_bytes(length), u64::from_le_bytes(stored_length));
        let tag = up_to(&mut input, tag_length.into())?;
        let stored = up_to(&mut input, stored_length)?;
        let trailer = up_to(&mut input, 5)?;
        if trailer.len() < 4 {
            return Err(damaged(&format!("cut short, with {} of its value's {stored_length} bytes", stored.len())));
        }
        let mut checksum = crc32fast::Hasher::new();
        [&header, &tag, &stored].into_iter().for_each(|part| checksum.update(part));
        if trailer != checksum.finalize().to_le_bytes() {
            return Err(damaged(if trailer.len() > 4 { "it goes on past its end" } else { "its checksum differs" }));
        }
        let document = match codec {
            0 => stored,
            1 => up_to(DeflateDecoder::new(&stored[..]), length.saturating_add(1))?,
            _ => return Err(invalid(format!("it is compressed by codec {codec}, which this build lacks; upgrade"))),
        };
        if document.len() as u64 != length {
            return Err(damaged("its value has another length than its header says"));
        }
        Ok(Self { tag: String::from_utf8(tag).map_err(|_| damaged("its tag is not text"))?, document })
    }
}

/// Memory grows with the bytes that really come, whatever length was promised.
pub(crate) fn up_to(input: impl Read, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether an envelope has this tag, such as `factors/2`, or that of an earlier version.
pub fn holds(envelope: &Envelope, tag: &str) -> bool {
    let split = |tag| str::rsplit_once(tag, '/').and_then(|(kind, version)| Some((kind, version.parse::<u32>().ok()?)));
    split(&envelope.tag).zip(split(tag)).is_some_and(|(own, newest)| own.0 == newest.0 && own.1 <= newest.1)
}

/// The value of a type that reads all its versions up to this one.
pub fn value_up_to<T: DeserializeOwned>(envelope: &Envelope, tag: &str) -> Result<T> {
    envelope.value(if holds(envelope, tag) { &envelope.tag } else { tag })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Envelope {
        Envelope::new("numbers/1", &vec![1.5; 100]).unwrap()
    }

    #[test]
    fn a_value_comes_back_without_its_type_or_codec_being_told() {
        let folder = tempfile::tempdir().unwrap();
        for compression in [Compression::None, Compression::Deflate] {
            sample().save(folder.path().join("x"), compression).unwrap();
            let loaded = Envelope::load(folder.path().join("x")).unwrap();
            assert_eq!(loaded.value::<Vec<f64>>(loaded.tag()).unwrap(), [1.5; 100]);
            let wrong = loaded.value::<String>("text/1").unwrap_err();
            assert_eq!(wrong.message(), "it holds a `numbers/1`, where a `text/1` is needed");
        }
        assert!(sample().to_bytes(Compression::Deflate).len() < 100);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_refused() {
        for compression in [Compression::None, Compression::Deflate] {
            let bytes = sample().to_bytes(compression);
            for place in 0..bytes.len() {
                let mut changed = bytes.clone();
                changed[place] ^= 0x40;
                assert!(Envelope::from_bytes(&changed).is_err(), "changed at {place}");
                assert!(Envelope::from_bytes(&bytes[..place]).is_err(), "cut at {place}");
            }
        }
    }
}
