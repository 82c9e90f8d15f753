//! Turns whole rows of CSV into a block.

use callsheet::{Error, Result};
use serde::{Deserialize, Serialize};

use super::cells::{Cell, Cells};
use super::sample::{in_doubt, readings};
use crate::read::Place;
use crate::read::numbers::{self, EXACT_MAX, Notation, trimmed};
use crate::read::selection::{Role, Rows, Selection};
use crate::read::text::{count_line_ends, in_file, next_line, shown, text_of, to_utf8};
use crate::{Block, Encoding, invalid};

#[derive(Serialize, Deserialize)]
pub(in crate::read) struct Decoder {
    pub(super) file: String,
    pub(super) encoding: Encoding,
    pub(super) separator: u8,
    pub(super) notation: Notation,
    pub(super) keeps_empty_rows: bool,
    pub(super) names: Vec<String>,
    pub(super) selection: Selection,
}

impl Decoder {
    pub fn decode(&self, bytes: &[u8], place: &Place) -> Result<Block> {
        let text = to_utf8(self.encoding, bytes, place.line).map_err(|error| in_file(&self.file, &error))?;
        let roles: Vec<Role> = (0..self.names.len()).map(|column| self.selection.role(column)).collect();
        let room = (place.rows.end - place.rows.start) as usize * self.selection.width;
        let mut reading = Reading {
            decoder: self,
            text: &text,
            first_line: place.line,
            cells: Cells::new(&text, self.separator),
            rows: Rows::new(&self.selection, false, room.min(text.len() + 1)),
        };
        while !reading.cells.is_at_end() {
            let start = reading.cells.at;
            if !reading.cells.skip_empty_row() && !reading.skip_odd_row() {
                reading.row(&roles)?;
            } else if self.keeps_empty_rows && self.has_empty_cells(&text[start..reading.cells.at]) {
                reading.rows.start_row(f64::NAN);
                reading.rows.set_other_labels(None);
            }
        }
        reading.rows.finish()
    }

    /// Whether a line that was passed is a row. A blank one is only in a table of one column, as spreadsheets save it.
    fn has_empty_cells(&self, line: &[u8]) -> bool {
        !line.starts_with(b"#") && (self.names.len() == 1 || (self.separator != b' ' && line.contains(&self.separator)))
    }

    /// Where the first rows showed no decimal mark, a later cell must show its own.
    fn number(&self, text: &str) -> Option<f64> {
        if self.notation.decimal.is_some() || self.notation.is_missing(text) {
            return self.notation.number(text);
        }
        match readings(text, self.separator) {
            (Some(a), Some(b)) if a.total_cmp(&b).is_ne() => None,
            (a, b) => a.or(b),
        }
    }
}

struct Reading<'a> {
    decoder: &'a Decoder,
    text: &'a [u8],
    first_line: u64,
    cells: Cells<'a>,
    rows: Rows<'a>,
}

impl<'a> Reading<'a> {
    /// Passes a comment, or a row of several quoted cells that are all empty.
    #[inline]
    fn skip_odd_row(&mut self) -> bool {
        let rest = &self.text[self.cells.at..];
        if !rest.starts_with(b"#") && !rest.starts_with(b"\"\"") {
            return false;
        }
        let line = &rest[..next_line(rest, 0).unwrap_or(rest.len())];
        let cells = || line.trim_ascii().split(|&byte| byte == self.decoder.separator);
        let skips = match line {
            // A row may start with `#1` or `#N/A`, or with a text such as `# of items`.
            [b'#', next, ..] => {
                let is_short = cells().count() < self.decoder.names.len();
                let is_spaced = next.is_ascii_whitespace();
                !line.contains(&b'"') && (is_short || (is_spaced && self.decoder.selection.role(0).is_numeric()))
            }
            _ => cells().count() > 1 && cells().all(|cell| matches!(cell, b"" | b"\"\"")),
        };
        self.cells.at += if skips { line.len() } else { 0 };
        skips
    }

    fn row(&mut self, roles: &[Role]) -> Result<()> {
        let (start, decimal) = (self.cells.at, self.decoder.notation.decimal);
        self.rows.start_row(f64::NAN);
        let mut ends_row = false;
        for (column, &role) in roles.iter().enumerate() {
            if ends_row {
                return Err(self.wrong_width(start, column));
            }
            let (at, is_numeric) = (self.cells.at, role.is_numeric());
            ends_row = if is_numeric && let Some((number, ends_row)) = self.cells.plain_number(decimal) {
                if number.abs() >= EXACT_MAX {
                    self.check_exact(at, column, number)?;
                }
                self.rows.set(role, number);
                ends_row
            } else {
                self.any_cell(column, role)?
            };
        }
        let (mut count, mut filled) = (roles.len(), 0);
        while !ends_row {
            let cell = self.next_cell()?;
            (count, ends_row) = (count + 1, cell.ends_row);
            filled = if cell.text.trim_ascii().is_empty() { filled } else { count };
        }
        if filled == 0 { Ok(()) } else { Err(self.wrong_width(start, filled)) }
    }

    #[inline(never)]
    fn any_cell(&mut self, column: usize, role: Role) -> Result<bool> {
        let (at, notation) = (self.cells.at, &self.decoder.notation);
        let cell = self.next_cell()?;
        if role != Role::Unused {
            let text = text_of(&cell.text).map_err(|error| error.context(self.cell_at(at, column)))?;
            let text = trimmed(&text);
            if let Role::Label(place) = role {
                self.rows.set_label(place, notation.label(text).as_deref());
            } else {
                let number = self.decoder.number(text).ok_or_else(|| self.bad_cell(at, column, text))?;
                self.check_exact(at, column, number)?;
                self.rows.set(role, number);
            }
        }
        Ok(cell.ends_row)
    }

    /// For the cell that has just been passed.
    #[inline(never)]
    fn check_exact(&self, at: usize, column: usize, number: f64) -> Result<()> {
        if !self.decoder.selection.is_exact {
            return Ok(());
        }
        let exact = numbers::check_exact(&self.text[at..self.cells.at], self.decoder.notation.decimal, number);
        exact.map_err(|error| error.context(self.cell_at(at, column)))
    }

    fn next_cell(&mut self) -> Result<Cell<'a>> {
        let at = self.cells.at;
        let stray = "a quote opens here and is not closed where a cell ends; close it, or remove it";
        self.cells.next().map_err(|_| invalid(format!("{}: {stray}", self.line_at(at))))
    }

    fn line_at(&self, at: usize) -> String {
        format!("{}, line {}", self.decoder.file, self.first_line + count_line_ends(&self.text[..at]))
    }

    fn cell_at(&self, at: usize, column: usize) -> String {
        format!("{}, column {} ({})", self.line_at(at), column + 1, shown(&self.decoder.names[column]))
    }

    #[cold]
    fn bad_cell(&self, at: usize, column: usize, text: &str) -> Error {
        let (name, place) = (&self.decoder.names[column], self.cell_at(at, column));
        if let (Some(a), Some(b)) = readings(text, self.decoder.separator) {
            return invalid(format!("{place}: {}", in_doubt(text, a, b)));
        }
        let remedy = match ['.', ','].into_iter().find(|&mark| numbers::number(text, Some(mark)).is_some()) {
            _ if text == name => "the header is repeated here, so remove this line",
            Some(_) => "correct it, or say with --decimal whether `.` or `,` is the decimal mark",
            None if self.decoder.names.len() == 1 && text.split_whitespace().count() > 2 => {
                "correct it, or leave notes at the end out with --skip-footer"
            }
            None if matches!(self.decoder.selection.role(column), Role::Target(_)) => {
                "correct it, or name it with --na if it means a missing value; to predict text, fit a classifier such \
                 as logistic"
            }
            None => "correct it, name it with --na if it means a missing value, or leave the column out with --exclude",
        };
        invalid(format!("{place}: {} is not a number; {remedy}", shown(text)))
    }

    #[cold]
    fn wrong_width(&self, at: usize, found: usize) -> Error {
        let width = self.decoder.names.len();
        let remedy = match found > width {
            true => "put quotes around a cell that holds the separator",
            false => {
                "if the file is not cut short, keep the separators of empty cells, or leave notes at its end out with --skip-footer"
            }
        };
        let line =
            String::from_utf8_lossy(self.text[at..next_line(self.text, at).unwrap_or(self.text.len())].trim_ascii());
        invalid(format!("{}: {} has {found} cells, and the table {width}; {remedy}", self.line_at(at), shown(&line)))
    }
}
