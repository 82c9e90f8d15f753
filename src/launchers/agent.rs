//! What `callsheet up ssh` runs on each host. It reads one request from standard input, and prints one reply.
//!
//! Flags and the secret travel in the request, so no shell reads them and no list of processes shows the secret.

use std::io::Read;
use std::path::PathBuf;

use callsheet_protocol::connection_file::ConnectionFile;
use serde::{Deserialize, Serialize};

use super::detached::Folder;
use super::{decode, encode, text};
use crate::cli::output;
use crate::{Client, Error, Result};

/// Sets the reply apart from what login scripts print.
pub const REPLY_MARK: &str = "callsheet-reply: ";
const REQUEST_BYTES_MAX: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    /// Tells apart the daemons of one cluster, which may share a home folder.
    pub role: String,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    StartScheduler { flags: Vec<String> },
    StartWorkers { flags: Vec<String>, name: String, count: u32, cluster: Box<ConnectionFile> },
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub folder: PathBuf,
    pub cluster: Option<ConnectionFile>,
}

pub fn serve() -> Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().take(REQUEST_BYTES_MAX).read_to_end(&mut bytes)?;
    let Request { id, role, action } = decode(&bytes).map_err(|error| error.context("cannot read the request"))?;
    if ![&id, &role].iter().all(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
    {
        return Err(Error::other("the cluster's record is damaged; forget it with `callsheet down --force`"));
    }
    let (folder, mut started) = (Folder::of(&id)?, None);
    match action {
        Action::StartScheduler { flags } => started = Some(folder.start_scheduler(&flags)?),
        Action::StartWorkers { flags, name, count, cluster } => {
            start_workers(&folder, &role, &flags, &name, count, &cluster)?
        }
        Action::Stop => folder.stop(&role),
    }
    output::line(format!("\n{REPLY_MARK}{}", encode(&Reply { folder: folder.0, cluster: started })?))
}

/// Returns when they have joined.
fn start_workers(
    folder: &Folder,
    role: &str,
    flags: &[String],
    name: &str,
    count: u32,
    cluster: &ConnectionFile,
) -> Result<()> {
    let path = folder.connection_file(role);
    cluster.write(&path)?;
    // A worker would wait ten minutes for a scheduler that it cannot reach.
    let client = Client::connect(&path)?;
    let own = [
        "worker".to_owned(),
        format!("--scheduler-file={}", text(&path)?),
        format!("--name={name}"),
        format!("--nworkers={count}"),
    ];
    let names: Vec<_> =
        (0..count).map(|index| if count > 1 { format!("{name}-{index}") } else { name.to_owned() }).collect();
    folder.start(role, &[&own[..], flags].concat())?.wait_until("the worker", || {
        let workers = client.status().wait()?.workers;
        Ok(names.iter().all(|name| workers.iter().any(|worker| worker.name == *name)).then_some(()))
    })
}
