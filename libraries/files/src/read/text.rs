//! Lines of text, and the start of a text file.

use std::borrow::Cow;

use callsheet::Result;
use memchr::memchr2;

use super::source::Source;
use crate::{Decode, Encoding, invalid};

/// The longest line, and so the most that detection reads.
pub(super) const LINE_BYTES_MAX: usize = 256 << 20;
/// Detection reads on, up to [`WIDE_SAMPLE_BYTES`], until it has this many lines.
const SAMPLE_LINES_MIN: usize = 32;
const WIDE_SAMPLE_BYTES: usize = 16 << 20;

/// Whole lines in UTF-8, of which the first has this number. What is UTF-8 already is checked only in the cells that
/// are used, so that a stray byte elsewhere does no harm.
pub(super) fn to_utf8(encoding: Encoding, bytes: &[u8], first_line: u64) -> Result<Cow<'_, [u8]>> {
    match (encoding != Encoding::Utf8).then(|| encoding.decode(bytes)) {
        None | Some(Ok(Cow::Borrowed(_))) => Ok(bytes.into()),
        Some(Ok(Cow::Owned(text))) => Ok(text.into_bytes().into()),
        Some(Err(error)) => {
            let (narrow, mut rest) = (encoding.narrow(bytes), bytes);
            let own = lines(&narrow).filter_map(|line| rest.split_off(..line.len() * encoding.unit_bytes()));
            let sound = own.take_while(|line| encoding.decode(line).is_ok()).count();
            Err(error.context(format!("line {}", first_line + sound as u64)))
        }
    }
}

/// A cell of what [`to_utf8`] gave.
pub(super) fn text_of(cell: &[u8]) -> Result<Cow<'_, str>> {
    Encoding::Utf8.decode(cell)
}

/// Zeros pad some files, and DOS programs end theirs with 0x1a.
pub(super) fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| byte.is_ascii_whitespace() || matches!(byte, 0 | 0x1a))
}

/// Users' text for a message: quoted, on one line, and not too long.
pub(super) fn shown(text: &str) -> String {
    const LETTERS_MAX: usize = 60;
    let spelled = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    let more = if text.chars().nth(LETTERS_MAX).is_some() { "..." } else { "" };
    format!("`{}{more}`", text.chars().take(LETTERS_MAX).map(spelled).collect::<String>())
}

/// The place after the first LF, CRLF or CR at or after `from`.
#[inline]
pub(super) fn next_line(text: &[u8], from: usize) -> Option<usize> {
    let end = from + memchr2(b'\n', b'\r', text.get(from..)?)?;
    Some(end + 1 + usize::from(text[end..].starts_with(b"\r\n")))
}

/// The lines, each with its end.
pub(super) fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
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
            let (encoding, mark_bytes) = Encoding::of_file(&bytes, chosen);
            bytes.drain(..mark_bytes);
            let narrow = encoding.narrow(&bytes);
            let wanted = if length < WIDE_SAMPLE_BYTES { SAMPLE_LINES_MIN } else { 2 };
            if is_whole || lines(&narrow).nth(wanted).is_some() {
                let whole_lines = memchr::memrchr2(b'\n', b'\r', &narrow).map_or(0, |end| end + 1);
                let end = if is_whole { bytes.len() } else { whole_lines * encoding.unit_bytes() };
                let text =
                    to_utf8(encoding, &bytes[..end], 1).map_err(|error| in_file(source.name(), &error))?.into_owned();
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

/// For an error that starts with its line.
pub(super) fn in_file(name: &str, error: &callsheet::Error) -> callsheet::Error {
    invalid(format!("{name}, {}", error.message()))
}

pub(super) fn too_long(name: &str) -> callsheet::Error {
    invalid(format!("{name} has a line of over {} MiB, which is the limit; is it a table?", LINE_BYTES_MAX >> 20))
}
