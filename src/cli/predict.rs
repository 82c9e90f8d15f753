//! `callsheet predict`: applies a saved model of any kind to a table.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::figures::{nested, one_or_all};
use super::fit;
use super::job::{Job, check_spares, invalid, write_table};
use crate::files::{Dataset, Envelope};
use crate::learn::{Model, Save, Saved};
use crate::{ErrorKind, Result};

#[derive(clap::Args)]
pub struct Options {
    /// A file that `callsheet fit --out` or a model's `save` has written
    #[arg(value_name = "MODEL")]
    pub model: PathBuf,
    /// Write the predictions as CSV or .npy [default: CSV on standard output]
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub out: Option<PathBuf>,
    /// Give a classifier's probabilities beside its classes
    #[arg(long)]
    probabilities: bool,
    #[command(flatten)]
    pub job: Job,
}

pub fn run(options: &Options) -> Result<()> {
    options.job.check_outputs([&options.out])?;
    if let Some(out) = &options.out {
        check_spares(out, &options.model)?;
    }
    let envelope = Envelope::load(&options.model).map_err(|error| error.context("the first argument is the model"))?;
    let predict = fit::predictor_for(&envelope).ok_or_else(|| {
        let has_all = cfg!(all(feature = "topics", feature = "trainers"));
        let remedy = if has_all { "" } else { " in this build; add the cargo features `topics` and `trainers`" };
        invalid(format!("{} holds a `{}`, which cannot predict{remedy}", options.model.display(), envelope.tag()))
    })?;
    predict(&envelope, options)
}

/// For the models of the `learn` library.
pub fn with_saved(envelope: &Envelope, options: &Options) -> Result<()> {
    let saved = Saved::from_envelope(envelope).map_err(|error| error.context(options.model.display()))?;
    options.apply(saved.model().ok_or_else(|| invalid(format!("a `{}` cannot predict", saved.tag())))?)
}

impl Options {
    /// Reads the model's columns, or those that `--columns` puts in their place, and writes its predictions.
    pub fn apply(&self, model: &dyn Model) -> Result<()> {
        let mut table = self.job.open(&self.job.options_for(Some(model)).with_keep_empty_rows(true))?;
        if table.schema().columns.len() == model.columns().len() {
            let mut schema = table.schema().clone();
            schema.columns = model.columns().to_vec();
            table = table.with_schema(schema)?;
        }
        self.write(&model.predict(&table)?)
    }

    /// Writes a row for each of the table's. If that has labels, its values count as their probabilities.
    pub fn write(&self, predictions: &Dataset) -> Result<()> {
        let is_classifier = !predictions.schema().labels.is_empty();
        unless_closed(if self.job.json {
            print_json(predictions, is_classifier && self.probabilities)
        } else {
            let path = self.out.as_deref().unwrap_or(Path::new("-"));
            write_table(path, predictions, !is_classifier || self.probabilities)
        })
    }
}

/// It is no failure if a reader such as `head` has seen enough.
pub fn unless_closed(written: Result<()>) -> Result<()> {
    let is_closed = |error: &crate::Error| error.kind() == ErrorKind::Io && error.message().contains("Broken pipe");
    written.or_else(|error| if is_closed(&error) { Ok(()) } else { Err(error) })
}

/// The predictions are printed as they come. Only probabilities are held until the end.
fn print_json(predictions: &Dataset, wants_probabilities: bool) -> Result<()> {
    let schema = predictions.schema();
    let names = if schema.labels.is_empty() || wants_probabilities { &schema.columns } else { &schema.labels };
    let mut output = BufWriter::new(io::stdout().lock());
    let (mut rows, mut probabilities) = (0_u64, Vec::new());
    let opening = format!(r#"{{"columns":{},"predictions":["#, json!(names));
    for block in predictions.blocks() {
        let block = block?;
        for (index, values) in block.to_dense().rows().into_iter().enumerate() {
            let label = block.labels().first().map(|labels| json!(labels.get(index)));
            let before = if rows == 0 { &opening } else { "," };
            write!(output, "{before}{}", label.unwrap_or_else(|| one_or_all(values.iter().copied())))?;
            rows += 1;
        }
        if let Some(Value::Array(more)) = wants_probabilities.then(|| nested(block.to_dense().view())) {
            probabilities.extend(more);
        }
    }
    write!(output, r#"{}],"rows":{rows}"#, if rows == 0 { &opening } else { "" })?;
    if wants_probabilities {
        write!(output, r#","probabilities":{}"#, Value::Array(probabilities))?;
    }
    writeln!(output, "}}")?;
    Ok(output.flush()?)
}
