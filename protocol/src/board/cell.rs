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

    /// A number without a unit.
    pub fn number(value: f64) -> Self {
        Self::with_unit(value, Unit::Number)
    }

    /// A number of things.
    pub fn count(count: u64) -> Self {
        Self::with_unit(count as f64, Unit::Count)
    }

    /// A size.
    pub fn bytes(bytes: u64) -> Self {
        Self::with_unit(bytes as f64, Unit::Bytes)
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
        if let Value::Number(value, _) = self.0 { Some(value) } else { None }
    }

    /// The number's unit, unless it is text.
    pub fn unit(&self) -> Option<Unit> {
        if let Value::Number(_, unit) = self.0 { Some(unit) } else { None }
    }
}

/// The memory that a cell takes.
pub fn weight_of(cell: &Cell) -> usize {
    size_of::<Cell>() + cell.as_text().map_or(0, str::len)
}
