//! Numbered lines of text, whatever their line ends.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, BufRead, Cursor, Read};
use std::path::Path;

use callsheet::{Error, Result};
use callsheet_files::{Decode, Encoding};

use crate::invalid;

pub const LINE_BYTES_MAX: usize = 64 << 20;

pub struct Lines {
    input: Box<dyn BufRead + Send>,
    name: String,
    encoding: Encoding,
    /// Lines that have been looked at and not yet taken.
    ahead: VecDeque<Vec<u8>>,
    line: Vec<u8>,
    number: u64,
    follows_return: bool,
}

impl Lines {
    pub fn open(path: &Path, encoding: Option<Encoding>) -> Result<Self> {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let (mut input, mut start) = (callsheet_files::open(path)?, Vec::new());
        let marked = input.by_ref().take(3).read_to_end(&mut start);
        marked.map_err(|error| invalid(format!("{name}: it is cut short or unreadable ({error})")))?;
        let (encoding, mark_bytes) = Encoding::of_file(&start, encoding);
        let input = Box::new(Cursor::new(start.split_off(mark_bytes)).chain(input));
        Ok(Self { input, name, encoding, ahead: VecDeque::new(), line: Vec::new(), number: 0, follows_return: false })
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

    /// In UTF-8, which is not checked if the file has that already.
    pub fn line(&self) -> &[u8] {
        &self.line
    }

    pub fn text(&self) -> Result<Cow<'_, str>> {
        Encoding::Utf8.decode(&self.line).map_err(|error| self.error(error))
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
        let mut end = self.read_to_line_end(line);
        if self.follows_return && line.is_empty() && matches!(end, Ok(Some(b'\n'))) {
            end = self.read_to_line_end(line);
        }
        let end = end.map_err(|error| self.error_at(number, format!("it is cut short or unreadable ({error})")))?;
        self.follows_return = end == Some(b'\r');
        if end == Some(0) {
            let remedy = "if it is UTF-16, say --encoding utf-16le or --encoding utf-16be";
            return Err(self.error_at(number, format!("it has a zero byte, so it is not text; {remedy}")));
        }
        if line.len() > LINE_BYTES_MAX {
            return Err(self.error_at(number, "the line is longer than 64 MiB; split it"));
        }
        if self.encoding != Encoding::Utf8 {
            *line = self.encoding.decode(line).map_err(|error| self.error_at(number, error))?.into_owned().into();
        }
        Ok(end.is_some() || !line.is_empty())
    }

    /// Appends the bytes before the next LF, CR or zero, and gives that. It stops if the line grows too long.
    fn read_to_line_end(&mut self, line: &mut Vec<u8>) -> io::Result<Option<u8>> {
        let (encoding, unit) = (self.encoding, self.encoding.unit_bytes());
        while line.len() <= LINE_BYTES_MAX {
            let bytes = match self.input.fill_buf() {
                Ok([]) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                bytes => bytes?,
            };
            // In UTF-16 such a byte may be half of any unit, so the line is made to end with a whole one.
            let found = if line.len().is_multiple_of(unit) { memchr::memchr3(b'\n', b'\r', 0, bytes) } else { Some(0) };
            let length = found.map_or(bytes.len(), |at| at + 1);
            line.extend_from_slice(&bytes[..length]);
            self.input.consume(length);
            let last = match line[..] {
                [.., last] if unit == 1 => last,
                [.., first, second] if line.len().is_multiple_of(2) => encoding.narrow_unit([first, second]),
                _ => continue,
            };
            if matches!(last, b'\n' | b'\r' | 0) {
                line.truncate(line.len() - unit);
                return Ok(Some(last));
            }
        }
        Ok(None)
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

pub fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

/// A whole number that is not negative, also if it is written as `3.0` or `3e0`. The error says what `name` lacks.
#[inline]
pub fn whole(field: &[u8], name: &str) -> Result<u64, String> {
    if (1..=18).contains(&field.len()) && field.iter().all(u8::is_ascii_digit) {
        return Ok(field.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')));
    }
    let problem = match String::from_utf8_lossy(field).parse::<f64>() {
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
    String::from_utf8_lossy(text)
        .chars()
        .take(40)
        .map(|letter| if letter.is_control() { ' ' } else { letter })
        .collect()
}
