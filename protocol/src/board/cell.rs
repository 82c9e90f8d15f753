//! One value in a table.

use serde::{Deserialize, Serialize};

use super::{TEXT_BYTES_MAX, clipped};

/// Text, or a number with a unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell(Value);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Value {
    Text(String),
    Number(f64, Unit),
    /// One that no `f64` is equal to.
    Integer(i128, Unit),
}

/// What a number measures, and so how it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unit {
    /// No unit: `0.3271`.
    Number,
    /// `12,000`
    Count,
    /// `8.00 MB`
    Bytes,
    /// `650 MB/s`
    BytesPerSecond,
    /// `1,200/s`
    PerSecond,
    /// `12.3 ms`
    Seconds,
    /// From 0 to 1: `35%`.
    Share,
}

impl Cell {
    /// Text, of which 2,000 bytes are kept.
    pub fn text(text: impl Into<String>) -> Self {
        Self(Value::Text(clipped(text.into(), TEXT_BYTES_MAX)))
    }

    /// A number in any unit.
    pub fn with_unit(value: f64, unit: Unit) -> Self {
        Self(Value::Number(value, unit))
    }

    /// A whole number in any unit, which keeps all its digits.
    pub fn integer(value: i128, unit: Unit) -> Self {
        let is_exact = value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS;
        Self(if is_exact { Value::Number(value as f64, unit) } else { Value::Integer(value, unit) })
    }

    /// A number without a unit.
    pub fn number(value: f64) -> Self {
        Self::with_unit(value, Unit::Number)
    }

    /// A number of things.
    pub fn count(count: u64) -> Self {
        Self::integer(count.into(), Unit::Count)
    }

    /// A size.
    pub fn bytes(bytes: u64) -> Self {
        Self::integer(bytes.into(), Unit::Bytes)
    }

    /// A bandwidth.
    pub fn bytes_per_second(rate: f64) -> Self {
        Self::with_unit(rate, Unit::BytesPerSecond)
    }

    /// A rate of anything else.
    pub fn per_second(rate: f64) -> Self {
        Self::with_unit(rate, Unit::PerSecond)
    }

    /// A duration.
    pub fn seconds(seconds: f64) -> Self {
        Self::with_unit(seconds, Unit::Seconds)
    }

    /// A part of a whole, from 0 to 1.
    pub fn share(share: f64) -> Self {
        Self::with_unit(share, Unit::Share)
    }

    /// The text, unless it is a number.
    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.0 { Some(text) } else { None }
    }

    /// The number, unless it is text.
    pub fn as_number(&self) -> Option<f64> {
        match self.0 {
            Value::Text(_) => None,
            Value::Number(value, _) => Some(value),
            Value::Integer(value, _) => Some(value as f64),
        }
    }

    /// The number, if it is a whole one that [`Self::as_number`] has to round.
    pub fn as_large_integer(&self) -> Option<i128> {
        if let Value::Integer(value, _) = self.0 { Some(value) } else { None }
    }

    /// The number's unit, unless it is text.
    pub fn unit(&self) -> Option<Unit> {
        if let Value::Number(_, unit) | Value::Integer(_, unit) = self.0 { Some(unit) } else { None }
    }
}

/// The memory that a cell takes.
pub fn weight_of(cell: &Cell) -> usize {
    size_of::<Cell>() + cell.as_text().map_or(0, str::len)
}
