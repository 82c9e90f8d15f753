//! All that is detected about one CSV file.

use std::ops::Range;

use callsheet::Result;
use rustc_hash::FxHashSet;

use super::header::{self, Start};
use super::sample::{self, Kind, NO_SEPARATOR, Row, SAMPLE_SIZE};
use crate::read::numbers::{Notation, number};
use crate::read::source::Source;
use crate::read::text::{Head, lines, readable, shown};
use crate::{Encoding, ReadOptions, invalid};

/// How much of a file's end is searched for footnotes and a row of totals.
const TAIL_BYTES: u64 = 64 << 10;
const TOTALS: [&str; 8] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"];

pub(super) struct Layout {
    pub encoding: Encoding,
    pub separator: u8,
    pub notation: Notation,
    pub names: Vec<String>,
    pub has_header: bool,
    /// The columns that are not read by default, each with the reason.
    pub unfit: Vec<(usize, String)>,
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
        let separator = separator.unwrap_or_else(|| choose_separator((text, skipped), &notation));
        let (rows, reached_end) = sample::rows((text, skipped), separator, &notation, SAMPLE_SIZE);
        if rows.is_empty() {
            let why = if reached_end { "its first lines are all empty or skipped" } else { "a quote is never closed" };
            return if reached_end && head.is_whole {
                Ok(None)
            } else {
                Err(invalid(format!("no row is found: {why}")))
            };
        }
        let start = match (options.skip_lines, options.header) {
            (Some(_), Some(has_header)) => Start { header: has_header.then_some(0), data: has_header.into() },
            _ => header::find(
                &rows,
                options.header,
                first.filter(|first| first.has_header).map(|first| &first.names[..]),
            )?,
        };
        let (data, is_whole) = (&rows[start.data..], reached_end && head.is_whole);
        let header = start.header.map(|row| &rows[row]);
        let given = given_names(header, data, separator);
        let unfit = unfit_columns(&given, header.is_some(), data, is_whole);
        let left_out: FxHashSet<usize> = unfit.iter().map(|(column, _)| *column).collect();
        let numeric: Vec<usize> = (0..given.len()).filter(|column| !left_out.contains(column)).collect();
        if notation.decimal.is_none() {
            notation.decimal =
                sample::decimal(data, &numeric, separator, first.and_then(|first| first.notation.decimal))?;
        }
        let lines_before = rows[..start.data].last().map_or(rows[0].lines.start, |row| row.lines.end);
        let end = source.length;
        let mut layout = Self {
            encoding: head.encoding,
            separator,
            notation,
            names: distinct(given),
            has_header: header.is_some(),
            unfit,
            body: if is_whole && data.is_empty() { end..end } else { head.offset_after(lines_before)..end },
            first_line: lines_before as u64 + 1,
            notes: Vec::new(),
        };
        layout.describe(&rows, &start);
        layout.drop_footer(source, data, is_whole)?;
        Ok(Some(layout))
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
        let skipped: Vec<_> = skipped.map(|row| format!("line {} {}", line(row), summary(&rows[row]))).collect();
        if !skipped.is_empty() {
            self.notes.push(format!("skipped above the rows: {}", crate::read::listed(skipped)));
        }
    }

    /// Ends the body before a row of totals, and before footnotes that an empty line sets apart.
    fn drop_footer(&mut self, source: &Source, sample: &[Row], is_whole: bool) -> Result<()> {
        let unit = self.encoding.unit_bytes();
        let start = self.body.start + (self.body.end - self.body.start).saturating_sub(TAIL_BYTES) / 2 * 2;
        let bytes = source.read(start..self.body.end)?;
        let tail = self.encoding.narrow(&bytes);
        let (mut end, mut kept_end, mut footnotes) = (tail.len(), tail.len(), Vec::new());
        // The first line is either cut or the table's first row.
        for line in lines(&tail).skip(1).collect::<Vec<_>>().into_iter().rev() {
            end -= line.len();
            let text = self.encoding.to_utf8(&bytes[end * unit..][..line.len() * unit]);
            let (rows, _) = sample::rows((&text, 0), self.separator, &self.notation, SAMPLE_SIZE);
            let is_fence = line.trim_ascii() == b"```";
            match rows.first() {
                _ if line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1 => break,
                // In a table of one column this is a missing value.
                None if self.names.len() == 1 && line.contains(&b'"') => break,
                Some(row) if self.is_total(row, sample, is_whole) && footnotes.is_empty() => {
                    self.notes.push(format!("left out the last row, which holds totals: {}", summary(row)));
                    kept_end = end;
                    break;
                }
                Some(row)
                    if !is_fence && (row.cells.len() > 1 || row.kind(0) != Kind::Text || self.names.len() == 1) =>
                {
                    break;
                }
                Some(_) if !is_fence => footnotes.push(shown(readable(&text).trim())),
                // Within a quoted cell an empty line sets nothing apart, but then a quote comes first.
                _ if footnotes.is_empty() => kept_end = end,
                _ => {
                    self.notes
                        .push(format!("skipped below the rows: {}", crate::read::listed(footnotes.drain(..).rev())));
                    kept_end = end;
                }
            }
        }
        self.body.end = start + (kept_end * unit) as u64;
        Ok(())
    }

    /// A firm may be called Total, so some number must also be as large as the sum of those sampled above it.
    fn is_total(&self, row: &Row, sample: &[Row], is_whole: bool) -> bool {
        let is_named = |row: &Row| {
            row.filled().next().is_some_and(|text| TOTALS.contains(&text.to_lowercase().trim_end_matches(':')))
        };
        let value = |row: &Row, column| number(row.text(column), self.notation.decimal).filter(|value| !value.is_nan());
        let adds_up = |column: usize| {
            let sum: f64 = sample.iter().filter(|row| !is_named(row)).filter_map(|row| value(row, column)).sum();
            value(row, column).is_some_and(|total| total / sum > 0.99 && (!is_whole || total / sum < 1.01))
        };
        is_named(row) && (0..row.cells.len()).any(adds_up)
    }
}

fn summary(row: &Row) -> String {
    shown(&row.filled().take(8).collect::<Vec<_>>().join(", "))
}

fn choose_separator(text: (&[u8], usize), notation: &Notation) -> u8 {
    let separator = sample::separator(text, notation);
    // One name above rows such as `1,5` is a column with decimal commas, not a title above two columns.
    let (rows, _) = sample::rows(text, NO_SEPARATOR, notation, (100, usize::MAX));
    let is_one_column = matches!(&rows[..], [name, rest @ ..] if name.kind(0) == Kind::Text
        && !name.text(0).contains([',', '#'])
        && rest.first().is_some_and(|row| row.lines.start == name.lines.end)
        && rest.iter().all(|row| row.kind(0) != Kind::Text));
    if matches!(separator, b',' | b' ') && is_one_column { NO_SEPARATOR } else { separator }
}

/// A name for each column, which may be empty. Columns at the end with neither name nor value do not count.
fn given_names(header: Option<&Row>, data: &[Row], separator: u8) -> Vec<String> {
    let width = sample::usual_width(data);
    let extent = data.iter().filter(|row| row.cells.len() == width).map(Row::extent).max().unwrap_or(0);
    let Some(header) = header else { return vec![String::new(); extent] };
    let mut names: Vec<String> = header.cells.iter().map(|cell| cell.0.replace('\u{a0}', " ")).collect();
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

fn unfit_columns(names: &[String], has_header: bool, data: &[Row], is_whole: bool) -> Vec<(usize, String)> {
    let reason = |column: usize| {
        let of_kind = |kind| data.iter().filter(move |row| row.kind(column) == kind).map(|row| row.text(column));
        let (numbers, texts) = (of_kind(Kind::Number).count(), of_kind(Kind::Text).count());
        // A few texts among numbers are bad cells, which are reported and not passed over with their column.
        let are_few =
            texts * 10 <= numbers || (texts <= numbers && of_kind(Kind::Text).collect::<FxHashSet<_>>().len() <= 2);
        let is_index = || data.iter().map(|row| row.text(0).parse::<u64>().ok()).all(|index| index.is_some());
        match of_kind(Kind::Text).next() {
            Some(example) if !are_few => Some(format!("text, such as {}", shown(example))),
            _ if !names[column].is_empty() => None,
            _ if of_kind(Kind::Empty).count() == data.len() && (is_whole || has_header) => Some("empty".to_owned()),
            _ if column == 0 && has_header && is_index() => Some("row numbers without a name".to_owned()),
            _ => None,
        }
    };
    (0..names.len()).filter_map(|column| Some((column, reason(column)?))).collect()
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
