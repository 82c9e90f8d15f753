//! `callsheet records`: makes record files from tables, and describes them. Neither needs a cluster.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;

use super::output;
use super::reading::{self, Reading};
use crate::Result;
use crate::files::Column;
use crate::files::records::{self, Field, Plan, RecordFile};

/// So many of a field's names are shown to people. JSON has all.
const NAMES_SHOWN: usize = 4;

#[derive(Subcommand)]
pub enum Action {
    /// Make a record file from a table, with a sample for each row
    Convert(Box<ConvertOptions>),
    /// Check record files, and describe them
    Inspect(InspectOptions),
}

#[derive(Args)]
pub struct ConvertOptions {
    /// A file, a folder, a pattern in quotes, or - for standard input
    file: PathBuf,
    /// The record file to write
    #[arg(value_name = "RECORDS", required_unless_present = "out", conflicts_with = "out")]
    records: Option<PathBuf>,
    /// The same as RECORDS
    #[arg(long, value_name = "RECORDS")]
    out: Option<PathBuf>,
    /// Numeric columns for the field `target` [default: a LIBSVM file's label]
    #[arg(long, value_name = "C", value_delimiter = ',')]
    target: Vec<String>,
    /// Columns of classes or ids, each of which becomes a field of codes
    #[arg(long, value_name = "C", value_delimiter = ',')]
    label: Vec<String>,
    /// The type of the numbers
    #[arg(long = "type", value_name = "TYPE", default_value = "f32", value_parser = ["f32", "f64"])]
    element_type: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct InspectOptions {
    /// Record files, folders or patterns
    #[arg(value_name = "RECORDS", required = true)]
    files: Vec<PathBuf>,
    /// Print a JSON object for each file
    #[arg(long)]
    json: bool,
}

pub fn run(action: &Action) -> Result<()> {
    match action {
        Action::Convert(options) => convert(options),
        Action::Inspect(options) => Plan::new(&options.files)
            .files()?
            .iter()
            .try_for_each(|file| file.verify().and_then(|()| describe(file, options.json))),
    }
}

fn convert(options: &ConvertOptions) -> Result<()> {
    let out = options.records.clone().or_else(|| options.out.clone()).unwrap_or_default();
    let mut chosen = options.reading.options();
    chosen.targets = options.target.iter().map(Column::from).collect();
    chosen.labels = options.label.iter().map(Column::from).collect();
    reading::report(&records::convert(&options.file, &chosen, &out, options.element_type.parse()?)?.notes);
    describe(&RecordFile::open(out)?, options.json)
}

fn describe(file: &RecordFile, as_json: bool) -> Result<()> {
    let (path, samples) = (file.path().to_string_lossy(), file.samples());
    if as_json {
        return output::json(
            &json!({"path": path, "samples": samples, "bytes": file.bytes(), "fields": file.fields()}),
        );
    }
    output::line(format!("{}: {samples} samples, {}", output::plain(&path), output::bytes(file.bytes())))?;
    let row = |field: &Field| {
        let level = format!("{}{}", field.level, if field.is_count { " (count)" } else { "" });
        let names = match field.names.split_at_checked(NAMES_SHOWN) {
            Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
            _ => field.names.join(", "),
        };
        [field.name.clone(), field.element_type.to_string(), callsheet_files::shape_text(field), level, names]
    };
    output::table(["FIELD", "TYPE", "SHAPE", "LEVEL", "NAMES"], file.fields().iter().map(row))
}
