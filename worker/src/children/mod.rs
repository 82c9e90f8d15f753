//! The worker's executors: child processes that run all code which is not linked into it, or must be killable.

mod actors;
mod child;
mod chores;
mod descendants;
pub(crate) mod gpus;
mod handing;
pub mod launch;
mod leaks;
mod loans;
mod output;
mod process;
mod supervision;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callsheet_os::shared_memory::{FileAddress, memory_file};
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::messages::Program;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::pool;
pub use gpus::{GPU_RESOURCE, GPU_VARIABLE};
use parking_lot::Mutex;

use self::child::Child;
use self::gpus::Claim;
use self::loans::Loans;
use crate::executor::EXIT_PATIENCE;
use crate::machine::Event;
use crate::tasks::Started;
use crate::worker::Worker;

const EXIT_POLL: Duration = Duration::from_millis(1);

/// A program, with the arguments that start it as an executor.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Its path.
    pub program: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
}

/// Which program an executor is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flavour {
    Python,
    /// The worker's own, for linked code that is to be isolated.
    Own,
    /// One that a client has sent, by its hash.
    Sent(String),
}

pub(crate) struct Setup {
    pub cluster: ConnectionFile,
    pub endpoint: callsheet_protocol::messages::Endpoint,
    pub threads: u32,
    pub memory_limit: u64,
    pub own: Result<Launch>,
    pub python: Option<Launch>,
    pub gpus: Vec<String>,
}

pub(crate) struct Children {
    worker: Weak<Worker>,
    setup: Setup,
    /// Locked before `state`.
    actors: Mutex<actors::Actors>,
    state: Mutex<State>,
    census: Mutex<descendants::Census>,
    loans: Mutex<Loans>,
}

#[derive(Default)]
struct State {
    /// By process id.
    all: BTreeMap<u32, Arc<Child>>,
    /// The most recently used is last, and goes first.
    idle: BTreeMap<Flavour, Vec<Arc<Child>>>,
    programs: BTreeMap<String, Result<Arc<File>>>,
    chores: chores::Chores,
    has_ended: bool,
}

impl Children {
    pub fn new(worker: Weak<Worker>, setup: Setup) -> Self {
        let (actors, state, census) = Default::default();
        Self { worker, loans: Mutex::new(Loans::new(setup.threads)), setup, actors, state, census }
    }

    pub fn has_gpus(&self) -> bool {
        !self.setup.gpus.is_empty()
    }

    pub fn add_program(&self, program: &Program) {
        let store =
            || memory_file("callsheet-program").and_then(|mut file| file.write_all(&program.bytes).map(|()| file));
        let stored =
            store().map(Arc::new).map_err(|error| Error::from(error).context("cannot store the client's program"));
        self.state.lock().programs.insert(program.hash.clone(), stored);
    }

    pub fn forget_program(&self, hash: String) {
        let mut state = self.state.lock();
        state.programs.remove(&hash);
        let idle = state.idle.remove(&Flavour::Sent(hash));
        drop(state);
        idle.iter().flatten().for_each(|child| child.dismiss());
    }

    pub fn forget_kind(&self, kind: u64) {
        self.all().iter().for_each(|child| child.forget_kind(kind));
    }

    /// Starts Python executors ahead of need, one for each thread.
    pub fn warm_up(&self) {
        let mut state = self.state.lock();
        let running =
            state.all.values().filter(|child| child.flavour == Flavour::Python && child.is_available()).count();
        let wanted = if self.setup.python.is_some() && !state.has_ended { self.setup.threads as usize } else { 0 };
        for _ in running..wanted {
            match self.launch(&mut state, &Flavour::Python, Claim::default()) {
                Ok(child) => {
                    child.state.lock().is_spare = true;
                    state.idle.entry(Flavour::Python).or_default().insert(0, child);
                }
                Err(error) => return tracing::warn!("{error}"),
            }
        }
    }

    /// Runs tasks of one flavour in order, in one slot. It gives them back if no executor can be started.
    pub fn run(
        &self,
        worker: &Worker,
        flavour: &Flavour,
        gpu_need: u64,
        mut batch: Vec<Started>,
    ) -> Result<(), (Vec<Started>, Error)> {
        let (tasks, inputs) = match handing::prepare(&batch) {
            Ok(prepared) => prepared,
            Err(error) => return Err((batch, error)),
        };
        loop {
            match self.take(flavour, gpu_need, |_| true) {
                Ok(child) if child.begin_batch(worker, &mut batch, &tasks, &inputs) => return Ok(()),
                // It died while it was idle.
                Ok(child) if child.was_ever_ready() => {}
                Ok(child) => return Err((batch, child.last_words())),
                Err(error) => return Err((batch, error)),
            }
        }
    }

    pub fn kill_silent(&self, pid: u32) {
        let child = self.state.lock().all.get(&pid).cloned();
        let reason =
            || Error::new(ErrorKind::Crashed, "its executor froze for longer than --worker-timeout, and was killed");
        if let Some(child) = child {
            child.kill(Some(reason()));
        }
    }

    /// Ends every executor and waits for it, since this process may go on as another worker.
    pub fn end_all(&self) {
        self.state.lock().has_ended = true;
        let (all, deadline) = (self.all(), Instant::now() + EXIT_PATIENCE);
        all.iter().for_each(|child| child.dismiss());
        for process in all.iter().filter_map(|child| child.state.lock().process.take()) {
            while !process.has_ended() && Instant::now() < deadline {
                std::thread::sleep(EXIT_POLL);
            }
            process.reap();
        }
    }

    /// Replaces every executor.
    pub fn restart(&self) {
        self.state.lock().idle.clear();
        for child in self.all() {
            child.state.lock().fate.get_or_insert(Error::new(ErrorKind::Cancelled, "the cluster was restarted"));
            child.dismiss();
        }
        self.warm_up();
    }

    /// An executor has begun to wait for other tasks, or has stopped.
    fn note_waiting(&self, worker: &Worker, waits: bool) {
        worker.tasks.store.note_lent(waits);
        let mut loans = self.loans.lock();
        if loans.note(waits, Instant::now()) {
            worker.tasks.handle(Event::Lend(waits));
        }
    }

    fn lend_if_stuck(&self, worker: &Worker) {
        let mut loans = self.loans.lock();
        if loans.extend(Instant::now()) {
            worker.tasks.handle(Event::Lend(true));
        }
    }

    fn all(&self) -> Vec<Arc<Child>> {
        self.state.lock().all.values().cloned().collect()
    }

    pub fn later(&self, work: impl FnOnce(&Worker) + Send + 'static) {
        if let Some(worker) = self.worker.upgrade() {
            pool::spawn(move || work(&worker));
        }
    }

    fn take(&self, flavour: &Flavour, gpu_need: u64, suits: fn(&Child) -> bool) -> Result<Arc<Child>> {
        let mut state = self.state.lock();
        let devices = gpus::choose(gpu_need, self.setup.gpus.len(), state.all.values().map(|child| &child.gpus));
        let fitting = state.idle.get_mut(flavour).and_then(|idle| {
            idle.iter().rposition(|child| child.gpus.devices == devices && suits(child)).map(|index| idle.remove(index))
        });
        let mut rivals = Vec::new();
        // An idle executor may still have a device's memory, which a new one will want.
        for idle in state.idle.values_mut().filter(|_| fitting.is_none()) {
            rivals.extend(idle.extract_if(.., |child| child.gpus.overlaps(&devices)));
        }
        let taken = fitting.map_or_else(|| self.launch(&mut state, flavour, Claim::on(devices)), Ok);
        taken.iter().for_each(|child| child.gpus.hold(gpu_need));
        drop(state);
        rivals.iter().for_each(|child| child.dismiss());
        taken
    }

    fn put_back(&self, child: &Arc<Child>) {
        self.state.lock().idle.entry(child.flavour.clone()).or_default().push(Arc::clone(child));
    }

    fn remove(&self, child: &Child) {
        let mut state = self.state.lock();
        state.all.remove(&child.pid);
        if let Some(idle) = state.idle.get_mut(&child.flavour) {
            idle.retain(|other| other.pid != child.pid);
        }
    }

    fn launch(&self, state: &mut State, flavour: &Flavour, gpus: Claim) -> Result<Arc<Child>> {
        let missing = |what: &str| Error::new(ErrorKind::NotFound, format!("this worker does not have {what}"));
        let launch = match flavour {
            Flavour::Python => self.setup.python.clone().ok_or_else(|| missing("Python"))?,
            Flavour::Own => self.setup.own.clone()?,
            Flavour::Sent(hash) => {
                let file = state.programs.get(hash).cloned().ok_or_else(|| missing("the client's program"))??;
                Launch { program: FileAddress::of(&file).path().into(), arguments: Vec::new() }
            }
        };
        let worker =
            self.worker.upgrade().filter(|_| !state.has_ended).ok_or_else(|| Error::other("the worker is stopping"))?;
        let child = Child::start(&worker, flavour, gpus, &launch, &self.setup, state.chores.latest_ticket)
            .map_err(|error| error.context("cannot start an executor"))?;
        if *flavour == Flavour::Python {
            state.chores.replay(&child);
        }
        state.all.insert(child.pid, Arc::clone(&child));
        Ok(child)
    }
}
