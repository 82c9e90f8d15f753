//! All that is detected about one CSV file.

use std::ops::Range;

use callsheet::{Error, Result};
use rustc_hash::FxHashSet;

use super::footer::{Ending, Table};
use super::header::{self, Start};
use super::sample::{self, Kind, REPLACED, Row, SAMPLE_SIZE};
use crate::read::numbers::Notation;
use crate::read::selection::Unfit;
use crate::read::source::Source;
use crate::read::text::{Head, lines, shown, text_of};
use crate::spelling::composed;
use crate::{Encoding, ReadOptions, invalid};

pub(super) struct Layout {
    pub encoding: Encoding,
    pub separator: u8,
    pub notation: Notation,
    pub names: Vec<String>,
    pub has_header: bool,
    /// Why the header does not decode, if it does not. That matters only where such a name is used.
    header_error: Option<Error>,
    pub unfit: Vec<Unfit>,
    /// The bytes of the rows, and the number of their first line.
    pub body: Range<u64>,
    pub first_line: u64,
    pub notes: Vec<String>,
}

impl Layout {
    /// `None` if the file is blank. `first` is that of an earlier file of the table, which settles doubts.
    pub fn detect(source: &Source, head: &Head, options: &ReadOptions, first: Option<&Self>) -> Result<Option<Self>> {
        let mut notation = Notation { decimal: options.decimal, na: options.na.clone() };
        let mut skipped = options.skip_lines.unwrap_or(0);
        let mut text = &head.text[lines(&head.text).take(skipped).map(<[u8]>::len).sum()..];
        let mut separator = options.separator.map(|separator| separator as u8);
        // Excel reads the separator from such a line.
        if let Some(line) = lines(text).next()
            && let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', declared, b'\r' | b'\n', ..] = line
        {
            (text, skipped, separator) = (&text[line.len()..], skipped + 1, separator.or(Some(*declared)));
        }
        let separator = separator.map_or_else(|| super::separator::find((text, skipped), &notation), Ok)?;
        let (mut rows, reached_end) = sample::rows((text, skipped), separator, &notation, SAMPLE_SIZE);
        if rows.is_empty() {
            let why = if reached_end { "its first lines are all empty or skipped" } else { "a quote is never closed" };
            return if reached_end && head.is_whole {
                Ok(None)
            } else {
                Err(invalid(format!("no row is found: {why}")))
            };
        }
        let (is_whole, encoding) = (reached_end && head.is_whole, head.encoding);
        let body = head.offset_after(skipped)..source.length;
        let ending = Ending { source, body, encoding, separator, notation: &notation };
        let given_footer = options.skip_footer.map(|count| ending.skip(count)).transpose()?;
        if let Some(footer) = given_footer.as_ref().filter(|_| is_whole) {
            rows.truncate(rows.len().saturating_sub(footer.rows));
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let mut start = match (options.skip_lines, options.header) {
            (Some(_), Some(has_header)) => Start { header: has_header.then_some(0), data: has_header.into() },
            _ => {
                let known = first.filter(|first| first.has_header).map(|first| &first.names[..]);
                let is_headerless = first.map_or(options.dialect.is_headerless, |first| !first.has_header);
                header::find(&rows, options.header, known, is_headerless)?
            }
        };
        // A dash is also a missing value, which must keep its place among predictions.
        let is_skipped = |row: &Row| header::is_dashes(row) && (row.label().is_some() || !options.keep_empty_rows);
        start.data += usize::from(start.header.is_some() && rows.get(start.data).is_some_and(is_skipped));
        let (mut data, header) = (&rows[start.data..], start.header.map(|row| &rows[row]));
        let top = if options.keep_empty_rows { skipped } else { rows[0].lines.start };
        let lines_before = rows[..start.data].last().map_or(top, |row| row.lines.end);
        let body = head.offset_after(lines_before)..source.length;
        let given = given_names(header, data, separator);
        let columns = |data: &[Row]| -> Result<_> {
            let unfit = unfit_columns(&given, header.is_some(), data, is_whole);
            let left_out: FxHashSet<usize> = unfit.iter().map(|own| own.column).collect();
            let numeric: Vec<usize> = (0..given.len()).filter(|column| !left_out.contains(column)).collect();
            let usual = first.and_then(|first| first.notation.decimal);
            let decimal = options
                .decimal
                .map_or_else(|| sample::decimal(data, &numeric, separator, usual), |mark| Ok(Some(mark)));
            Ok((unfit, decimal?))
        };
        let mut unfit;
        (unfit, notation.decimal) = columns(data)?;
        let footer = match given_footer {
            Some(footer) => footer,
            None => {
                let table = Table {
                    sample: data,
                    is_whole,
                    width: given.len(),
                    is_first_file: first.is_none(),
                    keeps_empty_rows: options.keep_empty_rows,
                };
                let footer =
                    Ending { source, body: body.clone(), encoding, separator, notation: &notation }.detect(&table)?;
                if is_whole && footer.rows > 0 {
                    data = &data[..data.len() - footer.rows];
                    (unfit, notation.decimal) = columns(data)?;
                }
                footer
            }
        };
        let has_rows = !(is_whole && data.is_empty()) || options.keep_empty_rows;
        let mut header_lines = (1..)
            .zip(lines(&head.text))
            .take(header.map_or(0, |row| row.lines.end))
            .skip(header.map_or(0, |row| row.lines.start));
        let mut layout = Self {
            encoding,
            separator,
            notation,
            names: distinct(given),
            has_header: header.is_some(),
            header_error: header_lines
                .find_map(|(number, line)| Some(text_of(line).err()?.context(format!("line {number}")))),
            unfit,
            body: body.start..if has_rows { footer.start } else { body.start },
            first_line: lines_before as u64 + 1,
            notes: Vec::new(),
        };
        layout.describe(&rows, &start);
        layout.notes.extend(footer.notes);
        Ok(Some(layout))
    }

    /// Fails if one of these names of its header has bytes that do not decode.
    pub fn check_names<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
        self.header_error.clone().filter(|_| names.any(|name| name.contains(REPLACED))).map_or(Ok(()), Err)
    }

    fn describe(&mut self, rows: &[Row], start: &Start) {
        let separator = match self.separator {
            _ if self.names.len() == 1 => "one column".to_owned(),
            b'\t' => "separated by tabs".to_owned(),
            b' ' => "separated by spaces".to_owned(),
            other => format!("separated by {}", shown(&char::from(other).to_string())),
        };
        let decimal = if self.notation.decimal == Some(',') { ", with decimal commas" } else { "" };
        let line = |row: usize| rows[row].lines.start + 1;
        let header = start.header.map_or("no header".to_owned(), |row| format!("a header on line {}", line(row)));
        self.notes.push(format!("read as CSV in {}, {separator}{decimal}, with {header}", self.encoding));
        let skipped = (0..start.data).filter(|&row| Some(row) != start.header);
        let skipped: Vec<_> = skipped.map(|row| format!("line {} {}", line(row), rows[row].summary())).collect();
        if !skipped.is_empty() {
            self.notes.push(format!("skipped above the rows: {}", crate::read::listed(skipped)));
        }
    }
}

/// A name for each column, which may be empty. Columns at the end with neither name nor value do not count.
fn given_names(header: Option<&Row>, data: &[Row], separator: u8) -> Vec<String> {
    let width = sample::usual_width(data);
    let extent = data.iter().filter(|row| row.cells.len() == width).map(Row::extent).max().unwrap_or(0);
    let Some(header) = header else { return vec![String::new(); extent] };
    let mut names: Vec<String> = header.cells.iter().map(|cell| composed(&cell.0).replace('\u{a0}', " ")).collect();
    // NumPy writes the header as a comment.
    if separator == b' ' && names[0] == "#" && names.len() > width {
        names.remove(0);
    } else if let Some(name) = names[0].strip_prefix("# ").filter(|_| !header.starts_quoted) {
        names[0] = name.to_owned();
    }
    // R writes no name above the names of the rows.
    if names.len() + 1 == extent && data.iter().all(|row| row.starts_quoted && row.cells.len() == extent) {
        names.insert(0, String::new());
    }
    names.truncate(extent.max(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)));
    names
}

fn unfit_columns(names: &[String], has_header: bool, data: &[Row], is_whole: bool) -> Vec<Unfit> {
    let reason = |column: usize| {
        let of_kind = |kind| data.iter().filter(move |row| row.kind(column) == kind).map(|row| row.text(column));
        let (numbers, texts) = (of_kind(Kind::Number).count(), of_kind(Kind::Text).count());
        // A few texts among numbers are bad cells, which are reported and not passed over with their column.
        let distinct = |kind| of_kind(kind).collect::<FxHashSet<_>>().len();
        // Such as `:` in statistics, and a spreadsheet's `#REF!`.
        let is_mark =
            |text: &str| !text.contains(char::is_alphanumeric) || (text.starts_with('#') && text.ends_with(['!', '?']));
        let are_few = texts * 10 <= numbers
            || (numbers > 0 && of_kind(Kind::Text).all(is_mark))
            || (numbers > 0
                && distinct(Kind::Text) <= 2
                && (texts <= numbers || distinct(Kind::Text) < distinct(Kind::Number)));
        let is_index = || data.iter().map(|row| row.text(0).parse::<u64>().ok()).all(|index| index.is_some());
        match of_kind(Kind::Text).next() {
            Some(example) if !are_few => Some(Unfit::new(column, format!("text, such as {}", shown(example)))),
            _ if !names[column].is_empty() => None,
            _ if of_kind(Kind::Empty).count() == data.len() && (is_whole || has_header) => {
                Some(Unfit::unless_named(column, "empty"))
            }
            _ if column == 0 && has_header && is_index() => {
                Some(Unfit::unless_named(column, "row numbers without a name"))
            }
            _ => None,
        }
    };
    (0..names.len()).filter_map(reason).collect()
}

/// Numbers the columns that have no name, and tells apart those that share one.
fn distinct(names: Vec<String>) -> Vec<String> {
    let mut taken: FxHashSet<String> = names.iter().cloned().collect();
    let mut seen = FxHashSet::default();
    let settle = |(name, number): (String, usize)| {
        if !name.is_empty() && seen.insert(name.clone()) {
            return name;
        }
        let mut made = if name.is_empty() { number.to_string() } else { format!("{name}_{number}") };
        while !taken.insert(made.clone()) {
            made.push('_');
        }
        made
    };
    names.into_iter().zip(1..).map(settle).collect()
}
