//! NumPy's `.npy`: one array of numbers with one or two axes.

use callsheet::Result;
use serde::{Deserialize, Serialize};

use super::numbers::{Precision, check_exact_integer};
use super::selection::{self, Names, Role, Rows, Selection};
use super::source::Source;
use super::text::shown;
use super::{Opening, Place, Plan};
use crate::{Block, invalid};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const HEADER_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Element {
    /// `f`, `i`, `u` or `b`, as in NumPy.
    class: u8,
    bytes: usize,
    is_big_endian: bool,
}

struct Header {
    element: Element,
    by_columns: bool,
    rows: u64,
    columns: u64,
    data_start: u64,
}

impl Header {
    /// `npyz` 0.9 takes 1.8 s to refuse a header of 81 bytes with 12 open braces, and three times that for each further
    /// one. It also refuses the `(3L, 2L)` that Python 2 wrote.
    fn read(source: &Source) -> Result<Self> {
        let damaged = || invalid("its .npy header is cut short or damaged; save it again");
        let bytes = source.read(0..HEADER_BYTES_MAX)?;
        let (start, length) = match *bytes.strip_prefix(MAGIC).ok_or_else(|| invalid("it is not a .npy file"))? {
            [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
            [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => return Err(damaged()),
        };
        let text = String::from_utf8_lossy(bytes.get(start..start + length).ok_or_else(damaged)?).replace('"', "'");
        let after =
            |key: &str| Some(text.split_once(&format!("'{key}'"))?.1.trim_start().strip_prefix(':')?.trim_start());
        let description = after("descr").ok_or_else(damaged)?;
        let code = description.strip_prefix('\'').and_then(|rest| rest.split('\'').next()).unwrap_or("records");
        let element = Element::parse(code).ok_or_else(|| {
            invalid(format!("its elements are of type {}; save them as numbers, with `.astype(float)`", shown(code)))
        })?;
        let shape = after("shape").and_then(|rest| rest.strip_prefix('(')?.split_once(')')).ok_or_else(damaged)?.0;
        let lengths =
            shape.split(',').map(|length| length.trim().trim_end_matches('L')).filter(|length| !length.is_empty());
        let (rows, columns) = match lengths.map(str::parse).collect::<Result<Vec<u64>, _>>().map_err(|_| damaged())?[..]
        {
            [rows] => (rows, 1),
            [rows, columns] => (rows, columns),
            _ => return Err(invalid(format!("its shape is ({shape}), and a table has one or two axes; reshape it"))),
        };
        let by_columns = after("fortran_order").ok_or_else(damaged)?.starts_with("True");
        let (data_start, found) = ((start + length) as u64, source.length - (start + length) as u64);
        match rows.checked_mul(columns).and_then(|count| count.checked_mul(element.bytes as u64)) {
            Some(needed) if needed == found => Ok(Self { element, by_columns, rows, columns, data_start }),
            Some(needed) if needed < found => Err(invalid("it goes on after its array; save one array in each file")),
            _ => Err(invalid(format!("it is cut short: {found} bytes are too few for the shape ({shape})"))),
        }
    }
}

impl Element {
    fn parse(code: &str) -> Option<Self> {
        let (&[order, class], digits) = code.as_bytes().split_first_chunk()?;
        let bytes = str::from_utf8(digits).ok()?.parse().ok()?;
        let is_known = matches!((class, bytes), (b'f', 2 | 4 | 8) | (b'i' | b'u', 1 | 2 | 4 | 8) | (b'b', 1));
        is_known.then_some(Self { class, bytes, is_big_endian: order == b'>' })
    }

    #[inline]
    fn bits(self, bytes: &[u8]) -> u64 {
        let bits = match *bytes {
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        };
        if self.is_big_endian { bits.swap_bytes() >> (64 - 8 * self.bytes) } else { bits }
    }

    fn integer(self, bits: u64) -> i128 {
        if self.class == b'i' { self.signed(bits).into() } else { bits.into() }
    }

    fn signed(self, bits: u64) -> i64 {
        let unused = 64 - 8 * self.bytes;
        (bits << unused) as i64 >> unused
    }

    #[inline]
    fn number(self, bits: u64) -> f64 {
        match (self.class, self.bytes) {
            (b'f', 8) => f64::from_bits(bits),
            (b'f', 4) => f32::from_bits(bits as u32).into(),
            (b'f', _) => half_precision(bits as u16),
            (b'i', _) => self.signed(bits) as f64,
            _ => bits as f64,
        }
    }
}

pub(super) fn half_precision(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f64::from(bits & 0x3ff));
    let size = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

pub(super) fn plan(opening: &Opening) -> Result<Plan> {
    let read = |source: &Source| Header::read(source).map_err(|error| error.context(source.name()));
    let headers = opening.sources.iter().map(read).collect::<Result<Vec<_>>>()?;
    let columns = opening.same_width(headers.iter().map(|header| header.columns))?;
    let names = selection::numbered(opening.name, 1..columns.saturating_add(1))?;
    let (selection, mut schema) = Names::new(opening.name, &names).select(&[], opening.options)?;
    schema.notes.insert(0, "read as NumPy's .npy".to_owned());
    let mut plan = Plan::new(schema);
    for (source, Header { element, by_columns, rows, data_start, .. }) in opening.sources.iter().zip(headers) {
        let offset = |elements: u64| data_start + elements * element.bytes as u64;
        let block = |block: std::ops::Range<u64>| {
            let piece = match by_columns {
                true => {
                    source.piece((0..columns).map(|at| offset(at * rows + block.start)..offset(at * rows + block.end)))
                }
                false => source.span(offset(block.start * columns)..offset(block.end * columns)),
            };
            (piece, Place { line: 0, rows: block })
        };
        let mut selection = selection.clone();
        match (element.class, element.bytes) {
            (b'f', 2) => selection.na = selection.na_in(Precision::Half),
            (b'f', 4) => selection.na = selection.na_in(Precision::Single),
            _ => {}
        }
        let decoder =
            Decoder { file: source.name().to_owned(), element, by_columns, columns: columns as usize, selection };
        plan.add(super::Decoder::Npy(decoder), opening.row_blocks(rows, columns * size_of::<f64>() as u64).map(block));
    }
    Ok(plan)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Decoder {
    file: String,
    element: Element,
    by_columns: bool,
    columns: usize,
    selection: Selection,
}

impl Decoder {
    pub fn decode(&self, bytes: &[u8], place: &Place) -> Result<Block> {
        let (count, element) = ((place.rows.end - place.rows.start) as usize, self.element);
        let (row_step, column_step) = if self.by_columns { (1, count) } else { (self.columns, 1) };
        let roles: Vec<Role> = (0..self.columns).map(|column| self.selection.role(column)).collect();
        let mut rows = Rows::new(&self.selection, false, count * self.selection.width);
        for row in 0..count {
            rows.start_row(0.0);
            for (column, &role) in roles.iter().enumerate() {
                let bits =
                    element.bits(&bytes[(row * row_step + column * column_step) * element.bytes..][..element.bytes]);
                match (role, element.class) {
                    // An id may have more digits than an `f64` keeps.
                    (Role::Label(place), b'i' | b'u') => {
                        let id = element.integer(bits);
                        let is_missing = self.selection.na.contains(&(id as f64));
                        rows.set_label(place, (!is_missing).then(|| id.to_string()).as_deref());
                    }
                    (Role::Value(_) | Role::Target(_), b'i' | b'u') if self.selection.is_exact => {
                        let at = || {
                            format!("{}, row {}, column {}", self.file, place.rows.start + row as u64 + 1, column + 1)
                        };
                        check_exact_integer(element.integer(bits)).map_err(|error| error.context(at()))?;
                        rows.set(role, element.number(bits));
                    }
                    _ => rows.set(role, element.number(bits)),
                }
            }
        }
        rows.finish()
    }
}
