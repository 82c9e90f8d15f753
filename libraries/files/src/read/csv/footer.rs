//! Finds where a table's rows end, above its totals and footnotes.

use std::ops::Range;

use callsheet::{Error, Result};

use super::sample::{self, Kind, Row};
use super::totals::{self, Mark, Sums, Verdict};
use crate::read::listed;
use crate::read::numbers::Notation;
use crate::read::source::Source;
use crate::read::text::{is_blank, lines, to_utf8};
use crate::{Decode, Encoding, invalid};

/// How much of a file's end is searched.
const TAIL_BYTES: u64 = 64 << 10;
/// So many rows of other figures may follow a row that is named like totals.
const FIGURES_MAX: usize = 8;
/// Up to this size a table is read again to check a row that looks like its totals.
const ADDED_BYTES_MAX: u64 = 256 << 20;

/// The rows of one file, with whatever may follow them.
pub(super) struct Ending<'a> {
    pub source: &'a Source,
    pub body: Range<u64>,
    pub encoding: Encoding,
    pub separator: u8,
    pub notation: &'a Notation,
}

/// What is left out at the end.
#[derive(Default)]
pub(super) struct Footer {
    /// Where in the file it starts.
    pub start: u64,
    /// Its rows that are not empty.
    pub rows: usize,
    pub notes: Vec<String>,
}

/// What the first rows show of a table.
pub(super) struct Table<'a> {
    pub sample: &'a [Row<'a>],
    /// Whether those are all its rows.
    pub is_whole: bool,
    pub width: usize,
    /// Among many small files some would add up by chance, so a later one needs a label too.
    pub is_first_file: bool,
    /// Whether a row without values gets a result too.
    pub keeps_empty_rows: bool,
}

/// One of the last rows.
struct Last {
    row: Row<'static>,
    /// Where it starts, or the empty rows above it do.
    start: u64,
    follows_gap: bool,
}

impl Ending<'_> {
    /// Leaves out so many rows.
    pub fn skip(&self, count: usize) -> Result<Footer> {
        let mut length = TAIL_BYTES;
        loop {
            let (end, last) = self.last_rows(length, |last| last.len() <= count)?;
            if last.len() >= count {
                let note = (count > 0).then(|| format!("left out below the rows: {}", summaries(&last[..count])));
                let start = last[..count].last().map_or(end, |last| last.start);
                return Ok(Footer { start, rows: count, notes: note.into_iter().collect() });
            }
            if length >= self.body.end - self.body.start {
                return Err(invalid(format!("it has only {} rows; lower --skip-footer", last.len())));
            }
            length *= 4;
        }
    }

    pub fn detect(&self, table: &Table) -> Result<Footer> {
        let usual = Usual::of(table);
        let is_odd = |last: &Last| usual.is_note(&last.row) || usual.is_thin(&last.row) || usual.is_named(&last.row);
        let wants_more = |last: &[Last]| last.len() < FIGURES_MAX + 2 || is_odd(&last[last.len() - 2]);
        let (end, mut last) = self.last_rows(TAIL_BYTES, wants_more)?;
        // The candidates are the odd rows at the end, one more that could be totals in any language, and named ones.
        let odd = last.iter().take_while(|last| is_odd(last)).count();
        let named = last.iter().take(FIGURES_MAX + 1).rposition(|last| usual.is_named(&last.row)).unwrap_or(0);
        let previous = last.split_off(last.len().min(odd.max(named) + 1)).into_iter().next();
        if table.is_whole {
            last.truncate(table.sample.len().saturating_sub(1));
        }
        let above = if table.is_whole { &table.sample[..table.sample.len() - last.len()] } else { table.sample };
        let mut footer = Footer { start: end, ..Footer::default() };
        let mut sums = self.sums(table, above, previous.as_ref(), &last, &usual)?;
        let empty = Sums::new(table.width, self.notation.decimal);
        // Leaving out all from a subtotal on would be no remedy.
        let doubt = |rest: &[Last]| {
            let has_several = rest.iter().filter(|last| usual.is_named(&last.row)).count() > 1;
            let among = totals::check_among(table.sample, table.is_whole, &empty).err().filter(|_| has_several);
            Err(among.unwrap_or_else(|| in_doubt(rest, "totals")))
        };
        for (below, own @ Last { row, .. }) in last.iter().enumerate().rev() {
            let (rest, mark) = (&last[..=below], usual.mark(own));
            let is_candidate = below <= odd || (mark > Mark::None && usual.is_named(row));
            let verdict = sums.as_ref().filter(|_| is_candidate).map_or(Verdict::Data, |sums| sums.judge(row, mark));
            let starts_notes = below < odd && (usual.is_apart(own) || usual.is_remark(row, above));
            let is_no_data = |last: &Last| usual.is_note(&last.row) || totals::name(&last.row) > Mark::None;
            let what = match verdict {
                Verdict::Totals if rest[..below].iter().all(is_no_data) => "which holds totals",
                Verdict::Totals => return doubt(rest),
                Verdict::Doubtful if table.is_first_file || mark > Mark::None => return doubt(rest),
                _ if starts_notes && rest.iter().all(|last| usual.is_note(&last.row)) => "which holds notes",
                _ if starts_notes => return Err(in_doubt(rest, "notes")),
                _ => {
                    if let Some(sums) = &mut sums {
                        sums.add(row);
                    }
                    continue;
                }
            };
            footer = Footer { start: own.start, rows: rest.len(), notes: Vec::new() };
            footer.notes.push(format!("left out the footer, {what}: {}", summaries(rest)));
            break;
        }
        let kept = &table.sample[..table.sample.len() - if table.is_whole { footer.rows } else { 0 }];
        footer.notes.extend(totals::check_among(kept, table.is_whole, &empty)?);
        let is_lone = |last: &&Last| usual.is_note(&last.row) && above.iter().all(|row| usual.has_values(row));
        if let Some(last) = last.get(footer.rows).filter(is_lone) {
            footer
                .notes
                .push(format!("kept as data the last row, the only one without values: {}", last.row.summary()));
        }
        Ok(footer)
    }

    /// Those of all rows above the last ones, unless the file is long and none of those looks like totals.
    fn sums(
        &self,
        table: &Table,
        above: &[Row],
        previous: Option<&Last>,
        last: &[Last],
        usual: &Usual,
    ) -> Result<Option<Sums>> {
        let mut sums = Sums::new(table.width, self.notation.decimal);
        above.iter().for_each(|row| sums.add(row));
        if table.is_whole {
            return Ok(Some(sums));
        }
        if let Some(previous) = &previous {
            sums.add(&previous.row);
        }
        let is_suspect = |own: &Last| sums.are_dwarfed_by(&own.row) || usual.mark(own) == Mark::Named;
        let Some(suspect) = last.iter().rposition(is_suspect) else { return Ok(None) };
        let span = self.body.start..last[last.len() - 1].start;
        if span.end - span.start > ADDED_BYTES_MAX {
            let is_marked = usual.mark(&last[suspect]) > Mark::None;
            return if is_marked { Err(in_doubt(&last[..=suspect], "totals")) } else { Ok(None) };
        }
        let bytes = self.source.read(span)?;
        // What does not decode is reported with its line when its block is read.
        let text = to_utf8(self.encoding, &bytes, 1).unwrap_or_default();
        sums = Sums::new(table.width, self.notation.decimal);
        sample::Rows::new((&text, 0), self.separator, self.notation).for_each(|row| sums.add(&row));
        Ok(Some(sums))
    }

    /// The end of the last line that is not blank, and the rows from there upwards while more are wanted.
    fn last_rows(&self, length: u64, wants_more: impl Fn(&[Last]) -> bool) -> Result<(u64, Vec<Last>)> {
        let start = self.body.start + (self.body.end - self.body.start).saturating_sub(length) / 2 * 2;
        let (bytes, unit) = (self.source.read(start..self.body.end)?, self.encoding.unit_bytes());
        let tail = self.encoding.narrow(&bytes);
        let offset = |at: usize| start + (at * unit) as u64;
        let mut bounds = vec![0];
        lines(&tail).for_each(|line| bounds.push(bounds[bounds.len() - 1] + line.len()));
        // The first line may be cut.
        bounds.drain(..usize::from(start > self.body.start));
        let is_filler = |line: &[u8]| is_blank(line) && (self.separator == b' ' || !line.contains(&self.separator));
        while let [.., from, to] = bounds[..]
            && (is_filler(&tail[from..to]) || tail[from..to].trim_ascii() == b"```")
        {
            bounds.pop();
        }
        let parse = |from: usize, to: usize| -> Vec<Row<'static>> {
            let text = to_utf8(self.encoding, &bytes[from * unit..to * unit], 1).unwrap_or_default();
            sample::Rows::new((&text, 0), self.separator, self.notation).take(2).map(Row::into_owned).collect()
        };
        let is_open = |&[from, to]: &[usize; 2]| memchr::memchr_iter(b'"', &tail[from..to]).count() % 2 == 1;
        let (end, mut last) = (bounds.last().map_or(self.body.end, |&end| offset(end)), Vec::<Last>::new());
        while let [.., from, to] = bounds[..] {
            bounds.pop();
            // A quote that closes here may have opened some lines up, or else be a letter as in `5" disk`.
            let opening = is_open(&[from, to]).then(|| bounds.array_windows().rposition(is_open)).flatten();
            if let Some(opening) = opening.filter(|&opening| parse(bounds[opening], to).len() == 1) {
                bounds.truncate(opening + 1);
            }
            let from = bounds[bounds.len() - 1];
            match parse(from, to).pop() {
                None if let Some(below) = last.last_mut() => (below.start, below.follows_gap) = (offset(from), true),
                None => {}
                Some(_) if !wants_more(&last) => break,
                Some(row) => last.push(Last { row, start: offset(from), follows_gap: false }),
            }
        }
        Ok((end, last))
    }
}

/// Of rows from the last upwards.
fn summaries(rows: &[Last]) -> String {
    listed(rows.iter().rev().map(|last| last.row.summary()))
}

fn in_doubt(rows: &[Last], what: &str) -> Error {
    invalid(format!(
        "it ends in {}, which could be {what} or data; say --skip-footer {} to leave that out, or --skip-footer 0",
        summaries(rows),
        rows.len()
    ))
}

/// What the rows of data are like, by the first half of the sample, where a footer does not reach.
struct Usual<'a> {
    rows: &'a [Row<'a>],
    width: usize,
    is_numeric: Vec<bool>,
    filled_min: usize,
    has_gaps: bool,
    is_short: bool,
    keeps_empty_rows: bool,
}

impl<'a> Usual<'a> {
    fn of(table: &Table<'a>) -> Self {
        let has_number = |row: &Row| row.cells.iter().any(|cell| cell.1 == Kind::Number);
        let count = table.sample.iter().rposition(has_number).map_or(table.sample.len(), |last| last + 1);
        let rows = &table.sample[..count.div_ceil(2)];
        let of_kind = |column, kind| table.sample[..count].iter().filter(|row| row.kind(column) == kind).count();
        let is_numeric = |column| of_kind(column, Kind::Number) >= of_kind(column, Kind::Text).max(1);
        Self {
            rows,
            width: table.width,
            is_numeric: (0..table.width).map(is_numeric).collect(),
            filled_min: rows.iter().map(|row| row.filled().count()).min().unwrap_or(0),
            is_short: count < 4,
            keeps_empty_rows: table.keeps_empty_rows,
            has_gaps: rows.array_windows().any(|[upper, lower]| upper.lines.end < lower.lines.start),
        }
    }

    fn has_values(&self, row: &Row) -> bool {
        let is_value =
            |(cell, &is_numeric): (&(_, Kind), _)| is_numeric && matches!(cell.1, Kind::Number | Kind::Missing);
        row.cells.len() >= self.width && row.cells.iter().zip(&self.is_numeric).any(is_value)
    }

    /// Whether it has text and nothing to compute with. It may still be a row whose values are missing.
    fn is_note(&self, row: &Row) -> bool {
        let stands_out = self.is_numeric.contains(&true) || row.filled().count() < self.width;
        self.width > 1 && stands_out && row.starts_with_text() && !self.has_values(row)
    }

    /// Such as `Rows,25,,`.
    fn is_thin(&self, row: &Row) -> bool {
        row.starts_with_text() && row.filled().count() < self.filled_min
    }

    fn is_named(&self, row: &Row) -> bool {
        totals::name(row) > Mark::None && self.has_values(row)
    }

    fn is_apart(&self, last: &Last) -> bool {
        last.follows_gap && (!self.has_gaps || last.row.cells.len() < self.width)
    }

    /// Whether its text reads like a sentence in some way in which none above it does, or is alone among numbers.
    fn is_remark(&self, row: &Row, above: &[Row]) -> bool {
        let Some(column) = row.cells.iter().position(|cell| cell.1 != Kind::Empty) else { return false };
        let words = |text: &str| text.split_whitespace().count();
        let text = row.text(column);
        let signs: [&dyn Fn(&str) -> bool; 4] = [
            &|other| other.contains(": ") || other.ends_with(':'),
            &|other| other.starts_with(|first: char| !first.is_alphanumeric()) && words(other) > 1,
            &|other| other.ends_with('.') && words(other) > 2,
            &|other| 2 * words(other) > words(text) && words(other) > 0,
        ];
        let is_new = |sign: &&dyn Fn(&str) -> bool| sign(text) && !above.iter().any(|row| sign(row.text(column)));
        let is_alone = row.filled().count() <= 2.min(self.width - 1) || row.cells.len() < self.width;
        // A name must keep its place among predictions, and there a note starts its row and is more than just long.
        let could_be_name = row.cells.len() >= self.width && self.is_numeric.get(column) == Some(&false);
        let sign_count = match could_be_name && self.keeps_empty_rows {
            true if column > 0 => 0,
            false if words(text) > 2 => 4,
            _ => 3,
        };
        let is_sentence = signs[..sign_count].iter().any(is_new);
        let is_misplaced =
            self.is_numeric.get(column) == Some(&true) && row.filled().count() == 1 && !self.keeps_empty_rows;
        is_alone && text.contains(char::is_alphabetic) && (is_sentence || is_misplaced)
    }

    fn mark(&self, last: &Last) -> Mark {
        let row = &last.row;
        let is_unusual = |column: usize| match row.kind(column) {
            Kind::Empty if self.is_numeric[column] && (column > 0 || self.is_short) => false,
            Kind::Empty => self.rows.iter().all(|row| row.kind(column) != Kind::Empty),
            kind => kind == Kind::Text && self.is_numeric[column],
        };
        match totals::name(row) {
            // It is a category, as `Total` is beside `Women` and `Men` in each year.
            Mark::Named if self.rows.iter().any(|other| other.label() == row.label()) => Mark::None,
            Mark::None if (self.is_apart(last) && !self.is_short) || (0..self.width).any(is_unusual) => Mark::Odd,
            mark => mark,
        }
    }
}
