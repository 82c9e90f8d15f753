//! The inside of an executor: what is the same for every language.

mod actor;
mod baseline;
mod output;
mod parent;
mod rust;
mod termination;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use baseline::Baseline;
use callsheet_os::shared_memory::FileAddress;
use callsheet_os::shared_word::SharedWord;
use callsheet_protocol::buffer::{Buffer, Payload, Portable};
use callsheet_protocol::ids::{Ref, TaskId};
use callsheet_protocol::measurements::Waits;
use callsheet_protocol::messages::{ExecutorConfig, FromExecutor, HandedTask, Kind, Role};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Activity, Encoded, Session, capture_panics};
use callsheet_transport::frame;
use callsheet_transport::gauge::Gauge;
use callsheet_transport::handshake::{HandshakeError, PROTOCOL_VERSION};
use output::Output;
use parent::{Command, Parent};
use parking_lot::Mutex;
pub use rust::Rust;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, poll};
pub(crate) use termination::EXIT_PATIENCE;

use crate::hosting::{Behaviour, Constructor};
use crate::launch::take_input;
use crate::profiler::{self, Label, ReadStack};

const RETRY_EVERY: Duration = Duration::from_millis(50);

/// What runs users' code in an executor.
pub trait Language: Send + Sync + 'static {
    /// What it makes of a kind of task.
    type Code;

    /// Whether an actor must always be called on the main thread.
    const KEEPS_ACTORS_ON_MAIN_THREAD: bool;

    /// Whether it handles [`callsheet_os::signals::interrupt`], with [`Activity::take_interruption`].
    const TAKES_INTERRUPTS: bool = false;

    /// Called once, before any work.
    fn begin(&self, _context: &ExecutorContext) -> Result<()> {
        Ok(())
    }

    /// How the profiler reads stacks, unless they are native.
    fn stack_reader(&self) -> Option<ReadStack> {
        None
    }

    /// Called once for each kind.
    fn load(&self, kind: &Kind) -> Self::Code;

    /// Runs one task.
    fn run(
        &self,
        session: &Arc<Session>,
        code: &Self::Code,
        task: TaskId,
        body: Buffer,
        inputs: Vec<Payload>,
    ) -> Result<Encoded>;

    /// Runs an actor's constructor, or loads its saved state.
    fn construct(&self, session: &Arc<Session>, kind: &Kind, constructor: Constructor) -> Result<Box<dyn Behaviour>>;

    /// Runs code that was broadcast to every executor, on a thread of its own.
    fn broadcast(&self, body: Buffer) -> Result<Payload>;

    /// Asked after each broadcast: why the executor is not set up as it should be, if it is not.
    fn setup_failure(&self) -> Option<Error> {
        None
    }

    /// What must run before the executor exits, if anything. It may be called beside a task, and must not block.
    fn teardown(&self) -> Option<Box<dyn FnOnce() + Send>> {
        None
    }
}

/// What an executor knows about its place.
pub struct ExecutorContext {
    /// Its own membership of the cluster, under its worker's name.
    pub session: Arc<Session>,
    /// Its worker's number of threads.
    pub threads: u32,
    /// One thread's share of its worker's memory limit.
    pub memory_bytes: u64,
    /// The file to append its stacks to on [`callsheet_os::signals::stacks`].
    pub stacks: FileAddress,
}

/// What broadcasts have made of the executor. It is locked while one runs, so that no task starts meanwhile.
struct Setup {
    baseline: Baseline,
    failure: Option<Error>,
}

impl Setup {
    fn run_broadcast(&mut self, language: &impl Language, body: Buffer, is_idle: bool) -> Result<Payload> {
        if is_idle {
            // A failure shows again before the next task.
            let _ = self.baseline.restore();
        }
        let outcome = self.baseline.amend(|| language.broadcast(body));
        self.failure = language.setup_failure();
        outcome
    }

    /// Makes ready for a task or an actor, or else tells the worker why that cannot be done.
    fn prepare(&mut self, parent: &Parent) -> bool {
        let prepared = self.failure.clone().map_or_else(|| self.baseline.restore(), Err);
        prepared.map_err(|reason| parent.link.send(&FromExecutor::Unfit(reason))).is_ok() && !parent.is_ending()
    }
}

/// Serves the worker on the other end of standard input, until that is done with it. The process must then exit.
pub fn serve<L: Language>(language: L) -> Result<()> {
    termination::leave_to_worker();
    termination::kill_group_at_exit();
    let socket = UnixStream::from(take_input()?);
    let unconfigured = |error| {
        Error::new(ErrorKind::Invalid, format!("an executor must be started by a worker of its own release ({error})"))
    };
    let config: ExecutorConfig = frame::read_one(&socket).map_err(unconfigured)?;
    if config.protocol_version != PROTOCOL_VERSION {
        return Err(Error::new(ErrorKind::Invalid, HandshakeError::Version(config.protocol_version).to_string()));
    }
    let session = join(&config, &socket)?;
    capture_panics();
    let language = Arc::new(language);
    let output = Output::divert(config.pipes)?;
    let setup = Arc::new(Mutex::new(Setup { baseline: Baseline::new(), failure: None }));
    let (broadcast_language, broadcast_setup) = (Arc::clone(&language), Arc::clone(&setup));
    let run_broadcast = move |body, is_idle| broadcast_setup.lock().run_broadcast(&*broadcast_language, body, is_idle);
    let ending_language = Arc::clone(&language);
    let teardown = Box::new(move || ending_language.teardown());
    let parent = Parent::connect(socket, &session, Box::new(run_broadcast), teardown, L::TAKES_INTERRUPTS)?;
    let memory_bytes = config.memory_limit / u64::from(config.threads.max(1));
    language.begin(&ExecutorContext { session, threads: config.threads, memory_bytes, stacks: config.stacks })?;
    let gauge = Arc::new(Gauge(SharedWord::open(config.gauge)?));
    let (mut kinds, mut last_printed) = (FxHashMap::default(), output.printed());
    parent.start(last_printed);
    let link = Arc::clone(&parent.link);
    let sink = Box::new(move |samples| link.send(&FromExecutor::Profile(samples)));
    profiler::start(profiler::Setup { sink, read_stack: language.stack_reader(), measures_memory: true });
    while let Some(command) = parent.next_command()? {
        match command {
            Command::Define(number, mut spec) => {
                let code = language.load(&spec);
                spec.code = Buffer::default();
                kinds.insert(number, (Label::new(&spec, None), spec, code));
            }
            Command::Forget(number) => drop(kinds.remove(&number)),
            Command::Batch(number, tasks) => {
                for task in tasks.into_iter().take_while(|_| setup.lock().prepare(&parent) && gauge.claim(number)) {
                    let code = kinds.get(&task.kind).ok_or_else(|| Error::other("a task's kind was not defined"))?;
                    let (outcome, duration, waits) = run_task(&*language, &parent, code, task);
                    let (has_printed, progress) =
                        (std::mem::replace(&mut last_printed, output.printed()) != last_printed, gauge.read());
                    let finished = FromExecutor::Finished { outcome, duration, waits, printed: last_printed };
                    if progress.started < progress.limit && !has_printed {
                        parent.link.send_lazily(&finished);
                    } else {
                        // Were the next task to crash before this report left, this one's output would be put down to it.
                        parent.link.enqueue(&finished);
                        parent.link.flush();
                    }
                }
                parent.link.flush();
            }
            Command::StartActor(start) => {
                if setup.lock().prepare(&parent) {
                    actor::start(&language, &parent, &gauge, &config, start);
                }
            }
            Command::Job(job) => job(),
        }
    }
    termination::note_end_of_serving();
    if let Some(teardown) = language.teardown() {
        teardown();
    }
    Ok(())
}

/// It waits for a scheduler that is restarting for as long as its worker does.
fn join(config: &ExecutorConfig, worker: &UnixStream) -> Result<Arc<Session>> {
    let has_worker = || poll(&mut [PollFd::new(worker, PollFlags::RDHUP)], Some(&Default::default())) != Ok(1);
    loop {
        let role = Role::Executor(config.worker);
        match Session::join(&config.cluster, "the worker's connection file", role, Some(Duration::MAX)) {
            Err(error) if error.kind() == ErrorKind::Connection && has_worker() => std::thread::sleep(RETRY_EVERY),
            joined => return joined,
        }
    }
}

fn run_task<L: Language>(
    language: &L,
    parent: &Parent,
    (label, kind, code): &(Label, Box<Kind>, L::Code),
    task: HandedTask,
) -> (Result<(Portable, Vec<Ref>)>, Duration, Waits) {
    let HandedTask { run, origin, body, inputs, .. } = task;
    let session = &parent.node.session;
    let activity = Activity::of_task(session, kind, run, origin);
    parent.set_running(Some((run, Arc::clone(&activity))));
    let began = Instant::now();
    let outcome = activity.run(|| {
        let inputs = inputs.into_iter().map(Portable::map).collect::<io::Result<_>>();
        let inputs = inputs.map_err(|error| Error::from(error).context("cannot map an input"))?;
        let outcome = label.during(|| language.run(session, code, run.task, body, inputs));
        activity.unconfirmed_calls().wait()?;
        let mut result = outcome?;
        let (portable, holds) = result.share();
        session.hand_over(&holds)?;
        if !holds.is_empty() {
            // Tasks that it has submitted must be known before the result that names them.
            session.barrier()?;
        }
        if portable.is_named() || portable.is_confined() || !holds.is_empty() {
            parent.retain(run, result);
        }
        Ok((portable, holds))
    });
    parent.set_running(None);
    (outcome, began.elapsed(), activity.finish_waiting())
}
