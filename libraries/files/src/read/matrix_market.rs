//! Matrix Market. Its entries come in any order, so each block of rows is gathered from the ranges that hold some.

use std::ops::Range;

use callsheet::{Error, Result};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::cutting::{Body, Syntax};
use super::numbers::check_exact;
use super::selection::{self, Names, Rows, Selection};
use super::source::{Piece, Source, fetch};
use super::text::{Head, in_file, lines, shown, text_of, to_utf8};
use super::{Opening, Place, Plan};
use crate::{Block, Encoding, invalid};

pub(super) const BANNER: &[u8] = b"%%matrixmarket";
/// Rows without entries take memory though they take no room in the file.
const ROWS_MAX: u64 = 1 << 34;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Decoder {
    file: String,
    encoding: Encoding,
    is_sparse: bool,
    has_values: bool,
    is_exact: bool,
    /// What an entry is multiplied by on the other side of the diagonal, if it stands for that too.
    mirror: Option<i8>,
    rows: u64,
    columns: u64,
    entries: u64,
}

impl Decoder {
    /// With the number of lines before the entries.
    fn from_header(source: &Source, head: &Head, is_exact: bool) -> Result<(Self, usize)> {
        let mut lines = lines(&head.text).map(|line| String::from_utf8_lossy(line).trim().to_lowercase()).zip(1..);
        let banner = lines.find(|(line, _)| !line.is_empty()).unwrap_or_default().0;
        let unknown = |why: &str| invalid(format!("{}: its first line is {}, {why}", source.name(), shown(&banner)));
        let (is_sparse, field, symmetry) = match banner.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "matrix", form @ ("coordinate" | "array"), field, symmetry] => (form == "coordinate", field, symmetry),
            _ => return Err(unknown("not such as `%%MatrixMarket matrix coordinate real general`")),
        };
        let mirror = match (field, symmetry) {
            ("complex", _) => return Err(unknown("and only real numbers are read")),
            (_, "general") => None,
            (_, "symmetric" | "hermitian") => Some(1),
            (_, "skew-symmetric") => Some(-1),
            _ => return Err(unknown("whose last word is not general, symmetric or skew-symmetric")),
        };
        let sizes = lines.find(|(line, _)| !line.is_empty() && !line.starts_with('%'));
        let (sizes, line) = sizes.ok_or_else(|| unknown("but no line of sizes follows"))?;
        let bad = |why: &str| invalid(format!("{}, line {line}: {} {why}", source.name(), shown(&sizes)));
        let numbers: Result<Vec<u64>, _> = sizes.split_whitespace().map(str::parse).collect();
        let (rows, columns, entries) = match (numbers.as_deref(), is_sparse, mirror) {
            (Ok(&[rows, columns, ..]), ..) if rows.max(columns) > ROWS_MAX => {
                return Err(bad(&format!("is over the limit of {ROWS_MAX}")));
            }
            (Ok(&[rows, columns, ..]), _, Some(_)) if rows != columns => {
                return Err(bad("is not square, yet symmetric"));
            }
            (Ok(&[rows, columns, entries]), true, _) => (rows, columns, entries),
            (Ok(&[rows, columns]), false, None) => (rows, columns, rows.saturating_mul(columns)),
            (Ok(&[rows, columns]), false, Some(sign)) => {
                (rows, columns, rows.saturating_mul(rows.saturating_add_signed(sign.into())) / 2)
            }
            _ => return Err(bad("should be the numbers of rows, of columns and, in coordinate form, of entries")),
        };
        let (file, has_values) = (source.name().to_owned(), field != "pattern" || !is_sparse);
        Ok((
            Self { file, encoding: head.encoding, is_sparse, has_values, is_exact, mirror, rows, columns, entries },
            line,
        ))
    }

    /// The places of an array's entries, from that with so many before it. They run down each column in turn.
    fn array_places(&self, mut skipped: u64) -> impl Iterator<Item = (u64, u64)> {
        (0..self.columns).flat_map(move |column| {
            let top = self.mirror.map_or(0, |sign| column + u64::from(sign < 0));
            let passed = skipped.min(self.rows - top);
            skipped -= passed;
            (top + passed..self.rows).map(move |row| (row, column))
        })
    }

    /// A block with a row of row, column and value for each entry, sorted.
    pub fn decode(&self, bytes: &[u8], place: &Place) -> Result<Block> {
        let text = to_utf8(self.encoding, bytes, place.line).map_err(|error| in_file(&self.file, &error))?;
        let mut places = self.array_places(place.rows.start);
        let mut entries: Vec<[f64; 3]> = Vec::new();
        for (line, number) in lines(&text).map(<[u8]>::trim_ascii).zip(place.line..) {
            if line.is_empty() || line[0] == b'%' {
                continue;
            }
            let entry =
                text_of(line).map_err(|error| format!(": {error}")).and_then(|line| self.entry(&line, &mut places));
            let [row, column, value] =
                entry.map_err(|fault| invalid(format!("{}, line {number}{fault}", self.file)))?;
            entries.push([row, column, value]);
            entries.extend(self.mirror.filter(|_| row != column).map(|sign| [column, row, f64::from(sign) * value]));
        }
        entries.sort_by_key(|entry| entry[0] as u64);
        Ok(Block::new(Array2::from_shape_vec((entries.len(), 3), entries.into_flattened()).map_err(Error::other)?))
    }

    fn entry(&self, line: &str, places: &mut impl Iterator<Item = (u64, u64)>) -> Result<[f64; 3], String> {
        let (mut words, mut position) = (line.split_ascii_whitespace(), 0);
        let mut take = |what: &dyn Fn() -> String, parse: &dyn Fn(&str) -> Option<f64>| {
            position += 1;
            let word = words.next().ok_or_else(|| format!(": {} ends before {}", shown(line), what()))?;
            parse(word).ok_or_else(|| format!(", column {position}: {} is not {}", shown(word), what()))
        };
        let mut index = |count: u64| {
            let parse = |word: &str| word.parse::<u64>().ok().filter(|index| (1..=count).contains(index));
            take(&|| format!("an index from 1 to {count}"), &|word| parse(word).map(|index| (index - 1) as f64))
        };
        let (row, column) = match self.is_sparse {
            true => (index(self.rows)?, index(self.columns)?),
            false => places.next().map(|(row, column)| (row as f64, column as f64)).ok_or(": it is one too many")?,
        };
        // Fortran writes `1.5D+02`.
        let parse =
            |word: &str| fast_float2::parse(word).or_else(|_| fast_float2::parse(word.replace(['D', 'd'], "e"))).ok();
        let value = if self.has_values { take(&|| "a number".to_owned(), &parse)? } else { 1.0 };
        if let Some(text) = line.split_ascii_whitespace().next_back().filter(|_| self.is_exact) {
            check_exact(text.as_bytes(), None, value).map_err(|error| format!(": {error}"))?;
        }
        words
            .next()
            .map_or(Ok([row, column, value]), |_| Err(format!(": {} has more than one entry's words", shown(line))))
    }
}

fn entries(block: &Block) -> &[[f64; 3]] {
    match block.values() {
        crate::Values::Dense(dense) => dense.as_slice().unwrap_or_default().as_chunks().0,
        crate::Values::Sparse(_) => &[],
    }
}

/// The rows that a range has entries in.
#[callsheet::task(version = "1")]
fn find_rows(piece: &Piece, job: &(Decoder, Place)) -> Result<Range<u64>> {
    let block = job.0.decode(&fetch(piece)?, &job.1)?;
    let entries = entries(&block);
    Ok(entries.first().zip(entries.last()).map_or(0..0, |(first, last)| first[0] as u64..last[0] as u64 + 1))
}

/// One block of rows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Gathering {
    rows: Range<u64>,
    is_sparse: bool,
    selection: Selection,
}

#[callsheet::task(version = "1")]
pub(super) fn gather_rows(ranges: Vec<&Block>, gathering: &Gathering) -> Result<Block> {
    let mut own: Vec<[f64; 3]> = Vec::new();
    for entries in ranges.into_iter().map(entries) {
        let before = |row: u64| entries.partition_point(|entry| entry[0] < row as f64);
        own.extend(&entries[before(gathering.rows.start)..before(gathering.rows.end)]);
    }
    own.sort_by_key(|entry| (entry[0] as u64, entry[1] as u64));
    let mut rows = Rows::new(&gathering.selection, gathering.is_sparse, own.len());
    let mut places = own.chunk_by(|a, b| a[..2] == b[..2]).peekable();
    for row in gathering.rows.clone() {
        rows.start_row(0.0);
        while let Some(same) = places.next_if(|same| same[0][0] == row as f64) {
            rows.set(gathering.selection.role(same[0][1] as usize), same.iter().map(|entry| entry[2]).sum());
        }
        rows.set_other_labels(Some("0"));
    }
    rows.finish()
}

pub(super) fn plan(opening: &Opening) -> Result<Plan> {
    let (mut decoders, mut bodies) = (Vec::new(), Vec::new());
    for source in opening.sources {
        let head = Head::read(source, opening.options.encoding, 1 << 20)?;
        let (decoder, lines) = Decoder::from_header(source, &head, opening.options.is_exact)?;
        let (span, encoding) = (head.offset_after(lines)..source.length, head.encoding);
        bodies.push(Body { source, span, first_line: lines as u64 + 1, encoding, syntax: Syntax::MatrixMarket });
        decoders.push(decoder);
    }
    let columns = opening.same_width(decoders.iter().map(|decoder| decoder.columns))?;
    let (selection, mut schema) =
        Names::new(opening.name, &selection::numbered(opening.name, 1..columns + 1)?).select(&[], opening.options)?;
    let is_sparse = decoders.iter().any(|decoder| decoder.is_sparse);
    schema.sparse = is_sparse;
    schema.notes.insert(0, format!("read as Matrix Market, {}", if is_sparse { "coordinate" } else { "array" }));
    let (mut plan, mut gatherings) = (Plan::new(schema), Vec::new());
    for (decoder, cutting) in decoders.into_iter().zip(opening.cut(&bodies, None)?) {
        let Decoder { ref file, rows, entries, .. } = decoder;
        let jobs = cutting.blocks.iter().map(|(piece, place)| (piece.clone(), (decoder.clone(), place.clone())));
        let spans = opening.site.run(find_rows, jobs)?;
        let found = cutting.blocks.last().map_or(0, |(_, place)| place.rows.end);
        if found != entries {
            return Err(invalid(format!(
                "{file} has {found} entries, and its header says {entries}; is it cut short?"
            )));
        }
        let blocks: Vec<_> = opening.row_blocks(rows, (entries * 16).div_ceil(rows.max(1)) + 8).collect();
        let mut ranges = vec![Vec::new(); blocks.len()];
        for (part, span) in (plan.parts.len()..).zip(spans) {
            let touched = blocks.partition_point(|rows| rows.end <= span.start)
                ..blocks.partition_point(|rows| rows.start < span.end);
            ranges[touched].iter_mut().for_each(|ranges| ranges.push(part));
        }
        let gathering = |rows| Gathering { rows, is_sparse, selection: selection.clone() };
        gatherings.extend(ranges.into_iter().zip(blocks.into_iter().map(gathering)));
        plan.add(super::Decoder::MatrixMarket(decoder), cutting.blocks);
    }
    Ok(Plan { gatherings: Some(gatherings), ..plan })
}
