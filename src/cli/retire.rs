//! `callsheet retire`.

use super::{ClusterChoice, output};
use crate::{Error, ErrorKind, Result};

#[derive(clap::Args)]
pub struct Options {
    /// The workers' names, as `callsheet status` shows them
    #[arg(value_name = "WORKER", required = true)]
    workers: Vec<String>,
    #[command(flatten)]
    cluster: ClusterChoice,
}

pub fn run(options: &Options) -> Result<()> {
    let losses = options.cluster.connect()?.retire(&options.workers).wait()?;
    if !losses.is_empty() {
        let message = format!("not all could be handed over: {}; `callsheet status` says why", losses.join("; "));
        return Err(Error::new(ErrorKind::Lost, message));
    }
    output::line(format!("Retired {}.", output::plain(&options.workers.join(", "))))
}
