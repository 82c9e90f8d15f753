//! The first rows of a file, and what they show about its decimal mark.

use std::borrow::Cow;
use std::collections::BTreeMap;

use callsheet::Result;

use super::cells::Cells;
use crate::invalid;
use crate::read::numbers::{Notation, number, trimmed};
use crate::read::text::{count_line_ends, is_blank, shown};

/// So many rows, or fewer if they have this many cells.
pub(super) const SAMPLE_SIZE: (usize, usize) = (2_000, 50_000);
/// However wide the rows are.
const ROWS_MIN: usize = 12;
/// Stands in a sampled cell for bytes that do not decode.
pub(super) const REPLACED: char = char::REPLACEMENT_CHARACTER;
/// Stands in as the separator of a file with one column.
pub(super) const NO_SEPARATOR: u8 = 0x1f;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Empty,
    Missing,
    /// With one decimal mark or the other.
    Number,
    Text,
}

/// A row that is not empty.
pub(super) struct Row<'a> {
    /// How many lines lie before it, and before its end.
    pub lines: std::ops::Range<usize>,
    pub cells: Vec<(Cow<'a, str>, Kind)>,
    pub starts_quoted: bool,
}

impl Row<'_> {
    pub fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| &cell.0)
    }

    pub fn kind(&self, column: usize) -> Kind {
        self.cells.get(column).map_or(Kind::Empty, |cell| cell.1)
    }

    /// Its width without the empty cells at its end.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| cell.1 != Kind::Empty).map_or(0, |last| last + 1)
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().filter(|cell| cell.1 != Kind::Empty).map(|cell| &*cell.0)
    }

    /// Its first text.
    pub fn label(&self) -> Option<&str> {
        self.cells.iter().find(|cell| cell.1 == Kind::Text).map(|cell| &*cell.0)
    }

    pub fn starts_with_text(&self) -> bool {
        self.cells.iter().find(|cell| cell.1 != Kind::Empty).is_some_and(|cell| cell.1 == Kind::Text)
    }

    /// The finite number in a cell, with this decimal mark or else with either.
    pub fn value(&self, column: usize, decimal: Option<char>) -> Option<f64> {
        let text = Some(self.text(column)).filter(|_| self.kind(column) == Kind::Number)?;
        let either = || number(text, Some('.')).or_else(|| number(text, Some(',')));
        decimal.map_or_else(either, |_| number(text, decimal)).filter(|value| value.is_finite())
    }

    /// Its start, for a message.
    pub fn summary(&self) -> String {
        shown(&self.filled().take(8).collect::<Vec<_>>().join(", "))
    }

    pub fn into_owned(self) -> Row<'static> {
        let cells = self.cells.into_iter().map(|(text, kind)| (text.into_owned().into(), kind)).collect();
        Row { cells, lines: self.lines, starts_quoted: self.starts_quoted }
    }
}

/// The rows of a text, up to a stray quote. Their cells only show what the file is like, so bytes that do not decode
/// are replaced here, and reported where they are used.
pub(super) struct Rows<'a, 'n> {
    text: &'a [u8],
    cells: Cells<'a>,
    line: usize,
    notation: &'n Notation,
    has_stray_quote: bool,
}

impl<'a, 'n> Rows<'a, 'n> {
    /// The text has so many lines before it.
    pub fn new((text, line): (&'a [u8], usize), separator: u8, notation: &'n Notation) -> Self {
        Self { text, cells: Cells::new(text, separator), line, notation, has_stray_quote: false }
    }
}

impl<'a> Iterator for Rows<'a, '_> {
    type Item = Row<'a>;

    fn next(&mut self) -> Option<Row<'a>> {
        while !self.cells.is_at_end() && !self.has_stray_quote {
            let start = self.cells.at;
            let mut row = Row { lines: self.line..self.line, cells: Vec::new(), starts_quoted: false };
            loop {
                let cell = self.cells.next().inspect_err(|_| self.has_stray_quote = true).ok()?;
                row.starts_quoted |= row.cells.is_empty() && cell.is_quoted;
                let text: Cow<str> = match cell.text {
                    Cow::Borrowed(bytes) if let Ok(text) = str::from_utf8(bytes) => trimmed(text).into(),
                    bytes => trimmed(&String::from_utf8_lossy(&bytes)).to_owned().into(),
                };
                let kind = kind(&text, self.notation);
                row.cells.push((text, kind));
                if cell.ends_row {
                    break;
                }
            }
            let bytes = &self.text[start..self.cells.at];
            self.line += (count_line_ends(bytes) as usize).max(1);
            row.lines.end = self.line;
            if row.extent() > 0 && !is_blank(bytes) {
                return Some(row);
            }
        }
        None
    }
}

/// The first rows, and whether they reach the end of the text.
pub(super) fn rows<'a>(
    text: (&'a [u8], usize),
    separator: u8,
    notation: &Notation,
    (rows_max, cells_max): (usize, usize),
) -> (Vec<Row<'a>>, bool) {
    let (mut unread, mut rows, mut cell_count) = (Rows::new(text, separator, notation), Vec::new(), 0);
    while rows.len() < rows_max
        && (cell_count < cells_max || rows.len() < ROWS_MIN)
        && let Some(row) = unread.next()
    {
        cell_count += row.cells.len();
        rows.push(row);
    }
    (rows, unread.cells.is_at_end() && !unread.has_stray_quote)
}

fn kind(text: &str, notation: &Notation) -> Kind {
    let is_number = |text: &str| number(text, Some('.')).or_else(|| number(text, Some(','))).is_some();
    match text {
        "" => Kind::Empty,
        _ if notation.is_missing(text) => Kind::Missing,
        _ if is_number(text) => Kind::Number,
        // Such as a no-break space in Windows-1252, which should be reported and not cost its column.
        _ if text.contains(REPLACED)
            && is_number(&text.replacen(REPLACED, "", text.matches(char::is_numeric).count())) =>
        {
            Kind::Number
        }
        _ => Kind::Text,
    }
}

/// The width that most cells are in rows of. Titles above a short table are narrow, and so count for little.
pub(super) fn usual_width(rows: &[Row]) -> usize {
    let mut counts = BTreeMap::new();
    let uncommented = rows.iter().filter(|row| !row.text(0).starts_with('#') || rows.len() == 1);
    uncommented.for_each(|row| *counts.entry(row.cells.len()).or_insert(0) += 1);
    let fallback = rows.last().map_or(0, |row| row.cells.len());
    counts.into_iter().max_by_key(|&(width, count)| (count > 1, width * count)).map_or(fallback, |(width, _)| width)
}

/// A cell's value with a decimal point and with a decimal comma. `1.234` has the second only where commas could be
/// decimal marks.
pub(super) fn readings(text: &str, separator: u8) -> (Option<f64>, Option<f64>) {
    let could_be_either = text.contains(',') || separator == b';' || !text.contains('.');
    (number(text, Some('.')), could_be_either.then(|| number(text, Some(','))).flatten())
}

pub(super) fn in_doubt(text: &str, a: f64, b: f64) -> String {
    format!("{} could be {a} or {b}, and the first rows do not show which; say --decimal . or --decimal ,", shown(text))
}

/// The decimal mark of the cells in these columns, if any of them shows it.
pub(super) fn decimal(rows: &[Row], columns: &[usize], separator: u8, usual: Option<char>) -> Result<Option<char>> {
    let (mut points, mut commas, mut doubtful) = (0, 0, None);
    for (row, &column) in rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column))) {
        match readings(row.text(column), separator) {
            (Some(_), None) => points += 1,
            (None, Some(_)) => commas += 1,
            (Some(a), Some(b)) if a.total_cmp(&b).is_ne() => _ = doubtful.get_or_insert((row, column, a, b)),
            _ => {}
        }
    }
    match doubtful {
        _ if points + commas > 0 => Ok(Some(if commas > points { ',' } else { '.' })),
        Some((row, column, a, b)) if usual.is_none() => {
            let (line, why) = (row.lines.start + 1, in_doubt(row.text(column), a, b));
            Err(invalid(format!("line {line}, column {}: {why}", column + 1)))
        }
        _ => Ok(usual),
    }
}
