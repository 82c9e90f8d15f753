//! A job whose program runs once for each rank of a group, as under `torchrun`.
//!
//! Its supervisor is a detached task, so it too starts again if its worker dies.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use callsheet_runtime::Scope;
use callsheet_worker::launch::PYTHON_VARIABLE;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::book::{Book, State};
use super::driver::Order;
use super::run::{CANNOT_START, GRACE, Host, Run, code_of, make_folder};
use super::unpacked::Unpacked;
use super::{BOOK_NAME, now};
use crate::{Actor, Client, Error, ErrorKind, Handle, Member, Placement, Result};

const LOOK_EVERY: Duration = Duration::from_millis(600);
/// A rank may have failed only because another was killed. That one's member needs a moment to notice.
const FAILURE_DELAY: Duration = Duration::from_millis(300);

/// Journals hold it. A new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ranks {
    pub count: u32,
    pub placement: Placement,
    pub threads: u32,
    pub resources: Vec<(String, f64)>,
    pub retries: u32,
    pub worker: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Failure {
    status: Option<u8>,
    note: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.note)
    }
}

impl std::error::Error for Failure {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { status: Some(CANNOT_START), note: error.to_string() }
    }
}

#[callsheet::task(version = "1")]
pub fn supervise_ranks(order: Order, ranks: Ranks, token: Uuid) -> Result<()> {
    let client = Client::from_env()?;
    let book = Handle::repeatable(&client.actor::<Book>(BOOK_NAME)?);
    let id = order.id;
    if !book.begin(id, format!("{} ranks", ranks.count)).wait()? {
        return Ok(());
    }
    let mut members = client.with_workers(&ranks.worker).with_retries(ranks.retries);
    for (name, amount) in &ranks.resources {
        members = members.with_resource(name, *amount);
    }
    let group = members.group(ranks.count).with_placement(ranks.placement).with_threads(ranks.threads);
    let mut last_wait = String::new();
    let outcome = group.submit(run_rank, (&order, ranks.threads, token)).and_then(|futures| {
        loop {
            let wait = match futures[0].wait_timeout(LOOK_EVERY) {
                Err(error) if !futures[0].is_done() && error.kind() == ErrorKind::TimedOut => error.to_string(),
                _ => return futures[0].wait(),
            };
            let wait = wait
                .split_once("` is waiting: ")
                .map(|(_, why)| format!("The job waits: {why}.\n"))
                .unwrap_or_default();
            if wait != std::mem::replace(&mut last_wait, wait.clone()) {
                book.append(id, wait.into_bytes());
            }
            if has_ended(&book, id)? {
                if last_wait.is_empty() {
                    // The ranks see it too, and stop their programs.
                    let _ = futures[0].wait_timeout(GRACE + 2 * LOOK_EVERY);
                }
                return Ok(String::new());
            }
        }
    });
    let (state, Failure { status, note }) = match outcome {
        Ok(note) => (State::Succeeded, Failure { status: Some(0), note }),
        Err(error) => {
            (State::Failed, error.downcast().unwrap_or_else(|| Failure { status: None, note: error.to_string() }))
        }
    };
    book.end(id, state, status, note, now()).wait()
}

fn has_ended(book: &<Book as Actor>::Methods, id: u64) -> Result<bool> {
    Ok(book.read(id, u64::MAX).wait()?.entry.state.has_ended())
}

/// Returns a note for the job's ending. The ranks of a machine share a folder, which lasts through restarts.
#[callsheet::task(version = "1")]
fn run_rank(order: Order, threads: u32, token: Uuid) -> Result<String, Failure> {
    let (client, member) = (Client::from_env()?, Member::current().ok_or_else(|| Error::other("it is in no group"))?);
    let (Order { id, mut program, files, contents }, book) = (order, client.actor::<Book>(BOOK_NAME)?);
    let folder = make_folder(id, token)?;
    let unpacked =
        (member.local_rank() == 0).then(|| Unpacked::write(&folder, &files, &contents.wait()?)).transpose()?;
    member.barrier()?;
    let threads = std::env::var("OMP_NUM_THREADS").unwrap_or_else(|_| threads.max(1).to_string());
    let defaults = member.environment().into_iter().chain([("OMP_NUM_THREADS", threads)]);
    program.environment.splice(..0, defaults.map(|(name, value)| (name.to_owned(), value)));
    let host = Host { scheduler: None, python: std::env::var_os(PYTHON_VARIABLE), hides_gpus: false };
    let ((stop, stops), (running, ends)) = (mpsc::channel(), mpsc::channel::<()>());
    let watched = book.clone();
    let watch = move || {
        while ends.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            if has_ended(&watched, id).unwrap_or(false) {
                let _ = stop.send(());
            }
        }
    };
    thread::Builder::new().spawn(watch).map_err(Error::from)?;
    let run = Run { id, host: &host, cluster: Scope::of(&client).session().cluster(), book: &book, stops };
    let (status, _) = run.run_in(&folder, &program)?;
    drop(running);
    // Once it is cancelled, a failure would cut short the others' time to stop.
    let has_failed = !status.success() && !has_ended(&book, id)?;
    if has_failed && status.signal() == Some(Signal::KILL.as_raw()) {
        // That is a death, as by the kernel for want of memory, and no error of the program's.
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::KILL);
    }
    if has_failed {
        thread::sleep(FAILURE_DELAY);
        return Err(Failure { status: code_of(status), note: format!("rank {} has ended ({status})", member.rank()) });
    }
    member.barrier()?;
    drop(unpacked);
    let worker = callsheet::worker_name().unwrap_or_default();
    Ok(if folder.exists() {
        format!("the files that it wrote are in {} on {worker}", folder.display())
    } else {
        String::new()
    })
}
