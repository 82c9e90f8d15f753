//! What the commands that work on a table share: their flags, their cluster, their progress bar and their files.

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use callsheet_files::AtomicFile;
use callsheet_learn::report_progress;
use callsheet_storage::{is_url, shown};
use indicatif::{ProgressBar, ProgressStyle};
use ndarray::ArrayView2;

use super::ClusterChoice;
use super::reading::{self, Reading};
use crate::files::{Dataset, Dialect, ReadOptions, TableWriter};
use crate::learn::{self, Model, Progress};
use crate::{Client, Error, ErrorKind, Result};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct Job {
    /// A file, a folder, a quoted pattern such as 'logs/*.csv.gz', or - for standard input
    #[arg(value_name = "FILE")]
    pub file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
    #[command(flatten)]
    pub reading: Reading,
}

impl Job {
    pub fn connect(&self) -> Result<Client> {
        connect(&self.cluster)
    }

    /// Connects, and opens the table.
    pub fn open(&self, options: &ReadOptions) -> Result<Dataset> {
        read(&self.connect()?, &self.file, options)
    }

    /// What the flags say. Where they say nothing, the table is read as that of an earlier model was.
    pub fn options_for(&self, earlier: Option<&(impl Model + ?Sized)>) -> ReadOptions {
        earlier.map_or_else(|| self.reading.options(), |model| self.options_like(model.columns(), model.dialect()))
    }

    pub fn options_like(&self, columns: &[String], dialect: &Dialect) -> ReadOptions {
        let options = self.reading.options().with_dialect(dialect);
        if options.columns.is_none() { options.with_columns(columns) } else { options }
    }

    /// Refuses, before any work is done, an output that has no folder or would replace the table.
    pub fn check_outputs<'a>(&self, outputs: impl IntoIterator<Item = &'a Option<PathBuf>>) -> Result<()> {
        outputs.into_iter().flatten().try_for_each(|output| check_output(output, &self.file, self.json))
    }
}

/// The configured cluster once it has a worker, or else a local one.
pub(crate) fn connect(cluster: &ClusterChoice) -> Result<Client> {
    let client = cluster.named().map_or_else(Client::from_env, Client::connect)?;
    client.workers_joined(1).wait_timeout(Duration::from_secs(1)).or_else(|_| {
        note("waiting for a worker; start one with `callsheet worker`");
        client.workers_joined(1).wait()
    })?;
    Ok(client)
}

/// Opens a table, and says on standard error what was detected.
pub(crate) fn read(client: &Client, path: &Path, options: &ReadOptions) -> Result<Dataset> {
    let table = Dataset::read(client, path, options)?;
    reading::report(&table.schema().notes);
    Ok(table)
}

pub(crate) fn check_output(output: &Path, input: &Path, prints_json: bool) -> Result<()> {
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty());
    match folder {
        _ if is_url(output) => check_spares(output, input).and_then(|()| AtomicFile::create(output).map(drop)),
        Some(folder) if !folder.is_dir() => Err(invalid(format!("there is no folder {}", folder.display()))),
        _ if prints_json && output.as_os_str() == "-" => Err(invalid("--json uses standard output; name a file")),
        _ => check_spares(output, input),
    }
}

pub(crate) fn check_spares(output: &Path, input: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().filter(|own| own.is_file()).map(|own| (own.dev(), own.ino()));
    if (is_url(output) && output == input) || (identity(output).is_some() && identity(output) == identity(input)) {
        return Err(invalid(format!("{} is an input; write to another file", shown(output))));
    }
    Ok(())
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Prints a remark on standard error.
pub(crate) fn note(text: impl Into<String>) {
    reading::report(&[text.into()]);
}

/// Runs a command, and at a terminal shows what it passes to [`report_progress`].
pub(crate) fn with_progress(command: impl FnOnce() -> Result<()>) -> Result<()> {
    let style = ProgressStyle::with_template("{msg:>16} {bar:40} {pos}/{len}").expect("the template is valid");
    let shown = RefCell::new(None);
    let show = move |Progress { step, done, total, .. }: Progress<'_>| {
        let mut shown = shown.borrow_mut();
        if done >= total {
            // Dropping the bar clears its line for what is printed next.
            *shown = None;
            return;
        }
        let bar = shown.get_or_insert_with(|| ProgressBar::no_length().with_style(style.clone()));
        bar.update(|state| {
            state.set_len(total as u64);
            state.set_pos(done as u64);
        });
        bar.set_message(step.to_owned());
    };
    learn::watch(show, command).map_err(without_task)
}

/// A fault in the user's table is the same whichever task and worker came upon it.
fn without_task(error: Error) -> Error {
    match error.message().split_once(": ") {
        Some((task, cause)) if error.kind() == ErrorKind::Invalid && task.starts_with("task `") => invalid(cause),
        _ => error,
    }
}

/// Writes a matrix as CSV or `.npy`, if a file is named.
pub(crate) fn write_matrix(path: &Option<PathBuf>, names: &[impl AsRef<str>], matrix: ArrayView2<f64>) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let mut writer = TableWriter::create(path, names)?;
    writer.write(matrix)?;
    writer.finish()
}

/// Writes a table's labels and, unless told otherwise, its values, a block at a time.
pub(crate) fn write_table(path: &Path, table: &Dataset, includes_values: bool) -> Result<()> {
    let schema = table.schema();
    let width = if includes_values { schema.columns.len() } else { 0 };
    let mut writer = TableWriter::create(path, &[&schema.labels[..], &schema.columns[..width]].concat())?;
    for (index, block) in table.blocks().enumerate() {
        let block = block?;
        writer.write_labelled(block.labels(), block.to_dense().slice(ndarray::s![.., ..width]))?;
        if path.as_os_str() != "-" {
            report_progress("writing", index + 1, table.block_count());
        }
    }
    writer.finish()
}
