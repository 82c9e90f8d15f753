//! The one place where the bytes of tables and corpora become text. Nothing is guessed, and nothing replaced.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use callsheet::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::invalid;

/// An encoding of text. Others, such as `shift_jis` or `windows-1251`, are [parsed](str::parse) from their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Encoding {
    /// UTF-8, and so ASCII.
    Utf8,
    /// UTF-16, little-endian.
    Utf16Le,
    /// UTF-16, big-endian.
    Utf16Be,
    /// Windows-1252, and so Latin-1.
    Windows1252,
    /// One that only its name gives.
    #[non_exhaustive]
    Other(Codec),
}

/// Keeps `encoding_rs` out of the public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec(&'static encoding_rs::Encoding);

impl Encoding {
    fn of(codec: &'static encoding_rs::Encoding) -> Self {
        let named = [Self::Utf8, Self::Utf16Le, Self::Utf16Be, Self::Windows1252];
        named.into_iter().find(|named| named.codec() == codec).unwrap_or(Self::Other(Codec(codec)))
    }

    fn codec(self) -> &'static encoding_rs::Encoding {
        match self {
            Self::Utf8 => encoding_rs::UTF_8,
            Self::Utf16Le => encoding_rs::UTF_16LE,
            Self::Utf16Be => encoding_rs::UTF_16BE,
            Self::Windows1252 => encoding_rs::WINDOWS_1252,
            Self::Other(Codec(codec)) => codec,
        }
    }

    /// One byte for each unit, which keeps ASCII and is enough to find lines and cells.
    pub(crate) fn narrow(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        match self.unit_bytes() {
            1 => bytes.into(),
            _ => bytes.as_chunks().0.iter().map(|&pair| self.narrow_unit(pair)).collect(),
        }
    }

    /// A unit of UTF-16 as ASCII, or else as a byte that is not.
    fn narrow_unit(self, pair: [u8; 2]) -> u8 {
        (if self == Self::Utf16Be { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) }).min(0x80) as u8
    }
}

/// What readers do with an [`Encoding`].
pub trait Decode: Sized {
    /// That of a byte-order mark, or else the chosen one, or else UTF-8; with the length of the mark.
    fn of_file(start: &[u8], chosen: Option<Self>) -> (Self, usize);
    /// The text. The caller adds the place to the error.
    fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>>;
    /// The bytes that a line end takes.
    fn unit_bytes(self) -> usize;
}

impl Decode for Encoding {
    fn of_file(start: &[u8], chosen: Option<Self>) -> (Self, usize) {
        let marked = encoding_rs::Encoding::for_bom(start).map(|(codec, length)| (Self::of(codec), length));
        marked.unwrap_or((chosen.unwrap_or(Self::Utf8), 0))
    }

    fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        self.codec().decode_without_bom_handling_and_without_replacement(bytes).ok_or_else(|| {
            let usual = if self == Self::Utf8 { ", such as --encoding windows-1252" } else { "" };
            invalid(format!(
                "it has bytes that are not {self}; correct them, or say which --encoding the file has{usual}"
            ))
        })
    }

    fn unit_bytes(self) -> usize {
        if matches!(self, Self::Utf16Le | Self::Utf16Be) { 2 } else { 1 }
    }
}

impl FromStr for Encoding {
    type Err = Error;

    /// Takes the labels of the WHATWG Encoding Standard, also with Python's `_` and its `latin-1` and `utf-8-sig`.
    fn from_str(text: &str) -> Result<Self> {
        let label = text.to_lowercase().replace('_', "-");
        let spellings = [text, &label, label.trim_end_matches("-sig"), &label.replace('-', "")];
        let codec = spellings.iter().find_map(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
        // In the others a byte may look like a line end or a quote and be none.
        let is_usable = |own: &Self| own.unit_bytes() == 2 || own.codec().is_ascii_compatible();
        codec.map(Self::of).filter(is_usable).ok_or_else(|| {
            invalid(format!("`{text}` is not a known encoding; use one such as utf-8, utf-16le or windows-1252"))
        })
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.codec().name().to_lowercase())
    }
}

impl TryFrom<String> for Encoding {
    type Error = Error;

    fn try_from(label: String) -> Result<Self> {
        label.parse()
    }
}

impl From<Encoding> for String {
    fn from(encoding: Encoding) -> Self {
        encoding.to_string()
    }
}
