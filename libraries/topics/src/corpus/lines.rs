//! Numbered lines of text, whatever their encoding and line ends.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{BufRead, BufReader};
use std::path::Path;

use callsheet::{Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::invalid;

pub const LINE_BYTES_MAX: usize = 64 << 20;

pub struct Lines {
    input: Box<dyn BufRead + Send>,
    name: String,
    /// Lines that have been looked at and not yet taken.
    ahead: VecDeque<Vec<u8>>,
    line: Vec<u8>,
    number: u64,
    follows_return: bool,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        // A byte order mark is dropped, and UTF-16 becomes UTF-8. Anything else passes unchanged.
        let decoder =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(callsheet_files::open(path)?);
        let input = Box::new(BufReader::with_capacity(64 << 10, decoder));
        Ok(Self { input, name, ahead: VecDeque::new(), line: Vec::new(), number: 0, follows_return: false })
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let mut line = std::mem::take(&mut self.line);
        let has_line = match self.ahead.pop_front() {
            Some(seen) => {
                line = seen;
                true
            }
            None => self.read(&mut line)?,
        };
        self.line = line;
        self.number += u64::from(has_line);
        Ok(has_line)
    }

    /// Moves to the next line that is neither blank nor a comment.
    pub fn advance_to_data(&mut self) -> Result<bool> {
        while self.advance()? {
            if is_data(&self.line) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// Up to this many of the coming lines, of about a megabyte at most, without taking them.
    pub fn peek(&mut self, count: usize) -> Result<impl Iterator<Item = &[u8]> + Clone> {
        let mut bytes = 0;
        while self.ahead.len() < count && bytes < 1 << 20 {
            let mut line = Vec::new();
            if !self.read(&mut line)? {
                break;
            }
            bytes += line.len();
            self.ahead.push_back(line);
        }
        Ok(self.ahead.iter().take(count).map(Vec::as_slice))
    }

    fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        let number = self.number + self.ahead.len() as u64 + 1;
        line.clear();
        loop {
            let bytes = match self.input.fill_buf() {
                Ok(bytes) => bytes,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(self.error_at(number, format!("it is cut short or unreadable ({error})"))),
            };
            if std::mem::take(&mut self.follows_return) && bytes.starts_with(b"\n") {
                self.input.consume(1);
                continue;
            }
            let (end, length) = (memchr::memchr3(b'\n', b'\r', 0, bytes), bytes.len());
            line.extend_from_slice(&bytes[..end.unwrap_or(length)]);
            let last = end.map(|end| bytes[end]);
            self.input.consume(end.map_or(length, |end| end + 1));
            self.follows_return = last == Some(b'\r');
            if last == Some(0) {
                return Err(self.error_at(number, "it has a zero byte, so it is not text; save it as UTF-8"));
            }
            if line.len() > LINE_BYTES_MAX {
                return Err(self.error_at(number, "the line is longer than 64 MiB; split it"));
            }
            if last.is_some() || length == 0 {
                return Ok(last.is_some() || !line.is_empty());
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// An error that names the current line.
    pub fn error(&self, problem: impl Display) -> Error {
        self.error_at(self.number, problem)
    }

    fn error_at(&self, number: u64, problem: impl Display) -> Error {
        invalid(format!("{}, line {number}: {problem}", self.name))
    }
}

pub fn is_data(line: &[u8]) -> bool {
    !matches!(line.trim_ascii_start().first(), None | Some(b'#' | b'%' | 0x1a))
}

/// UTF-8 or, failing that, Windows-1252.
pub fn decode(line: &[u8]) -> Cow<'_, str> {
    str::from_utf8(line).map_or_else(|_| encoding_rs::WINDOWS_1252.decode_without_bom_handling(line).0, Cow::Borrowed)
}

pub fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

/// A whole number that is not negative, also if it is written as `3.0` or `3e0`. The error says what `name` lacks.
#[inline]
pub fn whole(field: &[u8], name: &str) -> Result<u64, String> {
    if (1..=18).contains(&field.len()) && field.iter().all(u8::is_ascii_digit) {
        return Ok(field.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')));
    }
    let problem = match decode(field).parse::<f64>() {
        Ok(number) if number < 0.0 => "is negative",
        Ok(number) if number >= 1e18 => "is too large",
        Ok(number) if number.fract() == 0.0 => return Ok(number as u64),
        Ok(number) if number.is_finite() => "is not a whole number, and topic models need raw counts",
        _ => "is not a number",
    };
    Err(format!("the {name} `{}` {problem}", excerpt(field)))
}

/// The start of a user's text, fit for a message.
pub fn excerpt(text: &[u8]) -> String {
    decode(text).chars().take(40).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}
