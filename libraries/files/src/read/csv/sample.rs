//! The first rows of a file, and what they show about its separator and its decimal mark.

use std::borrow::Cow;
use std::collections::BTreeMap;

use callsheet::Result;

use super::cells::Cells;
use crate::invalid;
use crate::read::numbers::{Notation, number, trimmed};
use crate::read::text::{count_line_ends, readable, shown};

/// Each separator is tried on so many rows, or fewer if they have this many cells.
const TRIAL_SIZE: (usize, usize) = (200, 10_000);
pub(super) const SAMPLE_SIZE: (usize, usize) = (2_000, 50_000);
/// However wide the rows are.
const ROWS_MIN: usize = 12;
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
}

/// Splits text that has so many lines before it, and says whether it got to the end.
pub(super) fn rows<'a>(
    (text, mut line): (&'a [u8], usize),
    separator: u8,
    notation: &Notation,
    (rows_max, cells_max): (usize, usize),
) -> (Vec<Row<'a>>, bool) {
    let (mut cells, mut rows, mut cell_count) = (Cells::new(text, separator), Vec::new(), 0);
    while !cells.is_at_end() && rows.len() < rows_max && (cell_count < cells_max || rows.len() < ROWS_MIN) {
        let start = cells.at;
        let mut row = Row { lines: line..line, cells: Vec::new(), starts_quoted: false };
        loop {
            let Ok(cell) = cells.next() else { return (rows, false) };
            row.starts_quoted |= row.cells.is_empty() && cell.is_quoted;
            let text: Cow<str> = match cell.text {
                Cow::Borrowed(bytes) if let Ok(text) = str::from_utf8(bytes) => trimmed(text).into(),
                bytes => trimmed(&readable(&bytes)).to_owned().into(),
            };
            let kind = kind(&text, notation);
            row.cells.push((text, kind));
            if cell.ends_row {
                break;
            }
        }
        line += (count_line_ends(&text[start..cells.at]) as usize).max(1);
        row.lines.end = line;
        cell_count += row.cells.len();
        if row.extent() > 0 {
            rows.push(row);
        }
    }
    (rows, cells.is_at_end())
}

fn kind(text: &str, notation: &Notation) -> Kind {
    match text {
        "" => Kind::Empty,
        _ if notation.is_missing(text) => Kind::Missing,
        _ if number(text, Some('.')).or_else(|| number(text, Some(','))).is_some() => Kind::Number,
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

/// The separator that gives the most rows of one width, and the most numbers in them.
pub(super) fn separator(text: (&[u8], usize), notation: &Notation) -> u8 {
    let score = |separator: u8| {
        let (rows, _) = rows(text, separator, notation, TRIAL_SIZE);
        let width = usual_width(&rows);
        let usual: Vec<&Row> = rows.iter().filter(|row| row.cells.len() == width).collect();
        let count = |kind| usual.iter().flat_map(|row| &row.cells).filter(|cell| cell.1 == kind).count() as f64;
        let numeric = count(Kind::Number) / (count(Kind::Number) + count(Kind::Text)).max(1.0);
        let regular = usual.len() as f64 / rows.len().max(1) as f64;
        match separator {
            NO_SEPARATOR if notation.decimal == Some(',') => 0.9 * numeric + 0.01,
            NO_SEPARATOR => 0.01,
            _ if width < 2 => 0.0,
            // Spaces are also what words and the parts of a date have between them.
            b' ' => 0.8 * regular * numeric,
            b',' if notation.decimal == Some(',') => 0.5 * regular * (0.2 + numeric),
            _ => regular * (0.2 + numeric),
        }
    };
    let scores = [NO_SEPARATOR, b' ', b',', b'|', b';', b'\t'].map(|separator| (separator, score(separator)));
    scores.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(b',', |best| best.0)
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
