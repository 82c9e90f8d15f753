//! Apache Parquet: its flat columns, of which only the chosen ones are decoded.

mod frames;

use std::borrow::Cow;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use callsheet::{Error, Result};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;
use serde::{Deserialize, Serialize};

use self::frames::Frame;
use super::numbers::{Notation, Precision, check_exact, check_exact_integer};
use super::partitions::Keys;
use super::selection::{Names, Role, Rows, Selection, Unfit};
use super::source::Piece;
use super::text::shown;
use super::{Opening, Place, Plan, npy};
use crate::{Block, Decode, Encoding, Labels, invalid, spelling};

/// A page is decompressed whole, and common writers put about this many numbers in one.
const PAGE_ROWS: u64 = 128 << 10;
/// But a block of so many rows may not take more than this.
const BLOCK_BYTES_MAX: u64 = 64 << 20;

/// Runs the library, which panics on some damaged files.
fn guarded<T>(piece: &Piece, work: impl FnOnce(&SerializedFileReader<File>) -> Result<T>) -> Result<T> {
    let file = piece.plain_file()?;
    let outcome = catch_unwind(AssertUnwindSafe(|| work(&SerializedFileReader::new(file).map_err(unreadable)?)));
    outcome
        .unwrap_or_else(|_| Err(unreadable("its contents contradict each other")))
        .map_err(|error| error.context(piece.name()))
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
        let piece = source.piece([]);
        let metadata = guarded(&piece, |file| Ok(file.metadata().clone()))?;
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
            let decoder = Decoder { group, first_row, row_bytes, encoding, notation, selection: selection.clone() };
            let blocks = super::steps(rows, opening.options.block_rows.unwrap_or(least));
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
        guarded(piece, |file| {
            let group = file.get_row_group(self.group).map_err(unreadable)?;
            let (mut numbers, mut labels) = (Vec::new(), Vec::new());
            for (at, column) in file.metadata().file_metadata().schema_descr().columns().iter().enumerate() {
                let reader = || group.get_column_reader(at).map_err(unreadable);
                let named = |error: Error| error.context(format!("column {}", shown(&column.path().string())));
                match self.selection.role(at) {
                    Role::Unused => {}
                    Role::Label(at) => labels.push((at, self.labels(reader()?, column, place).map_err(named)?)),
                    role => numbers.push((role, self.numbers(reader()?, column, place).map_err(named)?)),
                }
            }
            let count = (place.rows.end - place.rows.start) as usize;
            let mut rows = Rows::new(&self.selection, false, count * self.selection.width);
            for row in 0..count {
                rows.start_row(0.0);
                numbers.iter().for_each(|(role, numbers)| rows.set(*role, numbers[row]));
                labels.iter().for_each(|(at, labels)| rows.set_label(*at, labels.get(row)));
            }
            rows.finish()
        })
    }

    fn numbers(&self, reader: ColumnReader, column: &ColumnDescriptor, place: &Place) -> Result<Vec<f64>> {
        let (mut numbers, na, is_exact) = (Vec::new(), self.na(column), self.selection.is_exact);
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
        each_cell(reader, column, place, |cell| {
            numbers.push(number(cell).map_err(|error| self.in_row(error, place, numbers.len()))?);
            Ok(())
        })?;
        Ok(numbers)
    }

    fn labels(&self, reader: ColumnReader, column: &ColumnDescriptor, place: &Place) -> Result<Labels> {
        let (mut labels, na) = (crate::block::LabelsBuilder::default(), self.na(column));
        each_cell(reader, column, place, |cell| {
            let text = match cell {
                Cell::Truth(truth) => Some(if truth { "true" } else { "false" }.into()),
                Cell::Whole(number) => Some(number.to_string().into()),
                Cell::Real(number) if !number.is_nan() && !na.contains(&number) => {
                    Some((number + 0.0).to_string().into())
                }
                Cell::Text(bytes) => {
                    Some(self.text(column, bytes).map_err(|error| self.in_row(error, place, labels.len()))?)
                }
                Cell::Real(_) | Cell::Missing => None,
            };
            let label = text.as_deref().map(spelling::label);
            labels.push(label.as_deref().filter(|label| !self.notation.is_given_as_missing(label)));
            Ok(())
        })?;
        Ok(labels.finish())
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
    fn in_row(&self, error: Error, place: &Place, row: usize) -> Error {
        error.context(format!("row {}", self.first_row + place.rows.start + row as u64 + 1))
    }
}

fn each_cell(
    reader: ColumnReader,
    column: &ColumnDescriptor,
    place: &Place,
    take: impl FnMut(Cell) -> Result<()>,
) -> Result<()> {
    use ConvertedType::{DECIMAL, UINT_32, UINT_64};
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
    let part = Part { column, place, take };
    match reader {
        _ if column.max_rep_level() > 0 => Err(invalid("it holds lists; save each position as a column of its own")),
        ColumnReader::Int96ColumnReader(_) => Err(invalid("it holds times in an old form that is not read")),
        ColumnReader::BoolColumnReader(reader) => part.read(reader, |&value| Cell::Truth(value)),
        ColumnReader::Int32ColumnReader(reader) => {
            part.read(reader, |&value| whole(if is_unsigned { (value as u32).into() } else { value.into() }))
        }
        ColumnReader::Int64ColumnReader(reader) => {
            part.read(reader, |&value| whole(if is_unsigned { (value as u64).into() } else { value.into() }))
        }
        ColumnReader::FloatColumnReader(reader) => part.read(reader, |&value| Cell::Real(value.into())),
        ColumnReader::DoubleColumnReader(reader) => part.read(reader, |&value| Cell::Real(value)),
        ColumnReader::ByteArrayColumnReader(reader) => {
            part.read(reader, |value| packed(value.data()).unwrap_or(Cell::Text(value.data())))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            part.read(reader, |value| packed(value.data()).unwrap_or(Cell::Text(value.data())))
        }
    }
}

/// A block's rows of one column, and what takes their cells.
struct Part<'a, F> {
    column: &'a ColumnDescriptor,
    place: &'a Place,
    take: F,
}

impl<F: FnMut(Cell) -> Result<()>> Part<'_, F> {
    fn read<T: DataType>(mut self, mut reader: ColumnReaderImpl<T>, cell: impl Fn(&T::T) -> Cell) -> Result<()> {
        let (before, count) = (self.place.rows.start as usize, (self.place.rows.end - self.place.rows.start) as usize);
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        let skipped = reader.skip_records(before).map_err(unreadable)?;
        let (read, ..) = reader.read_records(count, Some(&mut levels), None, &mut values).map_err(unreadable)?;
        if (skipped, read) != (before, count) {
            return Err(unreadable("a column has too few rows"));
        }
        let mut values = values.iter();
        (0..count).try_for_each(|row| {
            let is_present = levels.get(row).is_none_or(|&level| level == self.column.max_def_level());
            (self.take)(is_present.then(|| values.next()).flatten().map_or(Cell::Missing, &cell))
        })
    }
}
