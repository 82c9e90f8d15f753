//! The flags of every command that reads a table, and the report of what was detected.

use std::io::{self, Write};
use std::num::NonZeroUsize;

use clap::Args;

use super::output;
use crate::files::{Column, Encoding, Format, ReadOptions};

#[derive(Args, Clone, Default)]
#[command(about = None, long_about = None)]
pub(crate) struct Reading {
    /// The columns to use, by name or by number from 1 [default: all that hold numbers]
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Reading")]
    columns: Option<Vec<String>>,
    /// Columns to leave out
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Reading")]
    exclude: Vec<String>,
    /// Another spelling of a missing value, such as -999; may be repeated
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, help_heading = "Reading")]
    na: Vec<String>,
    /// The most rows in a block [default: up to 8 MiB of the file]
    #[arg(long, value_name = "N", help_heading = "Reading")]
    block_rows: Option<NonZeroUsize>,
    /// csv, libsvm, matrix-market, npy or parquet [default: detected]
    #[arg(long, help_heading = "Reading")]
    format: Option<Format>,
    /// Such as windows-1252, utf-16le or shift_jis [default: as a byte-order mark says, or else utf-8]
    #[arg(long, help_heading = "Reading")]
    encoding: Option<Encoding>,
    /// What separates the cells: a character, `tab` or `space` [default: detected]
    #[arg(long, value_name = "CHARACTER", value_parser = character, help_heading = "Reading")]
    separator: Option<char>,
    /// The decimal mark, `.` or `,` [default: detected]
    #[arg(long, value_name = "MARK", help_heading = "Reading")]
    decimal: Option<char>,
    /// The first row names the columns [default: detected]
    #[arg(long, conflicts_with = "no_header", help_heading = "Reading")]
    header: bool,
    /// The first row is data
    #[arg(long, help_heading = "Reading")]
    no_header: bool,
    /// How many lines come before the header or the first row [default: detected]
    #[arg(long, value_name = "N", help_heading = "Reading")]
    skip_lines: Option<usize>,
    /// How many rows at the end are totals or notes [default: detected]
    #[arg(long, value_name = "N", help_heading = "Reading")]
    skip_footer: Option<usize>,
    /// Send the file from here, even if the workers can see it
    #[arg(long, help_heading = "Reading")]
    stream: bool,
}

fn character(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        "space" => Ok(' '),
        _ => text.parse().map_err(|_| "give one character, `tab` or `space`"),
    }
}

impl Reading {
    /// What the flags say. A command adds its targets and labels.
    pub fn options(&self) -> ReadOptions {
        let columns = |names: &Vec<String>| names.iter().map(Column::from).collect();
        let mut options = ReadOptions::new();
        options.columns = self.columns.as_ref().map(columns);
        options.exclude = columns(&self.exclude);
        options.na.clone_from(&self.na);
        options.block_rows = self.block_rows.map(NonZeroUsize::get);
        options.format = self.format;
        options.encoding = self.encoding;
        options.separator = self.separator;
        options.decimal = self.decimal;
        options.header = (self.header || self.no_header).then_some(self.header);
        options.skip_lines = self.skip_lines;
        options.skip_footer = self.skip_footer;
        options.stream = self.stream;
        options
    }
}

pub(crate) fn report(notes: &[String]) {
    for note in notes {
        let _ = writeln!(io::stderr(), "note: {}", output::plain(note));
    }
}
