//! Encodings and line ends.

use std::borrow::Cow;

use callsheet::Result;
use memchr::memchr2;

use super::source::Source;
use crate::{Encoding, invalid};

/// The longest line, and so the most that detection reads.
pub(super) const LINE_BYTES_MAX: usize = 256 << 20;
/// Detection reads on, up to [`WIDE_SAMPLE_BYTES`], until it has this many lines.
const SAMPLE_LINES_MIN: usize = 32;
const WIDE_SAMPLE_BYTES: usize = 16 << 20;

impl Encoding {
    /// With the length of any byte-order mark.
    fn detect(start: &[u8]) -> (Self, usize) {
        let zeros = |parity| start.iter().take(1024).skip(parity).step_by(2).filter(|&&byte| byte == 0).count();
        let mostly = start.len().min(1024) / 4;
        match start {
            [0xef, 0xbb, 0xbf, ..] => (Self::Utf8, 3),
            [0xff, 0xfe, ..] => (Self::Utf16Le, 2),
            [0xfe, 0xff, ..] => (Self::Utf16Be, 2),
            _ if zeros(1) > mostly && zeros(0) <= mostly / 4 => (Self::Utf16Le, 0),
            _ if zeros(0) > mostly && zeros(1) <= mostly / 4 => (Self::Utf16Be, 0),
            _ if str::from_utf8(start).is_err_and(|error| error.error_len().is_some()) => (Self::Windows1252, 0),
            _ => (Self::Utf8, 0),
        }
    }

    pub(super) fn unit_bytes(self) -> usize {
        if matches!(self, Self::Utf16Le | Self::Utf16Be) { 2 } else { 1 }
    }

    /// One byte for each unit, which keeps ASCII and is enough to find lines and cells.
    pub(super) fn narrow(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        let unit = match self {
            Self::Utf16Le => u16::from_le_bytes,
            Self::Utf16Be => u16::from_be_bytes,
            Self::Utf8 | Self::Windows1252 => return bytes.into(),
        };
        bytes.as_chunks().0.iter().map(|&pair| unit(pair).min(0x80) as u8).collect()
    }

    /// UTF-8 is passed on unchecked; [`readable`] deals with the few cells whose letters matter.
    pub(super) fn to_utf8(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        let decoder = match self {
            Self::Utf8 => return bytes.into(),
            Self::Utf16Le => encoding_rs::UTF_16LE,
            Self::Utf16Be => encoding_rs::UTF_16BE,
            Self::Windows1252 => encoding_rs::WINDOWS_1252,
        };
        match decoder.decode_without_bom_handling(bytes).0 {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }
    }
}

/// A cell as text. A file that began as ASCII may turn out to be Windows-1252.
pub(super) fn readable(cell: &[u8]) -> Cow<'_, str> {
    str::from_utf8(cell).map_or_else(|_| encoding_rs::WINDOWS_1252.decode_without_bom_handling(cell).0, Cow::Borrowed)
}

/// Users' text for a message: quoted, on one line, and not too long.
pub(super) fn shown(text: &str) -> String {
    const LETTERS_MAX: usize = 60;
    let spelled = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    let more = if text.chars().nth(LETTERS_MAX).is_some() { "..." } else { "" };
    format!("`{}{more}`", text.chars().take(LETTERS_MAX).map(spelled).collect::<String>())
}

/// The place after the first LF, CRLF or CR at or after `from`.
pub(super) fn next_line(text: &[u8], from: usize) -> Option<usize> {
    let end = from + memchr2(b'\n', b'\r', text.get(from..)?)?;
    Some(end + 1 + usize::from(text[end..].starts_with(b"\r\n")))
}

/// The lines, each with its end.
pub(super) fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        text.split_off(..next_line(text, 0).unwrap_or(text.len())).filter(|line| !line.is_empty())
    })
}

pub(super) fn count_line_ends(text: &[u8]) -> u64 {
    std::iter::successors(next_line(text, 0), |&from| next_line(text, from)).count() as u64
}

/// The first whole lines of a text file.
pub(super) struct Head {
    pub encoding: Encoding,
    /// In UTF-8, without a byte-order mark.
    pub text: Vec<u8>,
    /// Whether that is all of the file.
    pub is_whole: bool,
    mark_bytes: usize,
    bytes: Vec<u8>,
}

impl Head {
    pub fn read(source: &Source, chosen: Option<Encoding>, mut length: usize) -> Result<Self> {
        loop {
            let mut bytes = source.read(0..length as u64)?;
            let is_whole = bytes.len() < length;
            let (detected, mark_bytes) = Encoding::detect(&bytes);
            let encoding = chosen.unwrap_or(detected);
            bytes.drain(..mark_bytes);
            let mut text = encoding.to_utf8(&bytes).into_owned();
            let wanted = if length < WIDE_SAMPLE_BYTES { SAMPLE_LINES_MIN } else { 2 };
            if is_whole || lines(&text).nth(wanted).is_some() {
                if !is_whole {
                    text.truncate(memchr::memrchr2(b'\n', b'\r', &text).map_or(0, |end| end + 1));
                }
                return Ok(Self { encoding, text, is_whole, mark_bytes, bytes });
            }
            if length > LINE_BYTES_MAX {
                return Err(too_long(source.name()));
            }
            length *= 2;
        }
    }

    /// Where in the file the line starts that has this many before it.
    pub fn offset_after(&self, line_count: usize) -> u64 {
        let units: usize = lines(&self.encoding.narrow(&self.bytes)).take(line_count).map(<[u8]>::len).sum();
        (self.mark_bytes + units * self.encoding.unit_bytes()) as u64
    }
}

pub(super) fn too_long(name: &str) -> callsheet::Error {
    invalid(format!("{name} has a line of over {} MiB, which is the limit; is it a table?", LINE_BYTES_MAX >> 20))
}
