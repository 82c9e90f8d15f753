//! A command's results, as one JSON object or as tables for people.

use ndarray::ArrayView2;
use serde_json::{Map, Value};

use super::{job, output};
use crate::Result;

/// The significant digits that people are shown. JSON has all.
const DIGITS: usize = 8;
/// A matrix that is larger than this either way is shown cut.
const SHOWN_MAX: usize = 30;

#[derive(Default)]
pub(crate) struct Figures {
    json: Map<String, Value>,
    /// Each starts with its header.
    tables: Vec<Vec<Vec<String>>>,
    summary: Vec<Vec<String>>,
    is_cut: bool,
}

impl Figures {
    /// A figure for both forms. In JSON, a number that is not finite is `null`.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        self.summary.push(vec![key.replace('_', " "), shown(&value)]);
        self.json.insert(key.to_owned(), value);
    }

    /// One for JSON alone.
    pub fn set_json(&mut self, key: &str, value: impl Into<Value>) {
        self.json.insert(key.to_owned(), value.into());
    }

    /// Sets `rows` and `dropped_rows`, and remarks on the dropped ones.
    pub fn set_rows(&mut self, rows: u64, dropped: u64) {
        self.set("rows", rows);
        self.set_json("dropped_rows", dropped);
        if dropped > 0 {
            job::note(format!("dropped {dropped} of {} rows for a missing value", rows + dropped));
        }
    }

    /// Sets `rank` and `dependent_columns`.
    pub fn set_rank(&mut self, rank: usize, dependent: &[impl AsRef<str>]) {
        self.set("rank", rank);
        let set = if dependent.is_empty() { Self::set_json } else { Self::set };
        set(self, "dependent_columns", dependent.iter().map(AsRef::as_ref).collect::<Value>());
    }

    /// A table for people alone. Its first column is set to the left, and the others to the right.
    pub fn table(&mut self, header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) {
        self.tables
            .push([header.iter().map(|name| name.as_ref().to_owned()).collect()].into_iter().chain(rows).collect());
    }

    /// The same, of a matrix with named rows and columns.
    pub fn matrix(&mut self, title: &str, rows: &[String], columns: &[String], matrix: ArrayView2<f64>) {
        self.is_cut |= matrix.nrows().max(matrix.ncols()) > SHOWN_MAX;
        let header: Vec<_> = [title].into_iter().chain(columns.iter().take(SHOWN_MAX).map(String::as_str)).collect();
        let rows = rows.iter().zip(matrix.rows()).take(SHOWN_MAX);
        self.table(&header, rows.map(|(name, values)| row(name, values.into_iter().copied().take(SHOWN_MAX))));
    }

    pub fn print(&self, json: bool) -> Result<()> {
        if json {
            return output::json(&self.json);
        }
        for table in &self.tables {
            print_aligned(table, true)?;
            output::line("")?;
        }
        print_aligned(&self.summary, false)?;
        if self.is_cut {
            job::note(format!("a matrix is shown up to {SHOWN_MAX} rows and columns; --json has all of it"));
        }
        Ok(())
    }
}

/// A table's row: a name, and numbers.
pub(crate) fn row(name: &str, numbers: impl IntoIterator<Item = f64>) -> Vec<String> {
    [name.to_owned()].into_iter().chain(numbers.into_iter().map(number)).collect()
}

/// `stem` followed by each number from 1.
pub(crate) fn numbered(stem: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{stem}{number}")).collect()
}

/// A matrix as a list of its rows.
pub(crate) fn nested(matrix: ArrayView2<f64>) -> Value {
    matrix.rows().into_iter().map(|row| row.to_vec()).collect()
}

/// The value itself if there is one, and otherwise the list.
pub(crate) fn one_or_all(values: impl IntoIterator<Item: Into<Value>>) -> Value {
    let mut values: Vec<Value> = values.into_iter().map(Into::into).collect();
    if values.len() == 1 { values.remove(0) } else { values.into() }
}

pub(crate) fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.*e}", DIGITS - 1).parse().unwrap_or(value);
    match value.abs() {
        size if size.is_nan() => "-".to_owned(),
        size if size < 1e15 && size.fract() == 0.0 => format!("{}", value + 0.0),
        1e-4..1e8 => format!("{rounded}"),
        _ => format!("{rounded:e}"),
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::Number(value) => number(value.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(shown).collect::<Vec<_>>().join(", "),
        Value::Object(_) => value.to_string(),
    }
}

fn print_aligned(rows: &[Vec<String>], has_numbers_right: bool) -> Result<()> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|cell| output::plain(cell)).collect()).collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    rows.iter().try_for_each(|row| {
        let pad = |(column, (cell, width)): (usize, (&String, &usize))| {
            let padding = " ".repeat(width - cell.chars().count());
            if column > 0 && has_numbers_right { padding + cell } else { format!("{cell}{padding}") }
        };
        output::line(row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())
    })
}
