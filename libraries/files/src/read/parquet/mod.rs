//! Apache Parquet: its flat columns, of which only the chosen ones are decoded.

mod chunks;
mod frames;

use std::borrow::Cow;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use callsheet::{Error, Result};
use callsheet_storage::File;
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;
use serde::{Deserialize, Serialize};

use self::chunks::Chunks;
use self::frames::Frame;
use super::numbers::{Notation, Precision, check_exact, check_exact_integer};
use super::partitions::Keys;
use super::selection::{Names, Role, Rows, Selection, Unfit};
use super::source::Piece;
use super::text::shown;
use super::{Opening, Place, Plan, npy};
use crate::{Block, Decode, Encoding, invalid, spelling};

/// A page is decompressed whole, and common writers put about this many numbers in one.
const PAGE_ROWS: u64 = 128 << 10;
/// But a block of so many rows may not take more than this.
const BLOCK_BYTES_MAX: u64 = 64 << 20;
/// A store sends a group's columns whole, so there a block is a group, or an even share of one that takes more than this.
const OBJECT_BLOCK_BYTES_MAX: u64 = 128 << 20;
/// Columns of more are fetched page by page.
const FETCHED_BYTES_MAX: u64 = 512 << 20;
/// So many columns are decoded side by side, so many rows at a time. That keeps the rows that they fill in the cache.
const BAND_COLUMNS: usize = 32;
const BATCH_ROWS: usize = 1024;

/// Runs the library, which panics on some damaged files.
fn guarded<T>(piece: &Piece, file: &File, work: impl FnOnce(&SerializedFileReader<Chunks>) -> Result<T>) -> Result<T> {
    let open = || SerializedFileReader::new(Chunks(file.clone())).map_err(unreadable);
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&open()?)));
    outcome.unwrap_or_else(|_| Err(unreadable("its contents contradict each other"))).map_err(|error| {
        // To the library, a file that has changed or a store that is down looks like damage.
        file.check().map_or_else(|cause| piece.file.unreadable(&cause), |()| error.context(piece.name()))
    })
}

/// What a block of a group fetches at once. That is nothing if the block needs only a little of it.
fn spans(group: &RowGroupMetaData, selection: &Selection, blocks: u64) -> Vec<Range<u64>> {
    let used = group.columns().iter().enumerate().filter(|&(at, _)| selection.role(at) != Role::Unused);
    let spans: Vec<_> = used.map(|(_, column)| chunks::span(column)).collect();
    let bytes = spans.iter().fold(0u64, |sum, span| sum.saturating_add(span.end - span.start));
    if bytes <= FETCHED_BYTES_MAX && (blocks <= 4 || bytes <= 8 << 20) { spans } else { Vec::new() }
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    invalid(format!("it is cut short, damaged, encrypted or compressed by Brotli or LZO ({why}); save it again"))
}

/// Whether it holds dates, times, durations or periods.
fn is_time(column: &ColumnDescriptor, frame: &Frame) -> bool {
    use ConvertedType::{DATE, TIME_MICROS, TIME_MILLIS, TIMESTAMP_MICROS, TIMESTAMP_MILLIS};
    column.physical_type() == Type::INT96
        || matches!(column.converted_type(), DATE | TIME_MICROS | TIME_MILLIS | TIMESTAMP_MICROS | TIMESTAMP_MILLIS)
        || matches!(
            column.logical_type_ref(),
            Some(LogicalType::Date | LogicalType::Time(_) | LogicalType::Timestamp(_))
        )
        || frame.is_time(&column.path().string())
}

/// Why a column is not read by default.
fn unfit(at: usize, column: &ColumnDescriptor, frame: &Frame) -> Option<Unfit> {
    match (column.physical_type(), column.converted_type(), column.logical_type_ref()) {
        _ if frame.is_index(column.path().parts().first()?) => {
            Some(Unfit::unless_named(at, "the index of a data frame"))
        }
        _ if column.max_rep_level() > 0 => Some(Unfit::new(at, "lists")),
        _ if is_time(column, frame) => Some(Unfit::unless_named(at, "dates or times")),
        (_, ConvertedType::DECIMAL, _) | (.., Some(LogicalType::Decimal(_) | LogicalType::Float16)) => None,
        (Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY, ..) => Some(Unfit::new(at, "text")),
        _ => None,
    }
}

pub(super) fn plan(opening: &Opening) -> Result<Plan> {
    let mut plan: Option<Plan> = None;
    for source in opening.sources {
        if source.is_gzip() {
            return Err(invalid(format!("{} is Parquet within gzip; decompress it first", source.name())));
        }
        let (piece, file) = (source.piece([]), source.stored()?);
        let metadata = guarded(&piece, &file, |file| Ok(file.metadata().clone()))?;
        let footer = chunks::footer(&file).map_err(|error| piece.file.unreadable(&error))?;
        let columns = metadata.file_metadata().schema_descr().columns();
        let names = columns.iter().map(|column| spelling::composed(&column.path().string()).into_owned());
        let keys = Keys::of(source, names.collect());
        let names = Names::new(source.name(), &keys.names);
        let plan = match &mut plan {
            Some(plan) => plan,
            None => {
                let frame = Frame::of(metadata.file_metadata());
                let unfit = columns.iter().enumerate().filter_map(|(at, column)| unfit(at, column, &frame));
                let (selection, mut schema) =
                    names.select(&unfit.chain(keys.unfit()).collect::<Vec<_>>(), opening.options)?;
                schema.notes.insert(0, "read as Parquet".to_owned());
                let times = (0..columns.len())
                    .filter(|&at| selection.role(at) != Role::Unused && is_time(&columns[at], &frame));
                let note = |at: usize| {
                    format!("{} holds times, kept as data in the unit that they are stored in", shown(&keys.names[at]))
                };
                schema.notes.extend(times.map(note));
                plan.insert(Plan::new(schema))
            }
        };
        let selection =
            names.select_like(&plan.schema, opening.options)?.with_keys(source.name(), &keys, opening.options)?;
        let row_bytes = 8 * (selection.width + plan.schema.targets.len() + plan.schema.labels.len()) as u64;
        let least = PAGE_ROWS.min(BLOCK_BYTES_MAX.div_ceil(row_bytes)) as usize;
        let mut first_row = 0u64;
        for (group, metadata) in metadata.row_groups().iter().enumerate() {
            // Even a constant takes a byte for far fewer rows than this.
            let rows = u64::try_from(metadata.num_rows()).ok().filter(|rows| rows >> 20 < source.length);
            let rows = rows.ok_or_else(|| unreadable("a number of rows is wrong").context(source.name()))?;
            let notation = Notation { decimal: None, na: opening.options.na.clone() };
            let encoding = opening.options.encoding.unwrap_or(Encoding::Utf8);
            let shares = rows.saturating_mul(row_bytes).div_ceil(OBJECT_BLOCK_BYTES_MAX).max(1);
            let usual = if file.is_object() { rows.div_ceil(shares).max(1) as usize } else { least };
            let step = opening.options.block_rows.unwrap_or(usual);
            let mut fetched = Vec::new();
            if file.is_object() {
                fetched = spans(metadata, &selection, rows.div_ceil(step as u64));
                fetched.push(footer.clone());
            }
            let selection = selection.clone();
            let decoder = Decoder { group, first_row, row_bytes, fetched, encoding, notation, selection };
            let blocks = super::steps(rows, step);
            plan.add(super::Decoder::Parquet(decoder), blocks.map(|rows| (piece.clone(), Place { line: 0, rows })));
            first_row += rows;
        }
    }
    plan.ok_or_else(|| opening.no_rows())
}

#[derive(Serialize, Deserialize)]
pub(super) struct Decoder {
    group: usize,
    first_row: u64,
    pub row_bytes: u64,
    /// The ranges of an object that are asked for together.
    fetched: Vec<Range<u64>>,
    /// That of the columns which are bytes. Text is UTF-8 in this format.
    encoding: Encoding,
    notation: Notation,
    selection: Selection,
}

#[derive(Clone, Copy)]
enum Cell<'a> {
    Missing,
    Truth(bool),
    Whole(i128),
    Real(f64),
    Text(&'a [u8]),
}

impl Decoder {
    pub fn read(&self, piece: &Piece, place: &Place) -> Result<Block> {
        guarded(piece, &piece.stored(self.fetched.clone())?, |file| {
            let group = file.get_row_group(self.group).map_err(unreadable)?;
            let (before, count) = (place.rows.start as usize, (place.rows.end - place.rows.start) as usize);
            let mut rows = Rows::new(&self.selection, false, count * self.selection.width);
            let columns = file.metadata().file_metadata().schema_descr().columns();
            let used: Vec<usize> = (0..columns.len()).filter(|&at| self.selection.role(at) != Role::Unused).collect();
            let (mut started, mut numbers) = (0, Vec::new());
            for band in used.chunks(BAND_COLUMNS) {
                let readers = band.iter().map(|&at| group.get_column_reader(at).map_err(unreadable));
                let mut readers = readers.collect::<Result<Vec<_>>>()?;
                for first in (0..count).step_by(BATCH_ROWS) {
                    let end = count.min(first + BATCH_ROWS);
                    (started..end).for_each(|_| rows.start_row(0.0));
                    started = started.max(end);
                    for (&at, reader) in band.iter().zip(&mut readers) {
                        let (column, skipped) = (&*columns[at], if first == 0 { before } else { 0 });
                        let batch = Batch { column, skipped, rows: before + first..before + end };
                        let read = match self.selection.role(at) {
                            Role::Label(at) => self.labels(reader, &batch, |label| rows.set_label(at, label)),
                            role => self
                                .numbers(reader, &batch, &mut numbers)
                                .map(|()| rows.set_column(role, first, &numbers)),
                        };
                        read.map_err(|error| error.context(format!("column {}", shown(&column.path().string()))))?;
                    }
                }
            }
            // Only the keys of its folders may be in use.
            (started..count).for_each(|_| rows.start_row(0.0));
            rows.finish()
        })
    }

    fn numbers(&self, reader: &mut ColumnReader, batch: &Batch, numbers: &mut Vec<f64>) -> Result<()> {
        let (column, na, is_exact) = (batch.column, self.na(batch.column), self.selection.is_exact);
        numbers.clear();
        // The commonest column needs no look at its cells. `Rows` finds the missing values that it names.
        if let (ColumnReader::DoubleColumnReader(reader), 0) = (&mut *reader, column.max_rep_level()) {
            let levels = batch.decode(reader, numbers)?;
            let mut present = numbers.len();
            if present < levels.len() {
                numbers.resize(levels.len(), f64::NAN);
                for (row, &level) in levels.iter().enumerate().rev() {
                    let is_present = level == column.max_def_level();
                    present -= usize::from(is_present);
                    numbers[row] = if is_present { numbers[present] } else { f64::NAN };
                }
            }
            return Ok(());
        }
        let number = |cell: Cell| match cell {
            Cell::Missing => Ok(f64::NAN),
            Cell::Truth(truth) => Ok(truth.into()),
            Cell::Whole(number) if is_exact => check_exact_integer(number).map(|()| number as f64),
            Cell::Whole(number) => Ok(i64::try_from(number).map_or_else(|_| number as f64, |number| number as f64)),
            Cell::Real(number) => Ok(if na.contains(&number) { f64::NAN } else { number }),
            Cell::Text(bytes) => {
                let text = self.text(column, bytes)?;
                let number = self.notation.number(text.trim());
                let number = number.ok_or_else(|| invalid(format!("{} is not a number", shown(&text))))?;
                if is_exact { check_exact(text.as_bytes(), None, number).map(|()| number) } else { Ok(number) }
            }
        };
        each_cell(reader, batch, |cell| {
            numbers.push(number(cell).map_err(|error| self.in_row(error, batch.rows.start + numbers.len()))?);
            Ok(())
        })
    }

    fn labels(&self, reader: &mut ColumnReader, batch: &Batch, mut take: impl FnMut(Option<&str>)) -> Result<()> {
        let (column, na, mut row) = (batch.column, self.na(batch.column), batch.rows.start);
        each_cell(reader, batch, |cell| {
            let text = match cell {
                Cell::Truth(truth) => Some(if truth { "true" } else { "false" }.into()),
                Cell::Whole(number) => Some(number.to_string().into()),
                Cell::Real(number) if !number.is_nan() && !na.contains(&number) => {
                    Some((number + 0.0).to_string().into())
                }
                Cell::Text(bytes) => Some(self.text(column, bytes).map_err(|error| self.in_row(error, row))?),
                Cell::Real(_) | Cell::Missing => None,
            };
            let label = text.as_deref().map(spelling::label);
            take(label.as_deref().filter(|label| !self.notation.is_given_as_missing(label)));
            row += 1;
            Ok(())
        })
    }

    fn text<'a>(&self, column: &ColumnDescriptor, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        let is_text = column.converted_type() == ConvertedType::UTF8;
        if is_text { Encoding::Utf8 } else { self.encoding }.decode(bytes)
    }

    /// The missing values as the column's floats hold them.
    fn na(&self, column: &ColumnDescriptor) -> Vec<f64> {
        match (column.physical_type(), column.logical_type_ref()) {
            (Type::FLOAT, _) => self.selection.na_in(Precision::Single),
            (_, Some(LogicalType::Float16)) => self.selection.na_in(Precision::Half),
            _ => self.selection.na.clone(),
        }
    }

    #[cold]
    fn in_row(&self, error: Error, row: usize) -> Error {
        error.context(format!("row {}", self.first_row + row as u64 + 1))
    }
}

fn each_cell(reader: &mut ColumnReader, batch: &Batch, take: impl FnMut(Cell) -> Result<()>) -> Result<()> {
    use ConvertedType::{DECIMAL, UINT_32, UINT_64};
    let column = batch.column;
    let logical = column.logical_type_ref();
    let is_decimal = column.converted_type() == DECIMAL || matches!(logical, Some(LogicalType::Decimal(_)));
    let is_unsigned = matches!(column.converted_type(), UINT_32 | UINT_64);
    let divisor = (is_decimal && column.type_scale() > 0).then(|| 10f64.powi(column.type_scale()));
    let whole = |number: i128| divisor.map_or(Cell::Whole(number), |divisor| Cell::Real(number as f64 / divisor));
    let packed = |bytes: &[u8]| match *bytes {
        [low, high] if logical == Some(&LogicalType::Float16) => {
            Some(Cell::Real(npy::half_precision(u16::from_le_bytes([low, high]))))
        }
        [first, ref rest @ ..] if is_decimal && rest.len() < 16 => {
            Some(whole(rest.iter().fold(i128::from(first as i8), |number, &byte| number << 8 | i128::from(byte))))
        }
        [first, ref rest @ ..] if is_decimal => {
            let number = rest.iter().fold(f64::from(first as i8), |number, &byte| number * 256.0 + f64::from(byte));
            Some(Cell::Real(number / divisor.unwrap_or(1.0)))
        }
        _ => None,
    };
    match reader {
        _ if column.max_rep_level() > 0 => Err(invalid("it holds lists; save each position as a column of its own")),
        ColumnReader::Int96ColumnReader(_) => Err(invalid("it holds times in an old form that is not read")),
        ColumnReader::BoolColumnReader(reader) => batch.read(reader, take, |&value| Cell::Truth(value)),
        ColumnReader::Int32ColumnReader(reader) => {
            batch.read(reader, take, |&value| whole(if is_unsigned { (value as u32).into() } else { value.into() }))
        }
        ColumnReader::Int64ColumnReader(reader) => {
            batch.read(reader, take, |&value| whole(if is_unsigned { (value as u64).into() } else { value.into() }))
        }
        ColumnReader::FloatColumnReader(reader) => batch.read(reader, take, |&value| Cell::Real(value.into())),
        ColumnReader::DoubleColumnReader(reader) => batch.read(reader, take, |&value| Cell::Real(value)),
        ColumnReader::ByteArrayColumnReader(reader) => {
            batch.read(reader, take, |value| packed(value.data()).unwrap_or(Cell::Text(value.data())))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            batch.read(reader, take, |value| packed(value.data()).unwrap_or(Cell::Text(value.data())))
        }
    }
}

/// The next rows of one column.
struct Batch<'a> {
    column: &'a ColumnDescriptor,
    /// The rows to pass over first.
    skipped: usize,
    /// Counted within the group.
    rows: Range<usize>,
}

impl Batch<'_> {
    /// Appends the values that are present, and gives each row's level if any can be missing.
    fn decode<T: DataType>(&self, reader: &mut ColumnReaderImpl<T>, values: &mut Vec<T::T>) -> Result<Vec<i16>> {
        let mut levels = Vec::new();
        let skipped = reader.skip_records(self.skipped).map_err(unreadable)?;
        let (read, ..) = reader.read_records(self.rows.len(), Some(&mut levels), None, values).map_err(unreadable)?;
        if (skipped, read) == (self.skipped, self.rows.len()) {
            Ok(levels)
        } else {
            Err(unreadable("a column has too few rows"))
        }
    }

    fn read<T: DataType>(
        &self,
        reader: &mut ColumnReaderImpl<T>,
        mut take: impl FnMut(Cell) -> Result<()>,
        cell: impl Fn(&T::T) -> Cell,
    ) -> Result<()> {
        let mut values = Vec::new();
        let levels = self.decode(reader, &mut values)?;
        if values.len() == self.rows.len() {
            return values.iter().try_for_each(|value| take(cell(value)));
        }
        let (mut values, present) = (values.iter(), self.column.max_def_level());
        levels.iter().try_for_each(|&level| {
            take((level == present).then(|| values.next()).flatten().map_or(Cell::Missing, &cell))
        })
    }
}
