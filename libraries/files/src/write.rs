//! Writes a table as CSV or `.npy`.

use std::fmt::Write as _;
use std::io::{self, Seek, Write};
use std::path::Path;

use callsheet::Result;
use flate2::write::GzEncoder;
use ndarray::ArrayView2;

use crate::{AtomicFile, Labels, invalid};

/// Room for any two lengths, so that the header can be written again once the rows are counted.
const NPY_HEADER_BYTES: usize = 128;

/// Writes a table a few rows at a time. The file appears, whole, at [`Self::finish`].
///
/// The name decides the format: `.npy` is an `f64` array, `.tsv` has tabs, anything else is CSV, and `-` is CSV on
/// standard output. Text is gzipped if the name ends in `.gz`. Numbers read back exactly, and NaN is an empty cell.
pub struct TableWriter {
    sink: Sink,
    separator: char,
    columns: usize,
    rows: u64,
}

enum Sink {
    Npy(AtomicFile),
    Text(AtomicFile),
    Gzip(Box<GzEncoder<AtomicFile>>),
    Standard(io::Stdout),
}

impl TableWriter {
    /// Starts a table whose columns have these names, those of any labels first.
    pub fn create(path: impl AsRef<Path>, names: &[impl AsRef<str>]) -> Result<Self> {
        let path = path.as_ref();
        let name = path.to_string_lossy().to_lowercase();
        let stem = name.trim_end_matches(".gz");
        let sink = match (stem.rsplit_once('.').map(|(_, extension)| extension), stem != name) {
            _ if name == "-" => Sink::Standard(io::stdout()),
            (Some("npy"), false) => Sink::Npy(AtomicFile::create(path)?),
            (Some("npy" | "npz" | "parquet" | "xlsx" | "mtx"), _) => {
                return Err(invalid(format!("cannot write {}: name a .csv, .tsv or .npy file", crate::shown(path))));
            }
            (_, true) => Sink::Gzip(Box::new(GzEncoder::new(AtomicFile::create(path)?, flate2::Compression::fast()))),
            (_, false) => Sink::Text(AtomicFile::create(path)?),
        };
        let separator = if stem.ends_with(".tsv") { '\t' } else { ',' };
        let mut writer = Self { sink, separator, columns: names.len(), rows: 0 };
        let header = if let Sink::Npy(_) = writer.sink {
            npy_header(0, names.len())
        } else {
            let cells: Vec<_> = names.iter().map(|name| text_cell(name.as_ref())).collect();
            (cells.join(&separator.to_string()) + "\n").into_bytes()
        };
        writer.output().write_all(&header)?;
        Ok(writer)
    }

    fn output(&mut self) -> &mut dyn Write {
        match &mut self.sink {
            Sink::Npy(file) | Sink::Text(file) => file,
            Sink::Gzip(encoder) => encoder,
            Sink::Standard(output) => output,
        }
    }

    /// Appends rows of numbers.
    pub fn write(&mut self, values: ArrayView2<f64>) -> Result<()> {
        self.write_labelled(&[], values)
    }

    /// Appends rows that start with labels. A `.npy` file takes only labels that are numbers.
    pub fn write_labelled(&mut self, labels: &[Labels], values: ArrayView2<f64>) -> Result<()> {
        if labels.len() + values.ncols() != self.columns || labels.iter().any(|column| column.len() != values.nrows()) {
            return Err(invalid(format!("every row must fill the table's {} columns", self.columns)));
        }
        let bytes = match self.sink {
            Sink::Npy(_) => binary_rows(labels, values)?,
            _ => self.text_rows(labels, values).into_bytes(),
        };
        self.rows += values.nrows() as u64;
        Ok(self.output().write_all(&bytes)?)
    }

    fn text_rows(&self, labels: &[Labels], values: ArrayView2<f64>) -> String {
        let mut text = String::new();
        for (row, numbers) in values.rows().into_iter().enumerate() {
            let start = text.len();
            for column in labels {
                text.push_str(&text_cell(column.get(row).unwrap_or_default()));
                text.push(self.separator);
            }
            for &number in numbers {
                let _ = match number.abs() {
                    size if size.is_nan() => Ok(()),
                    0.0 | 1e-5..1e16 => write!(text, "{number}"),
                    _ => write!(text, "{number:e}"),
                };
                text.push(self.separator);
            }
            text.truncate(text.len().saturating_sub(1).max(start));
            // Readers skip a row in which nothing is written.
            if text[start..].chars().all(|letter| letter == self.separator) {
                text.insert_str(start, "NaN");
            }
            text.push('\n');
        }
        text
    }

    /// Completes the file, and gives it its name.
    pub fn finish(self) -> Result<()> {
        match self.sink {
            Sink::Npy(mut file) => {
                file.rewind()?;
                file.write_all(&npy_header(self.rows, self.columns))?;
                file.commit()
            }
            Sink::Text(file) => file.commit(),
            Sink::Gzip(encoder) => encoder.finish()?.commit(),
            Sink::Standard(mut output) => Ok(output.flush()?),
        }
    }
}

fn binary_rows(labels: &[Labels], values: ArrayView2<f64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity((labels.len() + values.ncols()) * values.nrows() * size_of::<f64>());
    for (row, numbers) in values.rows().into_iter().enumerate() {
        for label in labels.iter().map(|column| column.get(row).unwrap_or("NaN")) {
            let not_numeric = |_| invalid(format!("a .npy file cannot hold the label `{label}`; write a .csv file"));
            bytes.extend(label.parse::<f64>().map_err(not_numeric)?.to_le_bytes());
        }
        numbers.iter().for_each(|number| bytes.extend(number.to_le_bytes()));
    }
    Ok(bytes)
}

fn npy_header(rows: u64, columns: usize) -> Vec<u8> {
    let description = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let width = NPY_HEADER_BYTES - 11;
    [&b"\x93NUMPY\x01\x00"[..], &(width as u16 + 1).to_le_bytes(), format!("{description:width$}\n").as_bytes()]
        .concat()
}

/// Quotes text where a reader needs it, and keeps a spreadsheet from running it as a formula.
fn text_cell(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    let guard = if is_formula { "'" } else { "" };
    if text.contains([',', ';', '\t', '"', '\n', '\r']) || text.trim() != text {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}
