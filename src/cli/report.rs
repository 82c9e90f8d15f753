//! `callsheet report`.

use std::path::PathBuf;

use callsheet_dashboard::Report;

use super::{ClusterChoice, output};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Options {
    /// The job's id, or its name, such as train.py [default: the newest job]
    #[arg(long)]
    job: Option<String>,
    /// FILE.html for a page that opens offline, or FILE.json for a trace that Perfetto opens
    #[arg(long, short, value_name = "FILE", value_parser = parse_destination)]
    out: (PathBuf, Format),
    #[command(flatten)]
    cluster: ClusterChoice,
}

#[derive(Clone, Copy)]
enum Format {
    Page,
    Trace,
}

fn parse_destination(text: &str) -> Result<(PathBuf, Format), &'static str> {
    let path = PathBuf::from(text);
    match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("html" | "htm") => Ok((path, Format::Page)),
        Some("json") => Ok((path, Format::Trace)),
        _ => Err("the name must end in .html, for a page, or in .json, for a trace"),
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (path, format) = &options.out;
    let report = Report::gather(&options.cluster.connect()?, options.job.as_deref())?;
    let text = match format {
        Format::Page => report.html()?,
        Format::Trace => report.trace(),
    };
    std::fs::write(path, text)
        .map_err(|error| Error::from(error).context(format!("cannot write {}", path.display())))?;
    if let missed @ 1.. = report.tasks_missed() {
        tracing::warn!("the job's first {missed} tasks had left the task stream; its totals still count them");
    }
    output::line(output::plain(&format!("Saved the job {} to {}", report.job_name(), path.display())))
}
