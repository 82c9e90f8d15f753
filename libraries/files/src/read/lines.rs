//! Numbered lines of a text that is read in order. They end, and are decoded, as those of a table.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufRead, Cursor, Read};
use std::ops::Range;

use callsheet::{Error, Result};
use memchr::{memchr, memrchr2};

use super::input::{Input, Stream};
use super::text::{count_line_ends, in_file, lines, next_line, text_of, to_utf8};
use crate::{Decode, Encoding, invalid};

const PEEKED_BYTES: usize = 1 << 20;

/// The lines of a file, an object or a pipe.
pub struct Lines {
    input: Stream,
    name: String,
    encoding: Encoding,
    /// Whole lines in UTF-8.
    text: Vec<u8>,
    /// The current one in `text`, with its end.
    line: Range<usize>,
    number: u64,
    /// The start of a line that has not ended yet, as it is stored.
    rest: Vec<u8>,
    /// Whether the last line read ended in a CR, whose LF may still come.
    follows_return: bool,
}

#[inline]
fn without_end(line: &[u8]) -> &[u8] {
    let ([line @ .., b'\r', b'\n'] | [line @ .., b'\r' | b'\n'] | line) = line;
    line
}

impl Lines {
    /// The longest line.
    pub const BYTES_MAX: usize = 64 << 20;

    /// Without a byte-order mark or a chosen encoding, the text is UTF-8.
    pub fn open(input: &Input, encoding: Option<Encoding>) -> Result<Self> {
        Self::new(input.name(), input.open()?, encoding)
    }

    /// The same for what is open already.
    pub fn new(name: String, mut input: Stream, encoding: Option<Encoding>) -> Result<Self> {
        let mut start = Vec::new();
        let marked = input.by_ref().take(3).read_to_end(&mut start);
        marked.map_err(|error| invalid(format!("{name}: {error}")))?;
        let (encoding, mark_bytes) = Encoding::of_file(&start, encoding);
        let input = Box::new(Cursor::new(start.split_off(mark_bytes)).chain(input));
        Ok(Self {
            input,
            name,
            encoding,
            text: Vec::new(),
            line: 0..0,
            number: 0,
            rest: Vec::new(),
            follows_return: false,
        })
    }

    /// Moves to the next line, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.line.end == self.text.len() {
            self.text.clear();
            self.line = 0..0;
            if !self.read_more()? {
                return Ok(false);
            }
        }
        self.line = self.line.end..next_line(&self.text, self.line.end).unwrap_or(self.text.len());
        self.number += 1;
        Ok(true)
    }

    /// Moves to the next line that is wanted.
    pub fn advance_to(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<bool> {
        while self.advance()? {
            if is_wanted(self.line()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The current line in UTF-8, which is not checked if the file has that already.
    #[inline]
    pub fn line(&self) -> &[u8] {
        without_end(&self.text[self.line.clone()])
    }

    /// The current line, checked.
    pub fn text(&self) -> Result<Cow<'_, str>> {
        text_of(self.line()).map_err(|error| self.error(error))
    }

    /// Up to this many of the coming lines, of about a megabyte at most, without taking them.
    pub fn peek(&mut self, count: usize) -> Result<impl Iterator<Item = &[u8]> + Clone> {
        let (mut end, mut seen) = (self.line.end, 0);
        while seen < count && end - self.line.end < PEEKED_BYTES && (end < self.text.len() || self.read_more()?) {
            (end, seen) = (next_line(&self.text, end).unwrap_or(self.text.len()), seen + 1);
        }
        Ok(lines(&self.text[self.line.end..end]).map(without_end))
    }

    /// Adds whole lines to the text, unless it has ended. It waits for no more of a pipe than one line.
    fn read_more(&mut self) -> Result<bool> {
        let (encoding, unit, before) = (self.encoding, self.encoding.unit_bytes(), self.text.len());
        while self.text.len() == before {
            let searched = self.rest.len() / unit * unit;
            let count = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(self.error_ahead(0, error)),
                Ok(bytes) => {
                    self.rest.extend_from_slice(bytes);
                    bytes.len()
                }
            };
            self.input.consume(count);
            let new = encoding.narrow(&self.rest[searched..]);
            if let Some(zero) = memchr(0, &new) {
                let remedy = "if it is UTF-16, say --encoding utf-16le or --encoding utf-16be";
                let lines = count_line_ends(&new[usize::from(self.follows_return && new[0] == b'\n')..zero]);
                return Err(self.error_ahead(lines, format!("it has a zero byte, so it is not text; {remedy}")));
            }
            if searched + next_line(&new, 0).unwrap_or(new.len()) * unit > Self::BYTES_MAX + 2 * unit {
                return Err(self.error_ahead(0, "the line is longer than 64 MiB; split it"));
            }
            let start = if self.follows_return && new.first() == Some(&b'\n') { unit } else { 0 };
            self.follows_return = new.last().map_or(self.follows_return, |&last| last == b'\r');
            let whole = memrchr2(b'\n', b'\r', &new).map_or(0, |last| searched + (last + 1) * unit);
            let end = if count == 0 { self.rest.len() } else { whole };
            let decode = |first_line| to_utf8(encoding, &self.rest[start..end], first_line);
            // Lines are counted only for an error.
            let text = decode(0).or_else(|_| decode(self.number_ahead()));
            self.text.extend_from_slice(&text.map_err(|error| in_file(&self.name, &error))?);
            // Its own LF is dropped when it comes, so one that follows in the text is a blank line.
            self.text.extend(self.text.ends_with(b"\r").then_some(b'\n'));
            self.rest.drain(..end);
            if count == 0 {
                break;
            }
        }
        Ok(self.text.len() > before)
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// An error that names the current line.
    pub fn error(&self, problem: impl Display) -> Error {
        invalid(format!("{}, line {}: {problem}", self.name, self.number))
    }

    /// That of the first line that is not in the text yet.
    fn number_ahead(&self) -> u64 {
        self.number + count_line_ends(&self.text[self.line.end..]) + 1
    }

    fn error_ahead(&self, lines: u64, problem: impl Display) -> Error {
        invalid(format!("{}, line {}: {problem}", self.name, self.number_ahead() + lines))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_their_bytes_arrive() {
        let text = "\u{feff}a\r\n\r\n\u{10a}\u{d0a}\r\rb\r\n\nlast";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (bytes, step) in
            [text.as_bytes(), &wide].into_iter().flat_map(|bytes| (1..9).map(move |step| (bytes, step)))
        {
            let input = Box::new(io::BufReader::with_capacity(step, Cursor::new(bytes.to_vec())));
            let (mut lines, mut read) = (Lines::new("text".into(), input, None).unwrap(), Vec::new());
            assert_eq!(lines.peek(step).unwrap().count(), step.min(7));
            while lines.advance().unwrap() {
                read.push(lines.text().unwrap().into_owned());
            }
            assert_eq!(read, ["a", "", "\u{10a}\u{d0a}", "", "b", "", "last"], "{step} at a time");
        }
    }
}
