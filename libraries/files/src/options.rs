//! What to read from a file, and what not to leave to detection.

use std::fmt;
use std::str::FromStr;

use callsheet::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Dialect, Encoding, invalid};

/// One column of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// The one with this name or, if there is none, this number from 1.
    Name(String),
    /// The one at this position, from 0.
    Position(usize),
    /// The last one that is no index, key of a partition or Parquet's time. In a LIBSVM file it is the label.
    Last,
    /// One that a model looks for under its usual names.
    #[non_exhaustive]
    Usual(&'static [&'static str]),
}

/// As a label or target, the column with the first of these names that is there, or else the first that is free.
pub const fn usual_column(names: &'static [&'static str]) -> Column {
    Column::Usual(names)
}

impl<S: AsRef<str>> From<S> for Column {
    fn from(name: S) -> Self {
        Self::Name(name.as_ref().to_owned())
    }
}

/// A format of tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// Text with any separator, tabs included.
    Csv,
    /// Lines of `label index:value ...`.
    Libsvm,
    /// Matrix Market, coordinate or array.
    MatrixMarket,
    /// One NumPy array.
    Npy,
    /// Apache Parquet.
    Parquet,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Csv, Self::Libsvm, Self::MatrixMarket, Self::Npy, Self::Parquet];
        let bare = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let unknown = || invalid(format!("`{text}` is not a known format; use one of {}", crate::read::listed(all)));
        all.into_iter().find(|format| bare(&format.to_string()) == bare(text)).ok_or_else(unknown)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Csv => "csv",
            Self::Libsvm => "libsvm",
            Self::MatrixMarket => "matrix-market",
            Self::Npy => "npy",
            Self::Parquet => "parquet",
        })
    }
}

/// How to [read](crate::Dataset::read) a table. What is not set is detected.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns of the values, in this order. By default, all that hold numbers and are not targets or labels.
    pub columns: Option<Vec<Column>>,
    /// Columns to leave out of the values.
    pub exclude: Vec<Column>,
    /// Numeric columns that go to [`Block::targets`](crate::Block::targets).
    pub targets: Vec<Column>,
    /// Columns that go to [`Block::labels`](crate::Block::labels) as text. `+1` and `1.0` become `1`, and `true`
    /// becomes `True`.
    pub labels: Vec<Column>,
    /// Spellings of a missing value, beside the usual ones.
    pub na: Vec<String>,
    /// The most rows in a block. By default a block is up to 8 MiB of its file.
    pub block_rows: Option<usize>,
    /// The format.
    pub format: Option<Format>,
    /// The encoding of text that has no byte-order mark. By default UTF-8.
    pub encoding: Option<Encoding>,
    /// What separates the cells. A space stands for any run of spaces and tabs.
    pub separator: Option<char>,
    /// The decimal mark, `.` or `,`.
    pub decimal: Option<char>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    /// How many lines come before the header or the first row.
    pub skip_lines: Option<usize>,
    /// How many rows at the end are not data. Empty ones do not count.
    pub skip_footer: Option<usize>,
    /// Whether a row of empty cells is one of missing values, as predictions need. Otherwise it is left out.
    pub keep_empty_rows: bool,
    /// How a model's table was read. Its missing values count too, and its other options are used where none is set
    /// here. A file that cannot be read with that layout has its own detected.
    pub dialect: Dialect,
    /// Whether to send the bytes from this process even if the workers can see the file.
    pub stream: bool,
    /// Whether a LIBSVM file's label is the target if none is named.
    pub(crate) keeps_label: bool,
    /// Whether a whole number that an `f64` would round is an error.
    pub(crate) is_exact: bool,
}

impl ReadOptions {
    /// Leaves everything to detection.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`columns`](Self#structfield.columns).
    pub fn with_columns(self, columns: impl IntoIterator<Item: Into<Column>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Adds to [`targets`](Self#structfield.targets).
    pub fn with_target(mut self, column: impl Into<Column>) -> Self {
        self.targets.push(column.into());
        self
    }

    /// Adds to [`labels`](Self#structfield.labels).
    pub fn with_label(mut self, column: impl Into<Column>) -> Self {
        self.labels.push(column.into());
        self
    }

    /// Adds to [`na`](Self#structfield.na).
    pub fn with_na(mut self, spelling: impl Into<String>) -> Self {
        self.na.push(spelling.into());
        self
    }

    /// Sets [`block_rows`](Self#structfield.block_rows).
    pub fn with_block_rows(self, rows: usize) -> Self {
        Self { block_rows: Some(rows), ..self }
    }

    /// Sets [`exclude`](Self#structfield.exclude).
    pub fn with_exclude(self, columns: impl IntoIterator<Item: Into<Column>>) -> Self {
        Self { exclude: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets [`format`](Self#structfield.format).
    pub fn with_format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Sets [`encoding`](Self#structfield.encoding).
    pub fn with_encoding(self, encoding: Encoding) -> Self {
        Self { encoding: Some(encoding), ..self }
    }

    /// Sets [`separator`](Self#structfield.separator).
    pub fn with_separator(self, separator: char) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// Sets [`decimal`](Self#structfield.decimal).
    pub fn with_decimal(self, mark: char) -> Self {
        Self { decimal: Some(mark), ..self }
    }

    /// Sets [`header`](Self#structfield.header).
    pub fn with_header(self, has_header: bool) -> Self {
        Self { header: Some(has_header), ..self }
    }

    /// Sets [`skip_lines`](Self#structfield.skip_lines).
    pub fn with_skip_lines(self, count: usize) -> Self {
        Self { skip_lines: Some(count), ..self }
    }

    /// Sets [`skip_footer`](Self#structfield.skip_footer).
    pub fn with_skip_footer(self, count: usize) -> Self {
        Self { skip_footer: Some(count), ..self }
    }

    /// Sets [`keep_empty_rows`](Self#structfield.keep_empty_rows).
    pub fn with_keep_empty_rows(self, keep_empty_rows: bool) -> Self {
        Self { keep_empty_rows, ..self }
    }

    /// Sets [`dialect`](Self#structfield.dialect).
    pub fn with_dialect(self, dialect: &Dialect) -> Self {
        Self { dialect: dialect.clone(), ..self }
    }

    /// Sets [`stream`](Self#structfield.stream).
    pub fn with_stream(self, stream: bool) -> Self {
        Self { stream, ..self }
    }
}
