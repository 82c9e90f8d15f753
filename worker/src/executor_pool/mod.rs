//! The worker's executors: child processes that run all code which is not linked into it, or must be killable.
//!
//! [`machine`] decides. The rest feeds it and carries out its effects, on the thread that brought the event.

mod descendants;
pub mod machine;
mod oom;
mod output;
mod process;
mod reports;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::shared_memory::{FileAddress, memory_file};
use callsheet_os::usage::Footprint;
use callsheet_protocol::connection_file::ConnectionFile;
use callsheet_protocol::ids::{ActorId, JobId, Ref};
use callsheet_protocol::messages::{Endpoint, FromWorker, MemoryNews, Program, ToExecutor, ToScheduler};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::pool;

use self::descendants::ProcessTree;
use self::machine::{Capacity, Effect, Environment, ExecutorId, Flavour, Pool};
pub(crate) use self::oom::forestall_oom_kills;
use self::process::Process;
use self::reports::Reports;
use crate::locks::{Mutex, rank};
use crate::machine::Event;
use crate::tasks::Started;
use crate::worker::Worker;

const EXIT_POLL: Duration = Duration::from_millis(1);
/// While executors exit, they are supervised after this many polls.
const EXIT_POLLS_PER_TICK: usize = 50;

/// A program, with the arguments that start it as an executor.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Its path.
    pub program: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
}

pub(crate) struct Setup {
    pub cluster: ConnectionFile,
    pub endpoint: Endpoint,
    pub threads: u32,
    pub memory_limit: u64,
    pub own: Result<Launch>,
    pub python: Option<Launch>,
    pub gpus: Option<Vec<String>>,
}

pub(crate) struct ExecutorPool {
    worker: Weak<Worker>,
    setup: Setup,
    machine: Mutex<Pool<Started, Process>, { rank::POOL }>,
    /// Those that clients have sent, by their hashes.
    programs: Mutex<BTreeMap<String, Result<Arc<File>>>, { rank::LEAF }>,
    /// `None` while a thread is taking it.
    process_tree: Mutex<Option<ProcessTree>, { rank::LEAF }>,
    /// Read while a result that holds futures is reported. Its executor must not be retired before then.
    reporting: parking_lot::RwLock<()>,
}

impl ExecutorPool {
    pub fn new(worker: Weak<Worker>, setup: Setup) -> Self {
        let capacity = Capacity {
            threads: setup.threads,
            memory: setup.memory_limit,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            gpus: setup.gpus.as_ref().map_or(0, Vec::len),
            has_python: setup.python.is_some(),
        };
        let (machine, process_tree) =
            (Mutex::new(Pool::new(capacity, Instant::now())), Mutex::new(Some(ProcessTree::default())));
        Self { worker, setup, machine, programs: Mutex::default(), process_tree, reporting: Default::default() }
    }

    /// Gives the machine an event. Its messages are queued under the lock, which fixes their order. They are written,
    /// and all else is done, after that.
    pub fn step<R>(&self, event: impl FnOnce(&mut Pool<Started, Process>) -> R) -> R {
        let mut machine = self.machine.lock();
        let (result, effects) = machine.step(Instant::now(), event);
        if effects.is_empty() {
            return result;
        }
        let worker = self.worker.upgrade().expect("the pool is a part of its worker");
        for effect in &effects {
            match effect {
                Effect::Send(process, message) if !is_lazy(message) => process.link.enqueue(message),
                Effect::Report(message) => worker.node.session.control().enqueue(&ToScheduler::Worker(message.clone())),
                _ => {}
            }
        }
        drop(machine);
        effects.into_iter().for_each(|effect| self.carry_out(&worker, effect));
        worker.node.report_trigger.nudge();
        result
    }

    fn carry_out(&self, worker: &Worker, effect: Effect<Started, Process>) {
        match effect {
            Effect::Spawn(id, flavour, devices, environment) => self.in_background(move |worker| {
                if let Err(error) = worker.executors.spawn(worker, id, &flavour, &devices, &environment) {
                    worker.executors.step(|pool| pool.on_spawn_failed(id, error));
                }
            }),
            Effect::Send(process, message) if is_lazy(&message) => process.link.send_lazily(&message),
            Effect::Send(process, _) => process.link.flush(),
            Effect::Report(message) => {
                if let FromWorker::Memory(MemoryNews::Leaked { function, bytes, .. }) = message {
                    let bytes = ByteSize(bytes).display().si();
                    tracing::info!("replacing an executor in which `{function}` has leaked {bytes}");
                }
                worker.node.session.control().release();
            }
            Effect::Kill(process) => process.kill(),
            Effect::Measure(process, job, function) => {
                let bytes = process.footprint().unwrap_or_default().private_bytes;
                worker.tasks.store.note_executors(self.step(|pool| {
                    pool.check_for_leak(process.id, job, &function, bytes);
                    pool.bytes()
                }));
            }
            Effect::Retire(id) => self.in_background(move |worker| {
                drop(worker.executors.reporting.write());
                let _ = worker.node.session.barrier();
                worker.executors.step(|pool| pool.dismiss(id));
            }),
            Effect::Requeue(tasks) => worker.tasks.requeue(tasks),
            Effect::GiveBack(tasks) => worker.tasks.take_all_back(tasks, true),
            Effect::Lost(result) => worker.tasks.handle(Event::Damaged(result)),
            Effect::Fail(task, error) => {
                let duration = task.began.elapsed();
                worker.tasks.fail_handed(task, error, duration, None);
            }
            Effect::Wait(waits) => worker.tasks.store.note_lent(waits),
            Effect::Lend(change) => worker.tasks.handle(Event::Lend(change)),
            Effect::Warn(warning) => tracing::warn!("{warning}"),
        }
    }

    fn spawn(
        &self,
        worker: &Arc<Worker>,
        id: ExecutorId,
        flavour: &Flavour,
        devices: &[usize],
        environment: &Environment,
    ) -> Result<()> {
        if let Some((name, _)) = environment.iter().find(|(name, _)| name.is_empty() || name.contains('=')) {
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("`{name}` cannot be the name of an environment variable"),
            ));
        }
        let missing = |what: &str| Error::new(ErrorKind::NotFound, format!("this worker does not have {what}"));
        let program;
        let launch = match flavour {
            Flavour::Python | Flavour::AsDistributed => {
                let mut launch = self.setup.python.clone().ok_or_else(|| missing("Python"))?;
                launch.arguments.extend((*flavour == Flavour::AsDistributed).then(|| "--as-distributed".into()));
                launch
            }
            Flavour::Own => self.setup.own.clone()?,
            Flavour::Sent(hash) => {
                program = self.programs.lock().get(hash).cloned().ok_or_else(|| missing("the client's program"))??;
                Launch { program: FileAddress::of(&program).path().into(), arguments: Vec::new() }
            }
        };
        let owner = Arc::new(OnceLock::new());
        let reports = Reports { worker: Arc::clone(worker), process: Arc::clone(&owner), shown: Arc::default() };
        let process = Process::spawn(worker, id, &launch, flavour, devices, environment, reports);
        let process = Arc::new(process.map_err(|error| Error::from(error).context("cannot start an executor"))?);
        owner.get_or_init(|| Arc::downgrade(&process));
        self.step(|pool| pool.on_spawned(id, Arc::clone(&process)));
        process.link.resume();
        Ok(())
    }

    pub fn has_gpus(&self) -> bool {
        self.setup.gpus.as_ref().is_some_and(|gpus| !gpus.is_empty())
    }

    pub fn add_program(&self, program: &Program) {
        let store =
            || memory_file("callsheet-program").and_then(|mut file| file.write_all(&program.bytes).map(|()| file));
        let stored =
            store().map(Arc::new).map_err(|error| Error::from(error).context("cannot store the client's program"));
        self.programs.lock().insert(program.hash.clone(), stored);
    }

    pub fn forget_program(&self, hash: String) {
        let _closed_outside_the_lock = self.programs.lock().remove(&hash);
        self.step(|pool| pool.forget_program(hash));
    }

    pub fn kill_silent(&self, pid: u32) {
        if let Some(process) = self.processes().iter().find(|process| process.pid == pid) {
            let message = "its executor froze for longer than --worker-timeout, and was killed";
            self.step(|pool| pool.kill(process.id, Error::new(ErrorKind::Crashed, message)));
        }
    }

    /// Passes on output, takes readings, and has the machine do what is due. Says whether to call it again soon.
    pub fn supervise(&self, worker: &Worker) -> bool {
        let processes = self.processes();
        for process in &processes {
            // The lengths are read first: if no later task has begun by then, all of it is this one's.
            let (printed, [first, last]) = (process.printed(), self.writers(process));
            if first == last && process.is_ready.load(Ordering::SeqCst) {
                process.pass_on_output(worker, printed, false, || first);
            }
            self.measure(process);
            // A process that it has forked may be keeping its end of the link open.
            if process.has_ended() {
                process.link.close();
            }
        }
        let process_tree =
            self.process_tree.lock().take_if(|process_tree| process_tree.is_due() && !processes.is_empty());
        if let Some(process_tree) = process_tree {
            self.in_background(move |worker| worker.executors.measure_descendants(process_tree, &processes));
        }
        let (needs_watching, bytes) = self.step(|pool| (pool.tick(), pool.bytes()));
        worker.tasks.store.note_executors(bytes);
        needs_watching
    }

    /// Ends every executor and waits for it, since this process may go on as another worker.
    pub fn shut_down(&self, worker: &Worker) {
        self.step(Pool::shut_down);
        for polls in (1..).take_while(|_| !self.machine.lock().is_empty()) {
            std::thread::sleep(EXIT_POLL);
            if polls % EXIT_POLLS_PER_TICK == 0 {
                self.supervise(worker);
            }
        }
    }

    /// The executors' footprints by process id, with their descendants' memory, and their actors.
    pub fn footprints(&self) -> Vec<(u32, Footprint, Option<ActorId>)> {
        let measure = |process: &Arc<Process>| {
            let mut footprint = process.footprint()?;
            footprint.private_bytes += self.machine.lock().descendant_bytes(process.id);
            let actor = if let [Some((Ref::Actor(actor), _)), _] = self.writers(process) { Some(actor) } else { None };
            Some((process.pid, footprint, actor))
        };
        self.processes().iter().filter_map(measure).collect()
    }

    /// The stacks of the Python executor that is running this task or actor. It blocks for a moment.
    pub fn stack(&self, subject: Ref) -> Result<String> {
        let mut ready = self.processes().into_iter().filter(|it| it.is_python && it.is_ready.load(Ordering::SeqCst));
        let process = ready.find(|process| self.writers(process)[0].is_some_and(|(writer, _)| writer == subject));
        let unknown = || Error::new(ErrorKind::NotFound, "only running Python code has a stack to show");
        Ok(process.ok_or_else(unknown)?.stacks())
    }

    /// For work that may block.
    pub fn in_background(&self, work: impl FnOnce(&Arc<Worker>) + Send + 'static) {
        if let Some(worker) = self.worker.upgrade() {
            pool::spawn(move || work(&worker));
        }
    }

    fn measure(&self, process: &Process) {
        let footprint = process.footprint().unwrap_or_default();
        self.step(|pool| pool.on_footprint(process.id, footprint));
    }

    fn processes(&self) -> Vec<Arc<Process>> {
        self.machine.lock().processes()
    }

    fn writers(&self, process: &Process) -> [Option<(Ref, JobId)>; 2] {
        self.machine.lock().writers(process.id)
    }
}

/// Whether it is not worth waking an executor for. It may be overtaken: its kind is not defined again meanwhile, since
/// that takes another message from the scheduler, which this thread would have to read.
fn is_lazy(message: &ToExecutor) -> bool {
    matches!(message, ToExecutor::Forget { .. })
}
