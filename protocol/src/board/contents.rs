//! A board as it is read back.

use serde::{Deserialize, Serialize};

use super::Cell;

/// All that a job's board holds. Curves, lines, tables and columns are in the order first seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contents {
    /// Its charts.
    pub curves: Vec<CurveContents>,
    /// Its tables that have rows.
    pub tables: Vec<TableContents>,
    /// Its newest rounds, oldest first.
    pub rounds: Vec<RoundRecord>,
    /// What was written and is not here.
    pub dropped: Dropped,
}

/// One chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CurveContents {
    /// Its title.
    pub name: String,
    /// What x measures.
    pub x_label: Option<String>,
    /// What y measures.
    pub y_label: Option<String>,
    /// Whether y is drawn on a logarithmic scale.
    pub log_y: bool,
    /// Its lines.
    pub lines: Vec<Line>,
}

/// One line of a chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// Empty for the points that were given no line.
    pub name: String,
    /// The points that are kept, in the order of x.
    pub points: Vec<(f64, f64)>,
    /// How many were written, which is more once the line has been thinned.
    pub written: u64,
}

/// One table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableContents {
    /// Its title.
    pub name: String,
    /// The names of its columns.
    pub columns: Vec<String>,
    /// In the order of their keys, as text.
    pub rows: Vec<Row>,
}

/// One row of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// What it is replaced by.
    pub key: String,
    /// One for each column.
    pub cells: Vec<Option<Cell>>,
}

/// A named span of time, in seconds since 1970 on the scheduler's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RoundRecord {
    /// Its label.
    pub name: String,
    /// When it began.
    pub start: f64,
    /// `None` while it lasts.
    pub stop: Option<f64>,
}

/// Counts of the writes that a limit kept out. Thinning is counted by [`Line::written`] instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dropped {
    /// Points of lines that did not fit, and points whose x was not finite.
    pub points: u64,
    /// Rows that did not fit.
    pub rows: u64,
    /// Cells of columns that did not fit.
    pub cells: u64,
    /// Rounds that have made room for newer ones.
    pub rounds: u64,
}

impl Contents {
    /// The curve of this name.
    pub fn curve(&self, name: &str) -> Option<&CurveContents> {
        self.curves.iter().find(|curve| curve.name == name)
    }

    /// The table of this name.
    pub fn table(&self, name: &str) -> Option<&TableContents> {
        self.tables.iter().find(|table| table.name == name)
    }
}

impl CurveContents {
    /// The line of this name.
    pub fn line(&self, name: &str) -> Option<&Line> {
        self.lines.iter().find(|line| line.name == name)
    }
}

impl TableContents {
    /// The cell in the row with this key and the column of this name.
    pub fn cell(&self, key: &str, column: &str) -> Option<&Cell> {
        let column = self.columns.iter().position(|name| name == column)?;
        self.rows.iter().find(|row| row.key == key)?.cells.get(column)?.as_ref()
    }
}
