//! The actor that runs a job of one program, and writes how it ends to the book.

use std::os::unix::process::ExitStatusExt;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Sender};
use std::thread;

use callsheet_runtime::Scope;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::book::{Book, State};
use super::bundle::Packed;
use super::run::{CANNOT_START, Host, Program, Run, code_of, make_folder};
use super::unpacked::Unpacked;
use super::{BOOK_NAME, driver_name, now};
use crate::{Client, Error, ErrorKind, Remote, Result};

static HOST: OnceLock<Host> = OnceLock::new();

impl Host {
    pub fn declare(worker: &callsheet_worker::Options) {
        let python = worker.python.as_ref().map(|python| python.launch.program.clone());
        HOST.get_or_init(|| Self {
            scheduler: Some(worker.scheduler.clone()),
            python,
            hides_gpus: worker.gpus.is_some(),
        });
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    pub program: Program,
    pub files: Vec<Packed>,
    pub contents: Remote<Vec<u8>>,
}

/// The program is killed when this is dropped.
pub struct Driver {
    stop: Sender<()>,
}

#[callsheet::actor(version = "1")]
impl Driver {
    pub fn new(order: Order) -> Result<Self> {
        let outside = || Error::other("a job can run only in a worker of the same release as `callsheet submit`");
        let (client, host) = Client::current().zip(HOST.get()).ok_or_else(outside)?;
        let (book, contents) = (client.actor::<Book>(BOOK_NAME)?, order.contents.wait()?);
        let Order { id, program, files, .. } = order;
        if !book.begin(id, callsheet::worker_name().unwrap_or_default()).wait()? {
            return Err(Error::new(ErrorKind::Cancelled, "it was cancelled"));
        }
        let (stop, stops) = mpsc::channel();
        thread::Builder::new().name(driver_name(id)).spawn(move || {
            let run = Run { id, host, cluster: Scope::of(&client).session().cluster(), book: &book, stops };
            let (state, status, note) = in_new_folder(&run, &program, &files, contents)
                .unwrap_or_else(|error| (State::Failed, Some(CANNOT_START), error.to_string()));
            let _ = book.end(id, state, status, note, now()).wait();
            if let Ok(own) = client.actor::<Self>(&driver_name(id)) {
                client.kill(&own);
            }
        })?;
        Ok(Self { stop })
    }

    pub fn stop(&self) {
        let _ = self.stop.send(());
    }
}

fn in_new_folder(
    run: &Run<'_>,
    program: &Program,
    files: &[Packed],
    contents: Vec<u8>,
) -> Result<(State, Option<u8>, String)> {
    let folder = make_folder(run.id, Uuid::new_v4())?;
    let unpacked = Unpacked::write(&folder, files, &contents);
    let unpacked = unpacked.map_err(|error| error.context(format!("cannot put its files in {}", folder.display())))?;
    drop(contents);
    let (status, interruption) = run.run_in(&folder, program)?;
    drop(unpacked);
    let state = interruption.unwrap_or(if status.success() { State::Succeeded } else { State::Failed });
    let notes = [
        (state == State::Lost).then(|| "its worker has left".to_owned()),
        (state == State::Failed && status.signal().is_some()).then(|| format!("it was killed ({status})")),
        folder.exists().then(|| format!("the files that it wrote are in {} on its worker", folder.display())),
    ];
    Ok((state, code_of(status), notes.into_iter().flatten().collect::<Vec<_>>().join("; ")))
}
