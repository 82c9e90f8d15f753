//! An executor's link to its worker.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use actix::System;
use callsheet_os::signals;
use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{ActorId, Host, PeerId, Run, TaskId};
use callsheet_protocol::messages::{
    BackupOrder, FromExecutor, HandedTask, Kind, StartActor, Stop, ToExecutor, ToWorker, Watched,
};
use callsheet_protocol::transfers::LoggedTransfer;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Activity, CallTraffic, Embedding, Encoded, Session, Value};
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{Handler, Link, block_on, pool};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::termination;
use crate::node::Node;
use crate::reporter::Reporter;

/// Work for the main thread.
pub(super) enum Command {
    Define(u64, Box<Kind>),
    Forget(u64),
    Batch(u32, Vec<HandedTask>),
    StartActor(Box<StartActor>),
    Job(Box<dyn FnOnce() + Send>),
}

/// It is told whether the executor has neither a running task nor an actor.
type RunBroadcast = Box<dyn Fn(Buffer, bool) -> Result<Payload> + Send + Sync>;

type Teardown = Box<dyn Fn() -> Option<Box<dyn FnOnce() + Send>> + Send + Sync>;

type Reader = Box<dyn FnOnce(Option<Result<Payload>>) + Send>;

pub(super) struct Parent {
    pub link: Arc<Link>,
    pub node: Arc<Node>,
    run_broadcast: RunBroadcast,
    teardown: Teardown,
    takes_interrupts: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    commands: VecDeque<Command>,
    /// The first is running. Commands wait until there are none.
    broadcasts: VecDeque<(u64, Buffer)>,
    main_thread: Option<Waker>,
    running: Option<(Run, Arc<Activity>)>,
    retained: FxHashMap<Run, Encoded>,
    /// Those who wait for results from the worker, by their tickets.
    readers: FxHashMap<u64, Reader>,
    tickets: u64,
    actor: Option<ActorId>,
    is_ending: bool,
    /// It is ending under a task, which must not be reported: the teardown may be why that fails.
    is_abandoned: bool,
}

impl Parent {
    pub fn connect(
        socket: UnixStream,
        session: &Arc<Session>,
        run_broadcast: RunBroadcast,
        teardown: Teardown,
        takes_interrupts: bool,
    ) -> Result<Arc<Self>> {
        let owner = Arc::new(OnceLock::new());
        let link = Link::new(socket, Orders(Arc::clone(&owner)))?;
        let parent = Arc::new(Self {
            link,
            node: Node::new(session),
            run_broadcast,
            teardown,
            takes_interrupts,
            state: Mutex::default(),
        });
        owner.get_or_init(|| Arc::clone(&parent));
        session.start(Some(parent.clone()))?;
        Ok(parent)
    }

    pub fn start(self: &Arc<Self>, printed: [u64; 2]) {
        self.link.send(&FromExecutor::Ready { printed });
        self.link.resume();
        let this = Arc::clone(self);
        std::thread::spawn(move || {
            System::new().block_on(async {
                Reporter::launch(&Arc::clone(&this.node), move |node, _| {
                    let report = node.report();
                    let has_news = !report.transfers.is_empty() || !report.actors.is_empty();
                    has_news.then(|| this.link.send(&FromExecutor::Report(Box::new(report)))).is_some()
                });
                std::future::pending::<()>().await;
            });
        });
    }

    /// `None` once the executor is to exit. The main thread reads the link itself while it waits.
    pub fn next_command(&self) -> Result<Option<Command>> {
        let poll = |waker: &Waker| {
            let mut state = self.state.lock();
            if state.is_ending {
                // A job is left if an actor has yet to end.
                let job = state.commands.iter().position(|command| matches!(command, Command::Job(_)));
                return Poll::Ready(job.and_then(|index| state.commands.remove(index)));
            }
            match if state.broadcasts.is_empty() { state.commands.pop_front() } else { None } {
                Some(command) => Poll::Ready(Some(command)),
                None => {
                    state.main_thread = Some(waker.clone());
                    Poll::Pending
                }
            }
        };
        block_on(Some(&self.link), None, poll)?.ok_or_else(|| Error::other("a wait without a deadline has timed out"))
    }

    pub fn add_command(&self, command: Command) {
        self.change(|state| state.commands.push_back(command));
    }

    /// Leaves the cluster, and has the main thread return.
    pub fn end(&self) {
        let mut state = self.state.lock();
        let (is_running, actor) = (state.running.is_some(), state.actor);
        if std::mem::replace(&mut state.is_abandoned, is_running) {
            return;
        }
        drop(state);
        if is_running {
            let Some(teardown) = (self.teardown)() else { return termination::kill_group() };
            self.node.session.close(&Error::new(ErrorKind::Cancelled, "the executor is ending"));
            return termination::kill_group_after(teardown);
        }
        // Its callers are cut off and its backup stays, as if it had died: it may come back elsewhere.
        if let Some(actor) = actor {
            self.node.actors.stop(actor, Stop::Moved);
        }
        self.change(|state| {
            if !std::mem::replace(&mut state.is_ending, true) {
                termination::set_deadline();
            }
        });
        self.node.session.close(&Error::new(ErrorKind::Cancelled, "the executor is ending"));
    }

    pub fn is_ending(&self) -> bool {
        self.state.lock().is_ending
    }

    /// It never returns from a task that has been abandoned.
    pub fn set_running(&self, running: Option<(Run, Arc<Activity>)>) {
        let mut state = self.state.lock();
        if !state.is_abandoned {
            state.running = running;
            return;
        }
        drop(state);
        loop {
            std::thread::park();
        }
    }

    /// Keeps a result's segments and futures until the worker has taken them over.
    pub fn retain(&self, run: Run, result: Encoded) {
        self.state.lock().retained.insert(run, result);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let main_thread = state.main_thread.take();
        drop(state);
        if let Some(waker) = main_thread {
            waker.wake();
        }
    }

    fn on_order(self: &Arc<Self>, order: ToExecutor) {
        match order {
            ToExecutor::Define { kind, spec } => self.add_command(Command::Define(kind, spec)),
            ToExecutor::Forget { kind } => self.add_command(Command::Forget(kind)),
            ToExecutor::Batch { number, tasks } => self.add_command(Command::Batch(number, tasks)),
            ToExecutor::Cancel(run) | ToExecutor::Interrupt(run) => {
                let running = self.state.lock().running.clone().filter(|(running, _)| *running == run);
                let reason = Error::new(ErrorKind::Cancelled, "this task was cancelled");
                match running {
                    Some((_, activity)) if self.takes_interrupts && order == ToExecutor::Interrupt(run) => {
                        activity.interrupt(reason, signals::interrupt_main_thread)
                    }
                    Some((_, activity)) => activity.cancel(reason),
                    None => {}
                }
            }
            ToExecutor::Value(ticket, found) => {
                let (reader, mapped) =
                    (self.state.lock().readers.remove(&ticket), found.map(|found| Ok(found?.map()?)));
                self.link.send_lazily(&FromExecutor::Obtained(ticket));
                if let Some(reader) = reader {
                    reader(mapped);
                }
            }
            ToExecutor::Retire(run) => {
                let retired = self.state.lock().retained.remove(&run);
                drop(retired);
            }
            ToExecutor::StartActor(start) => {
                self.state.lock().actor = Some(start.actor);
                self.add_command(Command::StartActor(start));
            }
            ToExecutor::StopActor(stop) => {
                let actor = self.state.lock().actor;
                if !actor.is_some_and(|actor| self.node.actors.stop(actor, stop)) {
                    self.end();
                }
            }
            ToExecutor::End => self.end(),
            ToExecutor::Broadcast { ticket, body } => {
                let mut state = self.state.lock();
                state.broadcasts.push_back((ticket, body));
                if state.broadcasts.len() == 1 {
                    let this = Arc::clone(self);
                    pool::spawn(move || this.run_broadcasts());
                }
            }
        }
    }

    fn run_broadcasts(&self) {
        let mut next = self.state.lock().broadcasts.front().cloned();
        while let Some((ticket, body)) = next.take() {
            let state = self.state.lock();
            let is_idle = state.running.is_none() && state.actor.is_none();
            drop(state);
            self.link.send(&FromExecutor::BroadcastDone { ticket, outcome: (self.run_broadcast)(body, is_idle) });
            self.change(|state| {
                state.broadcasts.pop_front();
                next = state.broadcasts.front().cloned();
            });
        }
    }
}

struct Orders(Arc<OnceLock<Arc<Parent>>>);

impl Handler for Orders {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        frame.decode().and_then(|order| self.0.get().map(|parent| parent.on_order(order)).ok_or(FrameError::Closed))
    }

    fn on_close(&self, _: FrameError) {
        if let Some(parent) = self.0.get() {
            parent.end();
        }
    }
}

impl Embedding for Parent {
    fn on_message(&self, _: ToWorker) {
        tracing::warn!("the scheduler has mistaken an executor for a worker");
    }

    fn on_backup_order(&self, actor: ActorId, epoch: u32, order: BackupOrder) {
        self.node.actors.on_order(actor, epoch, order);
    }

    fn on_tasks_ended(&self, actor: ActorId, tasks: Vec<TaskId>) {
        self.node.actors.on_tasks_ended(actor, tasks);
    }

    fn on_ended(&self, ended: Watched) {
        self.node.actors.on_ended(ended);
    }

    fn on_return(&self) {
        self.node.actors.report_afresh();
    }

    fn on_close(&self, _: Error) {
        self.end();
    }

    fn lend(&self, slots: u32, lent: bool) {
        self.link.enqueue(&FromExecutor::Lend(if lent { slots } else { 0 }));
        self.link.flush();
    }

    fn stored(&self, _: Run) -> Option<Value> {
        None
    }

    fn obtain(&self, host: Host, result: Run, size: u64, then: Reader) {
        let mut state = self.state.lock();
        state.tickets += 1;
        let ticket = state.tickets;
        state.readers.insert(ticket, then);
        drop(state);
        self.link.send(&FromExecutor::Obtain { ticket, result, size, host });
    }

    fn store_item(&self, name: Run, mut item: Encoded) {
        let (portable, _) = item.share();
        self.retain(name, item);
        self.link.enqueue(&FromExecutor::Item(name, portable));
        self.link.flush();
    }

    fn log_transfer(&self, transfer: LoggedTransfer) {
        self.node.log_transfer(transfer);
    }

    fn call_traffic(&self, peer: PeerId) -> Option<Arc<CallTraffic>> {
        self.node.call_traffic(peer)
    }
}
