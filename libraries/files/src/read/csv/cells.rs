//! Splits text into cells and rows.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memchr3};

/// A cursor that is always at the start of a cell.
#[derive(Clone)]
pub(super) struct Cells<'a> {
    text: &'a [u8],
    pub at: usize,
    /// A space stands for any run of spaces and tabs.
    separator: u8,
}

pub(super) struct Cell<'a> {
    pub text: Cow<'a, [u8]>,
    pub is_quoted: bool,
    pub ends_row: bool,
}

/// A quote that is not closed, or that seems to be closed by one that opens a cell on a later line.
pub(super) struct StrayQuote;

impl<'a> Cells<'a> {
    pub fn new(text: &'a [u8], separator: u8) -> Self {
        Self { text, at: 0, separator }
    }

    pub fn is_at_end(&self) -> bool {
        self.at >= self.text.len()
    }

    /// Takes a cell that is nothing but a number, and says whether it ends its row.
    #[inline]
    pub fn plain_number(&mut self, decimal: Option<char>) -> Option<(f64, bool)> {
        let rest = self.text.get(self.at..)?;
        let (number, length) = match (decimal, self.separator) {
            (Some(','), b',') => return None,
            (Some(','), _) => with_decimal_comma(rest)?,
            (None, b';') => fast_float2::parse_partial(rest).ok().filter(|(_, end)| !rest[..*end].contains(&b'.'))?,
            _ => fast_float2::parse_partial(rest).ok()?,
        };
        let (gap, ends_row) = match rest[length..] {
            [b' ' | b'\t', ..] if self.separator == b' ' => {
                self.at += length;
                return Some((number, self.pass_end()));
            }
            [next, ..] if next == self.separator => (1, false),
            [b'\n', ..] => (1, true),
            [b'\r', b'\n', ..] => (2, true),
            _ => return None,
        };
        self.at += length + gap;
        Some((number, ends_row))
    }

    /// Passes the row if it has nothing but separators and spaces.
    #[inline]
    pub fn skip_empty_row(&mut self) -> bool {
        let rest = &self.text[self.at..];
        let length =
            rest.iter().take_while(|byte| [self.separator, b' ', b'\t', 0, END_OF_FILE].contains(byte)).count();
        let is_empty = matches!(rest.get(length), None | Some(b'\n' | b'\r'));
        if is_empty {
            self.at += length;
            self.pass_end();
        }
        is_empty
    }

    pub fn next(&mut self) -> Result<Cell<'a>, StrayQuote> {
        self.pass_spaces();
        if self.text.get(self.at) != Some(&b'"') {
            let text = self.unquoted();
            return Ok(Cell { text: text.into(), is_quoted: false, ends_row: self.pass_end() });
        }
        let mut text = Cow::Borrowed(self.quoted()?);
        while self.text.get(self.at) == Some(&b'"') {
            text.to_mut().push(b'"');
            text.to_mut().extend(self.quoted()?);
        }
        let after = self.unquoted();
        if !after.trim_ascii().is_empty() {
            if memchr2(b'\n', b'\r', &text).is_some() {
                return Err(StrayQuote);
            }
            text.to_mut().extend(after);
        }
        Ok(Cell { text, is_quoted: true, ends_row: self.pass_end() })
    }

    fn quoted(&mut self) -> Result<&'a [u8], StrayQuote> {
        let rest = &self.text[self.at + 1..];
        let length = memchr(b'"', rest).ok_or(StrayQuote)?;
        self.at += length + 2;
        Ok(&rest[..length])
    }

    fn unquoted(&mut self) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let length = match self.separator {
            b' ' => rest.iter().position(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')),
            separator => memchr3(separator, b'\n', b'\r', rest),
        };
        let cell = &rest[..length.unwrap_or(rest.len())];
        self.at += cell.len();
        cell
    }

    fn pass_spaces(&mut self) {
        let is_space = |&&byte: &&u8| byte == b' ' || (byte == b'\t' && self.separator != b'\t');
        self.at += self.text[self.at..].iter().take_while(is_space).count();
    }

    /// Passes what follows a cell, and says whether that ends the row.
    fn pass_end(&mut self) -> bool {
        if self.separator == b' ' {
            self.pass_spaces();
        }
        let (length, ends_row) = match self.text[self.at..] {
            [] => (0, true),
            [b'\r', b'\n', ..] => (2, true),
            [b'\r' | b'\n', ..] => (1, true),
            _ => (usize::from(self.separator != b' '), false),
        };
        self.at += length;
        ends_row
    }
}

/// Swaps the marks in a copy. A longer number is cut, and so not followed by a separator.
fn with_decimal_comma(text: &[u8]) -> Option<(f64, usize)> {
    let swapped =
        text.first_chunk::<32>()?.map(|byte| if byte == b',' || byte == b'.' { byte ^ b',' ^ b'.' } else { byte });
    fast_float2::parse_partial(swapped).ok().filter(|&(_, length)| text[length - 1] != b',')
}

/// DOS programs end a file with it.
const END_OF_FILE: u8 = 0x1a;
