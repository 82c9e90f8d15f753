//! Prints for people and for programs.

use std::fmt::Display;
use std::io::{self, Write};

use bytesize::ByteSize;
use serde::Serialize;

use crate::{Error, Result};

/// Prints a line. If the reader has gone, as `head` does, the program ends quietly.
pub fn line(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value).map_err(Error::other)?)
}

/// Prints an error, and returns the exit status for it.
pub fn fail(error: &Error) -> u8 {
    let _ = writeln!(io::stderr(), "error: {}", error.to_string().lines().map(plain).collect::<Vec<_>>().join("\n"));
    1
}

/// Users' text, with anything that would steer a terminal spelled out.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).display().si().to_string()
}

/// Prints rows under a header, in aligned columns.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> =
        [header.map(str::to_owned)].into_iter().chain(rows).map(|row| row.map(|cell| plain(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())))
            .collect();
        line(cells.join("  ").trim_end())
    })
}
